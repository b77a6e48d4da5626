//! `TF_TString`, the element of a string tensor.
//!
//! Clients read and write it inline, so its layout and its use of libc's heap are part of the ABI. The two low bits
//! of the first byte give its kind, and the rest of the first field its size.

use std::ffi::{c_char, c_int, c_void};

use tfgraph_graph_ir::{Result, error};

use crate::boundary::{array, quietly};

const SMALL: usize = 0;
const LARGE: usize = 1;
const OFFSET: usize = 2;
const VIEW: usize = 3;
const SMALL_CAPACITY: usize = 22;

const _: () = assert!(size_of::<TF_TString>() == 24, "the layout is that of 64-bit targets");

/// One of the constants `TF_TSTR_SMALL` to `TF_TSTR_VIEW`.
pub type TF_TString_Type = c_int;

/// Small: a size byte, then the text. Large: size, capacity, pointer. Offset: 32-bit size and distance to the text.
/// View: size, pointer, owner.
#[repr(C)]
#[derive(Default)]
pub struct TF_TString {
    words: [usize; 3],
}

/// What keeps a view's bytes alive.
#[repr(C)]
struct Owner {
    acquire: Option<unsafe extern "C" fn(*mut Owner)>,
    release: Option<unsafe extern "C" fn(*mut Owner) -> bool>,
    object: *mut c_void,
}

impl TF_TString {
    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut string = Self::default();
        if bytes.len() <= SMALL_CAPACITY {
            let mut raw = [0; 24];
            raw[0] = (bytes.len() << 2) as u8;
            raw[1..][..bytes.len()].copy_from_slice(bytes);
            string.words = std::array::from_fn(|word| usize::from_ne_bytes(raw.as_chunks().0[word]));
            return Ok(string);
        }
        let capacity = (bytes.len() + 1).next_multiple_of(16) - 1;
        // SAFETY: the new block has room for the bytes and a terminator, and is checked before it is written.
        let data = unsafe { libc::malloc(capacity + 1) }.cast::<u8>();
        if data.is_null() {
            return Err(error!(ResourceExhausted, "cannot allocate a string of {} bytes", bytes.len()));
        }
        unsafe { data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        unsafe { data.add(bytes.len()).write(0) };
        string.words = [bytes.len() << 2 | LARGE, capacity, data.expose_provenance()];
        Ok(string)
    }

    fn kind(&self) -> usize {
        self.words[0] & 3
    }

    fn len(&self) -> usize {
        match self.kind() {
            SMALL => usize::from(self.words[0] as u8) >> 2,
            OFFSET => self.words[0] as u32 as usize >> 2,
            _ => self.words[0] >> 2,
        }
    }

    fn data(&self) -> *const u8 {
        let own_address = std::ptr::from_ref(self).expose_provenance();
        std::ptr::with_exposed_provenance(match self.kind() {
            SMALL => own_address + 1,
            LARGE => self.words[2],
            OFFSET => own_address + (self.words[0] >> 32),
            _ => self.words[1],
        })
    }

    /// The string must be valid: made by this file or by TensorFlow's inline functions.
    pub(crate) unsafe fn bytes(&self) -> Result<&[u8]> {
        unsafe { array(self.data(), self.len()) }
    }

    /// Releases what the string holds and makes it `new`. It must be valid, as for [`bytes`](Self::bytes).
    pub(crate) unsafe fn replace(&mut self, new: Self) {
        let (kind, held) = (self.kind(), std::ptr::with_exposed_provenance_mut::<Owner>(self.words[2]));
        if kind == LARGE {
            unsafe { libc::free(held.cast()) };
        } else if let (VIEW, false) = (kind, held.is_null())
            && let Some(release) = unsafe { (*held).release }
        {
            unsafe { release(held) };
        }
        *self = new;
    }
}

/// Makes uninitialized memory an empty string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringInit(string: *mut TF_TString) {
    quietly((), || unsafe { crate::boundary::put(string, TF_TString::default()) });
}

/// Makes an initialized string hold a copy of these bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringCopy(string: *mut TF_TString, source: *const c_char, size: usize) {
    quietly((), || unsafe {
        let copy = TF_TString::copy_of(array(source.cast(), size)?)?;
        crate::boundary::borrow_mut(string).map(|string| string.replace(copy))
    });
}

/// Makes an initialized string borrow these bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringAssignView(string: *mut TF_TString, source: *const c_char, size: usize) {
    if let Some(string) = unsafe { string.as_mut() } {
        unsafe { string.replace(TF_TString { words: [size << 2 | VIEW, source.expose_provenance(), 0] }) };
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetDataPointer(string: *const TF_TString) -> *const c_char {
    unsafe { string.as_ref() }.map_or(std::ptr::null(), |string| string.data().cast())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetType(string: *const TF_TString) -> TF_TString_Type {
    unsafe { string.as_ref() }.map_or(SMALL, TF_TString::kind) as TF_TString_Type
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetSize(string: *const TF_TString) -> usize {
    unsafe { string.as_ref() }.map_or(0, TF_TString::len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringGetCapacity(string: *const TF_TString) -> usize {
    match unsafe { string.as_ref() }.map(|string| (string.kind(), string.words[1])) {
        Some((SMALL, _)) => SMALL_CAPACITY,
        Some((LARGE, capacity)) => capacity,
        _ => 0,
    }
}

/// Releases what a string holds, and leaves it empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringDealloc(string: *mut TF_TString) {
    if let Some(string) = unsafe { string.as_mut() } {
        unsafe { string.replace(TF_TString::default()) };
    }
}
