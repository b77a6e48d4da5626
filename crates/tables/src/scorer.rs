//! A model that is bound to the columns of a table.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use tfgraph_functions::{Purity, Runtime};
use tfgraph_graph_ir::{Output, Result, Tensor, error, invalid_argument, require};
use tfgraph_session::{Callable, Request, RunOptions, SavedModel};

use crate::batching::{Batching, refine_shapes};
use crate::input::{Input, bind};
use crate::interface::Interface;
use crate::names::Names;
use crate::output::OutputColumn;
use crate::run::Job;
use crate::{Failure, Options, Remedy, Scored};

/// Scores the batches of one table. Many threads may use it at once.
pub struct Scorer {
    model: Arc<SavedModel>,
    /// None if every output is an input.
    callable: Option<Arc<Callable>>,
    /// The values of the feeds that follow the inputs.
    defaults: Vec<Tensor>,
    /// For each output, its position among the feeds and then the fetches.
    positions: Vec<usize>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<OutputColumn>,
    pub(crate) batching: Batching,
    pub(crate) options: Options,
    batch_size: usize,
    read: Vec<usize>,
    kept: Vec<usize>,
    table_schema: SchemaRef,
    pub(crate) outputs_schema: SchemaRef,
    schema: SchemaRef,
}

impl Scorer {
    /// Finds a column for each input. Nothing is run yet.
    pub fn new(model: Arc<SavedModel>, table: SchemaRef, options: &Options) -> Result<Self, Failure> {
        if options.batch_size == Some(0) {
            return Err(invalid_argument!("the batch size must be at least 1").into());
        }
        let graph = &*model.model().graph;
        let mut interface = Interface::new(model.model(), options)?;
        let (mut bound, mut defaults) = (Vec::new(), Vec::new());
        for (port, origin) in bind(graph, &interface, &table, options)? {
            match origin {
                Some(origin) => bound.push((port, origin)),
                None => defaults.extend(port.default.map(|value| (port.tensor, value))),
            }
        }

        refine_shapes(graph, &bound, &mut interface.outputs, &table);
        let fetched: Vec<_> = interface.outputs.iter().map(|(port, _)| port).collect();
        let batching = Batching::of(&bound, &fetched, &table);
        let batch_size = batching.size(options.batch_size, bound.iter().map(|(port, _)| port).chain(fetched));
        let input = |bound| Input { has_rows: batching.input_has_rows(&bound, &table), port: bound.0, origin: bound.1 };
        let inputs: Vec<_> = bound.into_iter().map(input).collect();
        let column = |(port, name): (_, String)| {
            let has_rows = batching.output_has_rows(&port, &inputs);
            OutputColumn::new(port, &name, has_rows, options.binary_outputs)
        };
        let outputs = interface.outputs.into_iter().map(column).collect::<Result<Vec<_>, _>>()?;

        let (default_feeds, defaults): (Vec<_>, Vec<_>) = defaults.into_iter().unzip();
        let feeds = inputs.iter().map(|input| input.port.tensor).chain(default_feeds).collect();
        let (request, positions) = request(feeds, &outputs);
        let callable = (!request.fetches().is_empty()).then(|| model.session().prepare(&request)).transpose()?;

        let mut read: Vec<usize> = inputs.iter().flat_map(|input| input.origin.columns()).collect();
        read.sort_unstable();
        read.dedup();
        let kept = kept_columns(&table, options)?;
        let outputs_schema = Arc::new(Schema::new(outputs.iter().map(|it| it.field.clone()).collect::<Vec<_>>()));
        let schema = Arc::new(joined_schema(&table, &kept, &outputs)?);
        Ok(Self {
            model,
            callable,
            defaults,
            positions,
            inputs,
            outputs,
            batching,
            options: options.clone(),
            batch_size,
            read,
            kept,
            table_schema: table,
            outputs_schema,
            schema,
        })
    }

    /// The columns of the result: the table's that are kept, and then one for each output.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The positions of the table's columns that the result has.
    pub fn kept_columns(&self) -> &[usize] {
        &self.kept
    }

    /// The positions of the table's columns that the model reads. [`run`](Self::run) looks at no other.
    pub fn input_columns(&self) -> &[usize] {
        &self.read
    }

