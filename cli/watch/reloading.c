/* One reload, and what the user is told of it. */
#include "watch.h"

#include <graft/reload.h>
#include <stdlib.h>

enum {
  MOST_NAMED = 20
};

struct summary {
  const struct command *command;
  FILE *objects;
  size_t object_count;
};

static void report_variable(const struct command *command, const graft_reload_event *event) {
  const char *object = printable(event->object);
  const char *name = event->symbol ? printable(demangle(event->symbol)) : NULL;
  if (!name)
    report("%s: the initialiser of one of its C++ globals changed, but it does not run again",
           object);
  else if (event->kind == GRAFT_RELOAD_INITIALISER_IGNORED)
    report("%s: the initialiser of '%s' changed, but the variable keeps its value\n  %s applies "
           "such changes",
           object, name,
           command->launched_as ? "GRAFT_OPTIONS=--apply-initialisers" : "--apply-initialisers");
  else if (event->kind == GRAFT_RELOAD_INITIALISER_APPLIED)
    report("%s: applied the new initialiser of '%s'", object, name);
  else if (event->kind == GRAFT_RELOAD_INITIALISER_OVERWRITTEN)
    report("%s: the initialiser of '%s' changed, but what the program has stored there stays",
           object, name);
  else if (event->kind == GRAFT_RELOAD_INITIALISER_NOT_RUN)
    report("%s: the initialiser of '%s' changed, but the variable keeps its value\n  rename it to "
           "start it afresh, or restart the program",
           object, name);
  else if (event->kind == GRAFT_RELOAD_RUNNING_FUNCTION)
    report("%s: '%s' changed, but it is running, and goes on in its old code", object, name);
  else if (event->kind == GRAFT_RELOAD_OLD_CODE_CALLED)
    report("%s: '%s' changed, but a running function of this object goes on calling its old code\n"
           "  compile with -O0 -g, or move the caller to an object of its own; then restart the "
           "program",
           object, name);
}

static void note_event(void *context, const graft_reload_event *event) {
  struct summary *summary = context;
  if (event->kind > GRAFT_RELOAD_OBJECT_REMOVED)
    report_variable(summary->command, event);
  else if (summary->object_count++ < MOST_NAMED && summary->objects)
    fprintf(summary->objects, "%s%s%s", summary->object_count > 1 ? ", " : "",
            printable(event->object),
            event->kind == GRAFT_RELOAD_OBJECT_ADDED     ? " (new)"
            : event->kind == GRAFT_RELOAD_OBJECT_REMOVED ? " (removed)"
                                                         : "");
}

static enum outcome outcome_of(const graft_error *error) {
  switch (graft_error_kind_of(error)) {
  case GRAFT_ERROR_MALFORMED:
    return OUTCOME_DAMAGED;
  case GRAFT_ERROR_INCOMPATIBLE:
  case GRAFT_ERROR_STATIC_TLS:
  case GRAFT_ERROR_OUT_OF_REACH:
    return OUTCOME_NEEDS_RESTART;
  default:
    return OUTCOME_FAILED;
  }
}

enum outcome reload_files(struct command *command, const watched_files *files,
                          const input_file_list *libraries, uint64_t flags,
                          bool may_be_incomplete) {
  char *names = NULL;
  size_t size = 0;
  struct summary summary = {command, .objects = open_memstream(&names, &size)};
  graft_error *error;
  graft_link *link = graft_reload_new(command->module, NULL, &error);
  graft_reload_set_flags(link, flags);
  graft_reload_set_reporter(link, note_event, &summary);
  for (size_t i = 0; i < files->count; i++) {
    const struct watched_file *file = &files->items[i];
    if (file->latest.bytes)
      graft_link_add(link, file->input.path, file->latest.bytes, file->latest.size,
                     file->input.flags);
  }
  for (size_t i = 0; i < libraries->count; i++)
    graft_link_add_file(link, libraries->items[i].path, libraries->items[i].flags);
  if (link)
    prepare_reload(command, link);
  enum outcome outcome = graft_link_finish(link, &error) ? OUTCOME_RELOADED : outcome_of(error);
  bool has_names = summary.objects && fclose(summary.objects) == 0;
  /* This line comes last, so that whoever waits for it has seen the rest. */
  if (has_names && summary.object_count > MOST_NAMED)
    report("reloaded %s and %zu more", names, summary.object_count - MOST_NAMED);
  else if (has_names && summary.object_count)
    report("reloaded %s", names);
  if (error && !(outcome == OUTCOME_DAMAGED && may_be_incomplete))
    report_error(error);
  graft_error_free(error);
  free(names);
  return outcome;
}
