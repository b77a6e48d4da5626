/* The eager API. */
#include <pthread.h>

#include "support.h"
#include "tensorflow/c/eager/c_api.h"

static TFE_Context* context;

static TFE_TensorHandle* handle_of(TF_Tensor* tensor) {
  TFE_TensorHandle* handle = TFE_NewTensorHandle(tensor, status);
  TF_DeleteTensor(tensor);
  return handle;
}

/* The op keeps its input alive. */
static void add_input(TFE_Op* op, TF_Tensor* tensor) {
  TFE_TensorHandle* handle = handle_of(tensor);
  TFE_OpAddInput(op, handle, status);
  TFE_DeleteTensorHandle(handle);
}

static TF_Tensor* execute(TFE_Op* op) {
  TFE_TensorHandle* handle = NULL;
  TFE_Execute(op, &handle, &(int){1}, status);
  TF_Tensor* result = handle ? TFE_TensorHandleResolve(handle, status) : NULL;
  TFE_DeleteTensorHandle(handle), TFE_DeleteOp(op);
  return result;
}

static void add_inputs_of_fill(TFE_Op* op) {
  TF_Tensor* dims = TF_AllocateTensor(TF_INT64, &(int64_t){1}, 1, 8);
  *(int64_t*)TF_TensorData(dims) = 3;
  add_input(op, dims), add_input(op, integers((int32_t[]){7}, 1));
}

static void an_attribute_keeps_its_first_value(void) {
  TFE_Op* op = TFE_NewOp(context, "Fill", status);
  add_inputs_of_fill(op), TFE_OpSetAttrType(op, "index_type", TF_INT32);
  TF_Tensor* result = execute(op);
  CHECK_OK();
  CHECK(TF_TensorElementCount(result) == 3 && take(result) == 7);

  op = TFE_NewOp(context, "Fill", status);
  TFE_OpSetAttrType(op, "index_type", TF_INT32), add_inputs_of_fill(op);
  CHECK(!execute(op) && TF_GetCode(status) == TF_INVALID_ARGUMENT);

  op = TFE_NewOp(context, "Cast", status);
  add_input(op, integers((int32_t[]){7}, 1));
  TFE_OpSetAttrType(op, "DstT", TF_FLOAT), TFE_OpSetAttrType(op, "DstT", TF_INT64);
  result = execute(op);
  CHECK(TF_TensorType(result) == TF_FLOAT);
  TF_DeleteTensor(result);
}

static void inputs_are_lent(void) {
  TFE_Op* op = TFE_NewOp(context, "Mul", status);
  add_input(op, integers((int32_t[]){6, 2}, 2));
  TFE_TensorHandle* first = TFE_OpGetFlatInput(op, 0, status);
  TFE_OpAddInput(op, first, status);
  CHECK(TFE_OpGetFlatInput(op, 1, status) == first);
  TFE_TensorHandle* kept = TFE_TensorHandleCopySharingTensor(first, status);
  CHECK(take(execute(op)) == 36 && take(TFE_TensorHandleResolve(kept, status)) == 6);

  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(kept, status);
  CHECK(TFE_TensorDebugInfoOnDeviceNumDims(info) == 1 && TFE_TensorDebugInfoOnDeviceDim(info, 0) == 2);
  TFE_DeleteTensorDebugInfo(info), TFE_DeleteTensorHandle(kept);
}

static void bad_indices(void) {
  TFE_Op* op = TFE_NewOp(context, "Mul", status);
  CHECK(!TFE_OpGetFlatInput(op, 0, status) && TF_GetCode(status) == TF_INVALID_ARGUMENT);
  CHECK(!TFE_OpGetFlatInput(op, -1, status) && TFE_TensorDebugInfoOnDeviceDim(NULL, 0) == -1);
  TFE_DeleteOp(op);
}

static void* check_policy_of_options(void* unused) {
  CHECK(TFE_ContextGetDevicePlacementPolicy(context) == TFE_DEVICE_PLACEMENT_WARN);
  return unused;
}

static void a_policy_is_local_to_its_thread(void) {
  TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_EXPLICIT);
  CHECK(TFE_ContextGetDevicePlacementPolicy(context) == TFE_DEVICE_PLACEMENT_EXPLICIT);
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, check_policy_of_options, NULL) && !pthread_join(other, NULL));
}

