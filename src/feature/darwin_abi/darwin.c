/* The table of macOS's C library.
 *
 * Both systems call functions the same way, so binding `open` by name would link, and then misread
 * its flags. Here a name is bound only if it is listed: as identical, as identical under another
 * name, or with a shim from one of the other files here. "Identical" covers the arguments,
 * the constants and structs among them, and every errno that the call can set. */
#include "feature/darwin_abi/darwin.h"

#include "feature/darwin_abi/shims.h"
#include "os/darwin_host.h"
#include "runtime/libraries.h"
#include "runtime/loaded.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <pthread.h>

#define MATH(name) #name, #name "f", #name "l"

/* clang-format off */
static const char identical[][sizeof "pthread_mutexattr_destroy"] = {
    /* Memory and strings */
    "malloc", "calloc", "realloc", "free", "valloc", "aligned_alloc", "posix_memalign", "memchr",
    "memcmp", "memcpy", "memccpy", "memmem", "memmove", "memset", "bcmp", "bcopy", "bzero", "index",
    "rindex", "ffs", "ffsl", "ffsll", "swab", "stpcpy", "stpncpy", "strcasecmp", "strcasestr",
    "strcat", "strchr", "strcmp", "strcoll", "strcpy", "strcspn", "strdup", "strlen", "strncasecmp",
    "strncat", "strncmp", "strncpy", "strndup", "strnlen", "strpbrk", "strrchr", "strsep", "strspn",
    "strstr", "strtok", "strtok_r", "strxfrm",
    /* _FORTIFY_SOURCE and the stack protector */
    "__memcpy_chk", "__memmove_chk", "__memset_chk", "__stpcpy_chk", "__stpncpy_chk",
    "__strcat_chk", "__strcpy_chk", "__strncat_chk", "__strncpy_chk", "__sprintf_chk",
    "__snprintf_chk", "__vsprintf_chk", "__vsnprintf_chk", "__stack_chk_fail",
    /* Characters, narrow and wide */
    "isalnum", "isalpha", "isascii", "isblank", "iscntrl", "isdigit", "isgraph", "islower",
    "isprint", "ispunct", "isspace", "isupper", "isxdigit", "toascii", "tolower", "toupper",
    "iswalnum", "iswalpha", "iswblank", "iswcntrl", "iswdigit", "iswgraph", "iswlower", "iswprint",
    "iswpunct", "iswspace", "iswupper", "iswxdigit", "towlower", "towupper", "btowc", "wctob",
    "mbsinit", "wcwidth", "wcswidth", "wcscasecmp", "wcscat", "wcschr", "wcscmp", "wcscoll",
    "wcscpy", "wcscspn", "wcsdup", "wcsftime", "wcslen", "wcsncasecmp", "wcsncat", "wcsncmp",
    "wcsncpy", "wcsnlen", "wcspbrk", "wcsrchr", "wcsspn", "wcsstr", "wcstod", "wcstof", "wcstok",
    "wcstol", "wcstoll", "wcstoul", "wcstoull", "wcsxfrm", "wmemchr", "wmemcmp", "wmemcpy",
    "wmemmove", "wmemset",
    /* stdlib */
    "abs", "labs", "llabs", "imaxabs", "div", "ldiv", "lldiv", "imaxdiv", "atof", "atoi", "atol",
    "atoll", "strtod", "strtof", "strtold", "strtol", "strtoll", "strtoul", "strtoull", "strtoimax",
    "strtoumax", "bsearch", "qsort", "rand", "rand_r", "srand", "random", "srandom", "drand48",
    "erand48", "lrand48", "mrand48", "srand48", "arc4random", "arc4random_buf",
    "arc4random_uniform", "getenv", "putenv", "setenv", "unsetenv", "environ", "abort", "atexit",
    "at_quick_exit", "exit", "_exit", "_Exit", "quick_exit",
    /* The part of err.h that does not describe errno */
    "errx", "verrx", "vwarnx", "warnx",
    /* Time */
    "asctime", "asctime_r", "clock", "ctime", "ctime_r", "difftime", "gettimeofday", "nanosleep",
    "sleep", "strftime", "strptime", "time", "times", "tzset", "tzname", "timezone", "daylight",
    "usleep", "alarm", "pause",
    /* The process */
    "getdtablesize",
    "getegid", "geteuid", "getgid", "getpagesize", "getpid", "getppid", "getuid", "umask",
    "getopt_long", "getopt_long_only", "optarg", "opterr", "optind", "optopt", "backtrace",
    "backtrace_symbols", "backtrace_symbols_fd",
    /* Jumps: glibc uses less of a jmp_buf than macOS provides, and its setjmp function saves the
     * signal mask, as that of macOS does */
    "setjmp", "_setjmp", "longjmp", "_longjmp", "siglongjmp",
    /* Threads */
    "pthread_atfork", "pthread_attr_destroy", "pthread_attr_getstacksize", "pthread_attr_init",
    "pthread_condattr_destroy", "pthread_condattr_init",
    "pthread_mutexattr_destroy", "pthread_mutexattr_init", "sched_yield",
    /* The part of the C++ ABI that is in the C library */
    "__cxa_atexit", "__cxa_finalize",
    /* The floating-point environment, and Bessel functions */
    "feclearexcept", "fegetround", "feraiseexcept", "fesetround", "fetestexcept", "j0", "j1", "jn",
    "y0", "y1", "yn", "signgam",
    "lgamma_r", "lgammaf_r",
    /* Mathematics */
    MATH(acos), MATH(acosh), MATH(asin), MATH(asinh), MATH(atan), MATH(atan2), MATH(atanh),
    MATH(cbrt), MATH(ceil), MATH(copysign), MATH(cos), MATH(cosh), MATH(erf), MATH(erfc), MATH(exp),
    MATH(exp2), MATH(expm1), MATH(fabs), MATH(fdim), MATH(floor), MATH(fma), MATH(fmax), MATH(fmin),
    MATH(fmod), MATH(frexp), MATH(hypot), "ilogbl", MATH(ldexp), MATH(lgamma), MATH(llrint),
    MATH(llround), MATH(log), MATH(log10), MATH(log1p), MATH(log2), MATH(logb), MATH(lrint),
    MATH(lround), MATH(modf), MATH(nan), MATH(nearbyint), MATH(nextafter), MATH(nexttoward),
    MATH(pow), MATH(remainder), MATH(remquo), MATH(rint), MATH(round), MATH(scalbln), MATH(scalbn),
    MATH(sin), MATH(sinh), MATH(sqrt), MATH(tan), MATH(tanh), MATH(tgamma), MATH(trunc), MATH(cabs),
    MATH(cacos), MATH(cacosh), MATH(carg), MATH(casin), MATH(casinh), MATH(catan), MATH(catanh),
    MATH(ccos), MATH(ccosh), MATH(cexp), MATH(clog), MATH(cpow), MATH(cproj), MATH(csin),
    MATH(csinh), MATH(csqrt), MATH(ctan), MATH(ctanh),
};
/* clang-format on */

