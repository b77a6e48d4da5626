//! Runs that are fed and fetched in stages.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tfgraph_graph_ir::{Result, Tensor, invalid_argument};
use tfgraph_session::{PartialRun, Request};

use crate::boundary::{borrow, c_string, guarded, locked, put, text};
use crate::graph::{TF_Operation, TF_Output};
use crate::session::{TF_Session, run_with_tensors};
use crate::status::TF_Status;
use crate::tensor::{TF_Tensor, owned};

/// A session's unfinished partial runs, by handle.
#[derive(Default)]
pub(crate) struct PartialRuns(Mutex<BTreeMap<String, Arc<Mutex<PartialRun>>>>);

impl TF_Session {
    pub(crate) unsafe fn begin_partial_run(
        &self,
        handle: *mut *const c_char,
        plan: impl FnOnce() -> Result<Request>,
    ) -> Result<()> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        unsafe { put(handle, null()) }?;
        let run = PartialRun::new(self.current(), &plan()?)?;
        let name = COUNT.fetch_add(1, Ordering::Relaxed).to_string();
        unsafe { put(handle, c_string(&name).into_raw().cast_const()) }?;
        locked(&self.partial_runs.0).insert(name, Arc::new(Mutex::new(run)));
        Ok(())
    }

    pub(crate) fn resume_partial_run(&self, handle: &str, stage: &Request, values: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let run = locked(&self.partial_runs.0).get(handle).cloned();
        let run = run.ok_or_else(|| invalid_argument!("Must run 'setup' before performing partial runs!"))?;
        // The values outlast this call.
        let values = values.into_iter().map(owned).collect::<Result<_>>()?;
        let mut run = locked(&run);
        let results = run.resume(self.current(), stage, values);
        if run.is_finished() {
            locked(&self.partial_runs.0).remove(handle);
        }
        results
    }
}

/// Declares all that the stages will feed, fetch and run. Release the handle with `TF_DeletePRunHandle`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionPRunSetup(
    session: *mut TF_Session,
    inputs: *const TF_Output,
    ninputs: c_int,
    outputs: *const TF_Output,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    handle: *mut *const c_char,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let session = borrow(session)?;
            session.begin_partial_run(handle, || {
                session.request((inputs, ninputs), (outputs, noutputs), (target_opers, ntargets))
            })
        });
    }
}

/// One stage. Each declared tensor is fed or fetched once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SessionPRun(
    session: *mut TF_Session,
    handle: *const c_char,
    inputs: *const TF_Output,
    input_values: *const *mut TF_Tensor,
    ninputs: c_int,
    outputs: *const TF_Output,
    output_values: *mut *mut TF_Tensor,
    noutputs: c_int,
    target_opers: *const *const TF_Operation,
    ntargets: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            run_with_tensors((input_values, ninputs), (output_values, noutputs), |values| {
                let session = borrow(session)?;
                let stage = session.request((inputs, ninputs), (outputs, noutputs), (target_opers, ntargets))?;
                session.resume_partial_run(text(handle)?, &stage, values)
            })
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeletePRunHandle(handle: *const c_char) {
    unsafe { drop((!handle.is_null()).then(|| CString::from_raw(handle.cast_mut()))) }
}
