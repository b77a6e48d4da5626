//! Bins, buckets and histograms.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Bincount DenseBincount", dense_bincount);
    kernels.add("RaggedBincount", ragged_bincount);
    kernels.add("SparseBincount", sparse_bincount);
    kernels.add("Bucketize", bucketize);
    kernels.add("HistogramFixedWidth", histogram);
}

/// Counts values into the last axis of `shape`; `rows` gives the row that each value belongs to.
fn count_bins(
    context: &Context<'_>,
    values: &Tensor,
    rows: &mut dyn Iterator<Item = usize>,
    weights: &Tensor,
    shape: &[usize],
    binary: bool,
) -> Result<Tensor> {
    let (mut out, size) = (context.zeros(weights.dtype(), shape)?, shape[shape.len() - 1]);
    let mut bins = indices_below(values, isize::MAX as usize, "values")?;
    bins.iter_mut().zip(rows).for_each(|(bin, row)| *bin = if *bin < size { row * size + *bin } else { NO_ROW });
    let weights = if weights.is_empty() || binary {
        filled(context, values.shape(), &Tensor::from_f64s(weights.dtype(), &[], &[1.0])?)?
    } else {
        require_shape(weights, values.shape(), "weights, unless empty,")?;
        weights.clone()
    };
    update_rows(&mut out, &bins, 1, &weights, if binary { Update::Assign } else { Update::Add })?;
    Ok(out)
}

fn dense_bincount(site: &Site<'_>) -> Made {
    let by_row = site.node.op() == "DenseBincount";
    let binary = by_row && site.attr("binary_output")?;
    kernel(move |context, inputs| {
        let (values, size) = (&inputs[0], scalar_size(&inputs[1], "size")?);
        require!(
            !by_row || values.rank() <= 2,
            "the input must have at most rank 2, but has shape {:?}",
            values.shape()
        );
        match *values.shape() {
            [rows, width] if by_row => count_bins(
                context,
                values,
                &mut (0..values.len()).map(|at| at / width),
                &inputs[2],
                &[rows, size],
                binary,
            ),
            _ => count_bins(context, values, &mut std::iter::repeat(0), &inputs[2], &[size], binary),
        }
    })
}

fn ragged_bincount(site: &Site<'_>) -> Made {
    let binary: bool = site.attr("binary_output")?;
    kernel(move |context, inputs| {
        let (values, size) = (&inputs[1], scalar_size(&inputs[2], "size")?);
        let splits = row_splits(&inputs[0], values.len(), "splits")?;
        require!(splits.last() == Some(&values.len()), "splits must end with the number of values, {}", values.len());
        let mut rows =
            splits.windows(2).enumerate().flat_map(|(row, ends)| std::iter::repeat_n(row, ends[1] - ends[0]));
        count_bins(context, values, &mut rows, &inputs[3], &[splits.len() - 1, size], binary)
    })
}

fn sparse_bincount(site: &Site<'_>) -> Made {
    let binary: bool = site.attr("binary_output")?;
    kernel(move |context, inputs| {
        let (values, shape, size) =
            (&inputs[1], shape_vector(&inputs[2], "dense_shape")?, scalar_size(&inputs[3], "size")?);
        require!(!shape.is_empty(), "dense_shape must not be empty");
        require_shape(&inputs[0], &[values.len(), shape.len()], "indices")?;
        if shape.len() == 1 {
            return count_bins(context, values, &mut std::iter::repeat(0), &inputs[4], &[size], binary);
        }
        let first_column =
            read_view(context, &inputs[0], &View::of(inputs[0].shape()).narrowed(1, 0, 1), &[values.len()])?;
        let rows = indices_below(&first_column, shape[0], "the row of indices")?;
        count_bins(context, values, &mut rows.into_iter(), &inputs[4], &[shape[0], size], binary)
    })
}

fn bucketize(site: &Site<'_>) -> Made {
    let boundaries: Vec<f32> = site.attr("boundaries")?;
    require!(boundaries.is_sorted(), "the boundaries must be sorted, but are {boundaries:?}");
    kernel(move |context, inputs| {
        let mut out = context.allocate(DType::I32, inputs[0].shape())?;
        // Integers are compared as `f32`, like the boundaries.
        let x = if inputs[0].dtype().is_integer() {
            super::cast::cast(context, &inputs[0], DType::F32)?
        } else {
            take(&mut inputs[0])
        };
        typed!(x.dtype(), T in FLOAT => for (out, &x) in out.as_mut_slice::<i32>()?.iter_mut().zip(x.as_slice::<T>()?) {
            *out = boundaries.partition_point(|&boundary| T::from(boundary) <= x || x.is_nan()) as i32;
        });
        Ok(out)
    })
}

fn histogram(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        require_shape(&inputs[1], &[2], "value_range")?;
        let (range, bins) = (inputs[1].to_f64s()?, scalar_size(&inputs[2], "nbins")?);
        require!(range[0] < range[1], "value_range must rise, but is {range:?}");
        require!(bins > 0, "nbins must be positive");
        let (mut counts, step) = (repeated(context, 0, bins)?, range[1] / bins as f64 - range[0] / bins as f64);
        for value in inputs[0].to_f64s()?.into_iter().filter(|value| !value.is_nan()) {
            counts[(((value - range[0]) / step) as usize).min(bins - 1)] += 1;
        }
        index_vector(dtype, &counts)
    })
}
