//! `DecodeProtoV2`: fields of any protobuf message, whose schema the node gives.

mod descriptor;

use prost::Message;
use prost::encoding::decode_varint;
use tfgraph_proto::wire;

use self::descriptor::{BYTES, ENUM, FieldType, FileSet, REPEATED};
use crate::ops::math::cast::cast;
use crate::ops::state::files::read_file;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeProtoV2", decode);
}

#[derive(Clone, Copy, PartialEq)]
enum Coding {
    Varint,
    Zigzag,
    /// So many bytes, least first.
    Fixed(usize),
    Text,
}

/// How a field of this type is stored, and the dtype of its values.
fn coding_of(kind: i32) -> Option<(Coding, DType)> {
    Some(match kind {
        1 => (Coding::Fixed(8), DType::F64),
        2 => (Coding::Fixed(4), DType::F32),
        3 => (Coding::Varint, DType::I64),
        4 => (Coding::Varint, DType::U64),
        5 | ENUM => (Coding::Varint, DType::I32),
        6 => (Coding::Fixed(8), DType::U64),
        7 => (Coding::Fixed(4), DType::U32),
        8 => (Coding::Varint, DType::Bool),
        9 | 11 | BYTES => (Coding::Text, DType::String),
        13 => (Coding::Varint, DType::U32),
        15 => (Coding::Fixed(4), DType::I32),
        16 => (Coding::Fixed(8), DType::I64),
        17 => (Coding::Zigzag, DType::I32),
        18 => (Coding::Zigzag, DType::I64),
        _ => return None,
    })
}

struct Field {
    number: u32,
    repeats: bool,
    coding: Coding,
    /// A scalar of the field's own dtype.
    default: Tensor,
    output: DType,
}

impl Field {
    fn new(schema: &FileSet, field: &FieldType, output: DType) -> Result<Self> {
        let (coding, dtype) = coding_of(field.kind).ok_or_else(|| error!(Unimplemented, "groups cannot be read"))?;
        let widens =
            matches!((dtype, output), (DType::F32, DType::F64) | (DType::I32, DType::I64) | (DType::U32, DType::U64));
        require!(dtype == output || widens, "it holds {dtype}, and cannot give {output}");

        let text = &field.default;
        let default = match dtype {
            DType::String if field.kind == BYTES && text.contains('\\') => {
                return Err(error!(Unimplemented, "its default has escaped bytes"));
            }
            DType::String => Tensor::from(&**text),
            DType::Bool => Tensor::scalar(text == "true"),
            DType::F32 | DType::F64 => Tensor::from_f64s(dtype, &[], &[text.parse().unwrap_or(0.0)])?,
            _ if field.kind == ENUM => Tensor::scalar(schema.enum_default(field).unwrap_or(0)),
            _ => of_words(dtype, &[text.parse::<i128>().unwrap_or(0) as u64])?.reshaped(&[])?,
        };
        Ok(Self { number: field.number, repeats: field.label == REPEATED, coding, default, output })
    }

    /// Adds the numbers in one occurrence, which may be packed.
    fn read_numbers(&self, mut payload: &[u8], words: &mut Vec<u64>) -> Option<()> {
        while !payload.is_empty() {
            let word = match self.coding {
                Coding::Fixed(size) => {
                    payload.split_off(..size)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
                }
                _ => decode_varint(&mut payload).ok()?,
            };
            let is_zigzag = self.coding == Coding::Zigzag;
            words.push_fallibly(if is_zigzag { word >> 1 ^ (word & 1).wrapping_neg() } else { word });
        }
        Some(())
    }

