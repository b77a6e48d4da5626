//! Products and solutions with tridiagonal matrices. They compute in double precision.

use num_complex::ComplexFloat;

use crate::support::*;
use crate::wide::{Wide, computing_in};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("TridiagonalMatMul", |site| in_double(site, multiply::<f64>, multiply::<Complex64>));
    kernels.add("TridiagonalSolve", |site| in_double(site, solve::<f64>, solve::<Complex64>));
}

fn in_double(site: &Site<'_>, real: fn(&Site<'_>) -> Made, complex: fn(&Site<'_>) -> Made) -> Made {
    match site.attr::<DType>("T")? {
        dtype if dtype.is_complex() => computing_in(site, dtype, DType::C128, complex(site)),
        dtype => computing_in(site, dtype, DType::F64, real(site)),
    }
}

/// The rows and columns of a right side whose matrices are each given as `bands` rows.
fn check(diagonals: &[Tensor], bands: usize, right: &Tensor) -> Result<[usize; 2]> {
    require_min_rank(right, 2, "the right side")?;
    let (batch, sides) = right.shape().split_at(right.rank() - 2);
    diagonals
        .iter()
        .try_for_each(|diagonal| require_shape(diagonal, &joined(&[batch, &[bands, sides[0]]]), "the diagonals"))?;
    Ok([sides[0], sides[1]])
}

fn multiply<T: Wide>(_: &Site<'_>) -> Made {
    kernel(|context, inputs| {
        let [rows, columns] = check(&inputs[..3], 1, &inputs[3])?;
        let (above, main, below) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<T>()?, inputs[2].as_slice::<T>()?);
        let (right, mut out) = (inputs[3].as_slice::<T>()?, context.zeros(T::DTYPE, inputs[3].shape())?);
        for_each_part(context, out.as_mut_slice::<T>()?, columns, 3 * columns, &|first, out| {
            for (row, out) in (first..).zip(out.chunks_exact_mut(columns)) {
                let neighbours =
                    [(row % rows > 0).then(|| (below, row - 1)), ((row + 1) % rows > 0).then_some((above, row + 1))];
                for (band, source) in neighbours.into_iter().flatten().chain([(main, row)]) {
                    out.iter_mut()
                        .zip(&right[source * columns..])
                        .for_each(|(sum, &x)| *sum = sum.plus(band[row].times(x)));
                }
            }
        });
        Ok(out)
    })
}

fn solve<T: Wide + ComplexFloat<Real = f64> + From<f64>>(site: &Site<'_>) -> Made {
    let (pivots, perturbs): (bool, bool) = (site.attr("partial_pivoting")?, site.attr("perturb_singular")?);
    require!(pivots || !perturbs, "perturb_singular needs partial_pivoting");
    let precision =
        if matches!(site.attr("T")?, DType::F64 | DType::C128) { f64::EPSILON } else { f32::EPSILON.into() };
    kernel(move |context, inputs| {
        let [rows, columns] = check(&inputs[..1], 3, &inputs[1])?;
        let (mut out, size) = (context.writable(take(&mut inputs[1]))?, rows * columns);
        let diagonals = inputs[0].as_slice::<T>()?;
        for_each_part(context, out.as_mut_slice::<T>()?, size, 8 * size, &|first, out| {
            for (index, x) in (first..).zip(out.chunks_exact_mut(size)) {
                let bands = &diagonals[3 * rows * index..][..3 * rows];
                let least = if perturbs {
                    precision * bands.iter().map(|x| x.abs()).fold(f64::MIN_POSITIVE, f64::max)
                } else {
                    0.0
                };
                if eliminate(bands, pivots, least, x).is_none() {
                    x.fill(f64::NAN.into());
                }
            }
        });
        Ok(out)
    })
}

/// Gaussian elimination of the right sides `x`. A pivot is raised to `least`; none is returned if one is zero.
fn eliminate<T: ComplexFloat<Real = f64> + From<f64>>(
    bands: &[T],
    pivots: bool,
    least: f64,
    x: &mut [T],
) -> Option<()> {
    let (rows, zero) = (bands.len() / 3, T::zero());
    let columns = x.len() / rows;
    // Each row of the upper factor, from its diagonal on.
    let mut upper = vec![[bands[rows], bands[0], zero]; rows];
    for row in 0..rows {
        let last = row + 1 == rows;
        let mut next =
            if last { [zero; 3] } else { [bands[2 * rows + row + 1], bands[rows + row + 1], bands[row + 1]] };
        let (own, rest) = x[row * columns..].split_at_mut(columns);
        if pivots && next[0].abs() > upper[row][0].abs() {
            std::mem::swap(&mut next, &mut upper[row]);
            own.swap_with_slice(&mut rest[..columns]);
        }
        if upper[row][0].abs() < least {
            upper[row][0] = least.into();
        }
        let factor = next[0] / Some(upper[row][0]).filter(|pivot| !pivot.is_zero())?;
        if !last {
            upper[row + 1] = [next[1] - factor * upper[row][1], next[2] - factor * upper[row][2], zero];
            rest.iter_mut().zip(own).for_each(|(below, own)| *below = *below - factor * *own);
        }
    }
    for at in (0..x.len()).rev() {
        let [pivot, second, third] = upper[at / columns];
        let term = |factor: T, ahead: usize| x.get(at + ahead * columns).map_or(zero, |&known| factor * known);
        x[at] = (x[at] - term(second, 1) - term(third, 2)) / pivot;
    }
    Some(())
}
