//! Enough of four devices to make them access memory: `fw_cfg`, a virtio disk, the GIC and its ITS.

/// QEMU's firmware configuration device.
pub mod fw_cfg {
    use redoubt_abi::Pa;

    use crate::memory::{pages, read32, write, write64};

    const DMA_ADDRESS: u64 = 0x0902_0010;
    const SELECT_SIGNATURE_AND_READ: u32 = 0b1010;

    /// What the device writes first. Zeros follow.
    pub const SIGNATURE: u32 = u32::from_le_bytes(*b"QEMU");

    /// A page with a request to write `length` bytes at `address`.
    pub fn request(address: u64, length: u64) -> Pa {
        let page = pages(1);
        write_request(page, address, length);
        page
    }

    /// Puts such a request in `page`.
    pub fn write_request(page: Pa, address: u64, length: u64) {
        let control = u64::from(SELECT_SIGNATURE_AND_READ) << 32 | length;
        write(page.0, &[control.to_be(), address.to_be()]);
    }

    /// Has the device fetch a request and carry it out.
    pub fn submit(request: Pa) {
        write64(DMA_ADDRESS, request.0.to_be());
    }

    /// Has the device write `length` bytes at `address`. Returns whether it reported success.
    pub fn fill(address: u64, length: u64) -> bool {
        let request = request(address, length);
        submit(request);
        read32(request.0) == 0
    }
}

/// The disk of `tests/tests/abi/qemu-with-disk.sh`, which is slow and holds zeros.
pub mod disk {
    use redoubt_abi::Pa;

    use crate::arch::wait_until;
    use crate::memory::{PAGE, page_with, pages, read, read32, write, write32};

    /// The first virtio device goes to the last of the machine's transports.
    const BASE: u64 = 0x0a00_3e00;
    const DEVICE_ID: u64 = BASE + 0x08;
    const PAGE_SIZE: u64 = BASE + 0x28;
    const QUEUE_SIZE: u64 = BASE + 0x38;
    const QUEUE_PAGE: u64 = BASE + 0x40;
    const NOTIFY: u64 = BASE + 0x50;
    const INTERRUPT_STATUS: u64 = BASE + 0x60;
    const STATUS: u64 = BASE + 0x70;
    const NEXT: u64 = 1;
    const WRITABLE: u64 = 2;

    /// The status of a request that succeeded.
    pub const DONE: u8 = 0;
    /// The status of a request whose type the disk does not know.
    pub const UNSUPPORTED: u8 = 2;

    /// A queue of the legacy transport with one request in it.
    pub struct Request {
        /// The descriptors and the available ring.
        pub descriptors: Pa,
        /// The used ring.
        pub used: Pa,
        /// Where the disk puts the request's status.
        pub status: Pa,
    }

    impl Request {
        /// A request to read `length` bytes to `buffer`.
        pub fn read(buffer: Pa, length: u64) -> Self {
            Self::new(page_with(&[0u64; 2]), buffer, length)
        }

        /// Resets the disk, and has it map a new queue. A `header` of zeros asks for a read.
        pub fn new(header: Pa, buffer: Pa, length: u64) -> Self {
            assert_eq!(read32(DEVICE_ID), 2, "this test needs a virtio disk");
            let (descriptors, status) = (pages(2), page_with(&u8::MAX));
            let used = descriptors + PAGE;
            let descriptor =
                |at: Pa, length, flags: u64, next: u64| [at.0, length | flags << 32 | next << 48];
            let table = [
                descriptor(header, 16, NEXT, 1),
                descriptor(buffer, length, NEXT | WRITABLE, 2),
                descriptor(status, 1, WRITABLE, 0),
                [0; 2],
            ];
            write(descriptors.0, &table);
            write(descriptors.0 + size_of_val(&table) as u64, &[0u16, 1, 0]);
            write32(used.0, 0);
            write32(STATUS, 0);
            write32(PAGE_SIZE, PAGE as u32);
            write32(QUEUE_SIZE, table.len() as u32);
            write32(QUEUE_PAGE, (descriptors.0 / PAGE) as u32);
            write32(STATUS, 7);
            Self { descriptors, used, status }
        }

        /// Returns once the disk has taken the request and mapped its buffers.
        pub fn start(&self) {
            write32(NOTIFY, 0);
        }

        /// Whether the disk has answered.
        pub fn is_finished(&self) -> bool {
            read32(INTERRUPT_STATUS) != 0
        }

