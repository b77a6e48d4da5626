//! Turning a panic in a kernel or a pass into an error.

use std::alloc::Layout;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Result, error};

/// Runs work that may panic. Working memory that the system refuses unwinds with its [`Layout`].
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        if let Some(refused) = payload.downcast_ref::<Layout>() {
            return Err(error!(ResourceExhausted, "cannot allocate {} bytes of working memory", refused.size()));
        }
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a bug in tfgraph stopped the run: {}", message.unwrap_or("no details")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn refused_scratch_is_told_from_a_bug() {
        let refused = catching_panics::<()>(|| std::panic::resume_unwind(Box::new(Layout::new::<u64>()))).unwrap_err();
        assert_eq!(refused.code(), Code::ResourceExhausted);
        let bug = catching_panics::<()>(|| panic!("out of step")).unwrap_err();
        assert!(bug.code() == Code::Internal && bug.message().ends_with("out of step"), "{bug}");
    }
}
