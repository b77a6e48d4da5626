//! Quantization: floats rounded to the levels of an integer type, and such levels read as floats.

use num_traits::Float;

use super::cast::cast;
use super::unary::nearest_whole;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel \
         FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient",
        fake_quant,
    );
    kernels.add("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", quantize_and_dequantize);
    kernels.add("Dequantize", dequantize);
}

/// A range that has been nudged so that zero is one of its levels.
struct Grid {
    low: f32,
    high: f32,
    step: f32,
    inverse_step: f32,
    /// The level of zero, counted from `low`.
    zero: f32,
}

impl Grid {
    fn new(min: f32, max: f32, [first, last]: [f32; 2]) -> Self {
        if min == 0.0 && max == 0.0 {
            return Self { low: 0.0, high: 0.0, step: 0.0, inverse_step: 0.0, zero: 0.0 };
        }
        let step = (max - min) / (last - first);
        let zero = (first - min / step).clamp(first, last).round();
        let (low, high) = ((first - zero) * step, (last - zero) * step);
        Self { low, high, step, inverse_step: (last - first) / (max - min), zero: zero - first }
    }

    #[inline]
    fn round(&self, x: f32) -> f32 {
        let level = (x.lesser(self.high).greater(self.low) - self.low) * self.inverse_step - self.zero + 0.5;
        let nearest = nearest_whole(level);
        (nearest - if nearest > level { 1.0 } else { 0.0 }) * self.step
    }
}

fn fake_quant(site: &Site<'_>) -> Made {
    let op = site.node.op();
    let is_gradient = op.ends_with("Gradient");
    let per_channel = op.contains("PerChannel");
    let bits = site.attr::<i64>("num_bits")?;
    require!((2..=16).contains(&bits), "num_bits must be between 2 and 16, but is {bits}");
    let levels = [f32::from(site.attr::<bool>("narrow_range")?), ((1 << bits) - 1) as f32];
    let fixed = if op.contains("Args") { Some((site.attr::<f32>("min")?, site.attr::<f32>("max")?)) } else { None };
    require!(fixed.is_none_or(|(min, max)| min < max), "min must be below max, but they are {fixed:?}");
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut out = context.writable(take(&mut inputs[0]))?;
        require_min_rank(&out, per_channel.into(), "inputs")?;
        let range_shape = Shape::from_slice(&out.shape()[out.rank() - usize::from(per_channel)..]);
        let grids: Vec<_> = match (fixed, &*inputs) {
            (None, [.., min, max]) => {
                require_shape(min, &range_shape, "min")?;
                require_shape(max, &range_shape, "max")?;
                min.as_slice()?.iter().zip(max.as_slice()?).map(|(&min, &max)| Grid::new(min, max, levels)).collect()
            }
            _ => fixed.iter().map(|&(min, max)| Grid::new(min, max, levels)).collect(),
        };
        if !is_gradient {
            for_each_part(
                context,
                out.as_mut_slice::<f32>()?,
                grids.len(),
                4 * grids.len(),
                &|_, part| match &grids[..] {
                    [grid] => part.iter_mut().for_each(|x| *x = grid.round(*x)),
                    _ => part.iter_mut().zip(grids.iter().cycle()).for_each(|(x, grid)| *x = grid.round(*x)),
                },
            );
            outputs.push(out);
            return Ok(());
        }
        require_shape(&inputs[1], out.shape(), "inputs")?;
        let mut below = fallible_vec(0f32, grids.len());
        let mut above = fallible_vec(0f32, grids.len());
        let channels = grids.iter().enumerate().cycle();
        for ((gradient, &x), (channel, grid)) in
            out.as_mut_slice::<f32>()?.iter_mut().zip(inputs[1].as_slice::<f32>()?).zip(channels)
        {
            if grid.step != 0.0 && !(grid.low..=grid.high).contains(&x) {
                let outside = take(gradient);
                below[channel] += if x < grid.low { outside } else { 0.0 };
                above[channel] += if x > grid.high { outside } else { 0.0 };
            }
        }
        outputs.push(out);
        if fixed.is_none() {
            outputs.extend([Tensor::from_vec(&range_shape, below)?, Tensor::from_vec(&range_shape, above)?]);
        }
        Ok(())
    })
}

