//! Fourier transforms over the last one, two or three axes.

use num_complex::Complex;
use tfgraph_graph_ir::Element;
use tfgraph_numerics::Fourier;

use crate::support::*;
use crate::wide::Float;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", |site| {
        match (site.inputs[0].dtype, site.outputs[0].dtype) {
            (DType::F32 | DType::C64, DType::F32 | DType::C64) => transform::<f32>(site),
            (DType::F64 | DType::C128, DType::F64 | DType::C128) => transform::<f64>(site),
            (from, to) => Err(invalid_argument!("there is no Fourier transform from {from} to {to}")),
        }
    });
}

/// The work of transforming one element, in elements that are added.
const ELEMENT_WORK: usize = 6;

fn transform<T: Float + Fourier>(site: &Site<'_>) -> Made
where
    Complex<T>: Element,
{
    let op = site.node.op();
    let axes = if op.ends_with("3D") { 3 } else { 1 + usize::from(op.ends_with("2D")) };
    let (inverse, real, dtype) = (op.starts_with('I'), op.contains('R'), site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let mut x = take(&mut inputs[0]);
        require_min_rank(&x, axes, "the input")?;
        let (first, last) = (x.rank() - axes, x.rank() - 1);
        let mut signal = Shape::from_slice(x.shape());
        if real {
            let lengths = shape_vector(&inputs[1], "fft_length")?;
            require!(lengths.len() == axes, "fft_length must have {axes} values, but is {lengths:?}");
            signal[first..].copy_from_slice(&lengths);
        }
        let len = signal[last];
        let spectrum = resized(&signal, last, if real && len > 0 { len / 2 + 1 } else { len });
        let (from, to) = if inverse { (&spectrum, &signal) } else { (&signal, &spectrum) };
        let covers = x.shape().iter().zip(from).all(|(&size, &needed)| size == 0 || size >= needed);
        require!(covers, "the input has shape {:?}, but fft_length needs at least {from:?}", x.shape());
        if x.is_empty() || to.contains(&0) {
            return context.zeros(dtype, to);
        }
        if x.shape() != &from[..] {
            let view = (first..=last).fold(View::of(x.shape()), |view, axis| view.narrowed(axis, 0, from[axis]));
            x = read_view(context, &x, &view, from)?;
        }
        let scale = T::from_f64(1.0 / product(&signal[first..]) as f64);
        if !real {
            x = transform_rows::<T>(context, x, inverse, inverse.then_some(scale))?;
            return transform_leading::<T>(context, x, axes, inverse);
        }
        let mut out = context.allocate(dtype, to)?;
        if inverse {
            let x = transform_leading::<T>(context, x, axes, true)?;
            let spectra = x.as_slice::<Complex<T>>()?;
            for_each_part(context, out.as_mut_slice::<T>()?, len, ELEMENT_WORK * len / 2, &|first, rows| {
                T::invert_real(&spectra[first * spectrum[last]..], len, rows);
                rows.iter_mut().for_each(|value| *value = *value * scale);
            });
            return Ok(out);
        }
        let rows = x.as_slice::<T>()?;
        for_each_part(
            context,
            out.as_mut_slice::<Complex<T>>()?,
            spectrum[last],
            ELEMENT_WORK * len / 2,
            &|first, spectra| {
                T::transform_real(&rows[first * len..], len, spectra);
            },
        );
        transform_leading::<T>(context, out, axes, false)
    })
}

fn transform_rows<T: Float + Fourier>(
    context: &Context<'_>,
    x: Tensor,
    inverse: bool,
    scale: Option<T>,
) -> Result<Tensor>
where
    Complex<T>: Element,
{
    let (len, mut x) = (x.shape()[x.rank() - 1], context.writable(x)?);
    for_each_part(context, x.as_mut_slice::<Complex<T>>()?, len, ELEMENT_WORK * len, &|_, rows| {
        T::transform(rows, len, inverse);
        scale.into_iter().for_each(|scale| rows.iter_mut().for_each(|value| *value = value.scale(scale)));
    });
    Ok(x)
}

/// Transforms all of the last `axes` axes but the very last, by rotating each to the end.
fn transform_leading<T: Float + Fourier>(
    context: &Context<'_>,
    mut x: Tensor,
    axes: usize,
    inverse: bool,
) -> Result<Tensor>
where
    Complex<T>: Element,
{
    if axes == 1 {
        return Ok(x);
    }
    let mut order: Shape = (0..x.rank()).collect();
    order[x.rank() - axes..].rotate_left(1);
    for _ in 1..axes {
        x = transform_rows::<T>(context, transposed(context, &x, &order)?, inverse, None)?;
    }
    transposed(context, &x, &order)
}
