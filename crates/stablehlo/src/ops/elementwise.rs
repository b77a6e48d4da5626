//! Functions of single elements. Where TensorFlow's op leaves a case open or fails, XLA's result is spelled out.

use tfgraph_graph_ir::{Attrs, DType, Output, Result, error, require};

use super::operands;
use crate::build::{Builder, Value};
use crate::module::Operation;

pub(super) const GREATER_OR_EQUAL: i64 = 2;
pub(super) const GREATER: i64 = 3;
pub(super) const LESS: i64 = 5;
pub(super) const TOTAL_ORDER: i64 = 2;
/// By `comparison_direction`.
pub(super) const COMPARISONS: [&str; 6] = ["Equal", "NotEqual", "GreaterEqual", "Greater", "LessEqual", "Less"];

type Lower = fn(&Builder<'_>, &Operation, &[Value]) -> Result<Value>;

pub(super) fn lowering(name: &str) -> Option<Lower> {
    Some(match name {
        "compare" => compare,
        "select" => select,
        "convert" => |b, operation, inputs| Ok(convert(b, &operands::<1>(inputs)?[0], operation.dtype()?)),
        "reduce_precision" => reduce_precision,
        "clamp" => |b, _, inputs| {
            let [low, x, high] = operands(inputs)?;
            apply(b, "minimum", &apply(b, "maximum", x, low)?, high)
        },
        _ if unary(name).is_some() => |b, operation, inputs| {
            let [x] = operands(inputs)?;
            Ok(unary(&operation.name).map_or(x.clone(), |function| b.map(x, |x| function(b, x))))
        },
        _ if binary(name).is_some() => |b, operation, inputs| {
            let [x, y] = operands(inputs)?;
            apply(b, &operation.name, x, y)
        },
        _ => return None,
    })
}

/// The binary operation of this name.
pub(super) fn apply(b: &Builder<'_>, name: &str, x: &Value, y: &Value) -> Result<Value> {
    let function = binary(name).ok_or_else(|| error!(Unimplemented, "{name:?} is no function of two elements"))?;
    let result = b.zip([x, y], |[x, y]| function(b, x, y))?;
    Ok(b.softmax(&result).unwrap_or(result))
}

fn unary(name: &str) -> Option<fn(&Builder<'_>, Output) -> Output> {
    Some(match name {
        "abs" => magnitude,
        "cbrt" => |b, x| b.op("Mul", &[b.op("Sign", &[x]), b.with_number("Pow", b.op("Abs", &[x]), 1.0 / 3.0)]),
        "ceil" => |b, x| b.op("Ceil", &[x]),
        "cosine" => |b, x| b.op("Cos", &[x]),
        "count_leading_zeros" => leading_zeros,
        "exponential" => |b, x| b.op("Exp", &[x]),
        "exponential_minus_one" => |b, x| b.op("Expm1", &[x]),
        "floor" => |b, x| b.op("Floor", &[x]),
        "imag" => |b, x| if b.dtype(x).is_complex() { part(b, "Imag", x) } else { b.op("ZerosLike", &[x]) },
        "is_finite" => |b, x| b.op("IsFinite", &[x]),
        "log" => |b, x| b.op("Log", &[x]),
        "log_plus_one" => |b, x| b.op("Log1p", &[x]),
        "logistic" => |b, x| b.op("Sigmoid", &[x]),
        "negate" => |b, x| b.cast(b.op("Neg", &[b.cast(x, signed(b.dtype(x)))]), b.dtype(x)),
        "not" => |b, x| b.op(if b.dtype(x) == DType::Bool { "LogicalNot" } else { "Invert" }, &[x]),
        "popcnt" => |b, x| b.cast(b.op("PopulationCount", &[x]), b.dtype(x)),
        "real" => |b, x| if b.dtype(x).is_complex() { part(b, "Real", x) } else { x },
        "round_nearest_afz" => round_away_from_zero,
        "round_nearest_even" => |b, x| b.op("Round", &[x]),
        "rsqrt" => |b, x| b.op("Rsqrt", &[x]),
        "sign" => |b, x| b.op("Sign", &[x]),
        "sine" => |b, x| b.op("Sin", &[x]),
        "sqrt" => |b, x| b.op("Sqrt", &[x]),
        "tan" => |b, x| b.op("Tan", &[x]),
        "tanh" => |b, x| b.op("Tanh", &[x]),
        _ => return None,
    })
}

fn binary(name: &str) -> Option<fn(&Builder<'_>, Output, Output) -> Output> {
    Some(match name {
        "add" => |b, x, y| either(b, "LogicalOr", "AddV2", x, y),
        "multiply" => |b, x, y| either(b, "LogicalAnd", "Mul", x, y),
        "maximum" => |b, x, y| either(b, "LogicalOr", "Maximum", x, y),
        "minimum" => |b, x, y| either(b, "LogicalAnd", "Minimum", x, y),
        "and" => |b, x, y| either(b, "LogicalAnd", "BitwiseAnd", x, y),
        "or" => |b, x, y| either(b, "LogicalOr", "BitwiseOr", x, y),
        "xor" => |b, x, y| either(b, "NotEqual", "BitwiseXor", x, y),
        "subtract" => |b, x, y| b.op("Sub", &[x, y]),
        "divide" => divide,
        "remainder" => remainder,
        "power" => |b, x, y| b.op("Pow", &[x, y]),
        "atan2" => |b, x, y| b.op("Atan2", &[x, y]),
        "complex" => |b, x, y| {
            let dtype = if b.dtype(x) == DType::F64 { DType::C128 } else { DType::C64 };
            b.op_with("Complex", &[x, y], Attrs::default().with("Tout", dtype))
        },
        "shift_left" => |b, x, y| shift(b, "LeftShift", x, y, b.dtype(x)),
        "shift_right_logical" => |b, x, y| shift(b, "RightShift", x, y, unsigned(b.dtype(x))),
        "shift_right_arithmetic" => |b, x, y| {
            let dtype = b.dtype(x);
            let distance = b.with_number("Minimum", b.cast(y, unsigned(dtype)), bits(dtype) - 1.0);
            b.cast(b.op("RightShift", &[x, distance].map(|input| b.cast(input, signed(dtype)))), dtype)
        },
        _ => return None,
    })
}

fn either(b: &Builder<'_>, for_bools: &'static str, for_numbers: &'static str, x: Output, y: Output) -> Output {
    b.op(if b.dtype(x) == DType::Bool { for_bools } else { for_numbers }, &[x, y])
}

const INTEGERS: [[DType; 2]; 4] =
    [[DType::I8, DType::U8], [DType::I16, DType::U16], [DType::I32, DType::U32], [DType::I64, DType::U64]];

fn signed(dtype: DType) -> DType {
    INTEGERS.iter().find(|pair| pair.contains(&dtype)).map_or(dtype, |pair| pair[0])
}

fn unsigned(dtype: DType) -> DType {
    INTEGERS.iter().find(|pair| pair.contains(&dtype)).map_or(dtype, |pair| pair[1])
}

fn bits(dtype: DType) -> f64 {
    (8 * dtype.size()) as f64
}

/// The least value of an integer type, and the number after its greatest.
pub(super) fn integer_range(dtype: DType) -> (f64, f64) {
    let count = bits(dtype).exp2();
    if dtype.is_unsigned() { (0.0, count) } else { (-count / 2.0, count / 2.0) }
}

pub(super) fn greatest_integer(b: &Builder<'_>, dtype: DType) -> Output {
    b.op("Invert", &[b.number(dtype, integer_range(dtype).0)])
}

pub(super) fn real_type(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        _ => dtype,
    }
}

