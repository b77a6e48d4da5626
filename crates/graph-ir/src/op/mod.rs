//! The registry of ops.
//!
//! `stock.txt` holds the signature of every op that TensorFlow ships, one a line; `cargo xtask op-table` writes
//! it. The files in `ops/` add properties and shape functions, and declare the fused ops that exist only inside
//! a session. A signature is parsed when first needed.

mod added;
mod role;
mod signature;

use std::fmt;
use std::ops::BitOr;
use std::sync::{LazyLock, OnceLock};

use hashbrown::HashMap;

pub use self::added::OpDef;
pub use self::role::Role;
pub use self::signature::{Arg, ArgType, AttrDef, PortType, Signature};
use crate::Flow;
use crate::infer::ShapeFn;

/// Facts about an op that passes rely on, beyond its signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties(u16);

impl Properties {
    /// Nothing is promised.
    pub const NONE: Self = Self(0);
    /// One input; each output element depends on the input element at the same place alone.
    pub const UNARY_ELEMENTWISE: Self = Self(1);
    /// Two inputs that broadcast; each output element depends on one element of each.
    pub const BINARY_ELEMENTWISE: Self = Self(1 << 1);
    /// Output 0 holds the elements of input 0 in the same order, perhaps in another shape.
    pub const KEEPS_ORDER: Self = Self(1 << 2);
    /// Switch, Merge, Enter, Exit, NextIteration and their kin, which the executor runs itself.
    pub const CONTROL_FLOW: Self = Self(1 << 3);
    /// Must be treated as stateful although TensorFlow does not declare it so.
    pub(crate) const IMPURE: Self = Self(1 << 4);
    /// Stateful, but changes nothing: it may go if nothing uses its results.
    pub const ONLY_READS: Self = Self(1 << 5);
}

impl BitOr for Properties {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A registered op.
pub struct Op {
    name: &'static str,
    declaration: &'static str,
    signature: OnceLock<Box<(Signature, bool)>>,
    is_stock: bool,
    role: Role,
    pub(crate) flow: Option<Flow>,
    properties: Properties,
    pub(crate) shape_fn: Option<ShapeFn>,
}

static OPS: LazyLock<Registry> = LazyLock::new(|| {
    const STOCK: &str = include_str!("stock.txt");
    let mut registry = Registry(HashMap::with_capacity(2048));
    STOCK.lines().for_each(|line| registry.insert(line, true));
    crate::ops::register(&mut registry);
    registry
});

impl Op {
    fn new(name: &'static str, declaration: &'static str, is_stock: bool) -> Self {
        let (signature, properties) = Default::default();
        Self {
            name,
            declaration,
            signature,
            is_stock,
            role: Role::of(name),
            flow: Flow::of(name).filter(|_| is_stock),
            properties,
            shape_fn: None,
        }
    }

    /// The op with this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        OPS.0.get(name).or_else(|| added::find(name))
    }

    /// Every op, sorted by name.
    pub fn all() -> Vec<&'static Self> {
        let mut ops: Vec<_> = OPS.0.values().chain(added::all()).collect();
        ops.sort_by_key(|op| op.name);
        ops
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    fn parsed(&self) -> &(Signature, bool) {
        self.signature.get_or_init(|| self.classify(self.declaration.parse().expect("a test parses every declaration")))
    }

    /// The signature, and whether the op is pure.
    fn classify(&self, signature: Signature) -> Box<(Signature, bool)> {
        let touches_state = |arg: &Arg| arg.is_ref || arg.dtype == ArgType::Fixed(crate::DType::Resource);
        let is_pure = !signature.is_stateful
            && !self.has(Properties::IMPURE)
            && !signature.inputs.iter().chain(&signature.outputs).any(touches_state);
        Box::new((signature, is_pure))
    }

    /// Its inputs, outputs and attributes.
    pub fn signature(&self) -> &Signature {
        &self.parsed().0
    }

    /// Whether its results follow from its inputs and attributes alone, and it has no other effect.
    pub fn is_pure(&self) -> bool {
        self.parsed().1
    }

    /// The part that it plays in a graph.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whether TensorFlow has it too.
    pub fn is_stock(&self) -> bool {
        self.is_stock
    }

    /// Whether it steers execution, and so has no kernel.
    #[doc(hidden)]
    pub fn is_run_by_executor(&self) -> bool {
        self.has(Properties::CONTROL_FLOW)
            || matches!(self.role, Role::Call | Role::If | Role::Case | Role::While)
            || matches!(self.name, "_Arg" | "_Retval" | "SymbolicGradient")
    }

    /// Whether it is one of the fused ops that exist only inside a session.
    #[doc(hidden)]
    pub fn is_fused(&self) -> bool {
        !self.is_stock && self.name.starts_with('_')
    }

    /// Whether it has any of these properties.
    pub fn has(&self, properties: Properties) -> bool {
        self.properties.0 & properties.0 != 0
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The registry while the families in `ops/` fill it.
pub(crate) struct Registry(HashMap<&'static str, Op>);

impl Registry {
    fn insert(&mut self, declaration: &'static str, is_stock: bool) {
        let name = declaration.split('(').next().unwrap_or_default();
        self.0.insert(name, Op::new(name, declaration, is_stock));
    }

    /// Declares an op of our own, in the syntax of `stock.txt`.
    pub(crate) fn declare(&mut self, declaration: &'static str) {
        self.insert(declaration, false);
    }

    fn each(&mut self, names: &str, mut change: impl FnMut(&mut Op)) {
        for name in names.split_ascii_whitespace() {
            let op = self.0.get_mut(name);
            debug_assert!(op.is_some(), "{name} is not an op");
            op.map(&mut change);
        }
    }

    /// Sets the shape function of the ops in a space-separated list.
    pub(crate) fn shape(&mut self, names: &str, shape_fn: ShapeFn) {
        self.each(names, |op| op.shape_fn = Some(shape_fn));
    }

    /// Adds properties to the ops in a space-separated list.
    pub(crate) fn properties(&mut self, names: &str, properties: Properties) {
        self.each(names, |op| op.properties = op.properties | properties);
    }
}
