/* TF_GraphToFunction: names, results and messages, under today's rules and, with TFGRAPH_API_2017, those of 2017. */
#include "support.h"

#ifdef TFGRAPH_API_2017
#define THEN_OR_NOW(then, now) then
#else
#define THEN_OR_NOW(then, now) now
#endif
#define WHOLE_GRAPH ((Outputs){.count = -1})

static TF_Function* function;
static TF_Output feed1, feed2;

static void start(void) {
  TF_DeleteGraph(graph);
  graph = TF_NewGraph();
}

static void two_feeds(void) { start(), feed1 = input("feed1"), feed2 = input("feed2"); }
static TF_Output sum(void) { return two_feeds(), apply("AddN", "add", OF(feed1, feed2)); }

static TF_Output sum_after(TF_Output control) {
  TF_OperationDescription* node = describe("AddN", "add", OF(feed1, feed2));
  TF_AddControlInput(node, control.oper);
  return finish(node);
}

static TF_Output split3(TF_Output whole) {
  TF_OperationDescription* node = describe("Split", "split3", OF(constant("split3_const0", 0), whole));
  TF_SetAttrInt(node, "num_split", 3);
  return finish(node);
}

static void define(Outputs body, Outputs inputs, Outputs outputs) {
  const TF_Operation* opers[4];
  for (int i = 0; i < body.count; i++) opers[i] = body.at[i].oper;
  TF_DeleteFunction(function);
#ifdef TFGRAPH_API_2017
  function = TF_GraphToFunction(graph, "MyFunc", body.count, opers, inputs.count, inputs.at, outputs.count, outputs.at,
                                NULL, NULL, status);
#else
  function = TF_GraphToFunction(graph, "MyFunc", 0, body.count, opers, inputs.count, inputs.at, outputs.count,
                                outputs.at, NULL, NULL, NULL, status);
#endif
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
    size_t key = varint(message), length = varint(message);
    if ((key & 7) != 2) continue;
    *field = (Message){message->at, message->at + length};
    message->at += length;
    if (key >> 3 == number) return true;
  }
  return false;
}

static char outline[4096];

static void append(Message message, size_t number, const char* format) {
  for (Message text; next(&message, number, &text);)
    sprintf(outline + strlen(outline), format, (int)(text.end - text.at), text.at);
}

/* Writes the function as "inputs -> outputs | node input input; ... | result=tensor ...". */
static void make_outline(void) {
  CHECK_OK();
  TF_Buffer* buffer = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, buffer, status);
  Message whole = {buffer->data, (const unsigned char*)buffer->data + buffer->length}, rest = whole, signature, item;
  CHECK(next(&rest, 1, &signature));
  *outline = 0;
  for (rest = signature; next(&rest, 2, &item);) append(item, 1, "%.*s ");
  strcat(outline, "->");
  for (rest = signature; next(&rest, 3, &item);) append(item, 1, " %.*s");
  strcat(outline, " |");
  for (rest = whole; next(&rest, 3, &item); strcat(outline, ";")) append(item, 1, " %.*s"), append(item, 3, " %.*s");
  strcat(outline, " |");
  for (rest = whole; next(&rest, 4, &item);) append(item, 1, " %.*s"), append(item, 2, "=%.*s");
  TF_DeleteBuffer(buffer);
}

static void has(const char* part) {
  make_outline();
  if (!strstr(outline, part)) fprintf(stderr, "wanted: %s\nin:     %s\n", part, outline);
  CHECK(strstr(outline, part));
}

static void is(const char* whole) { has(whole); CHECK(!strcmp(outline, whole)); }

/* Calls the function in a new graph. `results` has every element of every output. */
static void calls(Outputs (*arguments)(void), const char* results) {
  start();
  THEN_OR_NOW(TF_GraphAddFunction(graph, function, status), TF_GraphCopyFunction(graph, function, NULL, status));
  TF_Output call = apply("MyFunc", "call", arguments());
  TF_Session* session = new_session();
  TF_Tensor* values[2];
  int count = TF_OperationNumOutputs(call.oper);
  const TF_Operation* target = call.oper;
  TF_SessionRun(session, NULL, NULL, NULL, 0, OF(call, port(call, 1)).at, values, count, &target, 1, NULL, status);
  CHECK_OK();
  char text[64] = "";
  for (int i = 0; i < count; TF_DeleteTensor(values[i++]))
    for (int j = 0; j < TF_TensorElementCount(values[i]); j++)
      sprintf(text + strlen(text), *text ? " %d" : "%d", ((int32_t*)TF_TensorData(values[i]))[j]);
  CHECK(!strcmp(text, results));
  TF_DeleteSession(session, status);
}

