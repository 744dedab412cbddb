/* Running Mach-O code on x86-64, where the two systems call functions alike, but for the compiler's
 * helpers for half floats: Apple's take and return the bits in integer registers, and libgcc's in
 * xmm0. */
#include "os/darwin_host.h"

#include "base/bytes.h"

enum {
  HALF_FRACTION_BITS = 10,
  HALF_BIAS = 15,
  HALF_INFINITY = 0x7c00,
  HALF_QUIET = 0x200,
  HALF_SIGN = 0x8000,
  EXTENDED_BIAS = 16383, /* of x87's long double, which holds every float and double exactly */
  EXTENDED_SPECIAL = 0x7fff,
};

static float extend_half(uint16_t half) {
  unsigned exponent = (half & HALF_INFINITY) >> HALF_FRACTION_BITS;
  uint32_t fraction = half & ((1U << HALF_FRACTION_BITS) - 1);
  float value = (float)fraction * 0x1p-24F; /* if it is subnormal */
  uint32_t bits = load32(&value);
  if (exponent)
    bits = (exponent == 31 ? 255 : exponent - HALF_BIAS + 127) << 23 | fraction << 13;
  store32(&value, bits | (uint32_t)(half & HALF_SIGN) << 16);
  return value;
}

/* Rounds to nearest, and ties to even. */
static unsigned half_magnitude(int exponent, uint64_t significand) {
  if (exponent > HALF_BIAS)
    return HALF_INFINITY;
  int smallest = 1 - HALF_BIAS;
  unsigned dropped = 63 - HALF_FRACTION_BITS + (exponent < smallest ? smallest - exponent : 0);
  if (dropped > 64)
    return 0;
  unsigned kept = dropped < 64 ? (unsigned)(significand >> dropped) : 0;
  uint64_t rest = significand << (64 - dropped);
  uint64_t tie = (uint64_t)1 << 63;
  kept += rest > tie || (rest == tie && kept & 1);
  /* The leading bit of `kept` adds one to the exponent field, as does a carry out of rounding. */
  return kept + (exponent > smallest ? (unsigned)(exponent - smallest) << HALF_FRACTION_BITS : 0);
}

/* It is returned in rax and in xmm0, since versions of clang differ in where they look. */
struct half_result {
  uint64_t in_rax;
  double in_xmm0;
};

static struct half_result truncate_long_double(long double value) {
  uint64_t significand = load64(&value);
  unsigned top = load16((const uint8_t *)&value + sizeof significand);
  unsigned half = half_magnitude((int)(top & EXTENDED_SPECIAL) - EXTENDED_BIAS, significand);
  if ((top & EXTENDED_SPECIAL) == EXTENDED_SPECIAL && significand << 1)
    half |= HALF_QUIET | (unsigned)(significand << 1 >> (64 - HALF_FRACTION_BITS));
  struct half_result result = {.in_rax = half | (top & HALF_SIGN)};
  store64(&result.in_xmm0, result.in_rax);
  return result;
}

static struct half_result truncate_double(double value) {
  return truncate_long_double(value);
}

static struct half_result truncate_float(float value) {
  return truncate_long_double(value);
}

struct apple_call host_plan_apple_call(const char *name, char buffer[APPLE_CALL_NAME_BYTES]) {
  static const struct {
    const char *name;
    const void *function;
  } helpers[] = {
      {"__extendhfsf2", (const void *)extend_half},
      {"__truncsfhf2", (const void *)truncate_float},
      {"__truncdfhf2", (const void *)truncate_double},
      {"__truncxfhf2", (const void *)truncate_long_double},
  };
  (void)buffer;
  for (size_t i = 0; name[0] == '_' && i < COUNT_OF(helpers); i++)
    if (strcmp(name, helpers[i].name) == 0)
      return (struct apple_call){.function = helpers[i].function};
  return (struct apple_call){0};
}

uint64_t host_adapt_apple_call(const char *name, uint64_t address) {
  (void)name;
  return address;
}

/* The frame's size is in rax, and no register may change. */
__attribute__((naked)) void host_probe_darwin_stack(void) {
  __asm__("  endbr64\n"
          "  push %rcx\n"
          "  push %rax\n"
          "  lea 24(%rsp), %rcx\n"
          "1:cmp $4096, %rax\n"
          "  jb 2f\n"
          "  sub $4096, %rcx\n"
          "  sub $4096, %rax\n"
          "  test %cl, (%rcx)\n"
          "  jmp 1b\n"
          "2:pop %rax\n"
          "  pop %rcx\n"
          "  ret\n");
}

const bool host_darwin_has_inode64_suffix = true;
