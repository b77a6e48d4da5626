//! Cutting text at patterns, spaces, changes of script, or every byte.

use std::sync::{Arc, Mutex, PoisonError};

use tfgraph_graph_ir::{Bytes, DType, Result, Tensor};
use tfgraph_kernels::{Pattern, Site, kernel_with_outputs};

use crate::Made;
use crate::rows::{Tokens, admit_tokens, numbers, only, rows};
use crate::unicode::{first_letter, letters, script};

/// A pattern that is an input, compiled again only when it changes.
#[derive(Default)]
struct LastPattern(Mutex<Option<(Bytes, Arc<Pattern>)>>);

impl LastPattern {
    fn get(&self, source: Bytes, compile: fn(&[u8]) -> Result<Pattern>) -> Result<Arc<Pattern>> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((known, pattern)) = &*last
            && *known == source
        {
            return Ok(pattern.clone());
        }
        let pattern = Arc::new(compile(&source)?);
        *last = Some((source, pattern.clone()));
        Ok(pattern)
    }
}

pub(crate) fn at_pattern(_: &Site<'_>) -> Made {
    let (delimiters, kept) = (LastPattern::default(), LastPattern::default());
    kernel_with_outputs(move |context, inputs, outputs| {
        let delimiter = delimiters.get(only(&inputs[1], "the pattern")?, Pattern::new)?;
        let keeps = kept.get(only(&inputs[2], "the pattern to keep")?, Pattern::whole)?;
        let tokens = Tokens::of(context, &inputs[0], |text, tokens| {
            // TensorFlow Text reads it as a C string.
            let text = &text.slice(..text.iter().position(|&byte| byte == 0).unwrap_or(text.len()));
            let (mut start, mut searched) = (0, 0);
            // Each search begins afresh, so `^` matches after every delimiter, as in TensorFlow Text.
            while let Some(found) = delimiter.find(&text[searched..]) {
                let found = searched + found.start..searched + found.end;
                tokens.push_part(text, start..found.start);
                if keeps.find(&text[found.clone()]).is_some() {
                    tokens.push_part(text, found.clone());
                }
                start = found.end;
                let Some((len, _)) = first_letter(&text[start..]) else { break };
                searched = if found.is_empty() { start + len } else { start };
            }
            tokens.push_part(text, start..text.len());
            Ok(())
        })?;
        outputs.push(Tensor::vector(tokens.texts));
        outputs.extend([tokens.starts, tokens.ends, tokens.splits].map(Tensor::vector));
        Ok(())
    })
}

/// Its second input has a bit for each code point, which says whether that is a space.
pub(crate) fn at_listed_spaces(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let bits: Bytes = only(&inputs[1], "the config")?;
        let is_space =
            |letter: char| bits.get(letter as usize / 8).is_some_and(|byte| byte >> (letter as usize % 8) & 1 == 1);
        let tokens = Tokens::of(context, &inputs[0], |text, tokens| {
            let mut start = 0;
            for (space, _) in letters(text).filter(|(_, letter)| letter.is_some_and(is_space)) {
                // As in TensorFlow Text, a token keeps all but the last byte of the space that ends it.
                if start < space.start {
                    tokens.push_part(text, start..space.end - 1);
                }
                start = space.end;
            }
            tokens.push_part(text, start..text.len());
            Ok(())
        })?;
        outputs.extend([Tensor::vector(tokens.texts), Tensor::vector(tokens.splits)]);
        outputs.extend([numbers(DType::I32, &tokens.starts)?, numbers(DType::I32, &tokens.ends)?]);
        Ok(())
    })
}

pub(crate) fn into_bytes(_: &Site<'_>) -> Made {
    kernel_with_outputs(|context, inputs, outputs| {
        let texts: &[Bytes] = inputs[0].as_slice()?;
        admit_tokens(context, texts)?;
        let mut splits = vec![0];
        let mut starts: Vec<i64> = Vec::new();
        for text in texts {
            starts.extend(0..text.len() as i64);
            splits.push(starts.len() as i64);
        }
        let ends: Vec<i64> = starts.iter().map(|start| start + 1).collect();
        outputs.extend([Tensor::vector(texts.concat()), Tensor::vector(splits)]);
        outputs.extend([numbers(DType::I32, &starts)?, numbers(DType::I32, &ends)?]);
        Ok(())
    })
}

fn is_space(point: i32) -> bool {
    char::from_u32(point as u32).is_some_and(char::is_whitespace)
}

pub(crate) fn at_spaces(_: &Site<'_>) -> Made {
    kernel_with_outputs(|_, inputs, outputs| group_points(inputs, outputs, false, is_space))
}

pub(crate) fn between_scripts(site: &Site<'_>) -> Made {
    let keeps_spaces: bool = site.attr("keep_whitespace")?;
    kernel_with_outputs(move |_, inputs, outputs| {
        group_points(inputs, outputs, keeps_spaces, |point| (script(point), keeps_spaces && is_space(point)))
    })
}

/// Makes a token of each run of code points of one kind. Spaces that are not kept drop out of their run.
fn group_points<K: PartialEq>(
    inputs: &[Tensor],
    outputs: &mut Vec<Tensor>,
    keeps_spaces: bool,
    kind: impl Fn(i32) -> K,
) -> Result<()> {
    let points: &[i32] = inputs[0].as_slice()?;
    let mut values = Vec::new();
    let (mut inner_splits, mut outer_splits) = (vec![0], vec![0]);
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for row in rows(&inputs[1], points.len())? {
        let mut offset = 0;
        for run in points[row].chunk_by(|&a, &b| kind(a) == kind(b)) {
            let is_kept = |&point: &i32| keeps_spaces || !is_space(point);
            if let Some((first, last)) = run.iter().position(is_kept).zip(run.iter().rposition(is_kept)) {
                values.extend(run.iter().copied().filter(is_kept));
                inner_splits.push(values.len() as i64);
                starts.push((offset + first) as i64);
                ends.push((offset + last + 1) as i64);
            }
            offset += run.len();
        }
        outer_splits.push(starts.len() as i64);
    }

    let dtype = inputs[1].dtype();
    outputs.extend([Tensor::vector(values), numbers(dtype, &inner_splits)?]);
    outputs.extend([Tensor::vector(starts), Tensor::vector(ends), numbers(dtype, &outer_splits)?]);
    Ok(())
}
