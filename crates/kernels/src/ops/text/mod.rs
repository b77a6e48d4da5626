//! Strings, and parsing them.

pub(super) mod convert;
mod csv;
#[cfg(feature = "encodings")]
mod encodings;
mod example;
pub(super) mod hash;
mod messages;
mod printf;
#[cfg(feature = "regex")]
pub(crate) mod regex;
mod split;
mod strings;
pub(crate) mod summary;
mod unicode;

use tfgraph_graph_ir::Element;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    #[cfg(feature = "encodings")]
    encodings::register(kernels);
    messages::register(kernels);
    convert::register(kernels);
    csv::register(kernels);
    example::register(kernels);
    #[cfg(feature = "regex")]
    regex::register(kernels);
    split::register(kernels);
    strings::register(kernels);
    unicode::register(kernels);
}

fn map_strings<T: Element>(x: &Tensor, function: impl FnMut(&Bytes) -> Result<T>) -> Result<Tensor> {
    Tensor::from_vec(x.shape(), x.as_slice::<Bytes>()?.iter().map(function).try_collect_fallibly()?)
}

/// A kernel that makes one element of each string of its first input.
fn each_string<T: Element>(function: impl Fn(&Bytes) -> Result<T> + Send + Sync + 'static) -> Made {
    kernel(move |_, inputs| map_strings(&inputs[0], &function))
}

/// A kernel that writes a new string for each string of its first input.
fn rewriting(write: impl Fn(&Bytes, &mut Texts) -> Result<()> + Send + Sync + 'static) -> Made {
    kernel(move |context, inputs| Texts::map(context, inputs[0].shape(), inputs[0].as_slice::<Bytes>()?, &write))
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
pub(super) fn quoted(text: &[u8]) -> String {
    const LONGEST: usize = 80;
    format!(
        "{:?}{}",
        String::from_utf8_lossy(&text[..text.len().min(LONGEST)]),
        if text.len() > LONGEST { "..." } else { "" }
    )
}
