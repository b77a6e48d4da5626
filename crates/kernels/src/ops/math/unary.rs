//! Functions of one element.

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use num_traits::{One, Zero};
use spec_math::cephes64 as cephes;
use tfgraph_compute::Unary;

use super::{series, special};
use crate::scalar::{self, ScalarForm};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sigmoid Floor Ceil Round Rint \
         Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNan IsInf IsFinite \
         Erf Erfc Erfinv Ndtri Lgamma Digamma Dawsn Expint FresnelSin FresnelCos Spence \
         BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK1 BesselK0e BesselK1e BesselY0 BesselY1 \
         Invert PopulationCount LogicalNot Conj Real Imag ComplexAbs Angle",
        unary,
    );
}

pub(super) type MapFn = fn(&[u8], &mut [u8]);

#[inline(always)]
pub(super) fn map_bytes<T: Pod, U: Pod>(x: &[u8], out: &mut [u8], function: impl Fn(T) -> U) {
    cast_slice_mut(out).iter_mut().zip(cast_slice(x)).for_each(|(out, &x)| *out = function(x));
}

/// A function of one element, for one dtype.
#[derive(Clone, Copy)]
pub(crate) struct Map {
    function: Function,
    output: DType,
    /// The cost of an element, in additions.
    work: usize,
}

#[derive(Clone, Copy)]
enum Function {
    Portable(MapFn),
    Vector(Unary),
}

const CHEAP: usize = 1;
const ROUNDING: usize = 4;
const SERIES: usize = 12;
const TRANSCENDENTAL: usize = 60;

/// Threads share an output in whole cache lines.
const BLOCK: usize = 64;

impl Map {
    pub(super) fn new(function: MapFn, output: DType) -> Self {
        Self { function: Function::Portable(function), output, work: 2 }
    }

