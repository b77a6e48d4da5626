//! Arithmetic: elementwise ops, reductions, segments and counting.

use super::dims::{all_equal, axis_of, prefixed, scalars, suffix, vector};
use crate::infer::{Fact, Inference, Sizes};
use crate::op::Registry;
use crate::{DType, Dim, PartialShape, Properties, Result, require, resolve_axis};

const UNARY: &str = "Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sigmoid Floor Ceil Round Rint \
    Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNan IsInf IsFinite \
    Erf Erfc Erfinv Ndtri Lgamma Digamma Dawsn Expint FresnelSin FresnelCos Spence \
    BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK1 BesselK0e BesselK1e BesselY0 BesselY1 \
    Invert PopulationCount LogicalNot Conj Real Imag ComplexAbs Angle Cast Bucketize FakeQuantWithMinMaxArgs";

const BINARY: &str = "Add AddV2 Sub Mul Div RealDiv FloorDiv TruncateDiv FloorMod Mod TruncateMod Maximum Minimum \
    SquaredDifference Pow DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2 NextAfter Complex \
    Igamma Igammac IgammaGradA Zeta Polygamma BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift \
    LogicalAnd LogicalOr Less LessEqual Greater GreaterEqual Equal NotEqual";

pub(super) fn register(ops: &mut Registry) {
    ops.properties(UNARY, Properties::UNARY_ELEMENTWISE);
    ops.shape(UNARY, |c| c.set(0, c.shape(0).clone()));
    ops.shape("Cast", cast);
    ops.shape("Bitcast", bitcast);

    ops.properties(BINARY, Properties::BINARY_ELEMENTWISE);
    ops.shape(BINARY, |c| c.set(0, c.broadcast(c.shape(0), c.shape(1))?));
    ops.shape("Add AddV2", |c| arithmetic(c, Sizes::add));
    ops.shape("Sub", |c| arithmetic(c, Sizes::subtract));
    ops.shape("Mul", |c| arithmetic(c, Sizes::multiply));
    ops.shape("FloorDiv", |c| arithmetic(c, Sizes::divide));
    ops.shape("Equal NotEqual", equality);
    ops.shape("AddN AccumulateNV2", add_n);
    ops.shape("ApproximateEqual Cross", |c| c.set(0, all_equal(c, 0..2)?));
    ops.shape("Select", select);
    ops.shape("SelectV2 Betainc", |c| c.set(0, c.broadcast(&c.broadcast(c.shape(0), c.shape(1))?, c.shape(2))?));
    ops.shape(
        "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad ClipByValue Cumsum Cumprod CumulativeLogsumexp \
         FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxArgsGradient \
         QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Dequantize",
        |c| c.set(0, c.shape(0).clone()),
    );
    ops.shape("FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannelGradient", |c| {
        (0..3).try_for_each(|port| c.set(port, c.shape(port + 1).clone()))
    });

    ops.shape("Sum Mean Max Min All Any EuclideanNorm", |c| c.set(0, reduced(c)?));
    ops.shape("Prod", product);
    ops.shape("ArgMax ArgMin", |c| c.set(0, without_axes(c.shape(0), c.input(1), false)?));

    ops.shape("SegmentSum SegmentProd SegmentMean SegmentMax SegmentMin SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", |c| {
        c.set(0, prefixed(&[Dim::Unknown], &suffix(c.shape(0), Some(1))?))
    });
    ops.shape(
        "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments \
         SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad",
        |c| c.set(0, prefixed(&[c.input(3).int()], &suffix(c.shape(0), Some(1))?)),
    );
    ops.shape(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentJoin \
         SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2",
        |c| c.set(0, prefixed(&[c.input(2).int()], &suffix(c.shape(0), c.shape(1).rank())?)),
    );

    ops.shape("Range", range);
    ops.shape("LinSpace HistogramFixedWidth", |c| c.set(0, vector(c.input(2).int())));
    ops.shape("Bincount", |c| c.set(0, vector(c.input(1).int())));
    ops.shape("DenseBincount", |c| match c.shape(0).dims() {
        Some(&[rows, _]) => c.set(0, PartialShape::from_iter([rows, c.input(1).int()])),
        Some(_) => c.set(0, vector(c.input(1).int())),
        None => Ok(()),
    });
    ops.shape("RaggedBincount", |c| {
        c.set(0, PartialShape::from_iter([c.shape(0).dim(0) - Dim::Known(1), c.input(2).int()]))
    });
}

/// The elements of an input that may be a shape or part of one.
fn size_elements(c: &Inference<'_>, input: usize) -> Option<Vec<Dim>> {
    let is_index = matches!(c.input_dtype(input), Some(DType::I32 | DType::I64));
    if is_index { c.input(input).elements() } else { None }
}

