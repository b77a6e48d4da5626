//! Scoring one batch: cutting it into runs, finding its bad rows, and putting the results in order.

use std::collections::BTreeMap;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array, new_null_array};
use arrow_select::concat::concat;
use arrow_select::take::take;
use tfgraph_graph_ir::{Code, Result, Shape};
use tfgraph_session::RunOptions;

use crate::batching::Batching;
use crate::cells::{Cells, Rows};
use crate::{Failure, Scorer};

/// What a model gave for a batch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scored {
    /// A column for each output, with a row for each of the batch's. Those of bad rows are null.
    pub outputs: RecordBatch,
    /// Why each bad row is bad, in their order. Empty unless they are [allowed](crate::Options::allows_bad_rows).
    pub bad_rows: Vec<Failure>,
}

pub(crate) struct Job<'a> {
    scorer: &'a Scorer,
    options: &'a RunOptions,
    /// For each input.
    cells: &'a [Cells],
    /// The rows that are scored, in the order of their runs.
    done: Vec<usize>,
    /// For each output, its column from each run.
    pieces: Vec<Vec<ArrayRef>>,
    bad_rows: Vec<Failure>,
}

impl Job<'_> {
    pub(crate) fn run(scorer: &Scorer, batch: &RecordBatch, options: &RunOptions) -> Result<Scored, Failure> {
        let cells = scorer.inputs.iter().map(|input| input.read(batch, &scorer.options));
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        let pieces = vec![Vec::new(); scorer.outputs.len()];
        let mut job = Job { scorer, options, cells: &cells, done: Vec::new(), pieces, bad_rows: Vec::new() };
        for group in job.groups(batch)? {
            for rows in group.chunks(scorer.batch_size()) {
                job.score(rows)?;
            }
        }
        job.finish(batch.num_rows())
    }

    /// The good rows, by their shapes. Padding lists to one length would change the results of most models.
    fn groups(&mut self, batch: &RecordBatch) -> Result<Vec<Vec<usize>>, Failure> {
        let all = self.cells;
        if all.iter().all(|cells| matches!(cells.rows, Rows::Even(_))) {
            return Ok(vec![(0..batch.num_rows()).collect()]);
        }
        let mut groups = BTreeMap::<Vec<&Shape>, Vec<usize>>::new();
        for row in 0..batch.num_rows() {
            let shapes = self.scorer.inputs.iter().zip(all).map(|(input, cells)| match cells.row(row) {
                Ok((_, shape)) => Ok(shape),
                Err((column, problem)) => Err(input.bad_cell(batch, row, column, problem)),
            });
            match shapes.collect() {
                Ok(shapes) => groups.entry(shapes).or_default().push(row),
                Err(failure) => self.set_aside(failure)?,
            }
        }
        Ok(groups.into_values().collect())
    }

    fn set_aside(&mut self, failure: Failure) -> Result<(), Failure> {
        if !self.scorer.options.allows_bad_rows {
            return Err(failure);
        }
        self.bad_rows.push(failure);
        Ok(())
    }

    /// A model may refuse a value, such as an id beyond its table. Halving finds the rows that have one.
    fn score(&mut self, rows: &[usize]) -> Result<(), Failure> {
        let mut fed = rows.to_vec();
        if let Batching::Fixed(size) = self.scorer.batching {
            fed.resize(size, rows[rows.len() - 1]);
        }
        let tensors = self.scorer.inputs.iter().zip(self.cells).map(|(input, cells)| input.tensor(cells, &fed));
        match self.scorer.call(tensors.collect::<Result<_>>()?, self.options) {
            Ok(results) => {
                for ((output, pieces), tensor) in self.scorer.outputs.iter().zip(&mut self.pieces).zip(results) {
                    pieces.push(output.column(tensor, fed.len(), rows.len())?);
                }
                self.done.extend_from_slice(rows);
                Ok(())
            }
            Err(error) if !matches!(error.code(), Code::InvalidArgument | Code::OutOfRange) => Err(error.into()),
            Err(error) if rows.len() == 1 => self.set_aside(Failure {
                error: error.about("the model fails on it"),
                row: Some(rows[0]),
                remedy: None,
            }),
            Err(_) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                self.score(first)?;
                self.score(second)
            }
        }
    }

    fn finish(mut self, row_count: usize) -> Result<Scored, Failure> {
        let is_in_order = self.done.len() == row_count && self.done.is_sorted();
        let order = (!is_in_order).then(|| {
            let mut order = vec![None; row_count];
            for (position, &row) in self.done.iter().enumerate() {
                order[row] = Some(position as u64);
            }
            UInt64Array::from(order)
        });

        let mut columns = Vec::new();
        for (output, pieces) in self.scorer.outputs.iter().zip(&self.pieces) {
            let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
            columns.push(match &order {
                _ if pieces.is_empty() => new_null_array(output.field.data_type(), row_count),
                Some(order) => take(&concat(&pieces)?, order, None)?,
                None => concat(&pieces)?,
            });
        }
        self.bad_rows.sort_by_key(|failure| failure.row);
        Ok(Scored {
            outputs: RecordBatch::try_new(self.scorer.outputs_schema.clone(), columns)?,
            bad_rows: self.bad_rows,
        })
    }
}
