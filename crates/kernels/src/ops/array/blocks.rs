//! Moving blocks of space into the depth or batch dimension, and back.

use super::pad::{Margins, margins, padded};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SpaceToDepth DepthToSpace", space_and_depth);
    kernels.add("SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND", space_and_batch);
}

fn space_and_depth(site: &Site<'_>) -> Made {
    let (block, to_depth, format) =
        (site.attr::<usize>("block_size")?, site.node.op() == "SpaceToDepth", site.attr::<&str>("data_format")?);
    require!(format == "NHWC" || format == "NCHW", "data_format {format} is not supported");
    require!((2..1 << 31).contains(&block), "block_size must be above 1 and below 2^31, but is {block}");
    let channels_last = format == "NHWC";
    kernel(move |context, inputs| {
        let [n, a, b, c] = sizes(&inputs[0], "the input")?;
        let [height, width, depth] = if channels_last { [a, b, c] } else { [b, c, a] };
        let (split, order, [height, width, depth]) = if to_depth {
            require!(
                height % block == 0 && width % block == 0,
                "height {height} and width {width} must be multiples of {block}"
            );
            let (h, w) = (height / block, width / block);
            let (split, order) = if channels_last {
                ([n, h, block, w, block, depth], [0, 1, 3, 2, 4, 5])
            } else {
                ([n, depth, h, block, w, block], [0, 3, 5, 1, 2, 4])
            };
            (split, order, [h, w, depth.saturating_mul(block * block)])
        } else {
            require!(depth % (block * block) == 0, "depth {depth} must be a multiple of {}", block * block);
            let d = depth / (block * block);
            let (split, order) = if channels_last {
                ([n, height, width, block, block, d], [0, 1, 3, 2, 4, 5])
            } else {
                ([n, block, block, d, height, width], [0, 3, 4, 1, 5, 2])
            };
            (split, order, [height.saturating_mul(block), width.saturating_mul(block), d])
        };
        element_count(&split)?;
        let shape = if channels_last { [n, height, width, depth] } else { [n, depth, height, width] };
        read_view(context, &inputs[0], &View::of(&split).permuted(&order), &shape)
    })
}

fn space_and_batch(site: &Site<'_>) -> Made {
    let to_batch = site.node.op().starts_with("Space");
    let fixed = if site.node.op().ends_with("ND") { None } else { Some(site.attr::<usize>("block_size")?) };
    kernel(move |context, inputs| {
        let x = &inputs[0];
        let blocks = match fixed {
            Some(block) => require_rank(x, 4, "the input").map(|()| Shape::from_elem(block, 2))?,
            None => shape_vector(&inputs[1], "block_shape")?,
        };
        let count = element_count(&blocks)?;
        require!(count > 0, "block sizes must be positive, but are {blocks:?}");
        require_min_rank(x, blocks.len() + 1, "the input")?;
        let margins = margins(&inputs[inputs.len() - 1], blocks.len(), if to_batch { "paddings" } else { "crops" })?;

        let mut shape = Shape::from_slice(x.shape());
        require!(to_batch || shape[0].is_multiple_of(count), "batch size {} must be a multiple of {count}", shape[0]);
        shape[0] = if to_batch { shape[0].saturating_mul(count) } else { shape[0] / count };
        for ((size, &block), &margin) in shape[1..].iter_mut().zip(&blocks).zip(&margins) {
            let resized = if to_batch {
                Some(padded(*size, margin)).filter(|size| size.is_multiple_of(block)).map(|size| size / block)
            } else {
                size.saturating_mul(block).checked_sub(padded(0, margin))
            };
            *size = resized.ok_or_else(|| {
                invalid_argument!("size {size} with margins {margin:?} does not fit blocks of {block}")
            })?;
        }

        let has_gaps = to_batch && margins.iter().any(|&margin| margin != [0, 0]);
        let mut out = if has_gaps { context.zeros(x.dtype(), &shape)? } else { context.allocate(x.dtype(), &shape)? };
        if out.is_empty() || x.is_empty() {
            return Ok(out);
        }
        let (space, batch) = if to_batch { (x.shape(), &shape[..]) } else { (&shape[..], x.shape()) };
        let mut phase = Shape::from_elem(0, blocks.len());
        for index in 0..count {
            let [in_space, in_batch] =
                phase_views(space, View::of(batch).narrowed(0, index * space[0], space[0]), &phase, &blocks, &margins);
            let (from, to) = if to_batch { (in_space, in_batch) } else { (in_batch, in_space) };
            copy_view(context, x, &from, &mut out, &to)?;
            advance(&mut phase, &blocks);
        }
        Ok(out)
    })
}

/// The elements at one place within their blocks: where they lie in space, and where in their part of the batch.
fn phase_views(space: &[usize], mut in_batch: View, phase: &[usize], blocks: &[usize], margins: &Margins) -> [View; 2] {
    let mut in_space = View::of(space);
    for (axis, ((&phase, &block), &[before, _])) in (1..).zip(phase.iter().zip(blocks).zip(margins)) {
        let [first, end] = [before, before + space[axis]].map(|edge| edge.saturating_sub(phase).div_ceil(block));
        in_space = in_space.stepped(axis, first * block + phase - before, end - first, block as isize);
        in_batch = in_batch.narrowed(axis, first, end - first);
    }
    [in_space, in_batch]
}
