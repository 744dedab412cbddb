/* --base, --define and -o: linking for addresses that the user chooses. */
#include "bpf/relocatable.h"
#include "command.h"

#include <graft/image.h>
#include <stdlib.h>
#include <string.h>

struct definition {
  const char *name;
  uint64_t address;
};

static LIST(struct definition) definitions; /* by name, from the configure hook on */
static uint64_t base;
static bool has_base;
static const char *output_path;

static int compare_definitions(const void *left, const void *right) {
  return strcmp(((const struct definition *)left)->name, ((const struct definition *)right)->name);
}

static bool find_definition(void *context, const char *symbol, uint64_t *address) {
  struct definition wanted = {.name = symbol};
  const struct definition *found =
      bsearch(&wanted, definitions.items, definitions.count, sizeof wanted, compare_definitions);
  if (found)
    *address = found->address;
  return found;
}

static void check_options(struct command *command) {
  if (take_relocatable_output(output_path) && (has_base || definitions.count))
    fail_misused("-r leaves addresses to the loader, so it cannot be used with --base or --define");
  if (output_path && !command->is_foreign)
    fail_misused("-o writes a flat image, so it needs the image's address: --base ADDR");
  if (definitions.count)
    qsort(definitions.items, definitions.count, sizeof *definitions.items, compare_definitions);
  for (size_t i = 1; i < definitions.count; i++) {
    const struct definition *next = &definitions.items[i];
    if (compare_definitions(next - 1, next) == 0 && next[-1].address != next->address)
      fail_misused("--define gives '%s' two addresses",
                   next->name + (starts_with(next->name, "asm:") ? strlen("asm:") : 0));
  }
}

static void prepare(struct command *command, graft_link *link) {
  if (has_base || (command->is_foreign && only_shows_the_graph(command))) {
    graft_image_options options = {sizeof options, base,
                                   .resolver = definitions.count ? find_definition : NULL};
    graft_link_as_image(link, &options);
    return;
  }
  for (size_t i = 0; i < definitions.count; i++) {
    graft_error *error;
    if (!graft_define(command->session, definitions.items[i].name,
                      (void *)(uintptr_t)definitions.items[i].address, &error))
      fail_with(error);
  }
}

static void write_image(struct command *command) {
  graft_image image = {.size = sizeof image};
  if (!output_path || !graft_image_get(command->module, &image))
    return;
  FILE *file = create_file(output_path);
  fwrite(image.bytes, 1, image.content_end - image.base, file);
  finish_file(file, output_path);
}

static void set_base(struct command *command, const char *address) {
  base = parse_number("--base", address);
  command->is_foreign = has_base = true;
}

static void add_definition(struct command *command, const char *text) {
  const char *equals = strrchr(text, '=');
  if (!equals || equals == text)
    fail_misused("--define needs NAME=ADDR, not '%s'", text);
  struct definition definition = {copy_text(text, (size_t)(equals - text)),
                                  parse_number("--define", equals + 1)};
  LIST_ADD(&definitions, definition);
  /* The graph's name for a Mach-O symbol that has no underscore. */
  definition.name = format_text("asm:%s", definition.name);
  LIST_ADD(&definitions, definition);
}

static void set_output(struct command *command, const char *path) {
  output_path = path;
}

static const struct option_spec options[] = {
    {"--base", NULL, "ADDR", VERBS_THAT_ONLY_LINK, set_base,
     "link for ADDR, taking nothing from this process"},
    {"--define", NULL, "NAME=ADDR", ALL_VERBS, add_definition,
     "give an undefined symbol an address"},
    {"--output", "-o", "FILE", VERB_LINK, set_output,
     "write the flat image that starts at --base,\nor the object that -r makes"},
    {0},
};

const struct feature image_feature = {.title = "Linking for other addresses",
                                      .options = options,
                                      .configure = check_options,
                                      .prepare = prepare,
                                      .linked = write_image};
