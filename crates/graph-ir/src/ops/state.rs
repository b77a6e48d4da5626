//! Variables, tensor lists and arrays, random numbers and files.

use super::array::{gathered, gathered_nd};
use super::dims::{prefixed, suffix, vector};
use super::reshape::{shape_as_value, stated_shape};
use crate::infer::{Fact, Inference};
use crate::op::Registry;
use crate::{DType, Dim, PartialShape, Result, require};

pub(super) fn register(ops: &mut Registry) {
    ops.shape(
        "VarIsInitializedOp IsVariableInitialized CountUpTo ResourceCountUpTo StackV2 TensorListLength OptionalNone \
         OptionalHasValue TensorArraySizeV3 TensorArrayWriteV3 TensorArrayScatterV3 TensorArraySplitV3 \
         StatelessRandomGetAlg ReadFile ShardedFilename ShardedFilespec Timestamp \
         ScalarSummary HistogramSummary MergeSummary",
        |c| c.set(0, PartialShape::scalar()),
    );

    ops.shape("Variable VariableV2 TemporaryVariable", reference_variable);
    ops.shape("VarHandleOp", |c| c.set(0, Fact::handle([(c.attr("dtype")?, c.attr("shape")?)])));
    ops.shape("ReadVariableOp", |c| c.set(0, held(c, "dtype")?));
    ops.shape("VariableShape", |c| c.set(0, shape_as_value(&held_shape(c))));
    ops.shape("ResourceGather", |c| {
        c.set(0, gathered(&held(c, "dtype")?, c.shape(1), Dim::Known(0), c.attr("batch_dims")?)?)
    });
    ops.shape("ResourceGatherNd", |c| c.set(0, gathered_nd(&held(c, "dtype")?, c.shape(1))?));
    ops.shape("Assign", |c| {
        c.set(0, if c.attr("validate_shape")? { c.shape(0).merge(c.shape(1))? } else { c.shape(1).clone() })
    });
    ops.shape("AssignAdd AssignSub", |c| c.set(0, c.shape(0).merge(c.shape(1))?));
    ops.shape(
        "ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin ScatterMax ScatterNdUpdate ScatterNdAdd \
         ScatterNdSub ScatterNdMin ScatterNdMax StridedSliceAssign DestroyTemporaryVariable \
         ApplyGradientDescent ApplyProximalGradientDescent ApplyMomentum ApplyAdam ApplyAdaMax ApplyAdadelta \
         ApplyAdagrad ApplyAdagradV2 ApplyAdagradDA ApplyProximalAdagrad ApplyRMSProp ApplyCenteredRMSProp \
         ApplyFtrl ApplyFtrlV2 ApplyAddSign ApplyPowerSign SparseApplyProximalGradientDescent SparseApplyMomentum \
         SparseApplyAdadelta SparseApplyAdagrad SparseApplyAdagradV2 SparseApplyAdagradDA SparseApplyProximalAdagrad \
         SparseApplyRMSProp SparseApplyCenteredRMSProp SparseApplyFtrl SparseApplyFtrlV2 \
         Print RandomShuffle StatelessShuffle",
        |c| c.set(0, c.shape(0).clone()),
    );

    ops.shape("StackPush StackPushV2", |c| c.set(0, c.shape(1).clone()));
    ops.shape("TensorArrayV3", |c| {
        c.set(0, Fact::handle([(c.attr("dtype")?, c.attr("element_shape")?)]))?;
        c.set(1, PartialShape::scalar())
    });
    ops.shape("TensorArrayGradV3 TensorArrayGradWithShape", |c| c.set_all(PartialShape::scalar()));
    ops.shape("TensorArrayReadV3", |c| c.set(0, held_shape(c)));
    ops.shape("TensorArrayGatherV3", |c| {
        c.set(0, prefixed(&[c.shape(1).dim(0)], &held_shape(c).merge(&c.attr("element_shape")?)?))
    });
    ops.shape("TensorArrayConcatV3 TensorListConcat TensorListConcatV2", |c| {
        c.set(0, prefixed(&[Dim::Unknown], &suffix(&held_shape(c), Some(1))?))?;
        c.set(1, vector(Dim::Unknown))
    });

    // What a list holds is its declared element shape, which every item that enters is checked against.
    ops.shape("EmptyTensorList TensorListReserve", |c| new_list(c, c.input(0).as_shape()));
    ops.shape("TensorListFromTensor", |c| new_list(c, c.input(1).as_shape()));
    ops.shape("TensorListScatter TensorListScatterV2", |c| new_list(c, c.input(2).as_shape()));
    ops.shape("TensorListSplit", |c| new_list(c, PartialShape::unknown()));
    ops.shape("TensorListSetItem TensorListPushBack TensorListResize TensorListScatterIntoExistingList", same_list);
    ops.shape("TensorListPopBack", |c| {
        same_list(c)?;
        c.set(1, held_shape(c))
    });
    ops.shape("TensorListGetItem", |c| c.set(0, held_shape(c)));
    ops.shape("TensorListGather", |c| stacked(c, c.shape(1).element_count(), 2));
    ops.shape("TensorListStack", |c| stacked(c, Dim::Known(c.attr("num_elements")?), 1));
    ops.shape("OptionalFromValue", |c| {
        let held: Option<Vec<_>> =
            (0..c.input_count()).map(|input| Some((c.input_dtype(input)?, c.shape(input).clone()))).collect();
        c.set(0, Fact::handle(held.unwrap_or_default()))
    });
    ops.shape("OptionalGetValue", |c| {
        c.input(0).held().iter().enumerate().try_for_each(|(port, (_, shape))| c.set(port, shape.clone()))
    });

    ops.shape(
        "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal \
         StatelessRandomUniform StatelessRandomUniformV2 StatelessRandomNormal StatelessRandomNormalV2 \
         StatelessTruncatedNormal StatelessTruncatedNormalV2 StatelessRandomUniformInt StatelessRandomUniformIntV2 \
         StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2",
        |c| c.set(0, stated_shape(c.input(0))?),
    );
    ops.shape("Multinomial StatelessMultinomial", |c| {
        c.set(0, PartialShape::from_iter([c.shape(0).dim(0), c.input(1).int()]))
    });
    ops.shape("RngReadAndSkip", |c| c.set(0, PartialShape::from([3])));
    ops.shape("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", |c| {
        c.set(0, PartialShape::from([1]))?;
        c.set(1, PartialShape::from([2]))?;
        c.set(2, PartialShape::scalar())
    });
}

