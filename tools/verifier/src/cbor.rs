//! CBOR with one meaning: definite lengths, no duplicate keys, nothing after the end.

use std::collections::BTreeMap;
use std::fmt;

use minicbor::Decoder;
use minicbor::data::Type;

/// How deeply arrays, maps and tags may nest. The specification's claims need 3.
const MAX_DEPTH: usize = 16;

/// What is wrong with a token's format, and where.
#[derive(Debug)]
pub struct Malformed(pub String);

pub type Result<T> = std::result::Result<T, Malformed>;

impl From<minicbor::decode::Error> for Malformed {
    fn from(error: minicbor::decode::Error) -> Self {
        match error.is_end_of_input() {
            true => Self("it is truncated".into()),
            false => Self(format!("it is not CBOR: {error}")),
        }
    }
}

pub fn malformed<T>(problem: impl fmt::Display) -> Result<T> {
    Err(Malformed(problem.to_string()))
}

/// Says in which part a problem lies.
pub fn within<T>(part: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().map_err(|Malformed(problem)| Malformed(format!("{part}: {problem}")))
}

/// A data item.
pub enum Item<'a> {
    Integer(i128),
    Bytes(&'a [u8]),
    Text(&'a str),
    Array(Vec<Item<'a>>),
    Map(Map<'a>),
    Tagged(u64, Box<Item<'a>>),
    /// A float or a simple value, which only unknown claims have.
    Other,
}

/// COSE and EAT allow only these as keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label<'a> {
    Integer(i128),
    Text(&'a str),
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(label) => write!(f, "{label}"),
            Self::Text(label) => write!(f, "{:?}", label.chars().take(40).collect::<String>()),
        }
    }
}

/// A map, whose unknown keys are never looked at.
pub struct Map<'a>(BTreeMap<Label<'a>, Item<'a>>);

impl<'a> Item<'a> {
    /// Decodes all of `bytes`.
    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let mut decoder = Decoder::new(bytes);
        let item = Self::next(&mut decoder, 0)?;
        match bytes.len() - decoder.position() {
            0 => Ok(item),
            1 => malformed("1 byte follows its end"),
            rest => malformed(format!("{rest} bytes follow its end")),
        }
    }

    /// Nothing is allocated for a stated length, so a false one only runs into the end.
    fn next(decoder: &mut Decoder<'a>, depth: usize) -> Result<Self> {
        use Type::*;

        if depth > MAX_DEPTH {
            return malformed(format!("it nests more than {MAX_DEPTH} deep"));
        }
        Ok(match decoder.datatype()? {
            U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 | Int => {
                Self::Integer(decoder.int()?.into())
            }
            Bytes => Self::Bytes(decoder.bytes()?),
            String => Self::Text(decoder.str()?),
            Array => {
                let length = decoder.array()?.unwrap_or_default();
                let items = (0..length).map(|_| Self::next(decoder, depth + 1));
                Self::Array(items.collect::<Result<_>>()?)
            }
            Map => Self::Map(Self::next_map(decoder, depth + 1)?),
            Tag => Self::Tagged(decoder.tag()?.as_u64(), Self::next(decoder, depth + 1)?.into()),
            Bool | Null | Undefined | Simple | F16 | F32 | F64 => {
                decoder.skip()?;
                Self::Other
            }
            BytesIndef | StringIndef | ArrayIndef | MapIndef => {
                return malformed("it has an item of indefinite length");
            }
            Break | Unknown(_) => return malformed("it is not CBOR"),
        })
    }

    fn next_map(decoder: &mut Decoder<'a>, depth: usize) -> Result<Map<'a>> {
        let mut entries = BTreeMap::new();
        for _ in 0..decoder.map()?.unwrap_or_default() {
            let label = match Self::next(decoder, depth)? {
                Self::Integer(label) => Label::Integer(label),
                Self::Text(label) => Label::Text(label),
                _ => return malformed("a key is neither an integer nor text"),
            };
            if entries.insert(label, Self::next(decoder, depth)?).is_some() {
                return malformed(format!("it has the key {label} twice"));
            }
        }
        Ok(Map(entries))
    }

    pub fn integer(&self) -> Result<i128> {
        let Self::Integer(integer) = self else { return malformed("it is not an integer") };
        Ok(*integer)
    }

    pub fn bytes(&self) -> Result<&'a [u8]> {
        let Self::Bytes(bytes) = self else { return malformed("it is not a byte string") };
        Ok(bytes)
    }

    pub fn bytes_of_size(&self, size: usize) -> Result<&'a [u8]> {
        match self.bytes()? {
            bytes if bytes.len() == size => Ok(bytes),
            bytes => malformed(format!("its size is {}, not {size} bytes", bytes.len())),
        }
    }

    pub fn byte_array<const N: usize>(&self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes_of_size(N)?);
        Ok(array)
    }

    pub fn text(&self) -> Result<String> {
        let Self::Text(text) = self else { return malformed("it is not text") };
        Ok((*text).to_owned())
    }

    pub fn array(&self) -> Result<&[Self]> {
        let Self::Array(items) = self else { return malformed("it is not an array") };
        Ok(items)
    }

    pub fn tuple<const N: usize>(&self) -> Result<&[Self; N]> {
        let items = self.array()?;
        items.try_into().or_else(|_| malformed(format!("its length is {}, not {N}", items.len())))
    }

    pub fn map(&self) -> Result<&Map<'a>> {
        let Self::Map(map) = self else { return malformed("it is not a map") };
        Ok(map)
    }

    pub fn tagged(&self, expected: u64) -> Result<&Self> {
        match self {
            Self::Tagged(tag, item) if *tag == expected => Ok(item),
            _ => malformed(format!("it does not have the tag {expected}")),
        }
    }
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn has(&self, label: impl Into<i128>) -> bool {
        self.0.contains_key(&Label::Integer(label.into()))
    }

    /// Reads the entry with this label, if there is one. Errors call it `name`.
    pub fn optional<T>(
        &self,
        label: impl Into<i128>,
        name: &str,
        read: impl FnOnce(&Item<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        within(name, || self.0.get(&Label::Integer(label.into())).map(read).transpose())
    }

    /// Reads the entry with this label. Errors call it `name`.
    pub fn required<T>(
        &self,
        label: impl Into<i128>,
        name: &str,
        read: impl FnOnce(&Item<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(label, name, read)?.ok_or_else(|| Malformed(format!("{name} is missing")))
    }
}
