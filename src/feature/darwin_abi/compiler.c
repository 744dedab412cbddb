/* What clang calls on its own when it targets macOS, whichever headers it was given. */
#include "feature/darwin_abi/shims.h"
#include "os/darwin_host.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <sys/auxv.h>

static void fill_with_pattern(void *memory, const void *pattern, size_t width, size_t size) {
  size_t filled = min_u64(width, size);
  memmove(memory, pattern, filled);
  for (; filled < size; filled *= 2)
    memcpy((char *)memory + filled, memory, min_u64(filled, size - filled));
}

static void darwin_memset_pattern4(void *memory, const void *pattern, size_t size) {
  fill_with_pattern(memory, pattern, 4, size);
}

static void darwin_memset_pattern8(void *memory, const void *pattern, size_t size) {
  fill_with_pattern(memory, pattern, 8, size);
}

static void darwin_memset_pattern16(void *memory, const void *pattern, size_t size) {
  fill_with_pattern(memory, pattern, 16, size);
}

/* ---- sin and cos of one angle, returned together ---- */

static void (*host_sincos)(double, double *, double *);
static void (*host_sincosf)(float, float *, float *);

struct double_pair {
  double sine, cosine;
};

struct float_pair {
  float sine, cosine;
};

static struct double_pair darwin_sincos_stret(double angle) {
  struct double_pair pair;
  host_sincos(angle, &pair.sine, &pair.cosine);
  return pair;
}

static struct float_pair darwin_sincosf_stret(float angle) {
  struct float_pair pair;
  host_sincosf(angle, &pair.sine, &pair.cosine);
  return pair;
}

/* The shims outlive every session, so libm stays open. */
static void open_libm(void) {
  void *libm = dlopen(LIBM_SO, RTLD_LAZY);
  if (!libm)
    return;
  host_sincos = (void (*)(double, double *, double *))dlsym(libm, "sincos");
  host_sincosf = (void (*)(float, float *, float *))dlsym(libm, "sincosf");
}

static bool prepare_sincos(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_libm);
  return host_sincos && host_sincosf;
}

/* ---- The stack ---- */

static uint64_t stack_guard;

static void choose_stack_guard(void) {
  /* As in glibc's canary, a zero byte stops string functions from reading or forging it. */
  stack_guard = load64((const void *)getauxval(AT_RANDOM)) & ~(uint64_t)0xff;
}

static bool prepare_stack_guard(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return pthread_once(&once, choose_stack_guard) == 0;
}

const struct darwin_shim darwin_compiler_shims[] = {
    DARWIN_SHIM(memset_pattern4),
    DARWIN_SHIM(memset_pattern8),
    DARWIN_SHIM(memset_pattern16),
    {"__sincos_stret", (const void *)darwin_sincos_stret, prepare_sincos},
    {"__sincosf_stret", (const void *)darwin_sincosf_stret, prepare_sincos},
    {"__stack_chk_guard", &stack_guard, prepare_stack_guard},
    /* The number of underscores depends on the processor. */
    DARWIN_SHIM_AS("___chkstk_darwin", host_probe_darwin_stack),
    DARWIN_SHIM_AS("__chkstk_darwin", host_probe_darwin_stack),
    {0},
};
