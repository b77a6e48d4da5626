//! Strings to and from numbers, raw bytes, Base64 and serialized tensors.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tfgraph_proto::{Message, TensorProto};

use super::printf::{self, Notation};
use super::{map_strings, quoted, rewriting, trim};
use crate::ops::math::cast::cast;
use crate::ops::state::serialized;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("AsString", as_string);
    kernels.add("StringToNumber", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| parse_numbers(&inputs[0], dtype))
    });
    kernels.add("DecodeRaw DecodePaddedRaw", decode_raw);
    kernels.add("EncodeBase64", |site| {
        let engine = GeneralPurpose::new(&URL_SAFE, GeneralPurposeConfig::new().with_encode_padding(site.attr("pad")?));
        // Whole groups of three bytes are encoded on their own.
        rewriting(move |bytes, texts| bytes.chunks(3 << 10).try_for_each(|chunk| texts.write(engine.encode(chunk))))
    });
    kernels.add("DecodeBase64", |_| {
        let lenient = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let engine = GeneralPurpose::new(&URL_SAFE, lenient.with_decode_allow_trailing_bits(true));
        rewriting(move |text, texts| {
            make_sure_of(text.len())?;
            let decoded = engine.decode(text);
            texts.write(decoded.map_err(|error| invalid_argument!("{} is not web-safe Base64: {error}", quoted(text)))?)
        })
    });
    kernels.add("SerializeTensor", |_| {
        kernel(|context, inputs| {
            let proto = serialized::encode(&inputs[0])?;
            let mut bytes = room_for(context, proto.encoded_len())?;
            proto.encode(&mut bytes).map_err(|error| error!(Internal, "{error}"))?;
            counted_text(context, bytes).map(Tensor::scalar)
        })
    });
    kernels.add("ParseTensor", parse_tensor);
}

/// Strings as numbers of `dtype`, or as they are if that is the string type.
pub(crate) fn parse_numbers(texts: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype == DType::String {
        return Ok(texts.clone());
    }
    typed!(dtype, T in REAL => map_strings(texts, |text| {
        let number = str::from_utf8(trim(text)).ok().and_then(|text| {
            text.parse::<T>().ok().or_else(|| hexadecimal(text).filter(|_| dtype.is_float()).and_then(|value| value.to_string().parse().ok()))
        });
        number.ok_or_else(|| invalid_argument!("{} is not a valid {}", quoted(text), dtype.tensorflow_name()))
    }))
}

/// A float such as `-0x1.8p3`.
fn hexadecimal(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let body = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"))?;
    let (digits, exponent) = body.split_once(['p', 'P']).unwrap_or((body, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mantissa = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok().filter(|_| !digits.starts_with('+'))?;
    let value = libm::ldexp(mantissa as f64, exponent.parse::<i32>().ok()?.saturating_sub(4 * fraction.len() as i32));
    Some(if text.starts_with('-') { -value } else { value })
}

fn as_string(site: &Site<'_>) -> Made {
    const MOST_DIGITS: usize = 10_000;
    let dtype = site.inputs[0].dtype;
    let fill: Bytes = site.attr("fill")?;
    let width = site.attr::<usize>("width").unwrap_or(0);
    let precision = site.attr::<usize>("precision").ok();
    require!(width.max(precision.unwrap_or(0)) <= MOST_DIGITS, "width and precision must be at most {MOST_DIGITS}");
    require!(matches!(fill[..], [] | [b' ' | b'+' | b'-' | b'0' | b'#']), "fill {} is not supported", quoted(&fill));
    let notation = match (site.attr("scientific")?, site.attr("shortest")?) {
        (true, true) => return Err(invalid_argument!("scientific and shortest cannot both be set")),
        (true, false) => Notation::Scientific,
        (false, true) if fill == "#" => Notation::ShortestWithZeros,
        (false, true) => Notation::Shortest,
        (false, false) => Notation::Fixed,
    };
    let is_inexact = dtype.is_float() || dtype.is_complex();
    require!(
        is_inexact || (notation == Notation::Fixed && precision.is_none()),
        "a notation or precision does not apply to {dtype}"
    );
    kernel(move |context, inputs| {
        let x = &inputs[0];
        let padded = |number: String| printf::padded(&number, fill.first().copied(), width);
        let float = |value: f64| {
            let number = printf::float(value, notation, precision.unwrap_or(6));
            padded(if fill == "#" { printf::with_point(number) } else { number })
        };
        let each = |text: &mut dyn Iterator<Item = String>| {
            Texts::map(context, x.shape(), text, |text, texts| texts.write(text))
        };
        match dtype {
            DType::String => Texts::map(context, x.shape(), x.as_slice::<Bytes>()?, |text, texts| {
                texts.write(b" ".repeat(width.saturating_sub(text.len())))?;
                texts.write(text)
            }),
            DType::Bool => each(&mut x.as_slice::<bool>()?.iter().map(bool::to_string)),
            DType::U64 => each(&mut x.as_slice::<u64>()?.iter().map(u64::to_string).map(padded)),
            DType::C64 | DType::C128 => {
                let wide = cast(context, x, DType::C128)?;
                each(&mut wide.as_slice::<Complex64>()?.iter().map(|z| format!("({},{})", float(z.re), float(z.im))))
            }
            _ if is_inexact => each(&mut x.to_f64s()?.into_iter().map(float)),
            _ => each(&mut widened(x)?.iter().map(i64::to_string).map(padded)),
        }
    })
}

fn decode_raw(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let little_endian: bool = site.attr("little_endian")?;
    require!(dtype.size() > 0, "bytes cannot be decoded as {dtype}");
    kernel(move |context, inputs| {
        let texts = inputs[0].as_slice::<Bytes>()?;
        let width = match inputs.get(1) {
            Some(width) => scalar_size(width, "fixed_length")?,
            None => {
                let width = texts.first().map_or(0, Bytes::len);
                if let Some(at) = texts.iter().position(|text| text.len() != width) {
                    return Err(invalid_argument!(
                        "the strings must have one size, but string {at} has {} bytes and string 0 has {width}",
                        texts[at].len()
                    ));
                }
                width
            }
        };
        require!(width.is_multiple_of(dtype.size()), "{width} bytes are not a whole number of {dtype} values");
        let mut out = context.zeros(DType::U8, &joined(&[inputs[0].shape(), &[width]]))?;
        for (row, text) in out.bytes_mut()?.chunks_exact_mut(width.max(1)).zip(texts) {
            row[..text.len().min(width)].copy_from_slice(&text[..text.len().min(width)]);
        }
        if little_endian != cfg!(target_endian = "little") {
            out.bytes_mut()?
                .chunks_exact_mut(dtype.size() >> usize::from(dtype.is_complex()))
                .for_each(<[u8]>::reverse);
        }
        out.bitcast(dtype, &joined(&[inputs[0].shape(), &[width / dtype.size()]]))
    })
}

fn parse_tensor(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let proto = TensorProto::decode(scalar::<Bytes>(&inputs[0], "serialized")?)
            .map_err(|error| invalid_argument!("not a TensorProto: {error}"))?;
        let tensor = serialized::decode(context, &proto)?;
        require!(tensor.dtype() == dtype, "the parsed tensor is {}, but out_type is {dtype}", tensor.describe());
        Ok(tensor)
    })
}
