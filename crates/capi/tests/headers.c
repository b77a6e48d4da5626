/* What clients count on getting from the one header that they include. */
#include "tensorflow/c/eager/c_api.h"

#if !defined(TENSORFLOW_C_C_API_H_) || !defined(TENSORFLOW_C_C_API_MACROS_H_) ||                          \
    !defined(TENSORFLOW_C_TF_ATTRTYPE_H_) || !defined(TENSORFLOW_C_TF_BUFFER_H_) ||                       \
    !defined(TENSORFLOW_C_TF_DATATYPE_H_) || !defined(TENSORFLOW_C_TF_STATUS_H_) ||                       \
    !defined(TENSORFLOW_C_TF_TENSOR_H_) || !defined(TENSORFLOW_C_TF_TSTRING_H_) ||                        \
    !defined(TENSORFLOW_CORE_PLATFORM_CTSTRING_H_) || !defined(TENSORFLOW_TSL_PLATFORM_CTSTRING_H_) ||    \
    !defined(TENSORFLOW_TSL_PLATFORM_CTSTRING_INTERNAL_H_) || !defined(XLA_TSL_C_TSL_STATUS_H_)
#error "a guard is missing"
#endif

#if !defined(TF_OK) || !defined(TF_DATA_LOSS) || !defined(TF_CAPI_EXPORT) || !TF_TSTRING_LITTLE_ENDIAN
#error "a macro is missing"
#endif

_Static_assert(sizeof(TF_TString) == 24 && sizeof(TF_TString_Union) == 24 && sizeof(TF_TString_Small) == 24, "size");
_Static_assert(offsetof(TF_TString, u.large.ptr) == 16 && offsetof(TF_TString, u.view.ptr) == 8, "layout");
_Static_assert(TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE == 9 && offsetof(TF_StringView, len) == 8, "layout");
_Static_assert(TSL_UNAUTHENTICATED == 16 && CHAR_BIT == 8, "constants");

int main(void) {
  struct TSL_Status* status = TSL_NewStatus();
  TF_SetStatus(status, TSL_ABORTED, "stop");
  TSL_Code code = TF_GetCode(status);
  bool is_right = code == TF_ABORTED && !strcmp(TSL_Message(status), "stop");
  TF_DeleteStatus(status);
  return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
