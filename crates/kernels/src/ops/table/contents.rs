//! What a table holds, and its account of the memory that takes.

use std::hash::Hash;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Error, Reservation};

use super::keys::StringRows;
use crate::ops::math::cast::cast;
use crate::support::*;

#[derive(Clone)]
pub(super) enum Kind {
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

pub(super) struct Table {
    pub(super) kind: Kind,
    pub(super) key_dtype: DType,
    /// The row in `values` of each key. A table uses one of the two maps.
    int_rows: HashMap<i64, usize>,
    string_rows: StringRows,
    /// Has rows to spare.
    pub(super) values: Tensor,
    /// Has room for every row.
    free_rows: Vec<usize>,
    /// The length of all strings among the values.
    text_bytes: usize,
    /// Stands for all but `values`, which counts as a tensor.
    memory: Reservation,
}

/// Empty for a tensor of another dtype.
fn strings_of(tensor: &Tensor) -> &[Bytes] {
    if tensor.dtype() == DType::String { tensor.as_slice().unwrap_or_default() } else { &[] }
}

fn text_len(tensor: &Tensor) -> usize {
    strings_of(tensor).iter().map(Bytes::len).fold(0, usize::saturating_add)
}

/// Fails if a map of this many keys would pass the memory limit.
pub(super) fn admit_keys<K>(context: &Context<'_>, count: usize) -> Result<()> {
    // A map has a power of two of buckets, with a byte of its own for each, and fills seven in eight.
    let buckets = (count + count / 7).next_power_of_two();
    context.environment.buffers().admit(buckets.saturating_mul(size_of::<(K, usize)>() + 1))
}

pub(super) fn no_room_for_keys(count: usize) -> Error {
    error!(ResourceExhausted, "out of memory for a table of {count} keys")
}

pub(super) fn reserve_keys<K: Hash + Eq>(
    context: &Context<'_>,
    rows: &mut HashMap<K, usize>,
    more: usize,
) -> Result<()> {
    let count = rows.len() + more;
    if count > rows.capacity() {
        admit_keys::<K>(context, count)?;
    }
    rows.try_reserve(more).map_err(|_| no_room_for_keys(count))
}

impl Table {
    pub(super) fn new(
        context: &Context<'_>,
        kind: Kind,
        key_dtype: DType,
        value_dtype: DType,
        value_shape: &[usize],
    ) -> Result<Self> {
        require!(key_dtype == DType::String || key_dtype.is_integer(), "a table cannot have keys of {key_dtype}");
        let values = Tensor::zeros(value_dtype, &joined(&[&[0], value_shape]))?;
        Ok(Self {
            kind,
            key_dtype,
            int_rows: HashMap::new(),
            string_rows: StringRows::default(),
            values,
            free_rows: Vec::new(),
            text_bytes: 0,
            memory: context.environment.buffers().reserve(0)?,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.int_rows.len() + self.string_rows.len()
    }

    pub(super) fn value_shape(&self) -> &[usize] {
        &self.values.shape()[1..]
    }

    pub(super) fn require_dtypes(&self, keys: DType, values: DType) -> Result<()> {
        let (own_keys, own_values) = (self.key_dtype, self.values.dtype());
        require!(
            (keys, values) == (own_keys, own_values),
            "the table maps {own_keys} to {own_values}, but the op has {keys} to {values}"
        );
        Ok(())
    }

    fn rows(&self, context: &Context<'_>, keys: &Tensor) -> Result<Vec<usize>> {
        /// A look-up takes as long as this many elements to copy.
        const KEY_WORK: usize = 32;
        let mut rows = fallible_vec(NO_ROW, keys.len());
        if keys.dtype() == DType::String {
            let keys = keys.as_slice::<Bytes>()?;
            for_each_part(context, &mut rows, 1, KEY_WORK, &|first, rows| {
                self.string_rows.find(&keys[first..], rows);
            });
        } else {
            let keys = widened(keys)?;
            for_each_part(context, &mut rows, 1, KEY_WORK / 2, &|first, rows| {
                for (row, key) in rows.iter_mut().zip(&keys[first..]) {
                    *row = *self.int_rows.get(key).unwrap_or(&NO_ROW);
                }
            });
        }
        Ok(rows)
    }

    pub(super) fn find(&self, context: &Context<'_>, keys: &Tensor, default: &Tensor) -> Result<Tensor> {
        self.require_dtypes(keys.dtype(), default.dtype())?;
        if let Kind::Fixed { is_filled: false } = self.kind {
            return Err(error!(FailedPrecondition, "Table not initialized."));
        }
        let shape = joined(&[keys.shape(), self.value_shape()]);
        if default.shape() != &shape[..] {
            require_shape(default, self.value_shape(), "the default value")?;
        }
        take_rows_or(context, &self.values, &self.rows(context, keys)?, &shape, default)
    }

    pub(super) fn insert(&mut self, context: &Context<'_>, keys: &Tensor, values: &Tensor) -> Result<()> {
        self.require_dtypes(keys.dtype(), values.dtype())?;
        require_shape(values, &joined(&[keys.shape(), self.value_shape()]), "values")?;
        // Whatever can fail comes first, so that no key is left without its value.
        let mut rows = room_for(context, keys.len())?;
        let mut distinct_rows = room_for(context, if values.dtype() == DType::String { keys.len() } else { 0 })?;
        self.make_room(context, keys)?;
        self.memory.resize(self.footprint().saturating_add(text_len(keys)).saturating_add(text_len(values)))?;

        let mut free = || self.free_rows.pop().unwrap_or(NO_ROW);
        if keys.dtype() == DType::String {
            rows.extend(keys.as_slice::<Bytes>()?.iter().map(|key| self.string_rows.get_or_insert(key, &mut free)));
        } else {
            rows.extend(widened(keys)?.iter().map(|&key| *self.int_rows.entry(key).or_insert_with(&mut free)));
        }

        if values.dtype() == DType::String {
            distinct_rows.extend_from_slice(&rows);
            distinct_rows.sort_unstable();
            distinct_rows.dedup();
        }
        let width = product(self.value_shape());
        let replaced = self.text_in_rows(&distinct_rows);
        update_rows(&mut self.values, &rows, width, values, Update::Assign)?;
        self.text_bytes = self.text_bytes + self.text_in_rows(&distinct_rows) - replaced;
        self.memory.resize(self.footprint())
    }

    /// Makes sure that these keys can be added without allocating.
    fn make_room(&mut self, context: &Context<'_>, keys: &Tensor) -> Result<()> {
        let count = keys.len();
        if self.free_rows.len() < count {
            let old = self.values.shape()[0];
            let added = count.max(old);
            let spare = context.zeros(self.values.dtype(), &resized(self.values.shape(), 0, added))?;
            let mut values = concatenate(context, &[self.values.clone(), spare], 0)?;
            values.count_strings(context.environment.buffers())?;
            let mut free_rows = room_for(context, old + added)?;
            free_rows.extend(self.free_rows.iter().copied().chain((old..old + added).rev()));
            (self.values, self.free_rows) = (values, free_rows);
            self.memory.resize(self.footprint())?;
        }
        if self.key_dtype == DType::String {
            self.string_rows.reserve(context, keys.as_slice()?)?;
        } else {
            reserve_keys(context, &mut self.int_rows, count)?;
        }
        self.memory.resize(self.footprint())
    }

    fn footprint(&self) -> usize {
        let maps = self.int_rows.allocation_size() + self.string_rows.footprint();
        maps + self.free_rows.capacity() * size_of::<usize>() + self.text_bytes
    }

    fn text_in_rows(&self, rows: &[usize]) -> usize {
        let width = product(self.value_shape());
        let texts = strings_of(&self.values);
        rows.iter().flat_map(|row| &texts[row * width..][..width]).map(Bytes::len).sum()
    }

    pub(super) fn remove(&mut self, keys: &Tensor) -> Result<()> {
        self.require_dtypes(keys.dtype(), self.values.dtype())?;
        if keys.dtype() == DType::String {
            self.free_rows.extend(keys.as_slice::<Bytes>()?.iter().filter_map(|key| self.string_rows.remove(key)));
        } else {
            self.free_rows.extend(widened(keys)?.iter().filter_map(|key| self.int_rows.remove(key)));
        }
        self.memory.resize(self.footprint())
    }

    /// Replaces the contents, or leaves them if it fails.
    pub(super) fn import(&mut self, context: &Context<'_>, keys: &Tensor, values: &Tensor) -> Result<()> {
        let mut table = Self::new(context, self.kind.clone(), self.key_dtype, self.values.dtype(), self.value_shape())?;
        match &self.kind {
            Kind::Mutable => table.insert(context, keys, values)?,
            Kind::Dense { empty_key, deleted_key } => {
                let values = values.clone().reshaped(&resized(self.values.shape(), 0, keys.len()))?;
                table.insert(context, &keys.clone().reshaped(&[keys.len()])?, &values)?;
                table.remove(empty_key)?;
                table.remove(deleted_key)?;
            }
            &Kind::Fixed { is_filled } => {
                table.kind = Kind::Fixed { is_filled: true };
                table.insert(context, keys, values)?;
                table.require_one_value_for_each_key(context, keys, values)?;
                if is_filled {
                    if table.len() != self.len() {
                        return Err(error!(FailedPrecondition, "Table was already initialized with different data."));
                    }
                    return Ok(());
                }
            }
        }
        *self = table;
        Ok(())
    }

    /// For a table that holds just these entries: fails if a key that repeats came with different values.
    fn require_one_value_for_each_key(&self, context: &Context<'_>, keys: &Tensor, values: &Tensor) -> Result<()> {
        if self.len() >= keys.len() {
            return Ok(());
        }
        let stored = take_rows(context, &self.values, &self.rows(context, keys)?, values.shape())?;
        if let Some(at) = (0..keys.len()).find(|&at| stored.section(at, &[]) != values.section(at, &[])) {
            let key = keys.section(at, &[])?;
            return Err(error!(FailedPrecondition, "the table is given different values for the key {key}"));
        }
        Ok(())
    }

    /// The keys and their rows, in the order of the rows.
    pub(super) fn entries(&self, context: &Context<'_>) -> Result<(Tensor, Vec<usize>)> {
        fn sorted<K: tfgraph_graph_ir::Element>(mut entries: Vec<(K, usize)>) -> (Tensor, Vec<usize>) {
            entries.sort_unstable_by_key(|entry| entry.1);
            let rows = entries.iter().map(|entry| entry.1).collect_fallibly();
            (Tensor::vector(entries.into_iter().map(|entry| entry.0).collect_fallibly()), rows)
        }
        let (keys, rows) = if self.key_dtype == DType::String {
            sorted(self.string_rows.entries(context)?)
        } else {
            sorted(self.int_rows.iter().map(|(&key, &row)| (key, row)).collect_fallibly())
        };
        Ok((cast(context, &keys, self.key_dtype)?, rows))
    }
}