    /// Its values in each message, padded with its default, and how many each message has.
    fn read(&self, context: &Context<'_>, messages: &Tensor) -> Result<(Tensor, Vec<usize>)> {
        let malformed = || error!(DataLoss, "a message is malformed");
        let mut texts = Vec::new();
        let mut words = Vec::new();
        let mut rows = Vec::new();
        for message in messages.as_slice::<Bytes>()? {
            let start = texts.len() + words.len();
            for field in wire::payloads(message) {
                let (number, payload) = field.map_err(|_| malformed())?;
                if number != self.number {
                    continue;
                }
                if self.coding == Coding::Text {
                    texts.push_fallibly(message.slice_ref(payload));
                } else {
                    self.read_numbers(payload, &mut words).ok_or_else(malformed)?;
                }
            }
            let end = texts.len() + words.len();
            // Of a field that does not repeat, the last value counts.
            rows.push_fallibly(if self.repeats { start..end } else { end.saturating_sub(1).max(start)..end });
        }

        let width = rows.iter().map(|row| row.len()).max().unwrap_or(0).max(1);
        let mut picks = room_for(context, rows.len().saturating_mul(width))?;
        for row in &rows {
            picks.extend(row.clone().chain(std::iter::repeat(NO_ROW)).take(width));
        }
        let values =
            if self.coding == Coding::Text { Tensor::vector(texts) } else { of_words(self.default.dtype(), &words)? };
        let padded = take_rows_or(context, &values, &picks, &joined(&[messages.shape(), &[width]]), &self.default)?;
        let padded = if padded.dtype() == self.output { padded } else { cast(context, &padded, self.output)? };
        Ok((padded, rows.iter().map(|row| row.len()).collect_fallibly()))
    }
}

/// A vector whose elements have the low bits of `words`.
fn of_words(dtype: DType, words: &[u64]) -> Result<Tensor> {
    match dtype.size() {
        1 => Ok(Tensor::vector(words.iter().map(|&word| word != 0).collect_fallibly())),
        4 => Tensor::vector(words.iter().map(|&word| word as u32).collect_fallibly()).bitcast(dtype, &[words.len()]),
        _ => Tensor::vector(words.to_vec()).bitcast(dtype, &[words.len()]),
    }
}

fn schema(site: &Site<'_>) -> Result<FileSet> {
    let source: Bytes = site.attr("descriptor_source")?;
    let encoded = match source.strip_prefix(b"bytes://") {
        Some(encoded) => source.slice_ref(encoded),
        None if source.is_empty() || source == "local://" => {
            return Err(error!(
                Unimplemented,
                "no message types are built in: descriptor_source must be bytes:// or a file"
            ));
        }
        None => read_file(&site.context, &Tensor::scalar(source))?,
    };
    FileSet::decode(encoded).map_err(|error| invalid_argument!("descriptor_source is no FileDescriptorSet: {error}"))
}

fn decode(site: &Site<'_>) -> Made {
    if site.attr::<&str>("message_format")? != "binary" {
        return Err(error!(Unimplemented, "only binary messages are read"));
    }
    let schema = schema(site)?;
    let type_name: &str = site.attr("message_type")?;
    let message =
        schema.message(type_name).ok_or_else(|| invalid_argument!("there is no message type {type_name:?}"))?;
    let names: Vec<&str> = site.attr("field_names")?;
    let dtypes: Vec<DType> = site.attr("output_types")?;
    require!(names.len() == dtypes.len(), "field_names and output_types must have one length");
    let mut fields = Vec::new();
    for (name, dtype) in names.into_iter().zip(dtypes) {
        let field = message.fields.iter().find(|field| field.name == name);
        let field = field.ok_or_else(|| invalid_argument!("{type_name:?} has no field {name:?}"))?;
        fields.push(Field::new(&schema, field, dtype).map_err(|error| error.about(format_args!("field {name:?}")))?);
    }

    kernel_with_outputs(move |context, inputs, outputs| {
        let mut sizes = context.allocate(DType::I32, &joined(&[inputs[0].shape(), &[fields.len()]]))?;
        for (index, field) in fields.iter().enumerate() {
            let (values, counts) = field.read(context, &inputs[0])?;
            for (size, count) in sizes.as_mut_slice::<i32>()?.iter_mut().skip(index).step_by(fields.len()).zip(counts) {
                *size = count as i32;
            }
            outputs.push(values);
        }
        outputs.insert(0, sizes);
        Ok(())
    })
}
