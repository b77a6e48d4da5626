//! The `tfgraph` command. It parses, calls the libraries and prints.
//!
//! Results go to standard output, progress and reports to standard error. The exit status is 0, 1 for a fault in
//! the input, and 2 for a wrong call.
#![forbid(unsafe_code)]

mod args;
mod bench;
mod freeze;
mod inspect;
mod npy;
mod optimize;
mod output;
mod run;
mod verify;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

/// Runs, optimizes and inspects TensorFlow models, without TensorFlow.
///
/// MODEL is a binary or text GraphDef, a MetaGraphDef, a SavedModel folder or its saved_model.pb.
/// A NAME is `node`, `node:port` or a signature's key.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each pass and its time to standard error; twice, also the graphs that are compiled.
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Run),
    Optimize(optimize::Optimize),
    Inspect(inspect::Inspect),
    Freeze(freeze::Freeze),
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if cli.verbose > 0 {
        let level = if cli.verbose == 1 { Level::DEBUG } else { Level::TRACE };
        let logger = tracing_subscriber::fmt().with_max_level(level).with_span_events(FmtSpan::CLOSE);
        logger
            .with_target(false)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_writer(std::io::stderr)
            .init();
    }
    let result = match cli.command {
        Command::Run(command) => command.execute(),
        Command::Optimize(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Freeze(command) => command.execute(),
        Command::Bench(command) => command.execute(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::report(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
