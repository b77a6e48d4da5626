//! An op's shape function.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;
use std::sync::Mutex;

use tfgraph_graph_ir::{DType, Dim, Inference, Node, Op, PartialShape, Result, invalid_argument, require};

use crate::boundary::{borrow, borrow_mut, from_handle, guarded, into_handle, locked, put, quietly, text};
use crate::status::TF_Status;
use crate::tensor::TF_DataType;

pub(super) type ShapeFunction = unsafe extern "C" fn(*mut TF_ShapeInferenceContext, *mut TF_Status);

static FUNCTIONS: Mutex<BTreeMap<&str, ShapeFunction>> = Mutex::new(BTreeMap::new());

/// One node's shapes, while its shape function runs.
pub struct TF_ShapeInferenceContext {
    node: Node,
    inputs: Vec<PartialShape>,
    outputs: Vec<PartialShape>,
}

/// A shape, of which the rank or some sizes may be unknown.
pub struct TF_ShapeHandle(PartialShape);

/// A size, which may be unknown.
pub struct TF_DimensionHandle(Dim);

pub(super) fn set_function(op: &'static Op, function: ShapeFunction) {
    locked(&FUNCTIONS).insert(op.name(), function);
}

/// The shape function of every op that is declared from C.
pub(super) fn infer(inference: &mut Inference<'_>) -> Result<()> {
    let node = inference.node();
    let Some(function) = locked(&FUNCTIONS).get(node.op()).copied() else { return Ok(()) };
    let mut context = TF_ShapeInferenceContext {
        node: node.copy_as(node.name().clone()),
        inputs: (0..inference.input_count()).map(|input| inference.shape(input).clone()).collect(),
        outputs: vec![PartialShape::unknown(); inference.output_count()],
    };
    let mut status = TF_Status::default();
    // SAFETY: whoever registered the function vouches for it, and both arguments outlive the call.
    unsafe { function(&mut context, &mut status) };
    status.to_result()?;
    context.outputs.into_iter().enumerate().try_for_each(|(port, shape)| inference.set(port, shape))
}

