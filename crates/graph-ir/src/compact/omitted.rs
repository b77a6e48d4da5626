//! What the compact text form has no place for.

use std::collections::BTreeSet;

use prost::Message;
use tfgraph_proto::{VersionDef, wire};

use crate::Graph;

const DEBUG_INFO: &str = "debug information";
const FULL_TYPES: &str = "full types";
const DESCRIPTIONS: &str = "descriptions";
const GRAPH_VERSIONS_FIELD: u32 = 4;

impl Graph {
    /// In words, the annotations that this graph carries from its file and that its compact text does not show. No run
    /// in tfgraph reads them.
    pub fn omitted_from_compact_text(&self) -> BTreeSet<&'static str> {
        let mut omitted = BTreeSet::new();
        let mut note = |unmodelled: &[u8], known: &[(u32, &'static str)]| {
            for field in wire::fields(unmodelled).flatten() {
                let name = known.iter().find(|(number, _)| *number == field.number);
                omitted.insert(name.map_or("other fields", |(_, name)| name));
            }
        };
        let in_functions = self.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
        for node in self.nodes().map(|(_, node)| node).chain(in_functions) {
            note(&node.unmodelled, &[(6, DEBUG_INFO), (7, FULL_TYPES)]);
        }
        for function in self.library.functions() {
            let signature = &function.signature;
            note(&function.unmodelled, &[(8, "the aliasing of resource arguments")]);
            note(&signature.unmodelled, &[(5, DESCRIPTIONS), (6, DESCRIPTIONS)]);
            for arg in signature.inputs.iter().chain(&signature.outputs) {
                note(
                    &arg.unmodelled,
                    &[(2, DESCRIPTIONS), (7, "the shapes behind resource arguments"), (17, FULL_TYPES)],
                );
            }
        }
        note(&self.library.unmodelled, &[(3, "gradients registered for Python")]);
        let shown = VersionDef { producer: self.producer_version, ..VersionDef::default() };
        for field in wire::fields(&self.unmodelled).flatten().filter(|field| !field.payload.is_empty()) {
            if field.number != GRAPH_VERSIONS_FIELD || VersionDef::decode(field.payload).as_ref() != Ok(&shown) {
                note(field.raw, &[(GRAPH_VERSIONS_FIELD, "the consumer version"), (5, DEBUG_INFO)]);
            }
        }
        omitted
    }
}
