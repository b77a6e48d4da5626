/* Every kind of attribute is read back as it was set. */
#include "support.h"

/* Encoded: the TensorShapeProto [2, 3], and the AttrValue that is the integer 7. */
static const char SHAPE_PROTO[] = "\x12\x02\x08\x02\x12\x02\x08\x03";
static const char SEVEN_PROTO[] = "\x18\x07";

/* Any node may have attributes whose names start with an underscore. */
static TF_OperationDescription* start(const char* name) { return TF_NewOperation(graph, "NoOp", name); }

static bool is_proto(TF_Buffer* buffer, const char* expected) {
  bool same = buffer->length == strlen(expected) && memcmp(buffer->data, expected, buffer->length) == 0;
  TF_DeleteBuffer(buffer);
  return same;
}

static void single_values(void) {
  TF_OperationDescription* node = start("singles");
  TF_SetAttrString(node, "_text", "a\0b", 3);
  TF_SetAttrValueProto(node, "_int", SEVEN_PROTO, 2, status);
  TF_SetAttrFloat(node, "_float", 0.5f);
  TF_SetAttrBool(node, "_bool", 1);
  TF_SetAttrType(node, "_type", TF_HALF);
  TF_SetAttrFuncName(node, "_function", "Twice", 5);
  TF_Operation* op = finish(node).oper;

  TF_AttrMetadata about = TF_OperationGetAttrMetadata(op, "_text", status);
  CHECK(!about.is_list && about.type == TF_ATTR_STRING && about.total_size == 3);
  CHECK(TF_OperationGetAttrMetadata(op, "_function", status).type == TF_ATTR_FUNC);
  char text[3];
  TF_OperationGetAttrString(op, "_text", text, 3, status);
  CHECK(memcmp(text, "a\0b", 3) == 0);

  int64_t integer;
  float real;
  unsigned char flag;
  TF_DataType type;
  TF_OperationGetAttrInt(op, "_int", &integer, status);
  TF_OperationGetAttrFloat(op, "_float", &real, status);
  TF_OperationGetAttrBool(op, "_bool", &flag, status);
  TF_OperationGetAttrType(op, "_type", &type, status);
  CHECK(integer == 7 && real == 0.5f && flag == 1 && type == TF_HALF);
  TF_Buffer* encoded = TF_NewBuffer();
  TF_OperationGetAttrValueProto(op, "_int", encoded, status);
  CHECK(is_proto(encoded, SEVEN_PROTO));

  TF_OperationGetAttrInt(op, "_float", &integer, status);
  CHECK_CODE(TF_INVALID_ARGUMENT);
  TF_OperationGetAttrMetadata(op, "_absent", status);
  CHECK_CODE(TF_INVALID_ARGUMENT);
}

static void names(void) {
  TF_OperationDescription* node = start("named");
  TF_SetAttrPlaceholder(node, "_later", "T");
  TF_Operation* op = finish(node).oper;
  char name[7] = {0};
  CHECK(TF_OperationGetNumAttrs(op) == 1 && TF_OperationGetAttrNameLength(op, 0) == 6);
  TF_OperationGetAttrName(op, 0, name, status);
  CHECK(SAME_TEXT(name, "_later") && TF_OperationGetAttrMetadata(op, name, status).type == TF_ATTR_PLACEHOLDER);
  TF_OperationGetAttrName(op, 1, name, status);
  CHECK_CODE(TF_OUT_OF_RANGE);
}

