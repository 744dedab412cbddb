/* --help is made from the features' option tables. */
#include "command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  HELP_COLUMN = 26
};

static const char usage[] =
    "graft links relocatable objects in memory, and runs them.\n"
    "\n"
    "Usage:\n"
    "  graft run  [OPTION...] INPUT... [-- ARG...]  link and run\n"
    "  graft link [OPTION...] INPUT...              link, and run none of the code\n"
    "  graft dump [OPTION...] INPUT...              print the link graph\n"
    "  graft why  SYMBOL [OPTION...] INPUT...       explain why SYMBOL is in the link\n"
    "\n"
    "An INPUT is an ELF, Mach-O or BPF object, an archive, a shared library, -lNAME\n"
    "or @FILE. Options and inputs mix freely, as with cc, and -Wl,A,B means A B.\n"
    "libc, libm, libgcc, libstdc++ and the compilers' other runtimes are supplied\n"
    "when a symbol needs them. Flags of cc and ld that make no difference here, such\n"
    "as -O2 and -z now, are ignored.\n";

static const char examples[] =
    "\n"
    "Examples:\n"
    "  graft run app.o libsqlite3.a -lm -- data.db\n"
    "  graft run filter.bpf.o --data packet.bin\n"
    "  graft link --gc-sections --map app.map --stats *.o\n"
    "  graft link --base 0x10000 --define puts=0x8000 -o image.bin boot.o\n"
    "  graft dump --symbol main --disassemble app.o\n"
    "  graft why inflate app.o libz.a\n"
    "\n"
    "'run' exits with the program's status, or 125 if graft itself fails.\n"
    "The others exit with 0, 1 on failure, or 2 on misuse.\n";

static void print_option(const struct option_spec *option) {
  int width = printf("  %s", option->name);
  if (option->alias)
    width += printf(", %s", option->alias);
  if (option->value)
    width += printf(" %s", option->value);
  if (width + 2 > HELP_COLUMN) {
    putchar('\n');
    width = 0;
  }
  for (char *rest = format_text("%s", option->help); rest; width = 0)
    printf("%*s%s\n", HELP_COLUMN - width, "", strsep(&rest, "\n"));
}

void exit_after_output(void) {
  if (fflush(stdout) != 0 || ferror(stdout))
    fail("cannot write to standard output: %s", strerror(errno));
  exit(0);
}

void print_help(struct command *command, const char *unused) {
  fputs(usage, stdout);
  for (const struct feature *const *feature = features; *feature; feature++) {
    if ((*feature)->title)
      printf("\n%s:\n", (*feature)->title);
    for (const struct option_spec *option = (*feature)->options; option && option->name; option++)
      print_option(option);
  }
  fputs(examples, stdout);
  exit_after_output();
}

void print_version(struct command *command, const char *unused) {
  printf("graft %s\n", graft_version());
  exit_after_output();
}

static const struct option_spec options[] = {
    {"--help", "-h", NULL, ALL_VERBS, print_help, "print this text"},
    {"--version", NULL, NULL, ALL_VERBS, print_version, "print the version"},
    {0},
};

const struct feature help_feature = {.title = "About graft", .options = options};
