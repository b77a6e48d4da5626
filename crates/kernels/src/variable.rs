//! Variables, both resource and reference.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use tfgraph_graph_ir::{DType, Name, Result, Tensor, error};

/// A tensor that can be assigned. Readers share its memory, so an update in place copies only while one is left.
pub struct Variable {
    name: Name,
    value: RwLock<Option<Tensor>>,
    version: AtomicU64,
}

impl Variable {
    /// A variable with no value yet.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), value: RwLock::new(None), version: AtomicU64::new(0) }
    }

    /// A handle or reference to it.
    pub fn handle(self: &Arc<Self>) -> Tensor {
        Tensor::handle(DType::Resource, self.clone())
    }

    /// The name that errors call it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its value, if it has one.
    pub fn get(&self) -> Option<Tensor> {
        self.value.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Its value; it is an error to have none.
    pub fn read(&self) -> Result<Tensor> {
        self.get()
            .ok_or_else(|| error!(FailedPrecondition, "variable {:?} is read before it is initialized", self.name))
    }

    /// Locks the value to change it.
    pub fn write(&self) -> RwLockWriteGuard<'_, Option<Tensor>> {
        let guard = self.value.write().unwrap_or_else(PoisonError::into_inner);
        self.version.fetch_add(1, Ordering::Release);
        guard
    }

    /// A number that changes with every [`write`](Self::write). A value read after it is at least as new.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }
}
