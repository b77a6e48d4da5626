/* What an op that is written in C can ask, as it infers shapes, is made and computes. */
#include "support.h"
#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static int kernels_made;

/* From [a, b] to [b, a] and a scalar. */
static void infer(TF_ShapeInferenceContext* context, TF_Status* outcome) {
  TF_DataType type;
  TF_ShapeInferenceContext_GetAttrType(context, "type", &type, outcome);
  CHECK(type == TF_INT32 && TF_ShapeInferenceContextNumInputs(context) == 1);
  TF_ShapeInferenceContextSetUnknownShape(context, outcome);

  TF_ShapeHandle *shape = TF_NewShapeHandle(), *scalar = TF_ShapeInferenceContextScalar(context);
  TF_ShapeInferenceContextGetInput(context, 0, shape, outcome);
  TF_ShapeInferenceContextWithRankAtLeast(context, shape, 2, shape, outcome);
  if (TF_GetCode(outcome) == TF_OK) TF_ShapeInferenceContextWithRankAtMost(context, shape, 2, shape, outcome);
  if (TF_GetCode(outcome) == TF_OK && TF_ShapeInferenceContextRankKnown(context, shape)) {
    TF_DimensionHandle* width = TF_NewDimensionHandle();
    TF_ShapeInferenceContextDim(context, shape, TF_ShapeInferenceContextRank(context, shape) - 1, width);
    if (TF_DimensionHandleValueKnown(width)) {
      TF_ShapeHandle* row = TF_ShapeInferenceContextVectorFromSize(context, TF_DimensionHandleValue(width));
      TF_ShapeInferenceContextSubshape(context, shape, 0, 1, shape, outcome);
      TF_ShapeInferenceContextConcatenateShapes(context, row, shape, shape, outcome);
      TF_ShapeInferenceContextSetOutput(context, 0, shape, outcome);
      TF_DeleteShapeHandle(row);
    }
    TF_ShapeInferenceContextSetOutput(context, 1, scalar, outcome);
    TF_DeleteDimensionHandle(width);
  }
  TF_DeleteShapeHandle(scalar);
  TF_DeleteShapeHandle(shape);
}

static void check_single_attributes(TF_OpKernelConstruction* node) {
  TF_DataType type;
  int32_t narrow;
  int64_t wide;
  unsigned char flag;
  TF_Tensor* tensor;
  TF_OpKernelConstruction_GetAttrType(node, "type", &type, status);
  TF_OpKernelConstruction_GetAttrInt32(node, "count", &narrow, status);
  TF_OpKernelConstruction_GetAttrInt64(node, "count", &wide, status);
  TF_OpKernelConstruction_GetAttrBool(node, "flag", &flag, status);
  TF_OpKernelConstruction_GetAttrTensor(node, "tensor", &tensor, status);
  CHECK(TF_GetCode(status) == TF_OK && type == TF_INT32 && narrow == 5 && wide == 5 && flag && take(tensor) == 9);
  CHECK(TF_OpKernelConstruction_HasAttr(node, "real", status) && !TF_OpKernelConstruction_HasAttr(node, "other", status));
}

static void check_list_attributes(TF_OpKernelConstruction* node) {
  TF_DataType types[2];
  int64_t counts[2];
  float reals[2];
  unsigned char flags[2];
  char *texts[2], storage[3];
  size_t lengths[2];
  TF_Tensor* tensors[1] = {NULL};
  TF_OpKernelConstruction_GetAttrTypeList(node, "types", types, 2, status);
  TF_OpKernelConstruction_GetAttrInt64List(node, "counts", counts, 2, status);
  TF_OpKernelConstruction_GetAttrFloatList(node, "reals", reals, 2, status);
  TF_OpKernelConstruction_GetAttrBoolList(node, "flags", flags, 2, status);
  TF_OpKernelConstruction_GetAttrStringList(node, "texts", texts, lengths, 2, storage, 3, status);
  TF_OpKernelConstruction_GetAttrTensorList(node, "tensors", tensors, 1, status);
  CHECK(TF_GetCode(status) == TF_OK && types[1] == TF_BOOL && counts[1] == 2 && reals[1] == 1.5f && !flags[0] && flags[1]);
  CHECK(lengths[1] == 2 && memcmp(texts[1], "bc", 2) == 0 && !tensors[0]);
}

