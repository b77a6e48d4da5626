//! Tensors as TensorFlow prints them.

use super::printf::{Notation, float};
use crate::support::*;

/// The usual number of digits if they read back as the value, and otherwise enough of them.
fn shortest(value: f64, dtype: DType) -> String {
    let (usual, enough) = if dtype == DType::F64 { (15, 17) } else { (6, 9) };
    let text = float(value, Notation::Shortest, usual);
    let reads_back = if dtype == DType::F64 { text.parse() == Ok(value) } else { text.parse() == Ok(value as f32) };
    if reads_back { text } else { float(value, Notation::Shortest, enough) }
}

fn write_element(out: &mut Vec<u8>, tensor: &Tensor, at: usize, quote: &[u8]) -> Result<()> {
    let element = tensor.section(at, &[])?;
    let text = match element.dtype() {
        DType::String => {
            out.extend_fallibly(quote.iter().copied());
            for &byte in &element.item::<Bytes>()?[..] {
                match byte {
                    0x80.. => out.push_fallibly(byte),
                    b'\n' | b'\r' | b'\t' | b' '..=b'~' => out.extend_fallibly(byte.escape_ascii()),
                    _ => out.extend_fallibly(format!("\\{byte:03o}").bytes()),
                }
            }
            out.extend_fallibly(quote.iter().copied());
            return Ok(());
        }
        DType::Bool => element.bytes()[0].to_string(),
        DType::U64 => element.item::<u64>()?.to_string(),
        dtype if dtype.is_integer() => element.to_i64()?.to_string(),
        dtype if dtype.is_float() => shortest(element.to_f64s()?[0], dtype),
        _ => "?".into(),
    };
    out.extend_fallibly(text.bytes());
    Ok(())
}

/// The first `limit` elements, or all if that is negative, on one line.
pub(crate) fn summarize_flat(tensor: &Tensor, limit: i64) -> Result<String> {
    let (shown, mut out) = (tensor.len().min(limit as usize), Vec::new());
    for at in 0..shown {
        out.extend_fallibly((at > 0).then_some(b' '));
        write_element(&mut out, tensor, at, b"")?;
    }
    Ok(String::from_utf8_lossy(&out).into_owned() + if shown < tensor.len() { "..." } else { "" })
}

/// Nested brackets with `ends` entries from each end of every axis, or all if that is negative.
pub(super) fn summarize_nested(out: &mut Vec<u8>, tensor: &Tensor, ends: i64) -> Result<()> {
    write_axis(out, tensor, 0, 0, usize::try_from(ends).unwrap_or(tensor.len()))
}

fn write_axis(out: &mut Vec<u8>, tensor: &Tensor, axis: usize, block: usize, ends: usize) -> Result<()> {
    let Some(&size) = tensor.shape().get(axis) else { return write_element(out, tensor, block, b"\"") };
    let inner_axes = tensor.rank() - axis - 1;
    let gap = if inner_axes == 0 { " ".into() } else { "\n".repeat(inner_axes) + &" ".repeat(axis + 1) };
    let ends = ends.min(tensor.len());
    let (head, tail) = (0..size.min(ends), size.saturating_sub(ends).max(ends)..size);
    out.push_fallibly(b'[');
    for index in head.map(Some).chain((size > 2 * ends).then_some(None)).chain(tail.map(Some)) {
        if index != Some(0) {
            out.extend_fallibly(gap.bytes());
        }
        match index {
            Some(index) => write_axis(out, tensor, axis + 1, block * size + index, ends)?,
            None => out.extend_fallibly(*b"..."),
        }
    }
    out.push_fallibly(b']');
    Ok(())
}
