//! Lookup tables.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use hashbrown::HashMap;
use tfgraph_graph_ir::{Node, PartialShape};

use super::convert::parse_numbers;
use super::{hash, quoted};
use crate::ops::math::cast::cast;
use crate::ops::state::files::read_file;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "HashTable HashTableV2 MutableHashTable MutableHashTableV2 MutableHashTableOfTensors MutableHashTableOfTensorsV2 \
         MutableDenseHashTableV2 AnonymousHashTable AnonymousMutableHashTable AnonymousMutableHashTableOfTensors \
         AnonymousMutableDenseHashTable",
        create,
    );
    kernels.add("LookupTableFind LookupTableFindV2", |_| {
        kernel(|context, inputs| reading(&inputs[0])?.find(context, &inputs[1], &inputs[2]))
    });
    kernels.add("LookupTableSize LookupTableSizeV2", |_| {
        kernel(|_, inputs| Ok(Tensor::scalar(reading(&inputs[0])?.len() as i64)))
    });
    kernels.add("LookupTableExport LookupTableExportV2", export);
    kernels.add("InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2", |_| {
        kernel_with_outputs(|context, inputs, _| writing(&inputs[0])?.import(context, &inputs[1], &inputs[2]))
    });
    kernels.add("InitializeTableFromTextFile InitializeTableFromTextFileV2", from_text_file);
    kernels.add("LookupTableInsert LookupTableInsertV2", |_| {
        kernel_with_outputs(|context, inputs, _| mutable(&inputs[0])?.insert(context, &inputs[1], &inputs[2]))
    });
    kernels.add("LookupTableRemoveV2", |_| kernel_with_outputs(|_, inputs, _| mutable(&inputs[0])?.remove(&inputs[1])));
}

#[derive(Clone)]
enum Kind {
    /// Filled once.
    Fixed {
        is_filled: bool,
    },
    Mutable,
    /// Mutable, and imported and exported as an array of buckets in which two keys mark the unused ones.
    Dense {
        empty_key: Tensor,
        deleted_key: Tensor,
    },
}

#[derive(Clone)]
struct Table {
    kind: Kind,
    key_dtype: DType,
    /// The row in `values` of each key. A table uses one of the two maps.
    int_rows: HashMap<i64, usize>,
    string_rows: HashMap<Bytes, usize>,
    /// Has rows to spare.
    values: Tensor,
    free_rows: Vec<usize>,
}

fn reading(handle: &Tensor) -> Result<RwLockReadGuard<'_, Table>> {
    Ok(handle.object::<RwLock<Table>>()?.read().unwrap_or_else(PoisonError::into_inner))
}

fn writing(handle: &Tensor) -> Result<RwLockWriteGuard<'_, Table>> {
    Ok(handle.object::<RwLock<Table>>()?.write().unwrap_or_else(PoisonError::into_inner))
}

fn mutable(handle: &Tensor) -> Result<RwLockWriteGuard<'_, Table>> {
    let table = writing(handle)?;
    if matches!(table.kind, Kind::Fixed { .. }) {
        Err(error!(Unimplemented, "a HashTable cannot be changed once it is filled"))
    } else {
        Ok(table)
    }
}

impl Table {
    fn new(kind: Kind, key_dtype: DType, value_dtype: DType, value_shape: &[usize]) -> Result<Self> {
        require!(key_dtype == DType::String || key_dtype.is_integer(), "a table cannot have keys of {key_dtype}");
        let values = Tensor::zeros(value_dtype, &joined(&[&[0], value_shape]))?;
        Ok(Self {
            kind,
            key_dtype,
            int_rows: HashMap::new(),
            string_rows: HashMap::new(),
            values,
            free_rows: Vec::new(),
        })
    }

    fn len(&self) -> usize {
        self.int_rows.len() + self.string_rows.len()
    }

    fn value_shape(&self) -> &[usize] {
        &self.values.shape()[1..]
    }

