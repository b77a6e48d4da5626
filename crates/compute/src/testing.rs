//! What the tests share: every SIMD level, several threads, inputs and plain references.

use std::cell::Cell;

use crate::simd::{Level, detect};
use crate::{Epilogue, Parallel, Unary};

thread_local!(static LEVEL: Cell<Level> = Cell::new(detect()));

thread_local!(static EXTENSIONS: Cell<bool> = const { Cell::new(true) });

/// Whether the instructions for bytes and `bfloat16` may be used, where the CPU has them.
pub(crate) fn uses_extensions() -> bool {
    EXTENSIONS.get()
}

/// As [`at_each_level`], with and without those instructions.
pub(crate) fn with_each_kernel(test: impl Fn()) {
    for uses_extensions in [false, true] {
        EXTENSIONS.set(uses_extensions);
        at_each_level(&test);
    }
}

pub(crate) fn level() -> Level {
    LEVEL.get()
}

pub(crate) fn at_each_level(test: impl Fn()) {
    let mut levels = vec![Level::Baseline, Level::Wide, detect()];
    #[cfg(target_arch = "x86_64")]
    if detect() == Level::Avx512 {
        levels.push(Level::Avx2);
    }
    levels.dedup();
    for level in levels {
        println!("at {level:?}");
        LEVEL.set(level);
        test();
    }
}

/// Three real threads, at the caller's level.
pub(crate) struct Threads;

impl Parallel for Threads {
    fn threads(&self) -> usize {
        3
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let level = level();
        std::thread::scope(|scope| {
            for first in 0..tasks.min(3) {
                scope.spawn(move || {
                    LEVEL.set(level);
                    (first..tasks).step_by(3).for_each(task);
                });
            }
        });
    }
}

/// Values spread evenly over `-size..size`, the same on each run of a test.
pub(crate) fn noise(len: usize, size: f32) -> Vec<f32> {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(1) });
    let next = |state: &Cell<u64>| {
        let value = state.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        state.set(value);
        ((value >> 40) as f32 / 8_388_608.0 - 1.0) * size
    };
    (0..len).map(|_| STATE.with(next)).collect()
}

#[track_caller]
pub(crate) fn assert_close(got: &[f32], want: &[f32], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), want.len());
    let typical = want.iter().filter(|x| x.is_finite()).map(|x| x.abs()).sum::<f32>() / want.len() as f32;
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= 1e-4 * (want.abs() + typical);
        assert!(close || got == want || got.is_nan() && want.is_nan(), "{what:?}: [{index}] is {want}, not {got}");
    }
}

pub(crate) fn reference_unary(op: Unary, x: f32) -> f32 {
    let x = f64::from(x);
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let if_negative = |y: f64| if x < 0.0 { y } else { x };
    (match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Square => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Reciprocal => 1.0 / x,
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => sigmoid,
        Unary::Erf => libm::erf(x),
        Unary::Erfc => libm::erfc(x),
        Unary::Relu => if_negative(0.0),
        Unary::Relu6 => x.clamp(0.0, 6.0),
        Unary::LeakyRelu(slope) => if_negative(x * f64::from(slope)),
        Unary::Elu => if_negative(x.exp_m1()),
        Unary::Selu => 1.050_700_987_355_480_5 * if_negative(1.673_263_242_354_377_3 * x.exp_m1()),
        Unary::Softplus => if_negative(0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Softsign => x / (1.0 + x.abs()),
        Unary::Swish => x * sigmoid,
        Unary::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Unary::Gelu => 0.5 * x * libm::erfc(-x / 2f64.sqrt()),
    }) as f32
}

pub(crate) fn reference_epilogue(sums: &mut [f32], epilogue: Epilogue<'_>) {
    for (index, y) in sums.iter_mut().enumerate() {
        *y += epilogue.bias.map_or(0.0, |bias| bias[index % bias.len()]);
        *y += epilogue.residual.map_or(0.0, |residual| residual[index]);
        *y = epilogue.activation.map_or(*y, |op| reference_unary(op, *y));
    }
}
