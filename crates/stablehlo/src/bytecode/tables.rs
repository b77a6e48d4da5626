//! The strings, types and attributes that operations refer to by number.

use std::rc::Rc;

use tfgraph_graph_ir::{DType, Result, Tensor, element_count, invalid_argument, require};

use super::reader::{Reader, entry};
use crate::module::{Attribute, Type, small};

const MAX_RANK: usize = 32;
/// Longer lists and dictionaries describe a function's arguments, which we have no use for.
const MAX_ENTRIES: usize = 64;
/// An operation's dictionary may hold settings, and those plain values.
const MAX_NESTING: usize = 2;
const DYNAMIC_SIZE: i64 = i64::MIN;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Builtin,
    Vhlo,
    Other,
}

/// An encoded type or attribute. One that is stored as text counts as of another dialect.
type Encoded<'a> = (Dialect, Reader<'a>);

pub(super) struct Tables<'a> {
    pub(super) strings: Vec<Rc<str>>,
    types: Vec<Type>,
    attributes: Vec<Encoded<'a>>,
    /// The tensors that have been decoded, so that each is held once.
    tensors: Vec<Option<Attribute>>,
}

/// The lengths come first, last string first, and count a closing zero.
pub(super) fn read_strings(mut section: Reader<'_>) -> Result<Vec<Rc<str>>> {
    let lengths = (0..section.count()?).map(|_| section.index()).collect::<Result<Vec<_>>>()?;
    let mut strings = Vec::new();
    for len in lengths.into_iter().rev() {
        let bytes = section.part(len)?.rest();
        strings.push(String::from_utf8_lossy(bytes.strip_suffix(b"\0").unwrap_or(bytes)).into());
    }
    Ok(strings)
}

impl<'a> Tables<'a> {
    pub(super) fn read(
        strings: Vec<Rc<str>>,
        dialects: &[Dialect],
        mut sizes: Reader<'a>,
        mut content: Reader<'a>,
    ) -> Result<Self> {
        let attribute_count = sizes.count()?;
        let type_count = sizes.count()?;
        let mut attributes = Vec::new();
        while attributes.len() < attribute_count + type_count {
            let dialect = *entry(dialects, sizes.index()?, "dialect")?;
            for _ in 0..sizes.count()? {
                let (size, is_binary) = sizes.index_with_flag()?;
                attributes.push((if is_binary { dialect } else { Dialect::Other }, content.part(size)?));
            }
        }

        let encoded = attributes.split_off(attribute_count);
        let types = encoded.iter().map(|&one| decode_type(one, &encoded)).collect::<Result<_>>()?;
        Ok(Self { strings, types, tensors: vec![None; attributes.len()], attributes })
    }

    pub(super) fn read_type(&self, index: usize) -> Result<Type> {
        entry(&self.types, index, "type").cloned()
    }

    pub(super) fn attribute(&mut self, index: usize) -> Result<Attribute> {
        self.nested_attribute(index, 0)
    }

    fn nested_attribute(&mut self, index: usize, depth: usize) -> Result<Attribute> {
        let (dialect, mut reader) = *entry(&self.attributes, index, "attribute")?;
        if dialect == Dialect::Other {
            return Ok(Attribute::Other);
        }
        Ok(match (dialect, reader.unsigned()?) {
            (Dialect::Builtin, 1) | (Dialect::Vhlo, 6) if depth < MAX_NESTING => self.dictionary(reader, depth + 1)?,
            (Dialect::Builtin, 2) | (Dialect::Vhlo, 14) => {
                Attribute::Text(entry(&self.strings, reader.index()?, "string")?.clone())
            }
            (Dialect::Vhlo, 1) if depth < MAX_NESTING => self.list(reader)?,
            // A bool, and the enums.
            (Dialect::Vhlo, 2..=5 | 7 | 11..=13 | 16) => Attribute::Int(reader.unsigned()? as i64),
            (Dialect::Vhlo, 9) => match self.read_type(reader.index()?)? {
                Type::Element(dtype) if dtype.size() == 1 => Attribute::Int(reader.byte()?.into()),
                Type::Element(_) => Attribute::Int(reader.signed()?),
                _ => Attribute::Other,
            },
            (Dialect::Vhlo, 15) => {
                if self.tensors[index].is_none() {
                    self.tensors[index] = Some(self.tensor(reader)?);
                }
                self.tensors[index].clone().unwrap_or(Attribute::Other)
            }
            _ => Attribute::Other,
        })
    }

    /// Its items are plain values.
    fn list(&mut self, mut reader: Reader<'a>) -> Result<Attribute> {
        let count = reader.count()?;
        if count > MAX_ENTRIES {
            return Ok(Attribute::Other);
        }
        let items = (0..count).map(|_| self.nested_attribute(reader.index()?, MAX_NESTING));
        Ok(Attribute::List(items.collect::<Result<_>>()?))
    }

