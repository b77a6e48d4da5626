//! Whether optimizing changed a result by more than rounding.

use tfgraph_graph_ir::{Code, DType, Tensor};
use tfgraph_session::optimizer::Options;

use crate::Program;
use crate::noise::{Noise, is_coarse};
use crate::program::Mode;

/// A difference may be this many times what the noise caused.
const NOISE_FACTOR: f64 = 16.0;
/// A value at an edge crosses it in about every second run with noise.
const NOISY_RUNS: u64 = 64;

/// What is left of an overflow that a small factor prevents by coming earlier.
const HUGE: f64 = 1e25;

pub(crate) enum Verdict {
    /// Not even its first call runs as written.
    Invalid,
    Same,
    Differs(String),
}

/// An element that is further off than a tolerance allows.
struct Suspect {
    call: usize,
    fetch: usize,
    index: usize,
    written: f64,
    optimized: f64,
}

pub(crate) fn verdict(program: &Program, optimizer: &Options) -> Verdict {
    let written = program.run_as_written();
    let optimized = program.run_optimized(optimizer);
    let mut errors = written.iter().chain(&optimized).filter_map(|result| result.as_ref().err());
    if let Some(error) = errors.find(|error| error.code() == Code::Internal) {
        return Verdict::Differs(error.to_string());
    }
    if written[0].is_err() {
        return Verdict::Invalid;
    }

    let mut suspects = Vec::new();
    for (call, (written, optimized)) in written.iter().flatten().zip(&optimized).enumerate() {
        let optimized = match optimized {
            Ok(values) => values,
            Err(error) => return Verdict::Differs(format!("call {call} fails only when optimized: {error}")),
        };
        for (fetch, (written, optimized)) in written.iter().zip(optimized).enumerate() {
            if written.describe() != optimized.describe() {
                let (name, written, optimized) = (&program.fetches[fetch], written.describe(), optimized.describe());
                return Verdict::Differs(format!("call {call}: {name} is {written}, but optimized {optimized}"));
            }
            let dtype = written.dtype();
            for (index, (written, optimized)) in numbers(written).into_iter().zip(numbers(optimized)).enumerate() {
                if !is_near(written, optimized, dtype, program.mode) {
                    suspects.push(Suspect { call, fetch, index, written, optimized });
                }
            }
        }
    }
    clear_by_noise(program, &mut suspects);
    match suspects.first() {
        None => Verdict::Same,
        Some(Suspect { call, fetch, index, written, optimized }) => {
            let name = &program.fetches[*fetch];
            Verdict::Differs(format!(
                "call {call}: element {index} of {name} is {written:e}, but optimized {optimized:e}"
            ))
        }
    }
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    let plain = tensor.clone().bitcast(tensor.dtype().storage(), tensor.shape());
    plain.and_then(|plain| plain.to_f64s()).expect("idioms give only numbers and flags")
}

fn is_near(written: f64, optimized: f64, dtype: DType, mode: Mode) -> bool {
    let escapes_overflow = !written.is_finite() && (HUGE..f64::INFINITY).contains(&optimized.abs());
    if escapes_overflow && mode != Mode::Strict {
        return true;
    }
    if !written.is_finite() || !optimized.is_finite() {
        // Even an exact rule may change the sign of a zero, and so of an infinity.
        let is_same_kind = written.is_nan() == optimized.is_nan() || mode != Mode::Strict;
        return written.is_finite() == optimized.is_finite() && is_same_kind;
    }
    let (relative, absolute) = match dtype {
        DType::F16 | DType::BF16 => (1e-2, 1e-4),
        _ if dtype.is_float() => (1e-5, 1e-6),
        _ => (0.0, 0.0),
    };
    (written - optimized).abs() <= relative * written.abs() + absolute
}

fn clear_by_noise(program: &Program, suspects: &mut Vec<Suspect>) {
    for seed in 0..NOISY_RUNS {
        if suspects.is_empty() {
            return;
        }
        let spares_coarse = seed % 2 == 0;
        let results = Noise::new(seed, spares_coarse).added_to(program).expect("the graph is valid").run_as_written();
        let results: Vec<Vec<Vec<f64>>> =
            results.iter().flatten().map(|call| call.iter().map(numbers).collect()).collect();
        suspects.retain(|suspect| {
            let noisy = results.get(suspect.call).and_then(|call| call[suspect.fetch].get(suspect.index));
            // A coarse result may be a count, which no noise on coarse numbers excuses.
            let applies = spares_coarse || !is_coarse(suspect.written);
            !(applies && noisy.is_some_and(|&noisy| suspect.is_explained_by(noisy)))
        });
    }
}

impl Suspect {
    fn is_explained_by(&self, noisy: f64) -> bool {
        let changes_kind = noisy.is_finite() != self.written.is_finite() || noisy.is_nan() != self.written.is_nan();
        changes_kind || (self.optimized - self.written).abs() <= NOISE_FACTOR * (noisy - self.written).abs()
    }
}
