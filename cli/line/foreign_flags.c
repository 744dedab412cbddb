/* A flag is passed over only if the program behaves the same without it, or else fails to link.
 * The patterns are those of the shell's extglob. */
#include "line/foreign_flags.h"

#include "report.h"

#include <fnmatch.h>
#include <string.h>

static const char *const without_effect[] = {
    /* For the compiler. */
    "-[DIU]?*",
    "-@(isystem|std|march|mtune)=*",
    "-O?([0-3gsz])",
    "-g?([0-3]|gdb*|dwarf*)",
    "-@(W*|w|m64|pipe|pedantic)",
    "-f@(PIC|pic|PIE|pie|exceptions|function-sections|data-sections|visibility*|lto*|no-*)",
    "-f@(stack-protector*|stack-clash-protection|cf-protection*)",
    /* For runtimes that come when a symbol needs them. */
    "-@(fopenmp|fsanitize=undefined|fprofile-arcs|ftest-coverage|-coverage)",
    "-@(static|shared)-lib@(gcc|stdc++)",
    /* For the file that a linker would write. */
    "-@(s|S|E|Bsymbolic*|fuse-ld=*|rpath-link=*)",
    "-[()]",
    "--@(build-id*|hash-style=*|eh-frame-hdr|sort-common|@(en|dis)able-new-dtags|strip-*)",
    "--@(no-undefined|warn-common|fatal-warnings)",
    "-z?(=)@(now|lazy|?(no)relro|noexecstack|defs|origin|?(no)separate-code|pack-relative-relocs)",
};

static const struct {
  const char *pattern, *advice;
} refusals[] = {
    {"-static?(-pie)", "put -Bstatic before the libraries that must be archives"},
    {"-shared", "graft writes no library: give it the objects themselves"},
    {"-fsanitize=*", "name the runtime instead, such as -lasan or -ltsan"},
    {"--defsym?(=*)", "--define NAME=ADDR gives a symbol an address"},
    {"--wrap?(=*)", "rename the references with objcopy --redefine-sym"},
    {"@(-T*|--script?(=*))", "a script that only lists libraries can be an input"},
};

static bool matches(const char *pattern, const char *flag) {
  return fnmatch(pattern, flag, FNM_EXTMATCH) == 0;
}

bool toolchain_flag_takes_next(const char *flag) {
  return matches("-@([zDIU]|isystem|rpath-link|Map)", flag);
}

const char *translate_toolchain_flag(const char *flag) {
  if (matches("-z?(=)execstack", flag))
    return "--exec-stack";
  if (starts_with(flag, "-Map="))
    return format_text("--map%s", strchr(flag, '='));
  for (size_t i = 0; i < COUNT_OF(without_effect); i++)
    if (matches(without_effect[i], flag))
      return NULL;
  for (size_t i = 0; i < COUNT_OF(refusals); i++)
    if (matches(refusals[i].pattern, flag))
      fail_misused("%s is not supported\n  %s", flag, refusals[i].advice);
  fail_misused("unknown option '%s'\n  the program's own arguments go after '--'", flag);
}
