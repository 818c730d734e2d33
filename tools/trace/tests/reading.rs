//! The reader, on records that are made here. The machine's tests read those of a real monitor.

use redoubt_abi::trace::{FORMAT, MAGIC, Record, kind};
use redoubt_abi::{Pa, call::Registers, psci, rmi, rsi, ultra};
use redoubt_trace::{Call, Caller, End, Error, Event, Trace, Value, What};
use zerocopy::{FromZeros, IntoBytes};

const HOST: Caller = Caller::HOST;
const REALM: Caller = Caller { realm: Pa(0x4100_0000), vcpu: 1 };
/// What the registers hold that a call does not use.
const STALE: u64 = 0x5ec2_e75e_c2e7_5ec2;

fn registers(first: u64, rest: &[u64]) -> Registers {
    let mut registers = [STALE; 11];
    registers[0] = first;
    registers[1..=rest.len()].copy_from_slice(rest);
    registers
}

fn call(caller: Caller, number: u32, arguments: &[u64]) -> Record {
    Record::call(caller, &registers(number.into(), arguments))
}

fn answer(caller: Caller, number: u32, status: u64, results: &[u64]) -> Record {
    Record::answer(caller, number, &registers(status, results))
}

fn exit(in_call: bool) -> Record {
    Record::exit(REALM, &rmi::RecExit::new_zeroed(), in_call)
}

/// A file with each of the records on its CPU, 10 ns apart.
fn file(records: impl IntoIterator<Item = (u16, Record)>) -> Vec<u8> {
    let mut file = [MAGIC, FORMAT.to_le_bytes()].concat();
    for (index, (cpu, mut record)) in (0..).zip(records) {
        (record.cpu, record.time) = (cpu, 10 * index);
        record.check = record.checksum();
        file.extend(record.bytes());
    }
    file
}

fn read(file: &[u8]) -> Result<Vec<Event>, Error> {
    Trace::new(file)?.collect()
}

/// A realm's host call spans two entries on two CPUs, while the host fails a call on a third.
fn busy_file() -> Vec<u8> {
    file([
        (0, Record::new(kind::BOOT, HOST, &[])),
        (0, call(HOST, rmi::REC_ENTER, &[1, 2])),
        (2, call(HOST, rmi::RTT_FOLD, &[1, 2, u64::MAX])),
        (0, call(REALM, rsi::HOST_CALL, &[0x100])),
        (0, exit(true)),
        (2, Record::new(kind::REFUSAL, HOST, b"rtt_walk")),
        (2, answer(HOST, rmi::RTT_FOLD, rmi::error_rtt(0xff).0, &[0])),
        (0, answer(HOST, rmi::REC_ENTER, 0, &[])),
        (1, call(HOST, rmi::REC_ENTER, &[1, 2])),
        (1, answer(REALM, rsi::HOST_CALL, 0, &[])),
        (1, call(REALM, psci::CPU_OFF, &[])),
        (1, exit(false)),
    ])
}

#[test]
fn each_call_finds_its_answer_and_events_come_in_the_order_of_their_starts() {
    let events = read(&busy_file()).unwrap();
    let found: Vec<_> = events.iter().map(|e| (e.name(), e.cpu, e.duration())).collect();
    let expected = [
        ("BOOT", 0, None),
        ("RMI_REC_ENTER", 0, Some(60)),
        ("RMI_RTT_FOLD", 2, Some(40)),
        ("RSI_HOST_CALL", 0, Some(60)),
        ("EXIT_SYNC", 0, None),
        ("RMI_REC_ENTER", 1, None),
        ("PSCI_CPU_OFF", 1, None),
        ("EXIT_SYNC", 1, None),
    ];
    assert_eq!(found, expected.map(|(name, cpu, took)| (name.to_owned(), cpu, took)));
    assert!(matches!(events[5].what, What::Call(Call { end: End::Unfinished, .. })));
    assert!(matches!(events[6].what, What::Call(Call { end: End::Left, .. })));

    let fold = &events[2];
    assert_eq!(fold.arguments()[2], ("level".into(), Value::Signed(-1)));
    assert_eq!(fold.status().unwrap(), "ERROR_RTT(-1)");
    assert_eq!(fold.answer().unwrap().condition.as_deref(), Some("rtt_walk"));
    assert_eq!(events.iter().filter(|event| event.has_failed()).collect::<Vec<_>>(), [fold]);
}

#[test]
fn a_record_holds_no_key_and_no_register_that_its_call_does_not_use() {
    let key = [0x1111_2222_3333_4444; 4];
    let file = file([
        (0, call(REALM, ultra::realm::SEALING_KEY, &[1, 0, 7, 7, 7, 7])),
        (0, answer(REALM, ultra::realm::SEALING_KEY, 0, &key)),
        (0, call(REALM, rmi::REC_ENTER, &[])),
    ]);
    let holds = |word: u64| file.windows(8).any(|bytes| bytes == word.as_bytes());
    assert!(holds(7) && !holds(key[0]) && !holds(STALE));
    let events = read(&file).unwrap();
    assert_eq!(events[0].results(), [("key".into(), Value::Secret)]);
    assert_eq!(events[1].name(), "SMC_0xc400015c");
}

#[test]
fn a_call_of_another_build_keeps_its_registers() {
    let unknown = Record::new(kind::CALL, REALM, [0xc700_02ff_u64, 5].as_bytes());
    let changed = Record::new(kind::CALL, HOST, [u64::from(rmi::REC_ENTER), 5].as_bytes());
    let events = read(&file([(0, unknown), (0, changed)])).unwrap();
    let arguments: Vec<_> = events.iter().map(Event::arguments).collect();
    assert_eq!(arguments, [[("x1".into(), Value::Bits(5))], [("x1".into(), Value::Bits(5))]]);
}

#[test]
fn any_changed_byte_is_noticed() {
    let whole = busy_file();
    for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 1), (at, 0x80), (at, 0xff)]) {
        let mut changed = whole.clone();
        changed[at] ^= flip;
        assert!(read(&changed).is_err(), "byte {at} ^ {flip}");
    }
}

#[test]
fn a_file_that_is_cut_off_gives_its_whole_records_first() {
    let whole = busy_file();
    let mut events: Vec<_> = Trace::new(&whole[..whole.len() - 1]).unwrap().collect();
    let start = whole.len() - exit(false).bytes().len();
    let error = events.pop().unwrap().unwrap_err().to_string();
    assert_eq!(error, format!("it is cut off, in the record at byte {start}"));
    assert_eq!(events.iter().flatten().count(), 7);
    // The start of the file, and each of its 12 records, ends at a place where the file may.
    assert_eq!((0..=whole.len()).filter(|&size| read(&whole[..size]).is_ok()).count(), 13);
}

#[test]
fn a_record_that_makes_no_sense_is_refused_although_its_checksum_is_right() {
    for (record, fault) in [
        (Record::new(9, HOST, &[]), "no known kind"),
        (Record::new(kind::CALL, HOST, &[]), "no known kind"),
        (Record::new(kind::CALL, HOST, &[0xff; 8]), "no call's number"),
        (Record::new(kind::EXIT, HOST, &[0; 8]), "is no exit"),
        (Record::new(kind::REFUSAL, HOST, b"\x1b[2J"), "names no condition"),
        (Record::new(kind::REFUSAL, REALM, b"state"), "refuses no call"),
        (answer(REALM, rsi::VERSION, 0, &[0, 0]), "answers no call"),
    ] {
        let error = read(&file([(0, call(HOST, rmi::VERSION, &[0])), (0, record)])).unwrap_err();
        assert!(error.to_string().contains(fault), "{error}");
    }
}
