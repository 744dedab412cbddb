/* Running Mach-O code on AArch64. macho_calls.h says where Apple's convention differs.
 *
 * A function that needs it is called through an adapter: one of a fixed row of entry points in
 * darwin_adapters.S, each with a record here of what it calls. They are part of the library, so
 * they have unwind tables and need no executable memory. */
#include "os/darwin_host.h"

#include "arch/aarch64/host/darwin_adapters.h"
#include "arch/aarch64/macho_calls.h"
#include "base/bytes.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

struct adapter {
  uint64_t function;
  struct apple_call_class call;
  atomic_bool is_ready;
};
_Static_assert(sizeof(struct adapter) == 1 << ADAPTER_RECORD_LOG2,
               "darwin_adapters.S indexes them");
_Static_assert(offsetof(struct adapter, call.kind) == ADAPTER_KIND_OFFSET &&
                   APPLE_CALL_RETURNS_THIS == ADAPTER_RETURNS_THIS,
               "darwin_adapters.S tests the kind");

/* Shared with darwin_adapters.S. */
struct adapter apple_adapters[ADAPTER_COUNT];
extern const char apple_adapter_entries[];
uint64_t apple_variadic_call(uint64_t *registers, const uint64_t *stack,
                             const struct adapter *adapter);

struct apple_call host_plan_apple_call(const char *name, char buffer[APPLE_CALL_NAME_BYTES]) {
  struct apple_call_class call = aarch64_classify_apple_call(name);
  const char *rest = name + call.letter;
  if (call.kind == APPLE_CALL_SAME)
    return (struct apple_call){0};
  if (call.kind == APPLE_CALL_REFUSED)
    return (struct apple_call){.refusal = "takes variadic arguments or a long double, which Apple "
                                          "passes differently on arm64"};
  if (call.double_name)
    return (struct apple_call){.name = call.double_name};
  if (call.kind == APPLE_CALL_LONG_DOUBLE)
    (void)snprintf(buffer, APPLE_CALL_NAME_BYTES, "%.*s%s", call.letter, name, rest + 1);
  else if (call.kind == APPLE_CALL_FORMAT)
    (void)snprintf(buffer, APPLE_CALL_NAME_BYTES, "%.*sv%s", call.letter, name, rest);
  else
    return (struct apple_call){.name = name};
  return (struct apple_call){.name = buffer};
}

static bool is_same_call(struct apple_call_class a, struct apple_call_class b) {
  return a.kind == b.kind && a.named == b.named && a.is_wide == b.is_wide && a.is_scan == b.is_scan;
}

/* Two threads may each make an adapter for one function, which only wastes one. */
uint64_t host_adapt_apple_call(const char *name, uint64_t address) {
  static atomic_size_t taken;
  struct apple_call_class call = aarch64_classify_apple_call(name);
  if (call.kind == APPLE_CALL_LONG_DOUBLE)
    return address;
  size_t count = min_u64(taken, ADAPTER_COUNT);
  size_t index = 0;
  for (const struct adapter *adapter = apple_adapters; index < count; index++, adapter++)
    if (adapter->is_ready && adapter->function == address && is_same_call(adapter->call, call))
      break;
  if (index == count) {
    index = taken++;
    if (index >= ADAPTER_COUNT)
      return 0;
    apple_adapters[index].function = address;
    apple_adapters[index].call = call;
    apple_adapters[index].is_ready = true;
  }
  return (uintptr_t)apple_adapter_entries + index * ADAPTER_ENTRY_BYTES;
}

/* ---- Formats ---- */

static wchar_t character_at(const void *format, size_t at, bool is_wide) {
  return is_wide ? ((const wchar_t *)format)[at] : ((const uint8_t *)format)[at];
}

static bool is_one_of(wchar_t character, const char *set) {
  return character && character < 0x80 && strchr(set, (int)character);
}

/* The index of the next L that asks for a long double, from `at` on, or SIZE_MAX. */
static size_t find_long_double(const void *format, size_t at, struct apple_call_class call) {
  for (bool is_in_conversion = false;; at++) {
    wchar_t character = character_at(format, at, call.is_wide);
    if (!character)
      return SIZE_MAX;
    if (!is_in_conversion) {
      is_in_conversion = character == '%';
    } else if (character == 'L' &&
               is_one_of(character_at(format, at + 1, call.is_wide), "aAeEfFgG")) {
      return at;
    } else if (character == '[' && call.is_scan) {
      /* A set of characters, the first of which may be ']'. */
      at += character_at(format, at + 1, call.is_wide) == '^';
      at += character_at(format, at + 1, call.is_wide) == ']';
      while (character_at(format, at + 1, call.is_wide) &&
             character_at(format, at + 1, call.is_wide) != ']')
        at++;
      is_in_conversion = false;
    } else {
      is_in_conversion = is_one_of(character, "0123456789$*.#-+ 'hlLqjztm");
    }
  }
}

/* A copy of the format in which %Lf is %lf, which means a double to both printf and scanf. */
static void *with_doubles(const void *format, struct apple_call_class call) {
  size_t size = call.is_wide ? (wcslen(format) + 1) * sizeof(wchar_t) : strlen(format) + 1;
  void *copy = malloc(size);
  if (!copy)
    return NULL;
  memcpy(copy, format, size);
  for (size_t at = 0; (at = find_long_double(format, at, call)) != SIZE_MAX; at++) {
    if (call.is_wide)
      ((wchar_t *)copy)[at] = 'l';
    else
      ((char *)copy)[at] = 'l';
  }
  return copy;
}

/* ---- Calls ---- */

enum {
  ARGUMENT_REGISTERS = 8
};

/* The procedure call standard's va_list. With both offsets zero, no argument is in a register. */
struct standard_list {
  const void *stack, *general_top, *vector_top;
  int general_offset, vector_offset;
};
_Static_assert(sizeof(struct standard_list) == sizeof(va_list), "it stands for a va_list");

static uint64_t call_with(const struct adapter *adapter, const uint64_t *x) {
  typedef uint64_t any_call(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                            uint64_t);
  return ((any_call *)adapter->function)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
}

/* `registers` has x0 to x7, and `stack` is where the caller left its variadic arguments. */
uint64_t apple_variadic_call(uint64_t *registers, const uint64_t *stack,
                             const struct adapter *adapter) {
  struct apple_call_class call = adapter->call;
  uint64_t *next = registers + call.named;
  if (call.kind == APPLE_CALL_INTEGERS) {
    /* Those that the caller did not pass are the rest of its frame, and the callee ignores them. */
    for (; next < registers + ARGUMENT_REGISTERS; next++)
      *next = *(const volatile uint64_t *)stack++;
    return call_with(adapter, registers);
  }

  /* A va_list is too large for registers, so it is passed as the address of a copy. */
  struct standard_list list = {.stack =
                                   call.kind == APPLE_CALL_FORMAT ? stack : (const void *)*next};
  *next = (uintptr_t)&list;
  const void *format = (const void *)next[-1];
  if (!format || find_long_double(format, 0, call) == SIZE_MAX)
    return call_with(adapter, registers);
  void *copy = with_doubles(format, call);
  if (!copy)
    return (uint64_t)-1;
  next[-1] = (uintptr_t)copy;
  uint64_t result = call_with(adapter, registers);
  int number = errno;
  free(copy);
  errno = number;
  return result;
}

const bool host_darwin_has_inode64_suffix = false;