        /// Waits for the answer.
        pub fn wait(&self) {
            wait_until(|| self.is_finished());
        }

        /// Waits for the answer, and returns its status.
        pub fn finish(&self) -> u8 {
            self.wait();
            read(self.status.0)
        }

        /// Has the disk finish whatever it has taken, by resetting it. Returns the status, if any.
        pub fn drain(&self) -> Option<u8> {
            write32(STATUS, 0);
            Some(read(self.status.0)).filter(|&status| status != u8::MAX)
        }
    }
}

/// The first CPU's LPIs, whose state the GIC keeps in RAM.
pub mod lpi {
    use redoubt_abi::Pa;

    use crate::gic;
    use crate::memory::{PAGE, pages, write, write32, write64};

    const CONTROL: u64 = 0x080a_0000;
    const CONFIGURATION_BASE: u64 = CONTROL + 0x70;
    const PENDING_BASE: u64 = CONTROL + 0x78;
    const ID_BITS: u64 = 14;

    /// The first LPI's number.
    pub const FIRST: u64 = 8192;
    /// Where the LPIs' bits start in a pending table.
    pub const PENDING_OFFSET: u64 = FIRST / 8;

    /// A configuration table whose first page enables its LPIs.
    pub fn configuration_table() -> Pa {
        let table = pages(2);
        write(table.0, &[0xa1u8; PAGE as usize]);
        table
    }

    /// A pending table in which the first 64 LPIs are pending.
    pub fn pending_table() -> Pa {
        let table = pages(16);
        write64(table.0 + PENDING_OFFSET, u64::MAX);
        table
    }

    /// Has the GIC let go of its tables.
    pub fn disable() {
        write32(CONTROL, 0);
    }

    /// Has the GIC scan these tables.
    pub fn enable(configuration: Pa, pending: Pa) {
        gic::enable(gic::HOST_TIMER);
        disable();
        write64(CONFIGURATION_BASE, configuration.0 | (ID_BITS - 1));
        write64(PENDING_BASE, pending.0);
        write32(CONTROL, 1);
    }

    /// Takes an LPI if there is one, for which the GIC clears its bit in the pending table.
    pub fn take() -> bool {
        let interrupt = mrs!("icc_iar1_el1");
        msr!("icc_eoir1_el1", interrupt);
        interrupt >= FIRST
    }
}

/// The GIC's interrupt translation service, which keeps its commands and its mappings in RAM.
pub mod its {
    use redoubt_abi::Pa;

    use super::lpi;
    use crate::memory::{page_with, pages, write32, write64};

    const CONTROL: u64 = 0x0808_0000;
    const QUEUE_BASE: u64 = CONTROL + 0x80;
    const QUEUE_END: u64 = CONTROL + 0x88;
    const DEVICE_TABLE_BASE: u64 = CONTROL + 0x100;
    const COLLECTION_TABLE_BASE: u64 = CONTROL + 0x108;
    const VALID: u64 = 1 << 63;

    const INT: u64 = 0x03;
    const MAPD: u64 = 0x08;
    const MAPC: u64 = 0x09;
    const MAPTI: u64 = 0x0a;

    type Command = [u64; 4];

    /// The ITS's memory, for one event of one device.
    pub struct Its {
        /// The tables of devices, of collections, and of the device's events.
        pub tables: [Pa; 3],
        /// A command queue that maps the event to an LPI of the first CPU, and so fills all three.
        pub map: Pa,
        /// A command queue that raises the event, for which the ITS reads all three.
        pub raise: Pa,
    }

    impl Its {
        /// Empty tables.
        pub fn new() -> Self {
            let tables = [pages(1), pages(1), pages(1)];
            let map: [Command; 3] = [
                [MAPD, 0, tables[2].0 | VALID, 0],
                [MAPC, 0, VALID, 0],
                [MAPTI, lpi::FIRST << 32, 0, 0],
            ];
            Self { tables, map: page_with(&map), raise: page_with(&[[INT, 0, 0, 0]; 3]) }
        }

        /// Restarts the ITS on the three commands of a queue. QEMU runs them at once.
        pub fn run(&self, queue: Pa) {
            write32(CONTROL, 0);
            write64(DEVICE_TABLE_BASE, self.tables[0].0 | VALID);
            write64(COLLECTION_TABLE_BASE, self.tables[1].0 | VALID);
            write64(QUEUE_BASE, queue.0 | VALID);
            write64(QUEUE_END, 3 * size_of::<Command>() as u64);
            write32(CONTROL, 1);
        }
    }
}
