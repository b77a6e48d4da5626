/* Tensors, strings and statuses. */
#include <errno.h>

#include "support.h"

static void count_and_free(void* data, size_t length, void* count) {
  CHECK(length == 24);
  ++*(int*)count;
  free(data);
}

static void borrowed_memory(void) {
  int frees = 0;
  int32_t* data = aligned_alloc(TF_TensorDefaultAlignment(), TF_TensorDefaultAlignment());
  for (int index = 0; index < 6; index++) data[index] = index;
  TF_Tensor* tensor = TF_NewTensor(TF_INT32, (int64_t[]){6}, 1, data, 6 * TF_DataTypeSize(TF_INT32), count_and_free, &frees);
  CHECK(TF_TensorData(tensor) == data && TF_TensorIsAligned(tensor) && !TF_TensorMaybeMove(tensor));
  TF_SetShape(tensor, (int64_t[]){2, 3}, 2);
  CHECK(TF_NumDims(tensor) == 2 && TF_Dim(tensor, 1) == 3);

  TF_Tensor* bytes = TF_AllocateTensor(TF_UINT8, (int64_t[]){0}, 1, 0);
  TF_TensorBitcastFrom(tensor, TF_UINT8, bytes, (int64_t[]){25}, 1, status);
  CHECK_CODE(TF_INVALID_ARGUMENT);
  TF_TensorBitcastFrom(tensor, TF_UINT8, bytes, (int64_t[]){24}, 1, status);
  TF_DeleteTensor(tensor);
  CHECK(frees == 0 && ((uint8_t*)TF_TensorData(bytes))[20] == 5);
  TF_DeleteTensor(bytes);
  CHECK(frees == 1);
}

static void decoded(void) {
  TF_Tensor* tensor = integers((int32_t[]){0}, 1);
  CHECK(TF_TensorMaybeMove(tensor) == tensor);
  /* The TensorProto of the int32 scalar 42. */
  TF_Buffer* proto = TF_NewBufferFromString("\x08\x03\x12\x00\x3a\x01\x2a", 7);
  TF_TensorFromProto(proto, tensor, status);
  CHECK(TF_GetCode(status) == TF_OK && take(tensor) == 42);
  TF_DeleteBuffer(proto);
}

static void a_view_copies_nothing(void) {
  const char* text = "longer than what a string holds inline";
  TF_TString string;
  TF_StringInit(&string);
  CHECK(TF_StringGetSize(&string) == 0);
  TF_StringAssignView(&string, text, strlen(text));
  CHECK(TF_StringGetDataPointer(&string) == text && TF_StringGetType(&string) == TF_TSTR_VIEW);
  TF_StringDealloc(&string);
}

static void count_payload(const char* key, const char* value, void* count) {
  *(int*)count += SAME_TEXT(key, "key") && SAME_TEXT(value, "value");
}

static void statuses(void) {
  TF_SetStatusFromIOError(status, ENOENT, "some/file");
  CHECK(TF_GetCode(status) == TF_NOT_FOUND && strstr(TF_Message(status), "some/file"));
  int count = 0;
  TF_SetPayload(status, "key", "value");
  TF_ForEachPayload(status, count_payload, &count);
  CHECK(count == 1);
}

int main(void) {
  status = TF_NewStatus();
  borrowed_memory();
  decoded();
  a_view_copies_nothing();
  statuses();
  TF_DeleteStatus(status);
  return 0;
}
