//! Loading a library whose constructors register ops.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Mutex;

use tfgraph_graph_ir::{Op, Result, error};
use tfgraph_proto::wire::put_message;

use crate::boundary::{c_bytes, from_handle, guarded, into_handle, locked};
use crate::buffer::TF_Buffer;
use crate::status::TF_Status;

/// How the name of everything in the C++ namespace `tensorflow` begins.
const CPP_SYMBOL: &[u8] = b"_ZN10tensorflow";

/// A library that has been loaded. It stays for good, as its ops do.
pub struct TF_Library {
    /// An encoded `OpList`.
    ops: Vec<u8>,
}

thread_local! {
    /// The ops that this thread has registered since it began to load a library.
    static REGISTERED: RefCell<Vec<&'static Op>> = const { RefCell::new(Vec::new()) };
}

/// The ops of each library by its handle, since constructors run only the first time.
static LOADED: Mutex<BTreeMap<usize, Vec<&'static Op>>> = Mutex::new(BTreeMap::new());

pub(super) fn note_op(op: &'static Op) {
    REGISTERED.with_borrow_mut(|ops| ops.push(op));
}

/// Loading such a library would fail on a symbol, or would bring all of TensorFlow into the process beside us.
fn refuse_cpp(path: &Path) -> Result<()> {
    let content = path.is_file().then(|| std::fs::read(path).ok()).flatten().unwrap_or_default();
    if !content.windows(CPP_SYMBOL.len()).any(|bytes| bytes == CPP_SYMBOL) {
        return Ok(());
    }
    let built_in =
        if cfg!(feature = "text") { " TensorFlow Text's tokenizers are built in, and need no library." } else { "" };
    Err(error!(
        Unimplemented,
        "{} is written against TensorFlow's C++ classes, which tfgraph does not have; only ops that use ops.h and \
         kernels.h can be loaded.{built_in}",
        path.display()
    ))
}

unsafe fn load(name: *const c_char) -> Result<TF_Library> {
    refuse_cpp(Path::new(OsStr::from_bytes(unsafe { c_bytes(name) }?)))?;
    REGISTERED.take();
    let handle = unsafe { libc::dlopen(name, libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if handle.is_null() {
        // SAFETY: after a failure, `dlerror` gives a string.
        return Err(error!(NotFound, "{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy()));
    }

    let mut loaded = locked(&LOADED);
    let known = loaded.entry(handle.addr()).or_default();
    known.extend(REGISTERED.take());
    let mut ops = Vec::new();
    for op in known {
        put_message(&mut ops, 1, &op.signature().encode()?);
    }
    Ok(TF_Library { ops })
}

/// Loads a library whose constructors register ops and kernels through this API. One in C++ is `TF_UNIMPLEMENTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadLibrary(library_filename: *const c_char, status: *mut TF_Status) -> *mut TF_Library {
    unsafe { guarded(status, null_mut(), || load(library_filename).map(into_handle)) }
}

/// The encoded `OpList` of the library's ops, in memory that the handle owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetOpList(lib_handle: *mut TF_Library) -> TF_Buffer {
    let library = unsafe { lib_handle.as_ref() };
    library.map_or(TF_Buffer::EMPTY, |library| TF_Buffer {
        data: library.ops.as_ptr().cast(),
        length: library.ops.len(),
        ..TF_Buffer::EMPTY
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteLibraryHandle(lib_handle: *mut TF_Library) {
    unsafe { from_handle(lib_handle) };
}