    fn require_dtypes(&self, keys: DType, values: DType) -> Result<()> {
        let (own_keys, own_values) = (self.key_dtype, self.values.dtype());
        require!(
            (keys, values) == (own_keys, own_values),
            "the table maps {own_keys} to {own_values}, but the op has {keys} to {values}"
        );
        Ok(())
    }

    fn rows(&self, keys: &Tensor) -> Result<Vec<usize>> {
        Ok(match keys.dtype() {
            DType::String => {
                keys.as_slice::<Bytes>()?.iter().map(|key| *self.string_rows.get(key).unwrap_or(&NO_ROW)).collect()
            }
            _ => widened(keys)?.iter().map(|key| *self.int_rows.get(key).unwrap_or(&NO_ROW)).collect(),
        })
    }

    fn find(&self, context: &Context<'_>, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        self.require_dtypes(keys.dtype(), default.dtype())?;
        if let Kind::Fixed { is_filled: false } = self.kind {
            return Err(error!(FailedPrecondition, "Table not initialized."));
        }
        let shape = joined(&[keys.shape(), self.value_shape()]);
        if default.shape() != &shape[..] {
            require_shape(default, self.value_shape(), "the default value")?;
        }
        take_rows_or(context, &self.values, &self.rows(keys)?, &shape, default)
    }

    fn insert(&mut self, context: &Context<'_>, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.require_dtypes(keys.dtype(), values.dtype())?;
        require_shape(values, &joined(&[keys.shape(), self.value_shape()]), "values")?;
        if self.free_rows.len() < keys.len() {
            let (old, added) = (self.values.shape()[0], keys.len().max(self.values.shape()[0]));
            let spare = context.zeros(values.dtype(), &resized(self.values.shape(), 0, added))?;
            self.values = concatenate(context, &[self.values.clone(), spare], 0)?;
            self.free_rows.extend((old..old + added).rev());
        }
        let mut free = || self.free_rows.pop().unwrap_or(NO_ROW);
        let rows: Vec<_> = if keys.dtype() == DType::String {
            self.string_rows.reserve(keys.len());
            keys.as_slice::<Bytes>()?
                .iter()
                .map(|key| *self.string_rows.entry(key.clone()).or_insert_with(&mut free))
                .collect()
        } else {
            widened(keys)?.iter().map(|&key| *self.int_rows.entry(key).or_insert_with(&mut free)).collect()
        };
        let width = product(self.value_shape());
        update_rows(&mut self.values, &rows, width, values, Update::Assign)
    }

    fn remove(&mut self, keys: &Tensor) -> Result<()> {
        self.require_dtypes(keys.dtype(), self.values.dtype())?;
        match keys.dtype() {
            DType::String => {
                self.free_rows.extend(keys.as_slice::<Bytes>()?.iter().filter_map(|key| self.string_rows.remove(key)))
            }
            _ => self.free_rows.extend(widened(keys)?.iter().filter_map(|key| self.int_rows.remove(key))),
        }
        Ok(())
    }

    /// Replaces the contents, or leaves them if it fails.
    fn import(&mut self, context: &Context<'_>, keys: &Tensor, values: &Tensor) -> Result<()> {
        let mut table = Self::new(self.kind.clone(), self.key_dtype, self.values.dtype(), self.value_shape())?;
        match &self.kind {
            Kind::Mutable => table.insert(context, keys, values)?,
            Kind::Dense { empty_key, deleted_key } => {
                let values = values.clone().reshaped(&resized(self.values.shape(), 0, keys.len()))?;
                table.insert(context, &keys.clone().reshaped(&[keys.len()])?, &values)?;
                table.remove(empty_key).and_then(|()| table.remove(deleted_key))?;
            }
            &Kind::Fixed { is_filled } => {
                table.kind = Kind::Fixed { is_filled: true };
                table.insert(context, keys, values)?;
                if table.len() < keys.len() {
                    let stored = take_rows(context, &table.values, &table.rows(keys)?, values.shape())?;
                    if let Some(at) = (0..keys.len()).find(|&at| stored.section(at, &[]) != values.section(at, &[])) {
                        return Err(error!(
                            FailedPrecondition,
                            "the table is given different values for the key {}",
                            keys.section(at, &[])?
                        ));
                    }
                }
                match is_filled {
                    true if table.len() == self.len() => return Ok(()),
                    true => {
                        return Err(error!(FailedPrecondition, "Table was already initialized with different data."));
                    }
                    false => {}
                }
            }
        }
        *self = table;
        Ok(())
    }

