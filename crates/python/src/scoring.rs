//! Scoring tables that come and go through Arrow's C stream interface.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader, StringArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tfgraph_graph_ir::error;
use tfgraph_session::RunOptions;
use tfgraph_tables::{Failure, Options, Scorer};

use crate::error::Result;
use crate::interrupt::{detached, interruptible};
use crate::session::Session;
use crate::warnings;

const STREAM_CAPSULE: &CStr = c"arrow_array_stream";
/// A longer batch is cut up, so that converting it takes little memory.
const MOST_RUNS_IN_A_BATCH: usize = 256;

/// Rows in Arrow's format, which pyarrow, Polars, pandas and DuckDB read without a copy.
#[pyclass(frozen, module = "tfgraph")]
pub(crate) struct Table {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

#[pymethods]
impl Table {
    /// The names of its columns.
    #[getter]
    fn column_names(&self) -> Vec<&str> {
        self.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    fn __repr__(&self) -> String {
        format!("<tfgraph.Table of {} rows, with the columns {:?}>", self.__len__(), self.column_names())
    }

    /// Exports its rows, in their own schema whichever is requested.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM_CAPSULE)
    }
}

/// The fields of `tfgraph._tables.Choices`.
#[derive(FromPyObject)]
struct Choices {
    signature: Option<String>,
    inputs: Vec<(String, Vec<String>)>,
    outputs: Vec<(String, String)>,
    keep: Option<Vec<String>>,
    drop: Vec<String>,
    batch_size: Option<usize>,
    error_column: Option<String>,
    binary_outputs: bool,
}

struct Input {
    batches: RecordBatchStreamReader,
    /// What is left of a batch that was cut up.
    rest: Option<RecordBatch>,
    /// How many rows have been taken.
    offset: usize,
}

impl Input {
    /// With the index of its first row.
    fn take(&mut self, most_rows: usize) -> Result<Option<(RecordBatch, usize)>> {
        let next = self.rest.take().map(Ok).or_else(|| self.batches.next());
        let Some(batch) = next.transpose()? else { return Ok(None) };
        let (count, offset) = (batch.num_rows().min(most_rows), self.offset);
        self.rest = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
        self.offset += count;
        Ok(Some((batch.slice(0, count), offset)))
    }
}

/// A stream of rows that is being scored.
#[pyclass(frozen, module = "tfgraph._native")]
pub(crate) struct Scoring {
    scorer: Scorer,
    input: Mutex<Input>,
    /// The scorer's, with the column of errors if there is one.
    schema: SchemaRef,
}

impl Scoring {
    fn next_batch(&self, py: Python<'_>) -> Result<Option<RecordBatch>> {
        // The producer may need the GIL on threads of its own.
        let taken = detached(py, || {
            let mut input = self.input.lock().map_err(|_| error!(Internal, "an earlier batch broke the stream"))?;
            input.take(self.scorer.batch_size().saturating_mul(MOST_RUNS_IN_A_BATCH))
        });
        let Some((batch, offset)) = taken? else { return Ok(None) };
        let scored = interruptible(py, |options| {
            self.score(&batch, options).map_err(|mut failure| {
                failure.row = failure.row.map(|row| offset + row);
                failure
            })
        });
        scored.map(Some)
    }

    fn score(&self, batch: &RecordBatch, options: &RunOptions) -> std::result::Result<RecordBatch, Failure> {
        let scored = self.scorer.run(batch, options)?;
        let mut columns = self.scorer.join(batch, &scored.outputs)?.columns().to_vec();
        if columns.len() < self.schema.fields().len() {
            let mut errors = vec![None; batch.num_rows()];
            for (row, failure) in scored.bad_rows.iter().filter_map(|failure| Some((failure.row?, failure))) {
                errors[row] = Some(failure.error.message());
            }
            columns.push(Arc::new(StringArray::from(errors)));
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    fn table(&self, batches: Vec<RecordBatch>) -> Table {
        Table { schema: self.schema.clone(), batches }
    }
}

#[pymethods]
impl Scoring {
    #[new]
    fn new(py: Python<'_>, session: &Session, stream: &Bound<'_, PyCapsule>, choices: Choices) -> Result<Self> {
        let pointer = stream.pointer_checked(Some(STREAM_CAPSULE))?;
        // SAFETY: a capsule of this name holds a stream. Taking it leaves one that is marked as released.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
        let batches = detached(py, || RecordBatchStreamReader::try_new(stream))?;

        let mut options = Options::default();
        options.signature = choices.signature;
        options.inputs = choices.inputs;
        options.outputs = choices.outputs;
        options.keep = choices.keep;
        options.drop = choices.drop;
        options.batch_size = choices.batch_size;
        options.allows_bad_rows = choices.error_column.is_some();
        options.binary_outputs = choices.binary_outputs;
        let (model, table) = (session.to_run().clone(), batches.schema());
        let scorer = warnings::forwarding(py, || detached(py, || Scorer::new(model, table, &options)))??;

        let mut fields = scorer.schema().fields().to_vec();
        if let Some(name) = choices.error_column {
            if scorer.schema().column_with_name(&name).is_some() {
                return Err(error!(AlreadyExists, "error_column= would make a second column {name:?}").into());
            }
            fields.push(Arc::new(Field::new(name, DataType::Utf8, true)));
        }
        let schema = Arc::new(Schema::new_with_metadata(fields, scorer.schema().metadata().clone()));
        Ok(Self { scorer, input: Mutex::new(Input { batches, rest: None, offset: 0 }), schema })
    }

    /// The positions of the input's columns that the result starts with.
    #[getter]
    fn kept_columns(&self) -> &[usize] {
        self.scorer.kept_columns()
    }

    /// The positions of the input's columns that the model reads.
    #[getter]
    fn input_columns(&self) -> &[usize] {
        self.scorer.input_columns()
    }

    /// The result's columns, with no rows.
    fn empty(&self) -> Table {
        self.table(Vec::new())
    }

    /// The next batch, or None at the end.
    fn next(&self, py: Python<'_>) -> Result<Option<Table>> {
        Ok(self.next_batch(py)?.map(|batch| self.table(vec![batch])))
    }

    /// All batches that are left.
    fn rest(&self, py: Python<'_>) -> Result<Table> {
        Ok(self.table(std::iter::from_fn(|| self.next_batch(py).transpose()).collect::<Result<_>>()?))
    }
}
