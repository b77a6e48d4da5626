//! Adding a GraphDef to a graph that may already have nodes.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::{Graph, NodeId, Output, split_tensor_name};
use crate::proto::GraphDef;
use crate::{AttrValue, Name, NodeDef, Result, invalid_argument, require};

/// How [`Graph::import`] names and wires the new nodes. Start from `default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Put before every name, with a `/`.
    pub prefix: String,
    /// The device of nodes that name none.
    pub default_device: Option<Name>,
    /// Whether a name that is taken gets a suffix, and is not an error.
    pub uniquify_names: bool,
    /// Whether a prefix that is in use gets a suffix.
    pub uniquify_prefix: bool,
    /// Tensors of the GraphDef, by node and port, whose readers are to read a tensor of the graph instead.
    pub input_map: Vec<((String, u32), Output)>,
    /// Nodes of the GraphDef whose control users are to wait for a node of the graph instead.
    pub control_map: Vec<(String, NodeId)>,
    /// Nodes of the graph that all new nodes wait for.
    pub control_dependencies: Vec<NodeId>,
    /// Tensors of the GraphDef to look up, by node and port.
    pub return_outputs: Vec<(String, u32)>,
    /// Nodes of the GraphDef to look up.
    pub return_nodes: Vec<String>,
}

/// What [`Graph::import`] was asked to look up.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    /// One for each of [`ImportOptions::return_outputs`].
    pub outputs: Vec<Output>,
    /// One for each of [`ImportOptions::return_nodes`].
    pub nodes: Vec<NodeId>,
    /// The keys of [`ImportOptions::input_map`] that the GraphDef neither has nor reads.
    pub missing_inputs: Vec<(String, u32)>,
}

/// Whether TensorFlow accepts this as the name of a node that a user makes.
pub fn is_valid_node_name(name: &str) -> bool {
    name.split('>').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '/' | '-' | '\\'))
    })
}

impl Graph {
    /// Adds the nodes and functions of a GraphDef, each of which must be known and well formed. On an error, the
    /// graph is as it was.
    pub fn import(&mut self, source: GraphDef, options: &ImportOptions) -> Result<Imported> {
        let (first_new, library, version) = (self.id_bound(), self.library.clone(), source.rest.producer_version);
        let was_empty = self.is_empty();
        let imported = self.add_all(source, options);
        if imported.is_err() {
            self.remove(&self.nodes_since(first_new).map(|(id, _)| id).collect::<Vec<_>>());
            self.library = library;
        } else if was_empty || version < self.producer_version {
            self.producer_version = version;
        }
        imported
    }

    fn add_all(&mut self, source: GraphDef, options: &ImportOptions) -> Result<Imported> {
        Arc::make_mut(&mut self.library).extend(&source.rest.library)?;
        let mut names = Namer::new(self, &source.nodes, options)?;
        let (mut ids, mut pending) =
            (HashMap::with_capacity(source.nodes.len()), Vec::with_capacity(source.nodes.len()));
        for NodeDef { mut node, inputs } in source.nodes {
            let original = node.name.clone();
            require!(is_valid_node_name(&original), "Node {original:?}: Node name contains invalid characters");
            self.signature(&node).map_err(|error| error.at(format_args!("at {node}")))?;
            node.name = names.name(&original);
            node.device = node.device.take().or(options.default_device.clone());
            let id = self.add(node, &[])?;
            require!(ids.insert(original.clone(), id).is_none(), "Node {original:?} is not unique");
            pending.push((id, inputs));
        }

        let tensors: HashMap<(&str, u32), Output> =
            options.input_map.iter().map(|((node, port), to)| ((&**node, *port), *to)).collect();
        let controls: HashMap<&str, NodeId> = options.control_map.iter().map(|(node, to)| (&**node, *to)).collect();
        let find =
            |name: &str| ids.get(name).copied().ok_or_else(|| invalid_argument!("the GraphDef has no node {name:?}"));
        let tensor = |name: &str, port| {
            tensors.get(&(name, port)).map_or_else(|| Ok(Output { node: find(name)?, port }), |&to| Ok(to))
        };
        let mut read = HashSet::new();
        for (id, inputs) in &pending {
            let mut link = |input: &String| {
                if let Some(name) = input.strip_prefix('^') {
                    self.add_control(controls.get(name).map_or_else(|| find(name), |&to| Ok(to))?, *id);
                    return Ok(());
                }
                require!(self[*id].controls().is_empty(), "Control dependencies must come after regular dependencies");
                let (name, port) = split_tensor_name(input);
                self.push_input(*id, tensor(name, port.unwrap_or(0))?);
                if tensors.contains_key(&(name, port.unwrap_or(0))) {
                    read.insert((name.to_owned(), port.unwrap_or(0)));
                }
                Ok(())
            };
            inputs.iter().try_for_each(&mut link).map_err(|error| error.at(format_args!("at {}", self[*id])))?;
        }
        let first_new = pending.first().map(|(id, _)| *id);
        for &(id, _) in &pending {
            if !self[id].predecessors().any(|source| Some(source) >= first_new && !self.is_back_edge(source, id)) {
                options.control_dependencies.iter().for_each(|&before| self.add_control(before, id));
            }
            self.rename_references(id, &ids, &names.prefix);
            self.verify_node(id)?;
        }
        self.topological_order()?;

        let exists =
            |name: &str, port| tensor(name, port).and_then(|output| self.check_output(output).map(|()| output));
        let is_missing = |(name, port): &&(String, u32)| {
            !read.contains(&(name.clone(), *port))
                && find(name).and_then(|node| self.check_output(Output { node, port: *port })).is_err()
        };
        Ok(Imported {
            outputs: options.return_outputs.iter().map(|(name, port)| exists(name, *port)).collect::<Result<_>>()?,
            nodes: options.return_nodes.iter().map(|name| find(name)).collect::<Result<_>>()?,
            missing_inputs: options.input_map.iter().map(|(key, _)| key).filter(is_missing).cloned().collect(),
        })
    }

