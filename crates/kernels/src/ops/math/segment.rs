//! Reductions of the rows that share a segment id.

use num_traits::{Bounded, One};

use super::binary::combine;
use super::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SegmentSum SegmentProd SegmentMean SegmentMax SegmentMin", sorted);
    kernels.add(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin \
         SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2",
        unsorted,
    );
    kernels.add(
        "SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments \
         SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
        sparse,
    );
    kernels.add(
        "SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad \
         SparseSegmentSumGradV2 SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2",
        sparse_gradient,
    );
}

/// What a segment's sum is divided by, given the number of its rows.
fn divisor_of(op: &str) -> Option<fn(f64) -> f64> {
    if op.contains("SqrtN") { Some(f64::sqrt) } else { op.contains("Mean").then_some(|count| count) }
}

fn divided(context: &Context<'_>, sums: Tensor, ids: &[usize], divisor: Option<fn(f64) -> f64>) -> Result<Tensor> {
    let Some(divisor) = divisor.filter(|_| !sums.is_empty()) else { return Ok(sums) };
    let mut counts = repeated(context, 0f64, sums.shape()[0])?;
    ids.iter().for_each(|&id| counts[id] += 1.0);
    counts.iter_mut().for_each(|count| *count = divisor(count.max(1.0)));
    let column = resized(&Shape::from_elem(1, sums.rank()), 0, counts.len());
    let divisors = Tensor::from_f64s(sums.dtype(), &column, &counts)?;
    combine(context, "Div", sums, divisors)
}

/// The ids, and the number of segments that they imply.
fn sorted_ids(ids: &Tensor, len: usize) -> Result<(Vec<usize>, usize)> {
    require_shape(ids, &[len], "segment_ids")?;
    let ids = indices_below(ids, isize::MAX as usize, "segment_ids")?;
    if let Some(at) = ids.windows(2).position(|pair| pair[0] > pair[1]) {
        return Err(invalid_argument!("segment ids are not increasing: {} comes before {}", ids[at], ids[at + 1]));
    }
    let count = ids.last().map_or(0, |last| last + 1);
    Ok((ids, count))
}

fn sorted(site: &Site<'_>) -> Made {
    let divisor = divisor_of(site.node.op());
    let update = if divisor.is_some() { Update::Add } else { Update::named(site.node.op()) };
    let made = kernel(move |context, inputs| {
        let data = &inputs[0];
        require_min_rank(data, 1, "data")?;
        let (ids, count) = sorted_ids(&inputs[1], data.shape()[0])?;
        // A segment starts as its first row, so that one without rows is zero even for Max and Min.
        let (mut first_rows, mut later_ids) = (repeated(context, NO_ROW, count)?, ids.clone());
        for (row, id) in later_ids.iter_mut().enumerate() {
            if first_rows[*id] == NO_ROW {
                (first_rows[*id], *id) = (row, NO_ROW);
            }
        }
        let empty = Tensor::from_f64s(data.dtype(), &[], &[f64::from(update == Update::Mul)])?;
        let mut out = take_rows_or(context, data, &first_rows, &resized(data.shape(), 0, count), &empty)?;
        update_rows(&mut out, &later_ids, product(&data.shape()[1..]), data, update)?;
        divided(context, out, &ids, divisor)
    });
    halves_as_f32(site, made)
}

/// The value of a segment without rows.
pub(crate) fn identity(dtype: DType, update: Update) -> Result<Tensor> {
    Ok(match update {
        Update::Max => typed!(dtype, T in REAL | HALF => Tensor::scalar(<T as Bounded>::min_value())),
        Update::Min => typed!(dtype, T in REAL | HALF => Tensor::scalar(<T as Bounded>::max_value())),
        Update::Mul => typed!(dtype, T in NUMBER | HALF => Tensor::scalar(T::one())),
        _ => Tensor::zeros(dtype, &[])?,
    })
}

