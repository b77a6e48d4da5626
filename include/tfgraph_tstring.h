/* TF_TString, and the functions on it that TensorFlow's headers define inline. Include tfgraph.h, not this file.
 *
 * Nothing here calls the library. Where TensorFlow's functions crash for lack of memory, these leave the string as it
 * was, and give NULL if they have a result. */
#ifndef TFGRAPH_TSTRING_H_
#define TFGRAPH_TSTRING_H_

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* tfgraph runs only on little-endian machines. */
#define TF_TSTRING_LITTLE_ENDIAN 1
#define TF_le32toh(x) x

typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,
  TF_TSTR_LARGE = 1,
  TF_TSTR_OFFSET = 2,
  TF_TSTR_VIEW = 3,
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

/* What keeps a view's bytes alive. */
struct TStringOwnerCApi;
typedef void (*tstring_owner_ref_t)(struct TStringOwnerCApi* self);
typedef bool (*tstring_owner_unref_t)(struct TStringOwnerCApi* self);
typedef struct TStringOwnerCApi { tstring_owner_ref_t ref; tstring_owner_unref_t unref; void* obj; } TStringOwnerCApi;

/* Each `size` holds the length times four, plus the type. */
enum { TF_TString_SmallCapacity = 22 };
typedef struct TF_TString_Small { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } TF_TString_Small;
typedef struct TF_TString_Large { size_t size; size_t cap; char* ptr; } TF_TString_Large;
typedef struct TF_TString_Offset { uint32_t size; uint32_t offset; uint32_t count; } TF_TString_Offset;
typedef struct TF_TString_View { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } TF_TString_View;
typedef struct TF_TString_Raw { uint8_t raw[24]; } TF_TString_Raw;

typedef union TF_TString_Union {
  TF_TString_Large large;
  TF_TString_Offset offset;
  TF_TString_View view;
  TF_TString_Raw raw;
} TF_TString_Union;

/* `__extension__` admits the unnamed union to C99. */
__extension__ typedef struct TF_TString {
  union {
    size_t words[3];
    union {
      TF_TString_Small smll;
      TF_TString_Large large;
      TF_TString_Offset offset;
      TF_TString_View view;
      TF_TString_Raw raw;
    } u;
  };
} TF_TString;

static inline uint32_t TF_swap32(uint32_t number) { return __builtin_bswap32(number); }
static inline size_t TF_align16(size_t size) { return (size + 15) / 16 * 16; }
static inline size_t TF_max(size_t a, size_t b) { return a < b ? b : a; }
static inline size_t TF_min(size_t a, size_t b) { return b < a ? b : a; }
static inline size_t TF_TString_ToActualSizeT(size_t stored) { return stored / 4; }
static inline size_t TF_TString_ToInternalSizeT(size_t size, TF_TString_Type type) { return size * 4 + (size_t)type; }

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) {
  return (TF_TString_Type)(s->u.smll.size & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return TF_TString_ToActualSizeT(s->u.smll.size);
  if (type == TF_TSTR_OFFSET) return TF_TString_ToActualSizeT(s->u.offset.size);
  return TF_TString_ToActualSizeT(s->u.large.size);
}

static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return type == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return s->u.smll.str;
  if (type == TF_TSTR_OFFSET) return (const char*)s + s->u.offset.offset;
  return type == TF_TSTR_LARGE ? s->u.large.ptr : s->u.view.ptr;
}

/* A string that holds neither memory nor an owner stays as it is. */
static inline void TF_TString_Dealloc(TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_LARGE) free(s->u.large.ptr);
  else if (type == TF_TSTR_VIEW && s->u.view.owner_ref) s->u.view.owner_ref->unref(s->u.view.owner_ref);
  else return;
  TF_TString_Init(s);
}

/* Makes a string large, with room for `capacity` bytes and the first `kept` of those that it has. */
static inline bool tfgraph_tstring_relocate(TF_TString* s, size_t kept, size_t capacity) {
  bool is_large = TF_TString_GetType(s) == TF_TSTR_LARGE;
  size_t block = TF_align16(capacity + 1);
  char* bytes = capacity > SIZE_MAX / 4 ? NULL : (char*)realloc(is_large ? s->u.large.ptr : NULL, block);
  if (!bytes) return false;
  if (!is_large) {
    if (kept) memcpy(bytes, TF_TString_GetDataPointer(s), kept);
    TF_TString_Dealloc(s);
  }
  bytes[kept] = 0;
  s->u.large.size = TF_TString_ToInternalSizeT(kept, TF_TSTR_LARGE);
  s->u.large.cap = block - 1;
  s->u.large.ptr = bytes;
  return true;
}

static inline void TF_TString_Reserve(TF_TString* s, size_t capacity) {
  size_t size = TF_TString_GetSize(s);
  if (capacity > TF_max(TF_TString_GetCapacity(s), TF_TString_SmallCapacity))
    tfgraph_tstring_relocate(s, size, TF_max(size, capacity));
}

