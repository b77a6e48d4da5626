//! Matrix products.

use crate::infer::Inference;
use crate::op::Registry;
use crate::{Dim, Equation, PartialShape, Result, require};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("MatMul SparseMatMul", |c| {
        let (a, b) = (c.shape(0).with_rank(2)?, c.shape(1).with_rank(2)?);
        c.set(0, product(&a, &b, c.attr("transpose_a")?, c.attr("transpose_b")?)?)
    });
    ops.shape("BatchMatMul BatchMatMulV2 BatchMatMulV3", |c| {
        c.set(0, product(c.shape(0), c.shape(1), c.attr("adj_x")?, c.attr("adj_y")?)?)
    });
    ops.shape("Einsum", einsum);
}

fn product(a: &PartialShape, b: &PartialShape, flip_a: bool, flip_b: bool) -> Result<PartialShape> {
    let (Some(left), Some(right)) = (a.dims(), b.dims()) else { return Ok(PartialShape::unknown()) };
    require!(left.len() >= 2 && right.len() >= 2, "Shapes must be at least rank 2, but are {a} and {b}");
    let sides =
        |shape: &PartialShape, flip| if flip { [shape.dim(-1), shape.dim(-2)] } else { [shape.dim(-2), shape.dim(-1)] };
    let ([rows, depth], [other_depth, columns]) = (sides(a, flip_a), sides(b, flip_b));
    depth.merge(other_depth)?;
    let batch = |dims: &[Dim]| dims[..dims.len() - 2].iter().copied().collect::<PartialShape>();
    let batch = batch(left).broadcast(&batch(right))?;
    Ok(batch.dims().into_iter().flatten().copied().chain([rows, columns]).collect())
}

fn einsum(c: &mut Inference<'_>) -> Result<()> {
    let text: &str = c.attr("equation")?;
    let terms = text.split("->").next().unwrap_or_default().split(',');
    let rank = |(input, term): (usize, &str)| c.shape(input).rank().or((!term.contains('.')).then_some(term.len()));
    let Some(ranks) = terms.enumerate().map(rank).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let equation = Equation::resolve(text, &ranks)?;
    let size = |label: usize| {
        let axes = equation.inputs.iter().enumerate().flat_map(|(input, labels)| {
            labels.iter().enumerate().filter(move |&(_, &other)| other == label).map(move |(axis, _)| (input, axis))
        });
        let mut sizes = axes.map(|(input, axis)| c.shape(input).dim(axis as i64));
        if label < Equation::ELLIPSIS {
            sizes.try_fold(Dim::Unknown, Dim::merge)
        } else {
            sizes.try_fold(Dim::Known(1), Dim::broadcast)
        }
    };
    let shape = equation.output.iter().map(|&label| size(label)).collect::<Result<PartialShape>>()?;
    c.set(0, shape)
}
