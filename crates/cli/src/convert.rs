//! `tfgraph convert`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tfgraph_session::Model;

use crate::args::SourceArgs;
use crate::save::{self, Form};
use crate::{diff, output, progress};

/// Write a model in another form: binary, protobuf's text format, or compact text.
///
/// Text is read back and compared with the model before it is written. Whatever a form has no place for is named in a
/// warning.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph convert model.pb | less -S
  tfgraph convert model.pb -o model.pbtxt
  tfgraph convert saved_model/ -o readable/ --to text")]
pub(crate) struct Convert {
    #[command(flatten)]
    model: SourceArgs,
    /// Where to write: a folder for a SavedModel, else a file [default: standard output].
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form to write [default: by the ending of OUT, or else binary; compact on standard output].
    #[arg(long, value_name = "FORM")]
    to: Option<Form>,
}

impl Convert {
    pub(crate) fn execute(self) -> Result<()> {
        let by_name = self.output.as_deref().map(|path| Form::of(path).unwrap_or(Form::Binary));
        let form = self.to.or(by_name).unwrap_or(Form::Compact);
        match &self.output {
            Some(path) => {
                output::check_destination(path)?;
                let is_source = path.canonicalize().is_ok_and(|path| self.model.path.canonicalize().ok() == Some(path));
                ensure!(!is_source, "{} is the model itself; write to another name", path.display());
            }
            None => ensure!(
                form != Form::Binary || !std::io::stdout().is_terminal(),
                "a terminal cannot show the binary form; name a file with -o"
            ),
        }
        let model = self.model.open()?;
        progress::step("converting");
        let mut content = form.encode(&model)?;
        if form != Form::Binary {
            let text = content.into_vec()?;
            check(&model, &text)?;
            content = text.into();
        }
        match &self.output {
            Some(path) => save::encoded(&model, path, form, &content),
            None => output::print_bytes(&content.into_vec()?),
        }
    }
}

/// Text cannot spell everything, such as the bits of a NaN.
fn check(model: &Model, text: &[u8]) -> Result<()> {
    progress::step("reading the text back");
    let tags: Vec<&str> = model.tags().iter().map(String::as_str).collect();
    let read = Model::from_bytes(text, Some(&tags)).context("this model cannot be written in that form")?;
    let changes = diff::compare_graphs(&model.graph, &read.graph, &[]);
    if let Some(first) = changes.first() {
        tracing::warn!("the text does not read back the same in {} places; the first is\n{first}", changes.len());
    }
    Ok(())
}
