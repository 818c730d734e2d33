use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;

use redoubt_protocol::disk::{self, RemoteDisk};
use redoubt_vmm::virtio::block::Block;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_CONFIG;

use crate::driver::Driver;
use crate::{pattern, socket_pair};

const SECTORS: u64 = 16384;

pub fn device(read_only: bool) -> (Block, File) {
    let file = tempfile::tempfile().unwrap();
    file.set_len(SECTORS * 512 + 100).unwrap();
    let (client, mut server) = socket_pair();
    let served = file.try_clone().unwrap();
    thread::spawn(move || disk::serve(&mut server, &served, read_only));
    (Block::new(RemoteDisk::connect(client).unwrap()), file)
}

/// Returns the status and the data.
pub fn request(
    driver: &mut Driver,
    kind: u32,
    sector: u64,
    data: &[u8],
    room: usize,
) -> (u32, Vec<u8>) {
    driver.submit(
        0,
        &[&u64::from(kind).to_le_bytes(), &sector.to_le_bytes(), data].concat(),
        room + 1,
    );
    let mut output = driver.output(0, room + 1);
    (output.pop().unwrap().into(), output)
}

#[test]
fn a_write_reaches_the_file_and_reads_back() {
    let (block, file) = device(false);
    let mut driver = Driver::start(block);
    let data = pattern(3 << 20);
    assert_eq!(request(&mut driver, VIRTIO_BLK_T_OUT, 7, &data, 0).0, VIRTIO_BLK_S_OK);
    assert_eq!(request(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[], 0).0, VIRTIO_BLK_S_OK);
    let mut stored = vec![0; data.len()];
    file.read_exact_at(&mut stored, 7 * 512).unwrap();
    assert!(stored == data);
    assert!(request(&mut driver, VIRTIO_BLK_T_IN, 7, &[], data.len()) == (VIRTIO_BLK_S_OK, data));
}

#[test]
fn the_capacity_counts_whole_sectors() {
    assert_eq!(u64::from(Driver::start(device(false).0).read(VIRTIO_MMIO_CONFIG)), SECTORS);
}

#[test]
fn only_a_read_only_disk_says_so_and_refuses_writes() {
    for (read_only, status) in [(true, VIRTIO_BLK_S_IOERR), (false, VIRTIO_BLK_S_OK)] {
        let mut driver = Driver::start(device(read_only).0);
        assert_eq!(driver.offered_features() & 1 << VIRTIO_BLK_F_RO != 0, read_only);
        assert_eq!(request(&mut driver, VIRTIO_BLK_T_OUT, 0, &[1; 512], 0).0, status);
        assert_eq!(
            request(&mut driver, VIRTIO_BLK_T_IN, 0, &[], 512).1,
            [u8::from(!read_only); 512]
        );
    }
}

#[test]
fn impossible_requests_fail_and_leave_the_disk_working() {
    let mut driver = Driver::start(device(false).0);
    for (sector, length) in [
        (SECTORS, 512),
        (SECTORS - 1, 1024),
        (u64::MAX, 512),
        (1 << 55, 512),
        (0, 100),
        (0, 5 << 20),
    ] {
        let read = request(&mut driver, VIRTIO_BLK_T_IN, sector, &[], length);
        let write = request(&mut driver, VIRTIO_BLK_T_OUT, sector, &vec![1; length], 0);
        assert_eq!([read.0, write.0], [VIRTIO_BLK_S_IOERR; 2], "{length} bytes at {sector}");
    }
    assert_eq!(request(&mut driver, 99, 0, &[], 20).0, VIRTIO_BLK_S_UNSUPP);
    assert_eq!(
        request(&mut driver, VIRTIO_BLK_T_IN, SECTORS - 1, &[], 512),
        (VIRTIO_BLK_S_OK, vec![0; 512])
    );
}
