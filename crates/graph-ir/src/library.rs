//! Functions as data. `tfgraph-functions` inlines, differentiates and caches them.

use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashSet;
use indexmap::IndexMap;

use crate::{Attrs, Name, Node, Op, Result, Signature, error, require};

/// A function: TensorFlow's `FunctionDef`.
///
/// The short way to make one is to parse its compact text form:
///
/// ```
/// let double: tfgraph_graph_ir::Function = "
///     function Double(x: T) -> (y: T) [T: {f32, f64}] {
///       sum = AddV2(x, x) T=$T
///       return y = sum
///     }".parse()?;
/// assert_eq!(double.returns["y"], "sum:z:0");
/// # Ok::<(), tfgraph_graph_ir::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Function {
    /// Its name, arguments, results and attribute parameters.
    pub signature: Signature,
    /// Settings such as `_noinline`.
    pub attrs: Attrs,
    /// Its nodes, in any order.
    pub body: Vec<NodeDef>,
    /// For each result's name, the tensor or list of the body that it is.
    pub returns: IndexMap<Name, String>,
    /// For each control output's name, the node that always runs.
    pub control_returns: IndexMap<Name, Name>,
    /// Attributes of single arguments, by position.
    pub arg_attrs: IndexMap<u32, Attrs>,
    pub(crate) unmodelled: Bytes,
}

/// A node whose edges are still names: in a file, or in a function body.
#[derive(Clone, Debug)]
pub struct NodeDef {
    /// The node; its attributes may be placeholders.
    pub node: Node,
    /// In a graph each is `node`, `node:port` or `^node`; in a function, `argument`, `node:output`,
    /// `node:output:index` or `^node`.
    pub inputs: Vec<String>,
}

impl Function {
    /// A function with no body yet.
    pub fn new(signature: Signature) -> Self {
        Self { signature, ..Self::default() }
    }

    /// Its name.
    pub fn name(&self) -> &Name {
        &self.signature.name
    }
}

/// The functions of a graph, and which function is the gradient of which.
#[derive(Clone, Debug, Default)]
pub struct Library {
    functions: IndexMap<Name, Arc<Function>>,
    gradients: IndexMap<Name, Name>,
    pub(crate) unmodelled: Bytes,
}

