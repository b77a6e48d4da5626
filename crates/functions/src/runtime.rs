//! The cache of instantiated functions.

use std::iter::successors;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hashbrown::HashMap;
use tfgraph_graph_ir::{AttrValue, Attrs, FuncRef, Graph, Library, Node, Op, Result, error, require, suggestion};

use crate::backprop::{op_gradient, symbolic_gradient};
use crate::purity::Purities;
use crate::{Body, Purity};

pub(crate) const SYMBOLIC_GRADIENT: &str = "SymbolicGradient";

/// The most functions that an attribute may hold, counting those in their attributes. It stops a function that
/// calls itself with ever larger attributes.
const MAX_FUNCS_IN_ATTRS: usize = 64;

/// Each order makes a gradient's body several times larger.
const MAX_GRADIENT_ORDER: usize = 6;

/// What a node calls: by its op's name, as a `PartitionedCall`, or as a `SymbolicGradient`.
pub fn callee(library: &Library, node: &Node) -> Option<FuncRef> {
    match node.op() {
        "PartitionedCall" | "StatefulPartitionedCall" => node.attr::<&FuncRef>("f").ok().cloned(),
        SYMBOLIC_GRADIENT => Some(FuncRef::new(SYMBOLIC_GRADIENT).with("f", node.attrs.get("f")?.clone())),
        _ if node.registered_op().is_some() => None,
        name => Some(FuncRef { name: library.get(name)?.name().clone(), attrs: node.attrs.clone() }),
    }
}

/// Instantiates the functions of a library, each once for each set of attribute values.
pub struct Runtime {
    pub(crate) empty: Graph,
    bodies: Mutex<HashMap<FuncRef, Arc<Body>>>,
    purities: OnceLock<Purities>,
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime").field("functions", &self.library().functions().len()).finish_non_exhaustive()
    }
}

impl Runtime {
    /// A runtime over this graph's library.
    pub fn new(graph: &Graph) -> Self {
        Self { empty: graph.without_nodes(), bodies: Mutex::default(), purities: OnceLock::new() }
    }

    /// The functions.
    pub fn library(&self) -> &Arc<Library> {
        &self.empty.library
    }

    /// Whether the function or op is declared stateful.
    pub fn is_stateful(&self, name: &str) -> bool {
        let signature = self.library().get(name).map(|function| &function.signature);
        signature.or(Op::find(name).map(Op::signature)).is_some_and(|signature| signature.is_stateful)
    }

    /// What running a node can do to state, counting every function that it can reach.
    pub fn purity(&self, node: &Node) -> Purity {
        if node.is_pure() {
            return Purity::Pure;
        }
        self.purities.get_or_init(|| Purities::new(self.library())).of(self.library(), node)
    }

    /// The body of a function. Equal references give the same handle.
    ///
    /// The name `SymbolicGradient`, with an attribute `f`, stands for the gradient of the function or op `f`.
    pub fn instantiate(&self, func: &FuncRef) -> Result<Arc<Body>> {
        let mut budget = MAX_FUNCS_IN_ATTRS;
        require!(fits(&func.attrs, &mut budget), "the attributes of {:?} nest too many functions", func.name);
        if *func.name == *SYMBOLIC_GRADIENT {
            let of = attr_f(func)?;
            let order = successors(Some(func), |func| attr_f(func).ok())
                .filter(|func| *func.name == *SYMBOLIC_GRADIENT)
                .count();
            require!(
                order <= MAX_GRADIENT_ORDER,
                "SymbolicGradient is nested beyond the limit of {MAX_GRADIENT_ORDER}"
            );
            return self.cached(FuncRef::new(SYMBOLIC_GRADIENT).with("f", of.clone()), |_| self.gradient_body(of));
        }
        let function = self.library().get(&func.name).ok_or_else(|| {
            let hint = suggestion(&func.name, self.library().functions().map(|function| &**function.name()));
            error!(NotFound, "Function {} is not defined{hint}.", func.name.escape_debug())
        })?;
        let key = FuncRef { name: func.name.clone(), attrs: function.bind(&func.attrs)? };
        self.cached(key, |key| function.instantiate(&key.attrs, &self.empty).map(Body::of))
    }

    fn cached(&self, key: FuncRef, make: impl FnOnce(&FuncRef) -> Result<Body>) -> Result<Arc<Body>> {
        let bodies = || self.bodies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(body) = bodies().get(&key) {
            return Ok(body.clone());
        }
        // Not under the lock: a gradient instantiates the function that it differentiates.
        let body = Arc::new(make(&key)?);
        Ok(bodies().entry(key).or_insert(body).clone())
    }

    fn gradient_body(&self, of: &FuncRef) -> Result<Body> {
        if let Some(gradient) = self.library().gradient(&of.name) {
            return self
                .instantiate(&FuncRef { name: gradient.clone(), attrs: of.attrs.clone() })
                .map(Arc::unwrap_or_clone);
        }
        match &*of.name {
            "PartitionedCall" | "StatefulPartitionedCall" => self.gradient_body(attr_f(of)?),
            name if name == SYMBOLIC_GRADIENT || self.library().get(name).is_some() => {
                symbolic_gradient(&*self.instantiate(of)?)
            }
            _ => op_gradient(of, &self.empty),
        }
    }
}

fn attr_f(func: &FuncRef) -> Result<&FuncRef> {
    func.attrs.get("f").map_or_else(|| Err(error!(NotFound, "{} lacks attr f", func.name)), AttrValue::get)
}

fn fits(attrs: &Attrs, budget: &mut usize) -> bool {
    let mut funcs = attrs.iter().flat_map(|(_, value)| value.funcs());
    funcs.all(|func| budget.checked_sub(1).map(|left| *budget = left).is_some() && fits(&func.attrs, budget))
}
