//! The `Quantized*` ops of TensorFlow 1, whose tensors each come with the values of their lowest and highest level.
//!
//! They unpack their levels into `f64`, which holds every sum exactly, and leave the work to the float kernels.

use super::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("QuantizeV2", quantize);
    kernels.add("RequantizationRange Requantize QuantizeDownAndShrinkRange", requantize);
    kernels.add("QuantizedMatMul", |site| multiply(site, "MatMul"));
    kernels.add("QuantizedConv2D", |site| multiply(site, "Conv2D"));
    kernels.add("QuantizedMul", |site| multiply(site, "Mul"));
    kernels.add("QuantizedAdd", |site| add(site, "AddV2", 14));
    kernels.add("QuantizedBiasAdd", |site| add(site, "BiasAdd", 17));
    kernels.add("QuantizedRelu", |site| clamp(site, f32::INFINITY));
    kernels.add("QuantizedRelu6", |site| clamp(site, 6.0));
    kernels.add("QuantizedMaxPool", |site| keep_range(site, "MaxPool"));
    kernels.add("QuantizedAvgPool", |site| keep_range(site, "AvgPool"));
    kernels.add("QuantizedReshape", |site| keep_range(site, "Reshape"));
    kernels.add("QuantizedResizeBilinear", |site| keep_range(site, "ResizeBilinear"));
    kernels.add("QuantizedConcat", concat);
}

/// What the levels of a type stand for.
#[derive(Clone, Copy)]
struct Range {
    dtype: DType,
    min: f32,
    max: f32,
}

/// The lowest and highest level.
fn limits(dtype: DType) -> [f64; 2] {
    let count = 2f64.powi(8 * dtype.size() as i32);
    if dtype.storage().is_unsigned() { [0.0, count - 1.0] } else { [-count / 2.0, count / 2.0 - 1.0] }
}

impl Range {
    fn read(dtype: DType, min: &Tensor, max: &Tensor) -> Result<Self> {
        require!(
            min.len() == 1 && max.len() == 1,
            "a range must be two scalars, not {} and {}",
            min.describe(),
            max.describe()
        );
        Ok(Self { dtype, min: min.item()?, max: max.item()? })
    }

    fn step(self) -> f64 {
        let [lowest, highest] = limits(self.dtype);
        f64::from(self.max - self.min) / (highest - lowest)
    }

    /// The nearest level, which may lie outside the type.
    fn level(self, value: f64) -> f64 {
        let (lowest, step) = (limits(self.dtype)[0], self.step());
        if step == 0.0 { lowest } else { (value / step).round() - (f64::from(self.min) / step).round() + lowest }
    }

    fn value(self, level: f64) -> f64 {
        if self.step() == 0.0 { self.min.into() } else { (level - self.level(0.0)) * self.step() }
    }

    /// Pushes these levels in the range's type, and the range.
    fn push(self, context: &Context<'_>, levels: Tensor, outputs: &mut Vec<Tensor>) -> Result<()> {
        outputs.extend([narrowed(context, levels, self.dtype)?, self.min.into(), self.max.into()]);
        Ok(())
    }
}

/// The levels of a tensor as `f64`, each changed by `change`.
fn widened(context: &Context<'_>, x: &Tensor, change: impl Fn(f64) -> f64) -> Result<Tensor> {
    let stored = x.clone().bitcast(x.dtype().storage(), x.shape())?;
    let mut wide = context.writable(cast(context, &stored, DType::F64)?)?;
    wide.as_mut_slice::<f64>()?.iter_mut().for_each(|level| *level = change(*level));
    Ok(wide)
}

/// Whole numbers in a quantized type, which they are clamped to.
fn narrowed(context: &Context<'_>, levels: Tensor, dtype: DType) -> Result<Tensor> {
    let [lowest, highest] = limits(dtype);
    let within =
        widened(context, &levels, |level| if dtype.is_float() { level } else { level.clamp(lowest, highest) })?;
    cast(context, &within, dtype.storage())?.bitcast(dtype, levels.shape())
}

/// The `f64` kernel of a float op, with the attributes that it shares with this node.
fn float_kernel(site: &Site<'_>, op: &str) -> Result<Delegate> {
    Delegate::renamed(site, op, |node| node.with("T", DType::F64))
}

