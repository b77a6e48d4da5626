//! Feeding and fetching tensors that have no single value in a run: those of loops and of branches. A fetch gives the
//! last value, and a feed stands for every one.

use tfgraph_functions::Body;
use tfgraph_graph_ir::{
    DType, Flow, Frames, Graph, Node, NodeId, Output, PartialShape, Result, invalid_argument, require,
};

use super::Access;
use super::callees::{add_identity, change_function};
use super::names::Site;

/// A tensor within the functions of a node. Its value passes through a variable, which any function can name.
pub(super) struct Tap<'a> {
    /// What the tensor was asked for as.
    pub(super) name: &'a str,
    pub(super) node: &'a str,
    pub(super) port: u32,
    pub(super) access: Access,
}

impl Tap<'_> {
    /// Gives the tensor to feed or fetch in its place. Each way begins with the site of `caller`.
    pub(super) fn attach(&self, graph: &mut Graph, caller: NodeId, ways: &[&[&Site]]) -> Result<Output> {
        let mut dtype = None;
        for way in ways {
            dtype = self.attach_within(graph, caller, way)?;
        }
        let Some(dtype) = dtype else {
            let done = graph.add_unique(Node::new("tap/done", "NoOp"), &[]);
            graph.add_control(caller, done);
            return Ok(done.into());
        };
        let variable = self.add_variable(graph, dtype);
        if self.access == Access::Feed {
            let value = add_placeholder(graph, self.name, dtype);
            let assign = add_assign(graph, variable, value, dtype);
            graph.add_control(assign, caller);
            return Ok(value);
        }
        // Else a run that skips the tensor would give the value of the run before.
        let forget = Node::new("tap/forget", "DestroyResourceOp").with("ignore_lookup_error", true);
        let forget = graph.add_unique(forget, &[variable.into()]);
        graph.add_control(forget, caller);
        let read = add_read(graph, variable, dtype);
        graph.add_control(caller, read);
        Ok(read.into())
    }

    fn attach_within(&self, graph: &mut Graph, caller: NodeId, way: &[&Site]) -> Result<Option<DType>> {
        change_function(graph, caller, way[0].position, |body| {
            let Some(next) = way.get(1) else { return self.attach_in(body) };
            let inner = body.graph.node_named(&next.caller)?;
            body.control_results.push(inner);
            self.attach_within(&mut body.graph, inner, &way[1..])
        })
    }

    /// Gives the tensor's dtype, or none for a node without outputs, which is only run.
    fn attach_in(&self, body: &mut Body) -> Result<Option<DType>> {
        let graph = &mut body.graph;
        let tensor = Output { node: graph.node_named(self.node)?, port: self.port };
        if self.access == Access::Fetch && self.port == 0 && graph.output_count(tensor.node) == Ok(0) {
            body.control_results.push(tensor.node);
            return Ok(None);
        }
        graph.check_output(tensor)?;
        let dtype = graph.output_type(tensor)?.dtype;
        let variable = self.add_variable(graph, dtype);
        if self.access == Access::Feed {
            let read = add_read(graph, variable, dtype);
            graph.redirect_uses(tensor.node, |port| (port == tensor.port).then_some(read.into()));
        } else {
            body.control_results.push(add_assign(graph, variable, tensor, dtype));
        }
        Ok(Some(dtype))
    }

    fn add_variable(&self, graph: &mut Graph, dtype: DType) -> NodeId {
        // The error of reading it without a value quotes this name.
        let name = match self.access {
            Access::Feed => format!("{}, as it is fed", self.name),
            Access::Fetch => format!("{}, which has a value only if its loop or branch runs", self.name),
        };
        let node = Node::new("tap/variable", "VarHandleOp").with("dtype", dtype).with("shape", PartialShape::unknown());
        graph.add_unique(node.with("shared_name", name), &[])
    }
}

fn add_placeholder(graph: &mut Graph, name: &str, dtype: DType) -> Output {
    graph.add_unique(Node::new(name.replace(':', "_"), "Placeholder").with("dtype", dtype), &[]).into()
}

fn add_assign(graph: &mut Graph, variable: NodeId, value: Output, dtype: DType) -> NodeId {
    graph.add_unique(Node::new("tap/assign", "AssignVariableOp").with("dtype", dtype), &[variable.into(), value])
}

fn add_read(graph: &mut Graph, variable: NodeId, dtype: DType) -> NodeId {
    graph.add_unique(Node::new("tap/read", "ReadVariableOp").with("dtype", dtype), &[variable.into()])
}

/// The names of the loops of dataflow control flow that a tensor is in, outermost first.
pub(super) fn loops_around(graph: &Graph, frames: &Frames, tensor: Output) -> Vec<String> {
    let mut path = frames.path(tensor.node);
    if graph[tensor.node].flow() == Some(Flow::Exit) {
        path.pop();
    }
    path.into_iter().map(|frame| frames.name(frame).to_owned()).collect()
}

/// Gives the tensor outside all loops to feed or fetch in place of one within `loops`.
pub(super) fn cross_loops(graph: &mut Graph, tensor: Output, loops: &[String], access: Access) -> Result<Output> {
    let name = graph.output_name(tensor);
    let dtype = graph.output_type(tensor)?.dtype;
    let flow = graph[tensor.node].flow();
    if access == Access::Fetch {
        // Only a Merge may read a NextIteration. An Exit keeps the last value that reached it.
        let last = if flow == Some(Flow::NextIteration) { graph[tensor.node].inputs().first() } else { Some(&tensor) };
        let mut last = *last.ok_or_else(|| invalid_argument!("{} has no input", graph[tensor.node]))?;
        for _ in loops {
            last = graph.add_unique(Node::new("tap/exit", "Exit").with("T", dtype), &[last]).into();
        }
        return Ok(last);
    }

    require!(
        matches!(flow, None | Some(Flow::Switch | Flow::Exit)),
        "{} steers a loop, so it cannot be fed; feed a node that reads it",
        graph[tensor.node]
    );
    let readers: Vec<_> = graph.uses_of(tensor).collect();
    let placeholder = add_placeholder(graph, &name, dtype);
    let mut entered = placeholder;
    for frame in loops {
        let enter = Node::new("tap/enter", "Enter").with("T", dtype).with("frame_name", &**frame);
        entered = graph.add_unique(enter.with("is_constant", true), &[entered]).into();
    }
    // The value must be dead when the tensor is, or the loop would never end.
    let anchor = add_identity(graph, "tap/anchor", tensor);
    let value = add_identity(graph, "tap/value", entered);
    graph.add_control(anchor, value);
    for reader in readers {
        graph.set_input(reader, value.into());
    }
    Ok(placeholder)
}
