//! A picture in Graphviz's DOT language.

use std::collections::HashMap;

use tfgraph_graph_ir::NodeId;

use super::picture::{Picture, name_parts};
use crate::output::one_line;

/// More constants than this would make a node too tall.
const MOST_LISTED_CONSTANTS: usize = 6;

const HEADER: &str = r##"digraph {
graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color="#9aa5b5"]
node [fontname=Helvetica, fontsize=11, shape=box, style="rounded,filled", fillcolor="#eef2f8", color="#55627a"]
edge [fontname=Helvetica, fontsize=9, color="#55627a"]
"##;

/// Text within a label. Graphviz reads backslashes and HTML entities there, and refuses very long strings.
fn escaped(text: &str) -> String {
    const LONGEST: usize = 200;
    let shown = one_line(&text[..text.floor_char_boundary(LONGEST)]) + if text.len() > LONGEST { "..." } else { "" };
    shown.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

/// Scopes with several nodes become clusters, and constants are listed in the nodes that read them.
pub(super) fn write(picture: &Picture) -> String {
    let graph = &picture.graph;
    let drawn = || graph.nodes().filter(|&(id, _)| !picture.is_attached(id));
    let mut nodes: Vec<_> = drawn().map(|(id, node)| (name_parts(node), id)).collect();
    nodes.sort();
    let mut sizes = HashMap::<&[&str], usize>::new();
    for (parts, _) in &nodes {
        (1..parts.len()).for_each(|depth| *sizes.entry(&parts[..depth]).or_default() += 1);
    }

    let (mut out, mut open) = (String::from(HEADER), &[][..]);
    for (parts, id) in &nodes {
        let scopes = &parts[..(1..parts.len()).take_while(|&depth| sizes[&parts[..depth]] > 1).count()];
        let shared = open.iter().zip(scopes).take_while(|(a, b)| a == b).count();
        out += &"}\n".repeat(open.len() - shared);
        for (depth, scope) in scopes.iter().enumerate().skip(shared) {
            out += &format!("subgraph cluster_{}_{depth} {{ label=\"{}\"\n", id.index(), escaped(scope));
        }
        open = scopes;
        out += &format!("n{} [label=\"{}\"]\n", id.index(), label(picture, *id, &parts[scopes.len()..].join("/")));
    }
    out += &"}\n".repeat(open.len());

    for (id, node) in drawn() {
        for &input in node.inputs().iter().filter(|input| !picture.is_attached(input.node)) {
            let port = if input.port == 0 { String::new() } else { format!(":{} ", input.port) };
            out +=
                &format!("n{} -> n{} [label=\" {port}{}\"]\n", input.node.index(), id.index(), picture.type_of(input));
        }
        for control in node.controls().iter().filter(|&&control| !picture.is_attached(control)) {
            out += &format!("n{} -> n{} [style=dashed]\n", control.index(), id.index());
        }
    }
    out + "}\n"
}

fn label(picture: &Picture, id: NodeId, name: &str) -> String {
    let node = &picture.graph[id];
    let mut lines = vec![escaped(name), escaped(node.op())];
    lines.extend(picture.graph.library.named_by(node).iter().map(|function| format!("@{}", escaped(function.name()))));
    let constants: Vec<_> =
        node.inputs().iter().enumerate().filter(|(_, input)| picture.is_attached(input.node)).collect();
    let listed = constants.iter().take(MOST_LISTED_CONSTANTS);
    lines.extend(listed.map(|&(slot, &input)| format!("input {slot}: {}", picture.type_of(input))));
    if constants.len() > MOST_LISTED_CONSTANTS {
        lines.push(format!("and {} more", constants.len() - MOST_LISTED_CONSTANTS));
    }
    lines.join("\\n")
}
