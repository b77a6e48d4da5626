//! Writing what the pipeline gives: the good rows, and the bad ones.

use anyhow::Result;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use tfgraph_tables::Scorer;

use super::bad_rows::BadRows;
use super::format::Format;
use super::pipeline::{Pipeline, Tally};
use super::read::{Chunk, Table};
use super::write::{Out, Sink, Splice, Target};

/// Where the good rows go.
pub(super) enum Results<'a> {
    Rows(Box<dyn Sink + 'a>),
    Splice(Box<Splice<'a>>),
}

impl<'a> Results<'a> {
    /// Also tells the table which columns need decoding. Bad rows that are set aside need all.
    pub(super) fn new(
        target: &Target,
        out: Out<'a>,
        scorer: &Scorer,
        table: &mut dyn Table,
        skips_rows: bool,
    ) -> Result<Self> {
        if !skips_rows {
            if target.format == Format::Parquet
                && let Some(source) = table.parquet_file()?
            {
                table.decode_only(scorer.input_columns());
                return Ok(Self::Splice(Box::new(Splice::new(source, scorer, out)?)));
            }
            table.decode_only(&[scorer.input_columns(), scorer.kept_columns()].concat());
        }
        Ok(Self::Rows(target.sink(out, scorer.schema(), table)?))
    }

    pub(super) fn write(
        self,
        scorer: &Scorer,
        mut pipeline: Pipeline,
        mut bad_rows: Option<BadRows<'_>>,
    ) -> Result<Tally> {
        match self {
            Self::Splice(splice) => splice.write(pipeline.by_ref().map(|scored| Ok(scored?.1)))?,
            Self::Rows(mut sink) => {
                for scored in &mut pipeline {
                    let (chunk, outputs) = scored?;
                    sink.write(&good_rows(&chunk, scorer.join(&chunk.batch, &outputs)?)?)?;
                    if let Some(bad_rows) = &mut bad_rows {
                        bad_rows.write(&chunk)?;
                    }
                }
                sink.finish()?;
            }
        }
        if let Some(bad_rows) = bad_rows {
            bad_rows.finish()?;
        }
        Ok(pipeline.tally)
    }
}

fn good_rows(chunk: &Chunk, rows: RecordBatch) -> Result<RecordBatch> {
    if chunk.bad_rows.is_empty() {
        return Ok(rows);
    }
    let mut is_good = vec![true; rows.num_rows()];
    for bad in &chunk.bad_rows {
        is_good[bad.index] = false;
    }
    Ok(filter_record_batch(&rows, &BooleanArray::from(is_good))?)
}
