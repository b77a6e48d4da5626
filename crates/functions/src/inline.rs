//! Replacing a call by the body of its function.

use std::sync::Arc;

use tfgraph_graph_ir::{DType, Flow, Graph, Name, Node, NodeId, Output, Result, require};

use crate::{Body, Purity, Runtime, callee};

/// Inlines calls in one graph. The nodes that it adds around a body are named `Func/_0`, `Func/_1` and so on.
///
/// A call starts when all its inputs are ready, is dead if any is, and ends when its effects are done. Where that
/// could show, because the caller has dataflow control flow or the body has effects, the inlined body waits for all
/// its arguments and its outputs wait for its effects.
#[derive(Debug, Default)]
pub struct Inliner {
    names_given: usize,
}

impl Inliner {
    pub(crate) fn next_name(&mut self, graph: &Graph) -> Name {
        loop {
            let name = format!("Func/_{}", self.names_given);
            self.names_given += 1;
            if graph.find(&name).is_none() {
                return name.into();
            }
        }
    }

    /// Inlines every call that the graph has now, but not the calls that this brings in. Says whether it did any.
    ///
    /// A call is left if it or its function is marked `_noinline`, or if it cannot be instantiated or inlined.
    pub fn expand(&mut self, runtime: &Runtime, graph: &mut Graph) -> bool {
        self.expand_keeping(runtime, graph, &[])
    }

    pub(crate) fn expand_keeping(&mut self, runtime: &Runtime, graph: &mut Graph, kept: &[NodeId]) -> bool {
        let has_flow = graph.nodes().any(|(_, node)| node.flow().is_some());
        let mut changed = false;
        for id in graph.ids() {
            if let Some(body) = Self::inlinable(runtime, graph, id) {
                changed |= self.inline(runtime, graph, id, &body, has_flow, kept.contains(&id)).is_ok();
            }
        }
        changed
    }

    /// The body of a node that is a call and may be inlined.
    pub fn inlinable(runtime: &Runtime, graph: &Graph, id: NodeId) -> Option<Arc<Body>> {
        let func = callee(runtime.library(), &graph[id])?;
        let forbids =
            |attrs: &tfgraph_graph_ir::Attrs| attrs.get("_noinline").is_some_and(|value| value.get() == Ok(true));
        let marked = forbids(&graph[id].attrs) || runtime.library().get(&func.name).is_some_and(|f| forbids(&f.attrs));
        let body = if marked { return None } else { runtime.instantiate(&func).ok()? };
        // The body's frames and deadness would leak into the caller's.
        let has_flow = body.graph.nodes().any(|(_, node)| node.flow().is_some_and(|flow| flow != Flow::LoopCond));
        (!has_flow).then_some(body)
    }

