//! Conversions between dtypes.

use bytemuck::{cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use num_traits::Zero;

use super::narrow;
use super::unary::{Map, MapFn, map_bytes};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Cast", cast_kernel);
    kernels.add("Bitcast", bitcast);
}

/// Truncation as x86 does it, which TensorFlow's results show: what does not fit gives the least integer, and
/// narrower integers wrap.
trait Truncate {
    fn to_i32(self) -> i32;
    fn to_i64(self) -> i64;
}

macro_rules! truncate {
    ($($float:ty),*) => {$(
        impl Truncate for $float {
            #[inline]
            fn to_i32(self) -> i32 {
                let least = i32::MIN as Self;
                // SAFETY: the value is finite and within range. Unlike the saturating `as`, this vectorizes.
                unsafe { if self.abs() < -least { self } else { least }.to_int_unchecked() }
            }
            #[inline]
            fn to_i64(self) -> i64 {
                if self.abs() < -(i64::MIN as Self) { self as i64 } else { i64::MIN }
            }
        }
    )*};
}

truncate!(f32, f64);

type Steps = SmallVec<[Map; 3]>;

fn steps(mut from: DType, to: DType) -> Result<Steps> {
    let mut steps = Steps::new();
    if from == to {
        return Ok(steps);
    }
    if let Some((widen, wide)) = narrow::widening(from) {
        steps.push(Map::new(widen, wide));
        from = wide;
    }
    let narrowing = narrow::narrowing(to);
    steps.extend(usual_steps(from, narrowing.map_or(to, |(_, wide)| wide))?);
    steps.extend(narrowing.map(|(narrow, _)| Map::new(narrow, to)));
    Ok(steps)
}

/// Halves and complex numbers go by way of a float.
#[allow(clippy::unnecessary_cast, reason = "bodies serve several types")]
fn usual_steps(mut from: DType, to: DType) -> Result<Steps> {
    macro_rules! map {
        (|$x:ident: $t:ty| $body:expr) => {
            (|x, out| map_bytes(x, out, |$x: $t| $body)) as MapFn
        };
    }
    let part_of = |complex| if complex == DType::C64 { DType::F32 } else { DType::F64 };
    let mut steps = Steps::new();
    while from != to {
        let source = if from == DType::Bool { DType::U8 } else { from };
        let (function, next) = match (from, to) {
            (DType::C64, DType::C128) => (map!(|z: [f32; 2]| z.map(f64::from)), to),
            (DType::C128, DType::C64) => (map!(|z: [f64; 2]| z.map(|part| part as f32)), to),
            (DType::C64 | DType::C128, _) => (typed!(from, T in COMPLEX => map!(|z: T| z.re)), part_of(from)),
            (DType::F16 | DType::BF16, _) => (
                typed!(from, T in HALF => (|x, out| cast_slice::<_, T>(x).convert_to_f32_slice(cast_slice_mut(out))) as MapFn),
                DType::F32,
            ),
            (DType::F32, DType::F16 | DType::BF16) => (
                typed!(to, T in HALF => (|x, out| cast_slice_mut::<_, T>(out).convert_from_f32_slice(cast_slice(x))) as MapFn),
                to,
            ),
            (DType::F32, DType::C64) | (DType::F64, DType::C128) => {
                (typed!(from, T in FLOAT => map!(|x: T| [x, 0.0])), to)
            }
            (_, DType::Bool) => (typed!(source, T in REAL => map!(|x: T| u8::from(!x.is_zero()))), to),
            (DType::F32 | DType::F64, DType::U64) => {
                (typed!(from, T in FLOAT => map!(|x: T| if x > 0.0 { x as u64 } else { x.to_i64() as u64 })), to)
            }
            (DType::F32 | DType::F64, DType::I64 | DType::U32) => {
                (typed!(from, T in FLOAT => map!(|x: T| x.to_i64())), DType::I64)
            }
            (DType::F32 | DType::F64, _) if to.is_integer() => {
                (typed!(from, T in FLOAT => typed!(to, U in INT => map!(|x: T| x.to_i32() as U))), to)
            }
            _ => {
                let next = if to.is_complex() { part_of(to) } else { computed_as(to) };
                (typed!(source, T in REAL => typed!(next, U in REAL => map!(|x: T| x as U))), next)
            }
        };
        steps.push(Map::new(function, next));
        from = next;
    }
    Ok(steps)
}

