//! Tensors from the JSON of a predict request.

use std::collections::BTreeMap;

use jiter::Peek;
use tfgraph_graph_ir::{Bytes, DType, Error, Result, Tensor, error, invalid_argument, require};
use tfgraph_session::TensorInfo;

use super::document::{Cursor, Document, malformed};
use crate::api::Tensors;

type Inputs = BTreeMap<String, TensorInfo>;

/// How a request lays its tensors out, and wants the outputs.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Rows,
    Columns,
}

pub(super) fn inputs(document: &Document, declared: &Inputs) -> Result<(Form, Tensors)> {
    match (document.member("instances"), document.member("inputs")) {
        (Some(instances), None) => Ok((Form::Rows, rows(instances, declared)?)),
        (None, Some(inputs)) => Ok((Form::Columns, columns(inputs, declared)?)),
        (None, None) => Err(invalid_argument!("Missing 'inputs' or 'instances' key")),
        _ => Err(invalid_argument!(
            "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist"
        )),
    }
}

/// The input that a value without a name is for.
fn only_input<'a>(declared: &'a Inputs, member: &str) -> Result<(&'a String, &'a TensorInfo)> {
    let mut required = declared.iter().filter(|(_, input)| input.default.is_none() || declared.len() == 1);
    match (required.next(), required.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(invalid_argument!(
            "{member} is a plain value/list, but expecting objects with the keys {:?}",
            declared.keys().collect::<Vec<_>>()
        )),
    }
}

fn columns(mut cursor: Cursor, declared: &Inputs) -> Result<Tensors> {
    let read = |cursor: &mut Cursor, input: &TensorInfo| {
        let mut builder = Builder::new(input)?;
        builder.read(cursor, 0)?;
        builder.finish()
    };
    if !cursor.is_record()? {
        let (key, input) = only_input(declared, "inputs")?;
        return Ok([(key.clone(), read(&mut cursor, input)?)].into());
    }

    let mut tensors = Tensors::new();
    cursor.members(|key, cursor| {
        // As in TensorFlow Serving, other keys are passed over in this form.
        let Some(input) = declared.get(key).filter(|_| !tensors.contains_key(key)) else {
            return cursor.skip().map(drop);
        };
        tensors.insert(key.into(), read(cursor, input).map_err(|error| error.about(format_args!("input {key}")))?);
        Ok(())
    })?;
    match declared.iter().find(|(key, input)| input.default.is_none() && !tensors.contains_key(*key)) {
        Some((key, _)) => Err(invalid_argument!("Missing named input: {key} in 'inputs' object.")),
        None => Ok(tensors),
    }
}

fn rows(mut cursor: Cursor, declared: &Inputs) -> Result<Tensors> {
    require!(cursor.peek()? == Peek::Array, "Expecting 'instances' to be an list/array");
    let mut builders: BTreeMap<&str, Builder> = BTreeMap::new();
    let mut read_cell = |key: &str, row: usize, cursor: &mut Cursor| {
        let named = declared.get_key_value(key);
        let (key, input) = named.ok_or_else(|| invalid_argument!("JSON object: does not have named input: {key}"))?;
        if !builders.contains_key(&**key) {
            builders.insert(key, Builder::new(input)?);
        }
        builders.get_mut(&**key).map_or(Ok(()), |builder| builder.read_row(cursor, row))
    };

    let mut has_names = false;
    let count = cursor.items(|row, cursor| {
        let about = |error: Error| error.about(format_args!("Failed to process element: {row} of 'instances' list"));
        let is_named = cursor.is_record()?;
        has_names |= row == 0 && is_named;
        require!(is_named == has_names, "Expecting all or none of the instances to be objects, but item {row} differs");
        if !is_named {
            return read_cell(only_input(declared, "instances")?.0, row, cursor).map_err(about);
        }
        cursor.members(|key, cursor| read_cell(key, row, cursor).map_err(|error| about(error.about(key))))
    })?;
    require!(count > 0, "No values in 'instances' array");

    let finish = |(key, builder): (&str, Builder)| {
        require!(builder.sizes[0] == Some(count), "every one of the instances must have the key {key}");
        Ok((key.into(), builder.finish()?))
    };
    builders.into_iter().map(finish).collect()
}

