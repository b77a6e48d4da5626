//! Parsing `tf.Example` and `tf.SequenceExample` records, straight from their bytes.

mod column;
mod old;

use std::ops::Range;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Error, PartialShape};
use tfgraph_proto::wire::payloads;

use self::column::Column;
use crate::ops::sparse::{nested_indices, row_indices};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ParseExample ParseExampleV2 ParseSingleExample", parse_examples);
    kernels.add("ParseSequenceExampleV2", parse_sequences);
    old::register(kernels);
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

        let keys = keys.concat();
        let records = records.as_slice::<Bytes>()?;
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
            for (column, later) in columns.iter_mut().zip(share?) {
                column.append(later);
            }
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

        push_values(&mut ragged, outputs)?;
        for column in &ragged {
            // A single record has no row splits.
            let splits = if records.rank() == 0 { &[][..] } else { &column.splits };
            outputs.push(index_vector(DType::I64, splits)?);
        }
        Ok(())
    }

    /// `may_be_missing` has a flag for each dense list.
    fn parse_lists(
        &self,
        context: &Context<'_>,
        records: &Tensor,
        keys: [&[Bytes]; 3],
        may_be_missing: &[bool],
        outputs: &mut Vec<Tensor>,
    ) -> Result<()> {
        let [mut sparse, mut dense, mut ragged] =
            self.read(context, records, 2, keys, |at, column, record, list| {
                let among_dense = at.checked_sub(self.dtypes[0].len());
                let is_required = among_dense.and_then(|index| may_be_missing.get(index)) == Some(&false);
                require!(list.is_some() || !is_required, "the feature list is required, but missing");
                column.push_list(record, list.unwrap_or_default())
            })?;

        push_sparse(&mut sparse, outputs, |column| match records.rank() {
            0 => row_indices(&column.splits),
            _ => nested_indices(&[&column.record_splits, &column.splits], &[records.len()]),
        })?;

        for (column, shape) in dense.iter_mut().zip(&self.dense_shapes) {
            outputs.push(column.dense_steps(context, records.shape(), shape)?);
        }
        for column in &dense {
            outputs.push(column.step_counts(records.shape())?);
        }

        push_values(&mut ragged, outputs)?;
        for column in &ragged {
            outputs.push(index_vector(DType::I64, &column.record_splits)?);
        }
        for column in &ragged {
            outputs.push(index_vector(DType::I64, &column.splits)?);
        }
        Ok(())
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

fn push_values(columns: &mut [Column], outputs: &mut Vec<Tensor>) -> Result<()> {
    for column in columns {
        outputs.push(column.values()?);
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
    push_values(columns, outputs)?;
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
        for (tensor, &dtype) in parsed.iter().zip(&dtypes) {
            outputs.push(crate::ops::math::cast::cast(context, tensor, dtype)?);
        }
        Ok(())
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
        let records = &inputs[0];
        let may_be_missing = inputs[8].as_slice::<bool>()?;
        features.parse_features(context, records, key_lists(&inputs[2..])?, &inputs[9..], outputs)?;
        lists.parse_lists(context, records, key_lists(&inputs[5..])?, may_be_missing, outputs)
    })
}
