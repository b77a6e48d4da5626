//! Elementwise arithmetic, reductions and products.

use std::f64::consts::FRAC_2_SQRT_PI;

use tfgraph_cc_ops::options::{BatchMatMulV2, Cumprod, Cumsum, MatMul};
use tfgraph_graph_ir::{DType, Output, Result, error};

use super::{Backward, Grads, Registry, each, first};

pub(super) fn register(ops: &mut Registry) {
    ops.stop(
        "Floor Ceil Round Rint FloorDiv TruncateDiv Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd \
         LogicalOr LogicalNot IsNan IsInf IsFinite ArgMax ArgMin All Any Range LinSpace RandomUniform \
         RandomStandardNormal TruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2",
    );
    unary(ops);
    binary(ops);
    ops.add("AddN", |g| each(vec![g.dy(); g.inputs.len()]));
    ops.add("Cast", |g| {
        let (from, to) = (g.attr::<DType>("SrcT")?, g.attr::<DType>("DstT")?);
        let is_smooth = [from, to].into_iter().all(|dtype| dtype.is_float() || dtype.is_complex());
        Ok(vec![is_smooth.then(|| g.cast(g.dy(), from))])
    });
    ops.add("Select", |g| {
        let zeros = g.zeros_like(g.dy());
        Ok(vec![None, Some(g.select(g.x(0), g.dy(), zeros)), Some(g.select(g.x(0), zeros, g.dy()))])
    });
    ops.add("SelectV2", |g| {
        let [taken, other] = [g.select_v2(g.x(0), g.dy(), 0), g.select_v2(g.x(0), 0, g.dy())];
        Ok(vec![None, Some(sum_to(g, taken, g.x(1))), Some(sum_to(g, other, g.x(2)))])
    });
    ops.add("ClipByValue", |g| {
        let (below, above) = (g.less(g.x(0), g.x(1)), g.greater(g.x(0), g.x(2)));
        let bound = |is_outside, slot| sum_to(g, g.select_v2(is_outside, g.dy(), 0), g.x(slot));
        each([g.select_v2(g.logical_or(below, above), 0, g.dy()), bound(below, 1), bound(above, 2)])
    });

    ops.add("Sum", |g| first(spread(g, g.dy(), "dx").0));
    ops.add("Mean", |g| {
        let (spread, copies) = spread(g, g.dy(), "spread");
        first(g.real_div(spread, g.cast(g.prod(copies, 0), g.dtype_of(spread))))
    });
    ops.add("Max Min", |g| {
        let is_extreme = g.cast(g.equal(g.x(0), spread(g, g.y(), "extreme").0), g.dtype_of(g.x(0)));
        let ties = g.reshape(g.sum(is_extreme, g.x(1)), g.shape(g.dy()));
        first(g.mul(is_extreme, spread(g, g.real_div(g.dy(), ties), "share").0))
    });
    ops.add("Prod", product);
    ops.add("Cumsum", |g| {
        let options = Cumsum::default().exclusive(g.attr("exclusive")?).reverse(!g.attr::<bool>("reverse")?);
        first(g.cumsum_with(g.dy(), g.x(1), options))
    });
    ops.add("SegmentSum", |g| first(g.gather_v2(g.dy(), g.x(1), 0)));
    ops.add("UnsortedSegmentSum", |g| {
        // A negative id drops its row, so it reads a row of zeros put before the others.
        let padded = g.concat_v2([g.zeros_like(g.gather_v2(g.dy(), [0], 0)), g.dy()], 0);
        first(g.gather_v2(padded, g.maximum(g.add_v2(g.x(1), 1), 0), 0))
    });

    ops.add("MatMul", |g| {
        let flags = [g.attr("transpose_a")?, g.attr("transpose_b")?];
        let multiply = |a, b, [first, second]: [bool; 2]| {
            g.mat_mul_with(a, b, MatMul::default().transpose_a(first).transpose_b(second))
        };
        each(matrix_product(g.conjugate(g.x(0)), g.conjugate(g.x(1)), g.dy(), flags, multiply))
    });
    ops.add("BatchMatMul BatchMatMulV2 BatchMatMulV3", |g| {
        let multiply = |a, b, [first, second]: [bool; 2]| {
            g.batch_mat_mul_v2_with(a, b, BatchMatMulV2::default().adj_x(first).adj_y(second))
        };
        let [da, db] = matrix_product(g.x(0), g.x(1), g.dy(), [g.attr("adj_x")?, g.attr("adj_y")?], multiply);
        each([sum_to(g, da, g.x(0)), sum_to(g, db, g.x(1))])
    });
    ops.add("Einsum", einsum);
}

