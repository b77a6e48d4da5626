//! One elementwise op over a whole tensor, in place of the same op on each of its parts.

use tfgraph_graph_ir::{Op, Properties};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Source, Target};

pub(crate) const RULES: &[Rule] = &[
    Rule::exact(
        "hoist-unary-from-concat",
        "Concat(f(a), f(b)) => f(Concat(a, b))",
        &["Concat", "ConcatV2"],
        from_concat,
    ),
    Rule::exact(
        "hoist-unary-into-split",
        "f(a), f(b) for a, b = Split(x) => Split(f(x))",
        &["Split", "SplitV"],
        into_split,
    ),
];

fn are_one_function(nodes: &[NodeRef<'_>]) -> bool {
    let [first, rest @ ..] = nodes else { return false };
    let attrs = |node: &NodeRef<'_>| {
        node.non_default_attrs()
            .filter(|(name, _)| !name.starts_with('_'))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect::<Vec<_>>()
    };
    !rest.is_empty()
        && first.has(Properties::UNARY_ELEMENTWISE)
        && first.input(0).dtype() == first.output(0).dtype()
        && rest.iter().all(|node| node.op() == first.op() && attrs(node) == attrs(first))
}

fn from_concat(concat: NodeRef<'_>) -> Result<Patch, Skip> {
    let axis_slot = if concat.op() == "Concat" { 0 } else { concat.inputs().len() - 1 };
    let parts = concat.operands().enumerate().filter(|&(slot, _)| slot != axis_slot).map(|(_, part)| part);
    let op = concat.input(usize::from(axis_slot == 0)).op();
    Skip::unless(parts.clone().all(|part| part.op() == op) && Op::find(op).is_some())?;
    let functions = parts.map(|part| part.solely_produced_by(&[op])).collect::<Result<Vec<_>, _>>()?;
    Skip::unless(are_one_function(&functions))?;
    // There it costs nothing, while after the concatenation it would be a pass over memory.
    let is_activation = |function: &NodeRef<'_>| {
        matches!(function.input(0).op(), "BiasAdd" | "Add" | "AddV2" | "Conv2D" | "MatMul" | "FusedBatchNormV3")
    };
    Skip::require(
        concat.target() != Target::Session || !functions.iter().any(is_activation),
        "it can be fused into the layers",
    )?;

    let mut inputs: Vec<Source> = functions.iter().map(|function| function.input(0).into()).collect();
    inputs.insert(axis_slot, concat.input(axis_slot).into());
    let mut patch = Patch::new();
    let joined = patch.like(concat, inputs);
    Ok(patch.finish_with(Patch::template(&functions[0]), [joined]))
}

fn into_split(split: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut functions = Vec::new();
    for port in 0..split.output_count() {
        let [function] = split.output(port).consumers()?[..] else { return Err(Skip::NoMatch) };
        Skip::unless(function.has(Properties::UNARY_ELEMENTWISE))?;
        functions.push(function);
    }
    Skip::unless(are_one_function(&functions))?;
    let (mut patch, value_slot) = (Patch::new(), usize::from(split.op() == "Split"));
    let mut inputs: Vec<Source> = split.operands().map(Into::into).collect();
    inputs[value_slot] = patch.like(functions[0], [inputs[value_slot]]);
    let parts = patch.like(split, inputs);
    functions.iter().for_each(|&function| patch.bypass(function));
    Ok(patch.finish_all((0..functions.len()).map(|port| parts.port(port))))
}
