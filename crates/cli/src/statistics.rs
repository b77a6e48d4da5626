//! What the numbers of a tensor are like.

use std::fmt::{self, Display};

use tfgraph_graph_ir::{DType, Evaluator, Node, Result, Tensor};
use tfgraph_session::KernelEvaluator;

/// So many elements are widened at a time, which keeps a huge tensor from being copied whole.
const CHUNK: usize = 1 << 14;

/// A plain tensor as a vector of real numbers. A complex element is two.
pub(crate) fn real_parts(tensor: &Tensor) -> Result<Tensor> {
    // Floats of eight bits or fewer.
    if tensor.dtype().size() == 1 && tensor.dtype().name().starts_with('f') {
        let cast = Node::new("", "Cast").with("SrcT", tensor.dtype()).with("DstT", DType::F32);
        let mut widened = KernelEvaluator.evaluate(&cast, std::slice::from_ref(tensor), usize::MAX)?;
        return widened.pop().unwrap_or_default().reshaped(&[tensor.len()]);
    }
    let (part, parts) = match tensor.dtype() {
        DType::C64 => (DType::F32, 2),
        DType::C128 => (DType::F64, 2),
        dtype => (dtype.storage(), 1),
    };
    tensor.clone().bitcast(part, &[tensor.len() * parts])
}

/// The [real parts](real_parts) in order, a few at a time. None for strings and handles.
pub(crate) fn chunks(tensor: &Tensor) -> Option<impl Iterator<Item = Vec<f64>> + use<>> {
    let parts = (tensor.dtype().size() > 0).then(|| real_parts(tensor).ok())??;
    let starts = (0..parts.len()).step_by(CHUNK);
    Some(starts.filter_map(move |start| parts.rows(start..parts.len().min(start + CHUNK)).ok()?.to_f64s().ok()))
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Statistics {
    pub(crate) count: usize,
    pub(crate) zeros: usize,
    pub(crate) nans: usize,
    pub(crate) infinities: usize,
    /// The least and the greatest of the finite numbers.
    pub(crate) range: Option<[f64; 2]>,
    /// Of the finite numbers.
    pub(crate) mean: f64,
}

impl Statistics {
    /// None for strings and handles.
    pub(crate) fn of(tensor: &Tensor) -> Option<Self> {
        let mut this = Self::default();
        let [mut least, mut greatest] = [f64::INFINITY, f64::NEG_INFINITY];
        // Of shares, since the numbers' own sum may overflow.
        let (mut sum, share) = (0.0, 1.0 / tensor.len().max(1) as f64);
        for number in chunks(tensor)?.flatten() {
            this.count += 1;
            this.zeros += usize::from(number == 0.0);
            this.nans += usize::from(number.is_nan());
            this.infinities += usize::from(number.is_infinite());
            if number.is_finite() {
                least = least.min(number);
                greatest = greatest.max(number);
                sum += number * share;
            }
        }
        let finite = this.count - this.nans - this.infinities;
        if finite > 0 {
            this.range = Some([least, greatest]);
            this.mean = (sum / (share * finite as f64)).clamp(least, greatest);
        }
        Some(this)
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.nans + self.infinities == 0
    }
}

/// As in `from -1.5 to 3, 2 zeros, 1 NaN`.
impl Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = self.range.map(|[least, greatest]| match least == greatest {
            true => short(least),
            false => format!("from {} to {}", short(least), short(greatest)),
        });
        let zeros = if self.zeros == self.count { 0 } else { self.zeros };
        let counts = [(zeros, "zero"), (self.nans, "NaN"), (self.infinities, "infinite")];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{count} {kind}"));
        let parts: Vec<_> = range.into_iter().chain(counts).collect();
        f.write_str(&if parts.is_empty() { "empty".into() } else { parts.join(", ") })
    }
}

/// A number to five digits, or a whole one in full if it is not huge.
pub(crate) fn short(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() < 1e9 {
        return number.to_string();
    }
    let rounded: f64 = format!("{number:.4e}").parse().unwrap_or(number);
    if (1e-3..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}
