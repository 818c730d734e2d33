//! Stored streams, and when to stop copying a running realm.

use std::io::{self, ErrorKind};

use redoubt_protocol::host::{CpuSpec, HashAlgorithm};
use redoubt_protocol::transfer::export::{MAX_PASSES, is_worth_another_pass};
use redoubt_protocol::transfer::file::{CLOSING_ROOM, Item, Reader, Writer};
use redoubt_protocol::transfer::{Closing, Header, Label, Part, RECORD_SIZE, Records, Shape};

fn header() -> Header {
    let shape = Shape {
        memory: 64 << 20,
        cpus: 2,
        cpu: CpuSpec { sve: Some(256), pmu: true },
        hash: HashAlgorithm::Sha256,
        virtio_console: true,
        vsock: true,
        network: false,
        disks: 1,
    };
    Header { shape, monitor: vec![1; 8] }
}

fn records() -> Records {
    Records { labels: vec![(Label::Page(0x8000_0000), [2; 16])], ciphertext: vec![3; RECORD_SIZE] }
}

fn closing(size: usize) -> Closing {
    Closing { tag: [4; 16], ciphertext: vec![5; size] }
}

/// The file, and where each part starts and the last one ends.
fn store(parts: &[Part], closing: &Closing) -> (Vec<u8>, Vec<usize>) {
    let mut writer = Writer::new(Vec::new(), &header(), b"notes").unwrap();
    let mut bounds = vec![writer.file().len()];
    for part in parts {
        writer.part(part).unwrap();
        bounds.push(writer.file().len());
    }
    (writer.finish(closing).unwrap(), bounds)
}

fn small_file() -> (Vec<u8>, Vec<usize>) {
    let records = Records { ciphertext: vec![3; 8], ..records() };
    store(&[Part::Records(records), Part::Host(vec![6; 8]), Part::Host(vec![7; 8])], &closing(8))
}

fn load(file: &[u8]) -> io::Result<(Header, Vec<u8>, Vec<Part>, Closing)> {
    let (mut reader, header, notes) = Reader::new(file)?;
    let mut parts = Vec::new();
    loop {
        match reader.next_item()? {
            Item::Part(part) => parts.push(part),
            Item::Closing(closing) => return Ok((header, notes, parts, closing)),
        }
    }
}

#[test]
fn a_stored_stream_reads_back_and_its_closing_fits_its_room() {
    let parts = vec![Part::Records(records()), Part::Host(vec![6; 9])];
    let (file, bounds) = store(&parts, &closing(RECORD_SIZE));
    assert!(file.len() - bounds[2] <= CLOSING_ROOM);
    assert_eq!(load(&file).unwrap(), (header(), b"notes".into(), parts, closing(RECORD_SIZE)));
}

#[test]
fn no_closing_comes_from_a_file_with_any_bit_changed() {
    let (file, _) = small_file();
    for bit in 0..8 * file.len() {
        let mut changed = file.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(load(&changed).is_err(), "bit {bit}");
    }
}

#[test]
fn no_closing_comes_from_a_file_of_another_length() {
    let (file, _) = small_file();
    for length in 0..file.len() {
        let error = load(&file[..length]).unwrap_err();
        assert_eq!(error.to_string(), "the file is truncated");
    }
    assert_eq!(load(&[&file[..], &[0]].concat()).unwrap_err().kind(), ErrorKind::InvalidData);
}

#[test]
fn no_closing_comes_from_a_file_with_a_part_dropped_or_repeated() {
    let (file, bounds) = small_file();
    assert!(load(&file).is_ok());
    for part in bounds.windows(2) {
        assert!(load(&[&file[..part[0]], &file[part[1]..]].concat()).is_err());
        assert!(load(&[&file[..part[1]], &file[part[0]..]].concat()).is_err());
    }
}

#[test]
fn a_later_format_is_refused_with_both_numbers() {
    let (mut file, _) = small_file();
    file[12] = 2;
    let error = load(&file).unwrap_err();
    assert_eq!(error.to_string(), "the file has format 2, and this program reads format 1");
}

#[test]
fn records_need_a_page_for_each_label() {
    assert_eq!(records().each().unwrap().count(), 1);
    for size in [0, RECORD_SIZE - 1, RECORD_SIZE + 1, 2 * RECORD_SIZE] {
        assert!(Records { ciphertext: vec![0; size], ..records() }.each().is_err());
    }
}

#[test]
fn passes_go_on_only_while_they_shrink() {
    assert!(is_worth_another_pass(&[]) && is_worth_another_pass(&[9000]));
    assert!(is_worth_another_pass(&[9000, 800]));
    assert!(!is_worth_another_pass(&[9000, 800, 700]));
    assert!(!is_worth_another_pass(&[9000, 20]));
    let halving: Vec<u64> = (0..MAX_PASSES).map(|pass| 1 << (30 - pass)).collect();
    assert!(!is_worth_another_pass(&halving));
}