    /// Inlines one call, whose `body` came from [`inlinable`](Self::inlinable). Nothing changes if it fails.
    ///
    /// `may_be_dead` says that the call could be in a branch or loop of dataflow control flow. With `keep_name`, a
    /// node with the call's name and outputs remains.
    pub fn inline(
        &mut self,
        runtime: &Runtime,
        graph: &mut Graph,
        call: NodeId,
        body: &Body,
        may_be_dead: bool,
        keep_name: bool,
    ) -> Result<()> {
        let (arg_types, result_types) = (body.arg_types()?, body.result_types()?);
        let given = graph[call].inputs().iter().map(|&input| graph.dtype(input));
        let declared = graph.output_types(call)?.into_iter().map(|port| port.dtype);
        require!(
            given.eq(arg_types.iter().copied().map(Some))
                && declared.eq(result_types.iter().copied())
                && graph[call].uses().iter().all(|&input| (graph.source(input).port as usize) < result_types.len()),
            "{} does not match the signature of its function",
            graph[call]
        );
        let (prefix, device) = (graph[call].name().clone(), graph[call].device.clone());
        let effects = body.effects();
        let purity = body.graph.nodes().map(|(_, node)| runtime.purity(node)).max().unwrap_or(Purity::Pure);
        let mut glue = Glue { inliner: self, graph, device };

        let mut inputs = glue.graph[call].inputs().to_vec();
        let mut waits_for = glue.graph[call].controls().to_vec();
        if may_be_dead || purity > Purity::Pure {
            for (input, &dtype) in inputs.iter_mut().zip(&arg_types) {
                *input = glue.identity(*input, dtype, None);
                waits_for.push(input.node);
            }
        }
        let start = glue.group(&waits_for);

        let mut copies = vec![None; body.graph.id_bound()];
        for ((&arg, input), dtype) in body.args.iter().zip(inputs).zip(arg_types) {
            copies[arg.index()] = Some(glue.identity(input, dtype, start).node);
        }
        let inner: Vec<_> = body.graph.nodes().filter(|(_, node)| !matches!(node.op(), "_Arg" | "_Retval")).collect();
        for &(id, node) in &inner {
            let copy =
                node.copy_as(format!("{prefix}/{}", node.name())).on(node.device.clone().or(glue.device.clone()));
            copies[id.index()] = Some(glue.graph.add_unique(copy, &[]));
        }

        let copy_of = |id: NodeId| copies[id.index()].expect("instantiation lets nothing read a result node");
        let copied = |output: Output| Output { node: copy_of(output.node), port: output.port };
        for &(id, node) in &inner {
            node.inputs().iter().for_each(|&input| glue.graph.push_input(copy_of(id), copied(input)));
            let anchor = start.filter(|_| node.predecessors().next().is_none());
            node.controls()
                .iter()
                .map(|&id| copy_of(id))
                .chain(anchor)
                .for_each(|before| glue.graph.add_control(before, copy_of(id)));
        }

        let effects: Vec<_> = effects.into_iter().map(copy_of).collect();
        let mut results: Vec<_> = (0..result_types.len()).map(|index| copied(body.result(index))).collect();
        let mut done = effects;
        if purity == Purity::Writes {
            // An effect that only one result needs must run for the users of the others too.
            for (result, &dtype) in results.iter_mut().zip(&result_types) {
                *result = glue.identity(*result, dtype, None);
                done.push(result.node);
            }
        }
        let end = glue.group(&done);
        let outputs: Vec<_> =
            results.into_iter().zip(&result_types).map(|(result, &dtype)| glue.identity(result, dtype, end)).collect();
        glue.finish(call, &outputs, result_types, end.or(start), keep_name);
        Ok(())
    }
}

/// Adds the nodes that join a body to its caller.
pub(crate) struct Glue<'a> {
    pub(crate) inliner: &'a mut Inliner,
    pub(crate) graph: &'a mut Graph,
    pub(crate) device: Option<Name>,
}

impl Glue<'_> {
    fn add(&mut self, op: &str, inputs: &[Output], controls: &[NodeId]) -> NodeId {
        let node = Node::new(self.inliner.next_name(self.graph), op).on(self.device.clone());
        let id = self.graph.add_unique(node, inputs);
        controls.iter().for_each(|&control| self.graph.add_control(control, id));
        id
    }

    pub(crate) fn identity(&mut self, input: Output, dtype: DType, after: Option<NodeId>) -> Output {
        let id = self.add("Identity", &[input], after.as_slice());
        self.graph.attrs_mut(id).set("T", dtype);
        id.into()
    }

    /// A `NoOp` that waits for `nodes`, if there are any.
    pub(crate) fn group(&mut self, nodes: &[NodeId]) -> Option<NodeId> {
        (!nodes.is_empty()).then(|| self.add("NoOp", &[], nodes))
    }

    /// Moves the users of `old` to `outputs`. With no outputs, whatever waited for `old` waits for `fallback`.
    pub(crate) fn finish(
        &mut self,
        old: NodeId,
        outputs: &[Output],
        dtypes: Vec<DType>,
        fallback: Option<NodeId>,
        keep_name: bool,
    ) {
        self.graph.redirect_uses(old, |port| outputs.get(port as usize).copied());
        let last: Vec<_> = if outputs.is_empty() {
            Vec::from_iter(fallback)
        } else {
            outputs.iter().map(|output| output.node).collect()
        };
        if keep_name {
            let node = match dtypes[..] {
                [] => Node::new("", "NoOp"),
                [dtype] => Node::new("", "Identity").with("T", dtype),
                _ => Node::new("", "IdentityN").with("T", dtypes),
            };
            self.graph.redefine(old, node.on(self.device.clone()));
            self.graph.set_inputs(old, outputs);
            self.graph.clear_controls(old);
            last.into_iter().filter(|_| outputs.is_empty()).for_each(|before| self.graph.add_control(before, old));
            return;
        }
        if self.graph[old].control_users().len() > 0 {
            let end = self.add("NoOp", &[], &last);
            self.graph.redirect_control_users(old, end);
        }
        self.graph.remove(&[old]);
    }
}
