//! Writing a model, in the form that its destination's name asks for.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tfgraph_checkpoint::draft::{Draft, inherit_access, sync_folder, uninterrupted};
use tfgraph_graph_ir::proto::Encoded;
use tfgraph_session::{Format, Model};
use tracing::warn;

use crate::{ending, output, progress};

const BINARY_FILE: &str = "saved_model.pb";
const TEXT_FILE: &str = "saved_model.pbtxt";
/// The parts of a SavedModel that stay true of a rewritten graph.
const COPIED_PARTS: [&str; 4] = ["variables", "assets", "assets.extra", "keras_metadata.pb"];
/// The parts that describe one graph.
const GRAPH_PARTS: [&str; 4] = [BINARY_FILE, TEXT_FILE, "fingerprint.pb", "debug"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Form {
    /// Protobuf's binary format (.pb, .meta).
    Binary,
    /// Protobuf's text format (.pbtxt).
    Text,
    /// One node to a line (.tfgraph). TensorFlow does not read it.
    Compact,
}

impl Form {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "pb" | "meta" => Some(Self::Binary),
            "pbtxt" | "textproto" | "txtpb" => Some(Self::Text),
            "tfgraph" => Some(Self::Compact),
            _ => None,
        }
    }

    fn warn_of_ending(self, path: &Path) {
        match self {
            // The ending chose the form, or `--to` overrode it on purpose.
            _ if Self::of(path).is_some() => {}
            Self::Binary => ending::warn_unless(path, &["pb"], "a TensorFlow model in binary form"),
            Self::Text => ending::warn_unless(path, &["txt"], "a TensorFlow model in text form"),
            Self::Compact => ending::warn_unless(path, &["txt"], "compact text"),
        }
    }

    /// The content of the model's file. Whatever this form cannot hold is named in a warning.
    pub(crate) fn encode(self, model: &Model) -> Result<Encoded> {
        Ok(match self {
            Self::Binary => model.encoded()?,
            Self::Text => model.to_text_proto()?.into_bytes().into(),
            Self::Compact => {
                if model.format() != Format::GraphDef {
                    warn!(
                        "compact text holds only the graph, without signatures, collections or the values of variables"
                    );
                }
                let omitted = Vec::from_iter(model.graph.omitted_from_compact_text());
                if !omitted.is_empty() {
                    warn!("compact text leaves out what tfgraph does not need: {}", omitted.join(", "));
                }
                model.graph.to_string().into_bytes().into()
            }
        })
    }
}

/// Writes a model in `form`, or else in the form that the ending of `path` stands for, or else in binary.
pub(crate) fn model(model: &Model, path: &Path, form: Option<Form>) -> Result<()> {
    progress::step("writing the model");
    let form = form.or(Form::of(path)).unwrap_or(Form::Binary);
    encoded(model, path, form, &form.encode(model)?)
}

/// As [`model`], for one that was frozen from a model in `source`. Only that one's extra assets come along.
pub(crate) fn frozen(model: &Model, path: &Path, source: Option<&Path>) -> Result<()> {
    progress::step("writing the model");
    let form = Form::of(path).unwrap_or(Form::Binary);
    with_parts(model, path, form, &form.encode(model)?, source.map(|source| (source, &["assets.extra"][..])))
}

/// As [`model`], with the content that [`Form::encode`] gave. A SavedModel becomes a folder, unless `path` names a file.
pub(crate) fn encoded(model: &Model, path: &Path, form: Form, content: &Encoded) -> Result<()> {
    with_parts(model, path, form, content, Some((model.folder().unwrap_or(Path::new(".")), &COPIED_PARTS)))
}

