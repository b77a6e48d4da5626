//! Sparse tensors: a matrix of coordinates, a vector of values and a shape.

use crate::ops::array::gather::gather_nd;
use crate::ops::array::scatter::scatter_nd;
use crate::ops::math::binary::combine;
use crate::ops::math::cast::cast;
use crate::ops::math::reduce::{reduced_axes, reduced_shape};
use crate::ops::math::segment::identity;
use crate::ops::math::unary::Map;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SparseToDense", to_dense);
    kernels.add("SparseReshape", |_| kernel_with_outputs(reshape));
    kernels.add("SparseReorder", |_| kernel_with_outputs(reorder));
    kernels.add("SparseFillEmptyRows", |_| kernel_with_outputs(fill_empty_rows));
    kernels.add("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", |_| kernel_with_outputs(fill_empty_rows_gradient));
    kernels.add("SparseSlice", |_| {
        kernel_with_outputs(|context, inputs, outputs| {
            let (start, size) = (int_vector(&inputs[3], "start")?, int_vector(&inputs[4], "size")?);
            Sparse::new(&inputs[0], &inputs[1], &inputs[2])?
                .slice(context, &start, &size)
                .map(|slice| outputs.extend(slice))
        })
    });
    kernels.add("SparseSplit", split);
    kernels.add("SparseConcat", concat);
    kernels.add("SparseReduceSum SparseReduceMax", reduce);
    kernels.add("SparseTensorDenseMatMul", matmul);
    kernels.add("SparseTensorDenseAdd", |_| {
        kernel(|context, inputs| {
            require_shape(&inputs[3], &Sparse::new(&inputs[0], &inputs[1], &inputs[2])?.shape, "b")?;
            let mut out = context.writable(take(&mut inputs[3]))?;
            scatter_nd(context, &mut out, &inputs[0], &inputs[1], Update::Add, false).map(|()| out)
        })
    });
    kernels.add("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", with_dense);
    kernels.add("SparseAdd", |_| kernel_with_outputs(add));
    kernels.add("SparseSoftmax", |_| kernel(softmax));
}

/// The coordinates and the shape of the elements of ragged rows.
pub(super) fn row_indices(splits: &[usize]) -> Result<[Tensor; 2]> {
    nested_indices(&[splits], &[splits.len() - 1])
}

/// As [`row_indices`], for any depth of row splits, each of which covers the next, within `outer[0]` rows. The further
/// sizes in `outer` are dimensions inside the ragged ones.
pub(super) fn nested_indices(nested: &[&[usize]], outer: &[usize]) -> Result<[Tensor; 2]> {
    let (mut shape, mut places): (_, Vec<usize>) = (vec![outer[0]], (0..outer[0]).collect());
    for level in 0..nested.len() + outer.len() - 1 {
        let len_of = |row: usize| {
            nested.get(level).map_or_else(|| outer[1 + level - nested.len()], |splits| splits[row + 1] - splits[row])
        };
        let mut deeper = Vec::new();
        for (row, place) in places.chunks_exact(shape.len()).enumerate() {
            (0..len_of(row)).for_each(|at| deeper.extend(place.iter().copied().chain([at])));
        }
        shape.push(if level < nested.len() {
            (0..places.len() / shape.len()).map(len_of).max().unwrap_or(0)
        } else {
            len_of(0)
        });
        places = deeper;
    }
    Ok([
        index_tensor(DType::I64, &[places.len() / shape.len(), shape.len()], &places)?,
        index_vector(DType::I64, &shape)?,
    ])
}

/// A sparse tensor whose coordinates lie within its shape, which may be too large to make dense.
pub(super) struct Sparse<'a> {
    places: Vec<usize>,
    pub(super) values: &'a Tensor,
    pub(super) shape: Shape,
}

