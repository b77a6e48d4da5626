//! The thread's floating-point mode.

use std::marker::PhantomData;

/// While it lives, this thread computes as TensorFlow's threads do, whatever the host program has set: it reads and
/// writes subnormal floats as zero, rounds to the nearest and traps on nothing. Dropping it restores the previous mode.
#[derive(Debug)]
pub struct FlushDenormals {
    previous: control::Mode,
    /// The mode belongs to a thread, so the guard must not leave it.
    not_send: PhantomData<*const ()>,
}

impl FlushDenormals {
    /// Starts flushing.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "creating one has an effect")]
    pub fn new() -> Self {
        Self::switch(true)
    }

    /// Keeps subnormal numbers instead, which is the default mode of IEEE 754.
    #[must_use]
    pub fn suspended() -> Self {
        Self::switch(false)
    }

    fn switch(flushes: bool) -> Self {
        let previous = control::read();
        control::change(previous, previous.standard(flushes));
        Self { previous, not_send: PhantomData }
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        control::change(control::read(), self.previous);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    /// MXCSR, and the control word of the x87 unit, which parts of the C library use.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(super) struct Mode {
        pub(super) sse: u32,
        pub(super) x87: u16,
    }

    impl Mode {
        pub(super) fn standard(self, flushes: bool) -> Self {
            const RAISED: u32 = 0x3f;
            const NO_TRAPS: u32 = 0x1f80;
            const FLUSH: u32 = 1 << 15 | 1 << 6;
            Self { sse: self.sse & RAISED | NO_TRAPS | if flushes { FLUSH } else { 0 }, x87: 0x37f }
        }
    }

    pub(super) fn read() -> Mode {
        let mut mode = Mode { sse: 0, x87: 0 };
        // SAFETY: stores both registers into a local.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) &raw mut mode.sse, options(nostack, preserves_flags));
            asm!("fnstcw [{}]", in(reg) &raw mut mode.x87, options(nostack, preserves_flags));
        }
        mode
    }

    pub(super) fn change(from: Mode, to: Mode) {
        if from.sse != to.sse {
            // SAFETY: no reserved bit is set.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const to.sse, options(nostack)) };
        }
        if from.x87 != to.x87 {
            // SAFETY: as above. Raised exceptions are cleared first, since they would trap once unmasked.
            unsafe { asm!("fnclex", "fldcw [{}]", in(reg) &raw const to.x87, options(nostack)) };
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    /// FPCR.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(super) struct Mode(u64);

    impl Mode {
        pub(super) fn standard(self, flushes: bool) -> Self {
            const FLUSH: u64 = 1 << 24;
            Self(if flushes { FLUSH } else { 0 })
        }
    }

    pub(super) fn read() -> Mode {
        let word;
        // SAFETY: reads FPCR, which user code may do.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        Mode(word)
    }

    pub(super) fn change(from: Mode, to: Mode) {
        if from != to {
            // SAFETY: no reserved bit is set.
            unsafe { asm!("msr fpcr, {}", in(reg) to.0, options(nostack, preserves_flags)) };
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    #[derive(Clone, Copy, Debug)]
    pub(super) struct Mode;

    impl Mode {
        pub(super) fn standard(self, _: bool) -> Self {
            self
        }
    }

    pub(super) fn read() -> Mode {
        Mode
    }

    pub(super) fn change(_: Mode, _: Mode) {}
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use std::hint::black_box;

    use super::FlushDenormals;

    #[test]
    fn flushes_until_dropped() {
        let halved = || black_box(black_box(f32::MIN_POSITIVE) * black_box(0.5)).to_bits();
        let guard = FlushDenormals::new();
        assert_eq!(halved(), 0);
        let pause = FlushDenormals::suspended();
        assert_ne!(halved(), 0);
        drop(pause);
        assert_eq!(halved(), 0);
        drop(guard);
        assert_ne!(halved(), 0);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_hosts_rounding_and_traps_are_set_aside_and_restored() {
        use super::control::{Mode, change, read};

        // Rounds upward, and traps on invalid operations, division by zero and overflow.
        let (original, hosts) = (read(), Mode { sse: 0x5900, x87: 0xb72 });
        change(original, hosts);
        let guard = FlushDenormals::new();
        let results = black_box([black_box(1f32) + black_box(1e-20), black_box(1f32) / black_box(0.0)]);
        drop(guard);
        let restored = read();
        change(restored, original);
        assert_eq!((results, restored), ([1.0, f32::INFINITY], hosts));
    }
}
