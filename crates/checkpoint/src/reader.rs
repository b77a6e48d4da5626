//! Reading a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tfgraph_graph_ir::{
    BufferPool, Bytes, DType, Element, Error, Result, Shape, Tensor, check_room, error, require, room_for, suggestion,
};
use tfgraph_proto::{BundleEntryProto, VariantTensorDataProto};

use crate::files::{index_path, shard_path};
use crate::index::{Index, header};
use crate::{Mapping, Slice, checksum, first_format, strings, variants};

/// A smaller tensor is read and verified even where files may be mapped.
const SMALLEST_MAPPED: usize = 1 << 20;
/// A checksum is taken of so many bytes at a time, while they are still in the cache.
const CHUNK_BYTES: usize = 256 << 10;

/// A checkpoint whose index has been read. Tensors are read when asked for.
pub struct Checkpoint {
    prefix: PathBuf,
    pub(crate) index: Index,
    /// Empty for a checkpoint on disk.
    in_memory: BTreeMap<PathBuf, Bytes>,
    mapping: Option<Mapping>,
    pool: Option<Arc<BufferPool>>,
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

fn missing(path: &Path) -> Error {
    error!(NotFound, "the checkpoint file {} is missing", path.display())
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    if error.kind() == std::io::ErrorKind::NotFound { missing(path) } else { Error::io(path, error) }
}

impl Checkpoint {
    /// Opens the checkpoint whose files start with `prefix`, such as `model/variables/variables`.
    ///
    /// If there is no index, `prefix` may name a file in the format of the `Save` op, which is read whole.
    pub fn open(prefix: impl Into<PathBuf>) -> Result<Self> {
        Self::open_checked(prefix, &|_| Ok(()))
    }

    /// As [`open`](Self::open), if `check` accepts the path of each file that will be read.
    pub fn open_checked(prefix: impl Into<PathBuf>, check: &dyn Fn(&Path) -> Result<()>) -> Result<Self> {
        // Reading a pipe or a device might never end.
        let check = |path: &Path| -> Result<()> {
            check(path)?;
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(error!(FailedPrecondition, "{} is not a regular file", path.display()));
            }
            Ok(())
        };
        let prefix = prefix.into();
        let path = index_path(&prefix);
        check(&path)?;
        if !path.exists() && prefix.is_file() {
            check(&prefix)?;
            let file = std::fs::read(&prefix).map_err(|error| unreadable(&prefix, error))?;
            return Self::from_first_format(prefix, &file);
        }
        let index = Index::decode(&path, &std::fs::read(&path).map_err(|error| unreadable(&path, error))?)?;
        let shards: BTreeSet<_> = index.entries.values().map(|entry| entry.shard_id).collect();
        shards.into_iter().try_for_each(|shard| check(&shard_path(&prefix, shard, index.shard_count)))?;
        Ok(Self::new(prefix, index, BTreeMap::new()))
    }

    /// As [`open`](Self::open), among files that are held in memory by their paths.
    pub fn from_memory(prefix: impl Into<PathBuf>, files: BTreeMap<PathBuf, Bytes>) -> Result<Self> {
        let prefix = prefix.into();
        let path = index_path(&prefix);
        if let (None, Some(file)) = (files.get(&path), files.get(&prefix)) {
            return Self::from_first_format(prefix, file);
        }
        let index = Index::decode(&path, files.get(&path).ok_or_else(|| missing(&path))?)?;
        Ok(Self::new(prefix, index, files))
    }

    fn from_first_format(prefix: PathBuf, file: &[u8]) -> Result<Self> {
        // The rows, the converted shard as it grows, and the values of one tensor.
        check_room(file.len().saturating_mul(5))?;
        let shard = first_format::convert(&prefix, file)?;
        let in_memory = BTreeMap::from([(shard_path(&prefix, 0, 1), shard.data.into())]);
        Ok(Self::new(prefix, shard.index, in_memory))
    }

    fn new(prefix: PathBuf, index: Index, in_memory: BTreeMap<PathBuf, Bytes>) -> Self {
        Self { prefix, index, in_memory, mapping: None, pool: None }
    }

    /// With a [`Mapping`], large tensors stay in their files, and their checksums are not verified.
    #[must_use]
    pub fn with_mapping(self, mapping: Option<Mapping>) -> Self {
        Self { mapping, ..self }
    }

    /// Has the tensors that are read count against a pool's limit for as long as they live.
    #[doc(hidden)]
    #[must_use]
    pub fn charged_to(self, pool: &Arc<BufferPool>) -> Self {
        Self { pool: Some(pool.clone()), ..self }
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.index.entries.keys().filter(|key| key.first() != Some(&0)).filter_map(|key| str::from_utf8(key).ok())
    }

    /// The dtype and shape of a tensor.
    pub fn header(&self, name: &str) -> Result<(DType, Shape)> {
        header(self.entry(name)?).map_err(|error| self.about(name, error))
    }