impl<'a> Sparse<'a> {
    pub(super) fn new(indices: &Tensor, values: &'a Tensor, shape: &Tensor) -> Result<Self> {
        let ([count], [rank]) = (sizes(values, "values")?, sizes(shape, "the dense shape")?);
        require_shape(indices, &[count, rank], "indices")?;
        let (shape, indices) = (shape.to_shape()?, widened(indices)?);
        for (entry, place) in indices.chunks_exact(rank.max(1)).enumerate() {
            let inside = place.iter().zip(&shape).all(|(&at, &size)| (at as u64) < size as u64);
            require!(inside, "indices[{entry}] = {place:?} is out of bounds for shape {shape:?}");
        }
        Ok(Self { places: indices.iter().map(|&at| at as usize).collect(), values, shape })
    }

    pub(super) fn place(&self, entry: usize) -> &[usize] {
        &self.places[entry * self.shape.len()..][..self.shape.len()]
    }

    fn entries(&self) -> impl Iterator<Item = &[usize]> {
        (0..self.values.len()).map(|entry| self.place(entry))
    }

    /// Each entry's index in a dense tensor that has only the kept axes, which the caller has found not too large.
    fn flat_indices(&self, kept: impl Fn(usize) -> bool) -> Vec<usize> {
        let flat = |place: &[usize]| {
            (0..place.len()).filter(|&axis| kept(axis)).fold(0, |flat, axis| flat * self.shape[axis] + place[axis])
        };
        self.entries().map(flat).collect()
    }

    /// The indices, values and shape of the listed entries.
    fn pick(&self, context: &Context<'_>, entries: &[usize]) -> Result<[Tensor; 3]> {
        let places: Vec<_> = entries.iter().flat_map(|&entry| self.place(entry)).copied().collect();
        let indices = index_tensor(DType::I64, &[entries.len(), self.shape.len()], &places)?;
        Ok([
            indices,
            take_rows(context, self.values, entries, &[entries.len()])?,
            index_vector(DType::I64, &self.shape)?,
        ])
    }

    fn ordered(&self, context: &Context<'_>) -> Result<[Tensor; 3]> {
        let mut entries: Vec<_> = (0..self.values.len()).collect();
        entries.sort_by_key(|&entry| self.place(entry));
        self.pick(context, &entries)
    }

    fn slice(&self, context: &Context<'_>, start: &[i64], size: &[i64]) -> Result<[Tensor; 3]> {
        let rank = self.shape.len();
        let fits = start.len() == rank && size.len() == rank && start.iter().chain(size).all(|&number| number >= 0);
        require!(fits, "start {start:?} and size {size:?} must each be {rank} numbers that are not negative");
        let shape = (0..rank)
            .map(|axis| self.shape[axis].saturating_sub(start[axis] as usize).min(size[axis] as usize))
            .collect();
        let places =
            self.places.iter().zip(start.iter().cycle()).map(|(at, &start)| at.wrapping_sub(start as usize)).collect();
        let moved = Sparse { places, values: self.values, shape };
        let inside = (0..self.values.len())
            .filter(|&entry| moved.place(entry).iter().zip(&moved.shape).all(|(at, size)| at < size));
        moved.pick(context, &inside.collect::<Vec<_>>())
    }
}

fn to_dense(site: &Site<'_>) -> Made {
    let validates: bool = site.attr("validate_indices")?;
    kernel(move |context, inputs| {
        let indices = match *inputs[0].shape() {
            [] | [_] => inputs[0].clone().reshaped(&[inputs[0].len(), 1])?,
            _ => inputs[0].clone(),
        };
        let values = if inputs[2].rank() == 0 {
            broadcast_to(context, &inputs[2], &indices.shape()[..1])?
        } else {
            inputs[2].clone()
        };
        let sparse = Sparse::new(&indices, &values, &inputs[1])?;
        require_rank(&inputs[3], 0, "default_value")?;
        let mut out = filled(context, &sparse.shape, &inputs[3])?;
        let flat = sparse.flat_indices(|_| true);
        if let Some(at) = (1..flat.len()).find(|&at| validates && flat[at - 1] >= flat[at]) {
            return Err(invalid_argument!("indices[{at}] = {:?} is out of order or repeated", sparse.place(at)));
        }
        update_rows(&mut out, &flat, 1, &values, Update::Assign).map(|()| out)
    })
}

