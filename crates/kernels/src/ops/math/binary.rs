//! Functions of two elements.

use num_traits::{One, Zero};
use tfgraph_compute::Binary;

use super::broadcast::{Zip, ZipFn, zip_bytes};
use super::{series, special};
use crate::ops::state::list;
use crate::scalar::{Function, ScalarForm, WordFn, zip_words};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "Add AddV2 Sub Mul Div RealDiv FloorDiv TruncateDiv FloorMod Mod TruncateMod Maximum Minimum SquaredDifference \
         Pow DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2 NextAfter Complex Igamma Igammac IgammaGradA Zeta Polygamma \
         BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift LogicalAnd LogicalOr \
         Less LessEqual Greater GreaterEqual Equal NotEqual",
        binary,
    );
    kernels.add("TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad", gradient);
    kernels.add("AddN AccumulateNV2", add_n);
    kernels.add("ApproximateEqual", approximate_equal);
    kernels.add("ClipByValue", clip);
    kernels.add("Betainc", |_| kernel(betainc));
    kernels.add("Cross", |site| halves_as_f32(site, kernel(cross)));
}

/// The costs of an element, in additions.
const CHEAP: usize = 1;
const DIVISION: usize = 16;
const TRANSCENDENTAL: usize = 100;

impl Zip {
    /// The function of the op with this name, for any dtype but strings and halves.
    #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "bodies serve several types")]
    pub(crate) fn named(op: &str, dtype: DType) -> Result<Self> {
        // Bools are bytes of 0 and 1, and equality sees a quantized type as its integer.
        let stored = if dtype == DType::Bool { DType::U8 } else { dtype.storage() };
        macro_rules! zip {
            ($t:ident in $($group:ident)|+, |$a:ident, $b:ident| $body:expr) => {
                typed!(stored, $t in $($group)|+ => (
                    (|a, b, out| zip_bytes(a, b, out, |$a: $t, $b: $t| $body)) as ZipFn,
                    (|a, b| zip_words(a, b, |$a: $t, $b: $t| $body)) as WordFn,
                ))
            };
        }
        let (is_float, is_complex) = (dtype.is_float(), dtype.is_complex());
        let ((function, on_words), work) = match op {
            "Add" | "AddV2" => (zip!(T in NUMBER, |a, b| a.plus(b)), CHEAP),
            "Sub" => (zip!(T in NUMBER, |a, b| a.minus(b)), CHEAP),
            "Mul" => (zip!(T in NUMBER, |a, b| a.times(b)), CHEAP),
            "Maximum" => (zip!(T in REAL, |a, b| a.greater(b)), CHEAP),
            "Minimum" => (zip!(T in REAL, |a, b| a.lesser(b)), CHEAP),
            "SquaredDifference" => {
                (zip!(T in FLOAT | COMPLEX | INDEX, |a, b| a.minus(b).conjugate().times(a.minus(b))), CHEAP)
            }
            "TruncateDiv" if is_float => (zip!(T in FLOAT, |a, b| (a / b).trunc()), DIVISION),
            "Div" | "RealDiv" | "TruncateDiv" => {
                (zip!(T in NUMBER, |a, b| a.over(b)), if is_float { 2 } else { DIVISION })
            }
            "FloorDiv" if is_float => (zip!(T in FLOAT, |a, b| (a / b).floor()), DIVISION),
            "FloorDiv" => (
                zip!(T in INT, |a, b| a.over(b) - T::from(a.over(b).times(b) != a && (a < T::zero()) != (b < T::zero()))),
                DIVISION,
            ),
            "Mod" | "TruncateMod" if is_float => (zip!(T in FLOAT, |a, b| a % b), TRANSCENDENTAL),
            "Mod" | "TruncateMod" => (zip!(T in INT, |a, b| a.checked_rem(b).unwrap_or(0)), DIVISION),
            "FloorMod" if is_float => (zip!(T in FLOAT, |a, b| toward_divisor(a % b, b)), TRANSCENDENTAL),
            "FloorMod" => (zip!(T in INT, |a, b| toward_divisor(a.checked_rem(b).unwrap_or(0), b)), DIVISION),
            "Pow" if is_float => (zip!(T in FLOAT, |a, b| if b == 2.0 { a * a } else { a.powf(b) }), TRANSCENDENTAL),
            "Pow" if is_complex => {
                (zip!(T in COMPLEX, |a, b| if a.is_zero() && b.re > 0.0 { a } else { a.powc(b) }), TRANSCENDENTAL)
            }
            "Pow" => (zip!(T in INT, |a, b| power(a, b as u64)), DIVISION),
            "DivNoNan" => (zip!(T in FLOAT | COMPLEX, |a, b| if b.is_zero() { T::zero() } else { a.over(b) }), 2),
            "MulNoNan" => (zip!(T in FLOAT | COMPLEX, |a, b| if b.is_zero() { T::zero() } else { a * b }), CHEAP),
            "Xdivy" => (zip!(T in FLOAT | COMPLEX, |a, b| if a.is_zero() { a } else { a.over(b) }), 2),
            "Xlogy" => (zip!(T in FLOAT | COMPLEX, |a, b| if a.is_zero() { a } else { a * b.ln() }), TRANSCENDENTAL),
            "Xlog1py" if is_float => {
                (zip!(T in FLOAT, |a, b| if a == 0.0 { a } else { a * b.ln_1p() }), TRANSCENDENTAL)
            }
            "Xlog1py" => (zip!(T in COMPLEX, |a, b| if a.is_zero() { a } else { a * (b + 1.0).ln() }), TRANSCENDENTAL),
            "Atan2" if dtype == DType::F32 => (zip!(T in FLOAT, |a, b| series::atan2(a as f32, b as f32)), DIVISION),
            "Atan2" => (zip!(T in FLOAT, |a, b| a.atan2(b)), TRANSCENDENTAL),
            "NextAfter" => (
                zip!(T in FLOAT, |a, b| if a < b { a.next_up() } else if a > b { a.next_down() } else if a == b { b } else { a + b }),
                4,
            ),
            "Complex" => (zip!(T in FLOAT, |a, b| [a, b]), CHEAP),
            "Igamma" => (zip!(T in FLOAT, |a, b| special::igamma(a.into(), b.into()) as T), TRANSCENDENTAL),
            "Igammac" => (zip!(T in FLOAT, |a, b| special::igammac(a.into(), b.into()) as T), TRANSCENDENTAL),
            "IgammaGradA" => (zip!(T in FLOAT, |a, b| special::igamma_grad_a(a.into(), b.into()) as T), TRANSCENDENTAL),
            "Zeta" => (zip!(T in FLOAT, |a, b| special::zeta(a.into(), b.into()) as T), TRANSCENDENTAL),
            "Polygamma" => (zip!(T in FLOAT, |a, b| special::polygamma(a.into(), b.into()) as T), TRANSCENDENTAL),
            "BitwiseAnd" | "LogicalAnd" => (zip!(T in INT, |a, b| a & b), CHEAP),
            "BitwiseOr" | "LogicalOr" => (zip!(T in INT, |a, b| a | b), CHEAP),
            "BitwiseXor" => (zip!(T in INT, |a, b| a ^ b), CHEAP),
            "LeftShift" => (zip!(T in INT, |a, b| a << b.clamp(0, T::BITS as T - 1)), 2),
            "RightShift" => (zip!(T in INT, |a, b| a >> b.clamp(0, T::BITS as T - 1)), 2),
            "Less" => (zip!(T in REAL, |a, b| u8::from(a < b)), CHEAP),
            "LessEqual" => (zip!(T in REAL, |a, b| u8::from(a <= b)), CHEAP),
            "Greater" => (zip!(T in REAL, |a, b| u8::from(a > b)), CHEAP),
            "GreaterEqual" => (zip!(T in REAL, |a, b| u8::from(a >= b)), CHEAP),
            "Equal" => (zip!(T in NUMBER, |a, b| u8::from(a == b)), CHEAP),
            "NotEqual" => (zip!(T in NUMBER, |a, b| u8::from(a != b)), CHEAP),
            "TanhGrad" => (zip!(T in FLOAT | COMPLEX, |y, dy| dy * (T::one() - y * y)), CHEAP),
            "SigmoidGrad" => (zip!(T in FLOAT | COMPLEX, |y, dy| dy * y * (T::one() - y)), CHEAP),
            "SqrtGrad" => (zip!(T in FLOAT | COMPLEX, |y, dy| (dy * 0.5).over(y.conjugate())), 2),
            "RsqrtGrad" => (zip!(T in FLOAT | COMPLEX, |y, dy| dy * y.conjugate() * (y * y).conjugate() * -0.5), CHEAP),
            "ReciprocalGrad" | "InvGrad" => (zip!(T in FLOAT | COMPLEX, |y, dy| -dy * (y * y).conjugate()), CHEAP),
            _ => return Err(error!(Internal, "{op} is not a function of two elements")),
        };
        let output = match op {
            "Less" | "LessEqual" | "Greater" | "GreaterEqual" | "Equal" | "NotEqual" => DType::Bool,
            "Complex" if dtype == DType::F32 => DType::C64,
            "Complex" => DType::C128,
            _ => dtype,
        };
        Ok(Self { function, on_words, output, vector: vector_form(op).filter(|_| dtype == DType::F32), work })
    }
}

