//! Parsing `tf.Example` and `tf.SequenceExample` records, straight from their bytes.

use std::ops::Range;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Dim, Error, PartialShape};
use tfgraph_proto::wire::{payloads, varints};

use super::quoted;
use crate::ops::sparse::{nested_indices, row_indices};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ParseExample ParseExampleV2 ParseSingleExample", parse_examples);
    kernels.add("ParseSequenceExampleV2", parse_sequences);
}

fn malformed<E>(_: E) -> Error {
    invalid_argument!("it is not a serialized Example")
}

/// The payloads of a message's fields with this number.
#[inline]
fn numbered(message: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8]>> {
    payloads(message).filter_map(move |field| {
        field.map(|(number, payload)| (number == wanted).then_some(payload)).map_err(malformed).transpose()
    })
}

/// The values of one feature over many rows.
struct Column {
    key: Bytes,
    dtype: DType,
    strings: Vec<Bytes>,
    /// Floats or integers, in native byte order.
    numbers: Vec<u8>,
    splits: Vec<usize>,
    present: Vec<bool>,
    /// For a feature list, where each record's rows end.
    record_splits: Vec<usize>,
}

impl Column {
    /// With room for one value in each of so many rows.
    fn new(key: Bytes, dtype: DType, rows: usize) -> Self {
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
    fn append(&mut self, other: Self) {
        let (values, rows) = (self.splits[self.present.len()], self.present.len());
        self.strings.extend_fallibly(other.strings);
        self.numbers.extend_fallibly(other.numbers);
        self.splits.extend_fallibly(other.splits[1..].iter().map(|split| values + split));
        self.present.extend_fallibly(other.present);
        self.record_splits.extend_fallibly(other.record_splits[1..].iter().map(|split| rows + split));
    }

    fn about(&self, error: Error) -> Error {
        error.about(format_args!("feature {}", quoted(&self.key)))
    }

    /// Appends a row from an encoded `Feature` within `record`.
    fn push(&mut self, record: &Bytes, feature: &[u8]) -> Result<()> {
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
    fn push_list(&mut self, record: &Bytes, list: &[u8]) -> Result<()> {
        numbered(list, 1).try_for_each(|feature| self.push(record, feature?))?;
        self.record_splits.push_fallibly(self.present.len());
        Ok(())
    }

    fn values(&mut self) -> Result<Tensor> {
        if self.dtype == DType::String {
            return Ok(Tensor::vector(take(&mut self.strings)));
        }
        Tensor::from_bytes(self.dtype, &[self.splits[self.present.len()]], take(&mut self.numbers))
    }

    fn lengths(&self) -> impl Iterator<Item = usize> {
        self.splits.windows(2).map(|bounds| bounds[1] - bounds[0])
    }

    /// One row for each record; a first size that is unknown becomes the longest, with the default as padding.
    fn dense(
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
            let width = element_count(&shape)?;
            require!(
                default.is_empty() || default.len() == width,
                "the default {} does not have shape {shape:?}",
                default.describe()
            );
            if !self.present.contains(&false) && self.lengths().all(|len| len == width) {
                return values.reshaped(&joined(&[batch, &shape]));
            }
            let mut rows = room_for(context, self.present.len())?;
            for (record, (len, &present)) in self.lengths().zip(&self.present).enumerate() {
                require!(present || !default.is_empty(), "it is required, but record {record} lacks it");
                require!(
                    !present || len == width,
                    "record {record} has {len} values, but shape {shape:?} needs {width}"
                );
                rows.push_fallibly(if present { self.splits[record] / width.max(1) } else { NO_ROW });
            }
            return take_rows_or(context, &values, &rows, &joined(&[batch, &shape]), default);
        };
        let row = row.iter().copied().collect::<PartialShape>().to_shape().ok_or_else(not_known)?;
        let width = element_count(&row)?.max(1);
        require!(default.len() == 1, "the padding must be one value, but is {}", default.describe());
        require!(self.lengths().all(|len| len % width == 0), "the number of values is not a multiple of {width}");
        padded_rows(
            context,
            &values,
            &self.splits.iter().map(|split| split / width).collect_fallibly(),
            batch,
            &row,
            default,
        )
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

/// The sparse, dense and ragged features that a node wants from one map of a record.
struct Wanted {
    dtypes: [Vec<DType>; 3],
    dense_shapes: Vec<PartialShape>,
}

impl Wanted {
    fn of(site: &Site<'_>, prefix: &str, dense_types: &str) -> Result<Self> {
        let types = |name: &str| site.attr::<Vec<DType>>(name).unwrap_or_default();
        let dtypes = [
            types(&format!("{prefix}sparse_types")),
            types(dense_types),
            types(&format!("{prefix}ragged_value_types")),
        ];
        let dense_shapes: Vec<_> = site.attr(&format!("{prefix}dense_shapes"))?;
        require!(
            dense_shapes.len() == dtypes[1].len(),
            "there are {} dense shapes for {} types",
            dense_shapes.len(),
            dtypes[1].len()
        );
        Ok(Self { dtypes, dense_shapes })
    }

    /// Reads the map in field `number` of each record. `push` gets what a record has for a column, if anything.
    fn read(
        &self,
        context: &Context<'_>,
        records: &Tensor,
        number: u32,
        keys: [&[Bytes]; 3],
        push: impl Fn(usize, &mut Column, &Bytes, Option<&[u8]>) -> Result<()> + Sync,
    ) -> Result<[Vec<Column>; 3]> {
        /// A feature takes as long to parse as this many elements to copy.
        const FEATURE_WORK: usize = 100;
        require!(records.rank() <= 1, "serialized must be a scalar or a vector, but has shape {:?}", records.shape());
        let counts = keys.map(<[_]>::len);
        require!(
            counts == self.dtypes.each_ref().map(Vec::len),
            "the numbers of keys, {counts:?}, and of types differ"
        );
        let (keys, records) = (keys.concat(), records.as_slice::<Bytes>()?);
        let mut slots = HashMap::with_capacity(keys.len());
        let mut slot_of_column = Vec::with_capacity(keys.len());
        for key in &keys {
            let next = slots.len();
            slot_of_column.push(*slots.entry(&key[..]).or_insert(next));
        }

        let read_some = |range: Range<usize>| -> Result<Vec<Column>> {
            // The first share takes in the others.
            let rows = if range.start == 0 { records.len() } else { range.len() };
            let wanted = keys.iter().zip(self.dtypes.iter().flatten());
            let mut columns: Vec<_> = wanted.map(|(key, &dtype)| Column::new(key.clone(), dtype, rows)).collect();
            let mut found = vec![None; slots.len()];
            for index in range {
                let about = |error: Error| error.about(format_args!("record {index}"));
                find_entries(&records[index], number, &slots, &mut found).map_err(about)?;
                for (at, (column, &slot)) in columns.iter_mut().zip(&slot_of_column).enumerate() {
                    push(at, column, &records[index], found[slot]).map_err(|error| about(column.about(error)))?;
                }
            }
            Ok(columns)
        };
        let work = records.len().saturating_mul(keys.len() * FEATURE_WORK);
        let mut shares = map_ranges(context, records.len(), work, &read_some).into_iter();
        let mut columns = shares.next().transpose()?.unwrap_or_default();
        for share in shares {
            columns.iter_mut().zip(share?).for_each(|(column, later)| column.append(later));
        }
        let mut columns = columns.into_iter();
        Ok(counts.map(|count| columns.by_ref().take(count).collect()))
    }

    fn parse_features(
        &self,
        context: &Context<'_>,
        records: &Tensor,
        keys: [&[Bytes]; 3],
        defaults: &[Tensor],
        outputs: &mut Vec<Tensor>,
    ) -> Result<()> {
        let [mut sparse, mut dense, mut ragged] =
            self.read(context, records, 1, keys, |_, column, record, feature| {
                column.push(record, feature.unwrap_or_default())
            })?;
        push_sparse(&mut sparse, outputs, |column| match records.rank() {
            0 => nested_indices(&[], &column.splits[1..]),
            _ => row_indices(&column.splits),
        })?;
        for ((column, shape), default) in dense.iter_mut().zip(&self.dense_shapes).zip(defaults) {
            outputs.push(column.dense(context, records.shape(), shape, default).map_err(|error| column.about(error))?);
        }
        ragged.iter_mut().try_for_each(|column| column.values().map(|values| outputs.push(values)))?;
        // A single record has no row splits.
        let splits = ragged.iter().map(|column| if records.rank() == 0 { &[][..] } else { &column.splits });
        splits.into_iter().try_for_each(|splits| index_vector(DType::I64, splits).map(|splits| outputs.push(splits)))
    }
}

/// Sets `found` to the value of each wanted key; of several, the last counts.
fn find_entries<'a>(
    record: &'a [u8],
    number: u32,
    slots: &HashMap<&[u8], usize>,
    found: &mut [Option<&'a [u8]>],
) -> Result<()> {
    found.fill(None);
    for map in numbered(record, number) {
        for entry in numbered(map?, 1) {
            let mut parts: [&[u8]; 3] = [&[]; 3];
            for field in payloads(entry?) {
                let (number, payload) = field.map_err(malformed)?;
                parts[(number as usize - 1).min(2)] = payload;
            }
            if let Some(&slot) = slots.get(parts[0]) {
                found[slot] = Some(parts[1]);
            }
        }
    }
    Ok(())
}

/// Pushes all indices, then all values, then all shapes.
fn push_sparse(
    columns: &mut [Column],
    outputs: &mut Vec<Tensor>,
    locate: impl Fn(&Column) -> Result<[Tensor; 2]>,
) -> Result<()> {
    let located = columns.iter().map(locate).collect::<Result<Vec<_>>>()?;
    outputs.extend(located.iter().map(|[indices, _]| indices.clone()));
    columns.iter_mut().try_for_each(|column| column.values().map(|values| outputs.push(values)))?;
    outputs.extend(located.into_iter().map(|[_, shape]| shape));
    Ok(())
}

/// A kernel whose row splits are made as `i64`, and whose count of outputs follows from attributes that may disagree.
fn with_declared_outputs(
    site: &Site<'_>,
    parse: impl Fn(&Context<'_>, &[Tensor], &mut Vec<Tensor>) -> Result<()> + Send + Sync + 'static,
) -> Made {
    let dtypes: Vec<_> = site.outputs.iter().map(|port| port.dtype).collect();
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut parsed = Vec::with_capacity(dtypes.len());
        parse(context, inputs, &mut parsed)?;
        require!(parsed.len() == dtypes.len(), "the attributes disagree on the number of features");
        parsed.iter().zip(&dtypes).try_for_each(|(tensor, &dtype)| {
            crate::ops::math::cast::cast(context, tensor, dtype).map(|tensor| outputs.push(tensor))
        })
    })
}

fn parse_examples(site: &Site<'_>) -> Made {
    let wanted = Wanted::of(site, "", "Tdense")?;
    let (sparse, dense) = (wanted.dtypes[0].len(), wanted.dtypes[1].len());
    match site.node.op() {
        "ParseSingleExample" => {
            let keys: [Vec<Bytes>; 2] = [site.attr("sparse_keys")?, site.attr("dense_keys")?];
            with_declared_outputs(site, move |context, inputs, outputs| {
                require_rank(&inputs[0], 0, "serialized")?;
                wanted.parse_features(context, &inputs[0], [&keys[0], &keys[1], &[]], &inputs[1..], outputs)
            })
        }
        "ParseExample" => with_declared_outputs(site, move |context, inputs, outputs| {
            require_rank(&inputs[0], 1, "serialized")?;
            let (keys, defaults) = inputs[2..].split_at(inputs.len() - 2 - dense);
            let keys = keys.iter().map(Tensor::item).collect::<Result<Vec<Bytes>>>()?;
            let (sparse_keys, dense_keys) = keys.split_at(sparse.min(keys.len()));
            wanted.parse_features(context, &inputs[0], [sparse_keys, dense_keys, &[]], defaults, outputs)
        }),
        _ => with_declared_outputs(site, move |context, inputs, outputs| {
            wanted.parse_features(context, &inputs[0], key_lists(&inputs[2..])?, &inputs[5..], outputs)
        }),
    }
}

fn key_lists(inputs: &[Tensor]) -> Result<[&[Bytes]; 3]> {
    Ok([inputs[0].as_slice()?, inputs[1].as_slice()?, inputs[2].as_slice()?])
}

fn parse_sequences(site: &Site<'_>) -> Made {
    let features = Wanted::of(site, "context_", "Tcontext_dense")?;
    let lists = Wanted::of(site, "feature_list_", "feature_list_dense_types")?;
    with_declared_outputs(site, move |context, inputs, outputs| {
        let (records, may_be_missing) = (&inputs[0], inputs[8].as_slice::<bool>()?);
        features.parse_features(context, records, key_lists(&inputs[2..])?, &inputs[9..], outputs)?;
        let [mut sparse, mut dense, mut ragged] =
            lists.read(context, records, 2, key_lists(&inputs[5..])?, |at, column, record, list| {
                let is_required =
                    at.checked_sub(lists.dtypes[0].len()).and_then(|dense| may_be_missing.get(dense)) == Some(&false);
                require!(list.is_some() || !is_required, "the feature list is required, but missing");
                column.push_list(record, list.unwrap_or_default())
            })?;

        push_sparse(&mut sparse, outputs, |column| match records.rank() {
            0 => row_indices(&column.splits),
            _ => nested_indices(&[&column.record_splits, &column.splits], &[records.len()]),
        })?;
        for (column, shape) in dense.iter_mut().zip(&lists.dense_shapes) {
            let row = shape
                .to_shape()
                .ok_or_else(|| invalid_argument!("the shape {shape} of a feature list must be known"))?;
            let width = element_count(&row)?;
            require!(
                column.lengths().all(|len| len == width),
                "each step of feature list {} must have {width} values",
                quoted(&column.key)
            );
            let padding = Tensor::zeros(column.dtype, &[])?;
            outputs.push(padded_rows(
                context,
                &column.values()?,
                &column.record_splits,
                records.shape(),
                &row,
                &padding,
            )?);
        }
        for column in &dense {
            let lengths: Vec<_> =
                column.record_splits.windows(2).map(|bounds| bounds[1] - bounds[0]).collect_fallibly();
            outputs.push(index_tensor(DType::I64, records.shape(), &lengths)?);
        }
        ragged.iter_mut().try_for_each(|column| column.values().map(|values| outputs.push(values)))?;
        let splits =
            ragged.iter().map(|column| &column.record_splits).chain(ragged.iter().map(|column| &column.splits));
        splits.into_iter().try_for_each(|splits| index_vector(DType::I64, splits).map(|splits| outputs.push(splits)))
    })
}
