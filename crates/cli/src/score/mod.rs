//! `tfgraph score`.

mod bad_rows;
mod format;
mod pipeline;
mod read;
mod results;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::json;
use tfgraph_tables::{Failure, Options, Remedy, Scorer};

use self::bad_rows::BadRows;
use self::format::Format;
use self::pipeline::{Pipeline, Tally};
use self::read::{Dialect, Table};
use self::results::Results;
use self::write::{Target, is_standard_stream};
use crate::args::{ModelArgs, SessionArgs};
use crate::{output, progress};

/// Run a model on every row of a table, and write the rows with a column for each output.
///
/// Columns meet the model's inputs, or the features of the Examples that it takes, by name. A list fills a vector; in
/// CSV, write it as [1,2,3]. COLUMNS is a list of names, patterns with *, and ranges FIRST..LAST.
#[derive(Args)]
#[command(after_help = "Examples:
  tfgraph score saved_model/ customers.csv -o scored.csv
  tfgraph score saved_model/ day.parquet -o scored.parquet --keep id --fetch output_0=risk
  tfgraph score model.pb digits.csv -o out.jsonl --feed 'image=pixel*' --bad-rows bad.csv")]
pub(crate) struct Score {
    #[command(flatten)]
    model: ModelArgs,
    /// A .csv, .tsv, .jsonl, .parquet or .tfrecord file, which may be gzipped; - is standard input.
    #[arg(value_name = "INPUT")]
    input: PathBuf,
    /// A .csv, .tsv, .jsonl or .parquet file; - is standard output.
    #[arg(short, long, value_name = "OUTPUT", default_value = "-")]
    output: PathBuf,
    /// The SavedModel signature to call [default: serving_default].
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Fill an input or a feature from a column of another name, or gather several columns into its vector.
    #[arg(long = "feed", value_name = "NAME=COLUMNS", value_parser = parse_feed)]
    feeds: Vec<(String, Vec<String>)>,
    /// Compute this output or tensor, and name its column [default: all outputs, under their keys].
    #[arg(long = "fetch", value_name = "NAME[=COLUMN]")]
    fetches: Vec<String>,
    /// Keep only these of the input's columns; '' keeps none.
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    keep: Option<Vec<String>>,
    /// Leave out these of the input's columns.
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    drop: Vec<String>,
    /// Write the rows that cannot be scored to this file, each with the reason, and go on.
    #[arg(long, value_name = "FILE")]
    bad_rows: Option<PathBuf>,
    /// How many rows a run takes [default: 256, or fewer if they are large].
    #[arg(long, alias = "batch", value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
    /// The input's format [default: by its ending].
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// The output's format [default: by its ending].
    #[arg(long, value_name = "FORMAT")]
    to: Option<Format>,
    /// Keep string outputs as bytes, which CSV and JSON show in hexadecimal. Otherwise they must be UTF-8.
    #[arg(long)]
    binary_outputs: bool,
    /// In CSV and TSV, put ' before text that a spreadsheet would run as a formula.
    #[arg(long)]
    escape_formulas: bool,
    /// Print the numbers of rows as JSON, on standard output.
    #[arg(long, requires = "output")]
    json: bool,
    #[command(flatten)]
    session: SessionArgs,
    #[command(flatten)]
    dialect: Dialect,
}

fn parse_feed(text: &str) -> Result<(String, Vec<String>)> {
    let Some((name, columns)) = text.split_once('=') else { bail!("say which columns fill it: --feed {text}=COLUMNS") };
    Ok((name.into(), columns.split(',').map(String::from).collect()))
}

impl Score {
    pub(crate) fn execute(self) -> Result<()> {
        let from = Format::to_read(&self.input, self.from)?;
        let (results, rejects) = self.targets(from)?;
        let model = self.model.open_with(self.session.mapping())?;

        progress::step("reading the table");
        let needs_types = [&results].into_iter().chain(&rejects).any(|target| target.format == Format::Parquet);
        let mut table = read::open(&self.input, from, &self.dialect, needs_types)?;
        let model = Arc::new(self.session.start(model)?);
        let has_threads = model.session().engine().threads() > 1;
        let scorer = Scorer::new(model, table.schema(), &self.options(from));
        let scorer = Arc::new(scorer.map_err(|failure| self.mismatch(&failure, &*table))?);

        progress::step("scoring");
        let began = Instant::now();
        let tally = results.write(|out| {
            let results = Results::new(&results, out, &scorer, &mut *table, rejects.is_some())?;
            let start = |table| Pipeline::start(&self.input, table, &scorer, has_threads, rejects.is_some());
            let Some(rejects) = &rejects else { return results.write(&scorer, start(table)?, None) };
            rejects.write(|out| {
                let bad_rows = BadRows::new(rejects, out, &*table)?;
                results.write(&scorer, start(table)?, Some(bad_rows))
            })
        })?;
        self.summarize(&tally, began.elapsed().as_secs_f64())
    }

