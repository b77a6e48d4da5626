//! Filling a table from a vocabulary file.

use super::{Kind, writing};
use crate::ops::state::files::read_file;
use crate::ops::text::convert::parse_numbers;
use crate::ops::text::quoted;
use crate::support::*;

/// A carriage return belongs to a line unless it is the last byte.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').filter(|line| *line != b"\r").map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}

pub(super) fn from_text_file(site: &Site<'_>) -> Made {
    const WHOLE_LINE: i64 = -2;
    const LINE_NUMBER: i64 = -1;
    let key_index: i64 = site.attr("key_index")?;
    let value_index: i64 = site.attr("value_index")?;
    let offset: i64 = site.attr("offset")?;
    let wanted = site.attr::<usize>("vocab_size").ok();
    let [delimiter] = site.attr::<Bytes>("delimiter")?[..] else {
        return Err(invalid_argument!("the delimiter must be one byte"));
    };
    kernel_with_outputs(move |context, inputs, _| {
        let mut table = writing(&inputs[0])?;
        if let Kind::Fixed { is_filled: true } = table.kind {
            return Ok(());
        }
        let contents = read_file(context, &inputs[1])?;
        let name = quoted(&inputs[1].item::<Bytes>()?);
        let lines: Vec<_> = lines(&contents).take(wanted.unwrap_or(usize::MAX)).collect_fallibly();
        require!(
            wanted.is_none_or(|wanted| lines.len() == wanted),
            "{name} has {} lines, fewer than vocab_size",
            lines.len()
        );
        if lines.is_empty() {
            let cause = if wanted.is_some() { "vocab_size is 0" } else { "the file is empty" };
            return Err(error!(OutOfRange, "cannot fill a table from {name}: {cause}"));
        }
        let column = |index: i64, dtype: DType| {
            if index == LINE_NUMBER {
                return Ok(Tensor::vector(
                    (0..lines.len() as i64).map(|line| line.wrapping_add(offset)).collect_fallibly(),
                ));
            }
            let fields = lines.iter().zip(1..).map(|(line, number): (_, usize)| {
                require!(!line.is_empty(), "line {number} is empty");
                let field = if index == WHOLE_LINE {
                    Some(*line)
                } else {
                    line.split(|&byte| byte == delimiter).nth(index as usize)
                };
                field
                    .map(|field| contents.slice_ref(field))
                    .ok_or_else(|| invalid_argument!("line {number} has no column {index}"))
            });
            parse_numbers(&Tensor::vector(fields.try_collect_fallibly()?), dtype)
        };
        let keys = column(key_index, table.key_dtype);
        let values = column(value_index, table.values.dtype());
        keys.and_then(|keys| table.import(context, &keys, &values?)).map_err(|error| error.about(name))
    })
}
