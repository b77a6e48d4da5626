//! Compressed strings, and text in the encodings from before Unicode.

use std::io::Read;

use encoding_rs::{DecoderResult, Encoding};
use flate2::read::{MultiGzDecoder, ZlibDecoder};

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeCompressed", decompress);
}

fn decompress(site: &Site<'_>) -> Made {
    let open: fn(&[u8]) -> Box<dyn Read + '_> = match site.attr("compression_type")? {
        "" => return kernel(|_, inputs| Ok(take(&mut inputs[0]))),
        "ZLIB" => |bytes| Box::new(ZlibDecoder::new(bytes)),
        "GZIP" => |bytes| Box::new(MultiGzDecoder::new(bytes)),
        "ZSTD" => return Err(error!(Unimplemented, "ZSTD is not supported; ZLIB and GZIP are")),
        other => return Err(invalid_argument!("compression_type must be ZLIB, GZIP or empty, but is {other:?}")),
    };
    kernel(move |context, inputs| {
        Texts::map(context, inputs[0].shape(), inputs[0].as_slice::<Bytes>()?, |compressed, texts| {
            let (mut reader, mut part) = (open(compressed), [0; 8192]);
            loop {
                match reader.read(&mut part).map_err(|error| error!(DataLoss, "cannot decompress a string: {error}"))? {
                    0 => return Ok(()),
                    len => texts.write(&part[..len])?,
                }
            }
        })
    })
}

/// Tells `found` of each character, or none for a malformed one, and how many bytes it took.
pub(super) fn decode(
    encoding: &'static Encoding,
    text: &[u8],
    found: &mut dyn FnMut(Option<char>, usize) -> Result<()>,
) -> Result<()> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut letters = String::with_capacity(16);
    let (mut at, mut start) = (0, 0);
    loop {
        // A byte at a time, since the decoder does not tell where characters begin.
        let byte = &text[at..text.len().min(at + 1)];
        let (result, read) = decoder.decode_to_string_without_replacement(byte, &mut letters, byte.is_empty());
        at += read;
        let is_malformed = matches!(result, DecoderResult::Malformed(..));
        for letter in letters.drain(..).map(Some).chain(is_malformed.then_some(None)) {
            found(letter, at - std::mem::replace(&mut start, at))?;
        }
        if byte.is_empty() && result == DecoderResult::InputEmpty {
            return Ok(());
        }
    }
}