    /// The function of the op with this name, for any dtype but halves.
    #[allow(clippy::unnecessary_cast, clippy::useless_conversion, reason = "bodies serve several types")]
    pub(crate) fn named(op: &str, dtype: DType) -> Result<Self> {
        if let (DType::F32, Some((op, work))) = (dtype, vector_form(op)) {
            return Ok(Self { function: Function::Vector(op), output: dtype, work });
        }
        macro_rules! map {
            ($t:ident in $($group:ident)|+, |$x:ident| $body:expr) => {
                typed!(dtype, $t in $($group)|+ => (|x, out| map_bytes(x, out, |$x: $t| $body)) as MapFn)
            };
        }
        macro_rules! analytic {
            ($method:ident) => { (map!(T in FLOAT | COMPLEX, |x| x.$method()), TRANSCENDENTAL) };
        }
        macro_rules! through_f64 {
            ($function:expr) => { (map!(T in FLOAT, |x| $function(f64::from(x)) as T), 2 * TRANSCENDENTAL) };
        }
        let (is_float, is_complex) = (dtype.is_float(), dtype.is_complex());
        let (function, work) = match op {
            "Log1p" if dtype == DType::F32 => (series::log1p as MapFn, SERIES),
            "Expm1" if dtype == DType::F32 => (series::expm1 as MapFn, SERIES),
            "Sin" if dtype == DType::F32 => (series::sine::<0> as MapFn, SERIES),
            "Cos" if dtype == DType::F32 => (series::sine::<1> as MapFn, SERIES),
            "Atan" if dtype == DType::F32 => ((|x, out| map_bytes(x, out, |x| series::atan2(x, 1.0))) as MapFn, SERIES),
            "Abs" if is_float => (map!(T in FLOAT, |x| x.abs()), CHEAP),
            "Abs" => (map!(T in SIGNED, |x| x.wrapping_abs()), CHEAP),
            "Neg" if dtype.is_integer() => (map!(T in INT, |x| x.wrapping_neg()), CHEAP),
            "Neg" => (map!(T in FLOAT | COMPLEX, |x| -x), CHEAP),
            "Sign" if is_float => (map!(T in FLOAT, |x| if x == 0.0 { 0.0 } else { x.signum() }), CHEAP),
            "Sign" if is_complex => {
                (map!(T in COMPLEX, |x| if x.is_zero() { x } else { x / x.norm() }), TRANSCENDENTAL)
            }
            "Sign" => (map!(T in SIGNED, |x| x.signum()), CHEAP),
            "Square" => (map!(T in NUMBER, |x| x.times(x)), CHEAP),
            "Reciprocal" | "Inv" => (map!(T in FLOAT | COMPLEX, |x| T::one().over(x)), ROUNDING),
            "Rsqrt" => (map!(T in FLOAT | COMPLEX, |x| T::one().over(x.sqrt())), TRANSCENDENTAL),
            "Sigmoid" => (map!(T in FLOAT | COMPLEX, |x| T::one().over((-x).exp() + 1.0)), TRANSCENDENTAL),
            "Expm1" if is_complex => (
                map!(T in COMPLEX, |z| {
                    T::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), z.re.exp() * z.im.sin())
                }),
                TRANSCENDENTAL,
            ),
            "Log1p" if is_complex => (
                map!(T in COMPLEX, |z| match z.norm_sqr() {
                    square @ ..0.25 => T::new((square + 2.0 * z.re).ln_1p() / 2.0, (z + 1.0).arg()),
                    _ => (z + 1.0).ln(),
                }),
                TRANSCENDENTAL,
            ),
            // Far from the imaginary axis the usual quotient is infinity over infinity.
            "Tanh" if is_complex => (
                map!(T in COMPLEX, |z| if z.re.abs() > 20.0 { z.re.signum().into() } else { z.tanh() }),
                TRANSCENDENTAL,
            ),
            "Expm1" => (map!(T in FLOAT, |x| x.exp_m1()), TRANSCENDENTAL),
            "Log1p" => (map!(T in FLOAT, |x| x.ln_1p()), TRANSCENDENTAL),
            "Asinh" if is_float => through_f64!(libm::asinh),
            "Acosh" if is_float => through_f64!(|x| if x >= 1.0 { libm::acosh(x) } else { f64::NAN }),
            "Atanh" if is_float => through_f64!(libm::atanh),
            "Sqrt" => analytic!(sqrt),
            "Exp" => analytic!(exp),
            "Log" => analytic!(ln),
            "Sin" => analytic!(sin),
            "Cos" => analytic!(cos),
            "Tan" => analytic!(tan),
            "Asin" => analytic!(asin),
            "Acos" => analytic!(acos),
            "Atan" => analytic!(atan),
            "Sinh" => analytic!(sinh),
            "Cosh" => analytic!(cosh),
            "Tanh" => analytic!(tanh),
            "Asinh" => analytic!(asinh),
            "Acosh" => analytic!(acosh),
            "Atanh" => analytic!(atanh),
            "Round" if dtype.is_integer() => ((|x, out| out.copy_from_slice(x)) as MapFn, CHEAP),
            "Round" | "Rint" => (map!(T in FLOAT, |x| nearest_whole(x)), ROUNDING),
            "Floor" => {
                (map!(T in FLOAT, |x| nearest_whole(x) - if nearest_whole(x) > x { 1.0 } else { 0.0 }), ROUNDING)
            }
            "Ceil" => (
                map!(T in FLOAT, |x| (nearest_whole(x) + if nearest_whole(x) < x { 1.0 } else { 0.0 }).copysign(x)),
                ROUNDING,
            ),
            "IsNan" => (map!(T in FLOAT, |x| u8::from(x.is_nan())), CHEAP),
            "IsInf" => (map!(T in FLOAT, |x| u8::from(x.is_infinite())), CHEAP),
            "IsFinite" => (map!(T in FLOAT, |x| u8::from(x.is_finite())), CHEAP),
            "Erf" => through_f64!(libm::erf),
            "Erfc" => through_f64!(libm::erfc),
            "Erfinv" => through_f64!(special::erfinv),
            "Ndtri" => through_f64!(special::ndtri),
            "Lgamma" => through_f64!(libm::lgamma),
            "Digamma" => through_f64!(special::digamma),
            "Expint" => through_f64!(special::expint),
            "Dawsn" => through_f64!(cephes::dawsn),
            "Spence" => through_f64!(cephes::spence),
            "FresnelSin" => through_f64!(|x| cephes::fresnl(x).0),
            "FresnelCos" => through_f64!(|x| cephes::fresnl(x).1),
            "BesselI0" => through_f64!(cephes::i0),
            "BesselI1" => through_f64!(cephes::i1),
            "BesselI0e" => through_f64!(cephes::i0e),
            "BesselI1e" => through_f64!(cephes::i1e),
            "BesselK0" => through_f64!(cephes::k0),
            "BesselK1" => through_f64!(cephes::k1),
            "BesselK0e" => through_f64!(cephes::k0e),
            "BesselK1e" => through_f64!(cephes::k1e),
            "BesselJ0" => through_f64!(libm::j0),
            "BesselJ1" => through_f64!(libm::j1),
            "BesselY0" => through_f64!(libm::y0),
            "BesselY1" => through_f64!(libm::y1),
            "Invert" => (map!(T in INT, |x| !x), CHEAP),
            "PopulationCount" => (map!(T in INT, |x| x.count_ones() as u8), CHEAP),
            "LogicalNot" => ((|x, out| map_bytes(x, out, |x: u8| x ^ 1)) as MapFn, CHEAP),
            "Conj" => (map!(T in COMPLEX, |z| z.conj()), CHEAP),
            "Real" => (map!(T in COMPLEX, |z| z.re), CHEAP),
            "Imag" => (map!(T in COMPLEX, |z| z.im), CHEAP),
            "ComplexAbs" => (map!(T in COMPLEX, |z| z.norm()), TRANSCENDENTAL),
            "Angle" => (map!(T in COMPLEX, |z| z.arg()), TRANSCENDENTAL),
            _ => return Err(error!(Internal, "{op} is not a function of one element")),
        };
        let output = match op {
            "IsNan" | "IsInf" | "IsFinite" => DType::Bool,
            "PopulationCount" => DType::U8,
            "Real" | "Imag" | "ComplexAbs" | "Angle" => {
                if dtype == DType::C64 {
                    DType::F32
                } else {
                    DType::F64
                }
            }
            _ => dtype,
        };
        Ok(Self { function: Function::Portable(function), output, work })
    }

    /// Computes the result, perhaps in the memory of `x`.
    #[inline]
    pub(crate) fn apply(&self, context: &Context<'_>, mut x: Tensor) -> Result<Tensor> {
        match self.function {
            Function::Vector(op) if x.is_unique() => {
                let in_place = |_, part: &mut [f32]| tfgraph_compute::unary_in_place(op, part);
                for_each_part(context, x.as_mut_slice()?, BLOCK, BLOCK * self.work, &in_place);
                Ok(x)
            }
            _ => self.apply_to_copy(context, &x),
        }
    }

    /// As [`apply`](Self::apply), for a scalar of this dtype in the first bytes of a word.
    pub(crate) fn apply_to_word(&self, dtype: DType, x: u64) -> u64 {
        let mut out = 0u64;
        self.run(&bytes_of(&x)[..dtype.size()], &mut bytes_of_mut(&mut out)[..self.output.size()]);
        out
    }

    pub(super) fn scalar_form(self) -> ScalarForm {
        ScalarForm { function: scalar::Function::Unary(self), output: self.output }
    }

    #[inline]
    fn run(&self, x: &[u8], out: &mut [u8]) {
        match self.function {
            Function::Portable(function) => function(x, out),
            Function::Vector(op) => tfgraph_compute::unary(op, cast_slice(x), cast_slice_mut(out)),
        }
    }

    pub(crate) fn apply_to_copy(&self, context: &Context<'_>, x: &Tensor) -> Result<Tensor> {
        let mut out = context.allocate(self.output, x.shape())?;
        let (size, out_size) = (x.dtype().size(), self.output.size());
        for_each_part(context, out.bytes_mut()?, BLOCK * out_size, BLOCK * self.work, &|first, part| {
            self.run(&x.bytes()[first * BLOCK * size..][..(part.len() >> out_size.ilog2()) * size], part);
        });
        Ok(out)
    }
}

