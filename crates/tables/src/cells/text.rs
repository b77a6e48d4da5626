//! Cells of text: numbers as people write them, and JSON.

use std::num::IntErrorKind;

use jiter::{Jiter, JiterError, Peek};
use tfgraph_graph_ir::{DType, Shape};

use super::values::{Values, out_of_range};
use super::{ListShape, Problem};

const MAX_LIST_DEPTH: usize = 32;

/// One value, or a JSON list.
pub(super) fn read_cell(text: &str, values: &mut Values) -> Result<Shape, Problem> {
    let may_be_list = !values.takes_strings() || values.reading.lists_of_strings;
    if may_be_list && text.trim_start().starts_with('[') {
        return read_json(text, values);
    }
    if text.is_empty() && values.reading.empty_is_missing {
        return Err(Problem::Missing);
    }
    read_value(text, values).map(|()| Shape::new())
}

pub(super) fn read_value(text: &str, values: &mut Values) -> Result<(), Problem> {
    if values.takes_strings() {
        return values.push_bytes(text.as_bytes());
    }
    let text = text.trim();
    if !values.reading.decimal_comma {
        return read_number(text, values).map_err(|problem| {
            if text.contains(',') && text.replace(',', ".").parse::<f64>().is_ok() {
                Problem::DecimalComma
            } else {
                problem
            }
        });
    }
    if text.contains('.') {
        return Err(Problem::new("has a point, which among decimal commas may group thousands"));
    }
    read_number(&text.replace(',', "."), values)
}

fn read_number(text: &str, values: &mut Values) -> Result<(), Problem> {
    let dtype = values.reading.dtype;
    if values.takes_floats() {
        match text.parse::<f64>() {
            Ok(value) if value.is_infinite() && text.ends_with(|c: char| c.is_ascii_digit()) => {
                return Err(out_of_range(dtype));
            }
            Ok(value) => return values.push_float(value),
            Err(_) => {}
        }
    } else {
        // Not by way of a float, which would lose the last digits of a long id.
        let whole = match text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => text,
        };
        match whole.parse::<i128>() {
            Ok(value) => return values.push_integer(value),
            Err(error) if matches!(error.kind(), IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                return Err(out_of_range(dtype));
            }
            Err(_) => {}
        }
    }

    match text {
        "" => Err(Problem::Missing),
        _ if text.eq_ignore_ascii_case("true") => values.push_bool(true),
        _ if text.eq_ignore_ascii_case("false") => values.push_bool(false),
        _ if dtype == DType::Bool => Err(out_of_range(dtype)),
        _ if text.parse::<f64>().is_ok() => Err(Problem::new("is not a whole number in plain digits")),
        _ => Err(Problem::new("is not a number")),
    }
}

impl From<JiterError> for Problem {
    fn from(error: JiterError) -> Self {
        Self::new(format!("is not JSON ({})", error.error_type))
    }
}

pub(super) fn read_json(text: &str, values: &mut Values) -> Result<Shape, Problem> {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let first = json.peek()?;
    let shape = read_json_value(&mut json, first, 0, values)?;
    json.finish()?;
    Ok(shape)
}

fn read_json_value(json: &mut Jiter<'_>, first: Peek, depth: usize, values: &mut Values) -> Result<Shape, Problem> {
    match first {
        Peek::Null => return Err(Problem::Missing),
        Peek::True | Peek::False => values.push_bool(json.known_bool(first)?)?,
        Peek::String => read_value(json.known_str()?, values)?,
        Peek::Object => return Err(Problem::new("is an object")),
        Peek::Array if depth == MAX_LIST_DEPTH => return Err(Problem::new("is nested too deeply")),
        Peek::Array => {
            let mut shape = ListShape::default();
            let mut next = json.known_array()?;
            while let Some(item) = next {
                shape.push(read_json_value(json, item, depth + 1, values))?;
                next = json.array_step()?;
            }
            return Ok(shape.finish());
        }
        _ => {
            let digits = String::from_utf8_lossy(json.known_number_bytes(first)?);
            if values.takes_strings() { values.push_bytes(digits.as_bytes())? } else { read_number(&digits, values)? }
        }
    }
    Ok(Shape::new())
}
