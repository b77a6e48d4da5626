/* The deprecated session, lists of devices, and what is exported only so that programs link. */
#include "support.h"
#include "tensorflow/c/eager/c_api.h"

static void check_one_cpu(TF_DeviceList* devices) {
  CHECK(TF_DeviceListCount(devices) == 1 && SAME_TEXT(TF_DeviceListType(devices, 0, status), "CPU"));
  CHECK(strstr(TF_DeviceListName(devices, 0, status), "CPU:0") && TF_DeviceListMemoryBytes(devices, 0, status) > 0);
  TF_DeviceListIncarnation(devices, 0, status);
  CHECK_OK();
  CHECK(!TF_DeviceListName(devices, 1, status) && TF_GetCode(status) == TF_INVALID_ARGUMENT);
  TF_DeleteDeviceList(devices);
}

static void the_deprecated_session(TF_SessionOptions* options) {
  TF_DeprecatedSession* session = TF_NewDeprecatedSession(options, status);
  TF_Buffer* file = TF_NewBuffer();
  TF_GraphToGraphDef(graph, file, status);
  TF_ExtendGraph(session, file->data, file->length, status);
  TF_DeleteBuffer(file);
  check_one_cpu(TF_DeprecatedSessionListDevices(session, status));

  const char *x = "x:0", *y = "y:0", *handle;
  TF_Tensor *three = integers((int32_t[]){3}, 1), *result;
  TF_Run(session, NULL, &x, &three, 1, &y, &result, 1, NULL, 0, NULL, status);
  CHECK(TF_GetCode(status) == TF_OK && take(result) == -3);
  TF_PRunSetup(session, &x, 1, &y, 1, NULL, 0, &handle, status);
  TF_PRun(session, handle, &x, &three, 1, &y, &result, 1, NULL, 0, status);
  CHECK(TF_GetCode(status) == TF_OK && take(result) == -3);
  TF_DeletePRunHandle(handle);

  TF_CloseDeprecatedSession(session, status);
  TF_Run(session, NULL, &x, &three, 1, &y, &result, 1, NULL, 0, NULL, status);
  CHECK_CODE(TF_CANCELLED);
  TF_DeleteDeprecatedSession(session, status);
  TF_DeleteTensor(three);
  TF_Reset(options, NULL, 0, status);
  CHECK_OK();
}

static void a_sessions_life(TF_SessionOptions* options) {
  TFG_SetBfloat16(options, 1);
  TF_Session* session = TF_NewSession(graph, options, status);
  check_one_cpu(TF_SessionListDevices(session, status));
  TF_Output late = constant("late", 8);
  TF_ExtendSession(session, status);
  TF_Tensor* result;
  TF_SessionRun(session, NULL, NULL, NULL, 0, &late, &result, 1, NULL, 0, NULL, status);
  CHECK(TF_GetCode(status) == TF_OK && take(result) == 8);
  TF_CloseSession(session, status);
  TF_SessionRun(session, NULL, NULL, NULL, 0, &late, &result, 1, NULL, 0, NULL, status);
  CHECK(TF_GetCode(status) == TF_CANCELLED && !result);
  TF_DeleteSession(session, status);

  TF_SetTarget(options, "no-such-runtime");
  CHECK(!TF_NewSession(graph, options, status));
}

#define CHECK_REFUSED(call)                \
  do {                                     \
    TF_SetStatus(status, TF_OK, "");       \
    call;                                  \
    CHECK_CODE(TF_UNIMPLEMENTED);          \
  } while (0)

static void never_called(const char* message) { CHECK(!message); }

static void refusals(void) {
  TF_RegisterLogListener(never_called);
  CHECK_REFUSED(TF_ServerStart(NULL, status));
  CHECK_REFUSED(TF_ServerStop(NULL, status));
  CHECK_REFUSED(TF_ServerJoin(NULL, status));
  CHECK(SAME_TEXT(TF_ServerTarget(NULL), ""));
  TF_DeleteServer(NULL);
  CHECK_REFUSED(TFE_ContextSetServerDef(NULL, 0, "", 0, status));
  CHECK_REFUSED(TF_RegisterFilesystemPlugin("plugin.so", status));
  CHECK_REFUSED(TF_NewApiDefMap(NULL, status));
  CHECK_REFUSED(TF_ApiDefMapPut(NULL, "", 0, status));
  CHECK_REFUSED(TF_ApiDefMapGet(NULL, "", 0, status));
  TF_DeleteApiDefMap(NULL);
  CHECK_REFUSED(TF_GraphImportGraphDefWithResultsNoSerialization(graph, NULL, NULL, status));
}

int main(void) {
  status = TF_NewStatus();
  graph = TF_NewGraph();
  apply("Neg", "y", OF(input("x")));
  TF_SessionOptions* options = TF_NewSessionOptions();
  the_deprecated_session(options);
  a_sessions_life(options);
  refusals();
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
