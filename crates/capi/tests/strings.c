/* The inline TF_TString functions, and their agreement with the library about the layout. */
#include "support.h"

static const char LONG_TEXT[] = "a text that is too long to be small";

static bool is(const TF_TString* s, TF_TString_Type type, const char* text) {
  size_t size = strlen(text);
  return TF_TString_GetType(s) == type && TF_StringGetType(s) == type && TF_TString_GetSize(s) == size &&
         TF_StringGetSize(s) == size && TF_TString_GetCapacity(s) == TF_StringGetCapacity(s) &&
         TF_TString_GetDataPointer(s) == TF_StringGetDataPointer(s) && !strcmp(TF_TString_GetDataPointer(s), text);
}

static void growing_and_shrinking(void) {
  TF_TString s;
  TF_TString_Init(&s);
  TF_TString_Copy(&s, "fifteen letters", 15);
  CHECK(is(&s, TF_TSTR_SMALL, "fifteen letters"));
  TF_TString_Append(&s, &s);
  CHECK(is(&s, TF_TSTR_LARGE, "fifteen lettersfifteen letters") && TF_TString_GetCapacity(&s) == 47);
  TF_TString_Reserve(&s, 200);
  CHECK(is(&s, TF_TSTR_LARGE, "fifteen lettersfifteen letters") && TF_TString_GetCapacity(&s) == 207);
  TF_TString_ReserveAmortized(&s, 208);
  CHECK(TF_TString_GetCapacity(&s) == 415);
  TF_TString_ResizeUninitialized(&s, 23);
  CHECK(is(&s, TF_TSTR_LARGE, "fifteen lettersfifteen ") && TF_TString_GetCapacity(&s) == 207);
  TF_TString_Resize(&s, 4, '!'), TF_TString_Resize(&s, 6, '!');
  CHECK(is(&s, TF_TSTR_SMALL, "fift!!"));
  TF_StringCopy(&s, LONG_TEXT, strlen(LONG_TEXT));
  TF_TString_AppendN(&s, ".", 1);
  CHECK(is(&s, TF_TSTR_LARGE, "a text that is too long to be small."));
  TF_StringDealloc(&s);
}

/* Where TensorFlow's functions would trap or read freed memory. */
static void hard_cases(void) {
  TF_TString s;
  TF_TString_Init(&s);
  TF_TString_Copy(&s, LONG_TEXT, strlen(LONG_TEXT));
  CHECK(!TF_TString_ResizeUninitialized(&s, SIZE_MAX) && is(&s, TF_TSTR_LARGE, LONG_TEXT));
  TF_TString_Copy(&s, TF_TString_GetDataPointer(&s) + 2, 4);
  CHECK(is(&s, TF_TSTR_SMALL, "text"));
}

static int references;
static void acquire(TStringOwnerCApi* owner) { ++*(int*)owner->obj; }
static bool release(TStringOwnerCApi* owner) { return !--*(int*)owner->obj; }

static void views(void) {
  TStringOwnerCApi owner = {acquire, release, &references};
  TF_TString a, b, c;
  TF_TString_Init(&a), TF_TString_Init(&b), TF_TString_Init(&c);
  TF_TString_AssignViewWithOwner(&a, LONG_TEXT, strlen(LONG_TEXT), &owner);
  TF_TString_Assign(&b, &a);
  CHECK(is(&b, TF_TSTR_VIEW, LONG_TEXT) && b.u.view.ptr == LONG_TEXT && references == 2);
  TF_TString_Move(&c, &b);
  CHECK(is(&c, TF_TSTR_VIEW, LONG_TEXT) && is(&b, TF_TSTR_SMALL, "") && references == 2);
  *TF_TString_GetMutableDataPointer(&c) = 'A';
  CHECK(is(&c, TF_TSTR_LARGE, "A text that is too long to be small") && references == 1);
  TF_StringDealloc(&a);
  CHECK(references == 0);

  struct { TF_TString head; char text[4]; } record = {.text = "far"};
  record.head.u.offset = (TF_TString_Offset){3 << 2 | TF_TSTR_OFFSET, sizeof(TF_TString), 0};
  CHECK(is(&record.head, TF_TSTR_OFFSET, "far"));
  TF_TString_Move(&c, &record.head);
  CHECK(is(&c, TF_TSTR_VIEW, "far"));
}

int main(void) {
  status = TF_NewStatus();
  growing_and_shrinking(), hard_cases(), views();
}