fn reshape(_: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let ([count, _], old, sizes) =
        (sizes(&inputs[0], "indices")?, shape_vector(&inputs[1], "input_shape")?, int_vector(&inputs[2], "new_shape")?);
    let mut new: Shape = sizes.iter().map(|size| size.unsigned_abs() as usize).collect();
    let open: Shape = (0..new.len()).filter(|&axis| sizes[axis] < 0).collect();
    if let ([axis], stated @ 1..) = (&open[..], element_count(&new)?) {
        new[*axis] = product(&old) / stated;
    }
    let fits = open.len() <= 1 && sizes.iter().all(|&size| size >= -1) && element_count(&new)? == product(&old);
    require!(fits, "cannot reshape a sparse tensor of shape {old:?} into {sizes:?}");
    require_shape(&inputs[0], &[count, old.len()], "indices")?;
    let indices = if new == old {
        take(&mut inputs[0])
    } else {
        let flat = Sparse::new(&inputs[0], &Tensor::zeros(DType::U8, &[count])?, &inputs[1])?.flat_indices(|_| true);
        index_tensor(
            DType::I64,
            &[count, new.len()],
            &flat.into_iter().flat_map(|flat| unravel(flat, &new)).collect::<Vec<_>>(),
        )?
    };
    outputs.extend([indices, index_vector(DType::I64, &new)?]);
    Ok(())
}

fn reorder(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    outputs.extend(Sparse::new(&inputs[0], &inputs[1], &inputs[2])?.ordered(context)?.into_iter().take(2));
    Ok(())
}

fn fill_empty_rows(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    require!(!sparse.shape.is_empty(), "dense_shape must not be empty");
    require_rank(&inputs[3], 0, "default_value")?;
    let (rank, mut next) = (sparse.shape.len(), repeated(context, 0, sparse.shape[0])?);
    sparse.entries().for_each(|place| next[place[0]] += 1);
    let (is_empty, mut total): (Vec<_>, usize) = (next.iter().map(|&count| count == 0).collect(), 0);
    for next in &mut next {
        total += std::mem::replace(next, total).max(1);
    }
    let (mut places, mut sources, mut targets) =
        (repeated(context, 0, total.saturating_mul(rank))?, vec![NO_ROW; total], Vec::new());
    next.iter().enumerate().for_each(|(row, at)| places[at * rank] = row);
    for (entry, place) in sparse.entries().enumerate() {
        let at = next[place[0]];
        next[place[0]] += 1;
        places[at * rank..][..rank].copy_from_slice(place);
        sources[at] = entry;
        targets.push(at);
    }
    outputs.push(index_tensor(DType::I64, &[total, rank], &places)?);
    outputs.push(take_rows_or(context, &inputs[1], &sources, &[total], &inputs[3])?);
    outputs.extend([Tensor::vector(is_empty), index_vector(DType::I64, &targets)?]);
    Ok(())
}

fn fill_empty_rows_gradient(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let ([count], [total]) = (sizes(&inputs[0], "reverse_index_map")?, sizes(&inputs[1], "grad_values")?);
    let (targets, mut filled_in) = (indices_below(&inputs[0], total, "reverse_index_map")?, vec![0; total]);
    targets.iter().for_each(|&at| filled_in[at] = NO_ROW);
    let mut of_default = Tensor::zeros(inputs[1].dtype(), &[])?;
    update_rows(&mut of_default, &filled_in, 1, &inputs[1], Update::Add)?;
    outputs.extend([take_rows(context, &inputs[1], &targets, &[count])?, of_default]);
    Ok(())
}

