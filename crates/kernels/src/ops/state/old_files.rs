//! The ops of the savers from before TensorFlow 1.0.

use std::path::{Path, PathBuf};

use tfgraph_checkpoint::{Slice, write_first_format};
use tfgraph_graph_ir::{Code, Error, Node};

use super::files::{listed, path, writable};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Save SaveSlices", save);
    kernels.add("Restore RestoreSlice", restore);
}

fn save(site: &Site<'_>) -> Made {
    let has_slices = site.node.op() == "SaveSlices";
    kernel_with_outputs(move |context, inputs, _| {
        let mut inputs = inputs.to_vec();
        if !has_slices {
            inputs.insert(2, Tensor::zeros(DType::String, inputs[1].shape())?);
        }
        let parts = listed(&inputs, inputs.len() - 3)?.into_iter().zip(&inputs[3..]);
        let parts: Vec<(&str, Option<Slice>, &Tensor)> =
            parts.map(|((name, slice), tensor)| (name, slice, tensor)).collect();
        write_first_format(&writable(context, &inputs[0].item()?)?, &parts)
    })
}

/// The files that a name such as `model-?????-of-00002` stands for.
fn shards(context: &Context<'_>, pattern: &Path) -> Result<Vec<PathBuf>> {
    let name = pattern.file_name().unwrap_or_default().as_encoded_bytes();
    if !name.contains(&b'?') {
        return Ok(vec![pattern.into()]);
    }
    context.environment.files().check_read(pattern)?;
    let folder = Path::new(".").join(pattern.parent().unwrap_or(Path::new("")));
    let fits = |found: &[u8]| found.len() == name.len() && name.iter().zip(found).all(|(a, b)| *a == b'?' || a == b);
    let entries = folder.read_dir().map_err(|error| Error::io(&folder, error))?.flatten();
    let mut files: Vec<_> =
        entries.filter(|entry| fits(entry.file_name().as_encoded_bytes())).map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

fn restore(site: &Site<'_>) -> Made {
    let present = Delegate::new(site, &Node::new("restore", "RestoreV2").with("dtypes", [site.outputs[0].dtype]))?;
    kernel(move |context, inputs| {
        let pattern = path(&inputs[0].item()?)?;
        let name = inputs[1].clone().reshaped(&[1])?;
        let slice = inputs.get(2).cloned().unwrap_or_else(|| "".into()).reshaped(&[1])?;
        let mut outcome = Err(error!(NotFound, "no file matches {}", pattern.display()));
        for file in shards(context, &pattern)? {
            let file = Tensor::scalar(Bytes::copy_from_slice(file.as_os_str().as_encoded_bytes()));
            outcome = present.first(context, [file, name.clone(), slice.clone()]);
            if !outcome.as_ref().is_err_and(|error| error.code() == Code::NotFound) {
                break;
            }
        }
        outcome
    })
}
