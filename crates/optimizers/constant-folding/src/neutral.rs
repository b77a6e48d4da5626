//! Arithmetic with a constant that does nothing, or that can join another.

use tfgraph_graph_ir::{DType, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Value, offsets};

const SUMS: &[&str] = &["Add", "AddV2", "Sub"];

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "neutral-elements",
        "x + 0, x - 0, x * 1, x / 1, x ** 1, x && true, x || false => x; x * -1 => -x; if the constant does not broadcast x",
        &[
            "Add",
            "AddV2",
            "BiasAdd",
            "Sub",
            "Mul",
            "Div",
            "RealDiv",
            "FloorDiv",
            "TruncateDiv",
            "Pow",
            "LogicalAnd",
            "LogicalOr",
        ],
        neutral_element,
    ),
    Rule::exact(
        "constant-select",
        "Select(true, a, b) => a, if nothing broadcasts a",
        &["Select", "SelectV2"],
        constant_select,
    ),
    Rule::exact(
        "fold-fills",
        "ZerosLike(x), OnesLike(x) => constant, for a small x of known shape",
        &["ZerosLike", "OnesLike"],
        fold_fill,
    ),
    Rule::rounding(
        "push-down-constants",
        "(x ± a) ± b => x ± (a ± b); (x * a) * b => x * (a * b); unless that overflows, underflows or swallows a term",
        &["Add", "AddV2", "Sub", "Mul"],
        push_down,
    ),
    Rule::rounding("join-constant-terms", "AddN(x, a, b) => AddN(x, a + b)", &["AddN"], join_constant_terms),
];

fn is_common(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I32 | DType::I64)
}

fn neutral_element(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let simplify = |x: Value<'_>, constant: Value<'_>| {
        let neutral = match node.op() {
            "Add" | "AddV2" | "BiasAdd" | "Sub" | "LogicalOr" => 0.0,
            "FloorDiv" | "TruncateDiv" if !x.dtype().is_integer() => return Err(Skip::NoMatch),
            _ => 1.0,
        };
        // Complex products mix the parts, so even a factor of one spreads NaN and infinity.
        Skip::unless(!x.dtype().is_complex() || neutral == 0.0)?;
        let negates = node.op() == "Mul" && is_common(x.dtype()) && constant.is_all(-1.0);
        Skip::unless(negates || constant.is_all(neutral))?;
        let is_checked_bias = node.op() != "BiasAdd"
            || node.attr("data_format") == Ok("NHWC")
                && x.shape().rank() > Some(1)
                && constant.shape().rank() == Some(1)
                && constant.shape().dim(0).same_as(x.shape().dim(-1));
        Skip::require(constant.broadcasts_into(x) && is_checked_bias, "the constant may broadcast the other operand")?;
        let mut patch = Patch::new();
        let result = if negates { patch.op("Neg", [x]) } else { x.into() };
        Ok(patch.finish(result))
    };
    match node.op() {
        "Add" | "AddV2" | "Mul" | "LogicalAnd" | "LogicalOr" => node.either_order(simplify),
        _ => simplify(node.input(0), node.input(1)),
    }
}

fn constant_select(select: NodeRef<'_>) -> Result<Patch, Skip> {
    let condition = select.input(0);
    Skip::unless(condition.is_all(1.0) || condition.is_all(0.0))?;
    let (taken, other) =
        if condition.is_all(1.0) { (select.input(1), select.input(2)) } else { (select.input(2), select.input(1)) };
    let fits = match select.op() {
        "Select" => {
            taken.shape().same_as(other.shape())
                && (condition.shape().rank() == Some(0) || condition.shape().same_as(taken.shape()))
        }
        _ => condition.broadcasts_into(taken) && other.broadcasts_into(taken),
    };
    Skip::require(fits, "another operand may broadcast the chosen one")?;
    Ok(Patch::forward(taken))
}

fn fold_fill(node: NodeRef<'_>) -> Result<Patch, Skip> {
    const MAX_ELEMENTS: i64 = 1 << 14;
    let (x, value) = (node.input(0), if node.op() == "OnesLike" { 1.0 } else { 0.0 });
    let count = x.shape().element_count().known().filter(|&count| count <= MAX_ELEMENTS).ok_or(Skip::NoMatch)?;
    Ok(Patch::fold(Tensor::from_f64s(
        x.dtype(),
        &x.shape().to_shape().ok_or(Skip::NoMatch)?,
        &vec![value; count as usize],
    )?))
}

