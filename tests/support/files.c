#include "support/support.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Every file that was read stays on this list, where the leak checker can see it. */
static struct kept {
  struct kept *next;
  uint8_t *bytes;
} *kept_files;

static uint8_t *allocate_for_good(size_t size) {
  struct kept *kept = malloc(sizeof *kept);
  assert_non_null(kept);
  *kept = (struct kept){.next = kept_files, .bytes = malloc(size ? size : 1)};
  kept_files = kept;
  assert_non_null(kept->bytes);
  return kept->bytes;
}

struct file read_file(const char *path) {
  FILE *stream = fopen(path, "rb");
  if (!stream)
    fail_msg("cannot open %s", path);
  struct stat status;
  assert_int_equal(fstat(fileno(stream), &status), 0);
  struct file file = {allocate_for_good((size_t)status.st_size), (size_t)status.st_size};
  assert_int_equal(fread(file.bytes, 1, file.size, stream), file.size);
  fclose(stream);
  return file;
}

/* Skips the whole program if the command's first word is not in PATH. */
static void require_program(const char *command) {
  int length = (int)strcspn(command, " ");
  const char *folder = getenv("PATH");
  if (!folder || strcspn(command, "/=") < (size_t)length)
    return;
  while (*folder) {
    char path[PATH_MAX];
    int folder_length = (int)strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s/%.*s", folder_length, folder, length, command);
    if (access(path, X_OK) == 0)
      return;
    folder += folder_length + (folder[folder_length] == ':');
  }
  printf("skipped: %.*s is not installed\n", length, command);
  exit(EXIT_SKIPPED);
}

static struct file run_compiler(const char *compiler, const char *input,
                                const char *standard_input) {
  require_program(compiler);
  char output[] = P_tmpdir "/graft-test-XXXXXX";
  int descriptor = mkstemp(output);
  assert_true(descriptor >= 0);
  close(descriptor);

  char *command;
  assert_true(asprintf(&command, "%s -c '%s' -o %s", compiler, input, output) > 0);
  FILE *pipe = popen(command, "w");
  free(command);
  assert_non_null(pipe);
  fputs(standard_input, pipe);
  if (pclose(pipe) != 0) {
    unlink(output);
    fail_msg("'%s' failed", compiler);
  }
  struct file object = read_file(output);
  unlink(output);
  return object;
}

struct file compile(const char *compiler, const char *source) {
  return run_compiler(compiler, "-", source);
}

struct file compile_c(const char *source) {
  return compile("gcc -O2 -fPIC -x c", source);
}

struct file compile_cxx(const char *source) {
  return compile("g++ -O2 -fPIC -x c++", source);
}

struct file assemble(const char *source) {
  return compile("gcc -Wa,--noexecstack -x assembler", source);
}

struct file compile_fixture(const char *compiler, const char *path) {
  char input[PATH_MAX];
  snprintf(input, sizeof input, "%s/%s", SOURCE_ROOT, path);
  return run_compiler(compiler, input, "");
}