    /// Where the results and the bad rows go.
    fn targets(&self, from: Format) -> Result<(Target, Option<Target>)> {
        ensure!(
            !(self.json && is_standard_stream(&self.output)),
            "--json and the rows cannot both go to standard output"
        );
        let results = Target::new(&self.output, Format::to_write(&self.output, self.to, from)?, self.escape_formulas)?;
        let Some(path) = &self.bad_rows else { return Ok((results, None)) };
        for (other, role) in [(&self.input, "input"), (&self.output, "output")] {
            ensure!(
                !is_same_file(path, other),
                "--bad-rows needs a file of its own, but {} is the {role}",
                path.display()
            );
        }
        let stated = Format::of(path).unwrap_or(Format::text_like(from));
        let format = Format::to_write(path, Some(stated), from)?;
        Ok((results, Some(Target::new(path, format, self.escape_formulas)?)))
    }

    fn options(&self, from: Format) -> Options {
        let fetch = |text: &String| {
            let (name, column) = text.split_once('=').unwrap_or((text, text));
            (name.to_owned(), column.to_owned())
        };
        let mut options = Options::default();
        options.signature.clone_from(&self.signature);
        options.inputs.clone_from(&self.feeds);
        options.outputs = self.fetches.iter().map(fetch).collect();
        options.keep = self.keep.clone().map(|names| if names == [""] { Vec::new() } else { names });
        options.drop.clone_from(&self.drop);
        options.batch_size = self.batch_size.map(|rows| rows as usize);
        options.allows_bad_rows = self.bad_rows.is_some();
        options.decimal_comma = self.dialect.decimal_comma;
        options.empty_is_missing = matches!(from, Format::Csv | Format::Tsv);
        options.binary_outputs = self.binary_outputs;
        options
    }

    /// The table's header does not suit the model or the flags.
    fn mismatch(&self, failure: &Failure, table: &dyn Table) -> anyhow::Error {
        let mut message = explained(failure);
        if failure.remedy == Some(Remedy::Inputs) || failure.error.message().starts_with("there is no column") {
            for hint in table.header_hints() {
                message += &format!("\n  {hint}");
            }
        }
        anyhow!("{}: {message}", self.input.display())
    }

    fn summarize(&self, tally: &Tally, seconds: f64) -> Result<()> {
        if self.json {
            return output::print_json(&json!({"rows": tally.scored, "bad_rows": tally.bad, "seconds": seconds}));
        }
        if !is_standard_stream(&self.output) {
            output::report(format_args!("scored {} rows in {seconds:.2} s", tally.scored));
        }
        if let (Some(path), Some(first)) = (&self.bad_rows, &tally.first_bad) {
            output::report(format_args!("set {} rows aside in {}; the first is {first}", tally.bad, path.display()));
        }
        Ok(())
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolved = |path: &Path| {
        path.canonicalize().ok().or_else(|| Some(output::folder_of(path).canonicalize().ok()?.join(path.file_name()?)))
    };
    a == b || resolved(a).is_some_and(|a| Some(a) == resolved(b))
}

/// The cause, with the flag that may help.
fn explained(failure: &Failure) -> String {
    let hint = match failure.remedy {
        Some(Remedy::Signature) => "choose one with --signature",
        Some(Remedy::Inputs) => "say which columns fill it with --feed NAME=COLUMN, or gather them: --feed NAME=A,B,C",
        Some(Remedy::Outputs) => "choose outputs and name their columns with --fetch NAME=COLUMN, or --drop a column",
        Some(Remedy::DecimalComma) => "for decimal commas, add --decimal-comma",
        Some(Remedy::BinaryOutputs) => "keep its bytes with --binary-outputs",
        _ => return failure.error.message().into(),
    };
    format!("{}\n  {hint}", failure.error.message())
}