fn split(site: &Site<'_>) -> Made {
    let count = site.outputs.len() / 3;
    kernel_with_outputs(move |context, inputs, outputs| {
        let sparse = Sparse::new(&inputs[1], &inputs[2], &inputs[3])?;
        let axis = resolve_axis(scalar_int(&inputs[0], "split_dim")?, sparse.shape.len())?;
        let whole = sparse.shape[axis];
        require!(count <= whole, "an axis of size {whole} cannot be split into {count}");
        let (mut start, mut size, mut parts) = (vec![0; sparse.shape.len()], inputs[3].to_i64s()?, Vec::new());
        for part in 0..count {
            size[axis] = (whole / count + usize::from(part < whole % count)) as i64;
            parts.push(sparse.slice(context, &start, &size)?);
            start[axis] += size[axis];
        }
        outputs.extend((0..3).flat_map(|component| parts.iter().map(move |part| part[component].clone())));
        Ok(())
    })
}

fn concat(site: &Site<'_>) -> Made {
    let axis: i64 = site.attr("concat_dim")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let count = inputs.len() / 3;
        let parts = (0..count)
            .map(|part| Sparse::new(&inputs[part], &inputs[count + part], &inputs[2 * count + part]))
            .collect::<Result<Vec<_>>>()?;
        let axis = resolve_axis(axis, parts[0].shape.len())?;
        let (mut shape, mut places) = (resized(&parts[0].shape, axis, 0), Vec::new());
        for part in &parts {
            let fits = part.shape.len() == shape.len() && resized(&part.shape, axis, shape[axis]) == shape;
            require!(fits, "shapes may differ only in axis {axis}, but are {:?} and {:?}", parts[0].shape, part.shape);
            places
                .extend(part.entries().flat_map(|place| resized(place, axis, place[axis].saturating_add(shape[axis]))));
            shape[axis] = shape[axis].saturating_add(part.shape[axis]);
        }
        let values = concatenate(context, &inputs[count..2 * count], 0)?;
        Sparse { places, values: &values, shape }.ordered(context).map(|joined| outputs.extend(joined))
    })
}

fn reduce(site: &Site<'_>) -> Made {
    let (update, keep_dims) = (Update::named(site.node.op()), site.attr("keep_dims")?);
    kernel(move |context, inputs| {
        let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        let reduced = reduced_axes(&inputs[3], sparse.shape.len())?;
        let mut out = context.zeros(inputs[1].dtype(), &reduced_shape(&sparse.shape, &reduced, keep_dims))?;
        let flat = sparse.flat_indices(|axis| !reduced[axis]);
        // The zeros that a sparse tensor leaves out take no part.
        update_rows(
            &mut out,
            &flat,
            1,
            &filled(context, &[flat.len()], &identity(inputs[1].dtype(), update)?)?,
            Update::Assign,
        )?;
        update_rows(&mut out, &flat, 1, &inputs[1], update).map(|()| out)
    })
}

fn matmul(site: &Site<'_>) -> Made {
    let (adjoint_a, adjoint_b): (bool, bool) = (site.attr("adjoint_a")?, site.attr("adjoint_b")?);
    let made = kernel(move |context, inputs| {
        require_shape(&inputs[2], &[2], "a_shape")?;
        require_rank(&inputs[3], 2, "b")?;
        if adjoint_b {
            inputs[3] = transposed(context, &inputs[3], &[1, 0])?;
        }
        for (input, _) in [(1, adjoint_a), (3, adjoint_b)].into_iter().filter(|&(_, adjoint)| adjoint) {
            if inputs[input].dtype().is_complex() {
                inputs[input] = Map::named("Conj", inputs[input].dtype())?.apply_to_copy(context, &inputs[input])?;
            }
        }
        let (a, b, [row, depth]) =
            (Sparse::new(&inputs[0], &inputs[1], &inputs[2])?, &inputs[3], if adjoint_a { [1, 0] } else { [0, 1] });
        require!(
            a.shape[depth] == b.shape()[0],
            "the inner sizes of a and b must agree, but are {} and {}",
            a.shape[depth],
            b.shape()[0]
        );
        let width = b.shape()[1];
        let mut out = context.zeros(b.dtype(), &[a.shape[row], width])?;
        typed!(b.dtype(), T in FLOAT | COMPLEX | INDEX => {
            let (b, out) = (b.as_slice::<T>()?, out.as_mut_slice::<T>()?);
            for (place, &scale) in a.entries().zip(a.values.as_slice::<T>()?) {
                let sums = out[place[row] * width..][..width].iter_mut().zip(&b[place[depth] * width..]);
                sums.for_each(|(sum, &x)| *sum = sum.plus(scale.times(x)));
            }
        });
        Ok(out)
    });
    halves_as_f32(site, made)
}

