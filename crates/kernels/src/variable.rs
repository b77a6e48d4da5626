//! Variables, both resource and reference.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard, Weak};

use tfgraph_graph_ir::{DType, Name, Result, Tensor, error};

use crate::Environment;
use crate::support::locked;

/// A tensor that can be assigned. Readers share its memory, so an update in place copies only while one is left.
pub struct Variable {
    name: Name,
    value: RwLock<Option<Tensor>>,
    version: AtomicU64,
    /// Counts the writes to all variables of its session.
    writes: Option<Arc<AtomicU64>>,
    has_holders: AtomicBool,
    holders: Mutex<Vec<Weak<dyn Holder>>>,
}

/// Something that keeps a variable's value as a constant.
pub trait Holder: Send + Sync {
    /// The variable is about to be written. Dropping its value now lets that happen in place.
    fn let_go(&self, variable: &Variable);
}

impl Variable {
    /// A variable with no value yet.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            value: RwLock::new(None),
            version: AtomicU64::new(0),
            writes: None,
            has_holders: AtomicBool::new(false),
            holders: Mutex::default(),
        }
    }

    /// A variable that outlives its run, so that plans may rely on it.
    pub(crate) fn in_session(name: &str, environment: &Environment) -> Self {
        Self { writes: Some(environment.variable_writes.clone()), ..Self::new(name) }
    }

    /// A handle to a variable that has this value, which nothing else can reach.
    #[doc(hidden)]
    pub fn private_handle(name: &str, value: Tensor) -> Tensor {
        Arc::new(Self { value: RwLock::new(Some(value)), ..Self::new(name) }).handle()
    }

    /// Its value as a weight, for a plan to keep. `holder` is told before the next write.
    #[doc(hidden)]
    pub fn lend(&self, holder: Option<&Weak<dyn Holder>>) -> Option<Tensor> {
        if let Some(holder) = holder {
            let mut holders = locked(&self.holders);
            holders.retain(|other| other.strong_count() > 0 && !Weak::ptr_eq(other, holder));
            holders.push(holder.clone());
            self.has_holders.store(true, Ordering::Relaxed);
        }
        let mut slot = self.value.write().unwrap_or_else(PoisonError::into_inner);
        let value = slot.as_mut()?;
        *value = value.to_weight();
        Some(value.to_weight())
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
        if self.has_holders.load(Ordering::Relaxed) && self.has_holders.swap(false, Ordering::Relaxed) {
            let holders = std::mem::take(&mut *locked(&self.holders));
            holders.iter().filter_map(Weak::upgrade).for_each(|holder| holder.let_go(self));
        }
        let mut slot = self.value.write().unwrap_or_else(PoisonError::into_inner);
        self.version.fetch_add(1, Ordering::Release);
        if let Some(writes) = &self.writes {
            writes.fetch_add(1, Ordering::Release);
        }
        if let Some(value) = &mut *slot {
            value.leave_weight();
        }
        slot
    }

    /// A number that changes with every [`write`](Self::write). A value read after it is at least as new.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }
}

impl std::fmt::Debug for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Variable").field("name", &self.name).field("version", &self.version).finish_non_exhaustive()
    }
}
