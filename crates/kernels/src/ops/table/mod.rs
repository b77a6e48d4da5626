//! Lookup tables.

mod contents;
mod keys;
mod text_file;

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use tfgraph_graph_ir::{Node, PartialShape};

use self::contents::{Kind, Table};
use self::text_file::from_text_file;
use super::text::hash;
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

fn reading(handle: &Tensor) -> Result<RwLockReadGuard<'_, Table>> {
    Ok(handle.object::<RwLock<Table>>()?.read().unwrap_or_else(PoisonError::into_inner))
}

fn writing(handle: &Tensor) -> Result<RwLockWriteGuard<'_, Table>> {
    Ok(handle.object::<RwLock<Table>>()?.write().unwrap_or_else(PoisonError::into_inner))
}

fn mutable(handle: &Tensor) -> Result<RwLockWriteGuard<'_, Table>> {
    let table = writing(handle)?;
    if matches!(table.kind, Kind::Fixed { .. }) {
        return Err(error!(Unimplemented, "a HashTable cannot be changed once it is filled"));
    }
    Ok(table)
}

/// For each bucket, the index of its key. TensorFlow restores buckets as they are, so they follow its probing.
fn buckets(keys: &Tensor) -> Result<Vec<usize>> {
    let hashes: Vec<usize> = match keys.dtype() {
        DType::String => keys.as_slice::<Bytes>()?.iter().map(|key| hash::murmur(key) as usize).collect_fallibly(),
        _ => widened(keys)?.iter().map(|&key| key as usize).collect_fallibly(),
    };
    let mut buckets = fallible_vec(NO_ROW, (2 * keys.len()).next_power_of_two().max(4));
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
    if node.is_private_table() {
        let function: &str = node.attr(Node::OWNER).unwrap_or("");
        return Some((format!("private table:{function}"), node.name().to_string()));
    }
    let name = if shared_name.is_empty() { node.name().to_string() } else { shared_name.into() };
    Some((format!("table:{container}"), name))
}

fn create(site: &Site<'_>) -> Made {
    let op = site.node.op();
    let key_dtype = site.attr("key_dtype")?;
    let value_dtype = site.attr("value_dtype")?;
    let is_mutable = op.contains("Mutable");
    let value_shape = site.attr("value_shape").unwrap_or(PartialShape::scalar());
    let value_shape =
        value_shape.to_shape().ok_or_else(|| invalid_argument!("value_shape {value_shape} must be known"))?;
    let name = lasting_name(site.node);
    let fresh = move |context: &Context<'_>, inputs: &[Tensor]| {
        let kind = match inputs {
            [empty_key, deleted_key] if empty_key.rank() == 0 => {
                Kind::Dense { empty_key: empty_key.clone(), deleted_key: deleted_key.clone() }
            }
            [_, _] => return Err(error!(Unimplemented, "tables whose keys are vectors are not supported")),
            _ if is_mutable => Kind::Mutable,
            _ => Kind::Fixed { is_filled: false },
        };
        Table::new(context, kind, key_dtype, value_dtype, &value_shape).map(RwLock::new)
    };
    let is_shared = name.is_some();
    let handle = move |context: &Context<'_>, inputs: &mut [Tensor]| {
        let fresh = fresh(context, inputs)?;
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