fn convert(context: &Context<'_>, steps: &[Map], x: &Tensor) -> Result<Tensor> {
    let Some((first, rest)) = steps.split_first() else { return Ok(x.clone()) };
    rest.iter().try_fold(first.apply_to_copy(context, x)?, |x, step| step.apply(context, x))
}

pub(crate) fn cast(context: &Context<'_>, x: &Tensor, dtype: DType) -> Result<Tensor> {
    convert(context, &steps(x.dtype(), dtype)?, x)
}

/// Clears the bits of the mantissa that the narrower type lacks, so that the conversion does not round.
fn truncation(from: DType, to: DType) -> Option<MapFn> {
    fn from_f32<const KEPT: u32>(x: &[u8], out: &mut [u8]) {
        map_bytes(x, out, |x: f32| if x.is_nan() { x.to_bits() } else { x.to_bits() & (!0 << (23 - KEPT)) });
    }
    fn from_f64<const KEPT: u32>(x: &[u8], out: &mut [u8]) {
        map_bytes(x, out, |x: f64| if x.is_nan() { x.to_bits() } else { x.to_bits() & (!0 << (52 - KEPT)) });
    }
    Some(match (from, to) {
        (DType::F32 | DType::C64, DType::BF16) => from_f32::<7>,
        (DType::F32 | DType::C64, DType::F16) => from_f32::<10>,
        (DType::F64 | DType::C128, DType::BF16) => from_f64::<7>,
        (DType::F64 | DType::C128, DType::F16) => from_f64::<10>,
        (DType::F64 | DType::C128, DType::F32 | DType::C64) => from_f64::<23>,
        _ => return None,
    })
}

fn cast_kernel(site: &Site<'_>) -> Made {
    let (from, to) = (site.inputs[0].dtype, site.outputs[0].dtype);
    let plain = |dtype| match dtype {
        DType::QI8 | DType::QU8 | DType::QI16 | DType::QU16 | DType::QI32 => dtype.storage(),
        _ => dtype,
    };
    let mut steps = steps(plain(from), plain(to)).map_err(|_| {
        error!(Unimplemented, "Cast {} to {} is not supported", from.tensorflow_name(), to.tensorflow_name())
    })?;
    if let Some(function) = truncation(from, to).filter(|_| site.attr("Truncate") == Ok(true)) {
        steps.insert(0, Map::new(function, from));
    }
    let form = if let [step] = steps[..] { Some(step.scalar_form()) } else { None };
    let made = kernel(move |context, inputs| {
        let out = convert(context, &steps, &inputs[0])?;
        if out.dtype() == to { Ok(out) } else { out.bitcast(to, inputs[0].shape()) }
    });
    match form {
        Some(form) => form.added_to(site, made),
        None => made,
    }
}

fn bitcast(site: &Site<'_>) -> Made {
    let (from, to) = (site.inputs[0].dtype, site.outputs[0].dtype);
    require!(from.size() > 0 && to.size() > 0, "cannot bitcast {from} to {to}");
    kernel(move |_, inputs| {
        let mut shape = Shape::from_slice(inputs[0].shape());
        if from.size() > to.size() {
            shape.push(from.size() / to.size());
        } else if from.size() < to.size() {
            let ratio = to.size() / from.size();
            require!(
                shape.pop() == Some(ratio),
                "to bitcast {} to {to}, its last dimension must be {ratio}",
                inputs[0].describe()
            );
        }
        take(&mut inputs[0]).bitcast(to, &shape)
    })
}
