//! Strided views, and the one copy between them that serves slicing, padding, tiling and transposition.

use super::*;

/// Where the elements of an array lie in a tensor. The caller keeps it within that tensor.
#[derive(Clone)]
pub(crate) struct View {
    offset: isize,
    /// Sizes and strides.
    axes: SmallVec<[(usize, isize); 6]>,
}

impl View {
    /// All of a tensor of this shape.
    #[inline]
    pub(crate) fn of(shape: &[usize]) -> Self {
        let mut axes: SmallVec<[(usize, isize); 6]> = shape.iter().map(|&size| (size, 0)).collect();
        let mut next = 1;
        for (size, stride) in axes.iter_mut().rev() {
            *stride = next;
            next *= *size as isize;
        }
        Self { offset: 0, axes }
    }

    /// A tensor of shape `from`, repeated to have shape `to`.
    pub(crate) fn broadcast(from: &[usize], to: &[usize]) -> Result<Self> {
        let fits = from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == b || a == 1);
        require!(fits, "shape {from:?} cannot be broadcast to shape {to:?}");
        let mut axes: SmallVec<[(usize, isize); 6]> = to.iter().map(|&size| (size, 0)).collect();
        for (axis, &(size, stride)) in axes.iter_mut().rev().zip(Self::of(from).axes.iter().rev()) {
            axis.1 = if size == 1 { 0 } else { stride };
        }
        Ok(Self { offset: 0, axes })
    }

    /// Keeps `len` indices of an axis, from `start` in steps of `step`.
    #[inline]
    pub(crate) fn stepped(mut self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let stride = self.axes[axis].1;
        self.offset += if len == 0 { 0 } else { start as isize * stride };
        self.axes[axis] = (len, if len > 1 { stride * step } else { 0 });
        self
    }

    #[inline]
    pub(crate) fn narrowed(self, axis: usize, start: usize, len: usize) -> Self {
        self.stepped(axis, start, len, 1)
    }

    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        Self { offset: self.offset, axes: order.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// Adds an axis along which the elements repeat.
    pub(crate) fn repeated(mut self, axis: usize, times: usize) -> Self {
        self.axes.insert(axis, (times, 0));
        self
    }

    #[inline]
    pub(crate) fn shape(&self) -> Shape {
        self.axes.iter().map(|&(size, _)| size).collect()
    }

    fn is_contiguous(&self) -> bool {
        let mut next = 1;
        self.axes
            .iter()
            .rev()
            .all(|&(size, stride)| size == 1 || stride == std::mem::replace(&mut next, stride * size as isize))
    }
}

/// One loop over two views at once.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Loop {
    pub(crate) size: usize,
    pub(crate) strides: [isize; 2],
}

pub(crate) type Loops = SmallVec<[Loop; 6]>;

/// The fewest loops, outermost first, that walk two views of one shape.
pub(crate) fn loops(first: &View, second: &View) -> Loops {
    let mut loops = Loops::new();
    for (&(size, a), &(_, b)) in first.axes.iter().zip(&second.axes).filter(|((size, _), _)| *size != 1) {
        match loops.last_mut() {
            Some(last) if last.strides == [a, b].map(|stride| stride * size as isize) => {
                *last = Loop { size: last.size * size, strides: [a, b] };
            }
            _ => loops.push(Loop { size, strides: [a, b] }),
        }
    }
    loops
}

/// The offsets in both views at each turn of nested loops.
pub(crate) struct Odometer<'a> {
    loops: &'a [Loop],
    place: SmallVec<[usize; 6]>,
    pub(crate) offsets: [isize; 2],
}

impl<'a> Odometer<'a> {
    #[inline]
    pub(crate) fn at(loops: &'a [Loop], mut turn: usize) -> Self {
        let (mut place, mut offsets) = (SmallVec::from_elem(0, loops.len()), [0; 2]);
        for (at, Loop { size, strides }) in place.iter_mut().zip(loops).rev() {
            if turn == 0 {
                break;
            }
            (turn, *at) = (turn / size, turn % size);
            offsets = [0, 1].map(|side| offsets[side] + *at as isize * strides[side]);
        }
        Self { loops, place, offsets }
    }

    /// Returns false after the last turn.
    #[inline]
    pub(crate) fn advance(&mut self) -> bool {
        for (at, Loop { size, strides }) in self.place.iter_mut().zip(self.loops).rev() {
            *at += 1;
            let wraps = at == size;
            let steps = if wraps { 1 - take(at) as isize } else { 1 };
            self.offsets = [self.offsets[0] + steps * strides[0], self.offsets[1] + steps * strides[1]];
            if !wraps {
                return true;
            }
        }
        false
    }
}

/// The elements of a view as a tensor of `shape`, which shares the memory of `tensor` if they are consecutive.
pub(crate) fn read_view(context: &Context<'_>, tensor: &Tensor, view: &View, shape: &[usize]) -> Result<Tensor> {
    if shape.contains(&0) {
        return context.allocate(tensor.dtype(), shape);
    }
    if view.is_contiguous() {
        return tensor.section(view.offset as usize, shape);
    }
    let mut out = context.allocate(tensor.dtype(), shape)?;
    copy_view(context, tensor, view, &mut out, &View::of(&view.shape()))?;
    Ok(out)
}

