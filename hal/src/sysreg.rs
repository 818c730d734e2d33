//! System registers, singly and in banks.

/// A register's name for the assembler, which knows the newer ones only by their encoding.
#[cfg(target_os = "none")]
#[rustfmt::skip]
macro_rules! sysreg_name {
    (gpccr_el3) => { "s3_6_c2_c1_6" };
    (gptbr_el3) => { "s3_6_c2_c1_4" };
    (vdisr_el2) => { "s3_4_c12_c1_1" };
    (zcr_el3) => { "s3_6_c1_c2_0" };
    ($name:ident) => { stringify!($name) };
}

/// Reads a system register that has no side effect.
#[cfg(target_os = "none")]
macro_rules! read_sysreg {
    ($name:ident) => {{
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
    ($name:ident, $value:expr) => {
        core::arch::asm!(
            concat!("msr ", sysreg_name!($name), ", {}"),
            in(reg) { let value: u64 = $value; value },
            options(nostack),
        )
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
