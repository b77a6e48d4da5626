//! Transposes, reshapes and casts that undo or repeat each other.

use tfgraph_graph_ir::{DType, Dim, Node, Tensor};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Target, Value};

const MATRIX_PRODUCTS: &[&str] = &["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"];

pub(crate) const RULES: &[Rule] = &[
    Rule::exact("identity-transpose", "Transpose(x, [0, 1, ...]) => x", &["Transpose"], identity_transpose),
    Rule::exact(
        "merge-transposes",
        "Transpose(Transpose(x, p), q) => Transpose(x, p[q])",
        &["Transpose"],
        merge_transposes,
    ),
    Rule::exact(
        "transpose-to-reshape",
        "In a session, a Transpose that moves only axes of size 1 => Reshape",
        &["Transpose"],
        transpose_to_reshape,
    ),
    Rule::exact(
        "fold-transpose-into-matmul",
        "MatMul(Transpose(a), b) => MatMul(a, b, transpose_a)",
        MATRIX_PRODUCTS,
        transpose_into_product,
    ),
    Rule::exact(
        "unbatch-constant-operand",
        "BatchMatMul(x, constant[1, m, n]) => BatchMatMul(x, constant[m, n])",
        &["BatchMatMulV2", "BatchMatMulV3"],
        unbatch_constant,
    ),
    Rule::exact(
        "merge-reshapes",
        "Reshape, ExpandDims or Squeeze of another => one Reshape, or none",
        &["Reshape", "ExpandDims", "Squeeze"],
        merge_reshapes,
    ),
    Rule::exact(
        "redundant-casts",
        "Cast(x) => x for the same type; Cast(Cast(x)) => Cast(x) if the first loses nothing",
        &["Cast"],
        redundant_cast,
    ),
];

fn identity_transpose(transpose: NodeRef<'_>) -> Result<Patch, Skip> {
    Skip::unless(transpose.permutation()?.is_sorted())?;
    Ok(Patch::forward(transpose.input(0)))
}

fn with_vector(op: &str, x: Value<'_>, vector: Vec<i32>) -> Patch {
    let mut patch = Patch::new();
    let vector = patch.constant(Tensor::vector(vector));
    patch.finish_with(Node::new("", op), [x.into(), vector])
}

fn merge_transposes(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    let inner = outer.input(0).produced_by(&["Transpose"])?;
    let (p, q) = (inner.permutation()?, outer.permutation()?);
    Skip::require(p.len() == q.len(), "the permutations differ in rank")?;
    Ok(with_vector("Transpose", inner.input(0), q.into_iter().map(|axis| p[axis] as i32).collect()))
}

fn transpose_to_reshape(transpose: NodeRef<'_>) -> Result<Patch, Skip> {
    let dims = transpose.input(0).shape().dims().ok_or(Skip::NoMatch)?;
    let keeps_order = transpose.permutation()?.into_iter().filter(|&axis| dims[axis] != Dim::Known(1)).is_sorted();
    Skip::unless(transpose.target() == Target::Session && keeps_order)?;
    Ok(with_vector("Reshape", transpose.input(0), transpose.output(0).reshape_target()?))
}

/// A constant matrix is packed once, and can become a layer.
fn unbatch_constant(product: NodeRef<'_>) -> Result<Patch, Skip> {
    let x = product.input(0);
    let weights = product.input(1).constant()?;
    let (batch, matrix) = weights.shape().split_at(weights.rank().saturating_sub(2));
    Skip::unless(!batch.is_empty() && batch.iter().all(|&size| size == 1))?;
    Skip::require(x.shape().rank() >= Some(weights.rank()), "the constant gives the product its rank")?;
    let mut patch = Patch::new();
    let matrix = patch.constant(weights.clone().reshaped(matrix)?);
    Ok(patch.finish_with(Patch::template(&product), [x.into(), matrix]))
}

/// The flags of a batched product also conjugate, so they stand for a plain transpose only if it is real.
fn transpose_into_product(product: NodeRef<'_>) -> Result<Patch, Skip> {
    let flags = if product.op() == "MatMul" { ["transpose_a", "transpose_b"] } else { ["adj_x", "adj_y"] };
    let slot = product
        .operands()
        .position(|operand| operand.op() == "Transpose" && swaps_last_axes(operand))
        .ok_or(Skip::NoMatch)?;
    let transpose = product.input(slot).produced_by(&["Transpose"])?;
    Skip::require(
        product.op() == "MatMul" || !product.input(slot).dtype().is_complex(),
        "the flag would also conjugate",
    )?;
    let mut operands = [product.input(0), product.input(1)];
    operands[slot] = transpose.input(0);
    Ok(Patch::new()
        .finish_with(Patch::template(&product).with(flags[slot], !product.attr::<bool>(flags[slot])?), operands))
}

fn swaps_last_axes(value: Value<'_>) -> bool {
    value.producer().and_then(NodeRef::permutation).is_ok_and(
        |order| matches!(order[..], [ref batch @ .., a, b] if a == b + 1 && b == batch.len() && batch.is_sorted()),
    )
}

fn merge_reshapes(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    let inner = outer.input(0).produced_by(&["Reshape", "ExpandDims", "Squeeze"])?;
    if inner.input(0).shape().same_as(outer.output(0).shape()) {
        return Ok(Patch::forward(inner.input(0)));
    }
    if outer.op() == "Reshape" {
        // Beside a size of zero, -1 stands for what the input's other sizes leave, which the inner node may change.
        let sizes = outer.input(1).constant().ok().and_then(|sizes| sizes.to_i64s().ok()).unwrap_or_default();
        Skip::require(!(sizes.contains(&-1) && sizes.contains(&0)), "the open size is that of an empty tensor")?;
        return Ok(Patch::new().finish_with(Patch::template(&outer), [inner.input(0), outer.input(1)]));
    }
    outer.input(0).solely_produced_by(&[inner.op()])?;
    Ok(with_vector("Reshape", inner.input(0), outer.output(0).reshape_target()?))
}

fn redundant_cast(outer: NodeRef<'_>) -> Result<Patch, Skip> {
    if outer.input(0).dtype() == outer.output(0).dtype() {
        return Ok(Patch::forward(outer.input(0)));
    }
    let inner = outer.input(0).produced_by(&["Cast"])?;
    let (from, through, to) = (inner.input(0).dtype(), outer.input(0).dtype(), outer.output(0).dtype());
    let widens = from.size() < through.size()
        && (from.is_float() && through.is_float()
            || from.is_integer() && through.is_integer() && (from.is_unsigned() || !through.is_unsigned()));
    let is_plain = |dtype: DType| dtype == DType::Bool || dtype.is_integer() || dtype.is_float();
    Skip::unless(is_plain(to) && is_plain(through) && !outer.attr::<bool>("Truncate")?)?;
    Skip::require(widens || from == DType::Bool, "the first cast may lose something")?;
    Ok(Patch::new().finish_with(Node::new("", "Cast").with("DstT", to), [inner.input(0)]))
}