/// `dy` times the derivative.
fn chain(g: &Backward<'_>, derivative: Output) -> Grads {
    first(g.mul(g.dy(), g.conjugate(derivative)))
}

/// `dy` over the reciprocal of the derivative.
fn chain_over(g: &Backward<'_>, divisor: Output) -> Grads {
    first(g.real_div(g.dy(), g.conjugate(divisor)))
}

fn gaussian(g: &Backward<'_>, sign: f64) -> Output {
    g.mul(g.exp(g.neg(g.square(g.x(0)))), sign * FRAC_2_SQRT_PI)
}

fn unary(ops: &mut Registry) {
    ops.add("Neg", |g| first(g.neg(g.dy())));
    ops.add("Sign", |g| first(g.zeros_like(g.x(0))));
    ops.add("Conj", |g| first(g.conj(g.dy())));
    ops.add("Real", |g| first(g.cast(g.dy(), g.dtype_of(g.x(0)))));
    ops.add("Abs", |g| chain(g, g.sign(g.x(0))));
    ops.add("Square", |g| chain(g, g.mul(g.x(0), 2)));
    ops.add("Sqrt", |g| chain_over(g, g.mul(g.y(), 2)));
    ops.add("Rsqrt", |g| chain(g, g.mul(g.mul(g.square(g.y()), g.y()), -0.5)));
    ops.add("Reciprocal Inv", |g| chain(g, g.neg(g.square(g.y()))));
    ops.add("Exp", |g| chain(g, g.y()));
    ops.add("Expm1", |g| chain(g, g.exp(g.x(0))));
    ops.add("Log", |g| chain_over(g, g.x(0)));
    ops.add("Log1p", |g| chain_over(g, g.add_v2(g.x(0), 1)));
    ops.add("Sin", |g| chain(g, g.cos(g.x(0))));
    ops.add("Cos", |g| chain(g, g.neg(g.sin(g.x(0)))));
    ops.add("Tan", |g| chain_over(g, g.square(g.cos(g.x(0)))));
    ops.add("Asin", |g| chain(g, g.rsqrt(g.sub(1, g.square(g.x(0))))));
    ops.add("Acos", |g| chain(g, g.neg(g.rsqrt(g.sub(1, g.square(g.x(0)))))));
    ops.add("Atan", |g| chain_over(g, g.add_v2(g.square(g.x(0)), 1)));
    ops.add("Sinh", |g| chain(g, g.cosh(g.x(0))));
    ops.add("Cosh", |g| chain(g, g.sinh(g.x(0))));
    ops.add("Asinh", |g| chain_over(g, g.cosh(g.y())));
    ops.add("Acosh", |g| chain_over(g, g.sinh(g.y())));
    ops.add("Atanh", |g| chain_over(g, g.sub(1, g.square(g.x(0)))));
    ops.add("Erf", |g| chain(g, gaussian(g, 1.0)));
    ops.add("Erfc", |g| chain(g, gaussian(g, -1.0)));
    ops.add("Lgamma", |g| chain(g, g.digamma(g.x(0))));
    ops.add("Tanh", |g| first(g.tanh_grad(g.y(), g.dy())));
    ops.add("Sigmoid", |g| first(g.sigmoid_grad(g.y(), g.dy())));
    ops.add("TanhGrad", |g| each([g.mul(g.mul(g.dy(), g.x(1)), g.mul(g.x(0), -2)), g.tanh_grad(g.x(0), g.dy())]));
    ops.add("SigmoidGrad", |g| {
        each([g.mul(g.mul(g.dy(), g.x(1)), g.sub(1, g.mul(g.x(0), 2))), g.sigmoid_grad(g.x(0), g.dy())])
    });
}

/// Sums the gradients of the two inputs, which have the output's shape, over the axes that were broadcast.
fn unbroadcast(g: &Backward<'_>, gx: Output, gy: Output) -> Grads {
    let (sx, sy) = (g.named("sx").shape(g.x(0)), g.named("sy").shape(g.x(1)));
    let (rx, ry) = g.named("rx").broadcast_gradient_args(sx, sy);
    let (sum_gx, sum_gy) = (g.named("sum_gx").sum(gx, rx), g.named("sum_gy").sum(gy, ry));
    each([g.named("dx").reshape(sum_gx, sx), g.named("dy").reshape(sum_gy, sy)])
}

