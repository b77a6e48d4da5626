//! The arguments that several commands share, and what they mean for a model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use tfgraph_graph_ir::{Graph, NodeId, Output, Role, Tensor, split_tensor_name, suggestion};
use tfgraph_session::{Mapping, Model, Precision, Request, SavedModel, SessionOptions, SignatureDef, TensorInfo};

use crate::feed::{is_data_file, read_value};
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
enum PrecisionArg {
    /// As the model has them.
    #[default]
    Full,
    /// Sixteen bits.
    #[value(alias = "bfloat16")]
    Bf16,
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
        let mut options = SessionOptions::default();
        options.threads = self.threads.map(usize::from);
        options.timeout = self.timeout;
        options.memory_limit = self.memory_limit.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
        options.files.readable.clone_from(&self.files.allow_read);
        options.files.writable.clone_from(&self.files.allow_write);
        options.strict_arithmetic = self.strict_arithmetic;
        options.precision = match self.precision {
            PrecisionArg::Full => Precision::Full,
            PrecisionArg::Bf16 => Precision::Bfloat16,
        };
        options.optimizer.take_if(|_| self.no_optimize);
        progress::step("loading variables and tables");
        let started = SavedModel::start(model, options)?;
        progress::step("running");
        Ok(started)
    }
}

#[derive(Args)]
pub(crate) struct RequestArgs {
    /// Feed a tensor. VALUE is a .npy, .npz or .json file, FILE.npz:ARRAY, a list as Python or JSON writes it, or a
    /// literal such as 0.5 or f32[8,8]{0}; for a string tensor it is also plain text, or @FILE for that file's bytes.
    #[arg(long = "feed", value_name = "NAME[=VALUE]", value_parser = parse_feed)]
    pub(crate) feeds: Vec<Feed>,
    /// Fetch a tensor, or run a node that has no outputs [default: the signature's outputs].
    #[arg(long = "fetch", value_name = "NAME")]
    pub(crate) fetches: Vec<String>,
    /// Run a node for its effects.
    #[arg(long = "target", value_name = "NAME")]
    pub(crate) targets: Vec<String>,
    /// The SavedModel signature whose keys are meant [default: serving_default].
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Feed {
    pub(crate) name: String,
    value: Option<String>,
}

fn parse_feed(text: &str) -> Result<Feed> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    ensure!(value.is_some() || !is_data_file(name), "say which tensor it feeds: --feed NAME={name}");
    Ok(Feed { name: name.into(), value })
}

/// What the names of a [`RequestArgs`] stand for.
#[derive(Default)]
pub(crate) struct Resolved {
    pub(crate) feeds: Vec<(Output, Option<Tensor>)>,
    pub(crate) fetches: Vec<(String, Output)>,
    pub(crate) targets: Vec<NodeId>,
}

impl Resolved {
    pub(crate) fn request(&self) -> Request {
        Request::new(
            self.feeds.iter().map(|feed| feed.0),
            self.fetches.iter().map(|fetch| fetch.1),
            self.targets.iter().copied(),
        )
    }

    /// The placeholders that the run needs and that have no value.
    pub(crate) fn unfed(&self, graph: &Graph) -> Vec<NodeId> {
        let is_given = |tensor: Output| self.feeds.iter().any(|(fed, value)| *fed == tensor && value.is_some());
        let roots = self.fetches.iter().map(|(_, tensor)| tensor.node).chain(self.targets.iter().copied());
        let needed = graph.needed_by(roots, is_given);
        let placeholders =
            graph.nodes().filter(|(_, node)| node.role() == Role::Input { has_default: false }).map(|(id, _)| id);
        placeholders.filter(|&id| needed[id.index()] && !is_given(id.into())).collect()
    }
}

impl RequestArgs {
    pub(crate) fn signature<'a>(&self, model: &'a Model) -> Result<Option<&'a SignatureDef>> {
        let signatures = model.signatures();
        Ok(match &self.signature {
            Some(key) => Some(model.signature(key)?),
            None if signatures.len() == 1 => signatures.values().next(),
            None if signatures.is_empty() || !self.fetches.is_empty() || !self.targets.is_empty() => {
                signatures.get("serving_default")
            }
            None => Some(model.signature("serving_default").map_err(|error| error.at("choose one with --signature"))?),
        })
    }

    /// With no fetch or target, it fetches the signature's outputs, or else whatever no node reads.
    pub(crate) fn resolve(&self, model: &Model) -> Result<Resolved> {
        let (graph, none) = (&model.graph, SignatureDef::default());
        let signature = self.signature(model)?.unwrap_or(&none);
        let mut resolved = Resolved::default();
        for Feed { name, value } in &self.feeds {
            let tensor = tensor_named(model, &signature.inputs, name)?;
            let value = value
                .as_ref()
                .map(|value| read_value(model, tensor, name, value).with_context(|| format!("--feed {name}")));
            resolved.feeds.push((tensor, value.transpose()?));
        }
        for input in signature.inputs.values().filter(|input| input.default.is_some()) {
            let tensor = graph.output_named(&input.name)?;
            if resolved.feeds.iter().all(|(fed, _)| *fed != tensor) {
                resolved.feeds.push((tensor, input.default.clone()));
            }
        }
        for name in &self.targets {
            resolved.targets.push(graph.node_named(split_tensor_name(name).0)?);
        }
        let mut fetches = self.fetches.clone();
        if fetches.is_empty() && self.targets.is_empty() {
            fetches = signature.outputs.keys().cloned().collect();
            if fetches.is_empty() {
                fetches = model.likely_outputs().into_iter().map(|output| graph.output_name(output)).collect();
            }
            ensure!(!fetches.is_empty(), "the graph has no obvious output; name one with --fetch");
        }
        for name in fetches {
            match graph
                .find(&name)
                .filter(|&id| !signature.outputs.contains_key(&name) && graph.output_count(id) == Ok(0))
            {
                Some(id) => resolved.targets.push(id),
                None => resolved.fetches.push((name.clone(), tensor_named(model, &signature.outputs, &name)?)),
            }
        }
        Ok(resolved)
    }
}

fn tensor_named(model: &Model, keys: &BTreeMap<String, TensorInfo>, name: &str) -> Result<Output> {
    model.graph.output_named(keys.get(name).map_or(name, |info| &info.name)).map_err(|error| match keys.len() {
        0 => error.into(),
        _ => {
            let hint = suggestion(name, keys.keys().map(String::as_str));
            anyhow!("{error}\n  the signature's keys are {:?}{hint}", keys.keys().collect::<Vec<_>>())
        }
    })
}
