//! As much of HTTP/1.1 as one request and one reply take. `httparse` reads the head.

use std::io::{self, ErrorKind, Read, Write};

use httparse::{EMPTY_HEADER, Header, Status};
use zeroize::Zeroizing;

const MAX_HEAD: usize = 8 << 10;
const MAX_HEADERS: usize = 32;
/// A body may hold a seed.
pub type Body = Zeroizing<Vec<u8>>;

/// Why a message was not taken: an HTTP status, and the cause.
#[derive(Debug)]
pub struct Refusal(pub u16, pub String);

impl Refusal {
    pub fn new(status: u16, cause: impl Into<String>) -> Self {
        Self(status, cause.into())
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::TimedOut => Self::new(408, "the message did not arrive in time"),
            _ => Self::new(400, "the connection ended before the message did"),
        }
    }
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub body: Body,
}

pub fn read_request(stream: &mut impl Read, limit: usize) -> Result<Request, Refusal> {
    let (head, mut headers) = (read_head(stream)?, [EMPTY_HEADER; MAX_HEADERS]);
    let mut request = httparse::Request::new(&mut headers);
    check(request.parse(&head))?;
    Ok(Request {
        method: request.method.unwrap_or_default().to_owned(),
        path: request.path.unwrap_or_default().to_owned(),
        authorization: header(request.headers, "authorization")?.map(str::to_owned),
        body: read_body(stream, request.headers, limit)?,
    })
}

pub fn read_reply(stream: &mut impl Read, limit: usize) -> Result<(u16, Body), Refusal> {
    let (head, mut headers) = (read_head(stream)?, [EMPTY_HEADER; MAX_HEADERS]);
    let mut reply = httparse::Response::new(&mut headers);
    check(reply.parse(&head))?;
    Ok((reply.code.unwrap_or_default(), read_body(stream, reply.headers, limit)?))
}

/// A whole message. `head` is its first line, and any headers of its own.
pub fn message(head: &str, body: &[u8]) -> Body {
    let length = body.len();
    let head = format!(
        "{head}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\
        Connection: close\r\n\r\n"
    );
    Zeroizing::new([head.as_bytes(), body].concat())
}

pub fn write_reply(stream: &mut impl Write, status: u16, body: &[u8]) -> io::Result<()> {
    let rest = match status {
        200 => "OK",
        401 => "Refused\r\nWWW-Authenticate: Redoubt",
        405 => "Refused\r\nAllow: POST",
        _ => "Refused",
    };
    stream.write_all(&message(&format!("HTTP/1.1 {status} {rest}"), body))
}

/// Reads byte by byte, so that none of the body is left in a buffer.
fn read_head(stream: &mut impl Read) -> Result<Vec<u8>, Refusal> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_HEAD {
            return Err(Refusal::new(431, format!("the headers are over {MAX_HEAD} bytes")));
        }
        stream.read_exact(&mut byte)?;
        if head.is_empty() && !byte[0].is_ascii_uppercase() {
            return Err(Refusal::new(400, "the message is not HTTP"));
        }
        head.extend(byte);
    }
    Ok(head)
}

fn check(parsed: httparse::Result<usize>) -> Result<(), Refusal> {
    match parsed {
        Ok(Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => {
            Err(Refusal::new(431, format!("there are over {MAX_HEADERS} headers")))
        }
        _ => Err(Refusal::new(400, "the message is not HTTP")),
    }
}

fn header<'a>(headers: &[Header<'a>], name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut found = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    match (found.next().map(|header| str::from_utf8(header.value)), found.next()) {
        (None, _) => Ok(None),
        (Some(Ok(value)), None) => Ok(Some(value)),
        _ => Err(Refusal::new(400, format!("the header {name} is repeated, or not text"))),
    }
}

fn read_body(stream: &mut impl Read, headers: &[Header], limit: usize) -> Result<Body, Refusal> {
    if header(headers, "transfer-encoding")?.is_some() {
        return Err(Refusal::new(411, "a body needs a Content-Length"));
    }
    let length = header(headers, "content-length")?.unwrap_or("0");
    if length.is_empty() || !length.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Refusal::new(400, "the Content-Length is not a number"));
    }
    let length = length.parse().ok().filter(|&length| length <= limit);
    let length =
        length.ok_or_else(|| Refusal::new(413, format!("the body is over {limit} bytes")))?;
    let mut body = Zeroizing::new(vec![0; length]);
    stream.read_exact(&mut body)?;
    Ok(body)
}
