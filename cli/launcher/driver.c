/* Only the compiler knows which runtimes, directories and defaults its flags stand for, and which
 * flags it rejects. So it is run with -###, which prints its commands and runs none. */
#include "host/subprocess.h"
#include "host/toolchain.h"
#include "launcher/launcher.h"
#include "line/response.h"

#include <string.h>
#include <unistd.h>

/* Most commands of a build compile, and must not pay for a second run of the compiler. */
static void refuse_obvious(const char *word) {
  static const char *const flags[] = {"-c", "-S", "-E",   "-M",        "-MM",   "-shared",
                                      "-r", "-v", "-###", "--version", "--help"};
  static const char *const sources[] = {".c", ".cc", ".cpp", ".cxx", ".s", ".S"};
  for (size_t i = 0; i < COUNT_OF(flags); i++)
    if (strcmp(word, flags[i]) == 0)
      fail("the command has %s", word);
  if (starts_with(word, "-print-") || starts_with(word, "-dump") || strcmp(word, "-") == 0)
    fail("the command has %s", word);
  for (size_t i = 0; word[0] != '-' && i < COUNT_OF(sources); i++)
    if (ends_with(word, sources[i]))
      fail("it compiles %s, whose object would be temporary", word);
}

/* Given a response file, GCC would pass the inputs on in a temporary one, which -### deletes. */
static void add_expanded(word_list *words, char **arguments) {
  enum {
    MAX_DEPTH = 16
  };
  char **unread[MAX_DEPTH + 1] = {arguments};
  for (int depth = 0; depth >= 0;) {
    char *word = *unread[depth]++;
    if (!word) {
      depth--;
    } else if (word[0] != '@') {
      refuse_obvious(word);
      LIST_ADD(words, word);
    } else if (depth == MAX_DEPTH || !is_regular_file(word + 1)) {
      fail("the response file %s is not a regular file, or is nested too deeply", word + 1);
    } else {
      unread[++depth] = split_words(read_text_file(word + 1), word + 1);
    }
  }
}

/* Another kind of tool might take -### for something else. */
static bool looks_like_driver(const char *path) {
  static const char *const marks[] = {"cc", "++", "cxx", "clang", "fortran"};
  for (size_t i = 0; i < COUNT_OF(marks); i++)
    if (strstr(base_name(path), marks[i]))
      return true;
  return false;
}

static bool has_sanitizer_flag(word_list words) {
  for (size_t i = 0; i < words.count; i++)
    if (starts_with(words.items[i], "-fsanitize="))
      return true;
  return false;
}

/* Both drivers start a command's line with a space, and nothing else that they print. */
static char **only_command(char *output) {
  char **command = NULL;
  for (const char *line; (line = strsep(&output, "\n"));) {
    if (line[0] != ' ')
      continue;
    if (command)
      fail("it does more than link");
    command = split_words(line, "the compiler's command");
  }
  const char *program = command && command[0] ? base_name(command[0]) : "";
  bool is_linker = strcmp(program, "collect2") == 0 || ends_with(program, "ld") ||
                   strstr(program, "ld.") || starts_with(program, "lld");
  if (!is_linker)
    fail("it does not link");
  return command;
}

char **ask_driver(char **argv) {
  while (argv[1] && is_compiler_launcher(argv[0]))
    argv++;
  word_list words = {0};
  LIST_ADD(&words, argv[0]);
  LIST_ADD(&words, format_text("-###"));
  add_expanded(&words, argv + 1);

  struct compiler_file file = find_compiler(argv[0]);
  if (!file.path || !looks_like_driver(file.path))
    fail("it is not a compiler that graft-launcher knows");
  words.items[0] = format_text("%s", file.path);
  /* clang's default is a static runtime, which works only as part of an executable's file. */
  if (has_sanitizer_flag(words) && strstr(base_name(file.real_path), "clang"))
    LIST_ADD(&words, format_text("-shared-libsan"));
  LIST_ADD(&words, NULL);
  char *output = output_of(words.items, STDERR_FILENO);
  if (!output)
    fail("it rejects the command with -###");
  return only_command(output);
}