fn vector_form(op: &str) -> Option<Binary> {
    Some(match op {
        "Add" | "AddV2" => Binary::Add,
        "Sub" => Binary::Sub,
        "Mul" => Binary::Mul,
        "Div" | "RealDiv" => Binary::Div,
        "Maximum" => Binary::Max,
        "Minimum" => Binary::Min,
        "SquaredDifference" => Binary::SquaredDifference,
        "SigmoidGrad" => Binary::SigmoidGrad,
        "TanhGrad" => Binary::TanhGrad,
        _ => return None,
    })
}

/// Moves a truncated remainder to the divisor's side of zero.
#[inline]
fn toward_divisor<T: Real>(remainder: T, divisor: T) -> T {
    let differs = !remainder.is_zero() && (remainder < T::zero()) != (divisor < T::zero());
    if differs { remainder.plus(divisor) } else { remainder }
}

fn power<T: Number>(mut base: T, mut exponent: u64) -> T {
    let mut result = T::one();
    while exponent > 0 {
        result = if exponent % 2 == 1 { result.times(base) } else { result };
        (base, exponent) = (base.times(base), exponent / 2);
    }
    result
}

/// The op with this name on two tensors of any one numeric dtype.
pub(crate) fn combine(context: &Context<'_>, op: &str, mut a: Tensor, mut b: Tensor) -> Result<Tensor> {
    use super::cast::cast;
    let dtype = a.dtype();
    require!(dtype == b.dtype(), "{op} needs operands of one type, but got {dtype} and {}", b.dtype());
    if is_half(dtype) {
        let wide = combine(context, op, cast(context, &a, DType::F32)?, cast(context, &b, DType::F32)?)?;
        return if wide.dtype() == DType::F32 { cast(context, &wide, dtype) } else { Ok(wide) };
    }
    Zip::named(op, dtype)?.apply(context, &mut a, &mut b)
}

