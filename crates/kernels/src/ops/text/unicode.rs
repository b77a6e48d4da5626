//! Strings to and from code points.

use super::{quoted, rewriting};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("UnicodeDecode UnicodeDecodeWithOffsets", decode);
    kernels.add("UnicodeEncode", encode);
    kernels.add("UnicodeTranscode", |site| {
        let from = Encoding::of(site, "input_encoding")?;
        let to = Encoding::of(site, "output_encoding")?;
        let policy = Policy::of(site)?;
        rewriting(move |text, texts| from.decode(text, policy, &mut |_, letter| to.encode(letter, texts)))
    });
}

#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    #[cfg(feature = "encodings")]
    Legacy(&'static encoding_rs::Encoding),
    /// One byte for each code point up to this.
    Bytes(u8),
    /// UTF-16 or UTF-32. Without a stated order, a byte order mark decides.
    Units {
        size: usize,
        big_endian: Option<bool>,
    },
}

/// What becomes of malformed input.
#[derive(Clone, Copy)]
struct Policy {
    strict: bool,
    /// None to drop it.
    replacement: Option<char>,
    replaces_controls: bool,
}

impl Policy {
    fn of(site: &Site<'_>) -> Result<Self> {
        let errors: &str = site.attr("errors")?;
        let code: i64 = site.attr("replacement_char")?;
        let replacement = u32::try_from(code)
            .ok()
            .and_then(char::from_u32)
            .ok_or_else(|| invalid_argument!("replacement_char {code} is not a character"))?;
        let replaces_controls = site.attr("replace_control_characters").unwrap_or(false);
        Ok(Self {
            strict: errors == "strict",
            replacement: (errors != "ignore").then_some(replacement),
            replaces_controls,
        })
    }

    fn apply(self, letter: Option<char>) -> Option<char> {
        letter.filter(|&letter| !self.replaces_controls || letter >= ' ').or(self.replacement)
    }
}

impl Encoding {
    fn of(site: &Site<'_>, attr: &str) -> Result<Self> {
        let name: &str = site.attr(attr)?;
        let units = |size, big_endian| Ok(Self::Units { size, big_endian });
        match &*name.to_ascii_lowercase().replace(['-', '_', ' '], "") {
            "utf8" => Ok(Self::Utf8),
            "ascii" | "usascii" => Ok(Self::Bytes(0x7f)),
            "latin1" | "iso88591" => Ok(Self::Bytes(0xff)),
            "utf16" => units(2, None),
            "utf16be" => units(2, Some(true)),
            "utf16le" => units(2, Some(false)),
            "utf32" => units(4, None),
            "utf32be" => units(4, Some(true)),
            "utf32le" => units(4, Some(false)),
            #[cfg(feature = "encodings")]
            _ if let Some(legacy) = encoding_rs::Encoding::for_label_no_replacement(name.as_bytes()) => {
                Ok(Self::Legacy(legacy))
            }
            _ => Err(error!(Unimplemented, "the encoding {name:?} is not supported")),
        }
    }

    /// Emits each character with the offset of its first byte.
    fn decode(self, text: &[u8], policy: Policy, emit: &mut dyn FnMut(usize, char) -> Result<()>) -> Result<()> {
        let mut at = 0;
        let mut found = |letter: Option<char>, len: usize| {
            require!(letter.is_some() || !policy.strict, "the string {} is malformed at byte {at}", quoted(text));
            if let Some(letter) = policy.apply(letter) {
                emit(at, letter)?;
            }
            at += len;
            Ok(())
        };
        match self {
            Self::Utf8 => text.utf8_chunks().try_for_each(|chunk| {
                chunk.valid().chars().try_for_each(|letter| found(Some(letter), letter.len_utf8()))?;
                if chunk.invalid().is_empty() { Ok(()) } else { found(None, chunk.invalid().len()) }
            }),
            #[cfg(feature = "encodings")]
            Self::Legacy(encoding) => super::encodings::decode(encoding, text, &mut found),
            Self::Bytes(last) => text.iter().try_for_each(|&byte| found((byte <= last).then_some(byte.into()), 1)),
            Self::Units { size, big_endian } => {
                let read = |unit: &[u8], big: bool| {
                    (0..size).fold(0, |code, at| code << 8 | u32::from(unit[if big { at } else { size - 1 - at }]))
                };
                let marked = [true, false]
                    .into_iter()
                    .find(|&big| big_endian.is_none() && text.len() >= size && read(text, big) == 0xfeff);
                let big = big_endian.or(marked).unwrap_or(true);
                let mut mark_len = marked.map_or(0, |_| size);
                let units = text[mark_len..].chunks_exact(size).map(|unit| read(unit, big));
                let mut found = |letter, len| found(letter, len + take(&mut mark_len));
                match size {
                    2 => char::decode_utf16(units.map(|unit| unit as u16))
                        .map(Result::ok)
                        .try_for_each(|letter| found(letter, 2 * letter.map_or(1, char::len_utf16)))?,
                    _ => units.map(char::from_u32).try_for_each(|letter| found(letter, size))?,
                }
                if text.len().is_multiple_of(size) { Ok(()) } else { found(None, size) }
            }
        }
    }

    /// The ops can only ask for UTF-8 and big-endian units.
    fn encode(self, letter: char, texts: &mut Texts) -> Result<()> {
        match self {
            Self::Units { size: 2, .. } => {
                letter.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| texts.write(unit.to_be_bytes()))
            }
            Self::Units { .. } => texts.write(u32::from(letter).to_be_bytes()),
            _ => texts.write(letter.encode_utf8(&mut [0; 4])),
        }
    }
}

fn decode(site: &Site<'_>) -> Made {
    let (encoding, policy) = (Encoding::of(site, "input_encoding")?, Policy::of(site)?);
    let (splits_dtype, with_offsets) = (site.outputs[0].dtype, site.outputs.len() == 3);
    kernel_with_outputs(move |_, inputs, outputs| {
        let mut splits = vec![0];
        let mut codes = Vec::new();
        let mut offsets = Vec::new();
        for text in inputs[0].as_slice::<Bytes>()? {
            encoding.decode(text, policy, &mut |at, letter| {
                codes.push_fallibly(letter as i32);
                offsets.extend_fallibly(with_offsets.then_some(at as i64));
                Ok(())
            })?;
            splits.push_fallibly(codes.len());
        }
        outputs.extend([index_vector(splits_dtype, &splits)?, Tensor::vector(codes)]);
        outputs.extend(with_offsets.then(|| Tensor::vector(offsets)));
        Ok(())
    })
}

fn encode(site: &Site<'_>) -> Made {
    let (encoding, policy) = (Encoding::of(site, "output_encoding")?, Policy::of(site)?);
    kernel(move |context, inputs| {
        require_rank(&inputs[0], 1, "input_values")?;
        let codes = inputs[0].as_slice::<i32>()?;
        let splits = row_splits(&inputs[1], codes.len(), "input_splits")?;
        Texts::map(context, &[splits.len() - 1], splits.windows(2), |bounds, texts| {
            for &code in &codes[bounds[0]..bounds[1]] {
                let letter = char::from_u32(code as u32);
                require!(letter.is_some() || !policy.strict, "{code} is not a Unicode character");
                if let Some(letter) = policy.apply(letter) {
                    encoding.encode(letter, texts)?;
                }
            }
            Ok(())
        })
    })
}
