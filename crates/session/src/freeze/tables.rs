//! Lookup tables whose entries become constants, wherever they came from: a file, a checkpoint or earlier runs.

use hashbrown::HashSet;
use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Output, Result};
use tfgraph_optimizer::Item;

use crate::saved_model::TABLE_INITIALIZER;
use crate::{Request, RunOptions, Session};

/// Makes `init_all_tables` give each table of the graph the entries that it has in `session`.
pub(super) fn embed(item: &mut Item, session: &Session) -> Result<()> {
    name_tables_of_functions(&mut item.graph);
    let tables: Vec<_> = item.graph.nodes().filter(|(_, node)| is_lasting_table(node)).map(|(id, _)| id).collect();
    if tables.is_empty() {
        return Ok(());
    }
    let initializer = match item.graph.find(TABLE_INITIALIZER) {
        Some(id) => id,
        None => item.graph.add(Node::new(TABLE_INITIALIZER, "NoOp"), &[])?,
    };
    item.keep(initializer);

    let mut filled = HashSet::new();
    for table in tables {
        let Some(entries) = entries(&mut item.graph, table, session)? else { continue };
        let graph = &mut item.graph;
        let op = if graph[table].op().ends_with("V2") { "LookupTableImportV2" } else { "LookupTableImport" };
        let inputs = [table.into(), entries[0], entries[1]];
        let import = graph.with_inferred_attrs(Node::new(format!("{}/import", graph[table].name()), op), &inputs);

        if shared_name(&graph[table]).is_none_or(|name| filled.insert(name)) {
            let import = graph.add_unique(import.clone(), &inputs);
            graph.add_control(import, initializer);
        }
        // The request itself may run an initializer.
        let users: Vec<_> = graph[table].uses().iter().map(|input| input.node).collect();
        for user in users {
            if item.graph[user].op().starts_with("InitializeTableFromTextFile") && has_fixed_file(item, user) {
                item.graph.set_inputs(user, &inputs);
                item.graph.redefine(user, import.clone());
            }
        }
    }
    Ok(())
}

fn is_lasting_table(node: &Node) -> bool {
    node.registered_op().is_some() && node.op().contains("HashTable") && !node.op().starts_with("Anonymous")
}

/// The container and name by which other nodes can reach a table.
fn shared_name(table: &Node) -> Option<[String; 2]> {
    let name = table.attr::<String>("shared_name").ok().filter(|_| !table.is_private_table())?;
    Some([table.attr("container").ok()?, if name.is_empty() { table.name().to_string() } else { name }])
}

fn has_fixed_file(item: &Item, initializer: NodeId) -> bool {
    let name = item.graph[initializer].inputs()[1];
    item.graph[name.node].op() == "Const" && !item.is_fed(name)
}

/// Gives the graph a node for each table that a function reaches by its name.
fn name_tables_of_functions(graph: &mut Graph) {
    let library = graph.library.clone();
    for item in library.functions().flat_map(|function| &function.body) {
        let is_plain_table = is_lasting_table(&item.node) && item.inputs.iter().all(|input| input.starts_with('^'));
        if let Some([_, name]) = shared_name(&item.node).filter(|_| is_plain_table) {
            graph.add_unique(item.node.clone().with("shared_name", name), &[]);
        }
    }
}

/// Constants with a table's keys and values. None if it is empty, since TensorFlow refuses to import that.
fn entries(graph: &mut Graph, table: NodeId, session: &Session) -> Result<Option<[Output; 2]>> {
    let node = &graph[table];
    let name = node.name().clone();
    let export =
        Node::new("export", if node.op().ends_with("V2") { "LookupTableExportV2" } else { "LookupTableExport" })
            .with("Tkeys", node.attr::<DType>("key_dtype")?)
            .with("Tvalues", node.attr::<DType>("value_dtype")?);

    // The table's control inputs are left out: they may need feeds.
    let mut exporter = Graph::new();
    let copy = exporter.add_unique(node.copy_as(name.clone()), &[]);
    for input in node.inputs() {
        let marker = exporter.add_unique(Node::constant("marker", graph[input.node].attr("value")?), &[]);
        exporter.push_input(copy, marker.into());
    }
    let export = exporter.add_unique(export, &[copy.into()]);
    let request = Request::new([], [export.output(0), export.output(1)], []);
    let exported = session.run_once_in(&exporter, &request, Vec::new(), &RunOptions::default())?;

    let mut constant = |role: &str, port: usize| {
        Output::from(graph.add_unique(Node::constant(format!("{name}/{role}"), exported[port].clone()), &[]))
    };
    Ok((!exported[0].is_empty()).then(|| [constant("keys", 0), constant("values", 1)]))
}