/// Stores in `result` what `change` makes of a shape.
unsafe fn derive(
    handle: *mut TF_ShapeHandle,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
    change: impl FnOnce(PartialShape) -> Result<PartialShape>,
) {
    unsafe {
        guarded(status, (), || {
            let changed = change(borrow(handle)?.0.clone())?;
            borrow_mut(result)?.0 = changed;
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewShapeHandle() -> *mut TF_ShapeHandle {
    into_handle(TF_ShapeHandle(PartialShape::unknown()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteShapeHandle(handle: *mut TF_ShapeHandle) {
    unsafe { from_handle(handle) };
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NewDimensionHandle() -> *mut TF_DimensionHandle {
    into_handle(TF_DimensionHandle(Dim::Unknown))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDimensionHandle(handle: *mut TF_DimensionHandle) {
    unsafe { from_handle(handle) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DimensionHandleValueKnown(dim_handle: *mut TF_DimensionHandle) -> c_int {
    unsafe { TF_DimensionHandleValue(dim_handle) >= 0 }.into()
}

/// -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DimensionHandleValue(dim_handle: *mut TF_DimensionHandle) -> i64 {
    unsafe { dim_handle.as_ref() }.and_then(|dim| dim.0.known()).unwrap_or(-1)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextNumInputs(ctx: *mut TF_ShapeInferenceContext) -> i64 {
    unsafe { ctx.as_ref() }.map_or(0, |context| context.inputs.len() as i64)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextGetInput(
    ctx: *mut TF_ShapeInferenceContext,
    i: c_int,
    handle: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        derive(handle, handle, status, |_| {
            borrow(ctx)?.inputs.get(i as usize).cloned().ok_or_else(|| invalid_argument!("there is no input {i}"))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextSetOutput(
    ctx: *mut TF_ShapeInferenceContext,
    i: c_int,
    handle: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let output = borrow_mut(ctx)?
                .outputs
                .get_mut(i as usize)
                .ok_or_else(|| invalid_argument!("there is no output {i}"))?;
            *output = borrow(handle)?.0.clone();
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextSetUnknownShape(
    ctx: *mut TF_ShapeInferenceContext,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || borrow_mut(ctx).map(|context| context.outputs.fill(PartialShape::unknown()))) }
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ShapeInferenceContextScalar(_ctx: *mut TF_ShapeInferenceContext) -> *mut TF_ShapeHandle {
    into_handle(TF_ShapeHandle(PartialShape::scalar()))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_ShapeInferenceContextVectorFromSize(
    _ctx: *mut TF_ShapeInferenceContext,
    size: usize,
) -> *mut TF_ShapeHandle {
    quietly(null_mut(), || Ok(into_handle(TF_ShapeHandle(PartialShape::from_sizes(&[size as i64])))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContext_GetAttrType(
    ctx: *mut TF_ShapeInferenceContext,
    attr_name: *const c_char,
    val: *mut TF_DataType,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || put(val, borrow(ctx)?.node.attr::<DType>(text(attr_name)?)?.number())) }
}

/// -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextRank(
    _ctx: *mut TF_ShapeInferenceContext,
    handle: *mut TF_ShapeHandle,
) -> i64 {
    unsafe { handle.as_ref() }.and_then(|shape| shape.0.rank()).map_or(-1, |rank| rank as i64)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextRankKnown(
    ctx: *mut TF_ShapeInferenceContext,
    handle: *mut TF_ShapeHandle,
) -> c_int {
    unsafe { TF_ShapeInferenceContextRank(ctx, handle) >= 0 }.into()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextWithRank(
    _ctx: *mut TF_ShapeInferenceContext,
    handle: *mut TF_ShapeHandle,
    rank: i64,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        derive(handle, result, status, |shape| {
            require!((0..=tfgraph_graph_ir::MAX_RANK as i64).contains(&rank), "{rank} is no rank");
            shape.with_rank(rank as usize)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextWithRankAtLeast(
    _ctx: *mut TF_ShapeInferenceContext,
    handle: *mut TF_ShapeHandle,
    rank: i64,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        derive(handle, result, status, |shape| {
            require!(
                shape.rank().is_none_or(|own| own as i64 >= rank),
                "Shape must be at least rank {rank} but is {shape}"
            );
            Ok(shape)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextWithRankAtMost(
    _ctx: *mut TF_ShapeInferenceContext,
    handle: *mut TF_ShapeHandle,
    rank: i64,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        derive(handle, result, status, |shape| {
            require!(
                shape.rank().is_none_or(|own| own as i64 <= rank),
                "Shape must be at most rank {rank} but is {shape}"
            );
            Ok(shape)
        })
    }
}

/// A negative `i` counts from the end. One out of range gives an unknown size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextDim(
    _ctx: *mut TF_ShapeInferenceContext,
    shape_handle: *mut TF_ShapeHandle,
    i: i64,
    result: *mut TF_DimensionHandle,
) {
    quietly((), || unsafe { put(result, TF_DimensionHandle(borrow(shape_handle)?.0.dim(i))) })
}

/// The axes from `start` to before `end`. Negative ones count from the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextSubshape(
    _ctx: *mut TF_ShapeInferenceContext,
    shape_handle: *mut TF_ShapeHandle,
    start: i64,
    end: i64,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    let part = |shape: PartialShape| {
        let Some(dims) = shape.dims() else { return Ok(shape) };
        let rank = dims.len() as i64;
        let [from, to] = [start, end].map(|axis| if axis < 0 { axis + rank } else { axis.min(rank) } as usize);
        let part = dims.get(from..to).ok_or_else(|| invalid_argument!("{shape} has no axes from {start} to {end}"))?;
        Ok(part.iter().copied().collect())
    };
    unsafe { derive(shape_handle, result, status, part) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ShapeInferenceContextConcatenateShapes(
    _ctx: *mut TF_ShapeInferenceContext,
    first: *mut TF_ShapeHandle,
    second: *mut TF_ShapeHandle,
    result: *mut TF_ShapeHandle,
    status: *mut TF_Status,
) {
    unsafe {
        derive(first, result, status, |first| {
            let both = first.dims().zip(borrow(second)?.0.dims());
            Ok(both.map_or_else(PartialShape::unknown, |(first, second)| first.iter().chain(second).copied().collect()))
        })
    }
}
