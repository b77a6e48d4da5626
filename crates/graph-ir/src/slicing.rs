//! What the arguments of `StridedSlice` select, for shape inference and kernels alike.

use smallvec::SmallVec;

use crate::{Dim, Node, Result, require};

/// The mask attributes of `StridedSlice` and its kin. Bit `i` speaks of subscript `i`.
#[derive(Clone, Copy, Debug)]
pub struct SliceMasks {
    begin: i64,
    end: i64,
    ellipsis: i64,
    new_axis: i64,
    shrink: i64,
}

/// What a strided slice selects.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// For each axis of the input: the first index, the number of indices and the step between them.
    pub spans: SmallVec<[[Dim; 3]; 4]>,
    /// The shape of the result.
    pub shape: SmallVec<[Dim; 4]>,
}

impl SliceMasks {
    /// The masks of a node.
    pub fn of(node: &Node) -> Result<Self> {
        let ellipsis: i64 = node.attr("ellipsis_mask")?;
        require!(ellipsis.count_ones() <= 1, "ellipsis_mask {ellipsis:#b} has more than one ellipsis");
        Ok(Self {
            begin: node.attr("begin_mask")?,
            end: node.attr("end_mask")?,
            ellipsis,
            new_axis: node.attr("new_axis_mask")?,
            shrink: node.attr("shrink_axis_mask")?,
        })
    }

    /// Resolves the subscripts against the input's dimensions. If everything is known, so is the selection.
    pub fn select(&self, dims: &[Dim], begin: &[Dim], end: &[Dim], strides: &[Dim]) -> Result<Selection> {
        const MOST_SUBSCRIPTS: usize = 32;
        let count = begin.len();
        require!(
            end.len() == count && strides.len() == count && count <= MOST_SUBSCRIPTS,
            "begin, end and strides must have one length of at most {MOST_SUBSCRIPTS}, but have {count}, {} and {}",
            end.len(),
            strides.len()
        );
        let indexed = (!(self.ellipsis | self.new_axis) & ((1 << count) - 1)).count_ones() as usize;
        require!(indexed <= dims.len(), "{indexed} subscripts are too many for an input of rank {}", dims.len());

        let mut selection = Selection::default();
        for i in 0..count {
            let (has, axis) = (|mask: i64| mask >> i & 1 == 1, selection.spans.len());
            if has(self.ellipsis) {
                selection.keep_whole(&dims[axis..][..dims.len() - indexed]);
            } else if has(self.new_axis) {
                selection.shape.push(Dim::Known(1));
            } else if has(self.shrink) {
                require!(
                    strides[i].known().is_none_or(|step| step > 0),
                    "the stride of an index must be positive, but is {}",
                    strides[i]
                );
                selection.spans.push([index(begin[i], dims[axis], axis)?, Dim::Known(1), Dim::Known(1)]);
            } else {
                require!(strides[i] != Dim::Known(0), "strides[{i}] must not be zero");
                let span = span(
                    dims[axis],
                    (!has(self.begin)).then_some(begin[i]),
                    (!has(self.end)).then_some(end[i]),
                    strides[i],
                );
                selection.spans.push(span);
                selection.shape.push(span[1]);
            }
        }
        selection.keep_whole(&dims[selection.spans.len()..]);
        Ok(selection)
    }
}

impl Selection {
    fn keep_whole(&mut self, dims: &[Dim]) {
        self.spans.extend(dims.iter().map(|&size| [Dim::Known(0), size, Dim::Known(1)]));
        self.shape.extend_from_slice(dims);
    }
}

fn index(at: Dim, size: Dim, axis: usize) -> Result<Dim> {
    let (Dim::Known(at), Dim::Known(size)) = (at, size) else { return Ok(Dim::Unknown) };
    require!((-size..size).contains(&at), "slice index {at} of dimension {axis} out of bounds, as its size is {size}");
    Ok(Dim::Known(if at < 0 { at + size } else { at }))
}

/// `begin:end:step` as in Python.
fn span(size: Dim, begin: Option<Dim>, end: Option<Dim>, step: Dim) -> [Dim; 3] {
    let known = || {
        let (size, step) = (size.known()?, step.known()?);
        let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
        let place = |bound: Option<Dim>, open: i64| match bound {
            Some(bound) => bound.known().map(|at| if at < 0 { at + size } else { at }.clamp(low, high)),
            None => Some(open),
        };
        let (open_begin, open_end) = if step > 0 { (low, high) } else { (high, low) };
        let (start, stop) = (place(begin, open_begin)?, place(end, open_end)?);
        let distance = ((stop - start) * step.signum()).max(0) as u64;
        Some([start.max(0), distance.div_ceil(step.unsigned_abs()) as i64, step].map(Dim::Known))
    };
    known().unwrap_or(match (begin, end, step) {
        (None | Some(Dim::Known(0)), None, Dim::Known(1)) => [Dim::Known(0), size, step],
        (None, None, Dim::Known(-1)) => [Dim::Unknown, size, step],
        _ => [Dim::Unknown, Dim::Unknown, step],
    })
}