fn part(b: &Builder<'_>, op: &'static str, x: Output) -> Output {
    b.op_with(op, &[x], Attrs::default().with("Tout", real_type(b.dtype(x))))
}

pub(super) fn magnitude(b: &Builder<'_>, x: Output) -> Output {
    if b.dtype(x).is_complex() { part(b, "ComplexAbs", x) } else { b.op("Abs", &[x]) }
}

fn round_away_from_zero(b: &Builder<'_>, x: Output) -> Output {
    let size = b.op("Abs", &[x]);
    let whole = b.op("Floor", &[size]);
    let goes_up = b.with_number("GreaterEqual", b.op("Sub", &[size, whole]), 0.5);
    b.op("Mul", &[b.op("Sign", &[x]), b.op("AddV2", &[whole, b.cast(goes_up, b.dtype(x))])])
}

fn leading_zeros(b: &Builder<'_>, x: Output) -> Output {
    let dtype = b.dtype(x);
    let mut smeared = b.cast(x, unsigned(dtype));
    for distance in [1.0, 2.0, 4.0, 8.0, 16.0, 32.0].into_iter().filter(|&distance| distance < bits(dtype)) {
        smeared = b.op("BitwiseOr", &[smeared, b.with_number("RightShift", smeared, distance)]);
    }
    b.cast(b.op("PopulationCount", &[b.op("Invert", &[smeared])]), dtype)
}

/// An integer divided by zero has all bits set.
fn divide(b: &Builder<'_>, x: Output, y: Output) -> Output {
    let dtype = b.dtype(x);
    if !dtype.is_integer() {
        return b.op("RealDiv", &[x, y]);
    }
    if b.known_number(y).is_some_and(|divisor| divisor != 0.0) {
        return b.op("TruncateDiv", &[x, y]);
    }
    let is_zero = b.with_number("Equal", y, 0.0);
    let quotient = b.op("TruncateDiv", &[x, b.select(is_zero, b.number(dtype, 1.0), y)]);
    b.select(is_zero, b.op("Invert", &[b.number(dtype, 0.0)]), quotient)
}

fn remainder(b: &Builder<'_>, x: Output, y: Output) -> Output {
    let dtype = b.dtype(x);
    if dtype.is_integer() {
        return b.op("Sub", &[x, b.op("Mul", &[divide(b, x, y), y])]);
    }
    let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
    b.cast(b.op("Mod", &[b.cast(x, wide), b.cast(y, wide)]), dtype)
}

