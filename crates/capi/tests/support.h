/* What the C tests share: checks, and short ways to build and run graphs of 32-bit integers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"

static TF_Status* status;
static TF_Graph* graph;

#define CHECK(holds)                                                                           \
  do {                                                                                         \
    if (!(holds)) {                                                                            \
      fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #holds, TF_Message(status));     \
      exit(1);                                                                                 \
    }                                                                                          \
  } while (0)
#define CHECK_OK() CHECK(TF_GetCode(status) == TF_OK)
#define CHECK_CODE(code) CHECK(TF_GetCode(status) == (code))
#define SAME_TEXT(a, b) (strcmp(a, b) == 0)

typedef struct {
  int count;
  TF_Output at[4];
} Outputs;
#define OF(...) ((Outputs){sizeof((TF_Output[]){__VA_ARGS__}) / sizeof(TF_Output), {__VA_ARGS__}})
#define NONE ((Outputs){0})

static inline TF_Output port(TF_Output output, int index) { return (TF_Output){output.oper, index}; }

static inline TF_Tensor* integers(const int32_t* values, int64_t count) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_INT32, &count, count > 1, count * sizeof *values);
  memcpy(TF_TensorData(tensor), values, count * sizeof *values);
  return tensor;
}

static inline int32_t take(TF_Tensor* tensor) {
  int32_t value = *(int32_t*)TF_TensorData(tensor);
  TF_DeleteTensor(tensor);
  return value;
}

static inline TF_Output finish(TF_OperationDescription* node) {
  TF_Output output = {TF_FinishOperation(node, status), 0};
  CHECK_OK();
  return output;
}

static inline TF_Output input(const char* name) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", name);
  TF_SetAttrType(node, "dtype", TF_INT32);
  return finish(node);
}

static inline TF_Output constant_of(const char* name, const int32_t* values, int count) {
  TF_OperationDescription* node = TF_NewOperation(graph, "Const", name);
  TF_Tensor* tensor = integers(values, count);
  TF_SetAttrTensor(node, "value", tensor, status);
  TF_SetAttrType(node, "dtype", TF_INT32);
  TF_DeleteTensor(tensor);
  return finish(node);
}

static inline TF_Output constant(const char* name, int32_t value) { return constant_of(name, &value, 1); }

static inline TF_OperationDescription* describe(const char* op, const char* name, Outputs inputs) {
  TF_OperationDescription* node = TF_NewOperation(graph, op, name);
  if (!strcmp(op, "AddN")) TF_AddInputList(node, inputs.at, inputs.count);
  else for (int i = 0; i < inputs.count; i++) TF_AddInput(node, inputs.at[i]);
  return node;
}

static inline TF_Output apply(const char* op, const char* name, Outputs inputs) {
  return finish(describe(op, name, inputs));
}

static inline TF_Session* new_session(void) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_DeleteSessionOptions(options);
  CHECK_OK();
  return session;
}

static inline bool holds(const void* data, size_t length, const char* text) {
  for (size_t at = 0; at + strlen(text) <= length; at++) {
    if (memcmp((const char*)data + at, text, strlen(text)) == 0) return true;
  }
  return false;
}

/* Whether an encoded message holds the text. Frees the buffer. */
static inline bool mentions(TF_Buffer* buffer, const char* text) {
  TF_Buffer content = TF_GetBuffer(buffer);
  bool found = holds(content.data, content.length, text);
  TF_DeleteBuffer(buffer);
  return found;
}

/* The scalar `y` in a new session, with `x` fed. */
static inline int32_t value_of(TF_Output y, TF_Output x, int32_t fed) {
  TF_Session* session = new_session();
  TF_Tensor *value = integers(&fed, 1), *result = NULL;
  TF_SessionRun(session, NULL, &x, &value, 1, &y, &result, 1, NULL, 0, NULL, status);
  CHECK_OK();
  TF_DeleteTensor(value);
  TF_DeleteSession(session, status);
  return take(result);
}
