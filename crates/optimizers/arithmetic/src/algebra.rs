//! Identities of one or two elementwise ops.

use tfgraph_graph_ir::DType;
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Target, Value};

use crate::is_common;

const ADDS: &[&str] = &["Add", "AddV2"];
const ADDS_AND_SUB: &[&str] = &["Add", "AddV2", "Sub"];

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "involutions",
        "f(f(x)) => x, for Neg, Conj, LogicalNot and Invert",
        &["Neg", "Conj", "LogicalNot", "Invert"],
        |outer| Ok(Patch::forward(outer.input(0).produced_by(&[outer.op()])?.input(0))),
    ),
    Rule::exact(
        "idempotent-ops",
        "f(f(x)) => f(x), for Abs, Sign, Relu, Relu6 and the roundings",
        &["Abs", "Sign", "Relu", "Relu6", "Floor", "Ceil", "Round", "Rint"],
        idempotent,
    ),
    Rule::exact(
        "even-functions",
        "Abs(-x) => Abs(x); Square(-x), Square(Abs(x)) => Square(x)",
        &["Abs", "Square"],
        even_function,
    ),
    Rule::exact("remove-negation", "a + -b => a - b; -a + b => b - a; a - -b => a + b", ADDS_AND_SUB, remove_negation),
    Rule::rounding("sqrt-div-to-rsqrt-mul", "x / Sqrt(y) => x * Rsqrt(y)", &["Div", "RealDiv"], sqrt_div),
    Rule::rounding(
        "reduce-pow",
        "x ** 2 => Square(x); x ** -1 => Reciprocal(x); in a session, x ** 3 => Square(x) * x",
        &["Pow"],
        reduce_pow,
    ),
    Rule::exact(
        "squared-difference",
        "Square(a - b) => SquaredDifference(a, b), for real floats",
        &["Square"],
        squared_difference,
    ),
    Rule::exact(
        "negated-comparison",
        "!(a < b) => a >= b, for integers; !(a == b) => a != b",
        &["LogicalNot"],
        negated_comparison,
    ),
    Rule::rounding(
        "common-factors",
        "a * c ± b * c => (a ± b) * c, for integers or a finite constant c",
        ADDS_AND_SUB,
        common_factor,
    ),
];

fn is_real_float(value: Value<'_>) -> bool {
    matches!(value.dtype(), DType::F32 | DType::F64)
}

fn idempotent(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(!outer.input(0).dtype().is_complex())?;
    outer.input(0).produced_by(&[outer.op()])?;
    Ok(Patch::forward(outer.input(0)))
}

fn even_function(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    let inner = outer.input(0).produced_by(if outer.op() == "Square" { &["Neg", "Abs"] } else { &["Neg"] })?;
    Ok(Patch::new().finish_with(Patch::template(&outer), [inner.input(0)]))
}

fn binary(op: &str, a: Value<'_>, b: Value<'_>) -> Patch {
    let mut patch = Patch::new();
    let result = patch.op(op, [a, b]);
    patch.finish(result)
}

fn remove_negation(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let (a, b, is_add) = (node.input(0), node.input(1), ADDS.contains(&node.op()));
    Skip::unless(is_common(a.dtype()))?;
    if let Ok(negation) = b.produced_by(&["Neg"]) {
        return Ok(binary(if is_add { "Sub" } else { "AddV2" }, a, negation.input(0)));
    }
    Skip::unless(is_add)?;
    Ok(binary("Sub", b, a.produced_by(&["Neg"])?.input(0)))
}

fn sqrt_div(division: NodeRef<'_>) -> Result<Patch, Skip> {
    let root = division.input(1).solely_produced_by(&["Sqrt"])?;
    Skip::unless(is_real_float(root.input(0)))?;
    let mut patch = Patch::new();
    let reciprocal = patch.op("Rsqrt", [root.input(0)]);
    patch.reuse_name(reciprocal, root);
    let product = patch.op("Mul", [division.input(0).into(), reciprocal]);
    Ok(patch.finish(product))
}

/// Not `x ** 0.5`: for negative infinity that is infinity, and the square root is NaN.
fn reduce_pow(power: NodeRef<'_>) -> Result<Patch, Skip> {
    let (x, exponent, mut patch) = (power.input(0), power.input(1), Patch::new());
    let result = match () {
        () if is_common(x.dtype()) && exponent.is_all(2.0) => patch.op("Square", [x]),
        () if is_real_float(x) && exponent.is_all(-1.0) => patch.op("Reciprocal", [x]),
        () if is_real_float(x) && exponent.is_all(3.0) && power.target() == Target::Session => {
            let square = patch.op("Square", [x]);
            patch.op("Mul", [square, x.into()])
        }
        () => return Err(Skip::NoMatch),
    };
    Skip::require(exponent.broadcasts_into(x), "the exponent may broadcast the base")?;
    Ok(patch.finish(result))
}

fn squared_difference(square: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(is_real_float(square.input(0)))?;
    let difference = square.input(0).solely_produced_by(&["Sub"])?;
    Ok(binary("SquaredDifference", difference.input(0), difference.input(1)))
}

fn negated_comparison(negation: NodeRef<'_>) -> Result<Patch, Skip> {
    const OPPOSITES: [[&str; 2]; 3] = [["Equal", "NotEqual"], ["Less", "GreaterEqual"], ["Greater", "LessEqual"]];
    let comparison = negation.input(0).solely_produced_by(OPPOSITES.as_flattened())?;
    let position = OPPOSITES.as_flattened().iter().position(|&op| op == comparison.op()).ok_or(Skip::NoMatch)?;
    let dtype = comparison.input(0).dtype();
    Skip::unless(is_common(dtype) && comparison.attr("incompatible_shape_error") != Ok(false))?;
    Skip::require(position < 2 || dtype.is_integer(), "both comparisons are false for NaN")?;
    Ok(binary(OPPOSITES.as_flattened()[position ^ 1], comparison.input(0), comparison.input(1)))
}

fn common_factor(sum: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(is_common(sum.input(0).dtype()) && sum.operands().all(|term| term.op() == "Mul"))?;
    let (left, right) = (sum.input(0).solely_produced_by(&["Mul"])?, sum.input(1).solely_produced_by(&["Mul"])?);
    let (factor, a, b) = left.either_order(|factor, a| {
        right.either_order(|same, b| Skip::unless(same == factor).map(|()| (factor, a, b)))
    })?;
    let is_finite =
        || factor.constant().ok()?.to_f64s().ok().map(|values| values.iter().all(|value| value.is_finite()));
    Skip::require(
        factor.dtype().is_integer() || is_finite() == Some(true),
        "an infinite factor would turn NaN into infinity",
    )?;
    let mut patch = Patch::new();
    let total = patch.like(sum, [a, b]);
    let product = patch.op("Mul", [total, factor.into()]);
    Ok(patch.finish(product))
}
