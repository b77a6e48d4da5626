//! Ops on rows of tokens: trimming segments to a budget, and n-grams.

use std::ops::Range;

use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, require};
use tfgraph_kernels::{Context, Site, kernel_with_outputs};

use crate::Made;
use crate::rows::{numbers, only, rows};

/// How many tokens each segment keeps if they take turns, one token each, until `budget` is spent.
fn shares(lens: &[usize], budget: usize) -> Vec<usize> {
    let spent = |rounds: usize| lens.iter().map(|&len| len.min(rounds)).sum::<usize>();
    let (mut rounds, mut most) = (0, budget);
    while rounds < most {
        let middle = (rounds + most).div_ceil(2);
        if spent(middle) <= budget { rounds = middle } else { most = middle - 1 }
    }

    let mut left = budget - spent(rounds);
    let share = |&len: &usize| {
        let extra = usize::from(len > rounds && left > 0);
        left -= extra;
        len.min(rounds) + extra
    };
    lens.iter().map(share).collect()
}

/// For each segment, the part of each row that it keeps.
fn kept_parts(inputs: &[Tensor]) -> Result<Vec<Vec<Range<usize>>>> {
    let budget = only::<i32>(&inputs[0], "max_sequence_length")?.max(0) as usize;
    let (values, splits) = inputs[1..].split_at(inputs.len() / 2);
    require!(values.iter().all(|values| values.rank() == 1), "each segment's values must be a vector");
    let mut segments: Vec<_> =
        splits.iter().zip(values).map(|(splits, values)| rows(splits, values.len())).collect::<Result<_>>()?;
    let batch = segments[0].len();
    require!(segments.iter().all(|rows| rows.len() == batch), "all segments must have {batch} rows, as the first has");

    for row in 0..batch {
        let lens: Vec<usize> = segments.iter().map(|rows| rows[row].len()).collect();
        for (rows, share) in segments.iter_mut().zip(shares(&lens, budget)) {
            rows[row].end = rows[row].start + share;
        }
    }
    Ok(segments)
}

/// The parts of a vector of any dtype, one after another.
fn joined(context: &Context<'_>, values: &Tensor, parts: &[Range<usize>]) -> Result<Tensor> {
    let positions = || parts.iter().cloned().flatten();
    if values.dtype() == DType::String {
        let texts: &[Bytes] = values.as_slice()?;
        return Ok(Tensor::vector(positions().map(|at| texts[at].clone()).collect()));
    }
    let size = values.dtype().size();
    require!(size > 0, "cannot trim a tensor of {}", values.dtype());
    let mut result = context.allocate(values.dtype(), &[positions().count()])?;
    for (target, at) in result.bytes_mut()?.chunks_exact_mut(size).zip(positions()) {
        target.copy_from_slice(&values.bytes()[at * size..][..size]);
    }
    Ok(result)
}

fn splits_of(lens: impl Iterator<Item = usize>) -> Vec<i64> {
    let mut splits = vec![0];
    for len in lens {
        splits.push(splits[splits.len() - 1] + len as i64);
    }
    splits
}

pub(crate) fn trim(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let segments = kept_parts(inputs)?;
        for (parts, values) in segments.iter().zip(&inputs[1..]) {
            outputs.push(joined(context, values, parts)?);
        }
        for parts in &segments {
            outputs.push(numbers(inputs[inputs.len() - 1].dtype(), &splits_of(parts.iter().map(Range::len)))?);
        }
        Ok(())
    })
}

pub(crate) fn trimming_masks(_: &Site<'_>) -> Made {
    kernel_with_outputs(|_, inputs, outputs| {
        for (parts, values) in kept_parts(inputs)?.into_iter().zip(&inputs[1..]) {
            let mut mask = vec![false; values.len()];
            for part in parts {
                mask[part].fill(true);
            }
            outputs.push(Tensor::vector(mask));
        }
        Ok(())
    })
}

pub(crate) fn join_ngrams(site: &Site<'_>) -> Made {
    let width: usize = site.attr("width")?;
    let separator: Bytes = site.attr("string_separator")?;
    require!(width > 0, "width must be positive");
    require!(site.attr::<i64>("axis")? == -1, "axis must be -1");
    kernel_with_outputs(move |context, inputs, outputs| {
        let words: &[Bytes] = inputs[0].as_slice()?;
        let bytes: usize = words.iter().map(|word| word.len() + separator.len()).sum();
        context.environment.buffers().admit(bytes.saturating_mul(width.min(words.len())))?;
        let grams =
            |row: &[Bytes]| -> Vec<Bytes> { row.windows(width).map(|gram| gram.join(&separator[..]).into()).collect() };

        let Some((innermost, outer)) = inputs[1..].split_last() else {
            let mut shape = inputs[0].shape().to_vec();
            require!(!shape.is_empty(), "the words must have an axis");
            let len = shape.pop().unwrap_or_default();
            shape.push(len.saturating_sub(width - 1));
            outputs.push(Tensor::from_vec(&shape, words.chunks(len.max(1)).flat_map(grams).collect())?);
            return Ok(());
        };
        let by_row: Vec<Vec<Bytes>> = rows(innermost, words.len())?.into_iter().map(|row| grams(&words[row])).collect();
        outputs.push(Tensor::vector(by_row.concat()));
        outputs.extend_from_slice(outer);
        outputs.push(Tensor::vector(splits_of(by_row.iter().map(Vec::len))));
        Ok(())
    })
}
