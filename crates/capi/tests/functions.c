/* TF_GraphToFunction: definitions, results and messages, under today's rules and, with TFGRAPH_API_2017, those of 2017.
 * The scenarios bear the names that they have in TensorFlow's tests. */
#include "function_support.h"

#define INDEX_TOO_HIGH THEN_OR_NOW(TF_INVALID_ARGUMENT, TF_OUT_OF_RANGE)

static TF_Tensor* scalar(int32_t value) { return integers(&value, 1); }
static TF_Tensor* one_to_six(void) { return integers((int32_t[]){1, 2, 3, 4, 5, 6}, 6); }
static TF_Output add(const char* name, TF_Output a, TF_Output b) { return apply("AddN", name, OF(a, b)); }

static TF_Output add_after(TF_Output control, TF_Output a, TF_Output b) {
  TF_OperationDescription* node = describe("AddN", "add", OF(a, b));
  TF_AddControlInput(node, control.oper);
  return finish(node);
}

static TF_Output split3(TF_Output whole) {
  TF_OperationDescription* node = describe("Split", "split3", OF(constant("split3_const0", 0), whole));
  TF_SetAttrInt(node, "num_split", 3);
  return finish(node);
}

/* Calls the function on a constant 2 and a fed 3. */
static void check_two_and_three(const char* results) {
  check_results(call(OF(constant("two", 2), input("fed"))), scalar(3), results);
}

static void check_two_ten_and_three(const char* results) {
  check_results(call(OF(constant("two", 2), constant("ten", 10), input("fed"))), scalar(3), results);
}

static void one_op_zero_inputs_one_output(void) {
  define(WHOLE_GRAPH, NONE, OF(constant("scalar10", 10)));
  check_results(call(NONE), NULL, "10");
  check_definition("MyFunc() -> (scalar10: i32)\n"
                   "scalar10_0 = Const\n"
                   "return scalar10 = scalar10_0:output:0\n");
}

static void one_op_one_input_one_output(void) {
  TF_Output feed = input("feed");
  define(WHOLE_GRAPH, OF(feed), OF(apply("Neg", "neg", OF(feed))));
  check_results(call(OF(input("fed"))), scalar(3), "-3");
  check_definition("MyFunc(feed: i32) -> (neg: i32)\n"
                   "neg_0 = Neg feed\n"
                   "return neg = neg_0:y:0\n");
}

static void zero_ops_identity(void) {
  TF_Output feed = input("feed");
  define(WHOLE_GRAPH, OF(feed), OF(feed));
  check_results(call(OF(input("fed"))), scalar(3), "3");
  check_definition(THEN_OR_NOW("MyFunc(feed: i32) -> (feed_0: i32)\n"
                               "return feed_0 = feed\n",
                               "MyFunc(feed_0: i32) -> (feed: i32)\n"
                               "return feed = feed_0\n"));
}

static void zero_ops_permutation(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(feed2, feed1));
  check_two_and_three("3, 2");
  check_definition(THEN_OR_NOW("MyFunc(feed1: i32, feed2: i32) -> (feed2_0: i32, feed1_0: i32)\n"
                               "return feed2_0 = feed2\n"
                               "return feed1_0 = feed1\n",
                               "MyFunc(feed1_0: i32, feed2_0: i32) -> (feed2: i32, feed1: i32)\n"
                               "return feed2 = feed2_0\n"
                               "return feed1 = feed1_0\n"));
}

static void one_op_two_inputs_one_output(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(add("add", feed1, feed2)));
  check_two_and_three("5");
  check_definition("MyFunc(feed1: i32, feed2: i32) -> (add: i32)\n"
                   "add_0 = AddN feed1 feed2\n"
                   "return add = add_0:sum:0\n");
}

static void one_op_two_inputs_zero_outputs(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  add("add", feed1, feed2);
  define(WHOLE_GRAPH, OF(feed1, feed2), NONE);
  check_two_and_three("");
  check_definition("MyFunc(feed1: i32, feed2: i32) -> ()\n"
                   "add = AddN feed1 feed2\n");
}

