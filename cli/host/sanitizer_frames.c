/* Names for the program's frames in the reports of ASan and LSan.
 *
 * A sanitizer symbolizes a frame from its module's file, and linked code has none, so it prints
 * "(<unknown module>)". It also shows all that it prints to a hook that the program may define.
 * This defines that hook, and follows each such line with the name that the session knows. */
#include "command.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static graft_session *session;

static void name_frame(const char *line, const char *end) {
  const char *number = memchr(line, '#', (size_t)(end - line));
  if (!number)
    return;
  char *rest;
  unsigned long frame = strtoul(number + 1, &rest, 10);
  uintptr_t address = strtoull(rest, NULL, 16);
  graft_location place = {.size = sizeof place};
  if (graft_symbolize(session, (const void *)address, &place) && place.symbol && place.object)
    dprintf(STDERR_FILENO, "      #%lu is in %s+0x%zx (%s)\n", frame,
            printable(demangle(place.symbol)), place.offset, printable(place.object));
}

/* The text is one frame or a whole stack, depending on the runtime's version. */
static void on_print(const char *text) {
  for (const char *mark; (mark = strstr(text, "(<unknown module>)")); text = mark + 1) {
    const char *line = mark;
    while (line > text && line[-1] != '\n')
      line--;
    name_frame(line, mark);
  }
}

/* TSan is left out: it reports while holding locks that its own wrappers would then wait for. */
static bool has_sanitizer(const struct command *command) {
  static const char *const prefixes[] = {"libasan.", "liblsan.", "libclang_rt.asan"};
  for (size_t i = 0; command->verb == VERB_RUN && i < command->files.count; i++)
    for (size_t j = 0; command->files.items[i].is_shared_library && j < COUNT_OF(prefixes); j++)
      if (starts_with(base_name(command->files.items[i].path), prefixes[j]))
        return true;
  return false;
}

static void configure(struct command *command) {
  if (has_sanitizer(command))
    command->session_options.flags |= GRAFT_SESSION_KEEP_LOCAL_NAMES;
}

static void define_hook(struct command *command, graft_link *link) {
  if (!has_sanitizer(command))
    return;
  session = command->session;
  graft_graph_add_absolute(graft_link_graph(link), "__sanitizer_on_print", (uintptr_t)on_print,
                           GRAFT_SYMBOL_WEAK | GRAFT_SYMBOL_FUNCTION);
}

const struct feature sanitizer_frames_feature = {.configure = configure, .prepare = define_hook};
