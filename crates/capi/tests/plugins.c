/* Ops that are written in C, and the functions of c_api_experimental.h. The argument is examples/c/custom_op.c, built. */
#include <stdlib.h>

#include "support.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static int live_kernels;

/* Runs `y` with `x` fed, and frees the value. */
static TF_Tensor* fetch(TF_Output x, TF_Tensor* value, TF_Output y, TF_Buffer* options, TF_Buffer* metadata) {
  TF_SessionOptions* session_options = TF_NewSessionOptions();
  TF_Buffer* config = TF_CreateConfig(1, 1, 2);
  TF_SetConfig(session_options, config->data, config->length, status);
  CHECK_OK();
  TF_EnableXLACompilation(session_options, 1);
  TF_Session* session = TF_NewSession(graph, session_options, status);
  TF_Tensor* result = NULL;
  TF_SessionRun(session, options, &x, &value, 1, &y, &result, 1, NULL, 0, metadata, status);

  TF_Status* closing = TF_NewStatus();
  TF_DeleteSession(session, closing);
  TF_DeleteStatus(closing);
  TF_DeleteSessionOptions(session_options);
  TF_DeleteBuffer(config);
  TF_DeleteTensor(value);
  return result;
}

static void scalars_only(TF_ShapeInferenceContext* context, TF_Status* outcome) {
  TF_ShapeHandle* shape = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(context, 0, shape, outcome);
  TF_ShapeInferenceContextWithRank(context, shape, 0, shape, outcome);
  if (TF_GetCode(outcome) == TF_OK) TF_ShapeInferenceContextSetOutput(context, 0, shape, outcome);
  TF_DeleteShapeHandle(shape);
}

static void* create_weighted(TF_OpKernelConstruction* construction) {
  int32_t count, bytes, *weights = calloc(2, sizeof *weights);
  char mode[8] = {0};
  TF_OpKernelConstruction_GetAttrSize(construction, "weights", &count, &bytes, status);
  TF_OpKernelConstruction_GetAttrInt32List(construction, "weights", weights, 2, status);
  TF_OpKernelConstruction_GetAttrString(construction, "mode", mode, sizeof mode, status);
  CHECK(TF_GetCode(status) == TF_OK && count == 2 && bytes == -1 && strcmp(mode, "sum") == 0);
  live_kernels++;
  return weights;
}

static void compute_weighted(void* weights, TF_OpKernelContext* context) {
  TF_Status* outcome = TF_NewStatus();
  int32_t sum = 0;
  for (int index = 0; index < TF_NumInputs(context); index++) {
    TF_Tensor* part;
    TF_GetInput(context, index, &part, outcome);
    sum += ((int32_t*)weights)[index] * take(part);
  }
  TF_Tensor* result = integers(&sum, 1);
  TF_SetOutput(context, 0, result, outcome);
  if (sum < 0) TF_SetStatus(outcome, TF_OUT_OF_RANGE, "the sum is negative");
  TF_OpKernelContext_Failure(context, outcome);
  TF_DeleteTensor(result);
  TF_DeleteStatus(outcome);
}

static void delete_weighted(void* weights) {
  live_kernels--;
  free(weights);
}

static void declare(const char* name, const char* attr) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  TF_OpDefinitionBuilderAddInput(op, "parts: N * T");
  TF_OpDefinitionBuilderAddOutput(op, "sum: T");
  const char* attrs[] = {"N: int >= 2", "T: {int32, realnumbertype} = DT_INT32", "mode: {'sum', 'other'} = 'sum'", attr};
  for (int index = 0; index < 4; index++) TF_OpDefinitionBuilderAddAttr(op, attrs[index]);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, scalars_only);
  TF_RegisterOpDefinition(op, status);
}

static TF_Output weighted(const char* name, TF_Output part) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Weighted", name);
  TF_AddInputList(node, (TF_Output[]){part, part}, 2);
  return (TF_Output){TF_FinishOperation(node, status), 0};
}