static void lists(void) {
  TF_OperationDescription* node = start("lists");
  TF_SetAttrStringList(node, "_texts", (const void*[]){"ab", "cde"}, (size_t[]){2, 3}, 2);
  TF_SetAttrIntList(node, "_ints", (int64_t[]){1, INT64_MIN}, 2);
  TF_SetAttrFloatList(node, "_floats", (float[]){1, 2.5f}, 2);
  TF_SetAttrBoolList(node, "_bools", (unsigned char[]){0, 1}, 2);
  TF_SetAttrTypeList(node, "_types", (TF_DataType[]){TF_INT8, TF_STRING}, 2);
  TF_Operation* op = finish(node).oper;

  TF_AttrMetadata about = TF_OperationGetAttrMetadata(op, "_texts", status);
  CHECK(about.is_list && about.list_size == 2 && about.total_size == 5);
  void* texts[2];
  size_t lengths[2];
  char storage[5];
  TF_OperationGetAttrStringList(op, "_texts", texts, lengths, 2, storage, 5, status);
  CHECK(lengths[0] == 2 && lengths[1] == 3 && memcmp(texts[1], "cde", 3) == 0);
  TF_OperationGetAttrStringList(op, "_texts", texts, lengths, 2, storage, 4, status);
  CHECK_CODE(TF_INVALID_ARGUMENT);

  int64_t integers[2] = {0, 9};
  TF_OperationGetAttrIntList(op, "_ints", integers, 1, status);
  CHECK(integers[0] == 1 && integers[1] == 9);
  float reals[2];
  unsigned char flags[2];
  TF_DataType types[2];
  TF_OperationGetAttrFloatList(op, "_floats", reals, 2, status);
  TF_OperationGetAttrBoolList(op, "_bools", flags, 2, status);
  TF_OperationGetAttrTypeList(op, "_types", types, 2, status);
  CHECK(reals[1] == 2.5f && !flags[0] && flags[1] && types[1] == TF_STRING);
}

static void shapes(void) {
  TF_OperationDescription* node = start("shapes");
  TF_SetAttrShape(node, "_shape", (int64_t[]){2, 3}, 2);
  TF_SetAttrTensorShapeProto(node, "_encoded", SHAPE_PROTO, 8, status);
  TF_SetAttrShapeList(node, "_shapes", (const int64_t*[]){(int64_t[]){2, 3}, (int64_t[]){-1}}, (int[]){2, 1}, 2);
  TF_SetAttrTensorShapeProtoList(node, "_encodeds", (const void*[]){SHAPE_PROTO}, (size_t[]){8}, 1, status);
  TF_Operation* op = finish(node).oper;

  int64_t sizes[3], *shapes[2];
  int ranks[2];
  TF_OperationGetAttrShape(op, "_encoded", sizes, 2, status);
  CHECK(sizes[0] == 2 && sizes[1] == 3);
  TF_OperationGetAttrShapeList(op, "_shapes", shapes, ranks, 2, sizes, 3, status);
  CHECK(ranks[0] == 2 && ranks[1] == 1 && shapes[0][1] == 3 && shapes[1][0] == -1);
  TF_Buffer* encoded = TF_NewBuffer();
  TF_OperationGetAttrTensorShapeProto(op, "_shape", encoded, status);
  CHECK(is_proto(encoded, SHAPE_PROTO));
  TF_OperationGetAttrTensorShapeProtoList(op, "_encodeds", &encoded, 1, status);
  CHECK(is_proto(encoded, SHAPE_PROTO));
}

static void tensors(void) {
  TF_Tensor* values[] = {integers((int32_t[]){4}, 1), integers((int32_t[]){5}, 1)};
  TF_OperationDescription* node = start("tensors");
  TF_SetAttrTensorList(node, "_tensors", values, 2, status);
  TF_DeleteTensor(values[0]);
  TF_DeleteTensor(values[1]);

  TF_OperationGetAttrTensorList(finish(node).oper, "_tensors", values, 2, status);
  CHECK(take(values[0]) == 4 && take(values[1]) == 5);
  TF_OperationGetAttrTensor(constant("six", 6).oper, "value", values, status);
  CHECK(take(values[0]) == 6);
}

static void changed_afterwards(void) {
  TF_Operation* op = finish(start("changed")).oper;
  TF_Buffer* seven = TF_NewBufferFromString(SEVEN_PROTO, 2);
  TF_SetAttr(graph, op, "_int", seven, status);
  TF_DeleteBuffer(seven);
  int64_t integer = 0;
  TF_OperationGetAttrInt(op, "_int", &integer, status);
  CHECK(integer == 7);
  TF_ClearAttr(graph, op, "_int", status);
  CHECK(TF_OperationGetNumAttrs(op) == 0);
}

int main(void) {
  status = TF_NewStatus();
  graph = TF_NewGraph();
  single_values();
  names();
  lists();
  shapes();
  tensors();
  changed_afterwards();
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
