//! The launcher's client against the agent's server, with real processes on this computer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use nix::libc::{SIGKILL, SIGTERM};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use redoubt_protocol::command::{
    self, ByteBuf, Command, Controls, Event, Events, Input, Pipe, STDIN_WINDOW, TerminalSize,
};
use redoubt_protocol::message::send;
use redoubt_protocol::stream::Duplex;

struct Session {
    controls: Controls,
    events: Events<UnixStream>,
    socket: UnixStream,
    agent: JoinHandle<()>,
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: u8,
}

fn argv(words: &[&[u8]]) -> Command {
    Command { argv: words.iter().map(|&word| ByteBuf::from(word)).collect(), ..Command::default() }
}

fn shell(script: &str) -> Command {
    argv(&[b"sh", b"-c", script.as_bytes()])
}

fn on_terminal(script: &str) -> Command {
    Command { terminal: Some(TerminalSize { rows: 24, columns: 80 }), ..shell(script) }
}

fn start(command: &Command) -> Session {
    let (socket, far) = UnixStream::pair().unwrap();
    let agent = thread::spawn(move || {
        redoubt_init::command::serve(far.try_clone().unwrap(), &far);
        far.close();
    });
    let (reader, writer) = (socket.try_clone().unwrap(), socket.try_clone().unwrap());
    let (controls, events) = command::start(reader, writer, command).unwrap();
    Session { controls, events, socket, agent }
}

impl Session {
    fn line(&mut self) -> String {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let Event::Data(_, bytes) = self.events.wait().unwrap() else { panic!("it ended") };
            line.extend(bytes);
        }
        String::from_utf8(line).unwrap().trim().into()
    }

    fn finish(mut self) -> Outcome {
        let mut outcome = Outcome::default();
        loop {
            match self.events.wait().unwrap() {
                Event::Data(Pipe::Stdout, bytes) => outcome.stdout.extend(bytes),
                Event::Data(Pipe::Stderr, bytes) => outcome.stderr.extend(bytes),
                Event::Exited(status) => return Outcome { status, ..outcome },
            }
        }
    }
}

fn program(name: &str, content: &[u8], mode: u32) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    path
}

#[test]
fn binary_input_and_both_outputs_pass_unchanged() {
    let input: Vec<u8> = (0..5 * STDIN_WINDOW + 1).map(|index| (index % 257) as u8).collect();
    let session = start(&shell("tee /dev/stderr; exit 42"));
    let (controls, sent) = (session.controls.clone(), input.clone());
    thread::spawn(move || controls.write_stdin(&sent).and_then(|()| controls.close_stdin()));
    assert!(session.finish() == Outcome { stdout: input.clone(), stderr: input, status: 42 });
}

#[test]
fn arguments_and_the_environment_are_bytes_and_not_shell_text() {
    let script = br#"printf '%s|%s|%s|%s' "$1" "$2" "$V" "$CARGO""#;
    let mut command = argv(&[b"sh", b"-c", script, b"sh", b"\xff $(x)", b""]);
    command.environment.push((ByteBuf::from("V"), ByteBuf::from(*b"\xfe=")));
    assert_eq!(start(&command).finish().stdout, b"\xff $(x)||\xfe=|");
}

#[test]
fn a_program_that_cannot_run_gives_dockers_status_and_the_reason() {
    let foreign = [&b"\x7fELF"[..], &[0; 14], &[0xf3, 0]].concat();
    let cases = [
        ("no-such-program".into(), 127, "not found"),
        ("".into(), 127, "not found"),
        ("/".into(), 126, "Permission denied"),
        (program("not-executable", b"", 0o644), 126, "Permission denied"),
        (program("foreign", &foreign, 0o755), 126, "not built for"),
        (program("no-interpreter", b"#!/no/such/shell\n", 0o755), 126, "interpreter"),
    ];
    for (path, status, reason) in cases {
        let outcome = start(&argv(&[path.as_os_str().as_encoded_bytes()])).finish();
        let stderr = String::from_utf8(outcome.stderr).unwrap();
        assert!(outcome.status == status && stderr.contains(reason), "{path:?}: {stderr}");
    }
    assert_eq!(start(&argv(&[])).finish().status, 127);
    assert_eq!(start(&argv(&[b"echo", b"a\0b"])).finish().status, 126);
}

