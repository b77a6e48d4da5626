//! Padding with a constant or with a mirror image.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Pad PadV2", pad);
    kernels.add("MirrorPad", mirror_pad);
    kernels.add("MirrorPadGrad", mirror_pad_gradient);
}

pub(super) type Margins = SmallVec<[[usize; 2]; 4]>;

/// The sizes before and after each of `rank` axes.
pub(super) fn margins(tensor: &Tensor, rank: usize, name: &str) -> Result<Margins> {
    require_shape(tensor, &[rank, 2], name)?;
    Ok(tensor.to_shape().map_err(|error| error.about(name))?.as_chunks().0.into())
}

pub(super) fn padded(size: usize, [before, after]: [usize; 2]) -> usize {
    size.saturating_add(before).saturating_add(after)
}

fn pad(site: &Site<'_>) -> Made {
    /// Up to this many elements, filling everything is quicker than finding the margins.
    const SMALL: usize = 4096;
    let zero = Tensor::zeros(site.outputs[0].dtype, &[])?;
    kernel(move |context, inputs| {
        let (x, filler) = (&inputs[0], inputs.get(2).unwrap_or(&zero));
        require_rank(filler, 0, "constant_values")?;
        let margins = margins(&inputs[1], x.rank(), "paddings")?;
        let shape: Shape = x.shape().iter().zip(&margins).map(|(&size, &margin)| padded(size, margin)).collect();
        if shape[..] == *x.shape() {
            return Ok(x.clone());
        }
        let is_small = element_count(&shape)? <= SMALL;
        let mut out = if is_small { filled(context, &shape, filler)? } else { context.allocate(x.dtype(), &shape)? };
        let mut inside = View::of(&shape);
        for (axis, (&size, &[before, after])) in x.shape().iter().zip(&margins).enumerate() {
            for (start, len) in
                [(0, before), (before + size, after)].into_iter().filter(|&(_, len)| len > 0 && !is_small)
            {
                let margin = inside.clone().narrowed(axis, start, len);
                copy_view(context, filler, &View::broadcast(&[], &margin.shape())?, &mut out, &margin)?;
            }
            inside = inside.narrowed(axis, before, size);
        }
        copy_view(context, x, &View::of(x.shape()), &mut out, &inside)?;
        Ok(out)
    })
}

/// How many elements at the edge the mirror image leaves out.
fn skipped_edge(site: &Site<'_>) -> Result<usize> {
    Ok((site.attr::<&str>("mode")? == "REFLECT").into())
}

fn require_mirror_fits(size: usize, margin: [usize; 2], edge: usize) -> Result<()> {
    let widest = size.saturating_sub(edge);
    require!(
        margin[0].max(margin[1]) <= widest,
        "paddings {margin:?} must be at most {widest}, for a dimension of size {size}"
    );
    Ok(())
}

fn mirror_pad(site: &Site<'_>) -> Made {
    let edge = skipped_edge(site)?;
    kernel(move |context, inputs| {
        let mut x = take(&mut inputs[0]);
        for (axis, margin @ [before, after]) in margins(&inputs[1], x.rank(), "paddings")?.into_iter().enumerate().rev()
        {
            let size = x.shape()[axis];
            require_mirror_fits(size, margin, edge)?;
            if margin == [0, 0] {
                continue;
            }
            let mut out = context.allocate(x.dtype(), &resized(x.shape(), axis, padded(size, margin)))?;
            let (from, to) = (View::of(x.shape()), View::of(out.shape()));
            let pieces = [
                ((before + edge).saturating_sub(1), -1, 0, before),
                (0, 1, before, size),
                (size - 1 - edge, -1, before + size, after),
            ];
            for (start, step, at, len) in pieces {
                copy_view(
                    context,
                    &x,
                    &from.clone().stepped(axis, start, len, step),
                    &mut out,
                    &to.clone().narrowed(axis, at, len),
                )?;
            }
            x = out;
        }
        Ok(x)
    })
}

fn mirror_pad_gradient(site: &Site<'_>) -> Made {
    let edge = skipped_edge(site)?;
    kernel(move |context, inputs| {
        let mut x = take(&mut inputs[0]);
        for (axis, margin @ [before, after]) in margins(&inputs[1], x.rank(), "paddings")?.into_iter().enumerate() {
            let [outer, len, inner] = around(x.shape(), axis);
            let size = len.saturating_sub(padded(0, margin));
            require_mirror_fits(size, margin, edge)?;
            if margin == [0, 0] {
                continue;
            }
            let mut out = context.zeros(x.dtype(), &resized(x.shape(), axis, size))?;
            if !x.is_empty() {
                let sources =
                    (edge..before + edge).rev().chain(0..size).chain((size - edge - after..size - edge).rev());
                let rows: Vec<_> =
                    (0..outer).flat_map(|block| sources.clone().map(move |row| block * size + row)).collect_fallibly();
                update_rows(&mut out, &rows, inner, &x, Update::Add)?;
            }
            x = out;
        }
        Ok(x)
    })
}
