/* Sessions, partial runs, names, bad handles, and what a thousand sessions leave behind. */
#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>

#include "support.h"

static void partial_run(void) {
  graph = TF_NewGraph();
  TF_Output a = input("a"), b = input("b"), minus = apply("Neg", "minus", OF(a)), sum = apply("Add", "sum", OF(minus, b));
  TF_Session* session = new_session();
  const char* handle;
  TF_SessionPRunSetup(session, OF(a, b).at, 2, OF(minus, sum).at, 2, NULL, 0, &handle, status);
  TF_Tensor *seven = integers((int32_t[]){7}, 1), *result;
  TF_SessionPRun(session, handle, &a, &seven, 1, &minus, &result, 1, NULL, 0, status);
  CHECK_OK();
  CHECK(take(result) == -7);
  TF_SessionPRun(session, handle, NULL, NULL, 0, &sum, &result, 1, NULL, 0, status);
  CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT && !result);
  *(int32_t*)TF_TensorData(seven) = 10;
  TF_SessionPRun(session, handle, &b, &seven, 1, &sum, &result, 1, NULL, 0, status);
  CHECK_OK();
  CHECK(take(result) == 3);
  TF_DeletePRunHandle(handle), TF_DeleteTensor(seven), TF_DeleteGraph(graph), TF_DeleteSession(session, status);
}

static void unusual_names(void) {
  graph = TF_NewGraph();
  TF_Output x = constant("const/0/[1 2 3 4]", 3), y = apply("Neg", "_(1+2i): \xc3\xa9", OF(x));
  CHECK(TF_GraphOperationByName(graph, "const/0/[1 2 3 4]") == x.oper);
  TF_Session* session = new_session();
  TF_Tensor* results[2];
  TF_SessionRun(session, NULL, NULL, NULL, 0, OF(x, y).at, results, 2, NULL, 0, NULL, status);
  CHECK_OK();
  CHECK(take(results[0]) == 3 && take(results[1]) == -3);
  const char* ambiguous[] = {"", "^x", "x:1"};
  for (int i = 0; i < 3; i++) {
    CHECK(!TF_FinishOperation(describe("Neg", ambiguous[i], OF(x)), status));
    CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT);
  }
  TF_DeleteGraph(graph), TF_DeleteSession(session, status);
}

static void bad_handles(void) {
  graph = TF_NewGraph();
  TF_Output x = input("x");
  TF_GraphGetTensorNumDims(graph, port(x, 5), status);
  CHECK(TF_GetCode(status) == TF_OUT_OF_RANGE);
  TF_GraphGetTensorNumDims(NULL, x, status);
  CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT);
  CHECK(!TF_FinishOperation(describe("Neg", "y", OF((TF_Output){NULL, 0})), status));
  CHECK(!TF_NewServer("", 0, status) && TF_GetCode(status) == TF_UNIMPLEMENTED);
  TF_DeleteGraph(graph);
}

static TF_Code code_of_run(TF_SessionOptions* options, TF_Output target) {
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, (const TF_Operation*[]){target.oper}, 1, NULL, status);
  TF_Code code = TF_GetCode(status);
  TF_DeleteSession(session, status);
  return code;
}

static TF_Output text_constant(const char* name, const char* text) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
  TF_TString_Init(TF_TensorData(tensor)), TF_TString_Copy(TF_TensorData(tensor), text, strlen(text));
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_SetAttrTensor(node, "value", tensor, status), TF_SetAttrType(node, "dtype", TF_STRING);
  TF_TString_Dealloc(TF_TensorData(tensor)), TF_DeleteTensor(tensor);
  return finish(node);
}

static void restrictions(void) {
  char folder[] = "/tmp/tfgraph-XXXXXX", path[64];
  CHECK(mkdtemp(folder));
  snprintf(path, sizeof path, "%s/note", folder);
  graph = TF_NewGraph();
  TF_Output name = text_constant("name", path);
  TF_Output writing = apply("WriteFile", "write", OF(name, name)), reading = apply("ReadFile", "read", OF(name));
  TF_SessionOptions* options = TF_NewSessionOptions();
  CHECK(code_of_run(options, writing) == TF_OK && code_of_run(options, reading) == TF_OK);
  TFG_RestrictFiles(options, NULL, 0, NULL, 0, status);
  CHECK(code_of_run(options, writing) == TF_PERMISSION_DENIED && code_of_run(options, reading) == TF_PERMISSION_DENIED);
  TFG_RestrictFiles(options, (const char*[]){folder}, 1, NULL, 0, status);
  CHECK(code_of_run(options, writing) == TF_PERMISSION_DENIED && code_of_run(options, reading) == TF_OK);
  TFG_RestrictFiles(options, NULL, 0, (const char*[]){folder}, 1, status);
  CHECK(code_of_run(options, writing) == TF_OK);
  TFG_RestrictFiles(options, NULL, 1, NULL, 0, status);
  CHECK(TF_GetCode(status) == TF_INVALID_ARGUMENT && code_of_run(options, reading) == TF_PERMISSION_DENIED);
  CHECK(!remove(path) && !remove(folder));

  TF_Output size = constant_of("size", (int32_t[]){4096, 2048}, 2), large = apply("Fill", "fill", OF(size, constant("one", 1)));
  TFG_SetMemoryLimit(options, 1 << 20);
  CHECK(code_of_run(options, large) == TF_RESOURCE_EXHAUSTED);
  TF_DeleteSessionOptions(options), TF_DeleteGraph(graph);
}

