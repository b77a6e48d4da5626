//! Collecting values for a dtype. Floats are rounded; any other conversion must keep the value.

use std::io::Write;
use std::ops::RangeInclusive;

use tfgraph_graph_ir::{Bytes, DType, Element, Result, Tensor, bf16, f16};

use super::{Problem, Reading};

pub(super) struct Values {
    pub(super) reading: Reading,
    store: Store,
}

enum Store {
    Floats(Vec<f64>),
    Integers { values: Vec<i128>, range: RangeInclusive<i128> },
    Strings { bytes: Vec<u8>, ends: Vec<usize> },
}

fn integer_range(dtype: DType) -> Option<RangeInclusive<i128>> {
    let bits = 8 * dtype.size();
    match dtype.storage() {
        DType::Bool => Some(0..=1),
        plain if plain.is_unsigned() => Some(0..=(1 << bits) - 1),
        plain if plain.is_integer() => Some(-(1 << (bits - 1))..=(1 << (bits - 1)) - 1),
        _ => None,
    }
}

fn overflows(dtype: DType, value: f64) -> bool {
    let is_infinite = match dtype {
        DType::F16 => f16::from_f64(value).is_infinite(),
        DType::BF16 => bf16::from_f64(value).is_infinite(),
        DType::F32 | DType::C64 => (value as f32).is_infinite(),
        _ => false,
    };
    is_infinite && value.is_finite()
}

#[cold]
pub(super) fn out_of_range(dtype: DType) -> Problem {
    match dtype {
        DType::Bool => Problem::new("is neither true nor false"),
        _ => Problem::new(format!("is outside the range of {dtype}")),
    }
}

impl Values {
    pub(super) fn new(reading: Reading) -> Self {
        let store = match integer_range(reading.dtype) {
            Some(range) => Store::Integers { values: Vec::new(), range },
            None if reading.dtype == DType::String => Store::Strings { bytes: Vec::new(), ends: Vec::new() },
            None => Store::Floats(Vec::new()),
        };
        Self { reading, store }
    }

    pub(super) fn takes_floats(&self) -> bool {
        matches!(self.store, Store::Floats(_))
    }

    pub(super) fn takes_strings(&self) -> bool {
        matches!(self.store, Store::Strings { .. })
    }

    pub(super) fn len(&self) -> usize {
        match &self.store {
            Store::Floats(values) => values.len(),
            Store::Integers { values, .. } => values.len(),
            Store::Strings { ends, .. } => ends.len(),
        }
    }

    pub(super) fn truncate(&mut self, len: usize) {
        match &mut self.store {
            Store::Floats(values) => values.truncate(len),
            Store::Integers { values, .. } => values.truncate(len),
            Store::Strings { bytes, ends } => {
                ends.truncate(len);
                bytes.truncate(ends.last().copied().unwrap_or(0));
            }
        }
    }

    pub(super) fn push_bool(&mut self, value: bool) -> Result<(), Problem> {
        if self.takes_strings() {
            return Err(Problem::new("is not text"));
        }
        self.push_integer(value.into())
    }

    pub(super) fn push_integer(&mut self, value: i128) -> Result<(), Problem> {
        match &mut self.store {
            // Straight to its type, since rounding twice may end on the other neighbour.
            Store::Floats(_) if self.reading.dtype == DType::F32 => return self.push_float((value as f32).into()),
            Store::Floats(_) => return self.push_float(value as f64),
            Store::Integers { values, range } if range.contains(&value) => values.push(value),
            Store::Integers { .. } => return Err(out_of_range(self.reading.dtype)),
            Store::Strings { bytes, ends } => {
                let _ = write!(bytes, "{value}");
                ends.push(bytes.len());
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn push_float(&mut self, value: f64) -> Result<(), Problem> {
        match &mut self.store {
            Store::Floats(_) if overflows(self.reading.dtype, value) => return Err(out_of_range(self.reading.dtype)),
            Store::Floats(values) => values.push(value),
            Store::Integers { .. } if value.fract() == 0.0 => return self.push_integer(value as i128),
            Store::Integers { .. } => return Err(Problem::new("is not a whole number")),
            // The model may know it as "5", "5.0" or "05".
            Store::Strings { .. } => return Err(Problem::new("is a float, which has no one spelling as text")),
        }
        Ok(())
    }

    pub(super) fn push_bytes(&mut self, value: &[u8]) -> Result<(), Problem> {
        let Store::Strings { bytes, ends } = &mut self.store else { return Err(Problem::new("is not a number")) };
        bytes.extend_from_slice(value);
        ends.push(bytes.len());
        Ok(())
    }

    /// A vector of them all.
    pub(super) fn into_tensor(self) -> Result<Tensor> {
        fn narrowed<T: Element>(values: &[i128], narrow: impl Fn(i128) -> T) -> Tensor {
            Tensor::vector(values.iter().copied().map(narrow).collect())
        }
        let dtype = self.reading.dtype;
        match self.store {
            Store::Floats(values) => Tensor::from_f64s(dtype, &[values.len()], &values),
            Store::Integers { values, .. } => {
                let bits = match dtype.size() {
                    1 => narrowed(&values, |value| value as u8),
                    2 => narrowed(&values, |value| value as u16),
                    4 => narrowed(&values, |value| value as u32),
                    _ => narrowed(&values, |value| value as u64),
                };
                bits.bitcast(dtype, &[values.len()])
            }
            Store::Strings { bytes, ends } => Ok(strings(bytes, &ends)),
        }
    }
}

/// A vector of the strings that lie end to end in `bytes`.
pub(crate) fn strings(bytes: Vec<u8>, ends: &[usize]) -> Tensor {
    let bytes = Bytes::from(bytes);
    let starts = std::iter::once(&0).chain(ends);
    Tensor::vector(starts.zip(ends).map(|(&start, &end)| bytes.slice(start..end)).collect())
}
