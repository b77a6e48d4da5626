//! Reading, running and writing side by side, with a few chunks between them.

use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use tfgraph_session::RunOptions;
use tfgraph_tables::{Scored, Scorer};

use super::bad_rows::BadRows;
use super::explained;
use super::format::Format;
use super::read::{BadRow, Chunk, Table};
use super::write::{Sink, Splice, Target};

/// A chunk is several runs long, so that threads seldom wait for each other.
const RUNS_IN_A_CHUNK: usize = 8;
const QUEUED_CHUNKS: usize = 2;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const GO_ON: &str = "to set such rows aside and go on, add --bad-rows FILE";

#[derive(Default)]
pub(super) struct Tally {
    pub(super) scored: usize,
    pub(super) bad: usize,
    /// The place and the reason of the first bad row.
    pub(super) first_bad: Option<String>,
}

/// Where the good rows go.
pub(super) struct Results<'a> {
    sink: Box<dyn Sink + 'a>,
    /// Whether the sink has the kept columns by itself.
    takes_outputs_alone: bool,
}

impl<'a> Results<'a> {
    /// Also tells the table which columns need decoding.
    pub(super) fn new(
        target: &Target,
        out: &'a mut (dyn Write + Send),
        scorer: &Scorer,
        table: &mut dyn Table,
        skips_rows: bool,
    ) -> Result<Self> {
        if !skips_rows {
            if target.format == Format::Parquet
                && let Some(source) = table.parquet_file()?
            {
                table.decode_only(scorer.input_columns());
                return Ok(Self { sink: Box::new(Splice::new(source, scorer, out)?), takes_outputs_alone: true });
            }
            table.decode_only(&[scorer.input_columns(), scorer.kept_columns()].concat());
        }
        Ok(Self { sink: target.sink(out, scorer.schema(), table)?, takes_outputs_alone: false })
    }

    fn write(&mut self, scorer: &Scorer, chunk: &Chunk, outputs: RecordBatch) -> Result<()> {
        let mut rows = if self.takes_outputs_alone { outputs } else { scorer.join(&chunk.batch, &outputs)? };
        if !chunk.bad_rows.is_empty() {
            let mut is_good = vec![true; rows.num_rows()];
            for bad in &chunk.bad_rows {
                is_good[bad.index] = false;
            }
            rows = filter_record_batch(&rows, &BooleanArray::from(is_good))?;
        }
        self.sink.write(&rows)
    }
}

pub(super) fn run(
    input: &Path,
    table: Box<dyn Table>,
    scorer: &Scorer,
    mut results: Results<'_>,
    mut bad_rows: Option<BadRows<'_>>,
) -> Result<Tally> {
    let chunks = read_ahead(table, scorer.batch_size().saturating_mul(RUNS_IN_A_CHUNK))?;
    let skips_rows = bad_rows.is_some();
    let tally = thread::scope(|scope| {
        let (sender, scored) = sync_channel::<(Chunk, RecordBatch)>(QUEUED_CHUNKS);
        let writer = thread::Builder::new().spawn_scoped(scope, || -> Result<()> {
            for (chunk, outputs) in scored {
                results.write(scorer, &chunk, outputs)?;
                if let Some(bad_rows) = &mut bad_rows {
                    bad_rows.write(&chunk)?;
                }
            }
            Ok(())
        })?;
        let tally = score_all(&chunks, scorer, skips_rows, sender).with_context(|| input.display().to_string());
        writer.join().map_err(|_| anyhow!("a bug in tfgraph stopped the writing"))??;
        tally
    })?;

    if let (0, Some(first)) = (tally.scored, &tally.first_bad) {
        bail!("{}: none of its {} rows can be scored; the first is {first}", input.display(), tally.bad);
    }
    results.sink.finish()?;
    bad_rows.map_or(Ok(()), BadRows::finish)?;
    Ok(tally)
}

/// The last message is None or an error. The thread is never joined, since it may wait for a pipe without end.
fn read_ahead(mut table: Box<dyn Table>, rows: usize) -> Result<Receiver<Result<Option<Chunk>>>> {
    let (sender, chunks) = sync_channel(QUEUED_CHUNKS);
    thread::Builder::new().spawn(move || {
        loop {
            let chunk = table.next(rows);
            let is_last = !matches!(chunk, Ok(Some(_)));
            if sender.send(chunk).is_err() || is_last {
                break;
            }
        }
    })?;
    Ok(chunks)
}

/// Ends early if the writer has failed.
fn score_all(
    chunks: &Receiver<Result<Option<Chunk>>>,
    scorer: &Scorer,
    skips_rows: bool,
    writer: SyncSender<(Chunk, RecordBatch)>,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let (mut shown, mut shown_at) = (None, Instant::now());
    while let Some(mut chunk) = chunks.recv().context("it is too damaged to read")?? {
        if let Some(bad) = chunk.bad_rows.first().filter(|_| !skips_rows) {
            bail!("{}: {}\n  {GO_ON}", chunk.place(bad.index), bad.reason);
        }
        let scored = scorer.run(&chunk.batch, &RunOptions::default()).map_err(|failure| match failure.row {
            Some(index) => anyhow!("{}: {}\n  {GO_ON}", chunk.place(index), explained(&failure)),
            None => anyhow!("{}: {}", failure.error.code(), explained(&failure)),
        })?;
        add_bad_rows(&mut chunk, &scored);

        tally.scored += chunk.batch.num_rows() - chunk.bad_rows.len();
        tally.bad += chunk.bad_rows.len();
        if let Some(bad) = chunk.bad_rows.first() {
            tally.first_bad.get_or_insert_with(|| format!("{}: {}", chunk.place(bad.index), bad.reason));
        }
        if shown_at.elapsed() > PROGRESS_INTERVAL {
            // The line of progress shows the span that was opened last.
            drop(shown.take());
            let percent = chunk.fraction.map(|fraction| (100.0 * fraction) as u8);
            shown = Some(tracing::debug_span!("scored", rows = tally.scored, percent));
            shown_at = Instant::now();
        }
        if writer.send((chunk, scored.outputs)).is_err() {
            break;
        }
    }
    Ok(tally)
}

/// A row that could not be parsed has no values, so the parser's reason is the one to keep.
fn add_bad_rows(chunk: &mut Chunk, scored: &Scored) {
    let bad_row = |failure: &tfgraph_tables::Failure| {
        Some(BadRow { index: failure.row?, reason: explained(failure).replace("\n  ", "; "), unparsed: None })
    };
    chunk.bad_rows.extend(scored.bad_rows.iter().filter_map(bad_row));
    chunk.bad_rows.sort_by_key(|bad| bad.index);
    chunk.bad_rows.dedup_by_key(|bad| bad.index);
}
