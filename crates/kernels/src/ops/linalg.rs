//! Factorizations and solvers, for each matrix of a batch. They compute in double precision.

use std::sync::OnceLock;

use tfgraph_numerics::{Failure, Field, Operand, Problem};

use crate::ops::math::cast::cast;
use crate::support::*;
use crate::wide::{Wide, convert};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Eig", eigen);
    kernels.add("Cholesky", |_| solver(Problem::Cholesky));
    kernels.add("MatrixInverse", |site| solver(Problem::Inverse { adjoint: site.attr("adjoint")? }));
    kernels.add("MatrixDeterminant", |_| solver(Problem::Determinant));
    kernels.add("LogMatrixDeterminant", |_| solver(Problem::LogDeterminant));
    kernels.add("MatrixSolve", |site| solver(Problem::Solve { adjoint: site.attr("adjoint")? }));
    kernels.add("MatrixTriangularSolve", |site| {
        solver(Problem::SolveTriangular { lower: site.attr("lower")?, adjoint: site.attr("adjoint")? })
    });
    kernels.add("MatrixSolveLs", least_squares);
    kernels.add("Lu", lu);
    kernels.add("MatrixSquareRoot", |_| solver(Problem::SquareRoot));
    kernels.add("Qr", |site| solver(Problem::Qr { full: site.attr("full_matrices")? }));
    kernels.add("Svd", |site| {
        solver(Problem::Svd { vectors: site.attr("compute_uv")?, full: site.attr("full_matrices")? })
    });
    kernels.add("SelfAdjointEigV2", |site| solver(Problem::SelfAdjointEigen { vectors: site.attr("compute_v")? }));
}

fn solver(problem: Problem) -> Made {
    kernel_with_outputs(move |context, inputs, outputs| {
        solve(context, problem, inputs)?
            .into_iter()
            .try_for_each(|result| convert(context, result, inputs[0].dtype()).map(|result| outputs.push(result)))
    })
}

fn least_squares(site: &Site<'_>) -> Made {
    let fast: bool = site.attr("fast")?;
    let dtype: DType = site.attr("T")?;
    let precision = if matches!(dtype, DType::F64 | DType::C128) { f64::EPSILON } else { f32::EPSILON.into() };
    kernel(move |context, inputs| {
        let penalty: f64 = scalar(&inputs[2], "l2_regularizer")?;
        require!(penalty >= 0.0, "l2_regularizer must not be negative, but is {penalty}");
        let problem = if fast { Problem::NormalEquations { penalty } } else { Problem::LeastSquares { precision } };
        convert(context, solve(context, problem, &inputs[..2])?.swap_remove(0), dtype)
    })
}

fn lu(site: &Site<'_>) -> Made {
    let index_dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut results = solve(context, Problem::Lu, inputs)?;
        outputs.push(convert(context, take(&mut results[0]), inputs[0].dtype())?);
        outputs.push(convert(context, take(&mut results[1]), index_dtype)?);
        Ok(())
    })
}

/// The shape of each result for one matrix; `sides` is the number of right sides.
fn result_shapes(problem: Problem, [rows, columns]: [usize; 2], sides: usize) -> Result<Vec<Vec<usize>>> {
    let width = |full: bool, side: usize| if full { side } else { rows.min(columns) };
    Ok(match problem {
        Problem::NormalEquations { .. } | Problem::LeastSquares { .. } => vec![vec![columns, sides]],
        Problem::Qr { full } => vec![vec![rows, width(full, rows)], vec![width(full, rows), columns]],
        Problem::Svd { vectors: true, full } => {
            vec![vec![rows.min(columns)], vec![rows, width(full, rows)], vec![columns, width(full, columns)]]
        }
        Problem::Svd { .. } => vec![vec![rows.min(columns)]],
        _ if rows != columns => {
            return Err(invalid_argument!("Input matrix must be square, but is {rows} by {columns}"));
        }
        Problem::Cholesky | Problem::Inverse { .. } | Problem::SquareRoot => vec![vec![rows, rows]],
        Problem::Determinant => vec![vec![]],
        Problem::LogDeterminant => vec![vec![], vec![]],
        Problem::Solve { .. } | Problem::SolveTriangular { .. } => vec![vec![rows, sides]],
        Problem::Lu => vec![vec![rows, rows], vec![rows]],
        Problem::SelfAdjointEigen { vectors: true } => vec![vec![rows], vec![rows, rows]],
        Problem::SelfAdjointEigen { .. } => vec![vec![rows]],
    })
}

