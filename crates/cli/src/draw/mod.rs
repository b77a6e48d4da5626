//! `tfgraph draw`.

mod dot;
mod html;
mod picture;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use tfgraph_graph_ir::suggestion;

use self::picture::Picture;
use crate::args::SourceArgs;
use crate::{ending, output, progress};

/// Draw a graph, as a page for a browser or as DOT for Graphviz.
///
/// The page is one file that needs no network. Its scopes fold, a click shows a node's attributes and shapes, and it
/// holds every function too.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph draw model.pb -o model.html
  tfgraph draw model.pb | dot -Tsvg > model.svg
  tfgraph draw saved_model/ --function __inference_call_81 -o call.dot")]
pub(crate) struct Draw {
    #[command(flatten)]
    model: SourceArgs,
    /// Where to write [default: standard output].
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form to write [default: html if OUT ends in .html, else dot].
    #[arg(long, value_name = "FORM")]
    to: Option<Form>,
    /// Draw this function, in place of the graph.
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Html,
    Dot,
}

impl Draw {
    pub(crate) fn execute(self) -> Result<()> {
        let form = self.form()?;
        self.output.as_deref().map_or(Ok(()), output::check_destination)?;
        let model = self.model.open()?;
        progress::step("drawing");
        let library = &model.graph.library;
        let find = |name: &str| {
            let hint = || suggestion(name, library.functions().map(|function| &**function.name()));
            library.get(name).ok_or_else(|| anyhow!("the model has no function {name:?}{}", hint()))
        };
        let function = self.function.as_deref().map(find).transpose()?;
        let of_function = |function| Picture::of_function(function, &model.graph);
        let whole = || Picture::new("whole graph", (*model.graph).clone());
        let text = match form {
            Form::Dot => dot::write(&function.map_or_else(whole, |function| of_function(function))),
            Form::Html => {
                let (graphs, functions) = match function {
                    Some(function) => (Vec::new(), library.closure(vec![function])),
                    None => (
                        Picture::of_signatures(&model).into_iter().chain([whole()]).collect(),
                        library.functions().collect(),
                    ),
                };
                let pictures = graphs.into_iter().chain(functions.into_iter().map(|function| of_function(function)));
                let title = self.model.path.file_name().unwrap_or_default().to_string_lossy();
                html::write(&title, pictures)
            }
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
