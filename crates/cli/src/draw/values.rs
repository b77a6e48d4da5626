//! What the page shows of a constant or a variable. values.js reads it.

use serde_json::{Value, json};
use tfgraph_graph_ir::proto::tensor_from_proto;
use tfgraph_graph_ir::{Constant, Tensor, element_count};

use crate::describe;
use crate::output::one_line;
use crate::statistics::{Statistics, chunks, real_parts, short};

/// A tensor of no more elements is shown whole.
const MOST_SHOWN_WHOLE: usize = 256;
const FIRST_SHOWN: usize = 48;
const LONGEST_STRING: usize = 200;
const BINS: usize = 32;
/// A file can describe a huge constant in a few bytes, so only this many elements are expanded for one page.
const MOST_EXPANDED: usize = 1 << 26;

#[derive(Default)]
pub(super) struct Summarizer {
    expanded: usize,
}

impl Summarizer {
    pub(super) fn constant(&mut self, constant: &Constant) -> Option<Value> {
        if let Some(tensor) = constant.tensor_within(0) {
            return Some(summary(tensor));
        }
        let count = element_count(&constant.header().ok()?.1).ok()?;
        self.expanded = self.expanded.checked_add(count).filter(|&total| total <= MOST_EXPANDED)?;
        // Not through the constant, which would keep the elements.
        Some(summary(&tensor_from_proto(&constant.to_proto().ok()?).ok()?))
    }
}

pub(super) fn summary(tensor: &Tensor) -> Value {
    let shown = if tensor.len() <= MOST_SHOWN_WHOLE { tensor.len() } else { FIRST_SHOWN };
    let first = tensor.section(0, &[shown]).map(|first| elements(&first)).unwrap_or_default();
    let mut summary =
        json!({"type": tensor.describe(), "shape": tensor.shape(), "count": tensor.len(), "first": first});
    // A glance takes in a few numbers.
    if let Some(statistics) = Statistics::of(tensor).filter(|_| tensor.len() > 16) {
        summary["zeros"] = json!(statistics.zeros as f64 / statistics.count as f64);
        summary["nans"] = statistics.nans.into();
        summary["infinities"] = statistics.infinities.into();
        if let Some(range) = statistics.range {
            summary["range"] = json!(range.map(short));
            summary["mean"] = short(statistics.mean).into();
            summary["histogram"] = json!(histogram(tensor, range));
        }
    }
    summary
}

fn elements(tensor: &Tensor) -> Vec<String> {
    let plain = real_parts(tensor).ok().filter(|parts| parts.len() == tensor.len()).unwrap_or_else(|| tensor.clone());
    let Value::Array(values) = describe::json_values(&plain) else { return Vec::new() };
    let text = |value: Value| {
        let text = match value {
            Value::String(unfinite) if plain.dtype().is_float() => unfinite,
            value => value.to_string(),
        };
        let rest = if text.len() > LONGEST_STRING { "…" } else { "" };
        one_line(&text[..text.floor_char_boundary(LONGEST_STRING)]) + rest
    };
    values.into_iter().map(text).collect()
}

/// How many of the finite numbers lie in each equal part of their range. None if they are all the same.
fn histogram(tensor: &Tensor, [least, greatest]: [f64; 2]) -> Option<[usize; BINS]> {
    // Halves, since the whole width may overflow.
    let width = Some(greatest / 2.0 - least / 2.0).filter(|&width| width > 0.0)?;
    let mut counts = [0; BINS];
    for number in chunks(tensor)?.flatten().filter(|number| number.is_finite()) {
        let place = (number / 2.0 - least / 2.0) / width;
        counts[((place * BINS as f64) as usize).min(BINS - 1)] += 1;
    }
    Some(counts)
}