#[test]
fn a_signal_reaches_a_command_whose_stdin_is_full() {
    let session = start(&shell("exec sleep 600"));
    session.controls.write_stdin(&vec![0; STDIN_WINDOW]).unwrap();
    session.controls.signal(SIGTERM as u8).unwrap();
    assert_eq!(session.finish().status, 128 + SIGTERM as u8);
}

#[test]
fn a_real_time_signal_has_a_status_too() {
    assert_eq!(start(&shell("kill -40 $$")).finish().status, 168);
}

#[test]
fn a_background_child_neither_holds_the_session_nor_costs_output() {
    let outcome = start(&shell("sleep 600 & echo $! >&2; head -c 300000 /dev/zero")).finish();
    assert_eq!(outcome.stdout.len(), 300_000);
    let child = String::from_utf8(outcome.stderr).unwrap().trim().parse().unwrap();
    assert_eq!(kill(Pid::from_raw(child), Signal::SIGKILL), Ok(()), "the child lives on");
}

#[test]
fn a_background_child_that_never_stops_writing_does_not_hold_the_session() {
    let outcome = start(&shell("yes & echo $! >&2; exit 3")).finish();
    let child = String::from_utf8(outcome.stderr).unwrap().trim().parse().unwrap();
    kill(Pid::from_raw(child), Signal::SIGKILL).unwrap();
    assert_eq!(outcome.status, 3);
}

#[test]
fn a_command_dies_with_its_client() {
    let mut session = start(&shell("echo $$; exec sleep 600"));
    let id = Pid::from_raw(session.line().parse().unwrap());
    assert_eq!(kill(id, None), Ok(()));
    session.socket.close();
    session.agent.join().unwrap();
    assert!(kill(id, None).is_err());
}

#[test]
fn a_client_that_overruns_the_window_is_cut_off() {
    let mut session = start(&shell("exec sleep 600"));
    send(&mut session.socket, &Input::Stdin(vec![0; STDIN_WINDOW + 1])).unwrap();
    assert!(session.events.wait().unwrap_err().to_string().contains("window"));
}

#[test]
fn a_signal_that_does_not_exist_is_ignored() {
    let session = start(&shell("exec sleep 600"));
    session.controls.signal(u8::MAX).unwrap();
    session.controls.signal(SIGKILL as u8).unwrap();
    assert_eq!(session.finish().status, 128 + SIGKILL as u8);
}

#[test]
fn a_terminal_resizes_and_ctrl_c_interrupts() {
    let mut session = start(&on_terminal("stty -echo; stty size; read x; stty size; read x"));
    assert_eq!(session.line(), "24 80");
    session.controls.resize(TerminalSize { rows: 50, columns: 132 }).unwrap();
    session.controls.write_stdin(b"\n").unwrap();
    assert_eq!(session.line(), "50 132");
    session.controls.write_stdin(b"\x03").unwrap();
    assert_eq!(session.finish().status, 130);
}

#[test]
fn the_end_of_input_reaches_a_terminal_in_mid_line() {
    let session = start(&on_terminal("wc -c"));
    session.controls.write_stdin(b"abc").unwrap();
    session.controls.close_stdin().unwrap();
    assert_eq!(session.finish().stdout, b"abc3\r\n");
}

#[test]
fn a_terminal_loses_no_output_at_exit() {
    assert_eq!(start(&on_terminal("head -c 300000 /dev/zero")).finish().stdout.len(), 300_000);
}
