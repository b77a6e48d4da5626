//! Shapes of tensors, and shapes that are only partly known before a run.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use crate::{Result, invalid_argument, require};

/// The most dimensions that a tensor may have, as in TensorFlow.
pub const MAX_RANK: usize = 254;

/// The sizes of a tensor's dimensions, inline up to rank 4.
pub type Shape = SmallVec<[usize; 4]>;

/// The number of elements in a tensor of this shape.
///
/// The product of the nonzero sizes must fit an `i64`, so no partial product of a tensor's shape overflows.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize> {
    require!(shape.len() <= MAX_RANK, "a shape has {} dimensions, but the limit is {MAX_RANK}", shape.len());
    let nonzero = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    match nonzero.filter(|&count| isize::try_from(count).is_ok()) {
        Some(count) => Ok(if shape.contains(&0) { 0 } else { count }),
        None => Err(invalid_argument!("shape {shape:?} has too many elements")),
    }
}

/// Resolves an axis that may count from the end.
#[inline]
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let signed_rank = rank as i64;
    require!((-signed_rank..signed_rank).contains(&axis), "axis {axis} is not in [{}, {rank})", -signed_rank);
    Ok((if axis < 0 { axis + signed_rank } else { axis }) as usize)
}

/// An integer as known before a run: a dimension's size, or an element of a shape-like tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dim {
    /// This number.
    Known(i64),
    /// A size, so never negative, that equals every other with the same symbol.
    Symbol(u32),
    /// Anything.
    Unknown,
}

impl Dim {
    /// The number, if known.
    pub fn known(self) -> Option<i64> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    /// Whether both are certain to be equal in every run.
    pub fn same_as(self, other: Self) -> bool {
        self == other && self != Self::Unknown
    }

    /// The better known of two sizes that must be equal.
    pub fn merge(self, other: Self) -> Result<Self> {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            require!(a == b, "Dimensions must be equal, but are {a} and {b}");
        }
        Ok(self.min(other))
    }

    /// The size that two sizes broadcast to.
    pub fn broadcast(self, other: Self) -> Result<Self> {
        match (self, other) {
            (Self::Known(1), size) | (size, Self::Known(1)) => Ok(size),
            (Self::Known(_), _) | (_, Self::Known(_)) => self.merge(other),
            _ => Ok(if self == other { self } else { Self::Unknown }),
        }
    }

    fn combine(self, other: Self, operation: fn(i64, i64) -> Option<i64>) -> Self {
        self.known().zip(other.known()).and_then(|(a, b)| operation(a, b)).map_or(Self::Unknown, Self::Known)
    }
}

impl Add for Dim {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(0), size) | (size, Self::Known(0)) => size,
            _ => self.combine(other, i64::checked_add),
        }
    }
}

impl Sub for Dim {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        if other == Self::Known(0) { self } else { self.combine(other, i64::checked_sub) }
    }
}

impl Mul for Dim {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(1), size) | (size, Self::Known(1)) => size,
            (Self::Known(0), _) | (_, Self::Known(0)) => Self::Known(0),
            _ => self.combine(other, i64::checked_mul),
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or(Self::Unknown, Self::Known)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(size) => write!(f, "{size}"),
            _ => f.write_str("?"),
        }
    }
}

/// A shape whose rank or sizes may be unknown. The default knows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartialShape(Option<SmallVec<[Dim; 4]>>);

impl PartialShape {
    /// A shape of unknown rank.
    pub const fn unknown() -> Self {
        Self(None)
    }

    /// The shape of a scalar.
    pub fn scalar() -> Self {
        Self(Some(SmallVec::new()))
    }

    /// A shape of this rank, with unknown sizes; of unknown rank above [`MAX_RANK`].
    pub fn of_rank(rank: usize) -> Self {
        Self((rank <= MAX_RANK).then(|| SmallVec::from_elem(Dim::Unknown, rank)))
    }

    /// A shape in TensorFlow's spelling, where a negative size is unknown.
    pub fn from_sizes(sizes: &[i64]) -> Self {
        sizes.iter().map(|&size| if size < 0 { Dim::Unknown } else { Dim::Known(size) }).collect()
    }

