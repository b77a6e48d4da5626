//! Turning a restored model into one GraphDef.

mod handles;
mod tables;
mod weights;

use tfgraph_functions::{Body, allow_inlining};
use tfgraph_graph_ir::{Bytes, DType, Graph, Node, Result, Tensor, error};
use tfgraph_kernels::{FlushDenormals, KernelEvaluator};
use tfgraph_optimizer::{Item, Options, optimize};

use crate::lowering::lower_needed;
use crate::variables::freeze_read_only;
use crate::{Request, RunOptions, SavedModel};

impl SavedModel {
    /// The part of the graph that `request` needs, optimized, with each variable's present value as a constant. Stock
    /// TensorFlow runs it, and it needs no other file.
    ///
    /// If it has lookup tables, its node `init_all_tables` gives them their present entries and must be run first.
    /// Fails, naming the variable, if one is written or has no value.
    pub fn freeze(&self, request: &Request) -> Result<Graph> {
        self.freeze_part((*self.model().graph).clone(), request)
    }

    /// As [`freeze`](Self::freeze), for a graph that was made from the model's and names the same variables.
    #[doc(hidden)]
    pub fn freeze_part(&self, mut graph: Graph, request: &Request) -> Result<Graph> {
        let _mode = FlushDenormals::suspended();
        request.check(&graph)?;
        let mut assets = Vec::new();
        for (name, path) in self.asset_feeds()? {
            if let Some(asset) = graph.output_named(&name).ok().filter(|asset| !request.feeds.contains(asset)) {
                graph.set_inputs(asset.node, &[]);
                graph.redefine(asset.node, Node::constant("", path.clone()));
            }
            assets.push(path);
        }
        graph.retain_needed(request.roots().chain(request.feeds.iter().map(|feed| feed.node)));
        lower_needed(&mut graph)?;

        // A call that stayed would need its variables' handles.
        allow_inlining(&mut graph);
        let mut body = Body::new(graph);
        freeze_read_only(&mut body, self.session().environment())?;
        let mut item = Item::new(body.graph);
        for &feed in &request.feeds {
            item.feed(feed);
        }
        for &fetch in &request.fetches {
            item.fetch(fetch);
        }
        for &target in &request.targets {
            item.keep(target);
        }
        let mut options = Options::default();
        options.strict_arithmetic = self.session().has_strict_arithmetic();
        optimize(&mut item, &options, &KernelEvaluator)?;

        // With the calls inlined, it shows which tables, files and handles the request needs.
        handles::pass_values(&mut item)?;
        tables::embed(&mut item, self.session())?;
        self.embed_files(&mut item, &assets)?;
        item.forget_shapes();
        optimize(&mut item, &options, &KernelEvaluator)?;

        check_stateless(&item.graph)?;
        weights::hold_once(&mut item)?;
        warn_of_paths(&item.graph, &assets);
        Ok(item.graph.sorted())
    }

    /// Replaces each `ReadFile` of an asset by the file's content.
    fn embed_files(&self, item: &mut Item, assets: &[Tensor]) -> Result<()> {
        for id in item.graph.ids() {
            let ("ReadFile", &[name]) = (item.graph[id].op(), item.graph[id].inputs()) else { continue };
            let Some(path) = asset_in(&item.graph[name.node], assets).filter(|_| !item.is_fed(name)) else { continue };

            let mut reader = Graph::new();
            let path = reader.add_unique(Node::constant("path", path.clone()), &[]);
            let read = reader.add_unique(Node::new("read", "ReadFile"), &[path.into()]);
            let request = Request::new([], [read.into()], []);
            let content = self.session().run_once_in(&reader, &request, Vec::new(), &RunOptions::default())?;

            for before in item.graph[name.node].controls().to_vec() {
                item.graph.add_control(before, id);
            }
            item.graph.set_inputs(id, &[]);
            item.graph.redefine(id, Node::constant("", content[0].clone()));
        }
        Ok(())
    }
}

/// The nodes of a graph and of its functions.
fn all_nodes(graph: &Graph) -> impl Iterator<Item = &Node> {
    let in_functions = graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    graph.nodes().map(|(_, node)| node).chain(in_functions)
}

/// The path of an asset, if the node is a constant that holds one.
fn asset_in<'a>(node: &'a Node, assets: &[Tensor]) -> Option<&'a Tensor> {
    node.const_value()?.tensor_within(size_of::<Bytes>()).filter(|value| assets.contains(value))
}

fn warn_of_paths(graph: &Graph, assets: &[Tensor]) {
    for path in all_nodes(graph).filter_map(|node| asset_in(node, assets)) {
        tracing::warn!("the frozen graph still names the asset {path}, which must stay where it is");
    }
}

fn check_stateless(graph: &Graph) -> Result<()> {
    for node in all_nodes(graph) {
        if node.is_variable() {
            return Err(error!(FailedPrecondition, "cannot freeze {node}: the graph writes it, or it has no value"));
        }
        if node.const_value().is_some_and(|value| value.header().is_ok_and(|(dtype, _)| dtype == DType::Resource)) {
            return Err(error!(
                Unimplemented,
                "cannot freeze {node}: something needs the variable and not just its value"
            ));
        }
    }
    Ok(())
}
