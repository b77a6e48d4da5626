//! Fourier transforms, and the factorizations that JAX leaves to LAPACK.

use tfgraph_graph_ir::{Attrs, DType, Output, Result, error, require};

use super::control::Captures;
use super::custom::Lower;
use super::elementwise::{convert, magnitude, real_type};
use super::layout::positions;
use super::slices::{Span, sliced_along};
use super::{Frame, Values, operands, require_rank};
use crate::build::{Builder, Size, Value};
use crate::module::Operation;

/// The attribute that holds a custom call's settings.
pub(super) const SETTINGS: &str = "mhlo.backend_config";

pub(super) fn fft(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    const OPS: [[&str; 3]; 4] = [
        ["FFT", "FFT2D", "FFT3D"],
        ["IFFT", "IFFT2D", "IFFT3D"],
        ["RFFT", "RFFT2D", "RFFT3D"],
        ["IRFFT", "IRFFT2D", "IRFFT3D"],
    ];
    let [x] = operands(inputs)?;
    let lengths = Size::list(&operation.ints("fft_length")?);
    require!((1..=x.rank().min(3)).contains(&lengths.len()), "it must transform 1 to 3 of its operand's axes");
    let op = OPS[operation.axis("fft_type", OPS.len())?][lengths.len() - 1];

    let (dtype, last) = (operation.dtype()?, lengths[lengths.len() - 1]);
    let mut shape = x.shape.clone();
    let tensor = if dtype == x.dtype {
        b.op(op, &[b.tensor(x)])
    } else {
        shape[x.rank() - 1] = if dtype.is_complex() { b.divide(last, 2.into()).plus(1) } else { last };
        let attrs = Attrs::default().with(if dtype.is_complex() { "Tcomplex" } else { "Treal" }, dtype);
        b.op_with(op, &[b.tensor(x), b.vector(&lengths)], attrs)
    };
    Ok(b.value(tensor, &shape))
}

fn matrices(inputs: &[Value]) -> Result<&Value> {
    let [a] = operands(inputs)?;
    require!(a.rank() >= 2, "its operand must be a matrix or a batch of them");
    Ok(a)
}

fn transposed(a: &Value) -> Value {
    let mut order = Vec::from_iter(0..a.rank());
    order.swap(a.rank() - 2, a.rank() - 1);
    a.with_axes(&order)
}

fn conjugated(b: &Builder<'_>, a: &Value) -> Value {
    if a.dtype.is_complex() { b.map(a, |a| b.op("Conj", &[a])) } else { a.clone() }
}

fn factor(b: &Builder<'_>, a: &Value, is_lower: bool) -> Value {
    let oriented = |a: &Value| if is_lower { a.clone() } else { transposed(a) };
    oriented(&b.value(b.op("Cholesky", &[b.tensor(&oriented(a))]), &a.shape))
}

pub(super) fn cholesky(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    Ok(factor(b, matrices(inputs)?, operation.int("lower")? != 0))
}

/// Solves `op(a) x = y` or `x op(a) = y`.
struct Triangular {
    is_left: bool,
    is_lower: bool,
    has_unit_diagonal: bool,
    transposes: bool,
    conjugates: bool,
}

impl Triangular {
    fn solve(&self, b: &Builder<'_>, inputs: &[Value]) -> Result<Value> {
        let mut a = matrices(inputs)?.clone();
        let [_, y] = operands(inputs)?;
        require_rank(y, a.rank())?;
        if self.conjugates {
            a = conjugated(b, &a);
        }
        // `x a = y` is `a' x' = y'`.
        let flips = self.transposes == self.is_left;
        let mut matrix = b.tensor(&if flips { transposed(&a) } else { a.clone() });
        if self.has_unit_diagonal {
            let ones = b.splat(b.number(a.dtype, 1.0), &a.shape[..a.rank() - 1]);
            matrix = b.op("MatrixSetDiag", &[matrix, b.tensor(&ones)]);
        }

        let oriented = |y: &Value| if self.is_left { y.clone() } else { transposed(y) };
        let y = oriented(y);
        let attrs = Attrs::default().with("lower", self.is_lower != flips);
        Ok(oriented(&b.value(b.op_with("MatrixTriangularSolve", &[matrix, b.tensor(&y)], attrs), &y.shape)))
    }
}

