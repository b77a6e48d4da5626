/* An op library: ScaleBy multiplies a tensor of floats by its attribute `factor`.
 *
 *   cc -shared -fPIC custom_op.c -o libscale_by.so $(pkg-config --cflags --libs tensorflow)
 *
 * TF_LoadLibrary("./libscale_by.so", status) then adds the op. Compiled into a program, it is there from the start.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

enum { MAX_RANK = 8 };

static void same_shape(TF_ShapeInferenceContext* context, TF_Status* status) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, status);
  if (TF_GetCode(status) == TF_OK) TF_ShapeInferenceContextSetOutput(context, 0, shape, status);
  TF_DeleteShapeHandle(shape);
}

static void* create(TF_OpKernelConstruction* construction) {
  TF_Status* status = TF_NewStatus();
  float* factor = malloc(sizeof *factor);
  TF_OpKernelConstruction_GetAttrFloat(construction, "factor", factor, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return factor;
}

static void scale(float factor, const TF_Tensor* x, TF_OpKernelContext* context, TF_Status* status) {
  if (TF_NumDims(x) > MAX_RANK) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "x has too many axes");
    return;
  }
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < TF_NumDims(x); axis++) dims[axis] = TF_Dim(x, axis);
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, dims, TF_NumDims(x), TF_TensorByteSize(x), status);
  if (TF_GetCode(status) != TF_OK) return;

  const float* from = TF_TensorData(x);
  float* to = TF_TensorData(y);
  for (int64_t at = 0; at < TF_TensorElementCount(x); at++) to[at] = factor * from[at];
  TF_DeleteTensor(y);
}

static void compute(void* factor, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x = NULL;
  TF_GetInput(context, 0, &x, status);
  if (TF_GetCode(status) == TF_OK) scale(*(float*)factor, x, context, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
  TF_DeleteTensor(x);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void register_scale_by(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("ScaleBy");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "factor: float = 2.0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, same_shape);
  TF_RegisterOpDefinition(op, status);

  if (TF_GetCode(status) == TF_OK) {
    TF_RegisterKernelBuilder("ScaleByOp", TF_NewKernelBuilder("ScaleBy", "CPU", create, compute, free), status);
  }
  if (TF_GetCode(status) != TF_OK) fprintf(stderr, "cannot register ScaleBy: %s\n", TF_Message(status));
  TF_DeleteStatus(status);
}
