//! Rectangular parts of a tensor, which partitioned variables are saved as.

use std::ops::Range;
use std::str::FromStr;

use tfgraph_graph_ir::{Bytes, DType, Error, Result, Shape, Tensor, element_count, invalid_argument};
use tfgraph_proto::TensorSliceProto;
use tfgraph_proto::tensor_slice_proto::Extent;
use tfgraph_proto::tensor_slice_proto::extent::HasLengthHack::Length;

/// A rectangular part of a tensor, parsed from the form that `SaveV2` and `RestoreV2` take.
///
/// `"6 4 1,3:-"` is, of a 6 by 4 tensor, the 3 rows from row 1 and all columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub(crate) whole: Shape,
    /// None for all of an axis, which is stored differently from a range that covers it.
    extents: Vec<Option<Range<usize>>>,
}

impl FromStr for Slice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let extent = |text: &str| match text.split_once(',') {
            Some((start, len)) => Some(Some((start.parse().ok()?, len.parse().ok()?))),
            None => (text == "-").then_some(None),
        };
        let parsed = text.trim().rsplit_once(' ').and_then(|(sizes, extents)| {
            let whole = sizes.split(' ').map(|size| size.parse().ok()).collect::<Option<_>>()?;
            Self::new(whole, extents.split(':').map(extent).collect::<Option<_>>()?)
        });
        parsed.ok_or_else(|| invalid_argument!("{text:?} is not a shape and a slice within it, such as \"6 4 1,3:-\""))
    }
}

impl Slice {
    /// From starts and lengths, if they lie within the shape.
    fn new(whole: Shape, extents: Vec<Option<(usize, usize)>>) -> Option<Self> {
        let inside = |(extent, &size): (&Option<(usize, usize)>, &usize)| {
            extent.is_none_or(|(start, len)| start <= size && len <= size - start)
        };
        let valid =
            element_count(&whole).is_ok() && extents.len() == whole.len() && extents.iter().zip(&whole).all(inside);
        valid.then(|| Self {
            whole,
            extents: extents.iter().map(|extent| extent.map(|(start, len)| start..start + len)).collect(),
        })
    }

    pub(crate) fn all_of(shape: &[usize]) -> Self {
        Self { whole: shape.into(), extents: vec![None; shape.len()] }
    }

    pub(crate) fn from_proto(whole: &[usize], proto: &TensorSliceProto) -> Option<Self> {
        let extent = |extent: &Extent| match extent.has_length_hack {
            Some(Length(len)) => Some(Some((extent.start.try_into().ok()?, len.try_into().ok()?))),
            None => Some(None),
        };
        Self::new(whole.into(), proto.extent.iter().map(extent).collect::<Option<_>>()?)
    }

    pub(crate) fn to_proto(&self) -> TensorSliceProto {
        let extent = |range: &Range<usize>| Extent {
            start: range.start as i64,
            has_length_hack: Some(Length(range.len() as i64)),
        };
        TensorSliceProto {
            extent: self.extents.iter().map(|range| range.as_ref().map(extent).unwrap_or_default()).collect(),
        }
    }

    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.extents.iter().zip(&self.whole).map(|(extent, &size)| extent.clone().unwrap_or(0..size))
    }

    /// The shape of the part.
    pub fn shape(&self) -> Shape {
        self.ranges().map(|range| range.len()).collect()
    }

    /// The ranges that both parts of one tensor share.
    pub(crate) fn overlap(&self, other: &Self) -> Vec<Range<usize>> {
        self.ranges().zip(other.ranges()).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
    }

    /// Copies what this part, whose elements `source` holds, shares with another part.
    pub(crate) fn copy_overlap(&self, source: &Tensor, other: &Self, target: &mut Tensor) -> Result<()> {
        let overlap = self.overlap(other);
        let (run, outer) = overlap.split_last().map_or((1, &[][..]), |(last, outer)| (last.len(), outer));
        let mut place: Vec<_> = overlap.iter().map(|range| range.start).collect();
        for _ in 0..outer.iter().map(Range::len).product() {
            let [from, to] = [self, other].map(|part| {
                part.ranges().zip(&place).fold(0, |flat, (range, at)| flat * range.len() + at - range.start)
            });
            if source.dtype() == DType::String {
                target.as_mut_slice::<Bytes>()?[to..][..run].clone_from_slice(&source.as_slice()?[from..][..run]);
            } else {
                let size = source.dtype().size();
                target.bytes_mut()?[to * size..][..run * size]
                    .copy_from_slice(&source.bytes()[from * size..][..run * size]);
            }
            for (at, range) in place.iter_mut().zip(outer).rev() {
                *at = if *at + 1 < range.end { *at + 1 } else { range.start };
                if *at != range.start {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The key of this part in the index: 0, the name, the rank and each start and length, in an encoding that sorts.
    pub(crate) fn key(&self, name: &[u8]) -> Vec<u8> {
        let mut key = vec![0];
        for &byte in name {
            key.push(byte);
            key.extend(matches!(byte, 0 | 0xff).then_some(!byte));
        }
        key.extend([0, 1]);
        // The rank is a count of bytes and then those bytes, of which it needs at most one.
        key.extend(&[u8::from(!self.whole.is_empty()), self.whole.len() as u8][..1 + self.whole.len().min(1)]);
        for number in self
            .extents
            .iter()
            .flat_map(|extent| extent.as_ref().map_or([0, -1], |range| [range.start, range.len()].map(|n| n as i128)))
        {
            // Seven bits a byte, in two's complement, after as many leading ones as there are bytes.
            let len = (128 - number.max(!number).leading_zeros() as usize) / 7 + 1;
            key.extend(&(number ^ (((1 << len) - 1) << (7 * len))).to_be_bytes()[16 - len..]);
        }
        key
    }
}