pub(super) fn triangular_solve(b: &Builder<'_>, operation: &Operation, inputs: &[Value]) -> Result<Value> {
    const TRANSPOSE: i64 = 2;
    const ADJOINT: i64 = 3;
    let form = operation.int("transpose_a")?;
    let system = Triangular {
        is_left: operation.int("left_side")? != 0,
        is_lower: operation.int("lower")? != 0,
        has_unit_diagonal: operation.int("unit_diagonal")? != 0,
        transposes: form == TRANSPOSE || form == ADJOINT,
        conjugates: form == ADJOINT,
    };
    system.solve(b, inputs)
}

/// For a target such as `lapack_sgetrf_ffi`, whose first letter after the prefix is the dtype.
pub(super) fn lapack(target: &str) -> Option<Lower> {
    Some(match target.strip_prefix("lapack_")?.strip_suffix("_ffi")?.get(1..)? {
        "potrf" => |frame, operation, inputs| {
            let a = matrices(inputs)?;
            Ok(vec![factor(frame.b, a, is_set(operation, "uplo", b'L')?), success(frame.b, a)])
        },
        "trsm" => trsm,
        "syevd" | "heevd" => eigenvectors,
        "gesdd" | "gesvd" => singular_values,
        "getrf" => lower_upper,
        _ => return None,
    })
}

/// LAPACK's settings are letters.
fn is_set(operation: &Operation, key: &str, letter: u8) -> Result<bool> {
    Ok(operation.setting(SETTINGS, key)? == i64::from(letter))
}

/// LAPACK's status for each matrix. TensorFlow's ops give NaN for one that fails.
fn success(b: &Builder<'_>, a: &Value) -> Value {
    b.splat(b.constant(0), &a.shape[..a.rank() - 2])
}

fn trsm(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let system = Triangular {
        is_left: is_set(operation, "side", b'L')?,
        is_lower: is_set(operation, "uplo", b'L')?,
        has_unit_diagonal: is_set(operation, "diag", b'U')?,
        transposes: !is_set(operation, "trans_x", b'N')?,
        conjugates: is_set(operation, "trans_x", b'C')?,
    };
    let solution = system.solve(frame.b, inputs)?;
    // Older versions pass a factor; sizes, which may follow too, are integers.
    match inputs.get(2).filter(|scale| scale.dtype == solution.dtype) {
        Some(scale) => Ok(vec![frame.b.binary("Mul", &solution, scale)?]),
        None => Ok(vec![solution]),
    }
}

fn eigenvectors(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (b, a) = (frame.b, matrices(inputs)?);
    let lower = if is_set(operation, "uplo", b'L')? { a.clone() } else { conjugated(b, &transposed(a)) };
    let id = b.node("SelfAdjointEigV2", &[b.tensor(&lower)], Attrs::default());
    let values = convert(b, &b.value(id.output(0), &a.shape[..a.rank() - 1]), real_type(a.dtype));
    Ok(vec![b.value(id.output(1), &a.shape), values, success(b, a)])
}

fn singular_values(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (b, a) = (frame.b, matrices(inputs)?);
    let (batch, &[rows, columns]) = a.shape.split_last_chunk().ok_or_else(|| error!(Internal, "no matrix"))?;
    let shape = |last: &[Size]| [batch, last].concat();
    let count = b.least(rows, columns);
    let has_vectors = !is_set(operation, "mode", b'N')?;
    let is_full = is_set(operation, "mode", b'A')?;

    let attrs = Attrs::default().with("compute_uv", has_vectors).with("full_matrices", is_full);
    let id = b.node("Svd", &[b.tensor(a)], attrs);
    let values = convert(b, &b.value(id.output(0), &shape(&[count])), real_type(a.dtype));
    let vectors = |port: usize, size: Size| -> Result<Value> {
        if has_vectors {
            return Ok(b.value(id.output(port), &shape(&[size, if is_full { size } else { count }])));
        }
        // Nothing reads them.
        let declared = operation.result(port + 1)?.1.iter().map(|size| size.map_or(Size::ZERO, Size::from));
        let unread = b.splat(b.number(a.dtype, 0.0), &declared.collect::<Vec<_>>());
        require_rank(&unread, a.rank())?;
        Ok(if port == 2 { transposed(&unread) } else { unread })
    };
    let right = conjugated(b, &transposed(&vectors(2, columns)?));
    Ok(vec![a.clone(), values, vectors(1, rows)?, right, success(b, a)])
}

