//! The type that holds all of a column's JSON values without loss, for Parquet.

use arrow_schema::{DataType, Field};
use jiter::JsonValue;

/// An object with more keys than this is a map of data, and no struct.
const MAX_FIELDS: usize = 256;
/// A float holds every integer up to this.
const LARGEST_EXACT: u64 = 1 << f64::MANTISSA_DIGITS;

#[derive(Default)]
pub(super) enum JsonType {
    #[default]
    Null,
    Bool,
    Number {
        has_float: bool,
        has_long_integer: bool,
    },
    Text,
    List(Box<JsonType>),
    Object(Vec<(String, JsonType)>),
    Mixed,
}

impl JsonType {
    pub(super) fn widen(&mut self, json: &str) {
        match JsonValue::parse(json.as_bytes(), true) {
            Ok(value) => self.include(&value),
            // An integer beyond 64 bits.
            Err(_) => *self = Self::Mixed,
        }
    }

    fn include(&mut self, value: &JsonValue<'_>) {
        if let Self::Null = self {
            *self = match value {
                JsonValue::Null => return,
                JsonValue::Bool(_) => Self::Bool,
                JsonValue::Str(_) => Self::Text,
                JsonValue::Array(_) => Self::List(Box::default()),
                JsonValue::Object(_) => Self::Object(Vec::new()),
                _ => Self::Number { has_float: false, has_long_integer: false },
            };
        }
        match (&mut *self, value) {
            (_, JsonValue::Null) | (Self::Bool, JsonValue::Bool(_)) | (Self::Text, JsonValue::Str(_)) => {}
            (Self::Number { has_float, .. }, JsonValue::Float(_)) => *has_float = true,
            (Self::Number { has_long_integer, .. }, JsonValue::Int(value)) => {
                *has_long_integer |= value.unsigned_abs() > LARGEST_EXACT;
            }
            (Self::List(item), JsonValue::Array(values)) => {
                for value in values.iter() {
                    item.include(value);
                }
            }
            (Self::Object(fields), JsonValue::Object(members)) if fields.len().max(members.len()) <= MAX_FIELDS => {
                for (key, value) in members.iter() {
                    let position = fields.iter().position(|(name, _)| name == key).unwrap_or(fields.len());
                    if position == fields.len() {
                        fields.push((key.to_string(), Self::Null));
                    }
                    fields[position].1.include(value);
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    /// None if only JSON text holds them all.
    pub(super) fn data_type(&self) -> Option<DataType> {
        match self {
            Self::Null | Self::Text => Some(DataType::Utf8),
            Self::Bool => Some(DataType::Boolean),
            Self::Number { has_float: false, .. } => Some(DataType::Int64),
            Self::Number { has_long_integer: false, .. } => Some(DataType::Float64),
            Self::List(item) => Some(DataType::new_list(item.data_type()?, true)),
            Self::Object(fields) if !fields.is_empty() => {
                let fields = fields.iter().map(|(name, field)| Some(Field::new(name, field.data_type()?, true)));
                Some(DataType::Struct(fields.collect::<Option<_>>()?))
            }
            _ => None,
        }
    }
}
