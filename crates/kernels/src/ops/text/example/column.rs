//! Gathering one feature from many records, and making tensors of it.

use tfgraph_graph_ir::{Dim, Error, PartialShape};
use tfgraph_proto::wire::{payloads, varints};

use super::{malformed, numbered};
use crate::ops::text::quoted;
use crate::support::*;

/// The values of one feature over many rows.
pub(super) struct Column {
    key: Bytes,
    dtype: DType,
    strings: Vec<Bytes>,
    /// Floats or integers, in native byte order.
    numbers: Vec<u8>,
    pub(super) splits: Vec<usize>,
    present: Vec<bool>,
    /// For a feature list, where each record's rows end.
    pub(super) record_splits: Vec<usize>,
}

impl Column {
    /// With room for one value in each of so many rows.
    pub(super) fn new(key: Bytes, dtype: DType, rows: usize) -> Self {
        let mut column = Self {
            key,
            dtype,
            strings: Vec::new(),
            numbers: Vec::new(),
            splits: Vec::new(),
            present: Vec::new(),
            record_splits: vec![0],
        };
        column.strings.reserve_fallibly(if dtype == DType::String { rows } else { 0 });
        column.numbers.reserve_fallibly(rows * dtype.size());
        column.splits.reserve_fallibly(rows + 1);
        column.present.reserve_fallibly(rows);
        column.splits.push(0);
        column
    }

    /// Appends the rows of later records.
    pub(super) fn append(&mut self, other: Self) {
        let rows = self.present.len();
        let values = self.splits[rows];
        self.strings.extend_fallibly(other.strings);
        self.numbers.extend_fallibly(other.numbers);
        self.splits.extend_fallibly(other.splits[1..].iter().map(|split| values + split));
        self.present.extend_fallibly(other.present);
        self.record_splits.extend_fallibly(other.record_splits[1..].iter().map(|split| rows + split));
    }

    pub(super) fn about(&self, error: Error) -> Error {
        error.about(format_args!("feature {}", quoted(&self.key)))
    }

    /// Appends a row from an encoded `Feature` within `record`.
    #[inline]
    pub(super) fn push(&mut self, record: &Bytes, feature: &[u8]) -> Result<()> {
        let list = payloads(feature).next().transpose().map_err(malformed)?;
        let mut end = self.splits[self.present.len()];
        if let Some((kind, list)) = list {
            let dtype = *[DType::String, DType::F32, DType::I64].get(kind as usize - 1).ok_or_else(|| malformed(()))?;
            require!(
                dtype == self.dtype,
                "it holds {}, but {} is expected",
                dtype.tensorflow_name(),
                self.dtype.tensorflow_name()
            );
            for payload in numbered(list, 1) {
                end += self.push_values(record, payload?)?;
            }
        }
        self.present.push_fallibly(list.is_some());
        self.splits.push_fallibly(end);
        Ok(())
    }

    /// Appends one string or a run of numbers, and says how many values that made.
    #[inline]
    fn push_values(&mut self, record: &Bytes, payload: &[u8]) -> Result<usize> {
        let before = self.numbers.len();
        match self.dtype {
            DType::String => {
                self.strings.push_fallibly(record.slice_ref(payload));
                Ok(1)
            }
            DType::F32 => {
                let (floats, []) = payload.as_chunks::<4>() else { return Err(malformed(())) };
                self.numbers.reserve_fallibly(payload.len());
                for &float in floats {
                    self.numbers.extend_from_slice(&u32::from_le_bytes(float).to_ne_bytes());
                }
                Ok(floats.len())
            }
            _ => {
                for int in varints(payload) {
                    self.numbers.reserve_fallibly(size_of::<u64>());
                    self.numbers.extend_from_slice(&int.map_err(malformed)?.to_ne_bytes());
                }
                Ok((self.numbers.len() - before) / size_of::<u64>())
            }
        }
    }

    /// Appends a row for each step of an encoded `FeatureList`.
    #[inline]
    pub(super) fn push_list(&mut self, record: &Bytes, list: &[u8]) -> Result<()> {
        numbered(list, 1).try_for_each(|feature| self.push(record, feature?))?;
        self.record_splits.push_fallibly(self.present.len());
        Ok(())
    }