static const struct renaming {
  const char *name, *host_name;
} renamed[] = {
    /* The first COMPILER_RENAMINGS. */
    {"__bzero", "bzero"},
    {"__exp10", "exp10"},
    {"__exp10f", "exp10f"},

    {"__error", "__errno_location"},
    {"__stdinp", "stdin"},
    {"__stdoutp", "stdout"},
    {"__stderrp", "stderr"},
    {"__tolower", "towlower"},
    {"__toupper", "towupper"},
    {"___mb_cur_max", "__ctype_get_mb_cur_max"},
    {"getopt", "__posix_getopt"}, /* which stops at the first operand */
    {"malloc_size", "malloc_usable_size"},
    {"sigsetjmp", "__sigsetjmp"},
};

enum {
  COMPILER_RENAMINGS = 3
};

static const struct darwin_shim *const shim_tables[] = {
    darwin_compiler_shims, darwin_errno_shims,         darwin_file_shims,  darwin_library_shims,
    darwin_locale_shims,   darwin_process_shims,       darwin_stdio_shims, darwin_thread_shims,
    darwin_time_shims,     darwin_thread_handle_shims,
};

/* ---- A hash index over all three, built by the first link that needs it ---- */

enum {
  SLOT_COUNT = 2048,
  IDENTICAL_TABLE = 1,
  RENAMED_TABLE,
  FIRST_SHIM_TABLE,
};
_Static_assert(COUNT_OF(identical) < SLOT_COUNT / 3, "the index must stay sparse");

static struct slot {
  uint16_t table : 4; /* zero in an empty slot */
  uint16_t row : 12;
} slots[SLOT_COUNT];

static const struct darwin_shim *shim_in(struct slot slot) {
  return &shim_tables[slot.table - FIRST_SHIM_TABLE][slot.row];
}

static const char *name_in(struct slot slot) {
  if (slot.table >= FIRST_SHIM_TABLE)
    return shim_in(slot)->name;
  return slot.table == RENAMED_TABLE ? renamed[slot.row].name : identical[slot.row];
}

static void add_to_index(unsigned table, unsigned row) {
  struct slot slot = {table, row};
  uint32_t at = name_of(name_in(slot)).hash;
  while (slots[at % SLOT_COUNT].table)
    at++;
  slots[at % SLOT_COUNT] = slot;
}

static void build_index(void) {
  for (unsigned row = 0; row < COUNT_OF(identical); row++)
    add_to_index(IDENTICAL_TABLE, row);
  for (unsigned row = 0; row < COUNT_OF(renamed); row++)
    add_to_index(RENAMED_TABLE, row);
  for (unsigned table = 0; table < COUNT_OF(shim_tables); table++)
    for (unsigned row = 0; shim_tables[table][row].name; row++)
      add_to_index(FIRST_SHIM_TABLE + table, row);
}

