//! Runs a function of two elements over tensors that broadcast. Only the innermost loop knows the element type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tfgraph_compute::{Binary, Operand};

use crate::scalar::WordFn;
use crate::support::*;

/// Fills the output from two operands, each as long as the output or a single element.
pub(super) type ZipFn = fn(&[u8], &[u8], &mut [u8]);

#[inline(always)]
pub(super) fn zip_bytes<T: Pod, U: Pod>(a: &[u8], b: &[u8], out: &mut [u8], function: impl Fn(T, T) -> U) {
    let out: &mut [U] = cast_slice_mut(out);
    match (cast_slice::<_, T>(a), cast_slice::<_, T>(b)) {
        (&[a], &[b]) => out[0] = function(a, b),
        (a, &[b]) => out.iter_mut().zip(a).for_each(|(out, &a)| *out = function(a, b)),
        (&[a], b) => out.iter_mut().zip(b).for_each(|(out, &b)| *out = function(a, b)),
        (a, b) => out.iter_mut().zip(a).zip(b).for_each(|((out, &a), &b)| *out = function(a, b)),
    }
}

/// A function of two elements, for one dtype.
#[derive(Clone, Copy)]
pub(crate) struct Zip {
    pub(super) function: ZipFn,
    /// The same function of one pair.
    pub(super) on_words: WordFn,
    pub(super) output: DType,
    /// The same function in SIMD, which can also write over an operand.
    pub(super) vector: Option<Binary>,
    /// The cost of an element, in additions.
    pub(super) work: usize,
}

/// Below this many elements, the choice of a SIMD level costs more than it saves.
const LEAST_VECTOR_LEN: usize = 16;
/// Rows are joined up to this length where an operand repeats, to spread the cost of a call.
const LONG_ROW: usize = 512;
/// Rows below this length cost more in calls than a copy of the operands does.
const SHORT_ROW: usize = 32;

impl Zip {
    /// Computes the result, perhaps in the memory of an operand, which is then taken.
    #[inline]
    pub(crate) fn apply(&self, context: &Context<'_>, a: &mut Tensor, b: &mut Tensor) -> Result<Tensor> {
        if a.len() < LEAST_VECTOR_LEN && (b.rank() == 0 || a.shape().iter().eq(b.shape())) {
            let mut out = context.allocate(self.output, a.shape())?;
            (self.function)(a.bytes(), b.bytes(), out.bytes_mut()?);
            return Ok(out);
        }
        self.broadcast(context, [a, b])
    }

    fn broadcast(&self, context: &Context<'_>, mut operands: [&mut Tensor; 2]) -> Result<Tensor> {
        let shape = broadcast_shapes(operands[0].shape(), operands[1].shape())?;
        let len = element_count(&shape)?;
        if len == 0 {
            return context.allocate(self.output, &shape);
        }
        let (outer, row) = plan(context, &mut operands, &shape, len)?;
        let size = operands[0].dtype().size();
        let vector = self.vector.filter(|_| len >= LEAST_VECTOR_LEN);
        let reused = operands.iter().position(|operand| {
            vector.is_some() && operand.len() == len && operand.is_unique() && operand.rank() == shape.len()
        });
        let mut out = match reused {
            Some(side) => take(operands[side]),
            None => context.allocate(self.output, &shape)?,
        };
        let sources = [operands[0].bytes(), operands[1].bytes()];
        let out_size = self.output.size();
        let run = |offsets: [isize; 2], out: &mut [u8], count: usize| {
            let source = |side: usize| {
                &sources[side][offsets[side] as usize * size..]
                    [..if row.strides[side] == 0 { size } else { count * size }]
            };
            let Some(op) = vector else { return (self.function)(source(0), source(1), out) };
            let operand = |side: usize| match row.strides[side] {
                _ if reused == Some(side) => Operand::Output,
                0 => Operand::Scalar(cast_slice(source(side))[0]),
                _ => Operand::Slice(cast_slice(source(side))),
            };
            tfgraph_compute::binary(op, operand(0), operand(1), cast_slice_mut(out));
        };
        if outer.is_empty() {
            const BLOCK: usize = 16;
            for_each_part(context, out.bytes_mut()?, BLOCK * out_size, BLOCK * self.work, &|first, part| {
                run(row.strides.map(|stride| stride * (first * BLOCK) as isize), part, part.len() / out_size);
            });
        } else {
            for_each_part(context, out.bytes_mut()?, row.size * out_size, row.size * self.work + 64, &|first, part| {
                let mut odometer = Odometer::at(&outer, first);
                for out in part.chunks_mut(row.size * out_size) {
                    run(
                        odometer.offsets,
                        out,
                        if out.len() == row.size * out_size { row.size } else { out.len() / out_size },
                    );
                    odometer.advance();
                }
            });
        }
        Ok(out)
    }
}

/// The outer loops, and the row that each of their turns computes. An operand may be replaced by a longer copy.
fn plan(context: &Context<'_>, operands: &mut [&mut Tensor; 2], shape: &[usize], len: usize) -> Result<(Loops, Loop)> {
    let flat = |strides| Ok((Loops::new(), Loop { size: len, strides }));
    if operands.iter().all(|operand| operand.len() == len || operand.len() == 1) {
        return flat([0, 1].map(|side| isize::from(operands[side].len() > 1)));
    }
    let mut outer = loops(&View::broadcast(operands[0].shape(), shape)?, &View::broadcast(operands[1].shape(), shape)?);
    let Some(row) = outer.pop() else { return flat([0, 0]) };
    if let [rows] = &mut outer[..]
        && row.strides == [1, 1]
        && 2 * row.size <= LONG_ROW
        && len >= 4 * LONG_ROW
    {
        let (side, times) = (usize::from(rows.strides[1] == 0), LONG_ROW / row.size);
        *operands[side] = broadcast_to(context, &take(operands[side]).reshaped(&[row.size])?, &[times, row.size])?;
        *rows = Loop { size: rows.size.div_ceil(times), strides: rows.strides.map(|stride| stride * times as isize) };
        return Ok((outer, Loop { size: row.size * times, ..row }));
    }
    if row.size < SHORT_ROW && len >= LONG_ROW {
        for operand in operands {
            **operand = broadcast_to(context, operand, shape)?;
        }
        return flat([1, 1]);
    }
    Ok((outer, row))
}
