//! `ScaleAndTranslate`: resizing with a chosen filter, which `tf.image.resize` uses to antialias.

use std::f32::consts::PI;

use super::resize::{Taps, apply_taps, height_and_width};
use crate::support::*;
use crate::wide::convert;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ScaleAndTranslate", scale_and_translate);
}

#[derive(Clone, Copy)]
struct Filter {
    radius: f32,
    /// Of a distance that is not negative.
    weight: fn(f32) -> f32,
    /// Whether it widens as the image shrinks.
    antialiases: bool,
}

fn lanczos<const RADIUS: u8>(x: f32) -> f32 {
    let radius = f32::from(RADIUS);
    match x {
        _ if x > radius => 0.0,
        ..=1e-3 => 1.0,
        _ => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * PI * x * x),
    }
}

/// One polynomial below a distance of 1 and another below 2, each with its highest power first.
fn cubic(x: f32, pieces: [[f32; 4]; 2]) -> f32 {
    pieces.get(x as usize).map_or(0.0, |piece| piece.iter().fold(0.0, |sum, coefficient| sum * x + coefficient))
}

impl Filter {
    fn of(site: &Site<'_>) -> Result<Self> {
        const KEYS: [[f32; 4]; 2] = [[1.5, -2.5, 0.0, 1.0], [-0.5, 2.5, -4.0, 2.0]];
        const MITCHELL: [[f32; 4]; 2] =
            [[7.0 / 6.0, -2.0, 0.0, 8.0 / 9.0], [-7.0 / 18.0, 2.0, -10.0 / 3.0, 16.0 / 9.0]];
        let (radius, weight): (f32, fn(f32) -> f32) = match &*site.attr::<&str>("kernel_type")?.to_lowercase() {
            "lanczos1" => (1.0, lanczos::<1>),
            "lanczos3" => (3.0, lanczos::<3>),
            "lanczos5" => (5.0, lanczos::<5>),
            "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
            "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
            "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
            "keyscubic" => (2.0, |x| cubic(x, KEYS)),
            "mitchellcubic" => (2.0, |x| cubic(x, MITCHELL)),
            other => return Err(invalid_argument!("there is no kernel_type {other:?}")),
        };
        Ok(Self { radius, weight, antialiases: site.attr("antialias")? })
    }

    fn stretch(self, scale: f32) -> f32 {
        if self.antialiases { scale.recip().max(1.0) } else { 1.0 }
    }

    /// The taps of one output pixel, along an axis with `input` pixels. Outside the image it has none.
    fn taps(self, at: usize, input: usize, scale: f32, shift: f32) -> Taps {
        let centre = (at as f32 + 0.5) * scale.recip() - scale.recip() * shift;
        let stretch = self.stretch(scale);
        if !(0.0..=input as f32).contains(&centre) {
            return Taps::new();
        }
        let reach = self.radius * stretch;
        let [first, last] =
            [(centre - reach - 0.5).ceil(), centre + reach - 0.5].map(|end| (end as usize).min(input - 1));
        let weight = |source: usize| (self.weight)(((source as f32 + 0.5 - centre) * stretch.recip()).abs());
        let total: f32 = (first..=last).map(weight).sum();
        let factor = if total.abs() >= 1000.0 * f32::MIN_POSITIVE { total.recip() } else { 0.0 };
        (first..=last).map(|source| (source, weight(source) * factor)).collect()
    }
}

fn scale_and_translate(site: &Site<'_>) -> Made {
    let filter = Filter::of(site)?;
    kernel(move |context, inputs| {
        let [batch, rows, columns, channels] = sizes(&inputs[0], "images")?;
        let size = height_and_width(&inputs[1])?;
        let input = [rows, columns];
        require!(
            !input.contains(&0) && !size.contains(&0) && channels > 0,
            "cannot resize {} to {size:?} pixels",
            inputs[0].describe()
        );
        require_shape(&inputs[2], &[2], "scale")?;
        require_shape(&inputs[3], &[2], "translation")?;
        let (scales, shifts) = (inputs[2].as_slice::<f32>()?, inputs[3].as_slice::<f32>()?);
        require!(scales.iter().all(|&scale| scale > 0.0), "the scales must be positive, but are {scales:?}");
        for axis in 0..2 {
            let span = ((2.0 * filter.radius * filter.stretch(scales[axis]) + 1.0) as usize).min(input[axis]);
            room_for::<(usize, f32)>(context, span.saturating_mul(size[axis]))?;
        }
        let x = convert(context, inputs[0].clone(), DType::F32)?;
        apply_taps(context, &x, [batch, size[0], size[1], channels], |axis| {
            (0..size[axis]).map(|at| filter.taps(at, input[axis], scales[axis], shifts[axis])).collect_fallibly()
        })
    })
}