static Outputs nothing(void) { return NONE; }
static Outputs three(void) { return OF(constant("a", 3)); }
static Outputs two_three(void) { return OF(constant("a", 2), constant("b", 3)); }
static Outputs two_five(void) { return OF(constant("a", 2), constant("b", 5)); }
static Outputs two_three_ten(void) { return OF(constant("a", 2), constant("b", 3), constant("c", 10)); }
static Outputs one_to_six(void) { return OF(constant_of("a", (int32_t[]){1, 2, 3, 4, 5, 6}, 6)); }

static void fails(TF_Code code, const char* message) {
  CHECK(!function && TF_GetCode(status) == code);
  CHECK(!strcmp(TF_Message(status), message));
}

static void single_ops(void) {
  start(), define(WHOLE_GRAPH, NONE, OF(constant("scalar10", 10)));
  is("-> scalar10 | scalar10_0; | scalar10=scalar10_0:output:0"), calls(nothing, "10");

  start(), feed1 = input("feed"), define(WHOLE_GRAPH, OF(feed1), OF(apply("Neg", "neg", OF(feed1))));
  is("feed -> neg | neg_0 feed; | neg=neg_0:y:0"), calls(three, "-3");

  start(), feed1 = input("feed"), define(WHOLE_GRAPH, OF(feed1), OF(feed1));
  is(THEN_OR_NOW("feed -> feed_0 | | feed_0=feed", "feed_0 -> feed | | feed=feed_0")), calls(three, "3");

  two_feeds(), define(WHOLE_GRAPH, OF(feed1, feed2), OF(feed2, feed1));
  has(THEN_OR_NOW("feed1 feed2 -> feed2_0 feed1_0 | |", "feed1_0 feed2_0 -> feed2 feed1 | |")), calls(two_three, "3 2");

  TF_Output add = sum();
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(add));
  is("feed1 feed2 -> add | add_0 feed1 feed2; | add=add_0:sum:0"), calls(two_three, "5");

  sum(), define(WHOLE_GRAPH, OF(feed1, feed2), NONE);
  is("feed1 feed2 -> | add feed1 feed2; |"), calls(two_three, "");

  add = sum(), define(WHOLE_GRAPH, OF(feed1, feed2), OF(add, add));
  is("feed1 feed2 -> add add_0 | add_1 feed1 feed2; | add=add_1:sum:0 add_0=add_1:sum:0"), calls(two_three, "5 5");
}

static void chains(void) {
  for (int variant = 0; variant < 3; variant++) {
    two_feeds();
    TF_Output feed3 = input("feed3"), add1 = apply("AddN", "add1", OF(feed1, feed2));
    TF_Output add2 = apply("AddN", "add2", OF(add1, feed3));
    if (variant == 0) {
      define(WHOLE_GRAPH, OF(feed1, feed2, feed3), OF(add2));
      is("feed1 feed2 feed3 -> add2 | add1 feed1 feed2; add2_0 add1:sum:0 feed3; | add2=add2_0:sum:0");
      calls(two_three_ten, "15");
    } else if (variant == 1) {
      define(WHOLE_GRAPH, OF(feed1, feed2, feed3), OF(add1, add2));
      has("-> add1 add2 | add1_0 feed1 feed2; add2_0 add1_0:sum:0 feed3; |"), calls(two_three_ten, "5 15");
    } else {
      define(OF(add2), OF(add1, feed3), OF(add2));
      is("add1 feed3 -> add2 | add2_0 add1 feed3; | add2=add2_0:sum:0"), calls(two_three, "5");
    }
  }
}

static void splits(void) {
  start(), feed1 = input("feed"), define(WHOLE_GRAPH, OF(feed1), OF(port(split3(feed1), 1)));
  is("feed -> split3 | split3_const0; split3_0 split3_const0:output:0 feed; | split3=split3_0:output:1");
  calls(one_to_six, "3 4");

  start(), feed1 = input("feed");
  TF_Output parts = split3(feed1);
  define(WHOLE_GRAPH, OF(feed1), OF(parts, port(parts, 2)));
  has("| split3=split3_1:output:0 split3_0=split3_1:output:2"), calls(one_to_six, "1 2 5 6");

  start(), parts = split3(input("feed"));
  TF_Output add = apply("AddN", "add", OF(parts, port(parts, 2)));
  define(WHOLE_GRAPH, OF(parts, port(parts, 2)), OF(add));
  fails(TF_INVALID_ARGUMENT, "When `num_opers` is set to -1, nodes referenced in `inputs` must have a single output. "
                             "Node split3 has 3 outputs. Encountered while creating function 'MyFunc'");
  define(OF(add), OF(parts, port(parts, 2)), OF(add));
  is("split3 split3_0 -> add | add_0 split3 split3_0; | add=add_0:sum:0"), calls(two_three, "5");
}

