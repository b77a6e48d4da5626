//! What the samples show of each layer's input: the range that rounds it best.

use std::collections::BTreeMap;

use tfgraph_graph_ir::{Output, Result};

use crate::closeness::Bench;
use crate::layers::{Kind, Layer, Network};

/// A bin holds the magnitudes that agree in all but this many bits, so an octave has 64.
const DROPPED_BITS: u32 = 17;
const BINS: usize = (f32::MAX.to_bits() >> DROPPED_BITS) as usize + 1;

/// A fixed range for a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub(crate) top: f32,
    /// Whether it starts at `-top` or at zero.
    pub(crate) is_signed: bool,
    /// Whether it rounds about as well as a range for each row would.
    pub(crate) suits_rows: bool,
}

struct Histogram {
    counts: Vec<u64>,
    is_signed: bool,
    is_finite: bool,
    /// The squared error of rounding each row to its own range.
    error_by_row: f64,
}

fn upper_edge(bin: usize) -> f64 {
    f32::from_bits(((bin as u32 + 1) << DROPPED_BITS) - 1).into()
}

impl Histogram {
    fn new() -> Self {
        Self { counts: vec![0; BINS], is_signed: false, is_finite: true, error_by_row: 0.0 }
    }

    fn add(&mut self, values: &[f32], width: usize) {
        for row in values.chunks(width.max(1)) {
            let (mut greatest, mut nonzero) = (0, 0);
            for value in row {
                let bits = value.abs().to_bits();
                greatest = greatest.max(bits);
                nonzero += usize::from(bits != 0);
                self.is_signed |= *value < 0.0;
                self.counts[((bits >> DROPPED_BITS) as usize).min(BINS - 1)] += 1;
            }
            self.is_finite &= f32::from_bits(greatest).is_finite();
            self.error_by_row += nonzero as f64 * (f64::from(f32::from_bits(greatest)) / 127.0).powi(2) / 12.0;
        }
    }

    /// The squared error of rounding to a range that ends at `top`.
    fn error(&self, top: f64) -> f64 {
        let step = top / if self.is_signed { 127.0 } else { 255.0 };
        let each = |size: f64| if size > top { (size - top).powi(2) } else { (size * size).min(step * step / 12.0) };
        let bins = self.counts.iter().enumerate().skip(1).filter(|(_, count)| **count > 0);
        bins.map(|(bin, &count)| count as f64 * each(upper_edge(bin))).sum()
    }

    fn range(&self) -> Option<Range> {
        let last = self.counts.iter().rposition(|&count| count > 0).filter(|_| self.is_finite)?;
        // Cutting off a few outliers makes all other values finer, up to a quarter of the range.
        let tops = (last.saturating_sub(128)..=last).map(upper_edge);
        let (error, top) = tops.map(|top| (self.error(top), top)).min_by(|a, b| a.0.total_cmp(&b.0))?;
        let range = Range { top: top as f32, is_signed: self.is_signed, suits_rows: error <= self.error_by_row };
        (1e-30..1e30).contains(&top).then_some(range)
    }
}

/// Runs the samples, and gives a range to each layer that they reach.
pub(crate) fn observe(network: &mut Network, bench: &Bench<'_>) -> Result<()> {
    let _span = tracing::info_span!("finding ranges").entered();
    let graph = &network.graph;
    let input_of = |layer: &Layer| match layer.kind {
        Kind::Dense { depth, .. } => Some((graph.source(layer.input(graph)?), depth)),
        Kind::Convolution => Some((graph.source(layer.input(graph)?), usize::MAX)),
        Kind::Lookup | Kind::Other(_) => None,
    };
    let widths: BTreeMap<Output, usize> = network.layers.iter().filter_map(input_of).collect();

    let mut histograms = BTreeMap::new();
    bench.observe(graph, &Vec::from_iter(widths.keys().copied()), &mut |tensor, values| {
        histograms.entry(tensor).or_insert_with(Histogram::new).add(values, widths[&tensor]);
    })?;
    for layer in &mut network.layers {
        layer.range = input_of(layer).and_then(|(input, _)| histograms.get(&input)?.range());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range_of(values: &[f32], width: usize) -> Option<Range> {
        let mut histogram = Histogram::new();
        histogram.add(values, width);
        histogram.range()
    }

    #[test]
    fn a_rare_outlier_is_cut_off_and_a_common_one_is_kept() {
        let mut values: Vec<f32> = (0..4_000_000).map(|index| (index % 1000) as f32 / 1000.0).collect();
        values[0] = 3.0;
        assert!(range_of(&values, 1000).is_some_and(|range| range.top < 1.5 && !range.is_signed));
        values[..100_000].fill(-3.0);
        assert!(range_of(&values, 1000).is_some_and(|range| range.top >= 3.0 && range.is_signed));
    }

    #[test]
    fn rows_of_unlike_sizes_want_their_own_ranges() {
        let even: Vec<f32> = (0..1000).map(|index| (index % 10) as f32).collect();
        let uneven: Vec<f32> = even.iter().enumerate().map(|(at, x)| if at < 10 { x * 100.0 } else { *x }).collect();
        assert_eq!([&even, &uneven].map(|values| range_of(values, 10).unwrap().suits_rows), [true, false]);
    }

    #[test]
    fn zeros_and_infinities_have_no_range() {
        assert!(range_of(&[0.0; 4], 2).is_none() && range_of(&[1.0, f32::INFINITY], 2).is_none());
    }
}
