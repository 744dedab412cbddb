/* Only the compiler knows which runtimes, directories and defaults its flags stand for, and which
 * flags it rejects. So it is run with -###, which prints its commands and runs none.
 *
 * That takes GCC 2 ms and clang ten times as long, and in an edit loop the answer never changes. So
 * the executable keeps it, with a digest of the question, for the next link step. */
#include "host/subprocess.h"
#include "host/toolchain.h"
#include "launcher/elf_file.h"
#include "launcher/launcher.h"
#include "line/response.h"

#include <stdlib.h>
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
static const char *only_command(char *output) {
  const char *command = NULL;
  for (const char *line; (line = strsep(&output, "\n"));) {
    if (line[0] != ' ')
      continue;
    if (command)
      fail("it does more than link");
    command = line;
  }
  return command ? command : "";
}

static char **as_linker_command(const char *line) {
  char **command = split_words(line, "the compiler's command");
  const char *program = command[0] ? base_name(command[0]) : "";
  bool is_linker = strcmp(program, "collect2") == 0 || ends_with(program, "ld") ||
                   strstr(program, "ld.") || starts_with(program, "lld");
  if (!is_linker)
    fail("it does not link");
  return command;
}

/* FNV-1a, over the text and its NUL. */
static uint64_t add_to_digest(uint64_t digest, const char *text) {
  do
    digest = (digest ^ (uint8_t)*text) * 0x100000001b3;
  while (*text++);
  return digest;
}

/* Of all that the compiler's answer depends on. Zero if that is not known: a script may do
 * anything, and these flags name files of further flags. */
static uint64_t digest_question(char **words, const char *compiler) {
  static const char *const variables[] = {"PATH", "LIBRARY_PATH", "COMPILER_PATH",
                                          "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS"};
  struct span file = map_file(compiler);
  struct file_stamp stamp;
  const char *here = real_path(".");
  if (file.size < SELFMAG || memcmp(file.data, ELFMAG, SELFMAG) != 0 || !here ||
      !stamp_file(compiler, &stamp))
    return 0;
  uint64_t digest = add_to_digest(0xcbf29ce484222325, here);
  digest = add_to_digest(digest, format_text("%s %zu %zu %zu", compiler, stamp.size, stamp.seconds,
                                             stamp.nanoseconds));
  for (size_t i = 0; i < COUNT_OF(variables); i++)
    digest = add_to_digest(digest, getenv(variables[i]) ? getenv(variables[i]) : "");
  for (; *words; words++) {
    if (**words == '-' && (strstr(*words, "-specs") || starts_with(*words, "--config")))
      return 0;
    digest = add_to_digest(digest, *words);
  }
  return digest;
}

/* The line in the executable that this command last wrote, if it answers the same question. */
static const char *earlier_answer(char **words, uint64_t digest) {
  const char *output = "a.out";
  for (; *words; words++)
    if (strcmp(*words, "-o") == 0 && words[1])
      output = words[1];
  struct link_record earlier;
  if (!digest || !is_regular_file(output) || read_record(output, &earlier) != NULL)
    return NULL;
  return earlier.driver_digest == digest ? earlier.driver_line : NULL;
}

char **ask_driver(char **argv, struct link_record *record) {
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
  record->driver_digest = digest_question(words.items, file.real_path);
  record->driver_line = earlier_answer(words.items, record->driver_digest);
  if (!record->driver_line) {
    char *output = output_of(words.items, STDERR_FILENO);
    if (!output)
      fail("it rejects the command with -###");
    record->driver_line = only_command(output);
  }
  return as_linker_command(record->driver_line);
}