/// Gaussian elimination as a loop, since TensorFlow's `Lu` refuses singular and oblong matrices.
fn lower_upper(frame: &mut Frame<'_>, operation: &Operation, inputs: &[Value]) -> Values {
    let (b, a) = (frame.b, matrices(inputs)?);
    let (batch, &[rows, columns]) = a.shape.split_last_chunk().ok_or_else(|| error!(Internal, "no matrix"))?;
    let (count, steps) = (b.product(batch), b.least(rows, columns));
    let carried =
        [b.splat(b.constant(0), &[]), b.reshaped(a, &[count, rows, columns])?, b.splat(b.constant(0), &[count, steps])];

    let results = Captures::new(frame, operation, &[], &carried).repeat(
        &carried,
        |inner, state| {
            let b = inner.frame.b;
            Ok(vec![b.map(&state[0], |step| b.op("Less", &[step, b.scalar(state[2].shape[1])]))])
        },
        |inner, state| eliminate(inner.frame.b, state[0].tensor, &state[1], &state[2]),
    )?;
    Ok(vec![b.reshaped(&results[1], &a.shape)?, b.reshaped(&results[2], &[batch, &[steps]].concat())?, success(b, a)])
}

/// One step: brings the largest element of a column to the diagonal, and clears the column below it.
fn eliminate(b: &Builder<'_>, step: Output, a: &Value, pivots: &Value) -> Values {
    let shape = &a.shape;
    let at_step = |x: &Value, axis| sliced_along(b, x, axis, Span::new(b.size(step), Size::ONE));
    let everywhere = |x: &Value| x.spread(&[0, 1, 2], shape);
    let compared = |op, shape: &[Size], axis| b.map(&positions(b, shape, axis), |position| b.op(op, &[position, step]));
    let select =
        |condition: &Value, yes: &Value, no: &Value| b.zip([condition, yes, no], |inputs| b.op("SelectV2", &inputs));

    let column = b.map(&at_step(a, 2).with_axes(&[0, 1]), |column| magnitude(b, column));
    let excluded = b.splat(b.number(column.dtype, -1.0), &[]);
    let candidates = select(&compared("GreaterEqual", &shape[..2], 1), &column, &excluded)?;
    let attrs = Attrs::default().with("output_type", DType::I32);
    let best = b.op_with("ArgMax", &[b.tensor(&candidates), b.constant(1)], attrs);

    let order = b.zip([&positions(b, &shape[..2], 1), &b.placed(best, &shape[..2], &[0])], |[row, best]| {
        b.select(b.op("Equal", &[row, step]), best, b.select(b.op("Equal", &[row, best]), step, row))
    })?;
    let inputs = [b.tensor(a), b.tensor(&order), b.constant(1)];
    let a = b.value(b.op_with("GatherV2", &inputs, Attrs::default().with("batch_dims", 1)), shape);

    let (column, row) = (at_step(&a, 2), at_step(&a, 1));
    let factors = b.zip([&everywhere(&column)?, &everywhere(&at_step(&row, 2))?], |[column, pivot]| {
        b.op("RealDiv", &[column, b.select(b.with_number("Equal", pivot, 0.0), b.number(a.dtype, 1.0), pivot)])
    })?;
    let cleared = b.binary("Sub", &a, &b.binary("Mul", &factors, &everywhere(&row)?)?)?;
    let below = select(&compared("Greater", shape, 2), &cleared, &select(&compared("Equal", shape, 2), &factors, &a)?)?;

    // LAPACK counts rows from 1.
    let pivot = b.placed(b.with_number("AddV2", best, 1.0), &pivots.shape, &[0]);
    Ok(vec![
        b.splat(b.with_number("AddV2", step, 1.0), &[]),
        select(&compared("Greater", shape, 1), &below, &a)?,
        select(&compared("Equal", &pivots.shape, 1), &pivot, pivots)?,
    ])
}
