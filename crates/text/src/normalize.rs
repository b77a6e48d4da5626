//! Unicode's normal forms, and case folding.

use caseless::Caseless;
use tfgraph_graph_ir::{Bytes, Result, Tensor, invalid_argument};
use tfgraph_kernels::{Context, Site, kernel};
use unicode_normalization::UnicodeNormalization;

use crate::Made;
use crate::unicode::is_ignorable;

/// The most that a normal form lengthens UTF-8.
const MAX_GROWTH: usize = 11;

/// Rewrites the valid parts of each string, and keeps the bytes between them.
fn rewritten(
    context: &Context<'_>,
    input: &Tensor,
    ascii: fn(&Bytes) -> Bytes,
    rewrite: fn(&str) -> String,
) -> Result<Tensor> {
    let mut results = Vec::new();
    for text in input.as_slice::<Bytes>()? {
        if text.is_ascii() {
            results.push(ascii(text));
            continue;
        }
        context.environment.buffers().admit(text.len().saturating_mul(MAX_GROWTH))?;
        let mut result = Vec::new();
        for chunk in text.utf8_chunks() {
            result.extend_from_slice(rewrite(chunk.valid()).as_bytes());
            result.extend_from_slice(chunk.invalid());
        }
        results.push(result.into());
    }
    Tensor::from_vec(input.shape(), results)
}

pub(crate) fn normal_form(site: &Site<'_>) -> Made {
    let name: &str = site.attr("normalization_form")?;
    let rewrite: fn(&str) -> String = match &*name.to_ascii_uppercase() {
        "NFC" => |text| text.nfc().collect(),
        "NFD" => |text| text.nfd().collect(),
        "NFKC" => |text| text.nfkc().collect(),
        "NFKD" => |text| text.nfkd().collect(),
        _ => return Err(invalid_argument!("normalization_form must be NFC, NFD, NFKC or NFKD, but is {name:?}")),
    };
    kernel(move |context, inputs| rewritten(context, &inputs[0], Bytes::clone, rewrite))
}

/// Unicode's `NFKC_Casefold`.
pub(crate) fn case_fold(_: &Site<'_>) -> Made {
    kernel(|context, inputs| {
        let fold = |text: &str| text.chars().flat_map(folded).nfc().collect();
        rewritten(context, &inputs[0], |text| text.to_ascii_lowercase().into(), fold)
    })
}

/// Each step may give the others more to do, so they repeat until nothing changes.
fn folded(letter: char) -> Vec<char> {
    let mut letters = vec![letter.to_ascii_lowercase()];
    while !letter.is_ascii() {
        let next: Vec<char> =
            letters.iter().copied().nfkc().default_case_fold().filter(|&c| !is_ignorable(c)).nfkc().collect();
        if next == letters {
            break;
        }
        letters = next;
    }
    letters
}