static bool bind_shim(const struct darwin_shim *shim, struct darwin_binding *binding) {
  *binding = (struct darwin_binding){.shim = shim->address};
  return !shim->prepare || shim->prepare();
}

static bool find_exactly(struct name name, struct darwin_binding *binding) {
  for (uint32_t at = name.hash; slots[at % SLOT_COUNT].table; at++) {
    struct slot slot = slots[at % SLOT_COUNT];
    if (strcmp(name_in(slot), name.text) != 0)
      continue;
    if (slot.table >= FIRST_SHIM_TABLE)
      return bind_shim(shim_in(slot), binding);
    *binding = (struct darwin_binding){
        .host_name = slot.table == RENAMED_TABLE ? renamed[slot.row].host_name : name_in(slot)};
    return true;
  }
  return false;
}

/* These variants change details of conformance, which the plain name already has here. $INODE64
 * changes structs, so it is part of a name. */
static bool is_harmless_variant(const char *suffix) {
  return !strcmp(suffix, "$UNIX2003") || !strcmp(suffix, "$DARWIN_EXTSN") ||
         !strcmp(suffix, "$NOCANCEL") || !strcmp(suffix, "$1050");
}

static bool find_in_table(const struct darwin_shim *shim, const char *name,
                          struct darwin_binding *binding) {
  while (shim->name && strcmp(shim->name, name) != 0)
    shim++;
  return shim->name && bind_shim(shim, binding);
}

enum {
  LONGEST_NAME = 63
};

/* False if the name is too long to be in the table. */
static bool drop_variants(struct name name, char plain[LONGEST_NAME + 1]) {
  if (name.length > LONGEST_NAME)
    return false;
  memcpy(plain, name.text, name.length + 1);
  for (char *suffix; (suffix = strrchr(plain, '$')) && is_harmless_variant(suffix);)
    *suffix = '\0';
  return true;
}

bool darwin_find(struct name name, struct darwin_binding *binding) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, build_index);
  if (find_exactly(name, binding))
    return true;
  char plain[LONGEST_NAME + sizeof "$INODE64"];
  if (!drop_variants(name, plain))
    return false;
  if (find_exactly(name_of(plain), binding))
    return true;
  if (host_darwin_has_inode64_suffix)
    return false; /* a plain `stat` then means an older struct, which is not translated */
  memcpy(plain + strlen(plain), "$INODE64", sizeof "$INODE64");
  return find_exactly(name_of(plain), binding);
}

bool darwin_depends_on_streams(struct name name) {
  char plain[LONGEST_NAME + 1];
  if (!drop_variants(name, plain))
    return false;
  for (const struct darwin_shim *shim = darwin_wrapped_stream_shims; shim->name; shim++)
    if (strcmp(shim->name, plain) == 0)
      return true;
  return false;
}

bool darwin_find_for_wrapped_streams(struct name name, struct darwin_binding *binding) {
  char plain[LONGEST_NAME + 1];
  return drop_variants(name, plain) && find_in_table(darwin_wrapped_stream_shims, plain, binding);
}

bool darwin_find_compiler_support(const char *name, struct darwin_binding *binding) {
  if (find_in_table(darwin_compiler_shims, name, binding))
    return true;
  for (size_t i = 0; i < COMPILER_RENAMINGS; i++) {
    if (strcmp(renamed[i].name, name) == 0) {
      *binding = (struct darwin_binding){.host_name = renamed[i].host_name};
      return true;
    }
  }
  return false;
}

bool darwin_libc_has(const char *name) {
  static void *_Atomic libc; /* never unloaded */
  if (after_prefix(name, "_Z"))
    return false;
  if (!libc)
    libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  uint64_t address;
  return libc && library_find(libc, name_of(name), &address);
}

struct glibc_search {
  uint64_t address;
  bool is_in_glibc;
};

/* It goes by DT_SONAME, since -lm may have opened libm through a link with another name. */
static bool check_library(const struct loaded *library, void *context) {
  static const char *const parts[] = {LIBC_SO, LIBM_SO, LIBRESOLV_SO, LD_SO};
  struct glibc_search *search = context;
  if (!loaded_segment_at(library, search->address))
    return true;
  const Elf64_Dyn *name = loaded_entry(library, DT_SONAME);
  for (size_t i = 0; name && i < COUNT_OF(parts); i++)
    search->is_in_glibc |= strcmp(library->strings + name->d_un.d_val, parts[i]) == 0;
  return false;
}

bool darwin_is_in_glibc(uint64_t address) {
  struct glibc_search search = {.address = address};
  loaded_for_each(check_library, &search);
  return search.is_in_glibc;
}
