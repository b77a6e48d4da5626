//! Parsing of tensors, attribute values and signatures.

use std::str::FromStr;

use bytes::Bytes;

use super::lexer::Cursor;
use crate::proto::repeated_to_proto;
use crate::{
    Arg, ArgType, AttrDef, AttrValue, Attrs, Complex32, Complex64, Constant, DType, Dim, Element, FuncRef, MAX_RANK,
    Name, PartialShape, Result, Signature, Tensor, bf16, element_count, f16, invalid_argument, require,
};

impl Cursor<'_> {
    pub(super) fn number<T: FromStr>(&mut self) -> Result<T> {
        let parsed =
            self.peek_word().parse().map_err(|_| self.expected(&format!("a {}", std::any::type_name::<T>())))?;
        self.word().map(|_| parsed)
    }

    pub(super) fn dtype(&mut self) -> Result<DType> {
        let dtype = DType::from_name(self.peek_word()).ok_or_else(|| self.expected("a dtype such as f32"))?;
        self.word().map(|_| dtype)
    }

    pub(super) fn shape(&mut self) -> Result<PartialShape> {
        if self.eat("[*]") {
            return Ok(PartialShape::unknown());
        }
        let dim = |text: &mut Self| Ok(if text.eat("?") { Dim::Unknown } else { Dim::from(text.number::<usize>()?) });
        let dims = self.list(["[", "]"], dim)?;
        require!(dims.len() <= MAX_RANK, "a shape has {} dimensions, but the limit is {MAX_RANK}", dims.len());
        Ok(dims.into_iter().collect())
    }

    pub(super) fn string(&mut self) -> Result<Bytes> {
        self.quoted("\"").map(Bytes::from)
    }

    /// Whether a tensor literal, and not a name, comes next.
    pub(super) fn at_literal(&mut self) -> bool {
        let mut ahead = *self;
        match ahead.word() {
            Ok(word) => is_literal_word(word) || ahead.touches('['),
            Err(_) => matches!(self.peek(), Some('[' | '"')),
        }
    }

    /// A [`literal`](Self::literal). A large one that repeats a value is expanded only when it is read.
    pub(super) fn constant(&mut self) -> Result<Constant> {
        const LARGEST_EXPANDED: usize = 1 << 16;
        let mut ahead = *self;
        if let Ok(dtype) = ahead.dtype()
            && let Some(shape) = ahead.shape()?.to_shape()
            && element_count(&shape)? > LARGEST_EXPANDED
        {
            let listed = ahead.elements(dtype, Some(["{", "}"]));
            *self = ahead;
            return match listed? {
                listed if listed.len() == 1 => Ok(Constant::from_proto(repeated_to_proto(&listed, &shape)?)),
                listed => listed.reshaped(&shape).map(Into::into),
            };
        }
        self.literal().map(Into::into)
    }

    /// `f32[2]{1, 2}`, or a bare scalar or vector of `i32`, `f32`, `bool` or strings.
    pub(super) fn literal(&mut self) -> Result<Tensor> {
        let mut ahead = *self;
        if DType::from_name(ahead.peek_word()).is_some() {
            let (dtype, shape) = (self.dtype()?, self.shape()?);
            let shape = shape.to_shape().ok_or_else(|| invalid_argument!("a constant's shape must be known"))?;
            let listed = self.elements(dtype, Some(["{", "}"]))?;
            return if listed.len() == 1 { repeat(&listed, &shape) } else { listed.reshaped(&shape) };
        }
        let is_vector = ahead.eat("[");
        let (mut dtype, word) = (DType::I32, ahead.peek_word());
        if ahead.peek() == Some('"') {
            dtype = DType::String;
        } else if matches!(word, "true" | "false") {
            dtype = DType::Bool;
        } else if !word.is_empty() && word.parse::<i128>().is_err() {
            dtype = DType::F32;
        }
        if is_vector { self.elements(dtype, Some(["[", "]"])) } else { self.elements(dtype, None)?.reshaped(&[]) }
    }

    fn elements(&mut self, dtype: DType, brackets: Option<[&str; 2]>) -> Result<Tensor> {
        fn read<'a, T: Element>(
            text: &mut Cursor<'a>,
            brackets: Option<[&str; 2]>,
            mut item: impl FnMut(&mut Cursor<'a>) -> Result<T>,
        ) -> Result<Tensor> {
            Ok(Tensor::vector(if let Some(brackets) = brackets {
                text.list(brackets, item)?
            } else {
                vec![item(text)?]
            }))
        }
        macro_rules! by_dtype {
            ($($dtype:ident: $type:ty),*) => {
                match dtype.storage() {
                    $(DType::$dtype => read(self, brackets, Self::number::<$type>),)*
                    DType::C64 => read(self, brackets, |text| text.pair().map(|(re, im)| Complex32::new(re, im))),
                    DType::C128 => read(self, brackets, |text| text.pair().map(|(re, im)| Complex64::new(re, im))),
                    DType::String => read(self, brackets, Self::string),
                    _ => Err(invalid_argument!("a constant cannot be of type {dtype}")),
                }
            };
        }
        let stored = by_dtype!(
            F16: f16, BF16: bf16, F32: f32, F64: f64, Bool: bool,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        )?;
        let len = stored.len();
        if stored.dtype() == dtype { Ok(stored) } else { stored.bitcast(dtype, &[len]) }
    }

    fn pair<T: FromStr + Copy>(&mut self) -> Result<(T, T)> {
        match self.list(["(", ")"], Self::number)?[..] {
            [real, imaginary] => Ok((real, imaginary)),
            _ => Err(invalid_argument!("a complex number is written (real, imaginary)")),
        }
    }

    pub(super) fn attr_value(&mut self) -> Result<AttrValue> {
        match self.peek() {
            Some('"') => return self.string().map(Into::into),
            Some('[') => return self.list(["[", "]"], Self::attr_value).map(Into::into),
            Some('$') if self.eat("$") => return Ok(AttrValue::Placeholder(self.name()?.into())),
            Some('@') if self.eat("@") => {
                let name = self.name()?.into();
                let attrs = if self.touches('(') { self.attrs()? } else { Attrs::default() };
                return Ok(FuncRef { name, attrs }.into());
            }
            _ => {}
        }
        if self.eat_word("shape") {
            return self.shape().map(Into::into);
        }
        if self.eat_word("encoded") {
            return AttrValue::decode(&self.string()?);
        }
        let mut ahead = *self;
        let word = ahead.word()?;
        if ahead.touches('[') {
            return Ok(self.constant()?.into());
        }
        let value = (DType::from_name(word).map(AttrValue::from))
            .or(word.parse::<bool>().ok().map(Into::into))
            .or(word.parse::<i64>().ok().map(Into::into))
            .or(word.parse::<f32>().ok().map(Into::into))
            .ok_or_else(|| self.expected("an attribute value"))?;
        *self = ahead;
        Ok(value)
    }

    pub(super) fn attr(&mut self) -> Result<(Name, AttrValue)> {
        let name = self.name()?;
        self.expect("=")?;
        Ok((name.into(), self.attr_value()?))
    }

    /// `(name=value, ...)`.
    pub(super) fn attrs(&mut self) -> Result<Attrs> {
        Ok(self.list(["(", ")"], Self::attr)?.into_iter().collect())
    }

    /// `Name(x: T, ys: N*f32) -> (z: &T) [T: {f32, f64} = f32, N: int >= 1] stateful`.
    pub(super) fn signature(&mut self) -> Result<Signature> {
        let mut signature = Signature::new(self.name()?);
        signature.inputs = self.list(["(", ")"], Self::arg)?;
        if self.eat("->") {
            signature.outputs = self.list(["(", ")"], Self::arg)?;
        }
        if self.peek() == Some('[') {
            signature.attrs = self.list(["[", "]"], Self::attr_def)?;
        }
        let lists: hashbrown::HashSet<_> =
            signature.attrs.iter().filter(|attr| attr.item_kind().is_some()).map(|attr| attr.name.clone()).collect();
        for arg in signature.inputs.iter_mut().chain(&mut signature.outputs) {
            match &arg.dtype {
                ArgType::Attr(name) if lists.contains(name) => arg.dtype = ArgType::List(name.clone()),
                _ => {}
            }
        }
        signature.is_stateful = self.eat_word("stateful");
        signature.is_commutative = self.eat_word("commutative");
        signature.is_aggregate = self.eat_word("aggregate");
        signature.allows_uninitialized_input = self.eat_word("uninitialized");
        Ok(signature)
    }

    fn arg(&mut self) -> Result<Arg> {
        let mut arg = Arg::new(self.name()?, DType::F32);
        self.expect(":")?;
        arg.is_ref = self.eat("&");
        let mut ahead = *self;
        if let (Ok(count), true) = (ahead.name(), ahead.eat("*")) {
            (arg.count, *self) = (Some(count.into()), ahead);
        }
        arg.dtype = match DType::from_name(self.peek_word()) {
            Some(_) => ArgType::Fixed(self.dtype()?),
            None => ArgType::Attr(self.name()?.into()),
        };
        Ok(arg)
    }

    fn attr_def(&mut self) -> Result<AttrDef> {
        let name = self.name()?.into();
        self.expect(":")?;
        let is_list = self.eat("list(");
        let (kind, allowed) = if self.peek() == Some('{') {
            let allowed = self.list(["{", "}"], Self::attr_value)?;
            (if let [AttrValue::String(_), ..] = allowed[..] { "string" } else { "type" }.to_owned(), allowed)
        } else {
            (self.name()?, Vec::new())
        };
        let kind = if is_list { self.expect(")").map(|()| format!("list({kind})"))? } else { kind };
        let minimum = self.eat(">=").then(|| self.number()).transpose()?;
        let default = self.eat("=").then(|| self.attr_value()).transpose()?;
        Ok(AttrDef { name, kind: kind.into(), default, allowed, minimum })
    }
}

/// Whether the word reads as a number or bool, and so cannot be a bare name.
pub(super) fn is_literal_word(word: &str) -> bool {
    matches!(word, "true" | "false") || word.parse::<f32>().is_ok()
}

fn repeat(value: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(value.dtype(), shape)?;
    match value.dtype() {
        DType::String => tensor.as_mut_slice::<Bytes>()?.fill(value.item()?),
        dtype => {
            tensor.bytes_mut()?.chunks_mut(dtype.size()).for_each(|element| element.copy_from_slice(value.bytes()))
        }
    }
    Ok(tensor)
}