fn unsorted(site: &Site<'_>) -> Made {
    let update = Update::named(site.node.op());
    let dtype = site.inputs[0].dtype;
    let start = cast(&site.context, &identity(dtype, update)?, computed_as(dtype))?;
    let made = kernel(move |context, inputs| {
        let data = &inputs[0];
        let ids = &inputs[1];
        let count = scalar_size(&inputs[2], "num_segments")?;
        let Some(row) = data.shape().strip_prefix(ids.shape()) else {
            return Err(invalid_argument!(
                "the shape of data, {:?}, does not start with that of segment_ids, {:?}",
                data.shape(),
                ids.shape()
            ));
        };
        let row_of = |&id: &i64| match usize::try_from(id) {
            Ok(id) if id >= count => Err(invalid_argument!("segment id {id} is not in [0, {count})")),
            id => Ok(id.unwrap_or(NO_ROW)),
        };
        let rows = widened(ids)?.iter().map(row_of).try_collect_fallibly()?;
        let mut out = filled(context, &joined(&[&[count], row]), &start)?;
        update_rows(&mut out, &rows, product(row), data, update)?;
        Ok(out)
    });
    halves_as_f32(site, made)
}

/// Adds row `from[i]` of `data` to row `to[i]` of a tensor of `count` rows.
fn sum_rows(context: &Context<'_>, data: &Tensor, from: &[usize], to: &[usize], count: usize) -> Result<Tensor> {
    let mut out = context.zeros(data.dtype(), &resized(data.shape(), 0, count))?;
    let width = product(&data.shape()[1..]);
    typed!(data.dtype(), T in REAL => {
        let (data, out) = (data.as_slice::<T>()?, out.as_mut_slice::<T>()?);
        for (from, to) in from.iter().zip(to) {
            out[to * width..][..width].iter_mut().zip(&data[from * width..]).for_each(|(sum, &x)| *sum = sum.plus(x));
        }
    });
    Ok(out)
}

fn sparse(site: &Site<'_>) -> Made {
    let divisor = divisor_of(site.node.op());
    let made = kernel(move |context, inputs| {
        let data = &inputs[0];
        require_min_rank(data, 1, "data")?;
        require_rank(&inputs[1], 1, "indices")?;
        let rows = indices_below(&inputs[1], data.shape()[0], "indices")?;
        let (ids, needed) = sorted_ids(&inputs[2], rows.len())?;
        let count = inputs.get(3).map_or(Ok(needed), |count| scalar_size(count, "num_segments"))?;
        require!(needed <= count, "segment id {} is not in [0, {count})", needed - 1);
        divided(context, sum_rows(context, data, &rows, &ids, count)?, &ids, divisor)
    });
    halves_as_f32(site, made)
}

fn sparse_gradient(site: &Site<'_>) -> Made {
    let (divisor, only_used_rows) = (divisor_of(site.node.op()), site.outputs.len() == 2);
    let made = kernel_with_outputs(move |context, inputs, outputs| {
        require_min_rank(&inputs[0], 1, "grad")?;
        require_rank(&inputs[1], 1, "indices")?;
        require_shape(&inputs[2], inputs[1].shape(), "segment_ids")?;
        let count = scalar_size(&inputs[3], "output_dim0")?;
        let mut rows = indices_below(&inputs[1], count, "indices")?;
        let ids = indices_below(&inputs[2], inputs[0].shape()[0], "segment_ids")?;
        let gradient = divided(context, take(&mut inputs[0]), &ids, divisor)?;
        if !only_used_rows {
            outputs.push(sum_rows(context, &gradient, &ids, &rows, count)?);
            return Ok(());
        }
        let mut used = rows.clone();
        used.sort_unstable();
        used.dedup();
        rows.iter_mut().for_each(|row| *row = used.partition_point(|other| other < row));
        outputs
            .extend([sum_rows(context, &gradient, &ids, &rows, used.len())?, index_vector(inputs[1].dtype(), &used)?]);
        Ok(())
    });
    halves_as_f32(site, made)
}