    /// A whole tensor, however it was saved. Each element of a variant tensor is a `VariantTensorDataProto`.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        self.read_slice(name, &Slice::all_of(&self.header(name)?.1))
    }

    /// A part of a tensor, however it was saved.
    pub fn read_slice(&self, name: &str, slice: &Slice) -> Result<Tensor> {
        self.assemble(name, self.entry(name)?, slice).map_err(|error| self.about(name, error))
    }

    fn about(&self, name: &str, error: Error) -> Error {
        error.about(format_args!("tensor {name:?} of checkpoint {}", self.prefix.display()))
    }

    fn entry(&self, name: &str) -> Result<&BundleEntryProto> {
        let not_found = || {
            error!(
                NotFound,
                "Key {name} not found in checkpoint {}{}",
                self.prefix.display(),
                suggestion(name, self.names())
            )
        };
        self.index.entries.get(name.as_bytes()).ok_or_else(not_found)
    }

    fn assemble(&self, name: &str, entry: &BundleEntryProto, wanted: &Slice) -> Result<Tensor> {
        let (dtype, whole) = header(entry)?;
        require!(wanted.whole == whole, "it has shape {whole:?}, but the slice is of shape {:?}", wanted.whole);
        let stored = entry.slices.iter().map(|proto| {
            let slice = Slice::from_proto(&whole, proto)?;
            let entry = self.index.entries.get(&slice.key(name.as_bytes()))?;
            (header(entry).ok()? == (dtype, slice.shape())).then_some((slice, entry))
        });
        let mut stored = stored
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| error!(DataLoss, "one of its slices is missing or malformed"))?;
        if stored.is_empty() {
            stored.push((Slice::all_of(&whole), entry));
        }

        let shared = |slice: &Slice| slice.overlap(wanted).iter().map(Range::len).product::<usize>();
        let shape = wanted.shape();
        let covered = stored.iter().fold(0usize, |total, (slice, _)| total.saturating_add(shared(slice)));
        require!(
            covered == shape.iter().product(),
            "its saved slices hold {covered} of the elements of shape {shape:?}"
        );
        stored.retain(|(slice, _)| shared(slice) > 0);
        if let [(slice, entry)] = &stored[..]
            && slice.shape() == shape
        {
            return self.load(entry);
        }
        require!(!dtype.is_handle(), "a {dtype} tensor cannot be restored from or as a slice");
        stored.iter().try_for_each(|(_, entry)| self.locate(entry).map(drop))?;
        let mut tensor = Tensor::for_loading(dtype, &shape, self.pool.as_ref())?;
        let mut is_filled = Tensor::zeros(DType::U8, &shape)?;
        for (slice, entry) in &stored {
            slice.copy_overlap(&self.load(entry)?, wanted, &mut tensor)?;
            let mut ones = Tensor::zeros(DType::U8, &slice.shape())?;
            ones.bytes_mut()?.fill(1);
            slice.copy_overlap(&ones, wanted, &mut is_filled)?;
        }
        require!(!is_filled.bytes().contains(&0), "its saved slices overlap");
        Ok(tensor)
    }

    /// The shard, at the start of an entry's bytes, if it has enough of them.
    fn locate(&self, entry: &BundleEntryProto) -> Result<Box<dyn Source + '_>> {
        let (dtype, shape) = header(entry)?;
        let path = shard_path(&self.prefix, entry.shard_id, self.index.shard_count);
        let count = shape.iter().product::<usize>();
        let (offset, size) = (entry.offset as u64, entry.size as u64);
        let io = |error| unreadable(&path, error);
        // A variant's tensors have the byte order of their writer too, and do not say so.
        if dtype == DType::Resource || dtype == DType::Variant && self.index.is_big_endian {
            return Err(error!(Unimplemented, "this {dtype} tensor cannot be restored"));
        }
        // A string or a variant takes at least the byte that gives its length.
        let least = count.saturating_mul(dtype.size().max(1)) as u64;
        if size < least || size > least && dtype.size() > 0 {
            return Err(error!(DataLoss, "{size} bytes do not make a {dtype} tensor of shape {shape:?}"));
        }

        let mut file: Box<dyn Source> = match self.in_memory.get(&path) {
            Some(bytes) => Box::new(Cursor::new(bytes)),
            None if self.in_memory.is_empty() => Box::new(File::open(&path).map_err(io)?),
            None => return Err(missing(&path)),
        };
        let len = file.seek(SeekFrom::End(0)).map_err(io)?;
        let end = offset.saturating_add(size);
        if len < end {
            return Err(error!(
                OutOfRange,
                "{} is truncated: it has {len} bytes, but the tensor ends at byte {end}",
                path.display()
            ));
        }
        file.seek(SeekFrom::Start(offset)).map_err(io)?;
        Ok(file)
    }

    fn load(&self, entry: &BundleEntryProto) -> Result<Tensor> {
        let mut file = self.locate(entry)?;
        let (dtype, shape) = header(entry)?;
        let path = shard_path(&self.prefix, entry.shard_id, self.index.shard_count);
        let io = |error| unreadable(&path, error);
        let corrupt = || error!(DataLoss, "{} is corrupt: the tensor does not match its checksum", path.display());

        if let Some(mapping) = self.mapping.filter(|_| self.is_mappable(entry, dtype)) {
            return Tensor::from_mapped(dtype, &shape, map(mapping, &path, entry).map_err(io)?);
        }

        let (tensor, crc) = if dtype.size() > 0 {
            let mut tensor = Tensor::for_loading(dtype, &shape, self.pool.as_ref())?;
            let crc = self.read_plain(&mut *file, dtype, tensor.bytes_mut()?).map_err(io)?;
            (tensor, crc)
        } else {
            let mut stored = Tensor::for_loading(DType::U8, &[entry.size as usize], self.pool.as_ref())?;
            file.read_exact(stored.bytes_mut()?).map_err(io)?;
            self.decode_elements(stored, dtype, &shape)?.ok_or_else(corrupt)?
        };
        if checksum::mask(crc) == entry.crc32c { Ok(tensor) } else { Err(corrupt()) }
    }

    /// Whether a tensor can be used as it lies in its file. Bools must be looked at, to be sure that they are 0 or 1.
    fn is_mappable(&self, entry: &BundleEntryProto, dtype: DType) -> bool {
        let is_native = dtype.size() > 0 && dtype != DType::Bool && !self.index.is_big_endian;
        let is_aligned = (entry.offset as usize).is_multiple_of(dtype.size());
        self.in_memory.is_empty() && is_native && is_aligned && entry.size as usize >= SMALLEST_MAPPED
    }

    /// Fills the bytes of a plain tensor, and gives their unmasked checksum.
    fn read_plain(&self, file: &mut dyn Source, dtype: DType, bytes: &mut [u8]) -> std::io::Result<u32> {
        let mut crc = 0;
        for chunk in bytes.chunks_mut(CHUNK_BYTES) {
            file.read_exact(chunk)?;
            crc = crc32c::crc32c_append(crc, chunk);
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
        } else if self.index.is_big_endian {
            let number_size = if dtype.is_complex() { dtype.size() / 2 } else { dtype.size() };
            bytes.chunks_exact_mut(number_size).for_each(<[u8]>::reverse);
        }
        Ok(crc)
    }

    /// A string or variant tensor and its unmasked checksum, unless the stored bytes are malformed.
    fn decode_elements(&self, stored: Tensor, dtype: DType, shape: &[usize]) -> Result<Option<(Tensor, u32)>> {
        fn shaped<T: Element>(decoded: Option<(Vec<T>, u32)>, shape: &[usize]) -> Result<Option<(Tensor, u32)>> {
            decoded.map(|(elements, crc)| Ok((Tensor::from_vec(shape, elements)?, crc))).transpose()
        }
        let count: usize = shape.iter().product();
        if dtype == DType::String {
            let strings = room_for(count)?;
            return shaped(strings::decode(&stored.into_bytes(), count, self.index.is_big_endian, strings), shape);
        }
        // The messages are copied out of the stored bytes.
        check_room(count.saturating_mul(size_of::<VariantTensorDataProto>()).saturating_add(stored.len()))?;
        shaped(variants::decode(stored.bytes(), count), shape)
    }
}

