//! Functional conditionals whose choice is known.

use tfgraph_graph_ir::{DType, FuncRef, Node, Result, Role, Tensor};
use tfgraph_optimizer_core::{Context, Guards, Item, Stage};

pub(crate) const CONSTANT_BRANCH: Stage =
    Stage::exact("constant-branch", "If(constant), Case(constant) => a call of the branch that is taken");

fn taken_branch<'a>(node: &'a Node, selector: &Tensor) -> Option<&'a FuncRef> {
    if node.role() == Role::If {
        let is_true = if selector.rank() > 0 { !selector.is_empty() } else { selector.to_f64s().ok()?[0] != 0.0 };
        return node.attr(if is_true { "then_branch" } else { "else_branch" }).ok();
    }
    let (branches, index) =
        (node.attr::<Vec<&FuncRef>>("branches").ok()?, selector.to_i64().ok().filter(|_| selector.rank() == 0)?);
    branches.get(index as usize).or(branches.last()).copied()
}

/// Not a rule, since a call may have effects and keeps all its outputs.
pub(crate) fn fold(item: &mut Item, context: &mut Context<'_>) -> Result<()> {
    let is_conditional = |node: &Node| matches!(node.role(), Role::If | Role::Case);
    if !context.is_enabled(&CONSTANT_BRANCH) || !item.graph.nodes().any(|(_, node)| is_conditional(node)) {
        return Ok(());
    }
    let (view, shapes) = item.with_shapes(context.evaluator);
    let decided = view.graph.nodes().filter(|(_, node)| is_conditional(node)).filter_map(|(id, node)| {
        let branch = taken_branch(node, shapes.fact(*node.inputs().first()?).value()?)?;
        let op =
            if node.registered_op()?.signature().is_stateful { "StatefulPartitionedCall" } else { "PartitionedCall" };
        let [takes, gives] = ["Tin", "Tout"].map(|name| node.attr::<Vec<DType>>(name).ok());
        Some((
            id,
            Node::new("", op)
                .on(node.device.clone())
                .with("f", branch.clone())
                .with("Tin", takes?)
                .with("Tout", gives?),
        ))
    });
    for (id, call) in decided.collect::<Vec<_>>() {
        let inputs = item.graph[id].inputs().to_vec();
        let anchor = Guards::plain_anchor(item, inputs[0], id);
        item.graph.redefine(id, call);
        item.graph.set_inputs(id, &inputs[1..]);
        item.graph.add_control(anchor, id);
        context.fired(&CONSTANT_BRANCH, item.graph[id].name());
    }
    Ok(())
}
