//! What a kernel's compute function may do.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use tfgraph_graph_ir::{BufferPool, DType, Error, Name, Result, Tensor, error, require};
use tfgraph_kernels::Context;

use super::TF_StringView;
use crate::boundary::{borrow, borrow_mut, guarded, into_handle, put};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, TF_Tensor, dtype_of, shape_of};

/// One run of a kernel.
pub struct TF_OpKernelContext {
    name: Name,
    pool: Arc<BufferPool>,
    inputs: Vec<(DType, TF_Tensor)>,
    outputs: Vec<(DType, Option<TF_Tensor>)>,
    failure: Option<Error>,
}

impl TF_OpKernelContext {
    pub(super) fn new(
        context: &Context<'_>,
        name: Name,
        inputs: &mut [Tensor],
        output_types: &[DType],
    ) -> Result<Self> {
        let inputs = inputs.iter_mut().map(|input| Ok((input.dtype(), TF_Tensor::new(std::mem::take(input))?)));
        Ok(Self {
            name,
            pool: context.environment.buffers().clone(),
            inputs: inputs.collect::<Result<_>>()?,
            outputs: output_types.iter().map(|&dtype| (dtype, None)).collect(),
            failure: None,
        })
    }

    pub(super) fn finish(self, outputs: &mut Vec<Tensor>) -> Result<()> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        for (port, (dtype, output)) in self.outputs.into_iter().enumerate() {
            let output = output.ok_or_else(|| error!(Internal, "the kernel did not set its output {port}"))?.lend()?;
            require!(
                output.dtype() == dtype,
                "the kernel set its output {port} to {}, and not to {dtype}",
                output.dtype()
            );
            outputs.push(output);
        }
        Ok(())
    }

    fn output(&mut self, index: c_int) -> Result<&mut (DType, Option<TF_Tensor>)> {
        self.outputs.get_mut(index as usize).ok_or_else(|| error!(OutOfRange, "there is no output {index}"))
    }

    unsafe fn allocate(&self, dtype: DType, dims: *const i64, rank: c_int) -> Result<TF_Tensor> {
        TF_Tensor::new(Tensor::for_overwrite(dtype, &unsafe { shape_of(dims, rank) }?, &self.pool)?)
    }

    /// The kernel and the context share the new tensor's memory.
    unsafe fn allocate_output(&mut self, index: c_int, dims: *const i64, rank: c_int) -> Result<*mut TF_Tensor> {
        let dtype = self.output(index)?.0;
        let tensor = unsafe { self.allocate(dtype, dims, rank) }?;
        self.output(index)?.1 = Some(tensor.clone());
        Ok(into_handle(tensor))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NumInputs(ctx: *mut TF_OpKernelContext) -> c_int {
    unsafe { ctx.as_ref() }.map_or(0, |context| context.inputs.len() as c_int)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NumOutputs(ctx: *mut TF_OpKernelContext) -> c_int {
    unsafe { ctx.as_ref() }.map_or(0, |context| context.outputs.len() as c_int)
}

/// The caller frees `*tensor` with `TF_DeleteTensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetInput(
    ctx: *mut TF_OpKernelContext,
    i: c_int,
    tensor: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let (_, input) =
                borrow(ctx)?.inputs.get(i as usize).ok_or_else(|| error!(OutOfRange, "there is no input {i}"))?;
            // A handle that was made for a NULL pointer would leak.
            put(tensor, null_mut())?;
            put(tensor, into_handle(input.clone()))
        })
    }
}

/// 0 for an index out of range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_InputDatatype(ctx: *mut TF_OpKernelContext, index: c_int) -> TF_DataType {
    unsafe { ctx.as_ref() }
        .and_then(|context| context.inputs.get(index as usize))
        .map_or(0, |(dtype, _)| dtype.number())
}

/// 0 for an index out of range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ExpectedOutputDataType(ctx: *mut TF_OpKernelContext, i: c_int) -> TF_DataType {
    unsafe { ctx.as_ref() }.and_then(|context| context.outputs.get(i as usize)).map_or(0, |(dtype, _)| dtype.number())
}

/// The output shares the tensor's memory. The caller still frees `tensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetOutput(
    ctx: *mut TF_OpKernelContext,
    i: c_int,
    tensor: *const TF_Tensor,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let tensor = borrow(tensor)?.clone();
            borrow_mut(ctx)?.output(i)?.1 = Some(tensor);
            Ok(())
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetMutableOutput(
    ctx: *mut TF_OpKernelContext,
    i: c_int,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    unsafe {
        guarded(status, null_mut(), || {
            let output = borrow_mut(ctx)?.output(i)?.1.clone();
            output.map(into_handle).ok_or_else(|| error!(FailedPrecondition, "output {i} is not set"))
        })
    }
}

/// Sets an output to a new tensor of the node's dtype, for the kernel to fill and then to free with `TF_DeleteTensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateOutput(
    context: *mut TF_OpKernelContext,
    index: c_int,
    _dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    _len: usize,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    unsafe { guarded(status, null_mut(), || borrow_mut(context)?.allocate_output(index, dims, num_dims)) }
}

/// It always allocates, and sets `*forwarded_input` to -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_ForwardInputOrAllocateOutput(
    context: *mut TF_OpKernelContext,
    _candidate_input_indices: *const c_int,
    _num_candidate_input_indices: c_int,
    output_index: c_int,
    output_dims: *const i64,
    output_num_dims: c_int,
    forwarded_input: *mut c_int,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    unsafe {
        if !forwarded_input.is_null() {
            forwarded_input.write(-1);
        }
        guarded(status, null_mut(), || borrow_mut(context)?.allocate_output(output_index, output_dims, output_num_dims))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AllocateTemp(
    context: *mut TF_OpKernelContext,
    dtype: TF_DataType,
    dims: *const i64,
    num_dims: c_int,
    _alloc_attrs: *mut c_void,
    status: *mut TF_Status,
) -> *mut TF_Tensor {
    unsafe {
        guarded(status, null_mut(), || borrow(context)?.allocate(dtype_of(dtype)?, dims, num_dims).map(into_handle))
    }
}

/// Has the run fail with this status once the kernel returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_OpKernelContext_Failure(ctx: *mut TF_OpKernelContext, status: *mut TF_Status) {
    if let Some((context, status)) = unsafe { ctx.as_mut().zip(status.as_ref()) } {
        context.failure = context.failure.take().or(status.to_result().err());
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetOpKernelName(ctx: *mut TF_OpKernelContext) -> TF_StringView {
    TF_StringView::of(unsafe { ctx.as_ref() }.map_or("", |context| &context.name))
}