pub(crate) fn broadcast_to(context: &Context<'_>, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    element_count(shape)?;
    read_view(context, tensor, &View::broadcast(tensor.shape(), shape)?, shape)
}

pub(crate) fn transposed(context: &Context<'_>, tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    let view = View::of(tensor.shape()).permuted(order);
    read_view(context, tensor, &view, &view.shape())
}

/// Copies between views of one shape, in tensors of one dtype.
pub(crate) fn copy_view(
    context: &Context<'_>,
    source: &Tensor,
    from: &View,
    target: &mut Tensor,
    to: &View,
) -> Result<()> {
    debug_assert_eq!(from.shape(), to.shape());
    if from.axes.iter().any(|&(size, _)| size == 0) {
        return Ok(());
    }
    let mut loops = loops(from, to);
    if source.dtype().size() == 4
        && let Some([batch, rows, columns]) = as_matrix_transposition(&loops)
    {
        let len = batch * rows * columns;
        let x = bytemuck::cast_slice(&u32::of(source)?[from.offset as usize..][..len]);
        let out = bytemuck::cast_slice_mut(&mut u32::of_mut(target)?[to.offset as usize..][..len]);
        tfgraph_compute::transpose(x, rows, columns, out, context.parallel);
        return Ok(());
    }
    if loops.is_empty() {
        loops.push(Loop { size: 1, strides: [1, 1] });
    }
    by_size!(source.dtype(), T => copy_shared(context, T::of(source)?, T::of_mut(target)?, [from.offset, to.offset], &loops));
    Ok(())
}

/// The count and sizes of the source matrices, if the loops transpose dense ones that fill a vector register.
fn as_matrix_transposition(loops: &[Loop]) -> Option<[usize; 3]> {
    let [batch @ .., columns, rows] = loops else { return None };
    let (row_count, column_count) = (rows.size as isize, columns.size as isize);
    let dense = columns.strides == [1, row_count]
        && rows.strides == [column_count, 1]
        && matches!(batch, [] | [_])
        && batch.iter().all(|batch| batch.strides == [row_count * column_count; 2]);
    (dense && rows.size.min(columns.size) >= 8)
        .then(|| [batch.first().map_or(1, |batch| batch.size), rows.size, columns.size])
}

fn copy_shared<T: Cell>(context: &Context<'_>, source: &[T], target: &mut [T], offsets: [isize; 2], loops: &[Loop]) {
    let (outer, inner) = (loops[0], &loops[1..]);
    let row_work = inner.iter().map(|turn| turn.size).product::<usize>();
    let reach = inner.iter().map(|turn| (turn.size as isize - 1) * turn.strides[1]).sum::<isize>();
    if reach >= outer.strides[1] || loops.iter().any(|turn| turn.strides[1] < 0) {
        return copy_loops(source, target, offsets, loops.into());
    }
    // Each turn of the outer loop writes its own range of the target.
    let width = outer.strides[1] as usize;
    let target = &mut target[offsets[1] as usize..][..(outer.size - 1) * width + reach as usize + 1];
    for_each_part(context, target, width, row_work, &|first, part| {
        let mut loops = Loops::from_slice(loops);
        loops[0].size = part.len().div_ceil(width);
        copy_loops(source, part, [offsets[0] + first as isize * outer.strides[0], 0], loops);
    });
}

fn copy_loops<T: Cell>(source: &[T], target: &mut [T], offsets: [isize; 2], mut loops: Loops) {
    /// A strided loop goes in tiles, whose cache lines are used again by the next row.
    const TILE: usize = 64;
    let mut pop = || loops.pop().unwrap_or(Loop { size: 1, strides: [0, 0] });
    let (mut columns, mut rows) = (pop(), pop());
    if columns.size <= 4 && rows.size > 4 {
        (columns, rows) = (rows, columns);
    }
    let mut odometer = Odometer::at(&loops, 0);
    loop {
        let start = |row: usize, column: usize| {
            let at = |side: usize| row as isize * rows.strides[side] + column as isize * columns.strides[side];
            [0, 1].map(|side| (offsets[side] + odometer.offsets[side] + at(side)) as usize)
        };
        let starts = (0..rows.size).map(|row| start(row, 0));
        match columns.strides {
            [1, 1] => starts
                .for_each(|[from, to]| target[to..][..columns.size].clone_from_slice(&source[from..][..columns.size])),
            [0, 1] => starts.for_each(|[from, to]| target[to..][..columns.size].fill(source[from].clone())),
            [from_step, to_step] => {
                for column in (0..columns.size).step_by(TILE) {
                    for [mut from, mut to] in (0..rows.size).map(|row| start(row, column)) {
                        for _ in 0..TILE.min(columns.size - column) {
                            target[to] = source[from].clone();
                            (from, to) = (from.wrapping_add_signed(from_step), to.wrapping_add_signed(to_step));
                        }
                    }
                }
            }
        }
        if !odometer.advance() {
            return;
        }
    }
}
