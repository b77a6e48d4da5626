//! Two products with a scaled and masked softmax between them.

use std::ops::Range;

use tfgraph_compute::{Binary, Heads, Matrix, Operand, attention, binary};
use tfgraph_graph_ir::fused::Attention;

use crate::support::*;

/// The labels of the axes that are not the batch's.
const QUERY: u8 = b'T';
const KEY: u8 = b'S';
const DEPTH: u8 = b'H';
const WIDTH: u8 = b'V';

/// Where an input's matrices lie.
#[derive(Default)]
struct Strides {
    /// For each batch axis of the output.
    batch: Shape,
    matrix: [usize; 2],
}

enum Mask<'a> {
    None,
    Added(&'a [f32]),
    /// Where it is false, the score is this number.
    Chosen(&'a [bool], f32),
}

struct Operands<'a> {
    values: [&'a [f32]; 3],
    shapes: [[usize; 2]; 3],
    mask: Mask<'a>,
    strides: [Strides; 4],
    batch: Shape,
    scale: f32,
}

impl Operands<'_> {
    fn start(&self, input: usize, mut head: usize) -> usize {
        let offsets = self.batch.iter().zip(&self.strides[input].batch).rev().map(|(size, stride)| {
            let at = head % size;
            head /= size;
            at * stride
        });
        offsets.sum()
    }
}

impl Heads for Operands<'_> {
    fn operands(&self, head: usize) -> [Matrix<'_>; 3] {
        let values = |input: usize| self.values[input].get(self.start(input, head)..).unwrap_or_default();
        [0, 1, 2].map(|input| Matrix::strided(values(input), self.shapes[input], self.strides[input].matrix))
    }

    fn adjust(&self, head: usize, queries: Range<usize>, scores: &mut [f32]) {
        if self.scale != 1.0 {
            binary(Binary::Mul, Operand::Output, Operand::Scalar(self.scale), scores);
        }
        let (start, [stride, step], keys) = (self.start(3, head), self.strides[3].matrix, self.shapes[1][0]);
        for (at, row) in queries.map(|query| start + query * stride).zip(scores.chunks_exact_mut(keys.max(1))) {
            match self.mask {
                Mask::None => return,
                Mask::Added(terms) if step == 0 => {
                    binary(Binary::Add, Operand::Output, Operand::Scalar(terms[at]), row)
                }
                Mask::Added(terms) => binary(Binary::Add, Operand::Output, Operand::Slice(&terms[at..][..keys]), row),
                Mask::Chosen(kept, _) if step == 0 && kept[at] => {}
                Mask::Chosen(_, filler) if step == 0 => row.fill(filler),
                Mask::Chosen(kept, filler) => {
                    row.iter_mut()
                        .zip(&kept[at..])
                        .for_each(|(score, &kept)| *score = if kept { *score } else { filler });
                }
            }
        }
    }
}

/// Fails where one of the two products would: they do not broadcast the axes that they name.
fn check_matched(matched: &[Bytes], labels: &[Bytes], inputs: &[Tensor]) -> Result<()> {
    const VALUES: usize = 2;
    let size = |input: usize, label: u8| {
        let axis = labels.get(input)?.iter().position(|&own| own == label)?;
        Some(inputs[input].shape()[axis])
    };
    let scores = |label| [0, 1, 3].into_iter().filter_map(|input| size(input, label)).max_by_key(|&size| size != 1);
    let first = matched[0].iter().map(|&label| (size(0, label), size(1, label)));
    let second = matched[1].iter().map(|&label| (scores(label), size(VALUES, label)));
    for (a, b) in first.chain(second).filter_map(|(a, b)| a.zip(b)) {
        require!(a == b, "Matrix size-incompatible: an axis of attention has sizes {a} and {b}");
    }
    Ok(())
}

pub(super) fn attend(site: &Site<'_>) -> Made {
    let Attention { labels, output, matched, scale, filler, .. } = Attention::read(site.node)?;
    let labels: Vec<Bytes> = labels.into_iter().map(Bytes::from).collect();
    let (output, matched) = (Bytes::from(output), matched.map(Bytes::from));
    let batch: Vec<u8> = output.iter().copied().filter(|label| ![QUERY, WIDTH].contains(label)).collect();
    let outer = output.iter().position(|&label| label == QUERY).unwrap_or_default();
    require!(output.len() == batch.len() + 2 && output.last() == Some(&WIDTH), "the labels are malformed");
    kernel(move |context, inputs| {
        let mut sizes = [1; 128];
        for (labels, input) in labels.iter().zip(&*inputs) {
            require_rank(input, labels.len(), "an operand of attention")?;
            for (&label, &size) in labels.iter().zip(input.shape()).filter(|&(_, &size)| size != 1) {
                let known = std::mem::replace(&mut sizes[usize::from(label)], size);
                require!(known == 1 || known == size, "Incompatible shapes: an axis has sizes {known} and {size}");
            }
        }
        check_matched(&matched, &labels, inputs)?;
        let size = |label: u8| sizes[usize::from(label & 127)];
        let matrices = [[QUERY, DEPTH], [KEY, DEPTH], [KEY, WIDTH], [QUERY, KEY]];
        let strides = std::array::from_fn(|input| {
            let stride = |label: u8| {
                let (axis, shape) = (labels.get(input)?.iter().position(|&own| own == label)?, inputs[input].shape());
                (shape[axis] != 1).then(|| product(&shape[axis + 1..]))
            };
            let stride = |label: u8| stride(label).unwrap_or(0);
            Strides { batch: batch.iter().copied().map(stride).collect(), matrix: matrices[input].map(stride) }
        });
        let mask = match inputs.get(3) {
            Some(mask) if mask.dtype() == DType::Bool => Mask::Chosen(mask.as_slice()?, filler),
            Some(mask) => Mask::Added(mask.as_slice()?),
            None => Mask::None,
        };
        let operands = Operands {
            values: [inputs[0].as_slice()?, inputs[1].as_slice()?, inputs[2].as_slice()?],
            shapes: [0, 1, 2].map(|input| matrices[input].map(size)),
            batch: batch.iter().copied().map(size).collect(),
            mask,
            strides,
            scale,
        };
        let mut out = context.allocate(DType::F32, &output.iter().copied().map(size).collect::<Shape>())?;
        let (count, interleaved) = (product(&operands.batch), product(&operands.batch[outer..]));
        context.count(count * size(QUERY) * size(KEY), size(DEPTH) + size(WIDTH));
        attention(&operands, count, interleaved, out.as_mut_slice()?, context.parallel);
        Ok(out)
    })
}