    fn dictionary(&mut self, mut reader: Reader<'a>, depth: usize) -> Result<Attribute> {
        let count = reader.count()?;
        if count > MAX_ENTRIES {
            return Ok(Attribute::Other);
        }
        let mut entries = Vec::new();
        for _ in 0..count {
            let Attribute::Text(key) = self.nested_attribute(reader.index()?, MAX_NESTING)? else {
                return Err(invalid_argument!("a dictionary's key is not a string"));
            };
            entries.push((key, self.nested_attribute(reader.index()?, depth)?));
        }
        Ok(Attribute::Dictionary(entries.into()))
    }

    fn tensor(&self, mut reader: Reader<'a>) -> Result<Attribute> {
        let Type::Tensor(dtype, sizes) = self.read_type(reader.index()?)? else { return Ok(Attribute::Other) };
        let shape: Option<Rc<[usize]>> = sizes.iter().map(|size| size.map(|size| size as usize)).collect();
        let shape = shape.ok_or_else(|| invalid_argument!("a constant has no fixed shape"))?;
        let count = element_count(&shape)?;
        let bytes = reader.blob()?.rest();

        let data = if dtype == DType::Bool {
            bools(bytes, &shape, count)?
        } else {
            let is_splat = bytes.len() == dtype.size();
            let fits = is_splat || count.checked_mul(dtype.size()) == Some(bytes.len());
            require!(fits, "a constant of {count} {dtype} has {} bytes", bytes.len());
            let mut data = Tensor::zeros(dtype, if is_splat { &[] } else { &shape })?;
            data.bytes_mut()?.copy_from_slice(bytes);
            data
        };
        Ok(Attribute::Tensor(shape, data))
    }
}

/// Bools come as bits, as bytes, or as one byte for all.
fn bools(bytes: &[u8], shape: &[usize], count: usize) -> Result<Tensor> {
    if bytes.len() == count {
        return Tensor::from_vec(shape, bytes.iter().map(|&byte| byte != 0).collect());
    }
    if bytes.len() == count.div_ceil(8) {
        return Tensor::from_vec(shape, (0..count).map(|at| bytes[at / 8] >> (at % 8) & 1 == 1).collect());
    }
    require!(bytes.len() == 1, "a constant of {count} bools has {} bytes", bytes.len());
    Ok(Tensor::scalar(bytes[0] != 0))
}

fn decode_type((dialect, mut reader): Encoded<'_>, all: &[Encoded<'_>]) -> Result<Type> {
    if dialect != Dialect::Vhlo {
        return Ok(Type::Other);
    }
    let whole = reader;
    match reader.unsigned()? {
        20 => {}
        // Bounds on the sizes come first.
        21 => drop(reader.index()?),
        22 => return Ok(Type::Token),
        _ => return Ok(element_type((dialect, whole), all)?.map_or(Type::Other, Type::Element)),
    }

    let rank = reader.count()?;
    require!(rank <= MAX_RANK, "a tensor has rank {rank}, beyond the limit of {MAX_RANK}");
    let mut sizes = Vec::new();
    for _ in 0..rank {
        let size = reader.signed()?;
        require!(size >= 0 || size == DYNAMIC_SIZE, "a tensor has the size {size}");
        sizes.push(if size == DYNAMIC_SIZE { None } else { Some(small(size)?) });
    }
    let element = element_type(*entry(all, reader.index()?, "type")?, all)?;
    Ok(element.map_or(Type::Other, |dtype| Type::Tensor(dtype, sizes.into())))
}

fn element_type((dialect, mut reader): Encoded<'_>, all: &[Encoded<'_>]) -> Result<Option<DType>> {
    if dialect != Dialect::Vhlo {
        return Ok(None);
    }
    Ok(Some(match reader.unsigned()? {
        0 => DType::Bool,
        1 => match element_type(*entry(all, reader.index()?, "type")?, &[])? {
            Some(DType::F32) => DType::C64,
            Some(DType::F64) => DType::C128,
            _ => return Ok(None),
        },
        2 => DType::BF16,
        3 => DType::F16,
        4 => DType::F32,
        5 => DType::F64,
        6 => DType::F8E4M3Fn,
        7 => DType::F8E5M2,
        // An index is as wide as a pointer.
        9 | 14 => DType::I64,
        11 => DType::I8,
        12 => DType::I16,
        13 => DType::I32,
        16 => DType::U8,
        17 => DType::U16,
        18 => DType::U32,
        19 => DType::U64,
        _ => return Ok(None),
    }))
}
