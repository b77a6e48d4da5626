//! Tensors to and from NumPy's files.

use std::fs::File;
use std::io::{Cursor, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyFile, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use tfgraph_graph_ir::ndarray::{ArrayViewD, ShapeBuilder};
use tfgraph_graph_ir::{Bytes, Complex32, Complex64, DType, Element, Tensor, bf16, element_count, f16, room_for};

/// Which array of a `.npz` file is wanted.
pub(crate) enum Choice<'a> {
    Exactly(&'a str),
    /// The only one, or else the one with this name.
    OnlyOr(&'a str),
}

pub(crate) fn decode_npz(bytes: &[u8], choice: Choice) -> Result<Tensor> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let arrays: Vec<&str> = archive.file_names().filter_map(|name| name.strip_suffix(".npy")).collect();
    let name = match (choice, &arrays[..]) {
        (Choice::OnlyOr(_), &[name]) | (Choice::OnlyOr(name) | Choice::Exactly(name), _) => name.to_owned(),
    };
    ensure!(arrays.contains(&&*name), "its arrays are {arrays:?}, and none is {name:?}; choose one as FILE.npz:ARRAY");
    let mut member = Vec::new();
    archive.by_name(&format!("{name}.npy"))?.read_to_end(&mut member)?;
    decode(&member).with_context(|| format!("array {name:?}"))
}

/// Every array of a `.npz` file, by name.
pub(crate) fn decode_all(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let archive = zip::ZipArchive::new(Cursor::new(bytes)).context("it is not a .npz file, as numpy.savez writes")?;
    let names = archive.file_names().filter_map(|name| name.strip_suffix(".npy"));
    names.map(|name| Ok((name.to_owned(), decode_npz(bytes, Choice::Exactly(name))?))).collect()
}

pub(crate) fn decode(mut bytes: &[u8]) -> Result<Tensor> {
    const OBJECTS: &[u8] = b"'descr': '|O'";
    ensure!(
        !bytes[..bytes.len().min(64)].windows(OBJECTS.len()).any(|part| part == OBJECTS),
        "it holds Python objects, which only pickle reads; save array.astype(str) for text, \
         array.astype(bytes) for bytes, or array.astype(float) for numbers"
    );
    let header = NpyHeader::from_reader(&mut bytes)?;
    let npyz::DType::Plain(kind) = header.dtype() else { bail!("it holds records, not plain values") };
    let shape: Vec<usize> = header.shape().iter().map(|&size| size as usize).collect();
    let each = kind.num_bytes().context("its elements are too large")?;
    let needed = element_count(&shape)?.saturating_mul(each.max(1));
    ensure!(
        bytes.len() >= needed || each == 0 && needed < 1 << 20,
        "it is truncated: {} of {needed} bytes of data are there",
        bytes.len()
    );

    fn load<T: npyz::Deserialize, E: Element>(
        file: NpyFile<&[u8]>,
        shape: &[usize],
        convert: fn(T) -> E,
    ) -> Result<Tensor> {
        let is_fortran = file.order() == Order::Fortran;
        let mut values = room_for(element_count(shape)?)?;
        for value in file.data::<T>()? {
            values.push(convert(value?));
        }
        if is_fortran {
            let mut rows = room_for(values.len())?;
            rows.extend(ArrayViewD::from_shape(shape.f(), &values)?.iter().cloned());
            values = rows;
        }
        Ok(Tensor::from_vec(shape, values)?)
    }
    let file = NpyFile::with_header(header, bytes);
    macro_rules! by_kind {
        ($($kind:ident $size:literal: $type:ty),*) => {
            match (kind.type_char(), each) {
                $((TypeChar::$kind, $size) => load(file, &shape, |value: $type| value),)*
                (TypeChar::ByteStr, _) => load(file, &shape, |text: Vec<u8>| Bytes::from(text)),
                (TypeChar::UnicodeStr, _) => load(file, &shape, |text: String| Bytes::from(text)),
                _ => bail!("TensorFlow has no type for its dtype {kind}"),
            }
        };
    }
    by_kind!(
        Bool 1: bool, Float 2: f16, Float 4: f32, Float 8: f64, Complex 8: Complex32, Complex 16: Complex64,
        Int 1: i8, Int 2: i16, Int 4: i32, Int 8: i64, Uint 1: u8, Uint 2: u16, Uint 4: u32, Uint 8: u64
    )
}

/// NumPy has no bfloat16, so that is written as float32. Strings are written as fixed-width bytes.
fn encode(tensor: &Tensor) -> Result<Vec<u8>> {
    fn store<T: npyz::Serialize + ?Sized, V: std::borrow::Borrow<T>>(
        shape: &[usize],
        kind: &str,
        values: impl IntoIterator<Item = V>,
    ) -> Result<Vec<u8>> {
        // A header holds little but the shape, whose rank is bounded.
        const LONGEST_HEADER: usize = 8 << 10;
        let kind: npyz::TypeStr = kind.parse()?;
        let size = element_count(shape)?.saturating_mul(kind.num_bytes().context("its elements are too large")?);
        let mut out = Cursor::new(room_for::<u8>(size.saturating_add(LONGEST_HEADER))?);
        let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
        let mut writer =
            WriteOptions::<T>::new().dtype(npyz::DType::Plain(kind)).shape(&shape).writer(&mut out).begin_nd()?;
        values.into_iter().try_for_each(|value| writer.push(value.borrow()))?;
        writer.finish()?;
        Ok(out.into_inner())
    }
    let shape = tensor.shape();
    macro_rules! by_dtype {
        ($($dtype:ident $kind:literal: $type:ty),*) => {
            match tensor.dtype().storage() {
                $(DType::$dtype => store::<$type, _>(shape, $kind, tensor.as_slice::<$type>()?),)*
                DType::BF16 => store::<f32, _>(shape, "<f4", tensor.as_slice::<bf16>()?.iter().map(|value| value.to_f32())),
                DType::String => {
                    let texts = tensor.as_slice::<Bytes>()?;
                    let width = texts.iter().map(Bytes::len).max().unwrap_or(0).max(1);
                    store::<[u8], _>(shape, &format!("|S{width}"), texts.iter().map(|text| &text[..]))
                }
                _ => bail!("a {} tensor cannot be saved", tensor.dtype()),
            }
        };
    }
    by_dtype!(
        Bool "|b1": bool, F16 "<f2": f16, F32 "<f4": f32, F64 "<f8": f64, C64 "<c8": Complex32, C128 "<c16": Complex64,
        I8 "|i1": i8, I16 "<i2": i16, I32 "<i4": i32, I64 "<i8": i64, U8 "|u1": u8, U16 "<u2": u16, U32 "<u4": u32,
        U64 "<u8": u64
    )
}

/// Writes one array for each tensor, in order. A name that comes again gets a number.
pub(crate) fn write_npz(file: &mut File, tensors: &[(String, Tensor)]) -> Result<()> {
    let mut archive = zip::ZipWriter::new_stream(std::io::BufWriter::new(file));
    for (index, (name, tensor)) in tensors.iter().enumerate() {
        let bytes = encode(tensor).with_context(|| format!("fetch {name:?}"))?;
        warn_of_lost_nuls(name, tensor);
        let is_repeat = tensors[..index].iter().any(|(earlier, _)| earlier == name);
        let member = if is_repeat { format!("{name}.{index}.npy") } else { format!("{name}.npy") };
        archive.start_file(
            member,
            zip::write::SimpleFileOptions::default().large_file(bytes.len() >= u32::MAX as usize),
        )?;
        archive.write_all(&bytes)?;
    }
    Ok(archive.finish()?.into_inner().flush()?)
}

/// NumPy pads strings with NULs to one width, and so strips them all when it reads.
fn warn_of_lost_nuls(name: &str, tensor: &Tensor) {
    let strings = tensor.as_slice::<Bytes>().unwrap_or_default();
    let count = strings.iter().filter(|text| text.ends_with(&[0])).count();
    if count > 0 {
        tracing::warn!(
            "{count} of the strings of {name:?} end in NUL bytes, which .npz loses; --json without -o keeps them"
        );
    }
}
