//! Files and checkpoints.

use std::path::{Path, PathBuf};

use tfgraph_checkpoint::{Checkpoint, Slice, Writer, local_path, merge, write_whole};
use tfgraph_graph_ir::{Code, Error};

use super::serialized;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ReadFile", |_| kernel(|context, inputs| read_file(context, &inputs[0]).map(Tensor::scalar)));
    kernels.add("WriteFile", |_| {
        kernel_with_outputs(|context, inputs, _| {
            write_whole(&writable(context, &inputs[0].item()?)?, &scalar::<Bytes>(&inputs[1], "contents")?)
        })
    });
    kernels.add("SaveV2", |_| kernel_with_outputs(|context, inputs, _| save(context, inputs)));
    kernels.add("RestoreV2", restore);
    kernels.add("MergeV2Checkpoints", merge_checkpoints);
    kernels.add("ShardedFilename ShardedFilespec", |_| kernel(sharded_name));
}

fn text(bytes: &Bytes) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid_argument!("{bytes:?} is not UTF-8"))
}

pub(super) fn path(bytes: &Bytes) -> Result<PathBuf> {
    #[cfg(unix)]
    let name = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes);
    #[cfg(not(unix))]
    let name = text(bytes)?;
    local_path(Path::new(name)).map(Path::to_owned)
}

pub(super) fn writable(context: &Context<'_>, name: &Bytes) -> Result<PathBuf> {
    let path = path(name)?;
    context.environment.files().check_write(&path).map(|()| path)
}

/// The contents of the file that a scalar names.
pub(crate) fn read_file(context: &Context<'_>, name: &Tensor) -> Result<Bytes> {
    let (path, files) = (path(&scalar(name, "filename")?)?, context.environment.files());
    if let Some(contents) = files.in_memory.get(&path) {
        return Ok(contents.clone());
    }
    files.check_read(&path)?;
    let metadata = path.metadata().map_err(|error| Error::io(&path, error))?;
    if !metadata.is_file() {
        return Err(error!(FailedPrecondition, "{} is not a regular file", path.display()));
    }
    context.environment.buffers().admit(metadata.len() as usize)?;
    counted_text(context, std::fs::read(&path).map_err(|error| Error::io(&path, error))?)
}

/// The name and slice of each of `count` tensors, from inputs 1 and 2.
pub(super) fn listed(inputs: &[Tensor], count: usize) -> Result<Vec<(&str, Option<Slice>)>> {
    require_shape(&inputs[1], &[count], "tensor_names")?;
    require_shape(&inputs[2], &[count], "shape_and_slices")?;
    let slice = |spec: &Bytes| if spec.is_empty() { Ok(None) } else { text(spec)?.parse().map(Some) };
    inputs[1]
        .as_slice()?
        .iter()
        .zip(inputs[2].as_slice()?)
        .map(|(name, spec)| Ok((text(name)?, slice(spec)?)))
        .collect()
}

fn save(context: &Context<'_>, inputs: &[Tensor]) -> Result<()> {
    let listed = listed(inputs, inputs.len() - 3)?;
    let mut writer = Writer::create(writable(context, &inputs[0].item()?)?)?;
    for ((name, slice), tensor) in listed.into_iter().zip(&inputs[3..]) {
        let tensor = &serialized::for_checkpoint(tensor)?;
        match slice {
            Some(slice) => writer.add_slice(name, &slice, tensor)?,
            None => writer.add(name, tensor)?,
        }
    }
    writer.finish()
}

fn open_checkpoint(context: &Context<'_>, prefix: &Path) -> Result<Checkpoint> {
    Checkpoint::open_checked(prefix, &|file| context.environment.files().check_read(file))
}

fn restore(site: &Site<'_>) -> Made {
    let dtypes: Vec<_> = site.outputs.iter().map(|port| port.dtype).collect();
    kernel_with_outputs(move |context, inputs, outputs| {
        let (prefix, files) = (path(&inputs[0].item()?)?, context.environment.files());
        let checkpoint = match Checkpoint::from_memory(&prefix, files.in_memory.clone()) {
            Err(error) if error.code() == Code::NotFound => open_checkpoint(context, &prefix)?,
            found => found?,
        };
        let checkpoint = checkpoint.with_mapping(files.mapping).charged_to(context.environment.buffers());
        let (listed, mut bytes) = (listed(inputs, dtypes.len())?, 0usize);
        for ((name, slice), &dtype) in listed.iter().zip(&dtypes) {
            let (saved, shape) = checkpoint.header(name)?;
            require!(
                saved == dtype,
                "tensor {name:?} of checkpoint {} is {saved}, but {dtype} is wanted",
                prefix.display()
            );
            bytes =
                bytes.saturating_add(product(&slice.as_ref().map_or(shape, Slice::shape)).saturating_mul(dtype.size()));
        }
        if files.mapping.is_none() {
            context.environment.buffers().admit(bytes)?;
        }
        let mut tensors = vec![Ok(Tensor::default()); listed.len()];
        for_each_part(context, &mut tensors, 1, bytes / listed.len().max(1), &|first, part| {
            for (tensor, (name, slice)) in part.iter_mut().zip(&listed[first..]) {
                *tensor =
                    slice.as_ref().map_or_else(|| checkpoint.read(name), |slice| checkpoint.read_slice(name, slice));
            }
        });
        for tensor in tensors {
            outputs.push(serialized::from_checkpoint(context, &tensor?)?);
        }
        Ok(())
    })
}

fn merge_checkpoints(site: &Site<'_>) -> Made {
    let delete_folders: bool = site.attr("delete_old_dirs")?;
    let allow_missing: bool = site.attr("allow_missing_files")?;
    kernel_with_outputs(move |context, inputs, _| {
        require_rank(&inputs[0], 1, "checkpoint_prefixes")?;
        let destination = writable(context, &scalar(&inputs[1], "destination_prefix")?)?;
        let mut prefixes =
            inputs[0].as_slice()?.iter().map(|prefix| writable(context, prefix)).collect::<Result<Vec<_>>>()?;
        for prefix in take(&mut prefixes) {
            match open_checkpoint(context, &prefix) {
                Err(error) if allow_missing && error.code() == Code::NotFound => {}
                opened => opened.map(|_| prefixes.push(prefix))?,
            }
        }
        require!(!prefixes.is_empty(), "none of the checkpoints to merge exists");
        merge(&prefixes, &destination)?;
        for folder in prefixes.iter().filter_map(|prefix| prefix.parent()).filter(|_| delete_folders) {
            // This removes a folder only if it is empty.
            let _ = std::fs::remove_dir(folder);
        }
        Ok(())
    })
}

fn sharded_name(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let shard = if inputs.len() == 3 { format!("{:05}", scalar_int(&inputs[1], "shard")?) } else { "?????".into() };
    let suffix = format!("-{shard}-of-{:05}", scalar_int(&inputs[inputs.len() - 1], "num_shards")?);
    Ok(Tensor::scalar(Bytes::from([&scalar::<Bytes>(&inputs[0], "basename")?, suffix.as_bytes()].concat())))
}
