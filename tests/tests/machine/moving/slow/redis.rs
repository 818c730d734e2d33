//! A server that migrates under load.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::moving::{Site, free_port};
use crate::sandbox::{Sandbox, image, wait_until};

const CLIENTS: u64 = 2;

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(Duration::from_secs(300)))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Returns the number that Redis answers.
    fn ask(&mut self, command: &str) -> io::Result<u64> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let number =
            line.strip_prefix(':').and_then(|rest| rest.strip_suffix("\r\n")?.parse().ok());
        number.ok_or_else(|| io::Error::other(line))
    }
}

/// Adds numbers to a set until told to stop, and returns those that Redis has acknowledged.
fn write(port: u16, client: u64, count: &AtomicU64, stop: &AtomicBool) -> Vec<u64> {
    let (mut acknowledged, mut numbers) = (Vec::new(), (client..).step_by(CLIENTS as usize));
    while !stop.load(Relaxed) {
        if let Ok(mut redis) = Client::connect(port) {
            for number in numbers.by_ref().take_while(|_| !stop.load(Relaxed)) {
                let Ok(added) = redis.ask(&format!("SADD written {number}")) else { break };
                assert_eq!(added, 1);
                acknowledged.push(number);
                count.fetch_add(1, Relaxed);
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
    acknowledged
}

/// Stops the clients, also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn redis_keeps_every_acknowledged_write_while_it_migrates_there_and_back() {
    let (sandbox, port) = (Sandbox::new(), free_port());
    let (a, b) = (Site::boot(&sandbox, "a"), Site::boot(&sandbox, "b"));
    let programs = format!("{}:/.", image("workloads/network").display());
    let start = a.line(&format!("start db --movable --memory 128M --forward {port}:6379"));
    sandbox.redoubt(&start, &["--add", &programs]).success();
    a.script("db", "/usr/bin/redis-server --protected-mode no --save '' --daemonize yes");

    let (count, stop) = (&AtomicU64::new(0), &AtomicBool::new(false));
    let acknowledged: Vec<u64> = thread::scope(|scope| {
        let clients = Vec::from_iter(
            (0..CLIENTS).map(|client| scope.spawn(move || write(port, client, count, stop))),
        );
        let stop = Stop(stop);
        let await_writes = || {
            let before = count.load(Relaxed);
            wait_until("Redis takes writes", || count.load(Relaxed) > before + 100);
        };
        await_writes();
        for (from, to) in [(&a, &b), (&b, &a)] {
            let before = count.load(Relaxed);
            from.redoubt(&format!("migrate db --to {}", to.name)).success();
            assert!(count.load(Relaxed) > before + 100, "there was no load during the move");
            assert!(from.guests().is_empty() && !sandbox.path(to.name).join("db.realm").exists());
            await_writes();
        }
        drop(stop);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    // Removing counts those that were there.
    let mut redis = Client::connect(port).unwrap();
    let mut remove = |numbers: &[u64]| {
        let words = Vec::from_iter(numbers.iter().map(u64::to_string)).join(" ");
        redis.ask(&format!("SREM written {words}")).unwrap() as usize
    };
    let kept: usize = acknowledged.chunks(1000).map(&mut remove).sum();
    assert_eq!(kept, acknowledged.len());
    assert_eq!(remove(&acknowledged[..1]), 0);
}
