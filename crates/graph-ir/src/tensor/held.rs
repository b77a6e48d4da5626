//! The objects behind handles. A loop can nest them to any depth, so dropping them must not recurse without bound.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};

use super::Object;

const DEEPEST_DROP: usize = 32;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Spares the usual drop from touching `POSTPONED`, which has a destructor to register.
    static HAS_POSTPONED: Cell<bool> = const { Cell::new(false) };
    static POSTPONED: RefCell<Vec<Object>> = const { RefCell::new(Vec::new()) };
}

/// Not nameable outside the crate.
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Held(Vec<Object>);

impl From<Vec<Object>> for Held {
    fn from(objects: Vec<Object>) -> Self {
        Self(objects)
    }
}

impl Deref for Held {
    type Target = Vec<Object>;
    fn deref(&self) -> &Vec<Object> {
        &self.0
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Vec<Object> {
        &mut self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let depth = DEPTH.get();
        if depth == DEEPEST_DROP {
            // This fails only while the thread ends, and then the objects are dropped in place.
            let postponed = POSTPONED.try_with(|objects| objects.borrow_mut().append(&mut self.0));
            return HAS_POSTPONED.set(postponed.is_ok());
        }
        DEPTH.set(depth + 1);
        self.0.clear();
        while depth == 0 && HAS_POSTPONED.replace(false) {
            drop(POSTPONED.take());
        }
        DEPTH.set(depth);
    }
}
