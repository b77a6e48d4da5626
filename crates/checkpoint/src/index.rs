//! What a checkpoint holds, and where.

use std::collections::BTreeMap;
use std::path::Path;

use tfgraph_graph_ir::{DType, Result, Shape, element_count, error};
use tfgraph_proto::bundle_header_proto::Endianness;
use tfgraph_proto::tensor_shape_proto::Dim;
use tfgraph_proto::{BundleEntryProto, BundleHeaderProto, Message, TensorShapeProto, VersionDef};

use crate::table;

const FORMAT_VERSION: i32 = 1;

#[derive(Default)]
pub(crate) struct Index {
    pub(crate) shard_count: i32,
    /// The byte order of the numbers in the shards.
    pub(crate) is_big_endian: bool,
    /// By tensor name, or by the key of a slice.
    pub(crate) entries: BTreeMap<Vec<u8>, BundleEntryProto>,
}

impl Index {
    pub(crate) fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        let corrupt = |fault: &dyn std::fmt::Display| {
            error!(DataLoss, "cannot read the checkpoint index {}: {fault}", path.display())
        };
        let mut rows = table::read(bytes).map_err(|fault| corrupt(&fault))?.into_iter();
        let (_, header) = rows.next().filter(|(key, _)| key.is_empty()).ok_or_else(|| corrupt(&"it has no header"))?;
        let header = BundleHeaderProto::decode(&header[..]).map_err(|fault| corrupt(&fault))?;
        if header.version.as_ref().is_some_and(|version| version.min_consumer > FORMAT_VERSION) {
            return Err(error!(
                Unimplemented,
                "{} is newer than version {FORMAT_VERSION} of the format",
                path.display()
            ));
        }
        let is_big_endian = header.endianness() == Endianness::Big;
        let entries = rows.map(|(key, value)| match BundleEntryProto::decode(&value[..]) {
            Ok(entry) if entry.slices.is_empty() && !(0..header.num_shards).contains(&entry.shard_id) => {
                Err(corrupt(&"a tensor lies in no shard"))
            }
            Ok(entry) => Ok((key, entry)),
            Err(fault) => Err(corrupt(&fault)),
        });
        Ok(Self { shard_count: header.num_shards, is_big_endian, entries: entries.collect::<Result<_>>()? })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let version = Some(VersionDef { producer: FORMAT_VERSION, ..Default::default() });
        let endianness = if self.is_big_endian { Endianness::Big } else { Endianness::Little };
        let header = BundleHeaderProto { num_shards: self.shard_count, endianness: endianness.into(), version };
        let entries = self.entries.iter().map(|(key, entry)| (&key[..], entry.encode_to_vec()));
        table::write([(&[][..], header.encode_to_vec())].into_iter().chain(entries))
    }

    /// Adds an entry. Two for one sliced tensor become one that lists the slices of both.
    pub(crate) fn add(&mut self, key: Vec<u8>, entry: BundleEntryProto) -> Result<()> {
        match self.entries.get_mut(&key) {
            _ if key.is_empty() || key.len() > table::MAX_KEY_LEN => {
                return Err(error!(
                    InvalidArgument,
                    "a tensor's name must have from 1 to {} bytes",
                    table::MAX_KEY_LEN
                ));
            }
            None => drop(self.entries.insert(key, entry)),
            Some(known)
                if !known.slices.is_empty()
                    && !entry.slices.is_empty()
                    && header(known).ok() == header(&entry).ok() =>
            {
                known.slices.extend(entry.slices);
            }
            Some(_) => {
                return Err(error!(InvalidArgument, "tensor {:?} is saved twice", String::from_utf8_lossy(&key)));
            }
        }
        Ok(())
    }
}

/// The dtype and shape of an entry's tensor.
pub(crate) fn header(entry: &BundleEntryProto) -> Result<(DType, Shape)> {
    let dtype =
        DType::from_number(entry.dtype).ok_or_else(|| error!(DataLoss, "its dtype {} is unknown", entry.dtype))?;
    let sizes = entry.shape.iter().flat_map(|shape| &shape.dim).map(|dim| usize::try_from(dim.size).ok());
    let shape = sizes.collect::<Option<Shape>>().filter(|shape| element_count(shape).is_ok());
    Ok((dtype, shape.ok_or_else(|| error!(DataLoss, "its shape is not valid"))?))
}

pub(crate) fn entry_for(dtype: DType, shape: &[usize]) -> BundleEntryProto {
    let dim = shape.iter().map(|&size| Dim { size: size as i64, ..Default::default() }).collect();
    BundleEntryProto {
        dtype: dtype.number(),
        shape: Some(TensorShapeProto { dim, unknown_rank: false }),
        ..Default::default()
    }
}