    /// The most rows that one run of the model takes. A larger batch is cut up.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// Whether a run may change the model's state or draw random numbers, so that the order of runs matters.
    pub fn has_effects(&self) -> bool {
        let graph = &*self.model.model().graph;
        let needed = graph.needed_by(self.outputs.iter().map(|output| output.port.tensor.node), |_| false);
        let functions = Runtime::new(graph);
        graph.nodes().any(|(id, node)| needed[id.index()] && functions.purity(node) == Purity::Writes)
    }

    /// The batch's rows in their order, with the outputs added.
    pub fn score(&self, batch: &RecordBatch, options: &RunOptions) -> Result<RecordBatch, Failure> {
        self.join(batch, &self.run(batch, options)?.outputs)
    }

    /// The outputs alone, and the rows that have none.
    pub fn run(&self, batch: &RecordBatch, options: &RunOptions) -> Result<Scored, Failure> {
        self.check_columns(batch, &self.read)?;
        Job::run(self, batch, options)
    }

    /// Puts the kept columns of a batch before the outputs that [`run`](Self::run) gave for it.
    pub fn join(&self, batch: &RecordBatch, outputs: &RecordBatch) -> Result<RecordBatch, Failure> {
        self.check_columns(batch, &self.kept)?;
        let columns = self.kept.iter().map(|&column| batch.column(column)).chain(outputs.columns());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.cloned().collect())?)
    }

    fn check_columns(&self, batch: &RecordBatch, columns: &[usize]) -> Result<()> {
        for &column in columns {
            let wanted = self.table_schema.field(column);
            let is_same = |field: &Arc<Field>| field.name() == wanted.name() && field.data_type() == wanted.data_type();
            require!(
                batch.schema_ref().fields().get(column).is_some_and(is_same),
                "the batch differs from the table's schema in column {:?}",
                wanted.name()
            );
        }
        Ok(())
    }

    /// From a tensor for each input to one for each output.
    pub(crate) fn call(&self, mut tensors: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        tensors.extend(self.defaults.iter().cloned());
        if let Some(callable) = &self.callable {
            tensors.extend(self.model.session().call(callable, tensors.clone(), options)?);
        }
        Ok(self.positions.iter().map(|&position| tensors[position].clone()).collect())
    }
}

/// A model may hand an input back, which a run cannot fetch. So each output gets a place among feeds and fetches.
fn request(mut tensors: Vec<Output>, outputs: &[OutputColumn]) -> (Request, Vec<usize>) {
    let feed_count = tensors.len();
    let mut positions = Vec::new();
    for output in outputs {
        let position = tensors.iter().position(|&tensor| tensor == output.port.tensor).unwrap_or(tensors.len());
        if position == tensors.len() {
            tensors.push(output.port.tensor);
        }
        positions.push(position);
    }
    let fetches = tensors.split_off(feed_count);
    (Request::new(tensors, fetches, []), positions)
}

fn kept_columns(table: &Schema, options: &Options) -> Result<Vec<usize>> {
    let names = Names::new(table);
    let mut is_wanted = vec![true; table.fields().len()];
    for column in names.select(&options.drop)? {
        is_wanted[column] = false;
    }
    let mut kept = match &options.keep {
        Some(items) => names.select(items)?,
        None => names.all().collect(),
    };
    // A column that two patterns name is kept once.
    kept.retain(|&column| std::mem::take(&mut is_wanted[column]));
    Ok(kept)
}

fn joined_schema(table: &Schema, kept: &[usize], outputs: &[OutputColumn]) -> Result<Schema, Failure> {
    let mut fields: Vec<Field> = kept.iter().map(|&column| table.field(column).clone()).collect();
    for OutputColumn { field, port, .. } in outputs {
        if fields.iter().any(|other| other.name() == field.name()) {
            let message = error!(AlreadyExists, "output {:?} would make a second column {:?}", port.key, field.name());
            return Err(Remedy::Outputs.of(message));
        }
        fields.push(field.clone());
    }
    // Such as pandas's note of its index, which would be wrong if it named a column that is gone.
    let is_whole = kept.len() == table.fields().len();
    Ok(Schema::new_with_metadata(fields, if is_whole { table.metadata().clone() } else { Default::default() }))
}

impl fmt::Debug for Scorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scorer")
            .field("schema", &self.schema)
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}