#[inline]
fn apply_to_pair(zip: &Zip, context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (a, b) = inputs.split_at_mut(1);
    zip.apply(context, &mut a[0], &mut b[0])
}

fn binary(site: &Site<'_>) -> Made {
    let (op, dtype) = (site.node.op(), site.inputs[0].dtype);
    let made = if dtype == DType::String { on_strings(op) } else { on_numbers(site, op, computed_as(dtype)) };
    if !matches!(op, "Equal" | "NotEqual") || site.attr("incompatible_shape_error")? {
        return made;
    }
    let (inner, if_incompatible) = (made?, op == "NotEqual");
    kernel_with_outputs(move |context, inputs, outputs| match broadcast_shapes(inputs[0].shape(), inputs[1].shape()) {
        Ok(_) => inner.compute(context, inputs, outputs),
        Err(_) => {
            outputs.push(Tensor::scalar(if_incompatible));
            Ok(())
        }
    })
}

fn on_numbers(site: &Site<'_>, op: &str, dtype: DType) -> Made {
    let zip = Zip::named(op, dtype)?;
    require!(zip.output == computed_as(site.outputs[0].dtype), "{op} of {dtype} cannot give {}", site.outputs[0].dtype);
    let checked = |check: fn(&Tensor) -> Result<()>| {
        kernel(move |context, inputs| {
            if !inputs[0].is_empty() {
                check(&inputs[1])?;
            }
            apply_to_pair(&zip, context, inputs)
        })
    };
    let (function, made) = match op {
        "Div" | "RealDiv" | "FloorDiv" | "TruncateDiv" | "FloorMod" | "Mod" | "TruncateMod" if dtype.is_integer() => {
            (Function::Division(zip.on_words), checked(require_divisors))
        }
        "Pow" if dtype.is_integer() && !dtype.is_unsigned() => return checked(require_exponents),
        "FloorDiv" | "TruncateDiv" if is_half(site.inputs[0].dtype) => return rounded_half_quotient(op),
        _ => {
            let made = kernel(move |context, inputs| apply_to_pair(&zip, context, inputs));
            (Function::Binary(zip.on_words), halves_as_f32(site, made))
        }
    };
    ScalarForm { function, output: zip.output }.added_to(site, made)
}

