//! The elements of a string tensor.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytes::Bytes;

use super::{BufferPool, Reservation};
use crate::Result;

/// Not nameable outside the crate.
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Strings {
    values: Vec<Bytes>,
    /// Stands for the elements alone. Their bytes may be shared with other tensors, so whoever made them counts them.
    memory: Option<Reservation>,
}

impl Strings {
    pub(super) fn count_against(&mut self, pool: &Arc<BufferPool>) -> Result<()> {
        if self.memory.is_none() {
            self.values.shrink_to_fit();
            self.memory = Some(pool.reserve(size_of_val(self.values.as_slice()))?);
        }
        Ok(())
    }
}

impl From<Vec<Bytes>> for Strings {
    fn from(values: Vec<Bytes>) -> Self {
        Self { values, memory: None }
    }
}

impl Deref for Strings {
    type Target = Vec<Bytes>;
    fn deref(&self) -> &Vec<Bytes> {
        &self.values
    }
}

impl DerefMut for Strings {
    fn deref_mut(&mut self) -> &mut Vec<Bytes> {
        &mut self.values
    }
}