static void two_ops_three_inputs_one_output(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), feed3 = input("feed3");
  TF_Output add1 = add("add1", feed1, feed2), add2 = add("add2", add1, feed3);
  define(WHOLE_GRAPH, OF(feed1, feed2, feed3), OF(add2));
  check_two_ten_and_three("15");
  check_definition("MyFunc(feed1: i32, feed2: i32, feed3: i32) -> (add2: i32)\n"
                   "add1 = AddN feed1 feed2\n"
                   "add2_0 = AddN add1:sum:0 feed3\n"
                   "return add2 = add2_0:sum:0\n");
}

static void one_op_two_inputs_two_duplicate_outputs(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), sum = add("add", feed1, feed2);
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(sum, sum));
  check_two_and_three("5, 5");
  check_definition("MyFunc(feed1: i32, feed2: i32) -> (add: i32, add_0: i32)\n"
                   "add_1 = AddN feed1 feed2\n"
                   "return add = add_1:sum:0\n"
                   "return add_0 = add_1:sum:0\n");
}

static void two_ops_three_inputs_two_outputs(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), feed3 = input("feed3");
  TF_Output add1 = add("add1", feed1, feed2), add2 = add("add2", add1, feed3);
  define(WHOLE_GRAPH, OF(feed1, feed2, feed3), OF(add1, add2));
  check_two_ten_and_three("12, 15");
  check_definition("MyFunc(feed1: i32, feed2: i32, feed3: i32) -> (add1: i32, add2: i32)\n"
                   "add1_0 = AddN feed1 feed2\n"
                   "add2_0 = AddN add1_0:sum:0 feed3\n"
                   "return add1 = add1_0:sum:0\n"
                   "return add2 = add2_0:sum:0\n");
}

static void from_subset_of_ops(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), feed3 = input("feed3");
  TF_Output add1 = add("add1", feed1, feed2), add2 = add("add2", add1, feed3);
  define(OF(add2), OF(add1, feed3), OF(add2));
  check_two_and_three("5");
  check_definition("MyFunc(add1: i32, feed3: i32) -> (add2: i32)\n"
                   "add2_0 = AddN add1 feed3\n"
                   "return add2 = add2_0:sum:0\n");
}

static void using_one_output_of_split(void) {
  TF_Output feed = input("feed"), parts = split3(feed);
  define(WHOLE_GRAPH, OF(feed), OF(port(parts, 1)));
  check_results(call(OF(input("fed"))), one_to_six(), "[3 4]");
  check_definition("MyFunc(feed: i32) -> (split3: i32)\n"
                   "split3_const0 = Const\n"
                   "split3_0 = Split split3_const0:output:0 feed\n"
                   "return split3 = split3_0:output:1\n");
}

static void using_two_outputs_of_split(void) {
  TF_Output feed = input("feed"), parts = split3(feed);
  define(WHOLE_GRAPH, OF(feed), OF(parts, port(parts, 2)));
  check_results(call(OF(input("fed"))), one_to_six(), "[1 2], [5 6]");
  check_definition("MyFunc(feed: i32) -> (split3: i32, split3_0: i32)\n"
                   "split3_const0 = Const\n"
                   "split3_1 = Split split3_const0:output:0 feed\n"
                   "return split3 = split3_1:output:0\n"
                   "return split3_0 = split3_1:output:2\n");
}

static void using_two_outputs_of_split_as_inputs(void) {
  TF_Output parts = split3(input("feed")), sum = add("add", parts, port(parts, 2));
  define(OF(sum), OF(parts, port(parts, 2)), OF(sum));
  check_two_and_three("5");
  check_definition("MyFunc(split3: i32, split3_0: i32) -> (add: i32)\n"
                   "add_0 = AddN split3 split3_0\n"
                   "return add = add_0:sum:0\n");
}

static void nodes_used_in_inputs_must_have_single_output(void) {
  TF_Output parts = split3(constant_of("const_array", (int32_t[]){1, 2, 3}, 3));
  define(WHOLE_GRAPH, OF(parts, port(parts, 2)), OF(add("add", parts, port(parts, 2))));
  check_refused(TF_INVALID_ARGUMENT,
                "When `num_opers` is set to -1, nodes referenced in `inputs` must have a single output. "
                "Node split3 has 3 outputs. Encountered while creating function 'MyFunc'");
}