fn vector_form(op: &str) -> Option<(Unary, usize)> {
    Some(match op {
        "Abs" => (Unary::Abs, CHEAP),
        "Neg" => (Unary::Neg, CHEAP),
        "Square" => (Unary::Square, CHEAP),
        "Sqrt" => (Unary::Sqrt, 2),
        "Rsqrt" => (Unary::Rsqrt, 3),
        "Reciprocal" | "Inv" => (Unary::Reciprocal, 2),
        "Exp" => (Unary::Exp, 4),
        "Log" => (Unary::Log, 6),
        "Tanh" => (Unary::Tanh, 4),
        "Sigmoid" => (Unary::Sigmoid, 5),
        "Erf" => (Unary::Erf, 5),
        "Erfc" => (Unary::Erfc, 8),
        _ => return None,
    })
}

/// Rounds halves to even. Unlike `round_ties_even`, it vectorizes without SSE4.
#[inline]
pub(super) fn nearest_whole<F: num_traits::Float>(x: F) -> F {
    let least_whole = F::epsilon().recip();
    if x.abs() < least_whole { (x.abs() + least_whole - least_whole).copysign(x) } else { x }
}

fn unary(site: &Site<'_>) -> Made {
    let (op, dtype, declared) = (site.node.op(), site.inputs[0].dtype, site.outputs[0].dtype);
    let map = Map::named(op, computed_as(dtype))?;
    require!(map.output == computed_as(declared), "{op} of {dtype} cannot give {declared}");
    let made = kernel(move |context, inputs| map.apply(context, take(&mut inputs[0])));
    map.scalar_form().added_to(site, halves_as_f32(site, made))
}
