//! Strings, parsing, tables, and sparse and ragged tensors.

mod printf;
pub(crate) mod summary;
