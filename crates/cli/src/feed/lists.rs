//! Nested lists, as Python and JSON write them.

use anyhow::{Error, Result, anyhow, bail, ensure};
use tfgraph_graph_ir::{Bytes, Complex32, Complex64, DType, Element, MAX_RANK, Tensor, bf16, f16};

use super::quoted;

/// A list, or one bare element, as a tensor of `dtype`. Each number is read from its own digits, so it is rounded once.
pub(super) fn parse(text: &str, dtype: DType) -> Result<Tensor> {
    macro_rules! by_dtype {
        ($($read:ident: $($stored:ident $type:ty),*;)*) => {
            match dtype.storage() {
                $($(DType::$stored => Reader::tensor(text, dtype, |reader| reader.word($read::<$type>)),)*)*
                DType::Bool => Reader::tensor(text, dtype, |reader| reader.word(boolean)),
                DType::String => Reader::tensor(text, dtype, Reader::string),
                _ => bail!("a {dtype} tensor cannot be written as a list"),
            }
        };
    }
    let stored = by_dtype!(
        integer: I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64;
        float: F16 f16, BF16 bf16, F32 f32, F64 f64, C64 Complex32, C128 Complex64;
    )?;
    let shape = stored.shape().to_vec();
    Ok(if stored.dtype() == dtype { stored } else { stored.bitcast(dtype, &shape)? })
}

fn truth_as_number(word: &str) -> &str {
    match word {
        "true" | "True" => "1",
        "false" | "False" => "0",
        _ => word,
    }
}

/// A whole number may be written as a float, if a float holds it exactly.
fn integer<T: TryFrom<i128>>(word: &str) -> Option<T> {
    const FIRST_INEXACT: f64 = (1_u64 << 53) as f64;
    let as_float = || word.parse::<f64>().ok().filter(|value| value.fract() == 0.0 && value.abs() < FIRST_INEXACT);
    truth_as_number(word).parse().ok().or_else(|| Some(as_float()? as i128))?.try_into().ok()
}

fn boolean(word: &str) -> Option<bool> {
    integer::<u8>(word).filter(|&number| number < 2).map(|number| number == 1)
}

fn float<T: std::str::FromStr>(word: &str) -> Option<T> {
    truth_as_number(word).parse().ok()
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    dtype: DType,
    /// The length of the lists at each depth, once one of them has ended.
    sizes: Vec<Option<usize>>,
    /// The depth of the elements, once one was seen.
    rank: Option<usize>,
}

impl<'a> Reader<'a> {
    fn tensor<T: Element>(text: &'a str, dtype: DType, element: fn(&mut Self) -> Result<T>) -> Result<Tensor> {
        let mut reader = Self { text, rest: text, dtype, sizes: Vec::new(), rank: None };
        let mut elements = Vec::new();
        let read = reader.value(0, &mut |reader| element(reader).map(|value| elements.push(value)));
        read.and_then(|()| reader.end()).map_err(|error| reader.locate(error))?;
        let shape: Vec<usize> = reader.sizes.into_iter().flatten().collect();
        Ok(Tensor::from_vec(&shape, elements)?)
    }

    fn locate(&self, error: Error) -> Error {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        error.context(format!("line {}, column {column}", before.matches('\n').count() + 1))
    }

    fn excerpt(&self) -> String {
        self.rest.chars().take(20).collect()
    }

    fn eat(&mut self, token: char) -> bool {
        self.rest = self.rest.trim_start();
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn end(&mut self) -> Result<()> {
        self.rest = self.rest.trim_start();
        ensure!(self.rest.is_empty(), "the value has ended, but {:?} follows", self.excerpt());
        Ok(())
    }

    fn value(&mut self, depth: usize, element: &mut impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        const MIXED: &str = "lists and single values are mixed, so they make no tensor";
        // Python puts a complex number in parentheses, and otherwise they make a tuple.
        let close = if self.eat('[') {
            ']'
        } else if !self.dtype.is_complex() && self.eat('(') {
            ')'
        } else {
            ensure!(!self.rest.is_empty(), "there is no value");
            ensure!(!self.rest.starts_with('{'), "expected a list, but found an object; give just one of its values");
            element(self)?;
            ensure!(self.sizes.len() == depth, MIXED);
            self.rank = Some(depth);
            return Ok(());
        };
        ensure!(depth < MAX_RANK, "lists nest deeper than the limit of {MAX_RANK}");
        ensure!(self.rank.is_none_or(|rank| depth < rank), MIXED);
        if self.sizes.len() == depth {
            self.sizes.push(None);
        }

        let mut len = 0;
        while !self.eat(close) {
            ensure!(!self.rest.is_empty(), "a list lacks its closing {close}");
            self.value(depth + 1, element)?;
            len += 1;
            let may_go_on = self.eat(',') || self.rest.is_empty() || self.rest.starts_with(close);
            ensure!(may_go_on, "expected a comma or {close}, but found {:?}", self.excerpt());
        }
        let size = *self.sizes[depth].get_or_insert(len);
        ensure!(size == len, "the lists are ragged: this one has {len} items, and an earlier one {size}");
        Ok(())
    }

    fn word<T>(&mut self, read: fn(&str) -> Option<T>) -> Result<T> {
        let is_wrapped = self.eat('(');
        let end = self.rest.find(|c: char| c.is_whitespace() || ",])".contains(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        let shown = || if word.is_empty() { self.excerpt() } else { word.chars().take(40).collect() };
        let value =
            read(word).ok_or_else(|| anyhow!("the tensor is {}, which cannot hold {:?}", self.dtype, shown()))?;
        self.rest = rest;
        ensure!(!is_wrapped || self.eat(')'), "a complex number is written as (1+2j)");
        Ok(value)
    }

    fn string(&mut self) -> Result<Bytes> {
        ensure!(quoted::starts(self.rest), "expected a string in quotes, but found {:?}", self.excerpt());
        quoted::take(&mut self.rest).map(Bytes::from)
    }
}
