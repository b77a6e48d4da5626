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
    shape: [usize; 2],
}

enum Mask<'a> {
    None,
    Added(&'a [f32]),
    /// Where it is false, the score is this number.
    Chosen(&'a [bool], f32),
}

struct Operands<'a> {
    inputs: &'a [Tensor],
    /// By input.
    strides: SmallVec<[Strides; 6]>,
    mask: Mask<'a>,
    /// The input that holds the earlier keys. The next one holds their values.
    earlier: Option<usize>,
    keys: usize,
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

    fn matrix(&self, input: usize, head: usize) -> Matrix<'_> {
        let values = self.inputs[input].as_slice().unwrap_or_default();
        let Strides { shape, matrix, .. } = self.strides[input];
        Matrix::strided(values.get(self.start(input, head)..).unwrap_or_default(), shape, matrix)
    }
}

impl Heads for Operands<'_> {
    fn operands(&self, head: usize) -> [Matrix<'_>; 3] {
        [0, 1, 2].map(|input| self.matrix(input, head))
    }

    fn earlier(&self, head: usize) -> Option<[Matrix<'_>; 2]> {
        self.earlier.map(|first| [self.matrix(first, head), self.matrix(first + 1, head)])
    }

    fn adjust(&self, head: usize, queries: Range<usize>, scores: &mut [f32]) {
        if self.scale != 1.0 {
            binary(Binary::Mul, Operand::Output, Operand::Scalar(self.scale), scores);
        }
        if matches!(self.mask, Mask::None) {
            return;
        }
        let (start, [stride, step], keys) = (self.start(3, head), self.strides[3].matrix, self.keys);
        if let (Mask::Added(terms), 0, 1) = (&self.mask, stride, step) {
            return binary(Binary::Add, Operand::Output, Operand::Slice(&terms[start..][..keys]), scores);
        }
        for (at, row) in queries.map(|query| start + query * stride).zip(scores.chunks_exact_mut(keys.max(1))) {
            match self.mask {
                Mask::None => {}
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
fn check_matched(matched: &[Bytes], labels: &[Bytes], shapes: &[Shape]) -> Result<()> {
    const VALUES: usize = 2;
    let size = |input: usize, label: u8| {
        let axis = labels.get(input)?.iter().position(|&own| own == label)?;
        Some(shapes[input][axis])
    };
    let scores = |label| [0, 1, 3].into_iter().filter_map(|input| size(input, label)).max_by_key(|&size| size != 1);
    let first = matched[0].iter().map(|&label| (size(0, label), size(1, label)));
    let second = matched[1].iter().map(|&label| (scores(label), size(VALUES, label)));
    for (a, b) in first.chain(second).filter_map(|(a, b)| a.zip(b)) {
        require!(a == b, "Matrix size-incompatible: an axis of attention has sizes {a} and {b}");
    }
    Ok(())
}

fn axis_of(label: u8, labels: &[u8]) -> Option<usize> {
    labels.iter().position(|&own| own == label)
}

/// Counts the earlier positions into the shape of the keys or values that continue them.
fn join(earlier: &[usize], shape: &mut Shape, labels: &[u8]) -> Result<()> {
    let along = axis_of(KEY, labels).unwrap_or_default();
    let fits =
        earlier.len() == shape.len() && (0..shape.len()).all(|axis| axis == along || earlier[axis] == shape[axis]);
    require!(fits, "cannot concatenate shapes {earlier:?} and {shape:?} along axis {along}");
    shape[along] += earlier[along];
    Ok(())
}

pub(super) fn attend(site: &Site<'_>) -> Made {
    let Attention { labels, output, matched, scale, filler, mask, has_earlier } = Attention::read(site.node)?;
    let labels: Vec<Bytes> = labels.into_iter().map(Bytes::from).collect();
    let (output, matched) = (Bytes::from(output), matched.map(Bytes::from));
    let batch: Vec<u8> = output.iter().copied().filter(|label| ![QUERY, WIDTH].contains(label)).collect();
    let outer = axis_of(QUERY, &output).unwrap_or_default();
    require!(output.len() == batch.len() + 2 && output.last() == Some(&WIDTH), "the labels are malformed");
    require!(labels[1..3].iter().all(|labels| labels.contains(&KEY)), "the labels are malformed");
    let earlier = has_earlier.then_some(labels.len());

    kernel(move |context, inputs| {
        let mut shapes = SmallVec::<[Shape; 4]>::new();
        for (labels, input) in labels.iter().zip(&*inputs) {
            require_rank(input, labels.len(), "an operand of attention")?;
            shapes.push(Shape::from_slice(input.shape()));
        }
        if let Some(first) = earlier {
            join(inputs[first].shape(), &mut shapes[1], &labels[1])?;
            join(inputs[first + 1].shape(), &mut shapes[2], &labels[2])?;
        }
        let mut sizes = [1; 128];
        for (labels, shape) in labels.iter().zip(&shapes) {
            for (&label, &size) in labels.iter().zip(shape).filter(|&(_, &size)| size != 1) {
                let known = std::mem::replace(&mut sizes[usize::from(label)], size);
                require!(known == 1 || known == size, "Incompatible shapes: an axis has sizes {known} and {size}");
            }
        }
        check_matched(&matched, &labels, &shapes)?;
        let size = |label: u8| sizes[usize::from(label & 127)];

        let strides_of = |(input, tensor): (usize, &Tensor)| {
            // Earlier keys and values are labelled as the later ones.
            let role = if input < labels.len() { input } else { input + 1 - labels.len() };
            let (shape, own) = (tensor.shape(), [[QUERY, DEPTH], [KEY, DEPTH], [KEY, WIDTH], [QUERY, KEY]][role]);
            let axis = |label| axis_of(label, &labels[role]);
            let stride = |label| axis(label).filter(|&at| shape[at] != 1).map_or(0, |at| product(&shape[at + 1..]));
            let len = |label| axis(label).filter(|_| label == KEY && has_earlier).map_or(size(label), |at| shape[at]);
            Strides { batch: batch.iter().copied().map(stride).collect(), matrix: own.map(stride), shape: own.map(len) }
        };
        let mask = match mask {
            Some(DType::Bool) => Mask::Chosen(inputs[3].as_slice()?, filler),
            Some(_) => Mask::Added(inputs[3].as_slice()?),
            None => Mask::None,
        };
        let operands = Operands {
            inputs,
            strides: inputs.iter().enumerate().map(strides_of).collect(),
            mask,
            earlier,
            keys: size(KEY),
            batch: batch.iter().copied().map(size).collect(),
            scale,
        };
        let mut out = context.allocate(DType::F32, &output.iter().copied().map(size).collect::<Shape>())?;
        let count = product(&operands.batch);
        let interleaved = product(&operands.batch[outer..]);
        context.count(count * size(QUERY) * size(KEY), size(DEPTH) + size(WIDTH));
        attention(&operands, count, interleaved, out.as_mut_slice()?, context.parallel);
        Ok(out)
    })
}