fn quantize(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let mode: String = site.attr("mode")?;
    let axis: i64 = site.attr("axis")?;
    let least_span: f32 = site.attr("ensure_minimum_range")?;
    let is_narrow: bool = site.attr("narrow_range")?;
    let rounds_to_even = site.attr("round_mode") == Ok("HALF_TO_EVEN");
    require!(!rounds_to_even || mode == "SCALED", "round mode HALF_TO_EVEN needs mode SCALED, not {mode}");
    let [lowest, highest] = limits(dtype).map(|level| level as f32);

    // The range that is used for the one that is asked for, and its levels per unit.
    let is_scaled = mode == "SCALED";
    let settle = move |min: f32, max: f32| {
        let margin = min.abs().max(max.abs()).max(1.0) * least_span;
        let (min, max) = (min.min(0.0), max.max(min.min(0.0) + margin).max(0.0));
        if !is_scaled {
            return (Range { dtype, min, max }, (f64::from(highest - lowest) / f64::from(max - min)) as f32);
        }
        let first = lowest + f32::from(is_narrow);
        let fit = |level: f32, end: f32| if level * end > 0.0 { level / end } else { f32::MAX };
        let scale = fit(first, min).min(fit(highest, max));
        (Range { dtype, min: first / scale, max: highest / scale }, scale)
    };
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[0];
        let min = inputs[1].as_slice::<f32>()?;
        let max = inputs[2].as_slice::<f32>()?;
        require!((-1..x.rank() as i64).contains(&axis), "axis {axis} is not in [-1, {})", x.rank());
        let [_, channels, inner] = if axis < 0 { [1, 1, x.len()] } else { around(x.shape(), axis as usize) };
        require!(
            min.len() == channels && max.len() == channels,
            "min_range and max_range must have {channels} elements"
        );
        require!(min.iter().zip(max).all(|(min, max)| min <= max), "min_range {min:?} is above max_range {max:?}");
        let ranges: Vec<_> = min.iter().zip(max).map(|(&min, &max)| settle(min, max)).collect_fallibly();

        let mut levels = widened(context, x, |value| value)?;
        for (run, &(range, scale)) in levels.as_mut_slice::<f64>()?.chunks_mut(inner.max(1)).zip(ranges.iter().cycle())
        {
            for value in run {
                let within = (*value as f32).min(range.max).max(range.min);
                *value = f64::from(match &*mode {
                    "MIN_FIRST" => (*value as f32 * scale).round() - ((range.min * scale).round() - lowest),
                    "SCALED" if rounds_to_even => (within * scale).round_ties_even(),
                    "SCALED" => (within * scale).round(),
                    _ => ((within - range.min) * scale + lowest).round(),
                });
            }
        }
        let shape = if axis < 0 { &[][..] } else { &[channels] };
        let ends =
            |end: fn(Range) -> f32| Tensor::from_vec(shape, ranges.iter().map(|it| end(it.0)).collect_fallibly());
        outputs.extend([narrowed(context, levels, dtype)?, ends(|range| range.min)?, ends(|range| range.max)?]);
        Ok(())
    })
}

fn requantize(site: &Site<'_>) -> Made {
    let (dtype, gives_only_range) = (site.outputs[0].dtype, site.outputs.len() == 2);
    kernel_with_outputs(move |context, inputs, outputs| {
        let from = Range::read(inputs[0].dtype(), &inputs[1], &inputs[2])?;
        let values = widened(context, &inputs[0], |level| from.value(level))?;
        let to = if let [min, max] = &inputs[3..] {
            let to = Range::read(dtype, min, max)?;
            require!(
                to.min <= 0.0 && to.min <= to.max,
                "the requested range [{}, {}] must start at or below 0",
                to.min,
                to.max
            );
            to
        } else {
            let each = || values.as_slice::<f64>().unwrap_or_default().iter().map(|&value| value as f32);
            Range { dtype, min: each().fold(0.0, f32::min), max: each().reduce(f32::max).unwrap_or(0.0) }
        };
        if gives_only_range {
            outputs.extend([to.min.into(), to.max.into()]);
            return Ok(());
        }
        // Unlike in the other ops, the lowest level stands for exactly the minimum.
        let [lowest, _] = limits(dtype);
        let level = |value: f64| {
            if to.step() == 0.0 { lowest } else { ((value - f64::from(to.min)) / to.step()).round() + lowest }
        };
        to.push(context, widened(context, &values, level)?, outputs)
    })
}

/// The ranges of an op's two operands, which follow them.
fn operand_ranges(inputs: &[Tensor]) -> Result<[Range; 2]> {
    Ok([
        Range::read(inputs[0].dtype(), &inputs[2], &inputs[3])?,
        Range::read(inputs[1].dtype(), &inputs[4], &inputs[5])?,
    ])
}

