//! TFRecord files of `tf.Example`s, as a table with a column for each feature.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow_array::{ArrayRef, BinaryArray, Float32Array, Int64Array, LargeBinaryArray, ListArray, RecordBatch};
use arrow_array::{StringArray, UInt64Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::take::take;
use tfgraph_graph_ir::Bytes;
use tfgraph_proto::feature::Kind;
use tfgraph_proto::{Feature, Message, SequenceExample};
use tfgraph_tables::record_field;

use super::source::{self, Position, Source};
use super::{BadRow, Chunk, MAX_CHUNK_BYTES, MAX_COLUMNS, Table};

type Features = BTreeMap<String, Feature>;

pub(super) struct Records {
    frames: Frames,
    columns: BTreeMap<String, Column>,
    schema: SchemaRef,
}

/// What a feature holds throughout the file.
struct Column {
    item: DataType,
    /// Whether some record has other than one value.
    is_list: bool,
}

impl Column {
    fn of(kind: &Kind) -> Self {
        let item = match kind {
            Kind::BytesList(list) if list.value.iter().all(|value| str::from_utf8(value).is_ok()) => DataType::Utf8,
            Kind::BytesList(_) => DataType::Binary,
            Kind::FloatList(_) => DataType::Float32,
            Kind::Int64List(_) => DataType::Int64,
        };
        Self { item, is_list: len(kind) != 1 }
    }

    fn holds(&self, kind: &Kind) -> bool {
        match kind {
            Kind::BytesList(_) => matches!(self.item, DataType::Utf8 | DataType::Binary),
            Kind::FloatList(_) => self.item == DataType::Float32,
            Kind::Int64List(_) => self.item == DataType::Int64,
        }
    }

    fn widen(&mut self, kind: &Kind) {
        if self.holds(kind) {
            let other = Self::of(kind);
            self.is_list |= other.is_list;
            if other.item == DataType::Binary {
                self.item = DataType::Binary;
            }
        }
    }

    fn data_type(&self) -> DataType {
        if self.is_list { DataType::new_list(self.item.clone(), true) } else { self.item.clone() }
    }

    /// Every kind is one that it [`holds`](Self::holds).
    fn array(&self, rows: &[Option<&Kind>]) -> Result<ArrayRef> {
        let mut strings = Vec::<&Bytes>::new();
        let mut floats = Vec::<f32>::new();
        let mut integers = Vec::<i64>::new();
        for kind in rows.iter().flatten() {
            match kind {
                Kind::BytesList(list) => strings.extend(&list.value),
                Kind::FloatList(list) => floats.extend(&list.value),
                Kind::Int64List(list) => integers.extend(&list.value),
            }
        }
        let values: ArrayRef = match self.item {
            DataType::Float32 => Arc::new(Float32Array::from(floats)),
            DataType::Int64 => Arc::new(Int64Array::from(integers)),
            DataType::Utf8 => Arc::new(StringArray::try_from_binary(BinaryArray::from_iter_values(strings))?),
            _ => Arc::new(BinaryArray::from_iter_values(strings)),
        };

        let offsets = OffsetBuffer::<i32>::from_lengths(rows.iter().map(|kind| kind.map_or(0, len)));
        if self.is_list {
            let item = Arc::new(Field::new_list_field(self.item.clone(), true));
            let present = rows.iter().map(Option::is_some).collect();
            return Ok(Arc::new(ListArray::try_new(item, offsets, values, Some(present))?));
        }
        let starts = rows.iter().zip(offsets.iter()).map(|(kind, &start)| kind.map(|_| start as u64));
        Ok(take(&values, &starts.collect::<UInt64Array>(), None)?)
    }
}

fn len(kind: &Kind) -> usize {
    match kind {
        Kind::BytesList(list) => list.value.len(),
        Kind::FloatList(list) => list.value.len(),
        Kind::Int64List(list) => list.value.len(),
    }
}

fn kinds(features: &Features) -> impl Iterator<Item = (&String, &Kind)> {
    features.iter().filter_map(|(name, feature)| Some((name, feature.kind.as_ref()?)))
}

/// Any record may bring a new feature or a second value, so all are read before the first is scored.
fn find_columns(frames: &mut Frames) -> Result<BTreeMap<String, Column>> {
    let mut columns = BTreeMap::<String, Column>::new();
    let mut has_sequences = false;
    while let Some(record) = frames.next()? {
        // An Example is a SequenceExample with a context alone.
        let Ok(example) = SequenceExample::decode(record) else { continue };
        has_sequences |= example.feature_lists.is_some_and(|lists| !lists.feature_list.is_empty());
        for (name, kind) in kinds(&example.context.unwrap_or_default().feature) {
            if let Some(column) = columns.get_mut(name) {
                column.widen(kind);
            } else {
                columns.insert(name.clone(), Column::of(kind));
            }
        }
        ensure!(columns.len() <= MAX_COLUMNS, "its records have over {MAX_COLUMNS} different features");
    }
    if has_sequences {
        tracing::warn!("the records are SequenceExamples, whose feature lists do not become columns");
    }
    Ok(columns)
}

impl Records {
    pub(super) fn new(source: &Source) -> Result<Self> {
        let columns = find_columns(&mut Frames::new(source)?)?;
        let fields = columns.iter().map(|(name, column)| Field::new(name, column.data_type(), true));
        let schema = Arc::new(Schema::new(fields.chain([record_field()]).collect::<Vec<_>>()));
        Ok(Self { frames: Frames::new(source)?, columns, schema })
    }

    /// The error says what is wrong with the record.
    fn features(&self, record: &Bytes) -> Result<Features, String> {
        let example = SequenceExample::decode(record.clone()).map_err(|_| "it is not a serialized tf.Example")?;
        let features = example.context.unwrap_or_default().feature;
        let misfit =
            kinds(&features).find(|(name, kind)| !self.columns.get(*name).is_some_and(|column| column.holds(kind)));
        if let Some((name, _)) = misfit {
            return Err(format!("feature {name:?} has another type than in the records before it"));
        }
        Ok(features)
    }
}

impl Table for Records {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next(&mut self, rows: usize) -> Result<Option<Chunk>> {
        let offset = self.frames.count;
        let mut records = Vec::new();
        let mut examples = Vec::new();
        let mut bad_rows = Vec::new();
        let mut bytes = 0;
        while records.len() < rows && bytes < MAX_CHUNK_BYTES {
            let Some(record) = self.frames.next()? else { break };
            match self.features(&record) {
                Ok(features) => examples.push(features),
                Err(reason) => {
                    let unparsed = Some(record.escape_ascii().to_string());
                    bad_rows.push(BadRow { index: records.len(), reason, unparsed });
                    examples.push(Features::new());
                }
            }
            bytes += record.len();
            records.push(record);
        }
        if records.is_empty() {
            return Ok(None);
        }

        let mut arrays = Vec::new();
        for (name, column) in &self.columns {
            let rows: Vec<_> = examples.iter().map(|features| features.get(name)?.kind.as_ref()).collect();
            arrays.push(column.array(&rows)?);
        }
        arrays.push(Arc::new(LargeBinaryArray::from_iter_values(records)));
        let batch = RecordBatch::try_new(self.schema.clone(), arrays)?;
        Ok(Some(Chunk { batch, offset, lines: Vec::new(), bad_rows, fraction: self.frames.position.fraction() }))
    }
}

/// The file's records, counted.
struct Frames {
    records: tfgraph_checkpoint::Records<source::Bytes>,
    position: Position,
    count: u64,
}

impl Frames {
    fn new(source: &Source) -> Result<Self> {
        let (bytes, position) = source.bytes()?;
        Ok(Self { records: tfgraph_checkpoint::Records::new(bytes), position, count: 0 })
    }

    fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(record) = self.records.next() else { return Ok(None) };
        self.count += 1;
        match record {
            Ok(record) => Ok(Some(record)),
            Err(error) if self.count == 1 => {
                bail!("it is no TFRecord file, plain or gzipped, or it is damaged: {}", error.message())
            }
            Err(error) => bail!("{}", error.message()),
        }
    }
}