    /// The keys and their rows, in the order of the rows.
    fn entries(&self, context: &Context<'_>) -> Result<(Tensor, Vec<usize>)> {
        fn sorted<K: tfgraph_graph_ir::Element>(rows: &HashMap<K, usize>) -> (Tensor, Vec<usize>) {
            let mut entries: Vec<_> = rows.iter().map(|(key, &row)| (key.clone(), row)).collect();
            entries.sort_unstable_by_key(|entry| entry.1);
            let (keys, rows): (Vec<_>, _) = entries.into_iter().unzip();
            (Tensor::vector(keys), rows)
        }
        let (keys, rows) =
            if self.key_dtype == DType::String { sorted(&self.string_rows) } else { sorted(&self.int_rows) };
        Ok((cast(context, &keys, self.key_dtype)?, rows))
    }
}

/// For each bucket, the index of its key. TensorFlow restores buckets as they are, so they follow its probing.
fn buckets(keys: &Tensor) -> Result<Vec<usize>> {
    let hashes: Vec<usize> = match keys.dtype() {
        DType::String => keys.as_slice::<Bytes>()?.iter().map(|key| hash::murmur(key) as usize).collect(),
        _ => widened(keys)?.iter().map(|&key| key as usize).collect(),
    };
    let mut buckets = vec![NO_ROW; (2 * keys.len()).next_power_of_two().max(4)];
    let mask = buckets.len() - 1;
    for (index, hash) in hashes.into_iter().enumerate() {
        let (mut at, mut probes) = (hash & mask, 0);
        while buckets[at] != NO_ROW {
            probes += 1;
            at = (at + probes) & mask;
        }
        buckets[at] = index;
    }
    Ok(buckets)
}

fn export(site: &Site<'_>) -> Made {
    let dtypes = (site.outputs[0].dtype, site.outputs[1].dtype);
    kernel_with_outputs(move |context, inputs, outputs| {
        let table = reading(&inputs[0])?;
        table.require_dtypes(dtypes.0, dtypes.1)?;
        let (keys, rows) = table.entries(context)?;
        let values = take_rows(context, &table.values, &rows, &resized(table.values.shape(), 0, rows.len()))?;
        if let Kind::Dense { empty_key, .. } = &table.kind {
            let buckets = buckets(&keys)?;
            outputs.push(take_rows_or(context, &keys, &buckets, &[buckets.len(), 1], empty_key)?);
            outputs.push(take_rows(context, &values, &buckets, &[buckets.len(), product(table.value_shape())])?);
        } else {
            outputs.extend([keys, values]);
        }
        Ok(())
    })
}

/// The container and name under which the session keeps a node's table. An anonymous table has none.
fn lasting_name(node: &Node) -> Option<(String, String)> {
    let shared_name: &str = node.attr("shared_name").ok()?;
    let container: &str = node.attr("container").unwrap_or("");
    Some(match shared_name {
        _ if node.is_private_table() => {
            let function: &str = node.attr(Node::OWNER).unwrap_or("");
            (format!("private table:{function}"), node.name().to_string())
        }
        "" => (format!("table:{container}"), node.name().to_string()),
        name => (format!("table:{container}"), name.into()),
    })
}