/// Shifts in `through`. A shift by the whole width or more gives zero.
fn shift(b: &Builder<'_>, op: &'static str, x: Output, y: Output, through: DType) -> Output {
    let dtype = b.dtype(x);
    let shifted = b.cast(b.op(op, &[b.cast(x, through), b.cast(y, through)]), dtype);
    let is_within = b.with_number("Less", b.cast(y, unsigned(dtype)), bits(dtype));
    if b.known_number(is_within) == Some(1.0) { shifted } else { b.select(is_within, shifted, b.number(dtype, 0.0)) }
}

/// An `i32` or `i64` whose order is that of `x`, in which -0 is below 0 and NaNs are beyond the infinities.
pub(super) fn order_key(b: &Builder<'_>, x: Output) -> Output {
    let of_float = |x: Output, key: DType| {
        let raw = b.bitcast(x, key);
        let sign = b.with_number("RightShift", raw, bits(key) - 1.0);
        b.op("BitwiseXor", &[raw, b.op("BitwiseAnd", &[sign, greatest_integer(b, key)])])
    };
    match b.dtype(x) {
        DType::F64 => of_float(x, DType::I64),
        dtype if dtype.is_float() => of_float(b.cast(x, DType::F32), DType::I32),
        DType::U64 => b.op("BitwiseXor", &[b.bitcast(x, DType::I64), b.constant(i64::MIN)]),
        DType::U32 | DType::I64 => b.cast(x, DType::I64),
        _ => b.cast(x, DType::I32),
    }
}

fn compare(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [x, y] = operands(inputs)?;
    let op = COMPARISONS[operation.axis("comparison_direction", COMPARISONS.len())?];
    let is_unordered = x.dtype == DType::Bool && !matches!(op, "Equal" | "NotEqual");
    if is_unordered || operation.int("compare_type")? == TOTAL_ORDER {
        return b.zip([x, y], |inputs| b.op(op, &inputs.map(|input| order_key(b, input))));
    }
    b.binary(op, x, y)
}

fn select(b: &Builder<'_>, _: &Operation, inputs: &[Value]) -> Result<Value> {
    let [condition, yes, no] = operands(inputs)?;
    match b.known_number(condition.tensor) {
        Some(flag) if yes.rank() == no.rank() => Ok(if flag == 0.0 { no } else { yes }.clone()),
        _ => b.zip([condition, yes, no], |inputs| b.op("SelectV2", &inputs)),
    }
}

/// A float that an integer type cannot hold saturates, and NaN becomes zero.
pub(super) fn convert(b: &Builder<'_>, value: &Value, dtype: DType) -> Value {
    if !(value.dtype.is_float() && dtype.is_integer()) {
        return b.map(value, |x| b.cast(x, dtype));
    }
    b.map(value, |x| {
        let x = if value.dtype == DType::F64 { x } else { b.cast(x, DType::F32) };
        let (least, beyond) = integer_range(dtype);
        // False for NaN too.
        let fits = b.with_number("Less", x, beyond);
        let safe = b.select(fits, b.with_number("Maximum", x, least), b.number(b.dtype(x), 0.0));
        b.select(b.with_number("GreaterEqual", x, beyond), greatest_integer(b, dtype), b.cast(safe, dtype))
    })
}

fn reduce_precision(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    let [value] = operands(inputs)?;
    let exponent = operation.int("exponent_bits")?;
    let mantissa = operation.int("mantissa_bits")?;
    require!(exponent >= 1 && mantissa >= 0, "a float cannot have {exponent} and {mantissa} bits");
    if exponent >= 11 && mantissa >= 52 {
        return Ok(value.clone());
    }
    let dropped = 52 - mantissa.min(52);
    let bias = f64::from((1 << (exponent.min(11) - 1)) - 1);

    // Rounds to the nearest even in the bits of an f64, which holds every narrower float.
    Ok(b.map(value, |x| {
        let wide = b.cast(x, DType::F64);
        let mut raw = b.bitcast(wide, DType::I64);
        if dropped > 0 {
            let last_kept = b.op("BitwiseAnd", &[b.op("RightShift", &[raw, b.constant(dropped)]), b.constant(1i64)]);
            let half = b.op("AddV2", &[last_kept, b.constant((1i64 << (dropped - 1)) - 1)]);
            raw = b.op("BitwiseAnd", &[b.op("AddV2", &[raw, half]), b.constant(-1i64 << dropped)]);
        }
        let mut rounded = b.bitcast(raw, DType::F64);
        let size = b.op("Abs", &[rounded]);
        let overflows = b.with_number("GreaterEqual", size, (bias + 1.0).exp2());
        let underflows = b.with_number("Less", size, (1.0 - bias).exp2());
        rounded = b.select(overflows, b.with_number("Mul", rounded, f64::INFINITY), rounded);
        rounded = b.select(underflows, b.number(DType::F64, 0.0), rounded);
        b.select(b.op("IsNan", &[x]), x, b.cast(rounded, value.dtype))
    }))
}
