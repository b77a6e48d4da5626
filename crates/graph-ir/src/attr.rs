//! Attribute values of nodes and functions.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Constant, DType, Name, PartialShape, Result, Tensor, invalid_argument};

/// The value of one attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum AttrValue {
    String(Bytes),
    Int(i64),
    Float(FloatBits),
    Bool(bool),
    Type(DType),
    Shape(Arc<PartialShape>),
    Tensor(Constant),
    Func(Arc<FuncRef>),
    /// Values of one kind.
    List(Arc<[AttrValue]>),
    /// In a function body: the value of the function's attribute with this name.
    Placeholder(Name),
    /// An encoded value that we do not model, carried so that it can be written back.
    Opaque(Bytes),
}

/// An `f32` that is compared and hashed by its bits.
#[derive(Clone, Copy, Debug)]
pub struct FloatBits(pub f32);

impl PartialEq for FloatBits {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for FloatBits {}

impl Hash for FloatBits {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// A function or op, with values for its attributes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FuncRef {
    /// The name in the library.
    pub name: Name,
    /// Values for its attributes.
    pub attrs: Attrs,
}

impl FuncRef {
    /// A reference with no attribute values.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), attrs: Attrs::default() }
    }

    /// Adds an attribute value.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<AttrValue>) -> Self {
        self.attrs.set(name, value);
        self
    }
}

/// Attribute values, sorted by name. Clones share their memory until one is changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attrs(Option<Arc<Vec<(Name, AttrValue)>>>);

impl Attrs {
    fn entries(&self) -> &[(Name, AttrValue)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.entries().binary_search_by(|(key, _)| (**key).cmp(name))
    }

    /// The value with this name.
    pub fn get(&self, name: &str) -> Option<&AttrValue> {
        // Among a few names, unequal lengths rule out most without a look at the text.
        const MOST_SCANNED: usize = 16;
        let entries = self.entries();
        if entries.len() <= MOST_SCANNED {
            return entries.iter().find(|(key, _)| **key == *name).map(|(_, value)| value);
        }
        self.position(name).ok().map(|index| &entries[index].1)
    }

    /// Adds or replaces a value.
    pub fn set(&mut self, name: &str, value: impl Into<AttrValue>) {
        let position = self.position(name);
        let entries = Arc::make_mut(self.0.get_or_insert_default());
        match position {
            Ok(index) => entries[index].1 = value.into(),
            Err(index) => entries.insert(index, (name.into(), value.into())),
        }
    }

    /// Adds or replaces a value.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<AttrValue>) -> Self {
        self.set(name, value);
        self
    }

    /// Keeps the values that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &AttrValue) -> bool) {
        if !self.iter().all(|(name, value)| keep(name, value)) {
            *self = self.entries().iter().filter(|(name, value)| keep(name, value)).cloned().collect();
        }
    }

    /// Names and values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &AttrValue)> {
        self.entries().iter().map(|(name, value)| (name, value))
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

/// Of values with one name, the last is kept.
impl FromIterator<(Name, AttrValue)> for Attrs {
    fn from_iter<I: IntoIterator<Item = (Name, AttrValue)>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.reverse();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self((!entries.is_empty()).then(|| Arc::new(entries)))
    }
}

impl AttrValue {
    /// The value as a Rust type.
    pub fn get<'a, T: FromAttr<'a>>(&'a self) -> Result<T> {
        T::from_attr(self)
    }

    /// TensorFlow's word for its kind, such as `int` or `shape`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::String(_) => "string",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Bool(_) => "bool",
            Self::Type(_) => "type",
            Self::Shape(_) => "shape",
            Self::Tensor(_) => "tensor",
            Self::Func(_) => "func",
            Self::List(_) => "list",
            Self::Placeholder(_) => "placeholder",
            Self::Opaque(_) => "unknown",
        }
    }

    /// The functions that this value names.
    pub fn funcs(&self) -> impl Iterator<Item = &FuncRef> {
        let items = if let Self::List(items) = self { items } else { std::slice::from_ref(self) };
        items.iter().filter_map(|item| if let Self::Func(func) = item { Some(&**func) } else { None })
    }
}

/// A Rust type that an attribute can be read as.
pub trait FromAttr<'a>: Sized {
    /// Fails if the value is of another kind.
    fn from_attr(value: &'a AttrValue) -> Result<Self>;
}

macro_rules! from_attr {
    ($($type:ty, $kind:literal, $pattern:pat => $result:expr;)*) => {$(
        impl<'a> FromAttr<'a> for $type {
            fn from_attr(value: &'a AttrValue) -> Result<Self> {
                match value {
                    $pattern => $result,
                    _ => Err(invalid_argument!("expected {}, but got {value:.8}", $kind)),
                }
            }
        }
    )*};
}

from_attr! {
    i64, "an int", AttrValue::Int(number) => Ok(*number);
    usize, "an int", AttrValue::Int(number) =>
        usize::try_from(*number).map_err(|_| invalid_argument!("must not be negative, but is {number}"));
    f32, "a float", AttrValue::Float(number) => Ok(number.0);
    bool, "a bool", AttrValue::Bool(flag) => Ok(*flag);
    DType, "a type", AttrValue::Type(dtype) => Ok(*dtype);
    Bytes, "a string", AttrValue::String(bytes) => Ok(bytes.clone());
    &'a str, "a string", AttrValue::String(bytes) =>
        std::str::from_utf8(bytes).map_err(|_| invalid_argument!("{bytes:?} is not UTF-8"));
    String, "a string", AttrValue::String(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned());
    PartialShape, "a shape", AttrValue::Shape(shape) => Ok((**shape).clone());
    Tensor, "a tensor", AttrValue::Tensor(constant) => constant.tensor().cloned();
    &'a Constant, "a tensor", AttrValue::Tensor(constant) => Ok(constant);
    &'a FuncRef, "a function", AttrValue::Func(func) => Ok(func);
    &'a [AttrValue], "a list", AttrValue::List(items) => Ok(items);
}

impl<'a, T: FromAttr<'a>> FromAttr<'a> for Vec<T> {
    fn from_attr(value: &'a AttrValue) -> Result<Self> {
        value.get::<&[AttrValue]>()?.iter().map(T::from_attr).collect()
    }
}

macro_rules! into_attr {
    ($($value:ident: $type:ty => $result:expr;)*) => {$(
        impl From<$type> for AttrValue {
            fn from($value: $type) -> Self {
                $result
            }
        }
    )*};
}

into_attr! {
    value: i64 => Self::Int(value);
    value: i32 => Self::Int(value.into());
    value: usize => Self::Int(value as i64);
    value: f32 => Self::Float(FloatBits(value));
    value: bool => Self::Bool(value);
    value: DType => Self::Type(value);
    value: Bytes => Self::String(value);
    value: String => Self::String(value.into());
    value: &str => Self::String(Bytes::copy_from_slice(value.as_bytes()));
    value: PartialShape => Self::Shape(Arc::new(value.without_symbols()));
    value: Tensor => Self::Tensor(value.into());
    value: Constant => Self::Tensor(value);
    value: FuncRef => Self::Func(Arc::new(value));
}

impl<T: Into<AttrValue>> From<Vec<T>> for AttrValue {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<AttrValue>, const N: usize> From<[T; N]> for AttrValue {
    fn from(items: [T; N]) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<AttrValue> + Clone> From<&[T]> for AttrValue {
    fn from(items: &[T]) -> Self {
        items.to_vec().into()
    }
}