    /// Colocation groups name nodes, and loop frames must not merge with those of an earlier import.
    fn rename_references(&mut self, id: NodeId, ids: &HashMap<Name, NodeId>, prefix: &str) {
        if let Ok(groups) = self[id].attrs.get("_class").map_or(Ok(Vec::new()), AttrValue::get::<Vec<&str>>) {
            let target = |group: &str| Some(format!("loc:@{}", self[*ids.get(group.strip_prefix("loc:@")?)?].name()));
            let renamed: Vec<String> =
                groups.iter().map(|&group| target(group).unwrap_or_else(|| group.into())).collect();
            if renamed != groups {
                self.attrs_mut(id).set("_class", renamed);
            }
        }
        if let (false, Some(super::Flow::Enter), Ok(frame)) =
            (prefix.is_empty(), self[id].flow(), self[id].attr::<String>("frame_name"))
        {
            self.attrs_mut(id).set("frame_name", format!("{prefix}{frame}"));
        }
    }
}

struct Namer {
    prefix: String,
    /// The graph's names and every scope above them, if names are to be made unique.
    taken: HashSet<String>,
    /// The GraphDef's own names, which a new suffix must avoid.
    incoming: HashSet<Name>,
}

impl Namer {
    fn new(graph: &Graph, nodes: &[NodeDef], options: &ImportOptions) -> Result<Self> {
        let mut namer = Self { prefix: String::new(), taken: HashSet::new(), incoming: HashSet::new() };
        if options.uniquify_names || options.uniquify_prefix {
            for (_, node) in graph.nodes() {
                let ends = node.name().match_indices('/').map(|(end, _)| end).chain([node.name().len()]);
                namer.taken.extend(ends.map(|end| node.name()[..end].to_owned()));
            }
        }
        let prefix = options.prefix.strip_suffix('/').unwrap_or(&options.prefix);
        if !prefix.is_empty() {
            require!(
                is_valid_node_name(prefix),
                "Imported node name prefix {prefix:?} would lead to invalid node names"
            );
            namer.prefix =
                format!("{}/", if options.uniquify_prefix { namer.unique(prefix.into()) } else { prefix.into() });
        }
        if options.uniquify_names {
            namer.incoming = nodes.iter().map(|item| item.node.name().clone()).collect();
        } else {
            namer.taken.clear();
        }
        Ok(namer)
    }

    fn unique(&mut self, name: String) -> String {
        if !self.taken.contains(&name) {
            return name;
        }
        let mut candidates = (1..).map(|suffix| format!("{name}_{suffix}"));
        let free = candidates
            .find(|name| !self.taken.contains(name) && !self.incoming.contains(name.as_str()))
            .unwrap_or_default();
        self.taken.insert(free.clone());
        free
    }

    fn name(&mut self, original: &Name) -> Name {
        if self.prefix.is_empty() && self.taken.is_empty() {
            original.clone()
        } else {
            self.unique(format!("{}{original}", self.prefix)).into()
        }
    }
}
