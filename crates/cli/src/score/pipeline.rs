//! Reading and running on threads of their own, a few chunks ahead of the writer.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use arrow_array::RecordBatch;
use tfgraph_session::RunOptions;
use tfgraph_tables::{Failure, Scorer};
use tracing::Span;

use super::explained;
use super::read::{BadRow, Chunk, Table};

/// A chunk is several runs long, so that threads seldom wait for each other.
const RUNS_IN_A_CHUNK: usize = 8;
/// A run that is shared among all cores waits whenever reading or writing takes one of them. A second run fills those gaps.
const LANES: usize = 2;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const GO_ON: &str = "to set such rows aside and go on, add --bad-rows FILE";

/// The last message is None or an error, so that a thread that dies cannot pass for the end of the file.
type Message<T> = Result<Option<T>>;

#[derive(Default)]
pub(super) struct Tally {
    pub(super) scored: usize,
    pub(super) bad: usize,
    /// The place and the reason of the first bad row.
    pub(super) first_bad: Option<String>,
}

/// Gives each chunk with its outputs, in their order. Its threads are never joined, since the reader may wait for a pipe
/// without end.
pub(super) struct Pipeline {
    input: String,
    /// Chunks go to the lanes by turns.
    lanes: Vec<Receiver<Message<(Chunk, RecordBatch)>>>,
    taken: usize,
    pub(super) tally: Tally,
    /// The line of progress shows the span that was opened last.
    progress: Option<Span>,
    shown_at: Instant,
}

impl Pipeline {
    pub(super) fn start(
        input: &Path,
        table: Box<dyn Table>,
        scorer: &Arc<Scorer>,
        has_threads: bool,
        skips_rows: bool,
    ) -> Result<Self> {
        let lane_count = if has_threads && !scorer.has_effects() { LANES } else { 1 };
        let mut entrances = Vec::new();
        let mut lanes = Vec::new();
        for _ in 0..lane_count {
            let (entrance, chunks) = sync_channel(1);
            let (exit, lane) = sync_channel(1);
            let scorer = scorer.clone();
            thread::Builder::new().spawn(move || run_lane(&chunks, &exit, &scorer, skips_rows))?;
            entrances.push(entrance);
            lanes.push(lane);
        }
        let rows = scorer.batch_size().saturating_mul(RUNS_IN_A_CHUNK);
        thread::Builder::new().spawn(move || read(table, rows, &entrances))?;

        let input = input.display().to_string();
        Ok(Self { input, lanes, taken: 0, tally: Tally::default(), progress: None, shown_at: Instant::now() })
    }

    fn take(&mut self) -> Message<(Chunk, RecordBatch)> {
        let message = self.lanes[self.taken % self.lanes.len()].recv().context("it is too damaged to read")?;
        self.taken += 1;
        let tally = &mut self.tally;
        let Some((chunk, outputs)) = message? else {
            if let (0, Some(first)) = (tally.scored, &tally.first_bad) {
                bail!("none of its {} rows can be scored; the first is {first}", tally.bad);
            }
            return Ok(None);
        };

        tally.scored += chunk.batch.num_rows() - chunk.bad_rows.len();
        tally.bad += chunk.bad_rows.len();
        if let Some(bad) = chunk.bad_rows.first() {
            tally.first_bad.get_or_insert_with(|| format!("{}: {}", chunk.place(bad.index), bad.reason));
        }
        if self.shown_at.elapsed() > PROGRESS_INTERVAL {
            let percent = chunk.fraction.map(|fraction| (100.0 * fraction) as u8);
            drop(self.progress.take());
            self.progress = Some(tracing::debug_span!("scored", rows = tally.scored, percent));
            self.shown_at = Instant::now();
        }
        Ok(Some((chunk, outputs)))
    }
}

impl Iterator for Pipeline {
    type Item = Result<(Chunk, RecordBatch)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take().with_context(|| self.input.clone()).transpose()
    }
}

fn read(mut table: Box<dyn Table>, rows: usize, lanes: &[SyncSender<Message<Chunk>>]) {
    for lane in lanes.iter().cycle() {
        let chunk = table.next(rows);
        let is_last = !matches!(chunk, Ok(Some(_)));
        if lane.send(chunk).is_err() || is_last {
            break;
        }
    }
}

fn run_lane(
    chunks: &Receiver<Message<Chunk>>,
    exit: &SyncSender<Message<(Chunk, RecordBatch)>>,
    scorer: &Scorer,
    skips_rows: bool,
) {
    for message in chunks {
        let scored = message.and_then(|chunk| chunk.map(|chunk| score(chunk, scorer, skips_rows)).transpose());
        if exit.send(scored).is_err() {
            break;
        }
    }
}

/// Adds the rows that cannot be scored to the chunk's bad ones.
fn score(mut chunk: Chunk, scorer: &Scorer, skips_rows: bool) -> Result<(Chunk, RecordBatch)> {
    if let Some(bad) = chunk.bad_rows.first().filter(|_| !skips_rows) {
        bail!("{}: {}\n  {GO_ON}", chunk.place(bad.index), bad.reason);
    }
    let scored = scorer.run(&chunk.batch, &RunOptions::default()).map_err(|failure| match failure.row {
        Some(index) => anyhow!("{}: {}\n  {GO_ON}", chunk.place(index), explained(&failure)),
        None => anyhow!("{}: {}", failure.error.code(), explained(&failure)),
    })?;

    let bad_row = |failure: &Failure| {
        Some(BadRow { index: failure.row?, reason: explained(failure).replace("\n  ", "; "), unparsed: None })
    };
    chunk.bad_rows.extend(scored.bad_rows.iter().filter_map(bad_row));
    // A row that could not be parsed has no values, so the parser's reason, which comes first, is the one to keep.
    chunk.bad_rows.sort_by_key(|bad| bad.index);
    chunk.bad_rows.dedup_by_key(|bad| bad.index);
    Ok((chunk, scored.outputs))
}