static void an_op_of_the_program(void) {
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("Weighted", "CPU", create_weighted, compute_weighted, delete_weighted);
  TF_KernelBuilder_TypeConstraint(kernel, "T", TF_INT32, status);
  TF_RegisterKernelBuilder("WeightedOp", kernel, status);
  CHECK_OK();
  declare("Weighted", "weights: list(int) = [10, 1]");
  CHECK_OK();
  declare("Weighted", "weights: list(int)");
  CHECK(TF_GetCode(status) == TF_ALREADY_EXISTS);
  declare("Broken", "weights: lists");
  CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), "lists"));

  TF_Output x = input("x"), y = weighted("y", x);
  CHECK(TF_GetCode(status) == TF_OK && TF_GraphGetTensorNumDims(graph, y, status) == 0);
  weighted("of_a_vector", constant_of("vector", (int32_t[]){1, 2}, 2));
  CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT);

  TF_Buffer *options = TF_CreateRunOptions(1), *metadata = TF_NewBuffer();
  TF_Tensor* sum = fetch(x, integers((int32_t[]){3}, 1), y, options, metadata);
  CHECK(sum && take(sum) == 33 && holds(metadata->data, metadata->length, "y = Weighted("));
  CHECK(!fetch(x, integers((int32_t[]){-3}, 1), y, NULL, NULL) && TF_GetCode(status) == TF_OUT_OF_RANGE);
  CHECK(live_kernels == 0);
  TF_DeleteBuffer(options);
  TF_DeleteBuffer(metadata);

  size_t length;
  const char* listing = TF_GraphDebugString(graph, &length);
  CHECK(length == strlen(listing) && strstr(listing, "Weighted(x, x)"));
  free((void*)listing);
}

static void an_op_of_a_library(const char* path, const char* this_program) {
  for (int turn = 0; turn < 2; turn++) {
    TF_Library* library = TF_LoadLibrary(path, status);
    CHECK_OK();
    TF_Buffer ops = TF_GetOpList(library);
    CHECK(holds(ops.data, ops.length, "ScaleBy") && !holds(ops.data, ops.length, "Weighted"));
    TF_DeleteLibraryHandle(library);
  }
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "floats");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_Output x = finish(node);
  node = TF_NewOperation(graph, "ScaleBy", "scaled");
  TF_AddInput(node, x);
  TF_Tensor* value = TF_AllocateTensor(TF_FLOAT, (int64_t[]){40}, 1, 40 * sizeof(float));
  for (int at = 0; at < 40; at++) ((float*)TF_TensorData(value))[at] = at;
  TF_Tensor* scaled = fetch(x, value, finish(node), NULL, NULL);
  CHECK(scaled && TF_Dim(scaled, 0) == 40 && ((float*)TF_TensorData(scaled))[39] == 78);
  TF_DeleteTensor(scaled);

  /* This program passes for a C++ library, since it holds such a name. */
  CHECK(!TF_LoadLibrary(this_program, status) && !strstr(TF_Message(status), "_ZN10tensorflow8OpKernelD2Ev"));
  CHECK(TF_GetCode(status) == TF_UNIMPLEMENTED && strstr(TF_Message(status), "C++"));
}

static void a_checkpoint(void) {
  CHECK(!TF_NewCheckpointReader("nowhere", status) && TF_GetCode(status) == TF_NOT_FOUND);
  TF_CheckpointReader* reader = TF_NewCheckpointReader("crates/tests/models/scale/variables/variables", status);
  CHECK_OK();
  int count = TF_CheckpointReaderSize(reader);
  CHECK(count > 1 && !TF_CheckpointReaderGetVariable(reader, count) && !TF_CheckpointReaderHasTensor(reader, "none"));
  for (int index = 0; index < count; index++) {
    const char* name = TF_CheckpointReaderGetVariable(reader, index);
    int rank = TF_CheckpointReaderGetVariableNumDims(reader, name);
    int64_t dims[4];
    TF_CheckpointReaderGetVariableShape(reader, name, dims, rank, status);
    TF_Tensor* tensor = TF_CheckpointReaderGetTensor(reader, name, status);
    CHECK(tensor && TF_TensorType(tensor) == TF_CheckpointReaderGetVariableDataType(reader, name));
    CHECK(TF_NumDims(tensor) == rank && (rank == 0 || TF_Dim(tensor, 0) == dims[0]));
    TF_DeleteTensor(tensor);
  }
  TF_DeleteCheckpointReader(reader);
}

int main(int count, char** arguments) {
  status = TF_NewStatus();
  graph = TF_NewGraph();
  CHECK(count == 2);
  an_op_of_the_program();
  an_op_of_a_library(arguments[1], arguments[0]);
  a_checkpoint();
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
