//! Getting at the bytes of the file that holds a graph.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use tfgraph_checkpoint::Mapping;
use tfgraph_graph_ir::{Bytes, DType, Error, Result, Tensor, invalid_argument};

/// The size limit of a protobuf message.
const MAX_FILE_BYTES: u64 = i32::MAX as u64;

pub(crate) struct ModelFile {
    pub(crate) bytes: Bytes,
    /// Tensors may be parts of a mapped file. They would keep all of any other in memory.
    pub(crate) is_mapped: bool,
}

pub(crate) fn open(path: &Path, mapping: Option<Mapping>) -> Result<ModelFile> {
    let failed = |error| Error::io(path, error);
    let too_large =
        || invalid_argument!("{}: the file is larger than the limit of {MAX_FILE_BYTES} bytes", path.display());
    let mut file = File::open(path).map_err(failed)?;
    let metadata = file.metadata().map_err(failed)?;
    if metadata.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }

    // A pipe or device reports no size.
    let size = if metadata.is_file() { metadata.len() as usize } else { 0 };
    if size > 0 {
        if let Some(mapping) = mapping {
            return Ok(ModelFile { bytes: mapping.map(&file, 0, size).map_err(failed)?, is_mapped: true });
        }
        let mut buffer = Tensor::for_loading(DType::U8, &[size], None).map_err(|error| error.about(path.display()))?;
        if read_all(&mut file, buffer.bytes_mut()?).map_err(failed)? {
            return Ok(ModelFile { bytes: buffer.into_bytes(), is_mapped: false });
        }
        file.rewind().map_err(failed)?;
    }

    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_large());
    }
    Ok(ModelFile { bytes: bytes.into(), is_mapped: false })
}

/// Whether the file had exactly the bytes to fill `buffer`. One that is being written may not.
fn read_all(file: &mut File, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Ok(()) => Ok(file.read(&mut [0])? == 0),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        Err(error) => Err(error),
    }
}
