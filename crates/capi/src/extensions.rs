//! Additions to TensorFlow's API.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null_mut;

use tfgraph_graph_ir::{Bytes, Result, error, room_for};
use tfgraph_session::{FileAccess, Mapping, Model, Precision, SavedModel, SignatureDef, TensorInfo};

use crate::boundary::{array, borrow, borrow_mut, c_bytes, guarded, text, texts};
use crate::graph::{TF_Graph, TF_Output};
use crate::session::{TF_Session, TF_SessionOptions, start_model};
use crate::status::TF_Status;

/// One file of a SavedModel.
#[repr(C)]
pub struct TFG_File {
    /// Its path within the model's folder, such as `variables/variables.index`.
    pub path: *const c_char,
    pub data: *const c_void,
    pub length: usize,
}

type Table<T> = std::collections::BTreeMap<String, T>;

fn choose<'a, T>(table: &'a Table<T>, what: &str, key: &str) -> Result<&'a T> {
    table.get(key).ok_or_else(|| error!(NotFound, "there is no {what} {key:?}; the choices are {:?}", table.keys()))
}

unsafe fn find_tensor(
    session: *mut TF_Session,
    signature: *const c_char,
    key: *const c_char,
    status: *mut TF_Status,
    side: fn(&SignatureDef) -> &Table<TensorInfo>,
) -> TF_Output {
    unsafe {
        guarded(status, TF_Output::NONE, || {
            let session = borrow(session)?;
            let info = choose(side(choose(&session.signatures, "signature", text(signature)?)?), "key", text(key)?)?;
            let mut state = session.graph.lock();
            state.graph.output_named(&info.name).map(|output| state.output(output))
        })
    }
}

/// Sets how many threads work on a run, the caller's included; 0 means one for each core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SetThreads(options: *mut TF_SessionOptions, threads: usize) {
    unsafe {
        options.as_mut().into_iter().for_each(|options| options.options.threads = (threads > 0).then_some(threads))
    }
}

/// Limits the bytes of tensors that a session's kernels hold at one time; 0 means no limit. A run that needs more fails
/// with `TF_RESOURCE_EXHAUSTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SetMemoryLimit(options: *mut TF_SessionOptions, bytes: usize) {
    if let Some(options) = unsafe { options.as_mut() } {
        options.options.memory_limit = (bytes > 0).then_some(bytes);
    }
}

/// Unless `is_strict` is 0, float arithmetic is done as the graph writes it: no sum or product is regrouped, and every
/// convolution is direct. Slower. A `ConfigProto` that switches the optimizers off implies it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SetStrictArithmetic(options: *mut TF_SessionOptions, is_strict: u8) {
    if let Some(options) = unsafe { options.as_mut() } {
        options.options.strict_arithmetic = is_strict != 0;
    }
}

/// Unless `rounds` is 0, the constant weights of dense layers and convolutions are rounded to bfloat16, and so are their
/// inputs where the processor multiplies that type. Faster, and less exact. A `ConfigProto` that switches on
/// `auto_mixed_precision_onednn_bfloat16` does the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SetBfloat16(options: *mut TF_SessionOptions, rounds: u8) {
    if let Some(options) = unsafe { options.as_mut() } {
        options.options.precision = if rounds != 0 { Precision::Bfloat16 } else { Precision::Full };
    }
}

/// Unless `maps` is 0, a SavedModel's graph and the large tensors of checkpoints are mapped into memory and not read.
/// Their pages are read when a run touches them, and their checksums are not verified. No process may write or truncate
/// such a file while the session, its graph or a tensor from it lives; the file may be removed or replaced by renaming.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_MapFiles(options: *mut TF_SessionOptions, maps: u8) {
    if let Some(options) = unsafe { options.as_mut() } {
        // SAFETY: our caller makes the same promise.
        options.options.files.mapping = (maps != 0).then(|| unsafe { Mapping::allow() });
    }
}

/// Lets a graph read only under its SavedModel's folder and the `readable` and `writable` folders, and write only under
/// the `writable` ones. Any other file fails the run with `TF_PERMISSION_DENIED`. A later call replaces the lists; one
/// that fails leaves them empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_RestrictFiles(
    options: *mut TF_SessionOptions,
    readable: *const *const c_char,
    num_readable: c_int,
    writable: *const *const c_char,
    num_writable: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let folders = |folders: *const *const c_char, count: c_int| -> Result<Vec<PathBuf>> {
                array(folders, count)?.iter().map(|&folder| Ok(OsStr::from_bytes(c_bytes(folder)?).into())).collect()
            };
            let files = &mut borrow_mut(options)?.options.files;
            let mapping = files.mapping;
            *files = FileAccess::default();
            files.mapping = mapping;
            (files.readable, files.writable) = (folders(readable, num_readable)?, folders(writable, num_writable)?);
            Ok(())
        });
    }
}

/// The tensor to feed for an input of a signature, in a session that was loaded from a SavedModel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SignatureInput(
    session: *mut TF_Session,
    signature: *const c_char,
    key: *const c_char,
    status: *mut TF_Status,
) -> TF_Output {
    unsafe { find_tensor(session, signature, key, status, |signature| &signature.inputs) }
}

/// The tensor to fetch for an output of a signature.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_SignatureOutput(
    session: *mut TF_Session,
    signature: *const c_char,
    key: *const c_char,
    status: *mut TF_Status,
) -> TF_Output {
    unsafe { find_tensor(session, signature, key, status, |signature| &signature.outputs) }
}

/// As `TF_LoadSessionFromSavedModel`, from files in memory, which are copied. With no tags, it loads the graph tagged
/// `serve`, or else the only one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_LoadSessionFromMemory(
    options: *const TF_SessionOptions,
    files: *const TFG_File,
    num_files: c_int,
    tags: *const *const c_char,
    num_tags: c_int,
    graph: *mut TF_Graph,
    status: *mut TF_Status,
) -> *mut TF_Session {
    unsafe {
        guarded(status, null_mut(), || {
            let copy = |file: &TFG_File| {
                let content: &[u8] = array(file.data.cast(), file.length)?;
                let mut copy = room_for(content.len())?;
                copy.extend_from_slice(content);
                Ok((text(file.path)?, Bytes::from(copy)))
            };
            let files = array(files, num_files)?.iter().map(copy).collect::<Result<Vec<_>>>()?;
            let (options, tags) = (TF_SessionOptions::local(options)?, texts(tags, num_tags)?);
            let model = Model::from_files(files, (!tags.is_empty()).then_some(&tags[..]))?;
            start_model(model, graph, null_mut(), |model| SavedModel::start(model, options))
        })
    }
}
