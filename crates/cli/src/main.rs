//! The `tfgraph` command. It parses, calls the libraries and prints.
//!
//! Results go to standard output, progress and reports to standard error. The exit status is 0, 1 for a fault in
//! the input, 2 for a wrong call, and 3 when `diff` finds a difference.
#![deny(unsafe_code)]
// The comments on arguments are help text, in which brackets are not links.
#![allow(rustdoc::broken_intra_doc_links)]

mod args;
mod bench;
mod convert;
mod describe;
mod diff;
mod draw;
mod ending;
#[cfg(unix)]
mod exhaustion;
mod extract;
mod feed;
mod freeze;
mod inspect;
#[cfg(unix)]
mod interrupt;
mod made_up;
mod npy;
mod optimize;
mod output;
mod progress;
mod quantize;
mod request;
mod run;
mod save;
#[cfg(feature = "tables")]
mod score;
mod shrink;
mod statistics;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tfgraph_graph_ir::catching_panics;

/// Runs, optimizes and inspects TensorFlow models, without TensorFlow.
///
/// MODEL is a binary or text GraphDef, a MetaGraphDef, a SavedModel folder or its saved_model.pb.
/// A NAME is `node`, `node:port` or a signature's key; a node within a function is `call/node`.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  tfgraph inspect saved_model/
  tfgraph run saved_model/ --feed image=cat.npy
  tfgraph optimize model.pb -o small.pb --verify
  tfgraph draw model.pb -o model.html

Exit status: 0; 1 for a fault in the input; 2 for a wrong call; 3 when diff finds a difference."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each step, each pass and its time to standard error; twice, also the graphs that are compiled.
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    #[cfg(feature = "tables")]
    Score(score::Score),
    Optimize(optimize::Optimize),
    Inspect(inspect::Inspect),
    Freeze(freeze::Freeze),
    Extract(extract::Extract),
    Quantize(quantize::Quantize),
    Convert(convert::Convert),
    Diff(diff::Diff),
    Draw(draw::Draw),
    Bench(bench::Bench),
    /// Print the script that completes tfgraph's commands and flags in a shell.
    #[command(after_help = "Examples:
  tfgraph completions bash > ~/.local/share/bash-completion/completions/tfgraph
  tfgraph completions fish > ~/.config/fish/completions/tfgraph.fish")]
    Completions {
        /// The shell that will read it.
        shell: Shell,
    },
}

impl Command {
    fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Run(command) => command.execute(),
            #[cfg(feature = "tables")]
            Self::Score(command) => command.execute(),
            Self::Optimize(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Freeze(command) => command.execute(),
            Self::Extract(command) => command.execute(),
            Self::Quantize(command) => command.execute(),
            Self::Convert(command) => command.execute(),
            Self::Diff(command) => return command.execute(),
            Self::Draw(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Completions { shell } => {
                // The generator panics if a write fails, so it does not get standard output.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tfgraph", &mut script);
                output::print_bytes(&script)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    #[cfg(unix)]
    exhaustion::fail_in_place_of_aborting();
    #[cfg(unix)]
    interrupt::clean_up_on_signals();
    progress::start(cli.verbose);
    let result = catching_panics(|| {
        #[cfg(feature = "text")]
        tfgraph_text::register()?;
        Ok(cli.command.execute())
    })
    .unwrap_or_else(|error| Err(error.into()));
    progress::stop();
    match result {
        Ok(status) => status,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            output::report(format_args!("error: {message}"));
            if let Some(flag) = args::FileArgs::flag_for(&message) {
                output::report(format_args!("  to allow it, name its folder with {flag} FOLDER"));
            }
            if !cfg!(feature = "default") && message.contains("no kernel for") {
                output::report(format_args!("  this tfgraph was built without its default features, which add ops"));
            }
            ExitCode::FAILURE
        }
    }
}