static void* create(TF_OpKernelConstruction* node) {
  CHECK(TF_OpKernelConstruction_GetName(node).len > 0);
  check_single_attributes(node);
  check_list_attributes(node);
  kernels_made++;
  return NULL;
}

/* The input with its two sizes exchanged, and the sum of its elements. */
static void compute(void* kernel, TF_OpKernelContext* context) {
  CHECK(!kernel && TF_GetOpKernelName(context).len > 0 && TF_NumOutputs(context) == 2);
  CHECK(TF_InputDatatype(context, 0) == TF_INT32 && TF_ExpectedOutputDataType(context, 1) == TF_INT32);
  TF_Tensor* in;
  TF_GetInput(context, 0, &in, status);
  int64_t sizes[] = {TF_Dim(in, 1), TF_Dim(in, 0)};
  int forwarded;
  TF_Tensor* out = TF_ForwardInputOrAllocateOutput(context, (int[]){0}, 1, 0, sizes, 2, &forwarded, status);
  memmove(TF_TensorData(out), TF_TensorData(in), TF_TensorByteSize(in));

  TF_Tensor* sum = TF_AllocateTemp(context, TF_INT32, NULL, 0, NULL, status);
  *(int32_t*)TF_TensorData(sum) = 0;
  TF_SetOutput(context, 1, sum, status);
  TF_DeleteTensor(sum);
  sum = TF_GetMutableOutput(context, 1, status);
  for (int64_t at = 0; at < TF_TensorElementCount(in); at++) *(int32_t*)TF_TensorData(sum) += ((int32_t*)TF_TensorData(in))[at];
  TF_DeleteTensor(sum);
  TF_DeleteTensor(out);
  TF_DeleteTensor(in);
}

static void compute_wrongly(void* kernel, TF_OpKernelContext* context) { CHECK(!kernel && !context); }

static void register_op(void) {
  TF_DeleteOpDefinitionBuilder(TF_NewOpDefinitionBuilder("Unfinished"));
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Asking");
  TF_OpDefinitionBuilderAddInput(op, "x: int32");
  TF_OpDefinitionBuilderAddOutput(op, "turned: int32");
  TF_OpDefinitionBuilderAddOutput(op, "sum: int32");
  const char* attrs[] = {
      "type: type = DT_INT32", "count: int",         "real: float",         "flag: bool",          "text: string",
      "tensor: tensor",        "shape: shape",       "function: func",      "types: list(type)",   "counts: list(int)",
      "reals: list(float)",    "flags: list(bool)",  "texts: list(string)", "shapes: list(shape)", "functions: list(func)",
      "callee: func",          "tensors: list(tensor) = []",
  };
  for (size_t index = 0; index < sizeof attrs / sizeof *attrs; index++) TF_OpDefinitionBuilderAddAttr(op, attrs[index]);
  TF_OpDefinitionBuilderSetIsCommutative(op, false);
  TF_OpDefinitionBuilderSetIsAggregate(op, false);
  TF_OpDefinitionBuilderSetIsStateful(op, true);
  TF_OpDefinitionBuilderSetAllowsUninitializedInput(op, false);
  TF_OpDefinitionBuilderDeprecated(op, 1000000, "only in a far future");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, infer);
  TF_RegisterOpDefinition(op, status);
  CHECK_OK();

  TF_DeleteKernelBuilder(TF_NewKernelBuilder("Asking", "CPU", NULL, compute_wrongly, NULL));
  TF_KernelBuilder* labelled = TF_NewKernelBuilder("Asking", "CPU", NULL, compute_wrongly, NULL);
  TF_KernelBuilder_Label(labelled, "other");
  TF_KernelBuilder_Priority(labelled, 2);
  TF_RegisterKernelBuilder("Labelled", labelled, status);
  TF_RegisterKernelBuilder("Fallback", TF_NewKernelBuilder("Asking", "CPU", NULL, compute_wrongly, NULL), status);
  TF_KernelBuilder* best = TF_NewKernelBuilder("Asking", "CPU", create, compute, NULL);
  TF_KernelBuilder_HostMemory(best, "x");
  TF_KernelBuilder_Priority(best, 1);
  TF_RegisterKernelBuilder("Best", best, status);
  CHECK_OK();
}