/// The first version of the op cannot tell a scalar from an unknown shape.
fn reference_variable(c: &mut Inference<'_>) -> Result<()> {
    let shape: PartialShape = c.attr("shape")?;
    if c.node.op() == "Variable" && shape.rank() == Some(0) { Ok(()) } else { c.set(0, shape) }
}

fn held_shape(c: &Inference<'_>) -> PartialShape {
    c.input(0).held().first().map(|(_, shape)| shape.clone()).unwrap_or_default()
}

/// The shape behind the handle in input 0, whose dtype an attribute states.
fn held(c: &Inference<'_>, dtype_attr: &str) -> Result<PartialShape> {
    let wanted: DType = c.attr(dtype_attr)?;
    if let Some(&(dtype, _)) = c.input(0).held().first() {
        require!(
            dtype == wanted,
            "Trying to read variable with wrong dtype. Expected {} got {}",
            dtype.tensorflow_name(),
            wanted.tensorflow_name()
        );
    }
    Ok(held_shape(c))
}

fn new_list(c: &mut Inference<'_>, element_shape: PartialShape) -> Result<()> {
    c.set(0, Fact::handle([(c.attr("element_dtype")?, element_shape)]))
}

/// Stacking checks the elements against the shape in the input `hint`.
fn stacked(c: &mut Inference<'_>, count: Dim, hint: usize) -> Result<()> {
    c.set(0, prefixed(&[count], &held_shape(c).merge(&c.input(hint).as_shape())?))
}

fn same_list(c: &mut Inference<'_>) -> Result<()> {
    c.set(0, Fact::handle(c.input(0).held().iter().cloned()))
}