fn require_exponents(exponents: &Tensor) -> Result<()> {
    let are_whole = exponents.to_i64s()?.iter().all(|&exponent| exponent >= 0);
    require!(are_whole, "Integers to negative integer powers are not allowed");
    Ok(())
}

/// The quotient is rounded to the half type before it is made whole, which can change it by one.
fn rounded_half_quotient(op: &str) -> Made {
    let op = op.to_owned();
    kernel(move |context, inputs| {
        let quotient = combine(context, "Div", take(&mut inputs[0]), take(&mut inputs[1]))?;
        let wide = super::cast::cast(context, &quotient, DType::F32)?;
        super::cast::cast(context, &combine(context, &op, wide, Tensor::scalar(1f32))?, quotient.dtype())
    })
}

fn on_strings(op: &str) -> Made {
    let wanted = match op {
        "Equal" | "NotEqual" => Some(op == "Equal"),
        "Add" => None,
        _ => return Err(unsupported(DType::String)),
    };
    kernel(move |context, inputs| {
        let shape = broadcast_shapes(inputs[0].shape(), inputs[1].shape())?;
        let expand = |tensor: &Tensor| {
            if tensor.len() == 1 || tensor.shape() == &shape[..] {
                Ok(tensor.clone())
            } else {
                broadcast_to(context, tensor, &shape)
            }
        };
        let (a, b) = (expand(&inputs[0])?, expand(&inputs[1])?);
        let pairs =
            a.as_slice::<Bytes>()?.iter().cycle().zip(b.as_slice::<Bytes>()?.iter().cycle()).take(product(&shape));
        match wanted {
            Some(equal) => {
                // Padding makes empty strings common, and comparing no bytes would still be a call.
                let is_same = |a: &Bytes, b: &Bytes| a.len() == b.len() && (a.is_empty() || a == b);
                Tensor::from_vec(&shape, pairs.map(|(a, b)| is_same(a, b) == equal).collect_fallibly())
            }
            None => Texts::map(context, &shape, pairs, |(a, b), texts| texts.join([a, b].into_iter(), b"")),
        }
    })
}

fn gradient(site: &Site<'_>) -> Made {
    let zip = Zip::named(site.node.op(), computed_as(site.inputs[0].dtype))?;
    let made = kernel(move |context, inputs| {
        require!(
            inputs[0].len() == inputs[1].len(),
            "y is {}, but dy is {}",
            inputs[0].describe(),
            inputs[1].describe()
        );
        inputs[1] = take(&mut inputs[1]).reshaped(inputs[0].shape())?;
        apply_to_pair(&zip, context, inputs)
    });
    halves_as_f32(site, made)
}

