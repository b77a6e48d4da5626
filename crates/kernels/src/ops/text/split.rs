//! Tokens and n-grams.

use memchr::memmem;

use super::{is_space, trim_start};
use crate::ops::sparse::row_indices;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("StringSplit", |site| {
        let skip_empty: bool = site.attr("skip_empty")?;
        splitter(move |text, delimiters, emit| match delimiters {
            _ if text.is_empty() => {}
            [] => text.chunks(1).for_each(emit),
            _ => text
                .split(|byte| delimiters.contains(byte))
                .filter(|token| !skip_empty || !token.is_empty())
                .for_each(emit),
        })
    });
    kernels.add("StringSplitV2", |site| {
        let most_cuts = site.attr("maxsplit").ok().filter(|&cuts: &usize| cuts > 0).unwrap_or(usize::MAX);
        splitter(move |text, separator, emit| match separator {
            [] => split_at_spaces(text, most_cuts, emit),
            _ => {
                let mut start = 0;
                for at in memmem::find_iter(text, separator).take(most_cuts) {
                    emit(&text[start..at]);
                    start = at + separator.len();
                }
                emit(&text[start..]);
            }
        })
    });
    kernels.add("StringNGrams", ngrams);
}

fn split_at_spaces(text: &[u8], most_cuts: usize, emit: &mut dyn FnMut(&[u8])) {
    let (mut rest, mut cuts) = (trim_start(text), 0);
    while cuts < most_cuts && !rest.is_empty() {
        let (token, after) = rest.split_at(rest.iter().position(is_space).unwrap_or(rest.len()));
        emit(token);
        (rest, cuts) = (trim_start(after), cuts + 1);
    }
    if cuts == most_cuts {
        emit(rest);
    }
}

/// A kernel that gives, as a sparse matrix, the tokens that `split` emits for a string and a separator.
fn splitter(split: impl Fn(&[u8], &[u8], &mut dyn FnMut(&[u8])) + Send + Sync + 'static) -> Made {
    kernel_with_outputs(move |context, inputs, outputs| {
        require_rank(&inputs[0], 1, "the input")?;
        let separator = scalar::<Bytes>(&inputs[1], "the separator")?;
        let mut tokens = Vec::new();
        let mut splits = vec![0];
        for text in inputs[0].as_slice::<Bytes>()? {
            split(text, &separator, &mut |token| tokens.push_fallibly(text.slice_ref(token)));
            splits.push_fallibly(tokens.len());
            context.environment.buffers().admit(size_of_val(tokens.as_slice()))?;
        }
        let [indices, shape] = row_indices(&splits)?;
        outputs.extend([indices, Tensor::vector(tokens), shape]);
        Ok(())
    })
}

fn ngrams(site: &Site<'_>) -> Made {
    const WIDEST: usize = 1 << 16;
    let separator: Bytes = site.attr("separator")?;
    let left: Bytes = site.attr("left_pad")?;
    let right: Bytes = site.attr("right_pad")?;
    let widths: Vec<usize> = site.attr("ngram_widths")?;
    let keeps_short: bool = site.attr("preserve_short_sequences")?;
    require!(
        widths.iter().all(|width| (1..=WIDEST).contains(width)),
        "ngram_widths must be from 1 to {WIDEST}, but are {widths:?}"
    );
    let pad_width = site.attr::<usize>("pad_width").unwrap_or(WIDEST).min(WIDEST);
    kernel_with_outputs(move |context, inputs, outputs| {
        require_rank(&inputs[0], 1, "data")?;
        let tokens = inputs[0].as_slice::<Bytes>()?;
        let splits =
            if inputs[1].is_empty() { Vec::new() } else { row_splits(&inputs[1], tokens.len(), "data_splits")? };
        require!(
            splits.last().is_none_or(|&last| last == tokens.len()),
            "data_splits must end with the number of tokens, {}",
            tokens.len()
        );
        let (mut grams, mut ends) = (Texts::new(context)?, fallible_vec(0, splits.len()));
        for (bounds, end) in splits.windows(2).zip(ends.iter_mut().skip(1)).filter(|_| !tokens.is_empty()) {
            let (row, first) = (&tokens[bounds[0]..bounds[1]], grams.len());
            let padded = |pad: usize| -> Vec<&Bytes> {
                std::iter::repeat_n(&left, pad).chain(row).chain(std::iter::repeat_n(&right, pad)).collect_fallibly()
            };
            for &width in &widths {
                let padded = padded(pad_width.min(width - 1));
                room_for::<u8>(context, padded.len().saturating_sub(width).saturating_mul(width))?;
                context.environment.buffers().admit((grams.len() + padded.len()) * size_of::<Bytes>())?;
                for gram in padded.windows(width) {
                    grams.join(gram.iter().copied(), &separator)?;
                    grams.end();
                }
            }
            if keeps_short && grams.len() == first && !row.is_empty() {
                grams.join(padded(pad_width).iter().copied(), &separator)?;
                grams.end();
            }
            *end = grams.len();
        }
        outputs.extend([Tensor::vector(grams.finish()?), index_vector(inputs[1].dtype(), &ends)?]);
        Ok(())
    })
}