fn multiply(site: &Site<'_>, op: &str) -> Made {
    let (inner, dtype) = (float_kernel(site, op)?, site.outputs[0].dtype);
    kernel_with_outputs(move |context, inputs, outputs| {
        let [a, b] = operand_ranges(inputs)?;
        require!(a.min < a.max && b.min < b.max, "the maximum of each operand must be above its minimum");
        let centred = |x: &Tensor, zero: f64| widened(context, x, |level| level - zero);
        let operands = [centred(&inputs[0], a.level(0.0))?, centred(&inputs[1], b.level(0.0))?];
        let [min, max] = limits(dtype).map(|level| a.step() as f32 * b.step() as f32 * level as f32);
        Range { dtype, min, max }.push(context, inner.first(context, operands)?, outputs)
    })
}

/// The sum's range is `2^headroom` times that of the operands.
fn add(site: &Site<'_>, op: &str, headroom: i32) -> Made {
    let (inner, dtype) = (float_kernel(site, op)?, site.outputs[0].dtype);
    let rounds_step = op == "AddV2" && site.inputs[0].dtype.size() == 1;
    kernel_with_outputs(move |context, inputs, outputs| {
        let [a, b] = operand_ranges(inputs)?;
        let max = [a.min, a.max, b.min, b.max].map(f32::abs).into_iter().fold(0.0, f32::max) * 2f32.powi(headroom);
        let to = Range { dtype, min: -max, max };
        let levels = |x: &Tensor, from: Range| {
            let convert = |level| (from.value(level) / to.step()).round();
            // TensorFlow's `QuantizedAdd` rounds the step first.
            let (start, step) = (convert(0.0), convert(1.0) - convert(0.0));
            widened(context, x, |level| if rounds_step { start + level * step } else { convert(level) })
        };
        let operands = [levels(&inputs[0], a)?, levels(&inputs[1], b)?];
        to.push(context, inner.first(context, operands)?, outputs)
    })
}

fn clamp(site: &Site<'_>, ceiling: f32) -> Made {
    let (from, to) = (site.inputs[0].dtype, site.outputs[0].dtype);
    require!(from == to, "out_type must be that of the features, {from}, not {to}");
    kernel_with_outputs(move |context, inputs, outputs| {
        let range = Range::read(inputs[0].dtype(), &inputs[1], &inputs[2])?;
        let [low, high] = [0.0, ceiling.into()].map(|value| range.level(value));
        range.push(context, widened(context, &inputs[0], |level| level.max(low).min(high))?, outputs)
    })
}

/// For ops that select or average levels. The range is their last two inputs.
fn keep_range(site: &Site<'_>, op: &str) -> Made {
    let (inner, truncates) = (float_kernel(site, op)?, op == "AvgPool");
    kernel_with_outputs(move |context, inputs, outputs| {
        let (operands, ends) = inputs.split_at_mut(inputs.len() - 2);
        let range = Range::read(operands[0].dtype(), &ends[0], &ends[1])?;
        operands[0] = widened(context, &operands[0], |level| level)?;
        let whole = |level: f64| match range.dtype {
            DType::F32 => level,
            // A mean that is whole may have come out just below.
            _ if truncates => (level * (1.0 + 1e-12)).trunc(),
            _ => level.round(),
        };
        range.push(context, widened(context, &inner.first(context, operands)?, whole)?, outputs)
    })
}

fn concat(site: &Site<'_>) -> Made {
    let inner = float_kernel(site, "Concat")?;
    let dtype = site.outputs[0].dtype;
    let count = site.attr::<usize>("N")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let (operands, ends) = inputs.split_at_mut(1 + count);
        let ranges = (0..count).map(|piece| Range::read(dtype, &ends[piece], &ends[count + piece]));
        let ranges = ranges.collect::<Result<Vec<_>>>()?;
        let min = ranges.iter().fold(0f32, |min, range| min.min(range.min));
        let max = ranges.iter().fold(f32::MIN, |max, range| max.max(range.max));
        let size = min.abs().max(max.abs());
        let to =
            if limits(dtype)[0] < 0.0 { Range { dtype, min: -size, max: size } } else { Range { dtype, min, max } };
        for (piece, from) in operands[1..].iter_mut().zip(ranges) {
            *piece = widened(context, piece, |level| to.level(from.value(level)))?;
        }
        to.push(context, inner.first(context, operands)?, outputs)
    })
}