/// `op` of two constants, unless that is larger than both or has lost a value to overflow or underflow.
fn join(node: NodeRef<'_>, op: &str, a: &Tensor, b: &Tensor) -> Result<Tensor, Skip> {
    let joined = node.compute(op, &[a.clone(), b.clone()])?;
    Skip::require(joined.len() <= a.len().max(b.len()), "the constant would grow")?;
    if joined.dtype().is_float() {
        let values = joined.to_f64s()?;
        Skip::require(values.iter().all(|value| value.is_finite()), "the constant would overflow")?;
        let mask = |tensor: &Tensor| {
            Tensor::from_f64s(
                DType::F64,
                tensor.shape(),
                &tensor.to_f64s()?.iter().map(|&value| f64::from(value != 0.0)).collect::<Vec<_>>(),
            )
        };
        if op == "Mul" && values.contains(&0.0) {
            let nonzero = node.compute("Mul", &[mask(a)?, mask(b)?])?.to_f64s()?;
            Skip::require(
                values.iter().zip(nonzero).all(|(&value, nonzero)| (value != 0.0) == (nonzero != 0.0)),
                "the constant would underflow",
            )?;
        }
    }
    Ok(joined)
}

/// An operand, and whether it is subtracted.
type Signed<T> = (T, bool);

/// The operand that is not constant, and the one that is.
fn split_constant<'a>(node: NodeRef<'a>) -> Result<(Signed<Value<'a>>, Signed<&'a Tensor>), Skip> {
    let (a, b, subtracts) = (node.input(0), node.input(1), node.op() == "Sub");
    match (a.constant(), b.constant()) {
        (Err(_), Ok(constant)) => Ok(((a, false), (constant, subtracts))),
        (Ok(constant), Err(_)) => Ok(((b, subtracts), (constant, false))),
        _ => Err(Skip::NoMatch),
    }
}

fn push_down(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    let ops = if outer.op() == "Mul" { &["Mul"] } else { SUMS };
    Skip::unless(outer.operands().any(|operand| ops.contains(&operand.op())) && is_common(outer.output(0).dtype()))?;
    let ((rest, negates_rest), (b, negates_b)) = split_constant(outer)?;
    let ((x, negates_x), (a, negates_a)) = split_constant(rest.solely_produced_by(ops)?)?;
    let (negates_x, negates_a) = (negates_x != negates_rest, negates_a != negates_rest);
    if outer.op() != "Mul" {
        offsets::require_regroupable(&[a, b])?;
    }
    // The result is ±x ± a ± b, and never -x - a - b.
    let (constant, op) = match (negates_a, negates_b) {
        _ if outer.op() == "Mul" => (join(outer, "Mul", a, b)?, "Mul"),
        (false, false) => (join(outer, "AddV2", a, b)?, "AddV2"),
        (false, true) => (join(outer, "Sub", a, b)?, "AddV2"),
        (true, false) => (join(outer, "Sub", b, a)?, "AddV2"),
        (true, true) => (join(outer, "AddV2", a, b)?, "Sub"),
    };
    let mut patch = Patch::new();
    let constant = patch.constant(constant);
    let result = if negates_x { patch.op("Sub", [constant, x.into()]) } else { patch.op(op, [x.into(), constant]) };
    Ok(patch.finish(result))
}

fn join_constant_terms(sum: NodeRef<'_>) -> Result<Patch, Skip> {
    let constants: Vec<&Tensor> = sum.operands().filter_map(|term| term.constant().ok()).collect();
    let [first, rest @ ..] = &constants[..] else { return Err(Skip::NoMatch) };
    Skip::unless(
        !rest.is_empty() && is_common(first.dtype()) && rest.iter().all(|other| other.shape() == first.shape()),
    )?;
    offsets::require_regroupable(&constants)?;
    let total = rest.iter().try_fold((*first).clone(), |total, term| join(sum, "AddV2", &total, term))?;
    let mut patch = Patch::new();
    let mut terms: Vec<Source> = sum.operands().filter(|term| term.constant().is_err()).map(Into::into).collect();
    terms.push(patch.constant(total));
    Ok(patch.finish_with(Patch::template(&sum), terms))
}
