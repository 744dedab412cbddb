#include "arch/aarch64/macho_calls.h"

#include "base/name.h"

/* These lists are words that each have a space on both sides. A digit after a word counts its named
 * arguments, and a second digit those that _FORTIFY_SOURCE's __NAME_chk has. */
static const char formats[] =
    " printf 12 fprintf 23 dprintf 23 sprintf 24 snprintf 35 asprintf 23 wprintf 12 fwprintf 23"
    " swprintf 35 scanf 1- fscanf 2- sscanf 2- wscanf 1- fwscanf 2- swscanf 2- warn 1- warnx 1-"
    " err 2- errx 2- syslog 23 ";
static const char integers[] = " open 2 open64 2 openat 3 openat64 3 fcntl 2 fcntl64 2 ioctl 2"
                               " prctl 1 syscall 1 mremap 4 sem_open 2 mq_open 2 semctl 3"
                               " ptrace 1 clone 4 ulimit 1 ";
/* These have no v form, or take both a long double and something that is not one. */
static const char refused[] =
    " execl execle execlp makecontext error error_at_line argp_error argp_failure strfmon strfmon_l"
    " obstack_printf obstack_vprintf nexttowardf strfroml qecvt qfcvt qgcvt ";
/* Each has a form for long double whose name adds an l. */
static const char mathematics[] =
    " acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 exp10"
    " expm1 fabs fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log"
    " log10 log1p log2 logb lrint lround modf nan nearbyint nextafter pow remainder remquo rint"
    " round roundeven scalbln scalbn sin sincos sinh sqrt tan tanh tgamma trunc j0 j1 jn y0 y1 yn"
    " cabs cacos cacosh carg casin casinh catan catanh ccos ccosh cexp cimag clog conj cpow cproj"
    " creal csin csinh csqrt ctan ctanh finite isinf isnan __finite __isinf __isnan __signbit ";

static const struct {
  const char *name, *double_name;
} renamings[] = {
    {"__fpclassifyl", "__fpclassifyd"}, /* macOS's name; glibc's headers use a built-in */
    {"strtold", "strtod"},
    {"strtold_l", "strtod_l"},
    {"wcstold", "wcstod"},
    {"lgammal_r", "lgamma_r"},
    {"nexttoward", "nextafter"},
    {"nexttowardl", "nextafter"},
    /* libstdc++'s operator<< and operator>> */
    {"_ZNSolsEe", "_ZNSolsEd"},
    {"_ZNSirsERe", "_ZNSirsERd"},
    {"_ZNSo9_M_insertIeEERSoT_", "_ZNSo9_M_insertIdEERSoT_"},
    {"_ZNSi10_M_extractIeEERSiRT_", "_ZNSi10_M_extractIdEERSiRT_"},
};

/* What follows the word and its space in the list, or NULL. */
static const char *find_word(const char *list, const char *word, size_t length) {
  char spaced[32] = " ";
  if (!length || length + sizeof "  " > sizeof spaced || word[0] <= '9')
    return NULL;
  memcpy(spaced + 1, word, length);
  spaced[length + 1] = ' ';
  const char *found = strstr(list, spaced);
  return found ? found + length + 2 : NULL;
}

/* In the Itanium mangling, C1 and C2 name a constructor, and D1 and D2 a destructor that does not
 * delete. The name ends there, or template arguments or an ABI tag follow. Identifiers come after
 * their lengths, and are skipped. */
static bool is_constructor_or_destructor(const char *name) {
  const char *at = after_prefix(name, "_ZN");
  while (at && *at) {
    if ((at[0] == 'C' || at[0] == 'D') && (at[1] == '1' || at[1] == '2') &&
        (at[2] == 'E' || at[2] == 'I' || at[2] == 'B'))
      return true;
    if (at[0] == 'S' || at[0] == 'T' || at[0] == 'L') {
      /* The digits of a substitution (S3_), a parameter (T0_) or a literal (Li2E) are no length. */
      at += at[0] == 'L' && at[1] >= 'a' ? 2 : 1;
      at += strspn(at, "0123456789");
      continue;
    }
    size_t length = 0;
    for (; *at >= '0' && *at <= '9' && length < SIZE_MAX / 16; at++)
      length = 10 * length + (size_t)(*at - '0');
    at += bounded_length(at, length ? length : 1);
  }
  return false;
}

static struct apple_call_class classify_format(const char *name, size_t length) {
  const char *end = name + length;
  const char *word = after_prefix(name, "__isoc99_");
  word = word ? word : after_prefix(name, "__isoc23_");
  bool is_checked =
      !word && length > 6 && after_prefix(name, "__") && after_prefix(end - 4, "_chk");
  if (is_checked) {
    word = name + 2;
    end -= 4;
  }
  word = word ? word : name;
  struct apple_call_class call = {APPLE_CALL_FORMAT, .letter = (uint8_t)(word - name)};
  if (word < end && *word == 'v') {
    call.kind = APPLE_CALL_FORMAT_LIST;
    word++;
  }
  const char *counts = word < end ? find_word(formats, word, (size_t)(end - word)) : NULL;
  if (!counts || counts[is_checked] == '-')
    return (struct apple_call_class){.kind = APPLE_CALL_SAME};
  call.named = (uint8_t)(counts[is_checked] - '0');
  call.is_wide = strstr(word, "wprintf") || strstr(word, "wscanf");
  call.is_scan = strstr(word, "scanf");
  return call;
}

struct apple_call_class aarch64_classify_apple_call(const char *name) {
  size_t length = strcspn(name, "$"); /* macOS has variants such as open$NOCANCEL */
  for (size_t i = 0; i < COUNT_OF(renamings); i++)
    if (name[0] == renamings[i].name[0] && strcmp(name, renamings[i].name) == 0)
      return (struct apple_call_class){APPLE_CALL_LONG_DOUBLE,
                                       .double_name = renamings[i].double_name};
  if (is_constructor_or_destructor(name))
    return (struct apple_call_class){.kind = APPLE_CALL_RETURNS_THIS};
  if (length && name[length - 1] == 'l' && find_word(mathematics, name, length - 1))
    return (struct apple_call_class){APPLE_CALL_LONG_DOUBLE, .letter = (uint8_t)(length - 1)};
  if (find_word(refused, name, length))
    return (struct apple_call_class){.kind = APPLE_CALL_REFUSED};
  const char *count = find_word(integers, name, length);
  if (count)
    return (struct apple_call_class){APPLE_CALL_INTEGERS, .named = (uint8_t)(*count - '0')};
  return classify_format(name, length);
}