fn quantize_and_dequantize(site: &Site<'_>) -> Made {
    let signed: bool = site.attr("signed_input")?;
    let range_given: bool = site.attr("range_given")?;
    let narrow: bool = site.attr("narrow_range")?;
    let axis = site.attr::<i64>("axis")?;
    let half_up = site.attr::<&str>("round_mode") == Ok("HALF_UP");
    let fixed_bits = site.attr::<i64>("num_bits").ok();
    let made = kernel(move |context, inputs| {
        let bits = inputs.get(3).map_or(Ok(fixed_bits.unwrap_or_default()), |bits| scalar_int(bits, "num_bits"))?;
        require!(bits > 0 && bits < 63 - i64::from(signed), "num_bits is out of range: {bits}");
        let levels =
            if signed { [i64::from(narrow) - (1 << (bits - 1)), (1 << (bits - 1)) - 1] } else { [0, (1 << bits) - 1] };
        let mut x = context.writable(take(&mut inputs[0]))?;
        require!((-1..x.rank() as i64).contains(&axis), "axis {axis} is not in [-1, {})", x.rank());
        let [_, channels, inner] = if axis < 0 { [1, 1, x.len()] } else { around(x.shape(), axis as usize) };
        if x.is_empty() {
            return Ok(x);
        }
        typed!(x.dtype(), T in FLOAT => {
            let values = x.as_mut_slice::<T>()?;
            let mut ranges = vec![[T::INFINITY, T::NEG_INFINITY]; channels];
            if range_given {
                let (min, max) = (inputs[1].as_slice::<T>()?, inputs[2].as_slice::<T>()?);
                require!(min.len() == channels && max.len() == channels, "input_min and input_max must have {channels} elements");
                require!(min.iter().zip(max).all(|(min, max)| min <= max), "input_min {min:?} is above input_max {max:?}");
                ranges = min.iter().zip(max).map(|(&min, &max)| [min, max]).collect_fallibly();
            } else {
                for (run, channel) in values.chunks(inner).zip((0..channels).cycle()) {
                    ranges[channel] = run.iter().fold(ranges[channel], |[min, max], &x| [min.min(x), max.max(x)]);
                }
            }
            let scales: Vec<_> = ranges.into_iter().map(|range| Scale::new(range, levels.map(|level| level as T), range_given)).collect_fallibly();
            for (run, scale) in values.chunks_mut(inner).zip(scales.iter().cycle()) {
                run.iter_mut().for_each(|x| *x = scale.round(*x, half_up));
            }
        });
        Ok(x)
    });
    halves_as_f32(site, made)
}

/// The finest symmetric spacing of levels that covers a range.
struct Scale<T> {
    levels_per_unit: T,
    step: T,
    bounds: [T; 2],
}

impl<T: Float + Real> Scale<T> {
    fn new([min, max]: [T; 2], [first, last]: [T; 2], clamps: bool) -> Self {
        let fit = |level: T, end: T| if level * end > T::zero() { level / end } else { T::max_value() };
        let (levels_per_unit, step, bounds) = if fit(first, min) < fit(last, max) {
            (fit(first, min), min / first, [min, last * (min / first)])
        } else {
            (fit(last, max), max / last, [first * (max / last), max])
        };
        Self { levels_per_unit, step, bounds: if clamps { bounds } else { [T::BOTTOM, T::TOP] } }
    }

    #[inline]
    fn round(&self, x: T, half_up: bool) -> T {
        let level = x.lesser(self.bounds[1]).greater(self.bounds[0]) * self.levels_per_unit;
        let nearest = nearest_whole(level);
        let was_rounded_down = (level - nearest) * T::from_count(2) == T::one();
        (if half_up && was_rounded_down { nearest + T::one() } else { nearest }) * self.step
    }
}

fn dequantize(site: &Site<'_>) -> Made {
    let (stored, dtype) = (site.inputs[0].dtype.storage(), site.outputs[0].dtype);
    let mode: String = site.attr("mode")?;
    let narrow: bool = site.attr("narrow_range")?;
    let axis: i64 = site.attr("axis")?;
    let (lowest, highest) = typed!(stored, T in INT => (T::MIN as f32, T::MAX as f32));
    // A level stands for `(level + shift) * scale + offset`.
    let mapping = move |min: f32, max: f32| {
        let step = (max - min) / (highest - lowest);
        match &*mode {
            "MIN_COMBINED" => [-lowest, step, min],
            "MIN_FIRST" => [0.0, step, if min == max { min } else { (min / step).round() * step } - lowest * step],
            _ if lowest == 0.0 => [0.0, max / highest, 0.0],
            _ => [0.0, (min / (lowest + f32::from(narrow))).max(max / highest), 0.0],
        }
    };
    kernel(move |context, inputs| {
        let mut x = cast(context, &inputs[0].clone().bitcast(stored, inputs[0].shape())?, DType::F32)?;
        require!((-1..x.rank() as i64).contains(&axis), "axis {axis} is not in [-1, {})", x.rank());
        let [_, channels, inner] = if axis < 0 { [1, 1, x.len()] } else { around(x.shape(), axis as usize) };
        let (min, max) = (inputs[1].as_slice::<f32>()?, inputs[2].as_slice::<f32>()?);
        require!(
            min.len() == channels && max.len() == channels,
            "min_range and max_range must have {channels} elements"
        );
        let mappings: Vec<_> = min.iter().zip(max).map(|(&min, &max)| mapping(min, max)).collect_fallibly();
        for (run, [shift, scale, offset]) in
            x.as_mut_slice::<f32>()?.chunks_mut(inner.max(1)).zip(mappings.iter().cycle())
        {
            run.iter_mut().for_each(|level| *level = (*level + shift) * scale + offset);
        }
        cast(context, &x, dtype)
    })
}
