//! System registers, singly and in banks.

/// A register's name for the assembler, which knows the newer ones only by their encoding.
/// One of a numbered set is written as `[ich_lr 3 _el2]`.
#[cfg(target_os = "none")]
#[rustfmt::skip]
macro_rules! sysreg_name {
    (apiakeylo_el1) => { "s3_0_c2_c1_0" };
    (apiakeyhi_el1) => { "s3_0_c2_c1_1" };
    (apibkeylo_el1) => { "s3_0_c2_c1_2" };
    (apibkeyhi_el1) => { "s3_0_c2_c1_3" };
    (apdakeylo_el1) => { "s3_0_c2_c2_0" };
    (apdakeyhi_el1) => { "s3_0_c2_c2_1" };
    (apdbkeylo_el1) => { "s3_0_c2_c2_2" };
    (apdbkeyhi_el1) => { "s3_0_c2_c2_3" };
    (apgakeylo_el1) => { "s3_0_c2_c3_0" };
    (apgakeyhi_el1) => { "s3_0_c2_c3_1" };
    (fpcr) => { "s3_3_c4_c4_0" };
    (fpsr) => { "s3_3_c4_c4_1" };
    (gpccr_el3) => { "s3_6_c2_c1_6" };
    (gptbr_el3) => { "s3_6_c2_c1_4" };
    (hcrx_el2) => { "s3_4_c1_c2_2" };
    (id_aa64zfr0_el1) => { "s3_0_c0_c4_4" };
    (vdisr_el2) => { "s3_4_c12_c1_1" };
    (zcr_el1) => { "s3_0_c1_c2_0" };
    (zcr_el2) => { "s3_4_c1_c2_0" };
    (zcr_el3) => { "s3_6_c1_c2_0" };
    ([$prefix:ident $n:literal $suffix:ident]) => { concat!(stringify!($prefix), $n, stringify!($suffix)) };
    ($name:ident) => { stringify!($name) };
}

/// Reads a system register that has no side effect.
#[cfg(target_os = "none")]
macro_rules! read_sysreg {
    ($name:tt) => {{
        let value: u64;
        // SAFETY: the read changes nothing.
        unsafe {
            core::arch::asm!(concat!("mrs {}, ", sysreg_name!($name)), out(reg) value, options(nostack));
        }
        value
    }};
}

/// Writes a system register. The caller's `unsafe` block says why that is sound.
#[cfg(target_os = "none")]
macro_rules! write_sysreg {
    ($name:tt, $value:expr) => {
        core::arch::asm!(
            concat!("msr ", sysreg_name!($name), ", {}"),
            in(reg) { let value: u64 = $value; value },
            options(nostack),
        )
    };
}

/// Invokes `$action!(N, arguments)` for each N below `$count`, up to 15. An instruction can name
/// a numbered register only by a constant.
#[cfg(target_os = "none")]
macro_rules! each_below {
    (@ $n:literal $action:ident($($argument:tt),*)) => { $action!($n $(, $argument)*) };
    ($count:expr, $action:ident $arguments:tt) => {
        each_below!($count, $action $arguments, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($count:expr, $action:ident $arguments:tt, $($n:literal)*) => {
        'numbers: {
            $(
                if $count == $n {
                    break 'numbers;
                }
                each_below!(@ $n $action $arguments);
            )*
        }
    };
}

/// Declares a structure with a field for each of some registers, which change hands together.
macro_rules! register_bank {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($register:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        $visibility struct $name {
            $(pub(crate) $register: u64,)*
        }

        #[cfg(target_os = "none")]
        impl $name {
            /// What the registers hold now.
            #[inline]
            pub(crate) fn save() -> Self {
                Self { $($register: read_sysreg!($register),)* }
            }

            /// Puts these values in the registers.
            ///
            /// # Safety
            ///
            /// The running code must not depend on the old values.
            #[inline]
            pub(crate) unsafe fn load(&self) {
                // SAFETY: the caller's promise.
                unsafe {
                    $(write_sysreg!($register, self.$register);)*
                }
            }
        }
    };
}