/// The results, in double precision, for a batch of matrices and perhaps of right sides.
fn solve(context: &Context<'_>, problem: Problem, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    inputs.iter().try_for_each(|input| require_min_rank(input, 2, "a matrix"))?;
    let split = |tensor: &Tensor| {
        let (batch, matrix) = tensor.shape().split_at(tensor.rank() - 2);
        (Shape::from_slice(batch), [matrix[0], matrix[1]])
    };
    let (mut batch, matrix) = split(&inputs[0]);
    let (other_batch, sides) = inputs.get(1).map_or((batch.clone(), [matrix[0], 0]), split);
    let broadcasts = matches!(problem, Problem::SolveTriangular { .. });
    let fits = sides[0] == matrix[0] && (broadcasts || batch == other_batch);
    require!(fits, "the right side {} does not fit the matrix {}", inputs[1].describe(), inputs[0].describe());
    batch = broadcast_shapes(&batch, &other_batch)?;

    let dtype = if inputs[0].dtype().is_complex() { DType::C128 } else { DType::F64 };
    let operand = |index: usize, shape: &[usize]| match inputs.get(index) {
        Some(input) => broadcast_to(context, &convert(context, input.clone(), dtype)?, &joined(&[&batch, shape])),
        None => context.allocate(dtype, &[0]),
    };
    let a = operand(0, &matrix)?;
    let b = operand(1, &sides)?;
    let shapes = result_shapes(problem, matrix, sides[1])?;
    let lengths = shapes.iter().map(|shape| element_count(shape)).collect::<Result<Vec<_>>>()?;
    let mut all =
        context.zeros(dtype, &[element_count(&batch)?, lengths.iter().fold(0, |sum, &len| len.saturating_add(sum))])?;
    match dtype {
        DType::F64 => solve_each::<f64>(context, problem, (&a, matrix), (&b, sides), &mut all)?,
        _ => solve_each::<Complex64>(context, problem, (&a, matrix), (&b, sides), &mut all)?,
    }
    let (mut results, mut start) = (Vec::new(), 0);
    for (shape, len) in shapes.iter().zip(lengths) {
        results.push(read_view(
            context,
            &all,
            &View::of(all.shape()).narrowed(1, start, len),
            &joined(&[&batch, shape]),
        )?);
        start += len;
    }
    // Vectors that were not asked for are left empty.
    let count = match problem {
        Problem::Svd { .. } => 3,
        Problem::SelfAdjointEigen { .. } => 2,
        _ => results.len(),
    };
    results.resize(count, context.allocate(dtype, &[0])?);
    Ok(results)
}

fn solve_each<T: Wide + Field + num_traits::One>(
    context: &Context<'_>,
    problem: Problem,
    (a, matrix): (&Tensor, [usize; 2]),
    (b, sides): (&Tensor, [usize; 2]),
    results: &mut Tensor,
) -> Result<()> {
    let (width, failure) = (results.shape()[1], OnceLock::new());
    if a.is_empty() {
        // An empty matrix has a determinant of one, and any square factor of it is the identity.
        let step = match problem {
            Problem::Determinant | Problem::LogDeterminant => width,
            Problem::Qr { .. } | Problem::Svd { .. } => matrix[0].max(matrix[1]) + 1,
            _ => return Ok(()),
        };
        let rows = results.as_mut_slice::<T>()?.chunks_exact_mut(width.max(1));
        rows.flat_map(|row| row.iter_mut().step_by(step)).for_each(|value| *value = T::one());
        return Ok(());
    }
    let operands = [(a.as_slice::<T>()?, matrix), (b.as_slice()?, sides)];
    let work = 500 + (product(&matrix) + product(&sides)).saturating_mul(matrix[1]);
    for_each_part(context, results.as_mut_slice::<T>()?, width, work, &|first, results| {
        // The library's complex division scales its operands to the edge of the range.
        let _exact = crate::FlushDenormals::suspended();
        for (index, results) in (first..).zip(results.chunks_exact_mut(width)) {
            let [a, b] = operands
                .map(|(all, shape)| Operand { values: &all[index * product(&shape)..][..product(&shape)], shape });
            if let Err(cause) = T::solve(problem, a, b, results) {
                failure.get_or_init(|| (index, cause));
            }
        }
    });
    match failure.get() {
        None => Ok(()),
        Some((index, Failure::Singular)) => {
            Err(invalid_argument!("Input is not invertible: matrix {index} has not full rank"))
        }
        Some((index, Failure::Diverged)) => {
            Err(invalid_argument!("the decomposition of matrix {index} does not converge"))
        }
    }
}

fn eigen(site: &Site<'_>) -> Made {
    let gives_vectors: bool = site.attr("compute_v")?;
    let dtype: DType = site.attr("Tout")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let shape = inputs[0].shape();
        let size = shape.last().copied().filter(|&size| shape.ends_with(&[size, size]));
        let size = size
            .ok_or_else(|| invalid_argument!("the input must hold square matrices, but is {}", inputs[0].describe()))?;
        let matrices = cast(context, &inputs[0], DType::C128)?;
        let mut values = context.allocate(DType::C128, &shape[..shape.len() - 1])?;
        let mut vectors = context.allocate(DType::C128, shape)?;

        let area = (size * size).max(1);
        make_sure_of(8 * area * size_of::<Complex64>())?;
        let results = values.as_mut_slice()?.chunks_mut(size.max(1)).zip(vectors.as_mut_slice()?.chunks_mut(area));
        for (matrix, (values, vectors)) in matrices.as_slice()?.chunks(area).zip(results) {
            tfgraph_numerics::eigen(matrix, values, vectors)
                .ok_or_else(|| invalid_argument!("the eigenvalues do not converge"))?;
        }
        outputs.push(cast(context, &values, dtype)?);
        outputs.push(if gives_vectors { cast(context, &vectors, dtype)? } else { Tensor::zeros(dtype, &[])? });
        Ok(())
    })
}
