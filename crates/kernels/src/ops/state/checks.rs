//! Assertions, printing and the clock.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use crate::ops::math::cast::cast;
use crate::ops::text::summary::summarize_flat;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Assert", assert);
    kernels.add("CheckNumerics CheckNumericsV2", check_numerics);
    kernels.add("Print", print_tensors);
    kernels.add("PrintV2", print_string);
    kernels.add("Timestamp", |_| {
        kernel(|_, _| Ok(Tensor::scalar(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64())))
    });
}

fn bracketed(tensors: &[Tensor], limit: i64) -> Result<Vec<String>> {
    tensors.iter().map(|tensor| Ok(format!("[{}]", summarize_flat(tensor, limit)?))).collect()
}

fn assert(site: &Site<'_>) -> Made {
    let limit = site.attr("summarize")?;
    kernel_with_outputs(move |_, inputs, _| {
        require!(
            scalar(&inputs[0], "the condition")?,
            "assertion failed: {}",
            bracketed(&inputs[1..], limit)?.join(" ")
        );
        Ok(())
    })
}

fn check_numerics(site: &Site<'_>) -> Made {
    let message: String = site.attr("message")?;
    kernel(move |context, inputs| {
        let x = cast(context, &inputs[0], computed_as(inputs[0].dtype()))?;
        let (nan, infinite) = typed!(x.dtype(), T in FLOAT => {
            x.as_slice::<T>()?.iter().fold((false, false), |(nan, infinite), x| (nan | x.is_nan(), infinite | x.is_infinite()))
        });
        let found = if nan && infinite {
            "Inf and NaN"
        } else if nan {
            "NaN"
        } else {
            "Inf"
        };
        require!(!nan && !infinite, "{} : Tensor had {found} values", message.escape_debug());
        Ok(take(&mut inputs[0]))
    })
}

/// Writes a graph's text with its control characters escaped. A closed stream is not a fault of the graph.
fn emit(mut stream: impl Write, text: &str) {
    let mut safe = String::new();
    for letter in text.chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            safe.extend(letter.escape_default())
        } else {
            safe.push(letter)
        }
    }
    let _ = stream.write_all(safe.as_bytes()).and_then(|()| stream.flush());
}

fn print_tensors(site: &Site<'_>) -> Made {
    let (message, limit): (String, _) = (site.attr("message")?, site.attr("summarize")?);
    let (most, printed) = (u64::try_from(site.attr::<i64>("first_n")?).unwrap_or(u64::MAX), AtomicU64::new(0));
    kernel(move |_, inputs| {
        if printed.fetch_add(1, Ordering::Relaxed) < most {
            emit(std::io::stderr(), &format!("{message}{}\n", bracketed(&inputs[1..], limit)?.concat()));
        }
        Ok(take(&mut inputs[0]))
    })
}

fn print_string(site: &Site<'_>) -> Made {
    let (stream, end): (&str, String) = (site.attr("output_stream")?, site.attr("end")?);
    let known = matches!(stream, "stdout" | "stderr" | "log(info)" | "log(warning)" | "log(error)");
    require!(known, "output_stream {stream:?} is not supported; stdout, stderr and the logs are");
    let to_stdout = stream == "stdout";
    kernel_with_outputs(move |_, inputs, _| {
        let text = format!("{}{end}", String::from_utf8_lossy(&scalar::<Bytes>(&inputs[0], "the input")?));
        if to_stdout {
            emit(std::io::stdout(), &text)
        } else {
            emit(std::io::stderr(), &text)
        }
        Ok(())
    })
}