static void loop(void) {
  two_feeds();
  TF_Graph* outer = graph;
  TF_WhileParams params = TF_NewWhile(graph, OF(feed1, feed2).at, 2, status);
  params.name = "test_loop";
  graph = params.cond_graph;
  params.cond_output = apply("Less", "less", OF(params.cond_inputs[0], params.cond_inputs[1]));
  graph = params.body_graph;
  TF_Output add = apply("AddN", "add1", OF(params.body_inputs[0], params.body_inputs[1]));
  params.body_outputs[0] = apply("AddN", "add2", OF(add, constant("one", 1)));
  params.body_outputs[1] = params.body_inputs[1];
  graph = outer;
  TF_Output exits[2];
  TF_FinishWhile(&params, status, exits);
  CHECK_OK();
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(exits[0]));
  has("feed1 feed2 -> test_loop_exit | test_loop/Enter feed1;"), has(" test_loop/Merge test_loop/Enter:output:0 ");
  has(" test_loop/Switch test_loop/Merge:output:0 "), has(" test_loop/Exit test_loop/Switch:output_false:0;");
  has("| test_loop_exit=test_loop/Exit:output:0"), calls(two_five, "8");
}

static void control_edges(void) {
  two_feeds();
  TF_Output add = sum_after(constant("scalar", 5));
  define(OF(add), OF(feed1, feed2), OF(add));
  fails(TF_INVALID_ARGUMENT, "The source of control edge [id=3 scalar:-1 -> add:-1] is not in the body. "
                             "Encountered while creating function 'MyFunc'");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(add));
  is("feed1 feed2 -> add | scalar; add_0 feed1 feed2 ^scalar; | add=add_0:sum:0"), calls(two_three, "5");

  two_feeds(), add = sum_after(feed1), define(WHOLE_GRAPH, OF(feed1, feed2), OF(add));
  THEN_OR_NOW(fails(TF_INVALID_ARGUMENT, "The source of control edge [id=3 feed1:-1 -> add:-1] is not in the body. "
                                         "Encountered while creating function 'MyFunc'"),
              (has("| add_0 feed1 feed2 ^feed1; |"), calls(two_three, "5")));
}

static void mistakes(void) {
  TF_Output add = sum(), null = {NULL, 3};
  TF_Code too_high = THEN_OR_NOW(TF_INVALID_ARGUMENT, TF_OUT_OF_RANGE);
  define(WHOLE_GRAPH, OF(feed1, feed1), OF(add));
  fails(TF_INVALID_ARGUMENT, "TF_Output feed1:0 appears more than once in the input list");
  define(WHOLE_GRAPH, OF(feed1, port(feed2, 2)), OF(add));
  fails(too_high, "Node 'feed2' (type: 'Placeholder', num of outputs: 1) does not have output 2\n"
                  "\tEncountered while processing input 1 into function 'MyFunc'");
  define(WHOLE_GRAPH, OF(feed1, null), OF(add));
  fails(TF_INVALID_ARGUMENT, "Node is null\n\tEncountered while processing input 1 into function 'MyFunc'");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(port(add, 3)));
  fails(too_high, "Node 'add' (type: 'AddN', num of outputs: 1) does not have output 3\n"
                  "\tEncountered while processing output 0 from function 'MyFunc'");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(null));
  fails(TF_INVALID_ARGUMENT, "Node is null\n\tEncountered while processing output 0 from function 'MyFunc'");
  define(OF(add), OF(feed1), OF(add));
  fails(TF_INVALID_ARGUMENT, "Input 1, 'feed2:0', of node 'add' in function 'MyFunc' is not available. "
                             "You might need to include it in inputs or include its source node in the body");
  define(OF(add), OF(feed1, feed2), OF(add, constant("scalar", 2)));
  fails(TF_INVALID_ARGUMENT, "TF_Output scalar:0 is neither in the function body nor among function inputs. "
                             "Encountered while creating function 'MyFunc'");
}

int main(void) {
  status = TF_NewStatus();
  single_ops(), chains(), splits(), loop(), control_edges(), mistakes();
}
