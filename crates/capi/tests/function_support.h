/* Defining a function, spelling out its whole FunctionDef, and calling it. */
#include "support.h"

#ifdef TFGRAPH_API_2017
#define THEN_OR_NOW(then, now) then
#else
#define THEN_OR_NOW(then, now) now
#endif
#define WHOLE_GRAPH ((Outputs){.count = -1})

static TF_Function* function;

static void start_graph(void) {
  TF_DeleteGraph(graph);
  graph = TF_NewGraph();
}

/* Makes "MyFunc" of the graph, and starts an empty graph to call it from. */
static void define(Outputs body, Outputs inputs, Outputs outputs) {
  const TF_Operation* listed[4];
  for (int i = 0; i < body.count; i++) listed[i] = body.at[i].oper;
  const TF_Operation** opers = body.count < 0 ? NULL : listed;
  TF_DeleteFunction(function);
#ifdef TFGRAPH_API_2017
  function = TF_GraphToFunction(graph, "MyFunc", body.count, opers, inputs.count, inputs.at, outputs.count, outputs.at,
                                NULL, NULL, status);
#else
  function = TF_GraphToFunction(graph, "MyFunc", 0, body.count, opers, inputs.count, inputs.at, outputs.count,
                                outputs.at, NULL, NULL, NULL, status);
#endif
  start_graph();
  if (!function) return;
  CHECK_OK();
  THEN_OR_NOW(TF_GraphAddFunction(graph, function, status), TF_GraphCopyFunction(graph, function, NULL, status));
  CHECK_OK();
}

static void check_same(const char* actual, const char* wanted) {
  if (strcmp(actual, wanted)) fprintf(stderr, "wanted: %s\nactual: %s\n", wanted, actual);
  CHECK(!strcmp(actual, wanted));
}

static void check_refused(TF_Code code, const char* message) {
  CHECK(!function && TF_GetCode(status) == code);
  check_same(TF_Message(status), message);
}

typedef struct {
  const unsigned char *at, *end;
} Message;

static size_t varint(Message* message) {
  size_t value = 0;
  for (int shift = 0;; shift += 7) {
    value |= (size_t)(*message->at & 127) << shift;
    if (*message->at++ < 128) return value;
  }
}

/* Finds the next field with this number. These messages hold only varints and length-delimited fields. */
static bool next(Message* message, size_t number, Message* field) {
  while (message->at < message->end) {
    size_t key = varint(message);
    const unsigned char* start = message->at;
    size_t length = varint(message);
    if ((key & 7) == 2) start = message->at, message->at += length;
    *field = (Message){start, message->at};
    if (key >> 3 == number) return true;
  }
  return false;
}

static char text[8192];
#define SAY(...) snprintf(text + strlen(text), sizeof text - strlen(text), __VA_ARGS__)

/* Says each string field with this number, between `before` and `after`. */
static void say_strings(Message message, size_t number, const char* before, const char* after) {
  for (Message field; next(&message, number, &field);)
    SAY("%s%.*s%s", before, (int)(field.end - field.at), (const char*)field.at, after);
}

static void say_arguments(Message signature, size_t number) {
  SAY("(");
  for (Message argument, type; next(&signature, number, &argument);) {
    say_strings(argument, 1, text[strlen(text) - 1] == '(' ? "" : ", ", ": ");
    CHECK(next(&argument, 3, &type));
    SAY(varint(&type) == TF_INT32 ? "i32" : "another type");
  }
  SAY(")");
}

/* Compares the signature, every node with its op and inputs, and every result, each on a line. */
static void check_definition(const char* wanted) {
  CHECK(function);
  TF_Buffer* buffer = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, buffer, status);
  CHECK_OK();
  const Message whole = {buffer->data, (const unsigned char*)buffer->data + buffer->length};
  Message rest = whole, item;
  *text = 0;
  CHECK(next(&rest, 1, &item));
  say_strings(item, 1, "", "");
  say_arguments(item, 2), SAY(" -> "), say_arguments(item, 3), SAY("\n");
  for (rest = whole; next(&rest, 3, &item); SAY("\n"))
    say_strings(item, 1, "", " = "), say_strings(item, 2, "", ""), say_strings(item, 3, " ", "");
  for (rest = whole; next(&rest, 4, &item);) say_strings(item, 1, "return ", " = "), say_strings(item, 2, "", "\n");
  TF_DeleteBuffer(buffer);
  check_same(text, wanted);
}

/* Adds a node that calls the function. */
static TF_Output call(Outputs arguments) {
  TF_OperationDescription* node = describe("MyFunc", "MyFunc_0", arguments);
  TF_SetDevice(node, "/cpu:0");
  return finish(node);
}

static void say_result(TF_Tensor* tensor) {
  int64_t count = TF_TensorElementCount(tensor);
  bool is_vector = TF_NumDims(tensor) == 1;
  CHECK(TF_TensorType(tensor) == TF_INT32 && TF_NumDims(tensor) <= 1);
  CHECK(TF_TensorByteSize(tensor) == count * sizeof(int32_t));
  SAY("%s%s", *text ? ", " : "", is_vector ? "[" : "");
  for (int i = 0; i < count; i++) SAY("%s%d", i ? " " : "", ((int32_t*)TF_TensorData(tensor))[i]);
  SAY("%s", is_vector ? "]" : "");
  TF_DeleteTensor(tensor);
}

/* Runs a call, with `value`, unless it is NULL, fed to the placeholder "fed". Vectors are written in brackets. */
static void check_results(TF_Output called, TF_Tensor* value, const char* wanted) {
  TF_Session* session = new_session();
  TF_Output fed = {TF_GraphOperationByName(graph, "fed"), 0};
  const TF_Operation* target = called.oper;
  TF_Tensor* results[2];
  int count = TF_OperationNumOutputs(called.oper);
  TF_SessionRun(session, NULL, &fed, &value, value != NULL, OF(called, port(called, 1)).at, results, count, &target,
                count == 0, NULL, status);
  CHECK_OK();
  *text = 0;
  for (int i = 0; i < count; i++) say_result(results[i]);
  check_same(text, wanted);
  TF_DeleteTensor(value), TF_DeleteSession(session, status);
}
