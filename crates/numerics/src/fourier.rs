//! Discrete Fourier transforms of consecutive rows. None divides by the length.

use std::cell::RefCell;
use std::sync::Arc;

use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftPlanner};

/// A float whose rows can be transformed. A row's length `len` is never zero.
pub trait Fourier: Sized {
    /// Transforms each row in place.
    fn transform(rows: &mut [Complex<Self>], len: usize, inverse: bool);
    /// The first `len / 2 + 1` frequencies of each real row.
    fn transform_real(rows: &[Self], len: usize, spectra: &mut [Complex<Self>]);
    /// The real rows with these first `len / 2 + 1` frequencies. Imaginary parts that must be zero are ignored.
    fn invert_real(spectra: &[Complex<Self>], len: usize, rows: &mut [Self]);
}

/// A thread's latest plans of one kind. A planner's own cache would grow with every new length.
struct Recent<P: ?Sized>(RefCell<Vec<(usize, Arc<P>)>>);

impl<P: ?Sized> Recent<P> {
    const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    fn get(&self, key: usize, plan: impl FnOnce() -> Arc<P>) -> Arc<P> {
        let mut plans = self.0.borrow_mut();
        let entry = plans.iter().position(|entry| entry.0 == key).map_or_else(|| (key, plan()), |at| plans.remove(at));
        plans.truncate(7);
        plans.insert(0, entry);
        plans[0].1.clone()
    }
}

macro_rules! fourier {
    ($($float:ty),*) => {$(
        impl Fourier for $float {
            fn transform(rows: &mut [Complex<Self>], len: usize, inverse: bool) {
                thread_local!(static PLANS: Recent<dyn Fft<$float>> = const { Recent::new() });
                let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
                let key = 2 * len + usize::from(inverse);
                PLANS.with(|plans| plans.get(key, || FftPlanner::new().plan_fft(len, direction))).process(rows);
            }

            fn transform_real(rows: &[Self], len: usize, spectra: &mut [Complex<Self>]) {
                thread_local!(static PLANS: Recent<dyn RealToComplex<$float>> = const { Recent::new() });
                let plan = PLANS.with(|plans| plans.get(len, || RealFftPlanner::new().plan_fft_forward(len)));
                let (mut copy, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
                for (row, spectrum) in rows.chunks_exact(len).zip(spectra.chunks_exact_mut(len / 2 + 1)) {
                    copy.copy_from_slice(row);
                    plan.process_with_scratch(&mut copy, spectrum, &mut scratch).expect("the lengths are the plan's");
                }
            }

            fn invert_real(spectra: &[Complex<Self>], len: usize, rows: &mut [Self]) {
                thread_local!(static PLANS: Recent<dyn ComplexToReal<$float>> = const { Recent::new() });
                let plan = PLANS.with(|plans| plans.get(len, || RealFftPlanner::new().plan_fft_inverse(len)));
                let (mut copy, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
                for (spectrum, row) in spectra.chunks_exact(len / 2 + 1).zip(rows.chunks_exact_mut(len)) {
                    copy.copy_from_slice(spectrum);
                    copy[0].im = 0.0;
                    if len.is_multiple_of(2) {
                        copy[len / 2].im = 0.0;
                    }
                    plan.process_with_scratch(&mut copy, row, &mut scratch).expect("the lengths are the plan's");
                }
            }
        }
    )*};
}

fourier!(f32, f64);
