//! The thread's treatment of subnormal floats.

use std::marker::PhantomData;

/// While it lives, this thread reads and writes subnormal floats as zero, as TensorFlow's threads do.
/// Dropping it restores the previous mode.
#[derive(Debug)]
pub struct FlushDenormals {
    previous: Option<control::Word>,
    /// The mode belongs to a thread, so the guard must not leave it.
    not_send: PhantomData<*const ()>,
}

impl FlushDenormals {
    /// Starts flushing.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "creating one has an effect")]
    pub fn new() -> Self {
        Self::switch(control::FLUSH)
    }

    /// Stops flushing instead, for code whose scaling passes through subnormal numbers.
    #[must_use]
    pub fn suspended() -> Self {
        Self::switch(0)
    }

    fn switch(bits: control::Word) -> Self {
        let word = control::read();
        let changed = word & control::FLUSH != bits;
        if changed {
            control::write(word & !control::FLUSH | bits);
        }
        Self { previous: changed.then_some(word), not_send: PhantomData }
    }
}

impl Drop for FlushDenormals {
    fn drop(&mut self) {
        self.previous.into_iter().for_each(control::write);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u32;
    /// MXCSR's flush-to-zero and denormals-are-zero bits.
    pub(super) const FLUSH: Word = 1 << 15 | 1 << 6;

    pub(super) fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores MXCSR into a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` came from MXCSR and differs at most in the two flush bits.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub(super) type Word = u64;
    /// FPCR's flush-to-zero bit.
    pub(super) const FLUSH: Word = 1 << 24;

    pub(super) fn read() -> Word {
        let word;
        // SAFETY: reads FPCR, which user code may do.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub(super) fn write(word: Word) {
        // SAFETY: `word` came from FPCR and differs at most in the flush bit.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub(super) type Word = u32;
    pub(super) const FLUSH: Word = 0;

    pub(super) fn read() -> Word {
        0
    }

    pub(super) fn write(_: Word) {}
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
}
