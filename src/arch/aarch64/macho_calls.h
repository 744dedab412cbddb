/* The functions of this system's libraries that Apple's arm64 code would call wrongly. Apple passes
 * every variadic argument on the stack, its va_list is a plain pointer, its long double is a
 * double, and its C++ constructors and destructors return `this`. */
#ifndef GRAFT_ARCH_AARCH64_MACHO_CALLS_H
#define GRAFT_ARCH_AARCH64_MACHO_CALLS_H

#include <stdbool.h>
#include <stdint.h>

enum apple_call_kind {
  APPLE_CALL_SAME,
  APPLE_CALL_RETURNS_THIS,
  APPLE_CALL_FORMAT,      /* its last named argument is a format, and a v form of it exists */
  APPLE_CALL_FORMAT_LIST, /* that v form, in which a va_list follows the format */
  APPLE_CALL_INTEGERS,    /* it takes a few optional integers or pointers */
  APPLE_CALL_LONG_DOUBLE, /* another function does the same for a double */
  APPLE_CALL_REFUSED,
};

struct apple_call_class {
  uint8_t kind;  /* an apple_call_kind */
  uint8_t named; /* how many arguments come before the variadic ones or the va_list */
  /* For a format, where its name has or would have the v. For a long double, where the letter is
   * that says so. */
  uint8_t letter;
  bool is_wide;            /* the format is of wchar_t */
  bool is_scan;            /* it is scanf's kind of format */
  const char *double_name; /* for a long double, unless dropping that letter gives the name */
};

struct apple_call_class aarch64_classify_apple_call(const char *name);

#endif
