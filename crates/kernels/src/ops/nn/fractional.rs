//! Fractional pooling, whose windows have random sizes.

use std::ops::Range;

use crate::ops::state::draws::Draws;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("FractionalMaxPool FractionalAvgPool", pool);
}

/// Where each of `count` windows begins, and `size`. It takes as much of the stream as TensorFlow does.
fn edges(size: usize, count: usize, is_regular: bool, draws: &mut Draws) -> Vec<usize> {
    let least = size / count;
    if size.is_multiple_of(count) {
        return (0..=count).map(|window| window * least).collect_fallibly();
    }
    if is_regular {
        let ratio = size as f64 / count as f64;
        let most = ((least + 2) as f64 / ratio - 1.0).min((size + 1 - least) as f64 / ratio - (count - 1) as f64);
        let shift = draws.set_aside(2).uniform() * most;
        let inner = (1..count).map(|window| (ratio * (window as f64 + shift)).ceil() as usize - 1);
        return [0].into_iter().chain(inner).chain([size]).collect_fallibly();
    }

    let mut lens = (0..count).map(|window| least + usize::from(window < size % count)).collect_fallibly();
    let mut draws = draws.set_aside(count);
    for window in 0..count - 1 {
        lens.swap(window, window + draws.word() as usize % (count - window));
    }
    let mut edges = vec![0];
    for len in lens {
        edges.push_fallibly(edges[edges.len() - 1] + len);
    }
    edges
}

fn pooled<T: Real>(x: &Tensor, [rows, columns]: &[Vec<Range<usize>>; 2], is_mean: bool, out: &mut [T]) -> Result<()> {
    let ([_, height, width, channels], values) = (sizes(x, "value")?, x.as_slice::<T>()?);
    for (pixel, out) in out.chunks_mut(channels.max(1)).enumerate() {
        let image = pixel / (rows.len() * columns.len());
        let rows = &rows[pixel / columns.len() % rows.len()];
        let columns = &columns[pixel % columns.len()];
        out.fill(if is_mean { T::from_count(0) } else { T::BOTTOM });
        for (y, x) in rows.clone().flat_map(|y| columns.clone().map(move |x| (y, x))) {
            for (out, &value) in out.iter_mut().zip(&values[((image * height + y) * width + x) * channels..]) {
                *out = if is_mean { out.plus(value) } else { out.greater(value) };
            }
        }
        if is_mean {
            out.iter_mut().for_each(|sum| *sum = sum.over(T::from_count(rows.len() * columns.len())));
        }
    }
    Ok(())
}

fn pool(site: &Site<'_>) -> Made {
    let ratios: Vec<f32> = site.attr("pooling_ratio")?;
    let &[1.0, down, across, 1.0] = &ratios[..] else {
        return Err(invalid_argument!("pooling_ratio must be 1 for the batch and the channels, but is {ratios:?}"));
    };
    require!(down >= 1.0 && across >= 1.0, "pooling_ratio must be 1 at least, but is {ratios:?}");
    let is_regular: bool = site.attr("pseudo_random")?;
    let overlaps: bool = site.attr("overlapping")?;
    let (seed, seed2) = (site.attr("seed")?, site.attr("seed2")?);
    let fixed = site.attr::<bool>("deterministic")?.then(|| Draws::seeded(seed, seed2));
    require!(fixed.is_some() || (seed, seed2) == (0, 0), "seeds need deterministic to be true");
    let is_mean = site.node.op() == "FractionalAvgPool";

    kernel_with_outputs(move |context, inputs, outputs| {
        let [batch, height, width, channels] = sizes(&inputs[0], "value")?;
        let counts = [(height as f32 / down) as usize, (width as f32 / across) as usize];
        require!(!counts.contains(&0), "pooling_ratio {ratios:?} leaves nothing of {}", inputs[0].describe());
        let mut out = context.allocate(inputs[0].dtype(), &[batch, counts[0], counts[1], channels])?;
        context.environment.buffers().admit((counts[0] + counts[1]).saturating_mul(4 * size_of::<usize>()))?;

        let mut draws = fixed.clone().unwrap_or_else(|| Draws::seeded(0, 0));
        let edges = [(height, counts[0]), (width, counts[1])]
            .map(|(size, count)| edges(size, count.min(size), is_regular, &mut draws));
        let windows = edges.each_ref().map(|edges| {
            let size = edges[edges.len() - 1];
            edges.windows(2).map(|pair| pair[0]..(pair[1] + usize::from(overlaps)).min(size)).collect_fallibly()
        });
        typed!(out.dtype(), T in REAL => pooled::<T>(&inputs[0], &windows, is_mean, out.as_mut_slice()?)?);
        outputs.extend([out, index_vector(DType::I64, &edges[0])?, index_vector(DType::I64, &edges[1])?]);
        Ok(())
    })
}
