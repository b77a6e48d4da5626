//! Ops that a program adds. Nodes refer to their ops for good, so those are process-wide and never removed.

use std::sync::{LazyLock, PoisonError, RwLock};

use hashbrown::HashMap;

use super::{OPS, Op, Properties, Signature};
use crate::{Inference, Result, error, require};

static ADDED: LazyLock<RwLock<HashMap<&'static str, &'static Op>>> = LazyLock::new(RwLock::default);

/// An op that is yet to be [registered](Op::register).
#[derive(Clone, Debug)]
pub struct OpDef {
    signature: Signature,
    properties: Properties,
    shape_fn: Option<fn(&mut Inference<'_>) -> Result<()>>,
}

impl OpDef {
    /// Reads a declaration such as `Scale(x: T) -> (y: T) [T: {f32, f64}, factor: float = 2.0]`. Unless it ends with
    /// `stateful`, the optimizers may fold, merge and drop the op's nodes.
    pub fn parse(declaration: &str) -> Result<Self> {
        Ok(Self { signature: declaration.parse()?, properties: Properties::NONE, shape_fn: None })
    }

    /// Sets the shape function. Without one, nothing is known of the outputs.
    #[must_use]
    pub fn shape(self, shape_fn: fn(&mut Inference<'_>) -> Result<()>) -> Self {
        Self { shape_fn: Some(shape_fn), ..self }
    }

    /// Adds to what the optimizers may assume.
    #[must_use]
    pub fn properties(self, properties: Properties) -> Self {
        Self { properties: self.properties | properties, ..self }
    }
}

impl Op {
    /// Adds an op for the whole process. It must come before the graphs that use it are read or built.
    pub fn register(def: OpDef) -> Result<&'static Self> {
        let name = &*def.signature.name;
        require!(
            name.starts_with(|first: char| first.is_ascii_uppercase()),
            "op {name:?} must start with a capital letter"
        );
        let steers = def.properties.0 & Properties::CONTROL_FLOW.0 != 0;
        require!(!steers, "op {name:?} cannot be control flow, which only the executor runs");
        let mut added = ADDED.write().unwrap_or_else(PoisonError::into_inner);
        if OPS.0.contains_key(name) || added.contains_key(name) {
            return Err(error!(AlreadyExists, "op {name:?} is already registered"));
        }

        let name: &'static str = name.to_owned().leak();
        let op = Self { properties: def.properties, shape_fn: def.shape_fn, ..Self::new(name, "", false) };
        op.signature.get_or_init(|| op.classify(def.signature));
        Ok(added.entry(name).or_insert(Box::leak(Box::new(op))))
    }
}

pub(super) fn find(name: &str) -> Option<&'static Op> {
    ADDED.read().unwrap_or_else(PoisonError::into_inner).get(name).copied()
}

pub(super) fn all() -> Vec<&'static Op> {
    ADDED.read().unwrap_or_else(PoisonError::into_inner).values().copied().collect()
}
