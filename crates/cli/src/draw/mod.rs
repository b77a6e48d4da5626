//! `tfgraph draw`.

mod dot;
mod findings;
mod html;
mod picture;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use tfgraph_graph_ir::{Function, Name, Tensor, suggestion};
use tfgraph_session::{Model, SavedModel, SessionOptions};

use self::findings::FindingArgs;
use self::html::Page;
use self::picture::Picture;
use crate::args::ModelArgs;
use crate::{ending, output, progress};

/// Restoring runs a part of the model, which could go on for ever.
const LONGEST_RESTORING: Duration = Duration::from_secs(120);

/// Draw a graph, as a page for a browser or as DOT for Graphviz.
///
/// The page is one file that needs no network. Its scopes fold, a click shows a node's attributes, shapes and values,
/// and it holds every function too.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph draw model.pb -o model.html
  tfgraph bench model.pb --json > times.json && tfgraph draw model.pb --bench times.json -o model.html
  tfgraph draw model.pb | dot -Tsvg > model.svg
  tfgraph draw saved_model/ --function __inference_call_81 -o call.dot")]
pub(crate) struct Draw {
    #[command(flatten)]
    model: ModelArgs,
    /// Where to write [default: standard output].
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form to write [default: html if OUT ends in .html, else dot].
    #[arg(long, value_name = "FORM")]
    to: Option<Form>,
    /// Draw this function, in place of the graph.
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Do not read the checkpoint, and so show no variable's value.
    #[arg(long, conflicts_with = "checkpoint")]
    no_variables: bool,
    #[command(flatten)]
    findings: FindingArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Html,
    Dot,
}

impl Draw {
    pub(crate) fn execute(self) -> Result<()> {
        let form = self.form()?;
        ensure!(
            matches!(form, Form::Html) || self.findings.are_none(),
            "--bench and --diff need a page: add -o OUT.html"
        );
        self.output.as_deref().map_or(Ok(()), output::check_destination)?;
        let model = self.model.open()?;
        progress::step("drawing");
        let library = &model.graph.library;
        let find = |name: &str| {
            let hint = || suggestion(name, library.functions().map(|function| &**function.name()));
            library.get(name).ok_or_else(|| anyhow!("the model has no function {name:?}{}", hint()))
        };
        let function = self.function.as_deref().map(find).transpose()?;
        let text = match (form, function) {
            (Form::Html, _) => self.page(&model, function)?,
            (Form::Dot, Some(function)) => dot::write(&Picture::of_function(function, &model.graph)),
            (Form::Dot, None) => dot::write(&Picture::of_graph(&model.graph)),
        };
        match &self.output {
            Some(path) => {
                match form {
                    Form::Html => ending::warn_unless(path, &["html", "htm"], "HTML"),
                    Form::Dot => ending::warn_unless(path, &["dot", "gv"], "Graphviz's DOT"),
                }
                output::write_bytes(path, text.as_bytes())
            }
            None => output::print_bytes(text.as_bytes()),
        }
    }

    fn page(&self, model: &Model, function: Option<&Arc<Function>>) -> Result<String> {
        let findings = self.findings.read(&model.graph)?;
        let library = &model.graph.library;
        let mut page = Page::default();
        let functions = match function {
            Some(function) => library.closure(vec![function]),
            None => {
                page.add_graph(model, &self.variables(model));
                library.functions().collect()
            }
        };
        for function in functions {
            page.add_function(&Picture::of_function(function, &model.graph));
        }
        Ok(page.write(&model_name(&self.model.source.path), &findings))
    }

    fn variables(&self, model: &Model) -> BTreeMap<Name, Tensor> {
        if self.no_variables || !model.graph.nodes().any(|(_, node)| node.is_variable()) {
            return BTreeMap::new();
        }
        let mut options = SessionOptions::default();
        options.timeout = Some(LONGEST_RESTORING);
        SavedModel::stored_variables(model.clone(), options).unwrap_or_else(|error| {
            tracing::warn!("the page has no values of variables, since they cannot be restored: {error}");
            BTreeMap::new()
        })
    }

    fn form(&self) -> Result<Form> {
        let ending = self.output.as_deref().and_then(ending::of);
        match (self.to, ending.as_deref()) {
            (Some(form), _) => Ok(form),
            (_, Some("html" | "htm")) => Ok(Form::Html),
            (_, Some(image @ ("svg" | "png" | "pdf" | "jpg"))) => {
                Err(anyhow!("draw writes .html or .dot; for an image, pipe it through Graphviz's `dot -T{image}`"))
            }
            _ => Ok(Form::Dot),
        }
    }
}

/// The last part of the path that tells models apart, with the version after it if there is one.
fn model_name(path: &Path) -> String {
    const GENERIC: [&str; 6] = ["saved_model", "savedmodel", "model", "export", "frozen", "graph"];
    // Not the canonical path unless there is no other name, since a download cache names its files by their hashes.
    let absolute = if path.file_name().is_some() { std::path::absolute(path) } else { path.canonicalize() };
    let path = absolute.unwrap_or_else(|_| path.into());
    let mut parts = Vec::new();
    for part in path.ancestors().filter_map(Path::file_name).map(|part| part.to_string_lossy()).take(4) {
        let stem = part.split('.').next().unwrap_or_default().to_lowercase();
        let is_telling = !GENERIC.contains(&&*stem) && !stem.bytes().all(|byte| byte.is_ascii_digit());
        if !stem.starts_with("saved_model") || is_telling {
            parts.insert(0, part);
        }
        if is_telling {
            break;
        }
    }
    parts.join("/")
}
