//! Strings, parsing, tables, and sparse and ragged tensors.

mod convert;
mod cross;
mod csv;
mod example;
mod hash;
mod printf;
mod ragged;
#[cfg(feature = "regex")]
mod regex;
mod sets;
mod sparse;
mod split;
mod strings;
pub(crate) mod summary;
mod table;
mod unicode;

use tfgraph_graph_ir::Element;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    convert::register(kernels);
    cross::register(kernels);
    csv::register(kernels);
    example::register(kernels);
    ragged::register(kernels);
    #[cfg(feature = "regex")]
    regex::register(kernels);
    sets::register(kernels);
    sparse::register(kernels);
    split::register(kernels);
    strings::register(kernels);
    table::register(kernels);
    unicode::register(kernels);
}

fn map_strings<T: Element>(x: &Tensor, function: impl FnMut(&Bytes) -> Result<T>) -> Result<Tensor> {
    Tensor::from_vec(x.shape(), x.as_slice::<Bytes>()?.iter().map(function).collect::<Result<_>>()?)
}

/// A kernel that makes one element of each string of its first input.
fn each_string<T: Element>(function: impl Fn(&Bytes) -> Result<T> + Send + Sync + 'static) -> Made {
    kernel(move |_, inputs| map_strings(&inputs[0], &function))
}

fn join<'a>(context: &Context<'_>, parts: impl IntoIterator<Item = &'a Bytes>, separator: &[u8]) -> Result<Bytes> {
    join_texts(context, &parts.into_iter().map(|part| &part[..]).collect::<SmallVec<[_; 8]>>(), separator)
}

/// White space as C's `isspace` has it, which includes the vertical tab.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

/// Enough of a user's string for an error message, escaped.
fn quoted(text: &[u8]) -> String {
    const LONGEST: usize = 80;
    format!(
        "{:?}{}",
        String::from_utf8_lossy(&text[..text.len().min(LONGEST)]),
        if text.len() > LONGEST { "..." } else { "" }
    )
}
