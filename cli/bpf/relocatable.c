/* -r: writing one BPF object for libbpf. */
#include "bpf/relocatable.h"

#include "command.h"

#include <errno.h>
#include <graft/relocatable.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_requested;
static graft_relocatable_options link_options = {.size = sizeof link_options};
static const char *output_path;

static void request(struct command *command, const char *value) {
  is_requested = true;
  command->is_foreign = true;
}

static void lower_jump_tables(struct command *command, const char *value) {
  link_options.flags |= GRAFT_RELOCATABLE_LOWER_JUMP_TABLES;
}

bool take_relocatable_output(const char *path) {
  output_path = path;
  return is_requested;
}

static void check_options(struct command *command) {
  if (link_options.flags && !is_requested)
    fail_misused("--lower-jump-tables changes the object that -r writes, so it needs -r");
  if (is_requested && !output_path && command->verb == VERB_LINK)
    fail_misused("-r writes an object, so it needs a file: -o FILE");
}

static void prepare(struct command *command, graft_link *link) {
  if (is_requested)
    graft_link_as_relocatable(link, &link_options);
}

/* The file appears whole or not at all, so that make never takes half of one for up to date. */
static void replace_file(const char *path, const void *bytes, size_t size) {
  char *resolved = realpath(path, NULL); /* a symbolic link stays one */
  const char *target = resolved ? resolved : path;
  char *scratch = format_text("%.*s.graft-XXXXXX", (int)(base_name(target) - target), target);
  int descriptor = mkstemp(scratch);
  if (descriptor < 0)
    fail("cannot create %s: %s", path, strerror(errno));
  mode_t mask = umask(0);
  umask(mask);
  FILE *file = fchmod(descriptor, 0666 & ~mask) == 0 ? fdopen(descriptor, "w") : NULL;
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0 ||
      rename(scratch, target) != 0) {
    int cause = errno;
    unlink(scratch);
    fail("cannot write %s: %s", path, strerror(cause));
  }
  free(resolved);
}

static void write_object(struct command *command) {
  size_t size = 0;
  const void *bytes = graft_relocatable_bytes(command->module, &size);
  if (!bytes || !output_path)
    return;
  struct stat status;
  if (strcmp(output_path, "-") != 0 &&
      (stat(output_path, &status) != 0 || S_ISREG(status.st_mode))) {
    replace_file(output_path, bytes, size);
    return;
  }
  FILE *file = create_file(output_path);
  fwrite(bytes, 1, size, file);
  finish_file(file, output_path);
}

static const struct option_spec options[] = {
    {"--relocatable", "-r", NULL, VERBS_THAT_ONLY_LINK, request,
     "link BPF into one object for libbpf, named by -o"},
    {"--lower-jump-tables", NULL, NULL, VERBS_THAT_ONLY_LINK, lower_jump_tables,
     "turn each gotox into compares, for older kernels"},
    {0},
};

/* The link learns what it is before it gets its inputs. The file is written after every other
 * feature has had its chance to fail. */
const struct feature relocatable_link_feature = {.prepare = prepare};
const struct feature relocatable_feature = {.title = "Writing a BPF object",
                                            .options = options,
                                            .configure = check_options,
                                            .linked = write_object};