/* while (a < b) a += b + 1. Gives the last a. */
static TF_Output loop(TF_Output a, TF_Output b) {
  TF_Graph* outer = graph;
  TF_WhileParams params = TF_NewWhile(graph, OF(a, b).at, 2, status);
  CHECK_OK();
  params.name = "test_loop";
  graph = params.cond_graph;
  params.cond_output = apply("Less", "less_than", OF(params.cond_inputs[0], params.cond_inputs[1]));
  graph = params.body_graph;
  TF_Output add1 = add("add1", params.body_inputs[0], params.body_inputs[1]);
  params.body_outputs[0] = add("add2", add1, constant("scalar", 1));
  params.body_outputs[1] = params.body_inputs[1];
  graph = outer;
  TF_Output exits[2] = {{NULL, -1}, {NULL, -1}};
  TF_FinishWhile(&params, status, exits);
  CHECK_OK();
  return exits[0];
}

static void function_with_while_loop(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(loop(feed1, feed2)));
  check_results(call(OF(input("fed"), constant("five", 5))), scalar(2), "8");
  check_definition(
      "MyFunc(feed1: i32, feed2: i32) -> (test_loop_exit: i32)\n"
      "test_loop/Enter = Enter feed1\n"
      "test_loop/Enter_1 = Enter feed2\n"
      "test_loop/Merge = Merge test_loop/Enter:output:0 test_loop/NextIteration:output:0\n"
      "test_loop/Merge_1 = Merge test_loop/Enter_1:output:0 test_loop/NextIteration_1:output:0\n"
      "test_loop/cond/less_than = Less test_loop/Merge:output:0 test_loop/Merge_1:output:0 ^test_loop/Merge\n"
      "test_loop/LoopCond = LoopCond test_loop/cond/less_than:z:0\n"
      "test_loop/Switch = Switch test_loop/Merge:output:0 test_loop/LoopCond:output:0\n"
      "test_loop/Switch_1 = Switch test_loop/Merge_1:output:0 test_loop/LoopCond:output:0\n"
      "test_loop/Identity = Identity test_loop/Switch:output_true:0\n"
      "test_loop/Identity_1 = Identity test_loop/Switch_1:output_true:0\n"
      "test_loop/body/add1 = AddN test_loop/Identity:output:0 test_loop/Identity_1:output:0 ^test_loop/Identity\n"
      "test_loop/body/scalar = Const ^test_loop/Identity\n"
      "test_loop/body/add2 = AddN test_loop/body/add1:sum:0 test_loop/body/scalar:output:0\n"
      "test_loop/NextIteration = NextIteration test_loop/body/add2:sum:0\n"
      "test_loop/NextIteration_1 = NextIteration test_loop/Identity_1:output:0\n"
      "test_loop/Exit = Exit test_loop/Switch:output_false:0\n"
      "test_loop/Exit_1 = Exit test_loop/Switch_1:output_false:0\n"
      "return test_loop_exit = test_loop/Exit:output:0\n");
}

static void control_dependency(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), sum = add_after(constant("scalar", 5), feed1, feed2);
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(sum));
  check_two_and_three("5");
  check_definition("MyFunc(feed1: i32, feed2: i32) -> (add: i32)\n"
                   "scalar = Const\n"
                   "add_0 = AddN feed1 feed2 ^scalar\n"
                   "return add = add_0:sum:0\n");
}

static void control_dependency_outside_of_body(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), sum = add_after(constant("scalar", 5), feed1, feed2);
  define(OF(sum), OF(feed1, feed2), OF(sum));
  check_refused(TF_INVALID_ARGUMENT, "The source of control edge [id=3 scalar:-1 -> add:-1] is not in the body. "
                                     "Encountered while creating function 'MyFunc'");
}

static void control_dependency_outside_of_body_from_input_node(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(add_after(feed1, feed1, feed2)));
#ifdef TFGRAPH_API_2017
  check_refused(TF_INVALID_ARGUMENT, "The source of control edge [id=3 feed1:-1 -> add:-1] is not in the body. "
                                     "Encountered while creating function 'MyFunc'");
