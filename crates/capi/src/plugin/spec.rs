//! The strings that declare an op's inputs, outputs and attributes, as in `REGISTER_OP`. Each becomes a part of an
//! `OpDef` in protobuf's text format, in which TensorFlow writes default values too.

use tfgraph_graph_ir::{DType, Result, invalid_argument, require};

const KINDS: [&str; 8] = ["string", "int", "float", "bool", "type", "shape", "tensor", "func"];

fn dtypes() -> impl Iterator<Item = DType> {
    (1..=DType::U64.number()).filter_map(DType::from_number)
}

fn dtype_named(name: &str) -> Option<DType> {
    let name = match name {
        "float32" => "float",
        "float64" => "double",
        "float16" => "half",
        other => other,
    };
    dtypes().find(|dtype| dtype.tensorflow_name() == name)
}

/// One dtype, or a class of them.
fn dtypes_named(name: &str) -> Option<Vec<DType>> {
    let is_real = |dtype: &DType| dtype.is_float() || dtype.is_integer();
    let is_quantized = |dtype: &DType| dtype.tensorflow_name().starts_with('q');
    Some(match name {
        "realnumbertype" | "realnumberictype" => dtypes().filter(is_real).collect(),
        "quantizedtype" => dtypes().filter(is_quantized).collect(),
        "numbertype" | "numerictype" => {
            dtypes().filter(|dtype| is_real(dtype) || dtype.is_complex() || is_quantized(dtype)).collect()
        }
        _ => vec![dtype_named(name)?],
    })
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

fn named(spec: &str) -> Result<(&str, &str)> {
    let parts = spec.split_once(':').map(|(name, rest)| (name.trim(), rest.trim()));
    parts
        .filter(|(name, _)| is_identifier(name))
        .ok_or_else(|| invalid_argument!("it must begin with a name and a colon"))
}

fn within<'a>(text: &'a str, opening: &str, closing: char) -> Option<&'a str> {
    Some(text.strip_prefix(opening)?.strip_suffix(closing)?.trim())
}

pub(super) struct Attr<'a> {
    name: &'a str,
    kind: &'a str,
    is_list: bool,
    /// The fields of a list of the allowed values.
    allowed: String,
    minimum: Option<i64>,
    default: Option<&'a str>,
}

impl<'a> Attr<'a> {
    /// `name: kind`, perhaps with `>= minimum` and then `= default`.
    pub(super) fn parse(spec: &'a str) -> Result<Self> {
        let (name, rest) = named(spec)?;
        let equals = rest.match_indices('=').map(|(at, _)| at).find(|&at| !rest[..at].ends_with('>'));
        let (rest, default) = equals.map_or((rest, None), |at| (rest[..at].trim(), Some(rest[at + 1..].trim())));
        let (rest, minimum) = match rest.split_once(">=") {
            Some((rest, number)) => {
                (rest.trim(), Some(number.trim().parse().map_err(|_| invalid_argument!("{number:?} is no minimum"))?))
            }
            None => (rest, None),
        };

        let item = within(rest, "list(", ')');
        let mut attr = Self {
            name,
            kind: item.unwrap_or(rest),
            is_list: item.is_some(),
            allowed: String::new(),
            minimum,
            default,
        };
        if !KINDS.contains(&attr.kind) {
            attr.restrict(within(attr.kind, "{", '}').unwrap_or(attr.kind))?;
        }
        Ok(attr)
    }

    fn restrict(&mut self, choices: &str) -> Result<()> {
        if choices.starts_with(['\'', '"']) {
            self.kind = "string";
            self.allowed = format!("s: [{choices}]");
            return Ok(());
        }
        self.kind = "type";
        for choice in choices.split(',').map(str::trim).filter(|choice| !choice.is_empty()) {
            let dtypes = dtypes_named(choice).ok_or_else(|| invalid_argument!("{choice:?} is no type"))?;
            self.allowed.extend(dtypes.iter().map(|dtype| format!("type: {} ", dtype.number())));
        }
        Ok(())
    }

    pub(super) fn to_text(&self) -> String {
        let kind = if self.is_list { format!("list({})", self.kind) } else { self.kind.into() };
        let mut text = format!("attr {{ name: '{}' type: '{kind}'", self.name);
        if !self.allowed.is_empty() {
            text += &format!(" allowed_values {{ list {{ {} }} }}", self.allowed);
        }
        if let Some(minimum) = self.minimum {
            text += &format!(" has_minimum: true minimum: {minimum}");
        }
        if let Some(default) = self.default {
            let field = match self.kind {
                "string" => "s",
                "int" => "i",
                "float" => "f",
                "bool" => "b",
                other => other,
            };
            let mut value = format!("{field}: {default}");
            if self.is_list {
                value = format!("list {{ {value} }}");
            }
            text += &format!(" default_value {{ {value} }}");
        }
        text + " }\n"
    }
}

/// The fields of an input or output: `name: type`, `name: count * type`, or either within `Ref()`.
///
/// An attribute that gives a list's length must be 1 at least, unless it says otherwise.
pub(super) fn arg_text(spec: &str, attrs: &mut [Attr<'_>]) -> Result<String> {
    let (name, rest) = named(spec)?;
    let referred = within(rest, "Ref(", ')');
    let rest = referred.unwrap_or(rest);
    let mut text = format!("name: '{name}' is_ref: {}", referred.is_some());
    let mut find = |name: &str, is_count: bool| {
        let attr = attrs
            .iter_mut()
            .find(|attr| attr.name == name)
            .ok_or_else(|| invalid_argument!("{name:?} is no type or attribute"))?;
        let kind = if is_count { "int" } else { "type" };
        require!(attr.kind == kind && !(is_count && attr.is_list), "the attribute {name} must be of kind {kind}");
        if is_count || attr.is_list {
            attr.minimum.get_or_insert(1);
        }
        Ok(attr.is_list)
    };

    let (count, element) =
        rest.split_once('*').map_or((None, rest), |(count, element)| (Some(count.trim()), element.trim()));
    if let Some(count) = count {
        find(count, true)?;
        text += &format!(" number_attr: '{count}'");
    }
    text += &match dtype_named(element) {
        Some(dtype) => format!(" type: {}", dtype.number()),
        None if find(element, false)? => format!(" type_list_attr: '{element}'"),
        None => format!(" type_attr: '{element}'"),
    };
    Ok(text)
}
