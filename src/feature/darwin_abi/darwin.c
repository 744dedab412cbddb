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

#define MATH(name) #name "\0" #name "f\0" #name "l\0"

/* clang-format off */
/* Each name ends with a NUL. One string takes a third of the room that an array of them would. */
static const char identical[] =
    /* Memory and strings */
    "malloc\0" "calloc\0" "realloc\0" "free\0" "valloc\0" "aligned_alloc\0" "posix_memalign\0"
    "memchr\0" "memcmp\0" "memcpy\0" "memccpy\0" "memmem\0" "memmove\0" "memset\0" "bcmp\0"
    "bcopy\0" "bzero\0" "index\0" "rindex\0" "ffs\0" "ffsl\0" "ffsll\0" "swab\0" "stpcpy\0"
    "stpncpy\0" "strcasecmp\0" "strcasestr\0" "strcat\0" "strchr\0" "strcmp\0" "strcoll\0"
    "strcpy\0" "strcspn\0" "strdup\0" "strlen\0" "strncasecmp\0" "strncat\0" "strncmp\0"
    "strncpy\0" "strndup\0" "strnlen\0" "strpbrk\0" "strrchr\0" "strsep\0" "strspn\0" "strstr\0"
    "strtok\0" "strtok_r\0" "strxfrm\0"
    /* _FORTIFY_SOURCE and the stack protector */
    "__memcpy_chk\0" "__memmove_chk\0" "__memset_chk\0" "__stpcpy_chk\0" "__stpncpy_chk\0"
    "__strcat_chk\0" "__strcpy_chk\0" "__strncat_chk\0" "__strncpy_chk\0" "__sprintf_chk\0"
    "__snprintf_chk\0" "__vsprintf_chk\0" "__vsnprintf_chk\0" "__stack_chk_fail\0"
    /* Characters, narrow and wide */
    "isalnum\0" "isalpha\0" "isascii\0" "isblank\0" "iscntrl\0" "isdigit\0" "isgraph\0" "islower\0"
    "isprint\0" "ispunct\0" "isspace\0" "isupper\0" "isxdigit\0" "toascii\0" "tolower\0"
    "toupper\0" "iswalnum\0" "iswalpha\0" "iswblank\0" "iswcntrl\0" "iswdigit\0" "iswgraph\0"
    "iswlower\0" "iswprint\0" "iswpunct\0" "iswspace\0" "iswupper\0" "iswxdigit\0" "towlower\0"
    "towupper\0" "btowc\0" "wctob\0" "mbsinit\0" "wcwidth\0" "wcswidth\0" "wcscasecmp\0" "wcscat\0"
    "wcschr\0" "wcscmp\0" "wcscoll\0" "wcscpy\0" "wcscspn\0" "wcsdup\0" "wcsftime\0" "wcslen\0"
    "wcsncasecmp\0" "wcsncat\0" "wcsncmp\0" "wcsncpy\0" "wcsnlen\0" "wcspbrk\0" "wcsrchr\0"
    "wcsspn\0" "wcsstr\0" "wcstod\0" "wcstof\0" "wcstok\0" "wcstol\0" "wcstoll\0" "wcstoul\0"
    "wcstoull\0" "wcsxfrm\0" "wmemchr\0" "wmemcmp\0" "wmemcpy\0" "wmemmove\0" "wmemset\0"
    /* stdlib */
    "abs\0" "labs\0" "llabs\0" "imaxabs\0" "div\0" "ldiv\0" "lldiv\0" "imaxdiv\0" "atof\0" "atoi\0"
    "atol\0" "atoll\0" "strtod\0" "strtof\0" "strtold\0" "strtol\0" "strtoll\0" "strtoul\0"
    "strtoull\0" "strtoimax\0" "strtoumax\0" "bsearch\0" "qsort\0" "rand\0" "rand_r\0" "srand\0"
    "random\0" "srandom\0" "drand48\0" "erand48\0" "lrand48\0" "mrand48\0" "srand48\0"
    "arc4random\0" "arc4random_buf\0" "arc4random_uniform\0" "getenv\0" "putenv\0" "setenv\0"
    "unsetenv\0" "environ\0" "abort\0" "atexit\0" "at_quick_exit\0" "exit\0" "_exit\0" "_Exit\0"
    "quick_exit\0"
    /* The part of err.h that does not describe errno */
    "errx\0" "verrx\0" "vwarnx\0" "warnx\0"
    /* Time */
    "asctime\0" "asctime_r\0" "clock\0" "ctime\0" "ctime_r\0" "difftime\0" "gettimeofday\0"
    "nanosleep\0" "sleep\0" "strftime\0" "strptime\0" "time\0" "times\0" "tzset\0" "tzname\0"
    "timezone\0" "daylight\0" "usleep\0" "alarm\0" "pause\0"
    /* The process */
    "getdtablesize\0" "getegid\0" "geteuid\0" "getgid\0" "getpagesize\0" "getpid\0" "getppid\0"
    "getuid\0" "umask\0" "getopt_long\0" "getopt_long_only\0" "optarg\0" "opterr\0" "optind\0"
    "optopt\0" "backtrace\0" "backtrace_symbols\0" "backtrace_symbols_fd\0"
    /* Jumps: glibc uses less of a jmp_buf than macOS provides, and its setjmp function saves the
     * signal mask, as that of macOS does */
    "setjmp\0" "_setjmp\0" "longjmp\0" "_longjmp\0" "siglongjmp\0"
    /* Threads */
    "pthread_atfork\0" "pthread_attr_destroy\0" "pthread_attr_getstacksize\0" "pthread_attr_init\0"
    "pthread_condattr_destroy\0" "pthread_condattr_init\0" "pthread_mutexattr_destroy\0"
    "pthread_mutexattr_init\0" "sched_yield\0"
    /* The part of the C++ ABI that is in the C library */
    "__cxa_atexit\0" "__cxa_finalize\0"
    /* The floating-point environment, and Bessel functions */
    "feclearexcept\0" "fegetround\0" "feraiseexcept\0" "fesetround\0" "fetestexcept\0" "j0\0"
    "j1\0" "jn\0" "y0\0" "y1\0" "yn\0" "signgam\0" "lgamma_r\0" "lgammaf_r\0"
    /* Mathematics */
    MATH(acos) MATH(acosh) MATH(asin) MATH(asinh) MATH(atan) MATH(atan2) MATH(atanh) MATH(cbrt)
    MATH(ceil) MATH(copysign) MATH(cos) MATH(cosh) MATH(erf) MATH(erfc) MATH(exp) MATH(exp2)
    MATH(expm1) MATH(fabs) MATH(fdim) MATH(floor) MATH(fma) MATH(fmax) MATH(fmin) MATH(fmod)
    MATH(frexp) MATH(hypot) "ilogbl\0" MATH(ldexp) MATH(lgamma) MATH(llrint) MATH(llround)
    MATH(log) MATH(log10) MATH(log1p) MATH(log2) MATH(logb) MATH(lrint) MATH(lround) MATH(modf)
    MATH(nan) MATH(nearbyint) MATH(nextafter) MATH(nexttoward) MATH(pow) MATH(remainder)
    MATH(remquo) MATH(rint) MATH(round) MATH(scalbln) MATH(scalbn) MATH(sin) MATH(sinh) MATH(sqrt)
    MATH(tan) MATH(tanh) MATH(tgamma) MATH(trunc) MATH(cabs) MATH(cacos) MATH(cacosh) MATH(carg)
    MATH(casin) MATH(casinh) MATH(catan) MATH(catanh) MATH(ccos) MATH(ccosh) MATH(cexp) MATH(clog)
    MATH(cpow) MATH(cproj) MATH(csin) MATH(csinh) MATH(csqrt) MATH(ctan) MATH(ctanh);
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
_Static_assert(sizeof identical < 3 * SLOT_COUNT, "the index must stay sparse");

static struct slot {
  uint16_t table; /* zero in an empty slot */
  uint16_t row;   /* or an offset in `identical` */
} slots[SLOT_COUNT];

static const struct darwin_shim *shim_in(struct slot slot) {
  return &shim_tables[slot.table - FIRST_SHIM_TABLE][slot.row];
}

static const char *name_in(struct slot slot) {
  if (slot.table >= FIRST_SHIM_TABLE)
    return shim_in(slot)->name;
  return slot.table == RENAMED_TABLE ? renamed[slot.row].name : identical + slot.row;
}

static void add_to_index(unsigned table, unsigned row) {
  struct slot slot = {table, row};
  uint32_t at = name_of(name_in(slot)).hash;
  while (slots[at % SLOT_COUNT].table)
    at++;
  slots[at % SLOT_COUNT] = slot;
}

static void build_index(void) {
  for (unsigned row = 0; identical[row]; row += strlen(identical + row) + 1)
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
