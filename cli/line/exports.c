/* Which of the program's globals its shared libraries and dlsym can see. By default that is all of
 * them, as with -rdynamic. */
#include "command.h"
#include "line/version_script.h"

#include <graft/symbols.h>
#include <string.h>

static enum {
  EXPORT_BY_DEFAULT,
  EXPORT_ALL,
  EXPORT_SHARED_ONLY
} mode;
static struct symbol_patterns version_scripts, dynamic_list;
static LIST(const char *) excluded_archives;

static bool is_excluded_archive(const char *file, size_t length) {
  for (size_t i = 0; i < excluded_archives.count; i++) {
    const char *name = excluded_archives.items[i];
    size_t name_length = strlen(name);
    if (strcmp(name, "ALL") == 0)
      return true;
    if (starts_with(file, name) &&
        (length == name_length ||
         (length == name_length + 2 && starts_with(file + name_length, ".a"))))
      return true;
  }
  return false;
}

/* A member's name is ARCHIVE(MEMBER), and either part may have parentheses of its own. */
static bool is_excluded_object(const char *name) {
  if (!ends_with(name, ")"))
    return false;
  const char *file = name;
  for (const char *at = name; *at; at++) {
    if (*at == '/')
      file = at + 1;
    else if (*at == '(' && is_excluded_archive(file, (size_t)(at - file)) &&
             is_regular_file(copy_text(name, (size_t)(at - name))))
      return true;
  }
  return false;
}

static const bool *find_excluded_objects(const graft_graph *graph) {
  bool *is_excluded = allocate(graft_graph_object_count(graph) + (size_t)1, sizeof(bool));
  graft_object_info object = {.size = sizeof object};
  for (graft_object i = 0; excluded_archives.count && graft_graph_get_object(graph, i, &object);
       i++)
    is_excluded[i] = is_excluded_object(object.name);
  return is_excluded;
}

static bool is_in_dynamic_list(void *unused, const char *symbol) {
  return scope_of(&dynamic_list, symbol) == SCOPE_GLOBAL;
}

/* Hides what must be local, and saves from --gc-sections what was asked to be exported. */
static bool apply_rules(graft_graph *graph, void *unused) {
  const bool *is_excluded = find_excluded_objects(graph);
  graft_symbol_info symbol = {.size = sizeof symbol};
  for (graft_symbol i = 0; graft_graph_get_symbol(graph, i, &symbol); i++) {
    bool is_own = symbol.kind != GRAFT_SYMBOL_UNDEFINED && symbol.kind != GRAFT_SYMBOL_IMPORTED;
    if (!is_own ||
        (symbol.flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN)) != GRAFT_SYMBOL_GLOBAL)
      continue;
    bool has_own_version = strchr(symbol.name, '@');
    if ((symbol.object != GRAFT_NONE && is_excluded[symbol.object]) ||
        (!has_own_version && scope_of(&version_scripts, symbol.name) == SCOPE_LOCAL))
      graft_graph_hide_symbol(graph, i);
    else if (mode == EXPORT_ALL || is_in_dynamic_list(NULL, symbol.name))
      graft_graph_mark_live(graph, i);
  }
  return true;
}

static bool hide_unshared(graft_graph *graph, void *unused) {
  return graft_graph_hide_unshared(graph, has_patterns(&dynamic_list) ? is_in_dynamic_list : NULL,
                                   NULL);
}

static void add_rules(struct command *command, graft_link *link) {
  bool keeps_exports = (mode == EXPORT_ALL || has_patterns(&dynamic_list)) &&
                       (command->link_options.flags & GRAFT_LINK_GC_SECTIONS);
  if (keeps_exports || excluded_archives.count || has_patterns(&version_scripts))
    graft_link_add_pass(link, GRAFT_PRE_PRUNE, apply_rules, NULL);
}

static void prepare(struct command *command, graft_link *link) {
  add_rules(command, link);
  if (mode == EXPORT_SHARED_ONLY && (command->link_options.flags & GRAFT_LINK_AS_EXECUTABLE))
    graft_link_add_pass(link, GRAFT_PRE_PRUNE, hide_unshared, NULL);
}

static void export_all(struct command *command, const char *value) {
  mode = EXPORT_ALL;
}

static void export_shared_only(struct command *command, const char *value) {
  mode = EXPORT_SHARED_ONLY;
}

static void export_symbol(struct command *command, const char *pattern) {
  add_global_pattern(&dynamic_list, pattern);
}

static void read_dynamic_list(struct command *command, const char *path) {
  read_version_script(path, &dynamic_list);
}

static void read_versions(struct command *command, const char *path) {
  read_version_script(path, &version_scripts);
}

static void exclude_archives(struct command *command, const char *names) {
  char *rest = format_text("%s", names);
  for (const char *name; (name = strsep(&rest, ",:"));)
    LIST_ADD(&excluded_archives, name);
}

static const struct option_spec options[] = {
    {"--export-dynamic", "-rdynamic", NULL, ALL_VERBS, export_all,
     "export every global, which is the default, and keep\nthem all under --gc-sections"},
    {"--no-export-dynamic", NULL, NULL, ALL_VERBS, export_shared_only,
     "export only what the shared libraries use or define"},
    {"--export-dynamic-symbol", NULL, "GLOB", ALL_VERBS, export_symbol,
     "export and keep these symbols even so"},
    {"--dynamic-list", "--export-dynamic-symbol-list", "FILE", ALL_VERBS, read_dynamic_list,
     "the same, for those that FILE lists"},
    {"--version-script", NULL, "FILE", ALL_VERBS, read_versions,
     "hide the symbols that FILE makes local"},
    {"--exclude-libs", NULL, "LIBS", ALL_VERBS, exclude_archives,
     "hide the symbols of these archives, or of ALL"},
    {0},
};

const struct feature exports_feature = {
    .options = options, .prepare = prepare, .prepare_reload = add_rules};
