//! A thread's floating-point mode: how it rounds, whether it flushes subnormals, and which exceptions trap.
//!
//! The mode is each thread's own, so a thread that does another's work must take that one's to give the same bits.

/// The control bits alone, without the flags of past exceptions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatMode(pub(crate) u32);

impl FloatMode {
    /// This thread's.
    pub fn current() -> Self {
        FloatMode(register::read())
    }

    /// Makes it this thread's. Writing the register stalls the core, so that is done only for a change.
    ///
    /// # Safety
    /// This thread goes on to do no float arithmetic but for the thread whose mode it is. Rust's own assumes the
    /// default mode.
    pub unsafe fn adopt(self) {
        if Self::current() != self {
            // SAFETY: the bits were read from the same register, and the caller vouches for what runs under them.
            unsafe { register::write(self.0) }
        }
    }
}

/// MXCSR, whose low six bits are the flags.
#[cfg(target_arch = "x86_64")]
mod register {
    use core::arch::asm;

    pub fn read() -> u32 {
        let mut bits = 0u32;
        // SAFETY: it only stores four bytes to the variable.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits & !0x3F
    }

    pub unsafe fn write(bits: u32) {
        // SAFETY: it only loads the variable, which has no reserved bit set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack, readonly)) };
    }
}

/// FPCR, whose upper half is reserved. The flags are in another register.
#[cfg(target_arch = "aarch64")]
mod register {
    use core::arch::asm;

    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: it only reads a register that user code may.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags)) };
        bits as u32
    }

    pub unsafe fn write(bits: u32) {
        // SAFETY: it only writes a register that user code may.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(bits), options(nostack, preserves_flags)) };
    }
}

/// `frm`, the rounding mode. RISC-V neither flushes nor traps.
#[cfg(target_arch = "riscv64")]
mod register {
    use core::arch::asm;

    pub fn read() -> u32 {
        let bits: u64;
        // SAFETY: it only reads a register that user code may.
        unsafe { asm!("frrm {}", out(reg) bits, options(nomem, nostack, preserves_flags)) };
        bits as u32
    }

    pub unsafe fn write(bits: u32) {
        // SAFETY: it only writes a register that user code may.
        unsafe { asm!("fsrm {}", in(reg) u64::from(bits), options(nostack, preserves_flags)) };
    }
}

/// No code is compiled for any other architecture, though the compiler may run on one.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
mod register {
    pub fn read() -> u32 {
        0
    }

    pub unsafe fn write(_: u32) {}
}