/// Sums `gradient` over the axes along which `input` was broadcast to its shape.
pub(super) fn sum_to(g: &Backward<'_>, gradient: Output, input: Output) -> Output {
    let shape = g.shape(input);
    g.reshape(g.sum(gradient, g.broadcast_gradient_args(shape, g.shape(gradient)).0), shape)
}

fn by_derivatives(g: &Backward<'_>, by_x: Output, by_y: Output) -> Grads {
    unbroadcast(g, g.mul(g.dy(), g.conjugate(by_x)), g.mul(g.dy(), g.conjugate(by_y)))
}

fn by_choice(g: &Backward<'_>, takes_x: Output) -> Grads {
    unbroadcast(g, g.select_v2(takes_x, g.dy(), 0), g.select_v2(takes_x, 0, g.dy()))
}

fn is_nonzero(g: &Backward<'_>) -> Output {
    g.cast(g.not_equal(g.x(0), 0), g.dtype_of(g.x(0)))
}

fn binary(ops: &mut Registry) {
    ops.add("Add AddV2", |g| unbroadcast(g, g.named("gx").identity(g.dy()), g.named("gy").identity(g.dy())));
    ops.add("Sub", |g| unbroadcast(g, g.dy(), g.neg(g.dy())));
    ops.add("Mul", |g| {
        unbroadcast(g, g.named("gx").mul(g.dy(), g.conjugate(g.x(1))), g.named("gy").mul(g.conjugate(g.x(0)), g.dy()))
    });
    ops.add("MulNoNan", |g| unbroadcast(g, g.mul_no_nan(g.dy(), g.x(1)), g.mul_no_nan(g.x(0), g.dy())));
    ops.add("Div RealDiv", |g| {
        let over_y = g.real_div(g.dy(), g.conjugate(g.x(1)));
        unbroadcast(g, over_y, g.neg(g.mul(over_y, g.conjugate(g.y()))))
    });
    ops.add("DivNoNan", |g| {
        let over_y = g.div_no_nan(g.dy(), g.conjugate(g.x(1)));
        unbroadcast(g, over_y, g.neg(g.mul(over_y, g.conjugate(g.y()))))
    });
    ops.add("FloorMod", |g| unbroadcast(g, g.dy(), g.neg(g.mul(g.dy(), g.floor_div(g.x(0), g.x(1))))));
    ops.add("Pow", |g| {
        let (x, y) = (g.x(0), g.x(1));
        let has_log = if g.dtype_of(x).is_complex() { g.not_equal(x, 0) } else { g.greater(x, 0) };
        by_derivatives(g, g.mul(y, g.pow(x, g.sub(y, 1))), g.mul(g.y(), g.log(g.select_v2(has_log, x, 1))))
    });
    ops.add("SquaredDifference", |g| {
        let gx = g.mul(g.dy(), g.mul(g.sub(g.x(0), g.x(1)), 2));
        unbroadcast(g, gx, g.neg(gx))
    });
    ops.add("Maximum", |g| by_choice(g, g.greater_equal(g.x(0), g.x(1))));
    ops.add("Minimum", |g| by_choice(g, g.less_equal(g.x(0), g.x(1))));
    ops.add("Xlogy", |g| by_derivatives(g, g.xlogy(is_nonzero(g), g.x(1)), g.xdivy(g.x(0), g.x(1))));
    ops.add("Xlog1py", |g| by_derivatives(g, g.xlog1py(is_nonzero(g), g.x(1)), g.xdivy(g.x(0), g.add_v2(g.x(1), 1))));
    ops.add("Xdivy", |g| by_derivatives(g, g.xdivy(is_nonzero(g), g.x(1)), g.xdivy(g.neg(g.x(0)), g.square(g.x(1)))));
    ops.add("Atan2", |g| {
        let norm = g.add_v2(g.square(g.x(0)), g.square(g.x(1)));
        by_derivatives(g, g.real_div(g.x(1), norm), g.neg(g.real_div(g.x(0), norm)))
    });
}

fn is_plain(g: &Backward<'_>) -> bool {
    g.node.op() == "Sum" && g.node.attrs.get(crate::backprop::ANY_AXES).is_none()
}