static void set_attributes(TFE_Op* op, TFE_Context* context) {
  TF_Tensor* nine = integers((int32_t[]){9}, 1);
  TFE_Op* function = TFE_NewOp(context, "Neg", status);
  TFE_OpSetAttrInt(op, "count", 5);
  TFE_OpSetAttrFloat(op, "real", 0.5f);
  TFE_OpSetAttrBool(op, "flag", 1);
  TFE_OpSetAttrString(op, "text", "a", 1);
  TFE_OpSetAttrTensor(op, "tensor", nine, status);
  TFE_OpSetAttrShape(op, "shape", (int64_t[]){2}, 1, status);
  TFE_OpSetAttrFunction(op, "function", function);
  TFE_OpSetAttrFunctionName(op, "callee", "Neg", 3);
  TFE_OpSetAttrTypeList(op, "types", (TF_DataType[]){TF_INT8, TF_BOOL}, 2);
  TFE_OpSetAttrIntList(op, "counts", (int64_t[]){1, 2}, 2);
  TFE_OpSetAttrFloatList(op, "reals", (float[]){1, 1.5f}, 2);
  TFE_OpSetAttrBoolList(op, "flags", (unsigned char[]){0, 1}, 2);
  TFE_OpSetAttrStringList(op, "texts", (const void*[]){"a", "bc"}, (size_t[]){1, 2}, 2);
  TFE_OpSetAttrShapeList(op, "shapes", (const int64_t*[]){(int64_t[]){3}}, (int[]){1}, 1, status);
  TFE_OpSetAttrFunctionList(op, "functions", (const TFE_Op*[]){function}, 1);
  TFE_DeleteOp(function);
  TF_DeleteTensor(nine);
}

static void run_op(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  TF_Tensor* matrix = integers((int32_t[]){1, 2, 3, 4, 5, 6}, 6);
  TF_SetShape(matrix, (int64_t[]){2, 3}, 2);
  TFE_TensorHandle *x = TFE_NewTensorHandle(matrix, status), *results[2];
  TFE_Op* op = TFE_NewOp(context, "Asking", status);
  TFE_OpAddInput(op, x, status);
  set_attributes(op, context);

  TFE_Execute(op, results, &(int){2}, status);
  CHECK(TF_GetCode(status) == TF_OK && kernels_made == 1);
  CHECK(TFE_TensorHandleDim(results[0], 0, status) == 3 && take(TFE_TensorHandleResolve(results[1], status)) == 21);
  TFE_DeleteTensorHandle(results[0]);
  TFE_DeleteTensorHandle(results[1]);
  TFE_DeleteTensorHandle(x);
  TF_DeleteTensor(matrix);
  TFE_DeleteOp(op);
  TFE_DeleteContext(context);
}

static TF_Output asking(const char* name, TF_Output x) {
  TF_OperationDescription* node = describe("Asking", name, OF(x));
  TF_Tensor* nine = integers((int32_t[]){9}, 1);
  TF_SetAttrInt(node, "count", 5);
  TF_SetAttrFloat(node, "real", 0);
  TF_SetAttrBool(node, "flag", 1);
  TF_SetAttrString(node, "text", "", 0);
  TF_SetAttrTensor(node, "tensor", nine, status);
  TF_SetAttrShape(node, "shape", NULL, -1);
  TF_SetAttrFuncName(node, "function", "Neg", 3);
  TF_SetAttrFuncName(node, "callee", "Neg", 3);
  const char* lists[] = {"types", "counts", "reals", "flags", "texts", "shapes", "functions"};
  for (int index = 0; index < 7; index++) TF_SetAttrValueProto(node, lists[index], "\x0a\x00", 2, status);
  TF_DeleteTensor(nine);
  return (TF_Output){TF_FinishOperation(node, status), 0};
}

static void infer_shapes(void) {
  TF_Output x = input("x");
  CHECK(TF_GraphGetTensorNumDims(graph, asking("of_any_rank", x), status) == -1);
  TF_GraphSetTensorShape(graph, x, (int64_t[]){-1, 3}, 2, status);
  TF_Output turned = asking("of_a_matrix", x);
  int64_t sizes[2];
  TF_GraphGetTensorShape(graph, turned, sizes, 2, status);
  CHECK(sizes[0] == 3 && sizes[1] == -1 && TF_GraphGetTensorNumDims(graph, port(turned, 1), status) == 0);
  CHECK(!asking("of_a_scalar", constant("scalar", 1)).oper && TF_GetCode(status) == TF_INVALID_ARGUMENT);
}

int main(void) {
  status = TF_NewStatus();
  graph = TF_NewGraph();
  register_op();
  run_op();
  infer_shapes();
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