static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t capacity) {
  size_t room = TF_TString_GetCapacity(s);
  if (capacity > room) TF_TString_Reserve(s, TF_max(capacity, 2 * room));
}

/* Gives the string's own bytes. */
static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  size_t old_size = TF_TString_GetSize(s), kept = TF_min(old_size, size), room = TF_TString_GetCapacity(s);
  if (size <= TF_TString_SmallCapacity) {
    TF_TString shorter;
    TF_TString_Init(&shorter);
    if (kept) memcpy(shorter.u.smll.str, TF_TString_GetDataPointer(s), kept);
    shorter.u.smll.size = (uint8_t)TF_TString_ToInternalSizeT(size, TF_TSTR_SMALL);
    TF_TString_Dealloc(s);
    *s = shorter;
    return s->u.smll.str;
  }
  if (size > room && !tfgraph_tstring_relocate(s, kept, size)) return NULL;
  if (size < old_size && size < room / 2) tfgraph_tstring_relocate(s, kept, room / 2);
  s->u.large.size = TF_TString_ToInternalSizeT(size, TF_TSTR_LARGE);
  s->u.large.ptr[size] = 0;
  return s->u.large.ptr;
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char filler) {
  size_t old_size = TF_TString_GetSize(s);
  char* bytes = TF_TString_ResizeUninitialized(s, size);
  if (bytes && size > old_size) memset(bytes + old_size, filler, size - old_size);
  return bytes;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  TF_TString_Type type = TF_TString_GetType(s);
  if (type == TF_TSTR_SMALL) return s->u.smll.str;
  return type == TF_TSTR_LARGE ? s->u.large.ptr : TF_TString_ResizeUninitialized(s, TF_TString_GetSize(s));
}

static inline void TF_TString_AssignViewWithOwner(TF_TString* s, const char* text, size_t size,
                                                  TStringOwnerCApi* owner) {
  /* First, in case the string holds the last reference to this very owner. */
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = TF_TString_ToInternalSizeT(size, TF_TSTR_VIEW);
  s->u.view.ptr = text;
  s->u.view.owner_ref = owner;
}

static inline void TF_TString_AssignView(TF_TString* s, const char* text, size_t size) {
  TF_TString_AssignViewWithOwner(s, text, size, NULL);
}

/* Whether `text` lies in the string's bytes, so that resizing may move it. */
static inline bool tfgraph_tstring_holds(const TF_TString* s, const char* text) {
  return (uintptr_t)text - (uintptr_t)TF_TString_GetDataPointer(s) < TF_TString_GetSize(s);
}

static inline void TF_TString_Copy(TF_TString* s, const char* text, size_t size) {
  TF_TString copy;
  TF_TString* target = tfgraph_tstring_holds(s, text) ? &copy : s;
  char* bytes;
  TF_TString_Init(&copy);
  if (!(bytes = TF_TString_ResizeUninitialized(target, size))) return;
  if (size) memcpy(bytes, text, size);
  if (target == s) return;
  TF_TString_Dealloc(s);
  *s = copy;
}

static inline void TF_TString_AppendN(TF_TString* s, const char* text, size_t size) {
  size_t old_size = TF_TString_GetSize(s), start = (uintptr_t)text - (uintptr_t)TF_TString_GetDataPointer(s);
  bool is_own = tfgraph_tstring_holds(s, text);
  char* bytes;
  if (!size || size > SIZE_MAX / 4) return;
  TF_TString_ReserveAmortized(s, old_size + size);
  if ((bytes = TF_TString_ResizeUninitialized(s, old_size + size)))
    memcpy(bytes + old_size, is_own ? bytes + start : text, size);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* tail) {
  TF_TString_AppendN(s, TF_TString_GetDataPointer(tail), TF_TString_GetSize(tail));
}

/* Bytes that `source` borrows are borrowed again; its own are copied. */
static inline void TF_TString_Assign(TF_TString* s, const TF_TString* source) {
  TF_TString_Type type = TF_TString_GetType(source);
  const char* text = TF_TString_GetDataPointer(source);
  size_t size = TF_TString_GetSize(source);
  if (s == source) return;
  if (type == TF_TSTR_VIEW) TF_TString_AssignViewWithOwner(s, text, size, source->u.view.owner_ref);
  else if (type == TF_TSTR_OFFSET) TF_TString_AssignView(s, text, size);
  else TF_TString_Dealloc(s), TF_TString_Copy(s, text, size);
}

/* A large string or a view is left empty. */
static inline void TF_TString_Move(TF_TString* s, TF_TString* source) {
  TF_TString_Type type = TF_TString_GetType(source);
  if (s == source || type == TF_TSTR_SMALL || type == TF_TSTR_OFFSET) {
    TF_TString_Assign(s, source);
    return;
  }
  TF_TString_Dealloc(s);
  *s = *source;
  TF_TString_Init(source);
}

#endif