fn create(site: &Site<'_>) -> Made {
    let op = site.node.op();
    let (key_dtype, value_dtype, is_mutable) =
        (site.attr("key_dtype")?, site.attr("value_dtype")?, op.contains("Mutable"));
    let value_shape = site.attr("value_shape").unwrap_or(PartialShape::scalar());
    let value_shape =
        value_shape.to_shape().ok_or_else(|| invalid_argument!("value_shape {value_shape} must be known"))?;
    let name = lasting_name(site.node);
    let fresh = move |inputs: &[Tensor]| {
        let kind = match inputs {
            [empty_key, deleted_key] if empty_key.rank() == 0 => {
                Kind::Dense { empty_key: empty_key.clone(), deleted_key: deleted_key.clone() }
            }
            [_, _] => return Err(error!(Unimplemented, "tables whose keys are vectors are not supported")),
            _ if is_mutable => Kind::Mutable,
            _ => Kind::Fixed { is_filled: false },
        };
        Table::new(kind, key_dtype, value_dtype, &value_shape).map(RwLock::new)
    };
    let is_shared = name.is_some();
    let handle = move |context: &Context<'_>, inputs: &mut [Tensor]| {
        let fresh = fresh(inputs)?;
        let table = if let Some((container, name)) = &name {
            context.environment.resource(container, name, || fresh)?
        } else {
            Arc::new(fresh)
        };
        let handle = Tensor::handle(DType::Resource, table);
        reading(&handle)?.require_dtypes(key_dtype, value_dtype)?;
        Ok(handle)
    };
    if is_shared && site.inputs.is_empty() {
        let handle = handle(&site.context, &mut [])?;
        return kernel(move |_, _| Ok(handle.clone()));
    }
    kernel(handle)
}

/// A carriage return belongs to a line unless it is the last byte.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').filter(|line| *line != b"\r").map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

fn from_text_file(site: &Site<'_>) -> Made {
    const WHOLE_LINE: i64 = -2;
    const LINE_NUMBER: i64 = -1;
    let (key_index, value_index, offset): (i64, i64, i64) =
        (site.attr("key_index")?, site.attr("value_index")?, site.attr("offset")?);
    let wanted = site.attr::<usize>("vocab_size").ok();
    let [delimiter] = site.attr::<Bytes>("delimiter")?[..] else {
        return Err(invalid_argument!("the delimiter must be one byte"));
    };
    kernel_with_outputs(move |context, inputs, _| {
        let mut table = writing(&inputs[0])?;
        if let Kind::Fixed { is_filled: true } = table.kind {
            return Ok(());
        }
        let (contents, name) = (read_file(context, &inputs[1])?, quoted(&inputs[1].item::<Bytes>()?));
        let lines: Vec<_> = lines(&contents).take(wanted.unwrap_or(usize::MAX)).collect();
        require!(
            wanted.is_none_or(|wanted| lines.len() == wanted),
            "{name} has {} lines, fewer than vocab_size",
            lines.len()
        );
        if lines.is_empty() {
            let cause = if wanted.is_some() { "vocab_size is 0" } else { "the file is empty" };
            return Err(error!(OutOfRange, "cannot fill a table from {name}: {cause}"));
        }
        let column = |index: i64, dtype: DType| {
            if index == LINE_NUMBER {
                return Ok(Tensor::vector((0..lines.len() as i64).map(|line| line.wrapping_add(offset)).collect()));
            }
            let fields = lines.iter().zip(1..).map(|(line, number): (_, usize)| {
                require!(!line.is_empty(), "line {number} is empty");
                let field = if index == WHOLE_LINE {
                    Some(*line)
                } else {
                    line.split(|&byte| byte == delimiter).nth(index as usize)
                };
                field
                    .map(|field| contents.slice_ref(field))
                    .ok_or_else(|| invalid_argument!("line {number} has no column {index}"))
            });
            parse_numbers(&Tensor::vector(fields.collect::<Result<_>>()?), dtype)
        };
        let (keys, values) = (column(key_index, table.key_dtype), column(value_index, table.values.dtype()));
        keys.and_then(|keys| table.import(context, &keys, &values?)).map_err(|error| error.about(name))
    })
}
