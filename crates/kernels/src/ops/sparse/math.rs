//! Arithmetic on sparse tensors.

use super::Sparse;
use crate::ops::array::gather::gather_nd;
use crate::ops::array::scatter::scatter_nd;
use crate::ops::math::binary::combine;
use crate::ops::math::cast::cast;
use crate::ops::math::reduce::{reduced_axes, reduced_shape};
use crate::ops::math::segment::identity;
use crate::ops::math::unary::Map;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SparseReduceSum SparseReduceMax", reduce);
    kernels.add("SparseTensorDenseMatMul", matmul);
    kernels.add("SparseTensorDenseAdd", |_| {
        kernel(|context, inputs| {
            require_shape(&inputs[3], &Sparse::new(&inputs[0], &inputs[1], &inputs[2])?.shape, "b")?;
            let mut out = context.writable(take(&mut inputs[3]))?;
            scatter_nd(context, &mut out, &inputs[0], &inputs[1], Update::Add, false)?;
            Ok(out)
        })
    });
    kernels.add("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv", with_dense);
    kernels.add("SparseAdd", |_| kernel_with_outputs(add));
    kernels.add("SparseSoftmax", |_| kernel(softmax));
}

fn reduce(site: &Site<'_>) -> Made {
    let (update, keep_dims) = (Update::named(site.node.op()), site.attr("keep_dims")?);
    kernel(move |context, inputs| {
        let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        let reduced = reduced_axes(&inputs[3], sparse.shape.len())?;
        let mut out = context.zeros(inputs[1].dtype(), &reduced_shape(&sparse.shape, &reduced, keep_dims))?;
        let flat = sparse.flat_indices(|axis| !reduced[axis]);
        // The zeros that a sparse tensor leaves out take no part.
        let starts = filled(context, &[flat.len()], &identity(inputs[1].dtype(), update)?)?;
        update_rows(&mut out, &flat, 1, &starts, Update::Assign)?;
        update_rows(&mut out, &flat, 1, &inputs[1], update)?;
        Ok(out)
    })
}

fn matmul(site: &Site<'_>) -> Made {
    let adjoint_a: bool = site.attr("adjoint_a")?;
    let adjoint_b: bool = site.attr("adjoint_b")?;
    let made = kernel(move |context, inputs| {
        require_shape(&inputs[2], &[2], "a_shape")?;
        require_rank(&inputs[3], 2, "b")?;
        if adjoint_b {
            inputs[3] = transposed(context, &inputs[3], &[1, 0])?;
        }
        for (input, is_adjoint) in [(1, adjoint_a), (3, adjoint_b)] {
            if is_adjoint && inputs[input].dtype().is_complex() {
                inputs[input] = Map::named("Conj", inputs[input].dtype())?.apply_to_copy(context, &inputs[input])?;
            }
        }
        let a = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
        let b = &inputs[3];
        let [row, depth] = if adjoint_a { [1, 0] } else { [0, 1] };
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
    let a = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    let b = Sparse::new(&inputs[3], &inputs[4], &inputs[5])?;
    require!(a.shape == b.shape, "the shapes must match, but are {:?} and {:?}", a.shape, b.shape);
    require_rank(&inputs[6], 0, "thresh")?;
    let mut values = concatenate(context, &[inputs[1].clone(), inputs[4].clone()], 0)?;
    let mut in_a = hashbrown::HashMap::new();
    in_a.try_reserve(a.values.len()).unwrap_or_else(|_| refuse::<(&[usize], usize)>(a.values.len()));
    in_a.extend(a.entries().zip(0..));
    let partners: Vec<usize> = b.entries().map(|place| *in_a.get(place).unwrap_or(&NO_ROW)).collect_fallibly();
    update_rows(&mut values, &partners, 1, b.values, Update::Add)?;

    let (sums, least) = (cast(context, &values, DType::C128)?, inputs[6].to_f64s()?[0]);
    let mut is_kept = fallible_vec(true, values.len());
    for (entry, &partner) in (a.values.len()..).zip(&partners).filter(|(_, partner)| **partner != NO_ROW) {
        is_kept[entry] = false;
        is_kept[partner] = sums.as_slice::<Complex64>()?[partner].norm() >= least;
    }
    let both = Sparse {
        places: a.places.iter().chain(&b.places).copied().collect_fallibly(),
        values: &values,
        shape: a.shape.clone(),
    };
    let mut entries: Vec<_> = (0..values.len()).filter(|&entry| is_kept[entry]).collect_fallibly();
    entries.sort_unstable_by_key(|&entry| (both.place(entry), entry));
    outputs.extend(both.pick(context, &entries)?);
    Ok(())
}

/// The results are in the order of their coordinates, whatever that of the input.
fn softmax(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let sparse = Sparse::new(&inputs[0], &inputs[1], &inputs[2])?;
    require!(sparse.shape.len() >= 2, "the input must have at least rank 2");
    let outer = sparse.shape.len() - 1;
    let mut entries: Vec<_> = sparse
        .entries()
        .zip(inputs[1].to_f64s()?)
        .zip(0usize..)
        .map(|((place, value), at)| (place, value, at))
        .collect_fallibly();
    entries.sort_unstable_by_key(|&(place, _, at)| (place, at));
    let mut results = Vec::new();
    for row in entries.chunk_by(|a, b| a.0[..outer] == b.0[..outer]) {
        let peak = row.iter().fold(f64::NEG_INFINITY, |peak, entry| peak.max(entry.1));
        let weights = row.iter().map(|entry| (entry.1 - peak).exp());
        let total: f64 = weights.clone().sum();
        results.extend_fallibly(weights.map(|weight| weight / total));
    }
    Tensor::from_f64s(inputs[1].dtype(), inputs[1].shape(), &results)
}
