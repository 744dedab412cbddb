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
  if (!folder || strcspn(command, "/=(") < (size_t)length)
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

/* The file's name is a hash (FNV-1a) of the three texts. */
static bool find_kept_path(char path[PATH_MAX], const char *const texts[3]) {
  const char *folder = getenv("GRAFT_TEST_OBJECTS");
  if (!folder)
    return false;
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < 3; i++)
    for (const char *next = texts[i]; *next; next++)
      hash = (hash ^ (uint8_t)*next) * 0x100000001b3;
  snprintf(path, PATH_MAX, "%s/%016llx.o", folder, (unsigned long long)hash);
  return true;
}

/* Another test may be reading the path. */
static void write_file(const char *path, struct file file) {
  char partial[PATH_MAX + 16];
  snprintf(partial, sizeof partial, "%s.%d", path, (int)getpid());
  FILE *stream = fopen(partial, "wb");
  assert_non_null(stream);
  assert_int_equal(fwrite(file.bytes, 1, file.size, stream), file.size);
  assert_int_equal(fclose(stream), 0);
  assert_int_equal(rename(partial, path), 0);
}

static struct file run_compiler(const char *compiler, const char *input,
                                const char *standard_input) {
  char kept[PATH_MAX];
  bool must_keep = find_kept_path(kept, (const char *[]){compiler, input, standard_input});
  if (must_keep && access(kept, R_OK) == 0)
    return read_file(kept);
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
  if (must_keep)
    write_file(kept, object);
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