static void metadata_is_empty(void) {
  TFE_ContextEnableRunMetadata(context), TFE_ContextStartStep(context);
  inputs_are_lent();
  TFE_ContextEndStep(context), TFE_ContextDisableRunMetadata(context);
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_ContextExportRunMetadata(context, buffer, status);
  CHECK_OK();
  CHECK(buffer->length == 0);
  TF_DeleteBuffer(buffer);
}

static void handles_and_ops_describe_themselves(void) {
  TFE_TensorHandle* x = handle_of(integers((int32_t[]){1, 2, 3}, 3));
  CHECK(TFE_TensorHandleDataType(x) == TF_INT32 && TFE_TensorHandleNumDims(x, status) == 1);
  CHECK(TFE_TensorHandleNumElements(x, status) == 3 && TFE_TensorHandleDim(x, 0, status) == 3);
  const char* device = TFE_TensorHandleDeviceName(x, status);
  CHECK(strstr(device, "CPU:0") && SAME_TEXT(device, TFE_TensorHandleBackingDeviceName(x, status)));
  TFE_TensorHandle* copy = TFE_TensorHandleCopyToDevice(x, context, device, status);
  TF_DeviceList* devices = TFE_ContextListDevices(context, status);
  CHECK(SAME_TEXT(TF_DeviceListName(devices, 0, status), device));
  TF_DeleteDeviceList(devices);

  TFE_Op* op = TFE_NewOp(context, "AddN", status);
  TFE_OpSetDevice(op, device, status);
  TFE_OpAddInputList(op, (TFE_TensorHandle*[]){x, copy}, 2, status);
  CHECK(SAME_TEXT(TFE_OpGetName(op, status), "AddN") && SAME_TEXT(TFE_OpGetDevice(op, status), device));
  CHECK(TFE_OpGetContext(op, status) == context && TFE_OpGetFlatInputCount(op, status) == 2);
  CHECK(TFE_OpGetInputLength(op, "inputs", status) == 2 && TFE_OpGetOutputLength(op, "sum", status) == 1);
  unsigned char is_list;
  CHECK(TFE_OpGetAttrType(op, "N", &is_list, status) == TF_ATTR_INT && !is_list);
  CHECK(TFE_OpNameGetAttrType(context, "Conv2D", "strides", &is_list, status) == TF_ATTR_INT && is_list);
  CHECK(take(execute(op)) == 2);
  TFE_DeleteTensorHandle(copy);
  TFE_DeleteTensorHandle(x);
}

static void functions_come_and_go(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  /* A ConfigProto for one thread. */
  TFE_ContextOptionsSetConfig(options, "\x10\x01", 2, status);
  TFE_ContextOptionsSetAsync(options, 1);
  TFE_Context* own = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);

  graph = TF_NewGraph();
  TF_Output x = input("x"), y = apply("Square", "y", OF(x));
  TF_Function* function = TF_GraphToFunction(graph, "Squared", 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, NULL, status);
  TF_Buffer* encoded = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, encoded, status);
  TFE_ContextAddFunction(own, function, status);
  CHECK(TFE_ContextHasFunction(own, "Squared"));
  TFE_ContextRemoveFunction(own, "Squared", status);
  CHECK(!TFE_ContextHasFunction(own, "Squared"));

  TFE_ContextAddFunctionDef(own, encoded->data, encoded->length, status);
  TFE_ContextClearCaches(own);
  TFE_Op* call = TFE_NewOp(own, "Squared", status);
  add_input(call, integers((int32_t[]){7}, 1));
  CHECK(take(execute(call)) == 49);
  TF_DeleteBuffer(encoded);
  TF_DeleteFunction(function);
  TF_DeleteGraph(graph);
  TFE_DeleteContext(own);
}

int main(void) {
  status = TF_NewStatus();
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetDevicePlacementPolicy(options, TFE_DEVICE_PLACEMENT_WARN);
  context = TFE_NewContext(options, status);
  handles_and_ops_describe_themselves();
  functions_come_and_go();
  an_attribute_keeps_its_first_value(), inputs_are_lent(), bad_indices();
  a_policy_is_local_to_its_thread(), metadata_is_empty();
  TFE_DeleteContext(context), TFE_DeleteContextOptions(options);
}