fn add_n(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let zip = if dtype == DType::Variant { None } else { Some(Zip::named("Add", computed_as(dtype))?) };
    let made = kernel(move |context, inputs| {
        let mut sum = take(&mut inputs[0]);
        for (index, term) in inputs.iter_mut().enumerate().skip(1) {
            require!(
                term.shape() == sum.shape(),
                "input 0 has shape {:?}, but input {index} has {:?}",
                sum.shape(),
                term.shape()
            );
            sum = match &zip {
                Some(zip) => zip.apply(context, &mut sum, term)?,
                None => list::add_alike(context, &sum, term)?,
            };
        }
        Ok(sum)
    });
    let made = halves_as_f32(site, made);
    match zip.filter(|_| site.inputs.len() > 1) {
        Some(zip) => ScalarForm { function: Function::Binary(zip.on_words), output: dtype }.added_to(site, made),
        None => made,
    }
}

fn approximate_equal(site: &Site<'_>) -> Made {
    let tolerance: f32 = site.attr("tolerance")?;
    let made = kernel(move |_, inputs| {
        require_shape(&inputs[1], inputs[0].shape(), "y")?;
        typed!(inputs[0].dtype(), T in FLOAT => {
            let pairs = inputs[0].as_slice::<T>()?.iter().zip(inputs[1].as_slice::<T>()?);
            Tensor::from_vec(inputs[0].shape(), pairs.map(|(a, b)| (a - b).abs() <= T::from(tolerance)).collect_fallibly())
        })
    });
    halves_as_f32(site, made)
}

fn clip(site: &Site<'_>) -> Made {
    let dtype = computed_as(site.inputs[0].dtype);
    let (at_most, at_least) = (Zip::named("Minimum", dtype)?, Zip::named("Maximum", dtype)?);
    let made = kernel(move |context, inputs| {
        let [x, low, high] = inputs else { return Err(invalid_argument!("expected 3 inputs")) };
        for bound in [&*low, &*high].into_iter().filter(|bound| bound.rank() > 0) {
            require_shape(bound, x.shape(), "a bound that is not a scalar")?;
        }
        at_least.apply(context, &mut at_most.apply(context, x, high)?, low)
    });
    halves_as_f32(site, made)
}

fn betainc(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let shape = inputs.iter().map(Tensor::shape).find(|shape| !shape.is_empty()).unwrap_or_default();
    let values = |index: usize| {
        if inputs[index].rank() > 0 {
            require_shape(&inputs[index], shape, "an argument that is not a scalar")?;
        }
        broadcast_to(context, &inputs[index], shape)?.to_f64s()
    };
    let a = values(0)?;
    let b = values(1)?;
    let mut x = values(2)?;
    for_each_part(context, &mut x, 1, TRANSCENDENTAL, &|first, part| {
        (first..).zip(part).for_each(|(at, x)| *x = special::betainc(a[at], b[at], *x));
    });
    Tensor::from_f64s(inputs[0].dtype(), shape, &x)
}

fn cross(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (a, b) = (&inputs[0], &inputs[1]);
    require_shape(b, a.shape(), "b")?;
    require!(a.shape().last() == Some(&3), "the last dimension must be 3, but the shape is {:?}", a.shape());
    let mut out = context.allocate(a.dtype(), a.shape())?;
    typed!(a.dtype(), T in REAL => {
        let pairs = a.as_slice::<T>()?.as_chunks::<3>().0.iter().zip(b.as_slice::<T>()?.as_chunks::<3>().0);
        for (out, (a, b)) in out.as_mut_slice::<T>()?.as_chunks_mut().0.iter_mut().zip(pairs) {
            *out = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i].times(b[j]).minus(a[j].times(b[i])));
        }
    });
    Ok(out)
}
