//! Factorizations, solvers and Fourier transforms.

use crate::infer::Inference;
use crate::op::Registry;
use crate::{Dim, PartialShape, Result, require};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("Cholesky MatrixInverse MatrixSquareRoot", |c| of_square(c, &[2]));
    ops.shape("MatrixDeterminant LogMatrixDeterminant", |c| of_square(c, &[0, 0]));
    ops.shape("Lu", |c| of_square(c, &[2, 1]));
    ops.shape("SelfAdjointEigV2", |c| {
        of_square(c, &[1, 2])?;
        if c.attr("compute_v")? { Ok(()) } else { c.set(1, PartialShape::from([0])) }
    });
    ops.shape("MatrixSolve MatrixTriangularSolve MatrixSolveLs", solve);
    ops.shape("Qr", |c| {
        let Some((batch, rows, columns)) = matrices(c.shape(0))? else { return Ok(()) };
        let inner = if c.attr("full_matrices")? { rows } else { lesser(rows, columns) };
        c.set(0, batched(batch, &[rows, inner]))?;
        c.set(1, batched(batch, &[inner, columns]))
    });
    ops.shape("Svd", svd);
    ops.shape("TridiagonalSolve", |c| c.set(0, c.shape(1).clone()));
    ops.shape("TridiagonalMatMul", |c| c.set(0, c.shape(3).clone()));

    ops.shape("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", |c| c.set(0, c.shape(0).clone()));
    ops.shape("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", real_transform);
}

/// The batch, rows and columns, if the rank is known.
fn matrices(shape: &PartialShape) -> Result<Option<(&[Dim], Dim, Dim)>> {
    let Some(dims) = shape.dims() else { return Ok(None) };
    require!(dims.len() >= 2, "Shape must be at least rank 2 but is rank {}", dims.len());
    Ok(Some((&dims[..dims.len() - 2], shape.dim(-2), shape.dim(-1))))
}

fn batched(batch: &[Dim], each: &[Dim]) -> PartialShape {
    batch.iter().chain(each).copied().collect()
}

fn lesser(a: Dim, b: Dim) -> Dim {
    if a == b || a.known().and(b.known()).is_some() { a.min(b) } else { Dim::Unknown }
}

/// Each output has this many axes of the matrix's order.
fn of_square(c: &mut Inference<'_>, ranks: &[usize]) -> Result<()> {
    let Some((batch, rows, columns)) = matrices(c.shape(0))? else { return Ok(()) };
    let order = [rows.merge(columns)?; 2];
    ranks.iter().enumerate().try_for_each(|(port, &rank)| c.set(port, batched(batch, &order[..rank])))
}

fn solve(c: &mut Inference<'_>) -> Result<()> {
    let Some((matrix, right)) = matrices(c.shape(0))?.zip(matrices(c.shape(1))?) else { return Ok(()) };
    matrix.1.merge(right.1)?;
    let batch = batched(matrix.0, &[]).broadcast(&batched(right.0, &[]))?;
    c.set(0, batched(batch.dims().unwrap_or_default(), &[matrix.2, right.2]))
}

fn svd(c: &mut Inference<'_>) -> Result<()> {
    let Some((batch, rows, columns)) = matrices(c.shape(0))? else { return Ok(()) };
    let (vectors, full, rank): (bool, bool, _) =
        (c.attr("compute_uv")?, c.attr("full_matrices")?, lesser(rows, columns));
    let basis = |side| if vectors { batched(batch, &[side, if full { side } else { rank }]) } else { [0].into() };
    c.set(0, batched(batch, &[rank]))?;
    c.set(1, basis(rows))?;
    c.set(2, basis(columns))
}

fn real_transform(c: &mut Inference<'_>) -> Result<()> {
    let (op, Some(dims)) = (c.node.op(), c.shape(0).dims()) else { return Ok(()) };
    let axes = if op.ends_with("3D") { 3 } else { 1 + usize::from(op.ends_with("2D")) };
    require!(dims.len() >= axes, "Shape must be at least rank {axes} but is rank {}", dims.len());
    let mut lengths = c.input(1).as_shape().with_rank(axes)?.dims().unwrap_or_default().to_vec();
    if op.starts_with('R') {
        let half = |len: i64| Dim::Known(if len > 0 { len / 2 + 1 } else { 0 });
        lengths[axes - 1] = lengths[axes - 1].known().map_or(Dim::Unknown, half);
    }
    c.set(0, batched(&dims[..dims.len() - axes], &lengths))
}
