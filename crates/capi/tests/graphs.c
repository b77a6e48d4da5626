/* Reading, editing, importing and differentiating graphs. */
#include "support.h"

static void structure(void) {
  TF_Output x = input("x"), two = constant("two", 2);
  TF_OperationDescription* node = TF_NewOperationLocked(graph, "AddN", "sum");
  TF_AddInputList(node, OF(x, two, x).at, 3);
  TF_AddControlInput(node, two.oper);
  TF_ColocateWith(node, x.oper);
  TF_Output sum = {TF_FinishOperationLocked(node, status), 0};
  TF_SetRequestedDevice(graph, sum.oper, "/cpu:0");

  CHECK(SAME_TEXT(TF_OperationName(sum.oper), "sum") && SAME_TEXT(TF_OperationOpType(sum.oper), "AddN"));
  CHECK(SAME_TEXT(TF_OperationDevice(sum.oper), "/cpu:0"));
  CHECK(TF_OperationNumInputs(sum.oper) == 3 && TF_OperationInputListLength(sum.oper, "inputs", status) == 3);
  CHECK(TF_OperationOutputListLength(sum.oper, "sum", status) == 1);
  CHECK(TF_OperationOutputType(sum) == TF_INT32 && TF_OperationInputType((TF_Input){sum.oper, 1}) == TF_INT32);

  TF_Output inputs[3];
  TF_OperationAllInputs(sum.oper, inputs, 3);
  CHECK(inputs[2].oper == x.oper && TF_OperationInput((TF_Input){sum.oper, 1}).oper == two.oper);
  TF_Input users[2];
  CHECK(TF_OperationOutputNumConsumers(x) == 2 && TF_OperationOutputConsumers(x, users, 2) == 2);
  CHECK(users[0].oper == sum.oper && users[0].index + users[1].index == 2);

  TF_Operation* other;
  CHECK(TF_OperationNumControlInputs(sum.oper) == 1 && TF_OperationNumControlOutputs(two.oper) == 1);
  CHECK(TF_OperationGetControlInputs(sum.oper, &other, 1) == 1 && other == two.oper);
  CHECK(TF_OperationGetControlOutputs(two.oper, &other, 1) == 1 && other == sum.oper);
  TF_Buffer* encoded = TF_NewBuffer();
  TF_OperationToNodeDef(sum.oper, encoded, status);
  CHECK(mentions(encoded, "loc:@x"));

  int count = 0;
  for (size_t position = 0; TF_GraphNextOperation(graph, &position);) count++;
  CHECK(count == 3);
}

static void edits(void) {
  TF_Output x = input("x"), three = constant("three", 3), y = apply("Mul", "y", OF(x, x));
  TF_UpdateEdge(graph, three, (TF_Input){y.oper, 1}, status);
  CHECK(value_of(y, x, 5) == 15);
  TF_AddOperationControlInput(graph, y.oper, three.oper);
  CHECK(TF_OperationNumControlInputs(y.oper) == 1);
  TF_RemoveAllControlInputs(graph, y.oper);
  CHECK(TF_OperationNumControlInputs(y.oper) == 0);
  TF_AddWhileInputHack(graph, x, y.oper, status);
  CHECK(TF_GetCode(status) != TF_OK && TF_OperationNumInputs(y.oper) == 2);

  /* A FullTypeDef whose type_id is TFT_PRODUCT. */
  TF_Buffer *product = TF_NewBufferFromString("\x08\x03", 2), *encoded = TF_NewBuffer();
  TF_SetFullType(graph, y.oper, product);
  TF_OperationToNodeDef(y.oper, encoded, status);
  CHECK(mentions(encoded, "\x3a\x02\x08\x03"));
  TF_DeleteBuffer(product);
}

static void shapes(void) {
  TF_SetRequireShapeInferenceFns(graph, false);
  TF_Output x = input("x");
  TF_GraphSetTensorShape(graph, x, (int64_t[]){-1, 3}, 2, status);
  int64_t sizes[2];
  TF_GraphGetTensorShape(graph, apply("Neg", "y", OF(x)), sizes, 2, status);
  CHECK(sizes[0] == -1 && sizes[1] == 3);
  TF_GraphSetTensorShape(graph, x, (int64_t[]){2, 4}, 2, status);
  CHECK_CODE(TF_INVALID_ARGUMENT);

  TF_Tensor* value = NULL;
  CHECK(!TF_TryEvaluateConstant(graph, x, &value, status));
  CHECK(TF_TryEvaluateConstant(graph, apply("Neg", "minus", OF(constant("four", 4))), &value, status) && take(value) == -4);

  TF_OperationDescription* node = TF_NewOperation(graph, "VarHandleOp", "variable");
  TF_SetAttrType(node, "dtype", TF_INT32);
  TF_SetAttrShape(node, "shape", (int64_t[]){77}, 1);
  TF_Buffer* handle = TF_GetHandleShapeAndType(graph, finish(node));
  node = TF_NewOperation(graph, "Placeholder", "handle");
  TF_SetAttrType(node, "dtype", TF_RESOURCE);
  TF_Output fed = finish(node);
  TF_SetHandleShapeAndType(graph, fed, handle->data, handle->length, status);
  TF_DeleteBuffer(handle);
  node = describe("ReadVariableOp", "read", OF(fed));
  TF_SetAttrType(node, "dtype", TF_INT32);
  TF_GraphGetTensorShape(graph, finish(node), sizes, 1, status);
  CHECK(TF_GetCode(status) == TF_OK && sizes[0] == 77);
}