/// Gathers a tensor from nested lists, all of which must agree on its shape.
struct Builder {
    dtype: DType,
    /// For each level, the length of its lists, once one has ended.
    sizes: Vec<Option<usize>>,
    rank: Option<usize>,
    values: Values,
}

enum Values {
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
    /// Little-endian, each as wide as the dtype.
    Integers(Vec<u8>),
    Flags(Vec<bool>),
    Strings(Vec<Bytes>),
}

impl Builder {
    fn new(input: &TensorInfo) -> Result<Self> {
        let dtype = input.dtype.ok_or_else(|| invalid_argument!("the signature gives {} no type", input.name))?;
        let values = match dtype {
            DType::F32 => Values::Singles(Vec::new()),
            DType::F64 | DType::F16 | DType::BF16 => Values::Doubles(Vec::new()),
            DType::Bool => Values::Flags(Vec::new()),
            DType::String => Values::Strings(Vec::new()),
            _ if dtype.is_integer() => Values::Integers(Vec::new()),
            _ => return Err(error!(Unimplemented, "Conversion of JSON to type: {}", dtype.tensorflow_name())),
        };
        Ok(Self { dtype, sizes: Vec::new(), rank: None, values })
    }

    fn read_row(&mut self, cursor: &mut Cursor, row: usize) -> Result<()> {
        if self.sizes.is_empty() {
            self.sizes.push(Some(0));
        }
        require!(self.sizes[0] == Some(row), "every one of the instances must have this key, once");
        self.sizes[0] = Some(row + 1);
        self.read(cursor, 1)
    }

    fn read(&mut self, cursor: &mut Cursor, level: usize) -> Result<()> {
        if cursor.peek()? != Peek::Array {
            let rank = *self.rank.get_or_insert(level);
            require!(
                rank == level,
                "{} found at incorrect level: {level}. Expected at level: {rank}",
                cursor.describe()?
            );
            return self.read_value(cursor);
        }
        require!(self.rank.is_none_or(|rank| level < rank), "Encountered list at unexpected level: {level}");
        if self.sizes.len() == level {
            self.sizes.push(None);
        }
        let size = cursor.items(|_, cursor| self.read(cursor, level + 1))?;
        let expected = *self.sizes[level].get_or_insert(size);
        require!(
            size == expected,
            "Encountered list at unexpected size: {size} at level: {level} expected size: {expected}"
        );
        self.rank.get_or_insert(level + 1);
        Ok(())
    }

    fn read_value(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (dtype, peek) = (self.dtype, cursor.peek()?);
        let start = cursor.clone();
        let taken = match &mut self.values {
            Values::Singles(values) => float(cursor, peek)?.map(|value| values.push(value as f32)),
            Values::Doubles(values) => float(cursor, peek)?.map(|value| values.push(value)),
            Values::Integers(bytes) => {
                let value = cursor.number()?.and_then(|text| integer(text, dtype));
                value.map(|value| bytes.extend_from_slice(&value.to_le_bytes()[..dtype.size()]))
            }
            Values::Flags(values) => cursor.0.known_bool(peek).ok().map(|value| values.push(value)),
            Values::Strings(values) => cursor.string()?.map(|value| values.push(value)),
        };
        require!(taken.is_some(), "{} is not of expected type: {}", start.describe()?, dtype.tensorflow_name());
        Ok(())
    }

    fn finish(self) -> Result<Tensor> {
        let shape: Vec<usize> = self.sizes.into_iter().flatten().collect();
        match self.values {
            Values::Singles(values) => Tensor::from_vec(&shape, values),
            Values::Doubles(values) => Tensor::from_f64s(self.dtype, &shape, &values),
            Values::Integers(bytes) => Tensor::from_bytes(self.dtype, &shape, bytes),
            Values::Flags(values) => Tensor::from_vec(&shape, values),
            Values::Strings(values) => Tensor::from_vec(&shape, values),
        }
    }
}

fn float(cursor: &mut Cursor, peek: Peek) -> Result<Option<f64>> {
    peek.is_num().then(|| cursor.0.known_float(peek).map_err(malformed)).transpose()
}

/// None if it is not whole, or out of the dtype's range.
fn integer(text: &str, dtype: DType) -> Option<i128> {
    let count = 1i128 << (8 * dtype.size());
    let lowest = if dtype.is_unsigned() { 0 } else { -count / 2 };
    text.parse().ok().filter(|value| (lowest..lowest + count).contains(value))
}
