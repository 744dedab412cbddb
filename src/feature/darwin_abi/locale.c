/* macOS's ctype and locales. Its isalpha and the like are inline: they index _DefaultRuneLocale
 * for ASCII, and call __maskrune for the rest. */
#include "feature/darwin_abi/shims.h"

#include <langinfo.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <wchar.h>
#include <wctype.h>

enum {
  CACHED_RUNES = 256,
  ASCII_RUNES = 128,
  WIDTH_SHIFT = 30,
  ZERO_WIDTH = 0x20000000,
};

static struct {
  char magic[8], encoding[32];
  void *unused_functions[2];
  int32_t invalid_rune;
  uint32_t types[CACHED_RUNES];
  int32_t lower[CACHED_RUNES], upper[CACHED_RUNES];
  void *no_extensions[10];
} default_runes;

/* Beside its classes, a rune's type holds its width and its value as a digit. */
static uint32_t type_of(wint_t rune) {
  static const struct {
    uint32_t bit;
    int (*holds)(wint_t);
  } classes[] = {
      {0x100, iswalpha},    {0x200, iswcntrl},   {0x400, iswdigit},   {0x800, iswgraph},
      {0x1000, iswlower},   {0x2000, iswpunct},  {0x4000, iswspace},  {0x8000, iswupper},
      {0x10000, iswxdigit}, {0x20000, iswblank}, {0x40000, iswprint},
  };
  uint32_t type = 0;
  for (size_t i = 0; i < COUNT_OF(classes); i++)
    type |= classes[i].holds(rune) ? classes[i].bit : 0;
  if (iswxdigit(rune))
    type |= rune <= '9' ? rune - '0' : (rune | ('a' - 'A')) - 'a' + 10;
  if (rune >= ASCII_RUNES && iswprint(rune)) {
    int width = wcwidth((wchar_t)rune);
    type |= width > 0 ? (uint32_t)width << WIDTH_SHIFT : ZERO_WIDTH;
  }
  return type;
}

static void fill_default_runes(void) {
  memcpy(default_runes.magic, "RuneMagA", sizeof default_runes.magic);
  memcpy(default_runes.encoding, "NONE", sizeof "NONE");
  for (int rune = 0; rune < CACHED_RUNES; rune++) {
    default_runes.types[rune] = rune < ASCII_RUNES ? type_of((wint_t)rune) : 0;
    default_runes.lower[rune] = rune >= 'A' && rune <= 'Z' ? rune - 'A' + 'a' : rune;
    default_runes.upper[rune] = rune >= 'a' && rune <= 'z' ? rune - 'a' + 'A' : rune;
  }
}

static bool prepare_runes(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return pthread_once(&once, fill_default_runes) == 0;
}

static int darwin_maskrune(int rune, unsigned long mask) {
  if (rune < 0)
    return 0;
  return (int)((rune < ASCII_RUNES ? default_runes.types[rune] : type_of((wint_t)rune)) & mask);
}

static char *darwin_setlocale(int category, const char *name) {
  static const struct darwin_constant categories[] = {
      {0, LC_ALL},     {1, LC_COLLATE}, {2, LC_CTYPE},    {3, LC_MONETARY},
      {4, LC_NUMERIC}, {5, LC_TIME},    {6, LC_MESSAGES},
  };
  return darwin_find_constant(DARWIN_TABLE(categories), category, &category)
             ? setlocale(category, name)
             : NULL;
}

/* Two fields have changed places. The char fields say "none" with CHAR_MAX, and macOS's char is
 * signed on every processor. */
static struct lconv *darwin_localeconv(void) {
  static struct lconv conventions;
  struct lconv host = *localeconv();
  char n_cs_precedes = host.int_n_cs_precedes;
  host.int_n_cs_precedes = host.int_p_sep_by_space;
  host.int_p_sep_by_space = n_cs_precedes;
  char *bytes = (char *)&host;
  for (size_t at = offsetof(struct lconv, int_frac_digits);
       at <= offsetof(struct lconv, int_n_sign_posn); at++)
    if (bytes[at] == CHAR_MAX)
      bytes[at] = SCHAR_MAX;
  conventions = host;
  return &conventions;
}

static const char *darwin_nl_langinfo(int item) {
  /* Runs of items, in the order in which macOS numbers them from zero. */
  static const struct {
    nl_item first;
    int count;
  } runs[] = {
      {CODESET, 1},    {D_T_FMT, 1},   {D_FMT, 1},     {T_FMT, 1},       {T_FMT_AMPM, 1},
      {AM_STR, 1},     {PM_STR, 1},    {DAY_1, 7},     {ABDAY_1, 7},     {MON_1, 12},
      {ABMON_1, 12},   {ERA, 1},       {ERA_D_FMT, 1}, {ERA_D_T_FMT, 1}, {ERA_T_FMT, 1},
      {ALT_DIGITS, 1}, {RADIXCHAR, 1}, {THOUSEP, 1},   {YESEXPR, 1},     {NOEXPR, 1},
      {YESSTR, 1},     {NOSTR, 1},     {CRNCYSTR, 1},
  };
  for (size_t i = 0; item >= 0 && i < COUNT_OF(runs); item -= runs[i++].count)
    if (item < runs[i].count)
      return nl_langinfo(runs[i].first + item);
  return "";
}

const struct darwin_shim darwin_locale_shims[] = {
    {"_DefaultRuneLocale", &default_runes, prepare_runes},
    {"__maskrune", (const void *)darwin_maskrune, prepare_runes},
    DARWIN_SHIM(setlocale),
    DARWIN_SHIM(localeconv),
    DARWIN_SHIM(nl_langinfo),
    {0},
};