static void imports(void) {
  TF_Output x = input("x"), ready = apply("NoOp", "ready", NONE);
  TF_OperationDescription* node = describe("Neg", "y", OF(x));
  TF_AddControlInput(node, ready.oper);
  TF_Output y = finish(node);
  TF_Buffer* file = TF_NewBuffer();
  TF_GraphToGraphDef(graph, file, status);

  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(graph, file, options, status);
  CHECK_CODE(TF_INVALID_ARGUMENT);
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  TF_GraphImportGraphDef(graph, file, options, status);
  CHECK(TF_GraphOperationByName(graph, "y_1"));

  TF_ImportGraphDefOptionsSetPrefix(options, "copy");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/cpu:0");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, y);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "ready", ready.oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, ready.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  TF_Output twice_negated;
  TF_GraphImportGraphDefWithReturnOutputs(graph, file, options, &twice_negated, 1, status);
  CHECK(value_of(twice_negated, x, 5) == 5 && SAME_TEXT(TF_OperationDevice(twice_negated.oper), "/cpu:0"));

  TF_ImportGraphDefOptionsAddReturnOperation(options, "ready");
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 2, x);
  CHECK(TF_ImportGraphDefOptionsNumReturnOutputs(options) == 1 && TF_ImportGraphDefOptionsNumReturnOperations(options) == 1);
  TF_ImportGraphDefResults* results = TF_GraphImportGraphDefWithResults(graph, file, options, status);
  CHECK_OK();
  int count, *ports;
  TF_Output* outputs;
  TF_Operation** operations;
  const char** names;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  CHECK(count == 1 && SAME_TEXT(TF_OperationName(outputs[0].oper), "copy_1/y"));
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  CHECK(count == 1 && SAME_TEXT(TF_OperationName(operations[0]), "copy_1/ready"));
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &ports);
  CHECK(count == 1 && SAME_TEXT(names[0], "absent") && ports[0] == 2);

  TF_DeleteImportGraphDefResults(results);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(file);
}

static void functions(void) {
  TF_Output x = input("x"), y = apply("Square", "y", OF(x)), done = apply("NoOp", "done", NONE);
  TF_Function* written = TF_GraphToFunctionWithControlOutputs(graph, "Squared", 0, -1, NULL, 1, &x, 1, &y, NULL, 1,
                                                              (const TF_Operation*[]){done.oper}, NULL, NULL, "", status);
  CHECK_OK();
  TF_FunctionSetAttrValueProto(written, "_note", "\x12\x02hi", 4, status);
  TF_Buffer *encoded = TF_NewBuffer(), *note = TF_NewBuffer();
  TF_FunctionToFunctionDef(written, encoded, status);
  TF_Function* read = TF_FunctionImportFunctionDef(encoded->data, encoded->length, status);
  CHECK(mentions(encoded, "done") && SAME_TEXT(TF_FunctionName(read), "Squared"));
  TF_FunctionGetAttrValueProto(read, "_note", note, status);
  CHECK(mentions(note, "hi"));

  TF_GraphCopyFunction(graph, read, NULL, status);
  TF_Function* listed;
  CHECK(TF_GraphNumFunctions(graph) == 1 && TF_GraphGetFunctions(graph, &listed, 1, status) == 1);
  CHECK(SAME_TEXT(TF_FunctionName(listed), "Squared") && value_of(apply("Squared", "call", OF(x)), x, 6) == 36);
  TF_DeleteFunction(listed);
  TF_DeleteFunction(read);
  TF_DeleteFunction(written);
}

static TF_Output cast(const char* name, TF_Output value, TF_DataType type) {
  TF_OperationDescription* node = describe("Cast", name, OF(value));
  TF_SetAttrType(node, "DstT", type);
  return finish(node);
}

static void gradients(void) {
  TF_Output fed = input("fed"), x = cast("x", fed, TF_FLOAT), y = apply("Square", "y", OF(x)), slope;
  TF_AddGradients(graph, &y, 1, &x, 1, NULL, status, &slope);
  CHECK(value_of(cast("plain", slope, TF_INT32), fed, 5) == 10);
  TF_AddGradientsWithPrefix(graph, "weighted", &y, 1, &x, 1, &x, status, &slope);
  CHECK(strstr(TF_OperationName(slope.oper), "weighted/") && value_of(cast("scaled", slope, TF_INT32), fed, 5) == 50);
}

static void an_abandoned_loop_leaves_nothing(void) {
  TF_Output x = input("x");
  TF_WhileParams loop = TF_NewWhile(graph, &x, 1, status);
  CHECK_OK();
  TF_AbortWhile(&loop);
  size_t position = 0;
  CHECK(TF_GraphNextOperation(graph, &position) == x.oper && !TF_GraphNextOperation(graph, &position));
}

static void registries(void) {
  TF_Buffer *op = TF_NewBuffer(), *versions = TF_NewBuffer();
  TF_GraphGetOpDef(graph, "MatMul", op, status);
  TF_GraphVersions(graph, versions, status);
  CHECK(mentions(op, "transpose_a") && mentions(versions, "\x08"));
  CHECK(mentions(TF_GetAllOpList(), "Conv2D") && mentions(TF_GetAllRegisteredKernels(status), "Conv2D"));
  CHECK(mentions(TF_GetRegisteredKernelsForOp("Relu", status), "CPU"));
  CHECK(!mentions(TF_GetRegisteredKernelsForOp("NoSuchOp", status), "CPU"));
}

int main(void) {
  void (*const tests[])(void) = {structure, edits, shapes, imports, functions, gradients, an_abandoned_loop_leaves_nothing, registries};
  status = TF_NewStatus();
  for (size_t index = 0; index < sizeof tests / sizeof *tests; index++) {
    graph = TF_NewGraph();
    tests[index]();
    TF_DeleteGraph(graph);
  }
  TF_DeleteStatus(status);
  return 0;
}
