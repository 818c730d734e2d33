//! What QEMU calls, and what that calls in QEMU: version 4 of `qemu-plugin.h`.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use crate::study::{Code, Study};

type Id = u64;
type Handle = *mut c_void;

const NO_REGISTERS: c_int = 0;
const LOADS_AND_STORES: c_int = 3;

/// The start of `qemu_info_t`.
#[repr(C)]
struct Info {
    target: *const c_char,
}

#[expect(improper_ctypes, reason = "QEMU hands each `Code` back, and never looks inside")]
unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: Id, callback: unsafe extern "C" fn(Id, Handle));
    fn qemu_plugin_register_atexit_cb(id: Id, callback: extern "C" fn(Id, Handle), data: Handle);
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_vaddr(instruction: Handle) -> u64;
    fn qemu_plugin_insn_data(instruction: Handle, bytes: &mut [u8; 4], size: usize) -> usize;
    fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: extern "C" fn(c_uint, &'static Code),
        flags: c_int,
        data: &'static Code,
    );
    fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Handle,
        callback: extern "C" fn(c_uint, u32, u64, Handle),
        flags: c_int,
        kinds: c_int,
        data: Handle,
    );
}

thread_local! {
    /// The report is that of the thread which ends the program.
    static STUDY: RefCell<Study<'static>> = RefCell::new(Study::new());
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 4;

/// # Safety
///
/// Only QEMU may call it.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(id: Id, info: &Info, _: c_int, _: Handle) -> c_int {
    // SAFETY: QEMU names its target with a C string.
    if unsafe { CStr::from_ptr(info.target) } != c"aarch64" {
        eprintln!("the cost model knows only aarch64");
        return -1;
    }
    // SAFETY: the callbacks have the types that QEMU expects.
    unsafe {
        qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
        qemu_plugin_register_atexit_cb(id, on_exit, ptr::null_mut());
    }
    0
}

/// # Safety
///
/// QEMU must be translating `block`.
unsafe extern "C" fn on_translation(_: Id, block: Handle) {
    // SAFETY: the handles are valid until this returns, and each `Code` for ever.
    unsafe {
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let (instruction, mut word) = (qemu_plugin_tb_get_insn(block, index), [0; 4]);
            qemu_plugin_insn_data(instruction, &mut word, 4);
            let code = Box::leak(Box::new(Code::new(qemu_plugin_insn_vaddr(instruction), word)));
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, on_instruction, NO_REGISTERS, code);
            qemu_plugin_register_vcpu_mem_cb(
                instruction,
                on_access,
                NO_REGISTERS,
                LOADS_AND_STORES,
                ptr::null_mut(),
            );
        }
    }
}

extern "C" fn on_instruction(_: c_uint, code: &'static Code) {
    STUDY.with_borrow_mut(|study| study.begin(code));
}

extern "C" fn on_access(_: c_uint, _: u32, address: u64, _: Handle) {
    STUDY.with_borrow_mut(|study| study.access(address));
}

extern "C" fn on_exit(_: Id, _: Handle) {
    // If QEMU itself gives up, the thread's variables have gone already.
    _ = STUDY.try_with(|study| eprint!("{}", study.borrow()));
}