impl Library {
    /// The function with this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Function>> {
        self.functions.get(name)
    }

    /// All functions, in the order they were added.
    pub fn functions(&self) -> impl ExactSizeIterator<Item = &Arc<Function>> {
        self.functions.values()
    }

    /// A name that no function has: `stem` and a number.
    #[doc(hidden)]
    pub fn free_name(&self, stem: &str) -> String {
        let mut numbers = self.functions.len()..;
        self.free_name_by(stem, || numbers.next().unwrap_or_default())
    }

    /// As [`free_name`](Self::free_name), for names that must also differ among libraries that are merged later.
    #[doc(hidden)]
    pub fn free_name_by(&self, stem: &str, mut next_number: impl FnMut() -> usize) -> String {
        loop {
            let name = format!("{stem}{}", next_number());
            if self.get(&name).is_none() {
                return name;
            }
        }
    }

    /// Adds a function. Adding the same one again changes nothing; another with its name is an error.
    pub fn add(&mut self, function: impl Into<Arc<Function>>) -> Result<()> {
        let function: Arc<Function> = function.into();
        let name = function.name();
        require!(
            Op::find(name).is_none(),
            "Cannot add function '{name}' because an op with the same name already exists."
        );
        match self.get(name) {
            Some(known) if Arc::ptr_eq(known, &function) || known.same_as(&function) => {}
            Some(_) => {
                let reason = "a different function with the same name already exists";
                return Err(error!(InvalidArgument, "Cannot add function '{name}' because {reason}."));
            }
            None => self.replace(function),
        }
        Ok(())
    }

    /// Adds a function in place of any with its name.
    pub fn replace(&mut self, function: impl Into<Arc<Function>>) {
        let function: Arc<Function> = function.into();
        self.functions.insert(function.name().clone(), function);
    }

    /// Adds all functions and gradients of another library.
    pub fn extend(&mut self, other: &Self) -> Result<()> {
        other.functions().try_for_each(|function| self.add(function.clone()))?;
        other.gradients().try_for_each(|(function, gradient)| self.set_gradient(function.clone(), gradient.clone()))
    }

    /// The function that is registered as the gradient of this one.
    pub fn gradient(&self, function: &str) -> Option<&Name> {
        self.gradients.get(function)
    }

    /// Each function that has a registered gradient, with that gradient.
    pub fn gradients(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.gradients.iter()
    }

    /// Registers a function's gradient; it must not have another.
    pub fn set_gradient(&mut self, function: Name, gradient: Name) -> Result<()> {
        let known = self.gradients.entry(function.clone()).or_insert_with(|| gradient.clone());
        require!(
            *known == gradient,
            "Cannot assign gradient function '{gradient}' to '{function}' because it already has gradient function '{known}'"
        );
        Ok(())
    }

    /// The signature of a node's op, or of the function that it calls directly.
    pub fn signature_of(&self, node: &Node) -> Result<&Signature> {
        match node.registered_op() {
            Some(op) => Ok(op.signature()),
            None => self.get(node.op()).map(|function| &function.signature).ok_or_else(|| {
                let (op, hint) = (node.op().escape_debug(), origin_of_unknown_op(node.op()));
                error!(NotFound, "Op type not registered '{op}': it is no known op or function{hint}")
            }),
        }
    }

    /// The functions that one node calls or names in an attribute.
    pub fn named_by<'a>(&'a self, node: &'a Node) -> Vec<&'a Arc<Function>> {
        let direct = if node.registered_op().is_none() { self.get(node.op()) } else { None };
        let mut named = Vec::from_iter(direct);
        let (mut attrs, mut pending) = (Some(&node.attrs), Vec::new());
        while let Some(current) = attrs {
            for func in current.iter().flat_map(|(_, value)| value.funcs()) {
                named.extend(self.get(&func.name));
                pending.push(&func.attrs);
            }
            attrs = pending.pop();
        }
        named
    }

    /// The functions that these nodes can reach, through calls, attributes and registered gradients.
    pub fn reachable_from<'a>(&'a self, nodes: impl IntoIterator<Item = &'a Node>) -> Vec<&'a Arc<Function>> {
        self.closure(nodes.into_iter().flat_map(|node| self.named_by(node)).collect())
    }

    /// These functions and all that they can reach.
    pub fn closure<'a>(&'a self, mut pending: Vec<&'a Arc<Function>>) -> Vec<&'a Arc<Function>> {
        let (mut seen, mut reached) = (HashSet::new(), Vec::new());
        while let Some(function) = pending.pop() {
            if seen.insert(function.name()) {
                reached.push(function);
                pending.extend(function.body.iter().flat_map(|item| self.named_by(&item.node)));
                pending.extend(self.gradient(function.name()).and_then(|gradient| self.get(gradient)));
            }
        }
        reached
    }

    /// A library of just these functions, with their registered gradients.
    #[must_use]
    pub fn subset(&self, functions: Vec<&Arc<Function>>) -> Self {
        let gradients = functions
            .iter()
            .filter_map(|function| Some((function.name().clone(), self.gradient(function.name())?.clone())));
        let gradients = gradients.collect();
        let functions = functions.into_iter().map(|function| (function.name().clone(), function.clone())).collect();
        Self { functions, gradients, unmodelled: Bytes::new() }
    }

    /// Keeps the functions that `keep` accepts, and drops the gradient entries of the others.
    pub fn retain(&mut self, keep: impl Fn(&Name) -> bool) {
        self.gradients.retain(|function, _| keep(function) || !self.functions.contains_key(function));
        self.functions.retain(|name, _| keep(name));
    }
}

/// What to add to a message about an op that is not registered, if its name tells where it is from.
pub fn origin_of_unknown_op(op: &str) -> &'static str {
    if op.starts_with("SimpleML") {
        "; this is a TensorFlow Decision Forests model, whose ops are a C++ library that tfgraph cannot load"
    } else {
        ""
    }
}