    /// The dimensions, if the rank is known.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.0.as_deref()
    }

    /// The dimensions, to change them.
    pub(crate) fn dims_mut(&mut self) -> Option<&mut [Dim]> {
        self.0.as_deref_mut()
    }

    /// The rank, if known.
    pub fn rank(&self) -> Option<usize> {
        self.dims().map(<[Dim]>::len)
    }

    /// The size of an axis, which may count from the end; unknown if there is no such axis.
    pub fn dim(&self, axis: i64) -> Dim {
        let found =
            self.dims().and_then(|dims| dims.get(if axis < 0 { axis + dims.len() as i64 } else { axis } as usize));
        found.copied().unwrap_or(Dim::Unknown)
    }

    /// The shape, if every size is known.
    pub fn to_shape(&self) -> Option<Shape> {
        self.dims()?.iter().map(|dim| usize::try_from(dim.known()?).ok()).collect()
    }

    /// The number of elements.
    pub fn element_count(&self) -> Dim {
        self.dims().map_or(Dim::Unknown, |dims| dims.iter().fold(Dim::Known(1), |count, &dim| count * dim))
    }

    /// Whether both are certain to be equal in every run.
    pub fn same_as(&self, other: &Self) -> bool {
        self == other && self.dims().is_some_and(|dims| !dims.contains(&Dim::Unknown))
    }

    /// Whether a tensor of this shape fits.
    pub fn admits(&self, shape: &[usize]) -> bool {
        self.dims().is_none_or(|dims| {
            dims.len() == shape.len()
                && dims.iter().zip(shape).all(|(dim, &size)| dim.known().is_none_or(|known| known as usize == size))
        })
    }

    /// This shape, which must have the given rank.
    pub fn with_rank(&self, rank: usize) -> Result<Self> {
        let Some(actual) = self.rank() else { return Ok(Self::of_rank(rank)) };
        require!(actual == rank, "Shape must be rank {rank} but is rank {actual}");
        Ok(self.clone())
    }

    /// All that is known of two shapes that must be equal.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        let (Some(a), Some(b)) = (self.dims(), other.dims()) else {
            return Ok(if self.0.is_some() { self } else { other }.clone());
        };
        require!(a.len() == b.len(), "Shapes must be equal rank, but are {} and {}", a.len(), b.len());
        a.iter().zip(b).map(|(a, &b)| a.merge(b)).collect()
    }

    /// What two shapes have in common: the shape of a tensor that has either.
    #[must_use]
    pub fn relax(&self, other: &Self) -> Self {
        match (self.dims(), other.dims()) {
            (Some(a), Some(b)) if a.len() == b.len() => {
                a.iter().zip(b).map(|(&a, &b)| if a == b { a } else { Dim::Unknown }).collect()
            }
            _ => Self::unknown(),
        }
    }

    /// The shape that two shapes broadcast to.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (Some(a), Some(b)) = (self.dims(), other.dims()) else { return Ok(Self::unknown()) };
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let (leading, shared) = long.split_at(long.len() - short.len());
        leading.iter().copied().map(Ok).chain(shared.iter().zip(short).map(|(a, &b)| a.broadcast(b))).collect()
    }

    /// This shape with symbols forgotten, as it may be stored in a graph.
    #[must_use]
    pub fn without_symbols(&self) -> Self {
        let forget = |dim: &Dim| dim.known().map_or(Dim::Unknown, Dim::Known);
        self.dims().map_or_else(Self::unknown, |dims| dims.iter().map(forget).collect())
    }
}

impl FromIterator<Dim> for PartialShape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Self {
        Self(Some(dims.into_iter().collect()))
    }
}

impl From<&[usize]> for PartialShape {
    fn from(shape: &[usize]) -> Self {
        shape.iter().map(|&size| Dim::from(size)).collect()
    }
}

impl<const N: usize> From<[i64; N]> for PartialShape {
    fn from(sizes: [i64; N]) -> Self {
        Self::from_sizes(&sizes)
    }
}

/// `[2,?]`, or `[*]` for an unknown rank.
impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("[*]") };
        write!(f, "[{}]", crate::join(dims, ","))
    }
}
