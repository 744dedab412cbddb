/* The entry, the roots and what is pruned. */
#include "command.h"

static LIST(const char *) roots;

static void set_entry(struct command *command, const char *name) {
  command->link_options.entry = name;
}

static void note_root(struct command *command, const char *name) {
  LIST_ADD(&roots, name);
}

static void prune_from_roots(struct command *command, const char *value) {
  command->link_options.flags |= GRAFT_LINK_GC_SECTIONS;
}

static void keep_everything(struct command *command, const char *value) {
  command->link_options.flags &= ~(uint64_t)GRAFT_LINK_GC_SECTIONS;
}

/* `link`, `dump` and `why` also link as an executable, so that they fail wherever `run` would. */
static void configure(struct command *command) {
  if (!is_for_this_process(command))
    return;
  /* Without that part of the library, as on musl, the program is an ordinary module. */
  if (GRAFT_WITH_EXECUTABLE)
    command->link_options.flags |= GRAFT_LINK_AS_EXECUTABLE;
  if (command->verb == VERB_RUN && !command->link_options.entry)
    command->link_options.entry = "main";
}

static bool keep_main_if_defined(graft_graph *graph, void *context) {
  graft_symbol symbol = graft_graph_find_symbol(graph, "main");
  graft_symbol_info info = {.size = sizeof info};
  if (!graft_graph_get_symbol(graph, symbol, &info) || info.kind != GRAFT_SYMBOL_DEFINED)
    return true;
  return graft_graph_mark_live(graph, symbol);
}

static void add_roots(struct command *command, graft_link *link) {
  for (size_t i = 0; i < roots.count; i++)
    graft_link_add_root(link, roots.items[i]);
  if (!command->link_options.entry)
    graft_link_add_pass(link, GRAFT_PRE_PRUNE, keep_main_if_defined, NULL);
}

static const struct option_spec options[] = {
    {"--entry", "-e", "NAME", ALL_VERBS, set_entry, "start at NAME in place of main"},
    {"--undefined", "-u", "NAME", ALL_VERBS, note_root, "pull NAME from the archives, and keep it"},
    {"--gc-sections", NULL, NULL, ALL_VERBS, prune_from_roots,
     "drop what the entry, constructors and -u do not need"},
    {"--no-gc-sections", NULL, NULL, ALL_VERBS, keep_everything, "undo --gc-sections"},
    {"-rpath", "-R", "DIR", ALL_VERBS, add_run_path,
     "search DIR for what shared libraries need, and for\nwhat the program opens with dlopen"},
    {0},
};

const struct feature linking_feature = {
    .title = "Linking", .options = options, .configure = configure, .prepare = add_roots};