/// The axes of a reduction, not negative.
fn reduced_axes(g: &Backward<'_>) -> Output {
    if is_plain(g) { g.index(1) } else { g.floor_mod(g.index(1), g.maximum(g.rank(g.x(0)), 1)) }
}

/// Copies a reduction's result over the reduced axes, in a node with this name. Also gives the copies along each.
fn spread(g: &Backward<'_>, reduced: Output, name: &str) -> (Output, Output) {
    let (axes, x_shape) = (reduced_axes(g), g.named("x_shape").shape(g.x(0)));
    let (zero, one) = (g.named("zero").constant(0), g.named("one").constant(1));
    let all_axes = g.named("stitch_idx0").range(zero, g.named("x_rank").rank(g.x(0)), one);
    let ones = g.named("stitch_val1").fill(g.named("i_shape").shape(axes), one);
    let y_shape = g.named("y_shape").dynamic_stitch([all_axes, axes], [x_shape, ones]);
    // A size of 0 is left in `y_shape` only where nothing was reduced, and then there is nothing to copy.

    let copies = g.named("tile_scaling").div(x_shape, if is_plain(g) { y_shape } else { g.maximum(y_shape, one) });
    (g.named(name).tile(g.named("dy_reshaped").reshape(reduced, y_shape), copies), copies)
}

/// The product of all the other elements, by products from both ends, so that zeros need no care.
fn product(g: &Backward<'_>) -> Grads {
    let axes = g.reshape(reduced_axes(g), [-1]);
    let others = g.list_diff(g.range(0, g.rank(g.x(0)), 1), axes).0;
    let order = g.concat_v2([axes, others], 0);
    let moved = g.transpose(g.x(0), order);
    let count = |axes| g.prod(g.gather_v2(g.shape(g.x(0)), axes, 0), 0);
    let rows = g.reshape(moved, g.pack([count(axes), count(others)]));
    let [before, after] =
        [false, true].map(|reverse| g.cumprod_with(rows, 0, Cumprod::default().exclusive(true).reverse(reverse)));
    let derivative = g.transpose(g.reshape(g.mul(before, after), g.shape(moved)), g.invert_permutation(order));
    first(g.mul(spread(g, g.dy(), "spread").0, g.conjugate(derivative)))
}

fn matrix_product(
    a: Output,
    b: Output,
    dy: Output,
    [flip_a, flip_b]: [bool; 2],
    multiply: impl Fn(Output, Output, [bool; 2]) -> Output,
) -> [Output; 2] {
    let da = if flip_a { multiply(b, dy, [flip_b, true]) } else { multiply(dy, b, [false, !flip_b]) };
    let db = if flip_b { multiply(dy, a, [true, flip_a]) } else { multiply(a, dy, [!flip_a, false]) };
    [da, db]
}

/// Each operand's gradient is the contraction of the output's with the other operand.
fn einsum(g: &Backward<'_>) -> Grads {
    let equation: String = g.attr::<&str>("equation")?.split_whitespace().collect();
    let unsupported = || {
        error!(
            Unimplemented,
            "No gradient defined for Einsum {equation:?}: a label is repeated or is summed within one operand"
        )
    };
    let (operands, result) = equation.split_once("->").ok_or_else(unsupported)?;
    let operands: Vec<&str> = operands.split(',').collect();
    let gradient = |(slot, own): (usize, &&str)| -> Result<Output> {
        let other = operands.get(1 - slot.min(1)).filter(|_| operands.len() == 2 && g.inputs.len() == 2);
        let is_recoverable = |label: char| {
            label == '.'
                || own.matches(label).count() == 1
                    && (result.contains(label) || other.is_some_and(|other| other.contains(label)))
        };
        if !own.chars().all(is_recoverable) || operands.len() != g.inputs.len() {
            return Err(unsupported());
        }
        // Batch axes that this operand lacks are kept in front, and then summed with those that it broadcast.
        let batch = if result.contains("...") && !own.contains("...") { "..." } else { "" };
        let contracted = match other {
            Some(other) => g.einsum([g.dy(), g.conjugate(g.x(1 - slot))], &format!("{result},{other}->{batch}{own}")),
            None => g.einsum([g.dy()], &format!("{result}->{own}")),
        };
        Ok(if result.contains("...") { sum_to(g, contracted, g.x(slot)) } else { contracted })
    };
    each(operands.iter().enumerate().map(gradient).collect::<Result<Vec<_>>>()?)
}