static TF_Output float_constant(const char* name, float value) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof value);
  *(float*)TF_TensorData(tensor) = value;
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_SetAttrTensor(node, "value", tensor, status), TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_DeleteTensor(tensor);
  return finish(node);
}

/* Whether x * 0.3 * 0.7 is rounded after each product, for x from 1 to 20. */
static bool rounds_as_written(bool is_strict) {
  graph = TF_NewGraph();
  TF_Output x = input("x");
  TF_OperationDescription* cast = describe("Cast", "cast", OF(x));
  TF_SetAttrType(cast, "DstT", TF_FLOAT);
  TF_Output scaled = apply("Mul", "scaled", OF(finish(cast), float_constant("a", 0.3f)));
  TF_Output y = apply("Mul", "y", OF(scaled, float_constant("b", 0.7f)));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TFG_SetStrictArithmetic(options, is_strict);
  TF_Session* session = TF_NewSession(graph, options, status);
  bool agrees = true;
  for (int32_t value = 1; value <= 20; value++) {
    TF_Tensor *fed = integers(&value, 1), *result;
    TF_SessionRun(session, NULL, &x, &fed, 1, &y, &result, 1, NULL, 0, NULL, status);
    CHECK_OK();
    agrees &= *(float*)TF_TensorData(result) == value * 0.3f * 0.7f;
    TF_DeleteTensor(fed), TF_DeleteTensor(result);
  }
  TF_DeleteSession(session, status), TF_DeleteSessionOptions(options), TF_DeleteGraph(graph);
  return agrees;
}

static void a_timeout_covers_loading(const TF_SessionOptions* options) {
  /* RunOptions { timeout_in_ms: 50 } */
  TF_Buffer* run_options = TF_NewBufferFromString("\x10\x32", 2);
  const char *folder = "crates/tests/models/endless_start", *tag = "serve";
  CHECK(!TF_LoadSessionFromSavedModel(options, run_options, folder, &tag, 1, graph = TF_NewGraph(), NULL, status));
  CHECK(TF_GetCode(status) == TF_DEADLINE_EXCEEDED);
  TF_DeleteBuffer(run_options), TF_DeleteGraph(graph);
}

static void run_and_delete(TF_Session* session) {
  CHECK_OK();
  TF_Output x = TFG_SignatureInput(session, "serving_default", "x", status);
  TF_Output y = TFG_SignatureOutput(session, "serving_default", "y", status);
  TF_Tensor *row = TF_AllocateTensor(TF_FLOAT, (int64_t[]){1, 2}, 2, 8), *result;
  memcpy(TF_TensorData(row), (float[]){10, 100}, 8);
  TF_SessionRun(session, NULL, &x, &row, 1, &y, &result, 1, NULL, 0, NULL, status);
  CHECK_OK();
  CHECK(!memcmp(TF_TensorData(result), (float[]){21, 301}, 8));
  TF_DeleteTensor(row), TF_DeleteTensor(result), TF_DeleteSession(session, status), TF_DeleteGraph(graph);
}

static void from_memory(const char* folder, const TF_SessionOptions* options) {
  static char contents[3][1 << 16];
  TFG_File files[] = {{.path = "saved_model.pb"}, {.path = "variables/variables.index"},
                      {.path = "variables/variables.data-00000-of-00001"}};
  for (int i = 0; i < 3; i++) {
    snprintf(contents[i], sizeof *contents, "%s/%s", folder, files[i].path);
    FILE* file = fopen(contents[i], "rb");
    CHECK(file);
    files[i].data = contents[i], files[i].length = fread(contents[i], 1, sizeof *contents, file);
    fclose(file);
  }
  run_and_delete(TFG_LoadSessionFromMemory(options, files, 3, NULL, 0, graph = TF_NewGraph(), status));
}

/* A figure from Linux's account of this process; 0 on other systems. */
static long usage(const char* format) {
  long value = 0;
  FILE* file = fopen("/proc/self/status", "r");
  for (char line[256]; file && fgets(line, sizeof line, file);) sscanf(line, format, &value);
  if (file) fclose(file);
  return value;
}

static void many_sessions(const char* folder, const TF_SessionOptions* options) {
  /* Valgrind holds freed memory back, and finds the leaks by itself. */
  bool is_watched = getenv("UNDER_VALGRIND");
  long kibibytes = 0, threads = 0;
  for (int cycle = 0; cycle < (is_watched ? 60 : 1050); cycle++) {
    if (cycle == 50) kibibytes = usage("RssAnon: %ld"), threads = usage("Threads: %ld");
    const char* tag = "serve";
    run_and_delete(TF_LoadSessionFromSavedModel(options, NULL, folder, &tag, 1, graph = TF_NewGraph(), NULL, status));
  }
  CHECK(is_watched || usage("RssAnon: %ld") - kibibytes < 512);
  CHECK(usage("Threads: %ld") == threads);
}

int main(int argc, char** argv) {
  status = TF_NewStatus();
  CHECK(argc == 2 && !strncmp(TF_Version(), "2.22.0", 6));
  TF_SessionOptions* options = TF_NewSessionOptions();
  TFG_SetThreads(options, 2);
  partial_run(), unusual_names(), bad_handles(), restrictions();
  CHECK(rounds_as_written(true) && !rounds_as_written(false));
  a_timeout_covers_loading(options);
  from_memory(argv[1], options);
  TFG_MapFiles(options, 1);
  many_sessions(argv[1], options);
  TF_DeleteSessionOptions(options);
}
