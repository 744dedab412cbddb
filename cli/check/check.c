/* --check: finds the `jitlink-check:` lines of a file, and reports those that do not hold. */
#include "check/scope.h"
#include "command.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

struct check {
  const char *path;
  unsigned line;
  const char *text;
};

static LIST(const char *) paths;
static LIST(struct check) checks;
static const char default_name[] = "jitlink-check";
static const char *check_name = default_name;

/* What follows "# jitlink-check:" or the same in another kind of comment, trimmed; or NULL. */
static char *check_text(char *line) {
  line += strspn(line, " \t#/;");
  if (!starts_with(line, check_name) || line[strlen(check_name)] != ':')
    return NULL;
  line += strlen(check_name) + 1;
  line += strspn(line, " \t");
  for (char *end = strchr(line, '\0'); end > line && isspace((unsigned char)end[-1]);)
    *--end = '\0';
  return line;
}

/* Ends the line at *rest with a NUL, and moves *rest to the next, or to NULL after the last. */
static char *take_line(char **rest) {
  bool ends_with_crlf = starts_with(*rest + strcspn(*rest, "\r\n"), "\r\n");
  char *line = strsep(rest, "\r\n");
  if (ends_with_crlf)
    ++*rest;
  return line;
}

/* A check that ends with a backslash goes on in the next one. */
static void read_checks(const char *path) {
  char *rest = read_text_file(path);
  char *joined = allocate(strlen(rest) + 1, 1);
  size_t count_before = checks.count;
  bool is_continued = false;
  for (unsigned line = 1; rest; line++) {
    char *text = check_text(take_line(&rest));
    if (!text)
      continue;
    if (!is_continued)
      LIST_ADD(&checks, (struct check){path, line, joined});
    is_continued = ends_with(text, "\\");
    joined = stpcpy(joined, text);
    if (is_continued)
      *--joined = '\0';
    else
      joined++;
  }
  if (is_continued)
    fail("%s:%u: the check ends with a backslash, and no other follows", path,
         checks.items[checks.count - 1].line);
  if (checks.count == count_before)
    fail("%s: there is no '# %s:' line", path, check_name);
}

static bool holds(const struct check *check, struct check_scope *scope) {
  struct verdict verdict = evaluate_check(check->text, scope);
  if (verdict.error)
    report("%s:%u: %s\n  %s\n  %*s^", check->path, check->line, verdict.error, check->text,
           (int)(verdict.error_at - check->text), "");
  else if (verdict.left != verdict.right)
    report("%s:%u: the check is false: 0x%" PRIx64 " is not 0x%" PRIx64 "\n  %s", check->path,
           check->line, verdict.left, verdict.right, check->text);
  return !verdict.error && verdict.left == verdict.right;
}

static bool run_checks(graft_graph *graph, void *context) {
  struct check_scope *scope = scope_of_view(view_graph(graph, GRAFT_POST_FIXUP));
  size_t failures = 0;
  for (size_t i = 0; i < checks.count; i++)
    failures += !holds(&checks.items[i], scope);
  if (failures)
    fail("%zu of %zu checks failed", failures, checks.count);
  return true;
}

static void add_pass(struct command *command, graft_link *link) {
  if (check_name != default_name && !paths.count)
    fail_misused("--check-name needs a file to read: --check FILE");
  for (size_t i = 0; i < paths.count; i++)
    read_checks(paths.items[i]);
  if (checks.count)
    graft_link_add_pass(link, GRAFT_POST_FIXUP, run_checks, NULL);
}

static void add_path(struct command *command, const char *path) {
  LIST_ADD(&paths, path);
}

static void set_name(struct command *command, const char *name) {
  check_name = name;
}

static const struct option_spec options[] = {
    {"--check", NULL, "FILE", VERB_LINK, add_path, "fail unless FILE's jitlink-check: lines hold"},
    {"--check-name", NULL, "NAME", VERB_LINK, set_name, "read NAME: lines instead"},
    {0},
};

const struct feature check_feature = {.options = options, .prepare = add_pass};
