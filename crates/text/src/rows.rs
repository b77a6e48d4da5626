//! Ragged tensors: values, and the places where they split into rows.

use std::ops::Range;

use tfgraph_graph_ir::{Bytes, DType, Result, Tensor, require};
use tfgraph_kernels::Context;

/// What a token takes until it is in its tensors: a string, an id and two offsets, and as much again to grow.
const BYTES_PER_TOKEN: usize = 2 * (size_of::<Bytes>() + 3 * size_of::<i64>());

/// The rows that `splits` makes of `len` values.
pub(crate) fn rows(splits: &Tensor, len: usize) -> Result<Vec<Range<usize>>> {
    require!(splits.rank() == 1 && !splits.is_empty(), "row splits must be a vector, but are {}", splits.describe());
    let splits = splits.to_i64s()?;
    let fits = splits.is_sorted() && splits[0] >= 0 && splits[splits.len() - 1] <= len as i64;
    require!(fits, "row splits must rise from 0 to at most the number of values, {len}");
    Ok(splits.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect())
}

/// An `i32` or `i64` vector.
pub(crate) fn numbers(dtype: DType, values: &[i64]) -> Result<Tensor> {
    Tensor::from_i64s(dtype, &[values.len()], values)
}

/// Fails beyond the memory limit, if the strings might be cut into a token for each byte.
pub(crate) fn admit_tokens(context: &Context<'_>, texts: &[Bytes]) -> Result<()> {
    let bytes: usize = texts.iter().map(Bytes::len).sum();
    context.environment.buffers().admit(bytes.saturating_mul(BYTES_PER_TOKEN))
}

/// The tokens of several strings, as they are found.
pub(crate) struct Tokens {
    pub(crate) texts: Vec<Bytes>,
    pub(crate) ids: Vec<i64>,
    pub(crate) starts: Vec<i64>,
    pub(crate) ends: Vec<i64>,
    pub(crate) splits: Vec<i64>,
}

impl Tokens {
    /// One row for each string of `input`, which `split` fills.
    pub(crate) fn of(
        context: &Context<'_>,
        input: &Tensor,
        mut split: impl FnMut(&Bytes, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let texts: &[Bytes] = input.as_slice()?;
        admit_tokens(context, texts)?;
        let mut tokens =
            Self { texts: Vec::new(), ids: Vec::new(), starts: Vec::new(), ends: Vec::new(), splits: vec![0] };
        for text in texts {
            split(text, &mut tokens)?;
            tokens.splits.push(tokens.len() as i64);
        }
        Ok(tokens)
    }

    pub(crate) fn len(&self) -> usize {
        self.texts.len()
    }

    pub(crate) fn push(&mut self, text: Bytes, id: i64, place: Range<usize>) {
        self.texts.push(text);
        self.ids.push(id);
        self.starts.push(place.start as i64);
        self.ends.push(place.end as i64);
    }

    /// Adds a part of `text`, unless it is empty.
    pub(crate) fn push_part(&mut self, text: &Bytes, place: Range<usize>) {
        if !place.is_empty() {
            self.push(text.slice(place.clone()), 0, place);
        }
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.texts.truncate(len);
        self.ids.truncate(len);
        self.starts.truncate(len);
        self.ends.truncate(len);
    }
}

/// The one element of a tensor.
pub(crate) fn only<T: tfgraph_graph_ir::Element>(tensor: &Tensor, name: &str) -> Result<T> {
    require!(tensor.len() == 1, "{name} must be a scalar, but is {}", tensor.describe());
    Ok(tensor.as_slice::<T>()?[0].clone())
}