/// Writes a SavedModel as it was read, but with the variables of the checkpoint at `prefix`, whose files are moved.
pub(crate) fn with_variables(model: &Model, path: &Path, prefix: &Path) -> Result<()> {
    let source = model.folder().unwrap_or(Path::new("."));
    let fill = |folder: &Path| {
        let parts = COPIED_PARTS.iter().filter(|&&part| part != "variables" && source.join(part).exists());
        parts.into_iter().try_for_each(|part| copy_tree(&source.join(part), &folder.join(part)))?;
        fs::create_dir(folder.join("variables"))?;
        tfgraph_checkpoint::merge(&[prefix.into()], &folder.join("variables/variables"))?;
        Ok(model.encoded()?.write_to(&mut fs::File::create(folder.join(BINARY_FILE))?)?)
    };
    write_folder(path, fill).with_context(|| format!("cannot write {}", path.display()))
}

/// A SavedModel gets those of the named parts that the source folder has.
fn with_parts(
    model: &Model,
    path: &Path,
    form: Form,
    content: &Encoded,
    source: Option<(&Path, &[&str])>,
) -> Result<()> {
    form.warn_of_ending(path);
    let write = |file: &mut fs::File| -> Result<()> { Ok(content.write_to(file)?) };
    if model.format() != Format::SavedModel || form == Form::Compact {
        return output::write_file(path, write);
    }
    let (source, parts) = source.unwrap_or((Path::new("."), &[]));
    let parts = parts.iter().filter(|part| source.join(part).exists());
    if Form::of(path).is_some() && !path.is_dir() {
        if parts.count() > 0 && source.canonicalize().ok() != output::folder_of(path).canonicalize().ok() {
            warn!(
                "{} is without the SavedModel's variables and assets; a name with no ending gets a folder with them",
                path.display()
            );
        }
        return output::write_file(path, write);
    }
    write_folder(path, |folder| {
        parts.into_iter().try_for_each(|part| copy_tree(&source.join(part), &folder.join(part)))?;
        write(&mut fs::File::create(folder.join(if form == Form::Text { TEXT_FILE } else { BINARY_FILE }))?)
    })
    .with_context(|| format!("cannot write {}", path.display()))
}

/// Makes the folder `path` once `fill` has succeeded. A SavedModel that is there is replaced; nothing else is.
fn write_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.into());
    let present = replaceable_entries(path)?;
    let staging = Draft::folder(path)?;
    let (new, old) = (staging.path().join("new"), staging.path().join("old"));
    fs::create_dir(&new)?;
    fill(&new)?;
    let is_part = |name: &OsStr| COPIED_PARTS.iter().chain(&GRAPH_PARTS).any(|part| name == *part);
    for other in present.iter().filter(|entry| !is_part(&entry.file_name())) {
        copy_tree(&other.path(), &new.join(other.file_name()))?;
    }
    settle(&new, path)?;

    uninterrupted(|| {
        if path.exists() {
            fs::rename(path, &old)?;
        }
        fs::rename(&new, path).inspect_err(|_| drop(fs::rename(&old, path)))
    })?;
    sync_folder(output::folder_of(path));
    Ok(())
}

/// What is in a folder that a SavedModel may take the place of. Fails for any other.
pub(crate) fn replaceable_entries(path: &Path) -> Result<Vec<fs::DirEntry>> {
    let present: Vec<_> = if path.exists() { path.read_dir()?.collect::<Result<_, _>>()? } else { Vec::new() };
    let is_saved_model = [BINARY_FILE, TEXT_FILE].iter().any(|file| path.join(file).exists());
    ensure!(present.is_empty() || is_saved_model, "it exists and is not a SavedModel");
    Ok(present)
}

/// Puts a file, or a folder with all that is in it, on the disk, with the modes of what it will replace.
fn settle(new: &Path, old: &Path) -> Result<()> {
    if new.is_dir() {
        for entry in new.read_dir()? {
            let entry = entry?;
            settle(&entry.path(), &old.join(entry.file_name()))?;
        }
        sync_folder(new);
    } else {
        fs::File::open(new)?.sync_all()?;
    }
    Ok(inherit_access(new, old)?)
}

/// Copies a file, or a folder with all that is in it. Links are followed.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()));
    }
    fs::create_dir(to)?;
    from.read_dir()?.try_for_each(|entry| {
        entry.map_err(Into::into).and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name())))
    })
}