    pub(super) fn values(&mut self) -> Result<Tensor> {
        if self.dtype == DType::String {
            return Ok(Tensor::vector(take(&mut self.strings)));
        }
        Tensor::from_bytes(self.dtype, &[self.splits[self.present.len()]], take(&mut self.numbers))
    }

    fn lengths(&self) -> impl Iterator<Item = usize> {
        self.splits.windows(2).map(|bounds| bounds[1] - bounds[0])
    }

    /// One row for each record; a first size that is unknown becomes the longest, with the default as padding.
    pub(super) fn dense(
        &mut self,
        context: &Context<'_>,
        batch: &[usize],
        shape: &PartialShape,
        default: &Tensor,
    ) -> Result<Tensor> {
        let values = self.values()?;
        let not_known = || invalid_argument!("only the first size of shape {shape} may be unknown");
        let Some([Dim::Unknown, row @ ..]) = shape.dims() else {
            let shape = shape.to_shape().ok_or_else(not_known)?;
            return self.fixed_rows(context, values, batch, &shape, default);
        };

        let row = row.iter().copied().collect::<PartialShape>().to_shape().ok_or_else(not_known)?;
        let width = element_count(&row)?.max(1);
        require!(default.len() == 1, "the padding must be one value, but is {}", default.describe());
        require!(self.lengths().all(|len| len % width == 0), "the number of values is not a multiple of {width}");
        let splits: Vec<usize> = self.splits.iter().map(|split| split / width).collect_fallibly();
        padded_rows(context, &values, &splits, batch, &row, default)
    }

    /// An empty default means that every record must have the feature.
    fn fixed_rows(
        &self,
        context: &Context<'_>,
        values: Tensor,
        batch: &[usize],
        shape: &[usize],
        default: &Tensor,
    ) -> Result<Tensor> {
        let width = element_count(shape)?;
        let default_fits = default.is_empty() || default.len() == width;
        require!(default_fits, "the default {} does not have shape {shape:?}", default.describe());
        if !self.present.contains(&false) && self.lengths().all(|len| len == width) {
            return values.reshaped(&joined(&[batch, shape]));
        }

        let mut rows = room_for(context, self.present.len())?;
        for (record, (len, &present)) in self.lengths().zip(&self.present).enumerate() {
            require!(present || !default.is_empty(), "it is required, but record {record} lacks it");
            require!(!present || len == width, "record {record} has {len} values, but shape {shape:?} needs {width}");
            rows.push_fallibly(if present { self.splits[record] / width.max(1) } else { NO_ROW });
        }
        take_rows_or(context, &values, &rows, &joined(&[batch, shape]), default)
    }

    /// For a feature list: each record's steps, padded with zeros to the most that one has.
    pub(super) fn dense_steps(
        &mut self,
        context: &Context<'_>,
        batch: &[usize],
        shape: &PartialShape,
    ) -> Result<Tensor> {
        let row =
            shape.to_shape().ok_or_else(|| invalid_argument!("the shape {shape} of a feature list must be known"))?;
        let width = element_count(&row)?;
        let are_whole = self.lengths().all(|len| len == width);
        require!(are_whole, "each step of feature list {} must have {width} values", quoted(&self.key));

        let padding = Tensor::zeros(self.dtype, &[])?;
        padded_rows(context, &self.values()?, &self.record_splits, batch, &row, &padding)
    }

    /// For a feature list: how many steps each record has.
    pub(super) fn step_counts(&self, batch: &[usize]) -> Result<Tensor> {
        let counts: Vec<_> = self.record_splits.windows(2).map(|bounds| bounds[1] - bounds[0]).collect_fallibly();
        index_tensor(DType::I64, batch, &counts)
    }
}

/// The runs of rows between `splits`, padded to the longest.
fn padded_rows(
    context: &Context<'_>,
    values: &Tensor,
    splits: &[usize],
    batch: &[usize],
    row: &[usize],
    padding: &Tensor,
) -> Result<Tensor> {
    let longest = splits.windows(2).map(|bounds| bounds[1] - bounds[0]).max().unwrap_or(0);
    let mut rows = room_for(context, longest.saturating_mul(splits.len()))?;
    rows.extend(
        splits.windows(2).flat_map(|bounds| (bounds[0]..bounds[1]).chain(std::iter::repeat(NO_ROW)).take(longest)),
    );
    take_rows_or(context, values, &rows, &joined(&[batch, &[longest], row]), padding)
}