/// The bytes of an entry. Touching a page past the end of the file would raise a signal.
fn map(mapping: Mapping, path: &Path, entry: &BundleEntryProto) -> std::io::Result<Bytes> {
    let file = File::open(path)?;
    // A save may have replaced the file since the entry was located.
    if file.metadata()?.len() < entry.offset as u64 + entry.size as u64 {
        return Err(std::io::ErrorKind::UnexpectedEof.into());
    }
    mapping.map(&file, entry.offset as u64, entry.size as usize)
}

#[cfg(test)]
mod tests {
    use tfgraph_graph_ir::Complex32;

    use super::*;
    use crate::index::entry_for;

    #[test]
    fn big_endian_numbers_are_turned_around() {
        let cases = [
            (Tensor::from([0x0102i16, -2]), &b"\x01\x02\xff\xfe"[..]),
            (Tensor::scalar(1.5f64), b"\x3f\xf8\0\0\0\0\0\0"),
            (Tensor::scalar(Complex32::new(1.0, -2.0)), b"\x3f\x80\0\0\xc0\0\0\0"),
        ];
        for (tensor, stored) in cases {
            let (size, crc32c) = (stored.len() as i64, checksum::mask(crc32c::crc32c(stored)));
            let entry = BundleEntryProto { size, crc32c, ..entry_for(tensor.dtype(), tensor.shape()) };
            let index = Index { shard_count: 1, is_big_endian: true, entries: [(b"x".to_vec(), entry)].into() };
            let files = [("a.index".into(), index.encode().into()), ("a.data-00000-of-00001".into(), stored.into())];
            assert_eq!(Checkpoint::from_memory("a", files.into()).unwrap().read("x").unwrap(), tensor);
        }
    }
}
