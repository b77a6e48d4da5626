//! Comma-separated values.

use super::convert::parse_numbers;
use super::quoted;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeCSV", decode);
}

fn fields(context: &Context<'_>, record: &Bytes, delimiter: u8, uses_quotes: bool) -> Result<Vec<Bytes>> {
    let (mut fields, mut rest) = (Vec::new(), &record[..]);
    while !rest.is_empty() {
        if let [b'\n' | b'\r', after @ ..] = rest {
            rest = after;
            continue;
        }
        if uses_quotes && let [b'"', after @ ..] = rest {
            let mut field = Vec::new();
            rest = after;
            loop {
                match rest {
                    [b'"', b'"', ..] => rest = &rest[1..],
                    [b'"'] => break,
                    [b'"', next, ..] if *next == delimiter => break,
                    [b'"', ..] => return Err(invalid_argument!("a quote inside a quoted field must be doubled")),
                    [] => return Err(invalid_argument!("a quoted field is not closed")),
                    _ => {}
                }
                field.push_fallibly(rest[0]);
                rest = &rest[1..];
            }
            // Only a field with doubled quotes differs from what the record holds.
            let written = &after[..after.len() - rest.len()];
            leave_headroom(field.len())?;
            let field =
                if written.len() == field.len() { record.slice_ref(written) } else { counted_text(context, field)? };
            fields.push_fallibly(field);
            rest = &rest[1..];
        } else {
            let field;
            (field, rest) = rest.split_at(memchr::memchr(delimiter, rest).unwrap_or(rest.len()));
            let is_plain = !field.iter().any(|&byte| matches!(byte, b'\n' | b'\r') || (uses_quotes && byte == b'"'));
            require!(is_plain, "the unquoted field {} has a quote or a line break", quoted(field));
            fields.push_fallibly(record.slice_ref(field));
        }
        rest = rest.get(1..).unwrap_or_default();
    }
    fields.extend_fallibly((record.last() == Some(&delimiter)).then(Bytes::new));
    Ok(fields)
}

fn decode(site: &Site<'_>) -> Made {
    let [delimiter] = site.attr::<Bytes>("field_delim")?[..] else {
        return Err(invalid_argument!("field_delim must be one byte"));
    };
    let uses_quotes: bool = site.attr("use_quote_delim")?;
    let missing: Bytes = site.attr("na_value")?;
    let selected: Vec<usize> = site.attr("select_cols")?;
    let count = site.outputs.len();
    require!(
        selected.is_empty() || (selected.len() == count && selected.is_sorted_by(|a, b| a < b)),
        "select_cols must be {count} rising numbers"
    );
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut columns = vec![(Vec::new(), Vec::new()); count];
        for (index, record) in inputs[0].as_slice()?.iter().enumerate() {
            let mut fields = fields(context, record, delimiter, uses_quotes)
                .map_err(|error| error.about(format_args!("record {index}")))?;
            if !selected.is_empty() {
                fields = selected.iter().filter_map(|&column| fields.get(column).cloned()).collect();
            }
            require!(fields.len() == count, "Expect {count} fields but have {} in record {index}", fields.len());
            for (column, (field, (present, rows))) in fields.into_iter().zip(&mut columns).enumerate() {
                let is_missing = field.is_empty() || field == missing;
                require!(
                    !is_missing || !inputs[1 + column].is_empty(),
                    "Field {column} is required but missing in record {index}"
                );
                rows.push_fallibly(if is_missing { NO_ROW } else { present.len() });
                present.extend_fallibly((!is_missing).then_some(field));
            }
        }
        for (column, ((present, rows), default)) in columns.into_iter().zip(&inputs[1..]).enumerate() {
            require!(
                default.len() <= 1 && default.rank() <= 1,
                "field {column} may have one default, but has {}",
                default.describe()
            );
            let values = parse_numbers(&Tensor::vector(present), default.dtype())
                .map_err(|error| error.about(format_args!("field {column}")))?;
            outputs.push(take_rows_or(context, &values, &rows, inputs[0].shape(), default)?);
        }
        Ok(())
    })
}
