//! Turning a restored model into one GraphDef.

use tfgraph_functions::Body;
use tfgraph_graph_ir::{Graph, Node, Result, error, split_tensor_name};
use tfgraph_kernels::{FlushDenormals, KernelEvaluator};
use tfgraph_optimizer::{Item, Options, optimize};

use crate::inlining::allow_inlining;
use crate::saved_model::TABLE_INITIALIZER;
use crate::variables::freeze_read_only;
use crate::{Request, SavedModel};

impl SavedModel {
    /// The part of the graph that `request` needs, optimized, with each variable's present value as a constant. Stock
    /// TensorFlow runs it.
    ///
    /// If it has lookup tables, its node `init_all_tables` fills them and must be run first; asset files are then
    /// read from where they are now. Fails, naming the variable, if one is written or has no value.
    pub fn freeze(&self, request: &Request) -> Result<Graph> {
        let _mode = FlushDenormals::suspended();
        let mut graph = (*self.model().graph).clone();
        request.check(&graph)?;
        let mut targets = request.targets.to_vec();
        let needed = graph.needed_by(request.roots(), |input| request.feeds.contains(&input));
        if graph.nodes().any(|(id, node)| needed[id.index()] && node.op().contains("Table")) {
            for (name, path) in self.asset_feeds()? {
                let asset = graph.output_named(&name)?.node;
                graph.set_inputs(asset, &[]);
                graph.redefine(asset, Node::constant("", path));
            }
            let init = graph
                .find(TABLE_INITIALIZER)
                .map_or_else(|| graph.add(Node::new(TABLE_INITIALIZER, "NoOp"), &[]), Ok)?;
            for name in self.init_ops().into_iter().filter(|&name| name != TABLE_INITIALIZER) {
                graph.add_control(graph.node_named(split_tensor_name(name).0)?, init);
            }
            targets.push(init);
        }
        let feeds = request.feeds.iter().map(|feed| feed.node);
        graph.retain_needed(request.roots().chain(feeds).chain(targets.iter().copied()));

        // A call that stayed would need its variables' handles.
        allow_inlining(&mut graph);
        let mut body = Body::new(graph);
        freeze_read_only(&mut body, self.session().environment())?;
        let mut item = Item::new(body.graph);
        request.feeds.iter().for_each(|&feed| item.feed(feed));
        request.fetches.iter().for_each(|&fetch| item.fetch(fetch));
        targets.into_iter().for_each(|target| item.keep(target));
        let mut options = Options::default();
        options.strict_arithmetic = self.session().has_strict_arithmetic();
        optimize(&mut item, &options, &KernelEvaluator)?;
        check_stateless(&item.graph)?;
        Ok(item.graph.sorted())
    }
}

fn check_stateless(graph: &Graph) -> Result<()> {
    let in_functions = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    for node in graph.nodes().map(|(_, node)| node).chain(in_functions) {
        if node.is_variable() {
            return Err(error!(FailedPrecondition, "cannot freeze {node}: the graph writes it, or it has no value"));
        }
        if node.const_value().is_some_and(|value| value.header().is_ok_and(|(dtype, _)| dtype.is_handle())) {
            return Err(error!(
                Unimplemented,
                "cannot freeze {node}: something needs the variable and not just its value"
            ));
        }
    }
    Ok(())
}
