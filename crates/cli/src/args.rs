//! The arguments by which commands open a model and start its session.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use tfgraph_session::{Mapping, Model, Precision, SavedModel, SessionOptions};

use crate::progress;

#[derive(Args)]
pub(crate) struct TagArgs {
    /// The tags of the SavedModel's graph to use [default: serve].
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
}

impl TagArgs {
    pub(crate) fn open(&self, path: &Path) -> Result<Model> {
        self.open_with(path, None)
    }

    fn open_with(&self, path: &Path, mapping: Option<Mapping>) -> Result<Model> {
        progress::step("reading the model");
        let tags: Vec<&str> = self.tags.iter().map(String::as_str).collect();
        Ok(Model::open_with(path, (!tags.is_empty()).then_some(&tags[..]), mapping)?)
    }
}

/// A model whose variables are not needed.
#[derive(Args)]
pub(crate) struct SourceArgs {
    /// A GraphDef, a MetaGraphDef or a SavedModel.
    #[arg(value_name = "MODEL")]
    pub(crate) path: PathBuf,
    #[command(flatten)]
    tags: TagArgs,
}

impl SourceArgs {
    pub(crate) fn open(&self) -> Result<Model> {
        self.tags.open(&self.path)
    }
}

/// A model that may be run.
#[derive(Args)]
pub(crate) struct ModelArgs {
    #[command(flatten)]
    pub(crate) source: SourceArgs,
    /// Take the variables from this checkpoint: the path of its .index file, without that ending.
    #[arg(long, value_name = "PREFIX")]
    checkpoint: Option<PathBuf>,
}

impl ModelArgs {
    pub(crate) fn open(&self) -> Result<Model> {
        self.open_with(None)
    }

    pub(crate) fn open_with(&self, mapping: Option<Mapping>) -> Result<Model> {
        let mut model = self.source.tags.open_with(&self.source.path, mapping)?;
        model.checkpoint.clone_from(&self.checkpoint);
        Ok(model)
    }
}

#[derive(Args, Clone, Default)]
pub(crate) struct FileArgs {
    /// Let the graph read files under this folder, besides its own.
    #[arg(long, value_name = "FOLDER")]
    allow_read: Vec<PathBuf>,
    /// Let the graph read and write files under this folder.
    #[arg(long, value_name = "FOLDER")]
    allow_write: Vec<PathBuf>,
}

impl FileArgs {
    /// The flag that would allow what an error refused a graph. The system's own refusals have none.
    pub(crate) fn flag_for(error: &str) -> Option<&'static str> {
        let (_, refused) = error.split_once("the graph is not allowed to ")?;
        Some(if refused.starts_with("write") { "--allow-write" } else { "--allow-read" })
    }
}

#[derive(Args, Default)]
pub(crate) struct SessionArgs {
    /// How many threads to use [default: one for each core].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Stop a run that takes longer than this.
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Refuse to hold more than this many MiB of variables, packed weights, tables and computed tensors.
    #[arg(long, value_name = "MIB")]
    memory_limit: Option<usize>,
    /// Map the model's files into memory, and read only what a run touches. Nothing may write to them meanwhile, and
    /// the checksums of large tensors are not verified.
    #[arg(long)]
    map: bool,
    #[command(flatten)]
    files: FileArgs,
    /// Do float arithmetic as the graph writes it: regroup nothing, and compute each convolution directly.
    #[arg(long)]
    pub(crate) strict_arithmetic: bool,
    /// Round the weights of dense layers and convolutions to this type, which is faster and less exact.
    #[arg(long, value_enum, default_value_t)]
    precision: PrecisionArg,
    /// Run the graph as it is.
    #[arg(long)]
    pub(crate) no_optimize: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum PrecisionArg {
    /// As the model has them.
    #[default]
    Full,
    /// Sixteen bits.
    #[value(alias = "bfloat16")]
    Bf16,
}

impl From<PrecisionArg> for Precision {
    fn from(precision: PrecisionArg) -> Self {
        match precision {
            PrecisionArg::Full => Self::Full,
            PrecisionArg::Bf16 => Self::Bfloat16,
        }
    }
}

pub(crate) fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl SessionArgs {
    pub(crate) fn with_files(files: &FileArgs) -> Self {
        Self { files: files.clone(), ..Self::default() }
    }

    #[allow(unsafe_code)]
    pub(crate) fn mapping(&self) -> Option<Mapping> {
        // SAFETY: with the flag, the user vouches that the files do not change. We replace files only by renaming.
        self.map.then(|| unsafe { Mapping::allow() })
    }

    pub(crate) fn start(&self, model: Model) -> Result<SavedModel> {
        start_with(model, self.options())
    }

    pub(crate) fn options(&self) -> SessionOptions {
        let mut options = SessionOptions::default();
        options.threads = self.threads.map(usize::from);
        options.timeout = self.timeout;
        options.memory_limit = self.memory_limit.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
        options.files.readable.clone_from(&self.files.allow_read);
        options.files.writable.clone_from(&self.files.allow_write);
        options.strict_arithmetic = self.strict_arithmetic;
        options.precision = self.precision.into();
        options.optimizer.take_if(|_| self.no_optimize);
        options
    }
}

pub(crate) fn start_with(model: Model, options: SessionOptions) -> Result<SavedModel> {
    progress::step("loading variables and tables");
    let started = SavedModel::start(model, options)?;
    progress::step("running");
    Ok(started)
}
