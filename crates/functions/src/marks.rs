//! Dropping the requests that keep a call whole, and with it hide its constants and shapes from the optimizers.

use std::sync::Arc;

use tfgraph_graph_ir::{Attrs, Graph};

const MUST_COMPILE: &str = "_XlaMustCompile";
const MARKS: [&str; 3] = ["_noinline", MUST_COMPILE, "_XlaCompile"];

/// TensorFlow marks such functions `_noinline` too, for a compiler that we do not have.
pub fn asks_for_xla(graph: &Graph) -> bool {
    graph.library.functions().any(|function| function.attrs.get(MUST_COMPILE).is_some())
}

/// Removes every mark from the nodes and the functions.
pub fn allow_inlining(graph: &mut Graph) {
    let is_marked = |attrs: &Attrs| MARKS.iter().any(|mark| attrs.get(mark).is_some());
    let strip = |attrs: &mut Attrs| attrs.retain(|name, _| !MARKS.contains(&name));
    graph.ids().into_iter().for_each(|id| strip(graph.attrs_mut(id)));
    for function in graph.library.clone().functions() {
        if is_marked(&function.attrs) || function.body.iter().any(|item| is_marked(&item.node.attrs)) {
            let mut function = (**function).clone();
            strip(&mut function.attrs);
            function.body.iter_mut().for_each(|item| strip(&mut item.node.attrs));
            Arc::make_mut(&mut graph.library).replace(function);
        }
    }
}