fn with_dense(site: &Site<'_>) -> Made {
    let op = site.node.op().trim_start_matches("SparseDenseCwise").to_owned();
    kernel(move |context, inputs| {
        let mut sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        View::broadcast(inputs[3].shape(), &sparse.shape)?;
        let dense_shape = joined(&[&Shape::from_elem(1, sparse.shape.len() - inputs[3].rank()), inputs[3].shape()]);
        sparse.places.iter_mut().zip(dense_shape.iter().cycle()).for_each(|(at, size)| *at %= size);
        let places = index_tensor(DType::I64, inputs[0].shape(), &sparse.places)?;
        let operands = gather_nd(context, &inputs[3].clone().reshaped(&dense_shape)?, &places, false)?;
        if op == "Div" {
            require_divisors(&operands)?;
        }
        combine(context, &op, inputs[1].clone(), operands)
    })
}

/// A sum of two entries is dropped if its magnitude is below the threshold.
fn add(context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
    let (a, b) = (Sparse::new(&inputs[0], &inputs[1], &inputs[2])?, Sparse::new(&inputs[3], &inputs[4], &inputs[5])?);
    require!(a.shape == b.shape, "the shapes must match, but are {:?} and {:?}", a.shape, b.shape);
    require_rank(&inputs[6], 0, "thresh")?;
    let mut values = concatenate(context, &[inputs[1].clone(), inputs[4].clone()], 0)?;
    let in_a: hashbrown::HashMap<_, _> = a.entries().zip(0..).collect();
    let partners: Vec<usize> = b.entries().map(|place| *in_a.get(place).unwrap_or(&NO_ROW)).collect();
    update_rows(&mut values, &partners, 1, b.values, Update::Add)?;

    let (sums, least) = (cast(context, &values, DType::C128)?, inputs[6].to_f64s()?[0]);
    let mut is_kept = vec![true; values.len()];
    for (entry, &partner) in (a.values.len()..).zip(&partners).filter(|(_, partner)| **partner != NO_ROW) {
        (is_kept[entry], is_kept[partner]) = (false, sums.as_slice::<Complex64>()?[partner].norm() >= least);
    }
    let both = Sparse { places: [&a.places[..], &b.places].concat(), values: &values, shape: a.shape.clone() };
    let mut entries: Vec<_> = (0..values.len()).filter(|&entry| is_kept[entry]).collect();
    entries.sort_by_key(|&entry| both.place(entry));
    both.pick(context, &entries).map(|sum| outputs.extend(sum))
}

/// The results are in the order of their coordinates, whatever that of the input.
fn softmax(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    let outer = sparse
        .shape
        .len()
        .checked_sub(1)
        .filter(|&outer| outer > 0)
        .ok_or_else(|| invalid_argument!("the input must have at least rank 2"))?;
    let mut entries: Vec<_> = sparse.entries().zip(inputs[1].to_f64s()?).collect();
    entries.sort_by_key(|entry| entry.0);
    let mut results = Vec::new();
    for row in entries.chunk_by(|a, b| a.0[..outer] == b.0[..outer]) {
        let peak = row.iter().fold(f64::NEG_INFINITY, |peak, entry| peak.max(entry.1));
        let weights = row.iter().map(|entry| (entry.1 - peak).exp());
        let total: f64 = weights.clone().sum();
        results.extend(weights.map(|weight| weight / total));
    }
    Tensor::from_f64s(inputs[1].dtype(), inputs[1].shape(), &results)
}
