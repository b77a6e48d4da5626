//! Treating the variables that a plan only reads as constants.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use hashbrown::HashSet;
use tfgraph_functions::{Body, HandleFlows};
use tfgraph_graph_ir::{DType, Graph, Node, NodeId, Object, PartialShape, Result};
use tfgraph_kernels::{Context, Environment, Holder, Serial, Site, Variable, make_kernel};

/// Tells apart the variables of a session, which live as long as it does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VariableId(usize);

impl VariableId {
    pub(crate) fn of(variable: &Variable) -> Self {
        Self(std::ptr::from_ref(variable).addr())
    }
}

/// A variable, and its version at some time.
pub(crate) struct Watched {
    variable: Arc<Variable>,
    version: u64,
}

impl Watched {
    pub(crate) fn new(variable: Arc<Variable>) -> Self {
        Self { version: variable.version(), variable }
    }

    pub(crate) fn id(&self) -> VariableId {
        VariableId::of(&self.variable)
    }

    pub(crate) fn is_current(&self) -> bool {
        self.variable.version() == self.version
    }

    pub(crate) fn renew(&mut self) {
        self.version = self.variable.version();
    }
}

/// What a plan takes for granted of the variables.
#[derive(Default)]
pub(crate) struct Assumptions {
    /// It holds their values.
    pub(crate) frozen: Vec<Watched>,
    pub(crate) declared: Vec<Declared>,
    /// They held when the session had seen this many writes, as they do before the first.
    checked_at: AtomicU64,
}

impl Assumptions {
    pub(crate) fn hold(&self, environment: &Environment) -> bool {
        let writes = environment.variable_writes();
        if self.checked_at.load(Ordering::Relaxed) == writes {
            return true;
        }
        let hold = self.frozen.iter().all(Watched::is_current) && self.declared.iter().all(Declared::holds);
        if hold {
            self.checked_at.store(writes, Ordering::Relaxed);
        }
        hold
    }

    pub(crate) fn freezes(&self, variable: VariableId) -> bool {
        self.frozen.iter().any(|watched| watched.id() == variable)
    }
}

/// A variable whose declared shape a plan relies on. Another plan's assignment may give it any other.
pub(crate) struct Declared {
    variable: Arc<Variable>,
    shape: PartialShape,
}

impl Declared {
    fn holds(&self) -> bool {
        self.variable.get().is_none_or(|value| self.shape.admits(value.shape()))
    }
}

/// Drops the declared shapes that the variables' values contradict, and lists the others.
pub(crate) fn check_declared_shapes(graph: &mut Graph, environment: &Environment) -> Result<Vec<Declared>> {
    let nodes: Vec<NodeId> = graph.nodes().filter(|(_, node)| node.is_variable()).map(|(id, _)| id).collect();
    let mut holding = Vec::new();
    for id in nodes {
        let Some(variable) = variable_of(&graph[id], environment)? else { continue };
        let declared = Declared { variable, shape: graph[id].attr("shape")? };
        if declared.holds() {
            holding.push(declared);
        } else {
            graph.attrs_mut(id).set("shape", PartialShape::unknown());
        }
    }
    Ok(holding)
}

/// The session's variable that a node stands for.
pub(crate) fn variable_of(node: &Node, environment: &Environment) -> Result<Option<Arc<Variable>>> {
    let (context, mut outputs) = (Context::new(environment, &Serial), Vec::new());
    make_kernel(&Site::new(node, context, Vec::new())?)?.compute(&context, &mut [], &mut outputs)?;
    Ok(outputs.first().and_then(|handle| handle.item::<Object>().ok()?.downcast().ok()))
}

/// The variable nodes of a body that it never writes through, nor through any other node of the same variable.
pub(crate) fn read_only_variables(body: &Body, environment: &Environment) -> Result<Vec<(NodeId, Arc<Variable>)>> {
    let graph = &body.graph;
    let nodes: Vec<NodeId> = graph.nodes().filter(|(_, node)| node.is_variable()).map(|(id, _)| id).collect();
    // A handle from elsewhere could be any variable's.
    let has_other_handles = || {
        let functions = graph.library.reachable_from(graph.nodes().map(|(_, node)| node));
        functions.iter().flat_map(|function| &function.body).any(|item| item.node.is_variable())
            || body.args.iter().any(|&id| graph.dtype(id.into()) == Some(DType::Resource))
    };
    if nodes.is_empty() || has_other_handles() {
        return Ok(Vec::new());
    }

    let mut flows = HandleFlows::new(graph);
    let mut found = Vec::new();
    let mut written = HashSet::new();
    for id in nodes {
        let Some(variable) = variable_of(&graph[id], environment)? else { continue };
        if !flows.is_only_read(graph, id) {
            written.insert(VariableId::of(&variable));
        }
        if variable.get().is_some_and(|value| graph[id].attr("dtype") == Ok(value.dtype())) {
            found.push((id, variable));
        }
    }
    found.retain(|(_, variable)| !written.contains(&VariableId::of(variable)));
    Ok(found)
}

/// Replaces a variable node by a constant: its value if it is a reference variable, and otherwise a handle to a copy
/// that nobody else can reach. Constant folding then reads through that handle.
pub(crate) fn freeze(
    graph: &mut Graph,
    id: NodeId,
    variable: Arc<Variable>,
    holder: Option<&Weak<dyn Holder>>,
) -> Option<Watched> {
    // The version first, since the value is then at least as new.
    let watched = Watched::new(variable);
    let value = watched.variable.lend(holder).filter(|value| graph[id].attr("dtype") == Ok(value.dtype()))?;
    let is_resource = graph[id].op() == "VarHandleOp";
    let constant = if is_resource { Variable::private_handle(watched.variable.name(), value) } else { value };
    graph.redefine(id, Node::constant("", constant));
    Some(watched)
}

/// Freezes each variable that the body never writes, with no notice of later writes.
pub(crate) fn freeze_read_only(body: &mut Body, environment: &Environment) -> Result<()> {
    for (id, variable) in read_only_variables(body, environment)? {
        freeze(&mut body.graph, id, variable, None);
    }
    Ok(())
}
