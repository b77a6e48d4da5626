//! Making a serialized `tf.Example` of each row, for the inputs that take those.

mod features;

use std::collections::HashMap;

use arrow_schema::{DataType, Field};
use tfgraph_graph_ir::{Bytes, DType, Result, Shape};
use tfgraph_proto::wire::put_message;
use tfgraph_proto::{Int64List, Message};

pub(crate) use self::features::{Feature, features_of};
use crate::cells::{Cell, Cells, Problem, strings};

const RECORD_KEY: &str = "tfgraph.record";

/// A column with the serialized records that the other columns were read from. It feeds a model that parses such
/// records, and is never kept.
pub fn record_field() -> Field {
    Field::new("record", DataType::LargeBinary, true).with_metadata(HashMap::from([(RECORD_KEY.into(), String::new())]))
}

pub(crate) fn is_record(field: &Field) -> bool {
    field.metadata().contains_key(RECORD_KEY)
}

/// A feature with its values in every row.
pub(crate) struct Filled<'a> {
    pub(crate) name: &'a str,
    pub(crate) feature: &'a Feature,
    pub(crate) cells: Cells,
    /// The position of its first column among those of all features.
    pub(crate) first_column: usize,
    /// Whether one column fills it. Of several, none may be missing.
    pub(crate) is_alone: bool,
}

/// One string for each row.
pub(crate) fn serialize(features: &[Filled<'_>], row_count: usize) -> Result<Cells> {
    let mut encoder = Encoder::default();
    let mut bytes = Vec::new();
    let mut ends = Vec::new();
    let mut rows = Vec::with_capacity(row_count);
    for row in 0..row_count {
        match encoder.example(features, row, &mut bytes)? {
            Some(bad) => rows.push(bad),
            None => {
                rows.push(Cell::Values { start: ends.len(), shape: Shape::new() });
                ends.push(bytes.len());
            }
        }
    }
    Ok(Cells::new(strings(bytes, &ends), rows))
}

/// A buffer for each level of an Example, from the outermost, which all rows reuse.
#[derive(Default)]
struct Encoder {
    features: Vec<u8>,
    entry: Vec<u8>,
    feature: Vec<u8>,
    list: Vec<u8>,
    floats: Vec<u8>,
    integers: Int64List,
}

impl Encoder {
    /// Appends a row's Example to `out`, or gives the cell that prevents it.
    fn example(&mut self, features: &[Filled<'_>], row: usize, out: &mut Vec<u8>) -> Result<Option<Cell>> {
        self.features.clear();
        for filled in features {
            let bad = |column, problem| Ok(Some(Cell::Bad { column: filled.first_column + column, problem }));
            let (start, len) = match filled.cells.row(row) {
                Ok((start, shape)) => (start, shape.iter().product::<usize>()),
                Err((_, Problem::Missing)) if filled.is_alone && !filled.feature.is_required => continue,
                Err((column, problem)) => return bad(column, problem.clone()),
            };
            match filled.feature.len {
                Some(_) if len == 0 && !filled.feature.is_required => {}
                Some(wanted) if len != wanted => {
                    let name = filled.name;
                    return bad(0, Problem::new(format!("has {len} values, but feature {name:?} takes {wanted}")));
                }
                _ => self.add_feature(filled, start, len)?,
            }
        }
        put_message(out, 1, &self.features);
        Ok(None)
    }

    /// The field numbers are those of `example.proto`.
    fn add_feature(&mut self, filled: &Filled<'_>, start: usize, len: usize) -> Result<()> {
        let values = &filled.cells.values;
        self.list.clear();
        let kind = match filled.feature.dtype {
            DType::String => {
                for value in &values.as_slice::<Bytes>()?[start..][..len] {
                    put_message(&mut self.list, 1, value);
                }
                1
            }
            DType::F32 => {
                self.floats.clear();
                self.floats.extend(values.as_slice::<f32>()?[start..][..len].iter().flat_map(|x| x.to_le_bytes()));
                put_message(&mut self.list, 1, &self.floats);
                2
            }
            _ => {
                self.integers.value.clear();
                self.integers.value.extend_from_slice(&values.as_slice::<i64>()?[start..][..len]);
                self.integers.encode_raw(&mut self.list);
                3
            }
        };

        self.feature.clear();
        put_message(&mut self.feature, kind, &self.list);
        self.entry.clear();
        put_message(&mut self.entry, 1, filled.name.as_bytes());
        put_message(&mut self.entry, 2, &self.feature);
        put_message(&mut self.features, 1, &self.entry);
        Ok(())
    }
}
