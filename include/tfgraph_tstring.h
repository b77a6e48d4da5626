/* The string functions that TensorFlow's headers define inline. Include tfgraph.h, not this file. */
#ifndef TFGRAPH_TSTRING_H_
#define TFGRAPH_TSTRING_H_

#include <string.h>

static inline void TF_TString_Init(TF_TString* s) { TF_StringInit(s); }
static inline void TF_TString_Dealloc(TF_TString* s) { TF_StringDealloc(s); }
static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) { return TF_StringGetType(s); }
static inline size_t TF_TString_GetSize(const TF_TString* s) { return TF_StringGetSize(s); }
static inline size_t TF_TString_GetCapacity(const TF_TString* s) { return TF_StringGetCapacity(s); }
static inline const char* TF_TString_GetDataPointer(const TF_TString* s) { return TF_StringGetDataPointer(s); }
static inline void TF_TString_Copy(TF_TString* s, const char* text, size_t size) { TF_StringCopy(s, text, size); }
static inline void TF_TString_AssignView(TF_TString* s, const char* text, size_t size) {
  TF_StringAssignView(s, text, size);
}

static inline void TF_TString_Assign(TF_TString* s, const TF_TString* source) {
  if (s != source) TF_StringCopy(s, TF_StringGetDataPointer(source), TF_StringGetSize(source));
}

static inline void TF_TString_Move(TF_TString* s, TF_TString* source) {
  if (s == source) return;
  if (TF_StringGetType(source) == TF_TSTR_OFFSET) {
    TF_StringAssignView(s, TF_StringGetDataPointer(source), TF_StringGetSize(source));
    return;
  }
  TF_StringDealloc(s);
  *s = *source;
  TF_StringInit(source);
}

/* Gives the string's own bytes, or NULL if there is no memory. */
static inline char* TF_TString_Resize(TF_TString* s, size_t size, char filler) {
  size_t old_size = TF_StringGetSize(s), kept = old_size < size ? old_size : size;
  char* text = (char*)malloc(size + 1);
  if (!text) return NULL;
  memcpy(text, TF_StringGetDataPointer(s), kept);
  memset(text + kept, filler, size - kept);
  TF_StringCopy(s, text, size);
  free(text);
  return TF_StringGetSize(s) == size ? (char*)TF_StringGetDataPointer(s) : NULL;
}

static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) { return TF_TString_Resize(s, size, 0); }

static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  TF_TString_Type type = TF_StringGetType(s);
  if (type == TF_TSTR_SMALL || type == TF_TSTR_LARGE) return (char*)TF_StringGetDataPointer(s);
  return TF_TString_Resize(s, TF_StringGetSize(s), 0);
}

static inline void TF_TString_AppendN(TF_TString* s, const char* text, size_t size) {
  TF_TString joined;
  size_t old_size = TF_StringGetSize(s);
  char* bytes;
  TF_StringInit(&joined);
  if (!(bytes = TF_TString_Resize(&joined, old_size + size, 0))) return;
  memcpy(bytes, TF_StringGetDataPointer(s), old_size);
  if (size) memcpy(bytes + old_size, text, size);
  TF_TString_Move(s, &joined);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* tail) {
  TF_TString_AppendN(s, TF_StringGetDataPointer(tail), TF_StringGetSize(tail));
}

#endif