#else
  check_two_and_three("5");
  check_definition("MyFunc(feed1: i32, feed2: i32) -> (add: i32)\n"
                   "add_0 = AddN feed1 feed2 ^feed1\n"
                   "return add = add_0:sum:0\n");
#endif
}

static void duplicate_inputs_are_not_allowed(void) {
  TF_Output feed1 = input("feed1");
  define(WHOLE_GRAPH, OF(feed1, feed1), OF(add("add", feed1, feed1)));
  check_refused(TF_INVALID_ARGUMENT, "TF_Output feed1:0 appears more than once in the input list");
}

static void invalid_input_tensor_high_index(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, port(feed2, 2)), OF(add("add", feed1, feed2)));
  check_refused(INDEX_TOO_HIGH, "Node 'feed2' (type: 'Placeholder', num of outputs: 1) does not have output 2\n"
                                "\tEncountered while processing input 1 into function 'MyFunc'");
}

static void invalid_input_tensor_bad_node_ptr(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), null = {NULL, 0};
  define(WHOLE_GRAPH, OF(feed1, null), OF(add("add", feed1, feed2)));
  check_refused(TF_INVALID_ARGUMENT, "Node is null\n\tEncountered while processing input 1 into function 'MyFunc'");
}

static void invalid_output_tensor_high_index(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(port(add("add", feed1, feed2), 3)));
  check_refused(INDEX_TOO_HIGH, "Node 'add' (type: 'AddN', num of outputs: 1) does not have output 3\n"
                                "\tEncountered while processing output 0 from function 'MyFunc'");
}

static void invalid_output_tensor_bad_node_ptr(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), null = {NULL, 3};
  add("add", feed1, feed2);
  define(WHOLE_GRAPH, OF(feed1, feed2), OF(null));
  check_refused(TF_INVALID_ARGUMENT, "Node is null\n\tEncountered while processing output 0 from function 'MyFunc'");
}

static void node_missing_input(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2"), sum = add("add", feed1, feed2);
  define(OF(sum), OF(feed1), OF(sum));
  check_refused(TF_INVALID_ARGUMENT, "Input 1, 'feed2:0', of node 'add' in function 'MyFunc' is not available. "
                                     "You might need to include it in inputs or include its source node in the body");
}

static void output_op_not_in_body(void) {
  TF_Output feed1 = input("feed1"), feed2 = input("feed2");
  TF_Output outside = constant("scalar", 2), sum = add("add", feed1, feed2);
  define(OF(sum), OF(feed1, feed2), OF(sum, outside));
  check_refused(TF_INVALID_ARGUMENT, "TF_Output scalar:0 is neither in the function body nor among function inputs. "
                                     "Encountered while creating function 'MyFunc'");
}

#define RUN(scenario) (puts("  " #scenario), fflush(stdout), start_graph(), scenario())

int main(void) {
  status = TF_NewStatus();
  RUN(one_op_zero_inputs_one_output);
  RUN(one_op_one_input_one_output);
  RUN(zero_ops_identity);
  RUN(zero_ops_permutation);
  RUN(one_op_two_inputs_one_output);
  RUN(one_op_two_inputs_zero_outputs);
  RUN(two_ops_three_inputs_one_output);
  RUN(one_op_two_inputs_two_duplicate_outputs);
  RUN(two_ops_three_inputs_two_outputs);
  RUN(from_subset_of_ops);
  RUN(using_one_output_of_split);
  RUN(using_two_outputs_of_split);
  RUN(using_two_outputs_of_split_as_inputs);
  RUN(nodes_used_in_inputs_must_have_single_output);
  RUN(function_with_while_loop);
  RUN(control_dependency);
  RUN(control_dependency_outside_of_body);
  RUN(control_dependency_outside_of_body_from_input_node);
  RUN(duplicate_inputs_are_not_allowed);
  RUN(invalid_input_tensor_high_index);
  RUN(invalid_input_tensor_bad_node_ptr);
  RUN(invalid_output_tensor_high_index);
  RUN(invalid_output_tensor_bad_node_ptr);
  RUN(node_missing_input);
  RUN(output_op_not_in_body);
}