fn cast(c: &mut Inference<'_>) -> Result<()> {
    c.set(0, Fact::partial(c.shape(0).clone(), size_elements(c, 0).unwrap_or_default()))
}

fn bitcast(c: &mut Inference<'_>) -> Result<()> {
    let (from, to) = (c.attr::<DType>("T")?.size(), c.attr::<DType>("type")?.size());
    require!(from > 0 && to > 0, "only plain types can be bitcast");
    let Some(mut dims) = c.shape(0).dims().map(<[Dim]>::to_vec) else { return Ok(()) };
    if from > to {
        dims.push(Dim::from(from / to));
    } else if from < to {
        dims.pop().unwrap_or(Dim::Known(1)).merge(Dim::from(to / from))?;
    }
    c.set(0, PartialShape::from_iter(dims))
}

fn arithmetic(c: &mut Inference<'_>, operation: fn(&mut Sizes, Dim, Dim) -> Dim) -> Result<()> {
    let shape = c.broadcast(c.shape(0), c.shape(1))?;
    match (size_elements(c, 0), size_elements(c, 1), shape.element_count().known()) {
        (Some(a), Some(b), Some(count)) if shape.rank() <= Some(1) => {
            let pairs = a.iter().cycle().zip(b.iter().cycle()).take(count as usize);
            let fact = Fact::partial(shape, pairs.map(|(&a, &b)| operation(&mut c.sizes(), a, b)));
            c.set(0, fact)
        }
        _ => c.set(0, shape),
    }
}

/// Without `incompatible_shape_error`, shapes that do not broadcast give a scalar.
fn equality(c: &mut Inference<'_>) -> Result<()> {
    let (a, b) = (c.shape(0), c.shape(1));
    if c.attr("incompatible_shape_error")? || a.same_as(b) || a.rank() == Some(0) || b.rank() == Some(0) {
        return c.set(0, a.broadcast(b)?);
    }
    match a.broadcast(b) {
        Ok(shape) if a.to_shape().is_some() && b.to_shape().is_some() => c.set(0, shape),
        Ok(_) => Ok(()),
        Err(_) => c.set(0, PartialShape::scalar()),
    }
}

fn add_n(c: &mut Inference<'_>) -> Result<()> {
    let mut fact = (0..c.input_count()).fold(c.input(0).clone(), |fact, index| fact.relax(c.input(index)));
    fact.shape = all_equal(c, 0..c.input_count())?;
    c.set(0, fact)
}

fn select(c: &mut Inference<'_>) -> Result<()> {
    let shape = all_equal(c, 1..3)?;
    c.set(0, if c.shape(0).rank() > Some(1) { shape.merge(c.shape(0))? } else { shape })
}

/// The shape that input 0 has after a reduction over the axes in input 1.
pub(super) fn reduced(c: &Inference<'_>) -> Result<PartialShape> {
    without_axes(c.shape(0), c.input(1), c.attr("keep_dims")?)
}

fn without_axes(shape: &PartialShape, axes: &Fact, keep_dims: bool) -> Result<PartialShape> {
    let Some(dims) = shape.dims() else { return Ok(PartialShape::unknown()) };
    let Some(axes) = axes.ints() else {
        return Ok(if keep_dims { PartialShape::of_rank(dims.len()) } else { PartialShape::unknown() });
    };
    let axes = axes.into_iter().map(|axis| resolve_axis(axis, dims.len())).collect::<Result<Vec<_>>>()?;
    let kept =
        |(axis, &dim): (usize, &Dim)| if axes.contains(&axis) { keep_dims.then_some(Dim::Known(1)) } else { Some(dim) };
    Ok(dims.iter().enumerate().filter_map(kept).collect())
}

fn product(c: &mut Inference<'_>) -> Result<()> {
    let shape = reduced(c)?;
    match size_elements(c, 0) {
        Some(factors) if c.shape(0).rank() == Some(1) && axis_of(c.input(1), c.shape(0))? == Some(0) => {
            let product = c.sizes().product(factors);
            c.set(0, Fact::partial(shape, [product]))
        }
        _ => c.set(0, shape),
    }
}

fn range(c: &mut Inference<'_>) -> Result<()> {
    scalars(c, 0..3)?;
    let int = |input| size_elements(c, input).and_then(|elements| elements.first().copied()).unwrap_or(Dim::Unknown);
    let len = match (int(0), int(1), int(2)) {
        (Dim::Known(start), Dim::Known(limit), Dim::Known(delta)) => {
            let leads_there = delta != 0 && (start == limit || (start < limit) == (delta > 0));
            require!(leads_there, "steps of {delta} do not lead from {start} to {limit}");
            Dim::from(limit.abs_diff(start).div_ceil(delta.unsigned_abs()) as usize)
        }
        (Dim::Known(0), limit, Dim::Known(1)) => limit,
        _ => Dim::Unknown,
    };
    c.set(0, vector(len))
}
