/* A C REPL. Each line is compiled with cc and linked to the lines before it.
 *
 *   cc main.c $(pkg-config --cflags --libs graft) -o repl
 *   ./repl [LIBRARY...]
 *   > #include <math.h>
 *   > double side = 3;
 *   > double diagonal(void) { return hypot(side, 4); }
 *   > diagonal()
 *   5
 *
 * A declaration becomes a published module, and later lines are compiled against an extern form of
 * it. Anything else becomes a function that is called once. Defining a name again serves the lines
 * that follow, and `:undo` takes back the last declaration or directive. */
#include <graft/graft.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A line that later ones can see. */
struct entry {
  struct entry *previous;
  graft_module *module;
  char header[]; /* what later lines are compiled against: the summaries of all up to this one */
};

static graft_session *session;
static struct entry *newest;
static char **libraries;
static char object_path[] = "/tmp/repl-XXXXXX";

/* The conditional promotes small integers, and turns arrays and functions into pointers. */
static const char first_header[] =
    "#define repl_show(...) __builtin_printf(_Generic(1 ? (__VA_ARGS__) : 0,"
    "  int: \"%d\\n\", long: \"%ld\\n\", long long: \"%lld\\n\", unsigned: \"%u\\n\","
    "  unsigned long: \"%lu\\n\", unsigned long long: \"%llu\\n\","
    "  float: \"%g\\n\", double: \"%.15g\\n\", long double: \"%.18Lg\\n\","
    "  char *: \"\\\"%s\\\"\\n\", const char *: \"\\\"%s\\\"\\n\", default: \"%p\\n\"),"
    "  1 ? (__VA_ARGS__) : 0)\n";

static const char *header(void) {
  return newest ? newest->header : first_header;
}

static void die(const char *what) {
  perror(what);
  exit(1);
}

/* ---- Reading C, as little as will do ---- */

static int word_length(const char *text) {
  int length = 0;
  while (isalnum((unsigned char)text[length]) || text[length] == '_')
    length++;
  return length;
}

static bool starts_with_word(const char *text, const char *word) {
  return word_length(text) == (int)strlen(word) && !strncmp(text, word, strlen(word));
}

static const char *skip_spaces(const char *text) {
  return text + strspn(text, " \t");
}

/* Steps over one character, or over a whole literal or bracketed group. */
static const char *step(const char *text) {
  int depth = 0;
  char quote = 0;
  do {
    if (quote && *text == '\\' && text[1])
      text++;
    else if (*text == '"' || *text == '\'')
      quote = !quote ? *text : quote == *text ? 0 : quote;
    else if (!quote)
      depth += !!strchr("([{", *text) - !!strchr(")]}", *text);
  } while (*++text && (quote || depth > 0));
  return text;
}

/* Writes one declaration without its initialisers or its body, and returns what follows it. */
static const char *write_extern(FILE *out, const char *text) {
  if (!starts_with_word(text, "typedef") && !starts_with_word(text, "extern"))
    fputs("extern ", out);
  bool in_initialiser = false;
  for (char last = 0; *text && *text != ';';) {
    const char *next = step(text);
    in_initialiser = *text == '=' || (in_initialiser && *text != ',');
    if (*text == '{' && last == ')' && !in_initialiser) {
      text = next;
      break;
    }
    if (!in_initialiser)
      fwrite(text, 1, (size_t)(next - text), out);
    last = *text == ' ' ? last : next[-1];
    text = next;
  }
  fputs(";\n", out);
  return skip_spaces(text + (*text == ';'));
}

/* ---- Compiling and linking ---- */

/* Compiles the header and then `text`, between `before` and `after`, to object_path. */
static bool compile(const char *before, const char *text, const char *after, bool quietly) {
  char command[200];
  snprintf(command, sizeof command,
           "cc -fPIC -Werror=implicit-int -Werror=implicit-function-declaration -xc -c - -o %s %s",
           object_path, quietly ? "2>/dev/null" : "");
  FILE *cc = popen(command, "w");
  if (!cc)
    die("cc");
  /* As a system header, the earlier lines raise no warnings. */
  fprintf(cc, "# 1 \"earlier\" 3\n%s%s\n# 1 \"input\"\n%s\n%s\n", header(), before, text, after);
  return pclose(cc) == 0;
}

static void report(graft_error *error) {
  if (error)
    fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
}

/* Links what was compiled last. A failure leaves the session as it was. */
static graft_module *link_line(const char *line, uint64_t flags) {
  graft_error *error;
  graft_link_options options = {.size = sizeof options, .flags = flags, .name = line};
  graft_link *link = graft_link_new(session, &options, &error);
  graft_link_add_file(link, object_path, 0);
  for (char **library = libraries; *library; library++)
    graft_link_add_library(link, *library, 0);
  graft_link_add_library(link, "libm.so.6", GRAFT_INPUT_FALLBACK);
  graft_module *module = graft_link_finish(link, &error);
  report(error);
  return module;
}

/* ---- Lines ---- */

static bool is_declaration(const char *line) {
  static const char *const keywords[] = {"typedef", "extern",   "static",       "inline",
                                         "const",   "volatile", "struct",       "union",
                                         "enum",    "_Atomic",  "_Thread_local"};
  for (size_t i = 0; i < sizeof keywords / sizeof *keywords; i++)
    if (starts_with_word(line, keywords[i]))
      return true;
  /* Only the compiler knows which other words are types. */
  char word[100];
  snprintf(word, sizeof word, "%.*s", word_length(line), line);
  return *word && compile("typedef", word, "repl_type;", true);
}

/* What later lines need to know of this one. The caller frees it. */
static char *summarise(const char *line) {
  char *summary;
  size_t size;
  FILE *out = open_memstream(&summary, &size);
  if (!out)
    die("repl");
  if (*line == '#')
    fprintf(out, "%s\n", line);
  while (*line && !strchr("#/", *line)) /* as far as a comment */
    line = write_extern(out, line);
  if (fclose(out) != 0)
    die("repl");
  return summary;
}

static void remember(graft_module *module, const char *summary) {
  size_t size = strlen(header()) + strlen(summary) + 1;
  struct entry *entry = malloc(sizeof *entry + size);
  if (!entry)
    die("repl");
  snprintf(entry->header, size, "%s%s", header(), summary);
  entry->module = module;
  entry->previous = newest;
  newest = entry;
}

static void declare(const char *line) {
  /* Each line is a file of its own, and the next could not use what these words keep inside it. */
  while (starts_with_word(line, "static") || starts_with_word(line, "inline"))
    line = skip_spaces(line + word_length(line));
  char *summary = summarise(line);
  bool is_understood = compile("", summary, "", true);
  graft_module *module = NULL;
  if (compile("", line, "", false)) {
    if (is_understood)
      module = link_line(line, GRAFT_LINK_OVERRIDE);
    else
      fputs("cannot declare that for later lines; try one declaration a line\n", stderr);
  }
  if (module)
    remember(module, summary);
  free(summary);
}

/* The module stays loaded, since a variable may now point to one of its strings. */
static void run(const char *line) {
  bool has_value = !strchr(";}", line[strlen(line) - 1]) &&
                   compile("void repl_line(void) { repl_show(", line, "); }", true);
  if (!has_value && !compile("void repl_line(void) {", line, "; }", false))
    return;
  void (*function)(void) = (void (*)(void))graft_lookup(link_line(line, 0), "repl_line");
  if (function)
    function();
}

/* The statements that used the entry go with it. */
static void undo(void) {
  struct entry *entry = newest;
  graft_error *error;
  if (graft_unload_with_dependants(entry->module, &error)) {
    newest = entry->previous;
    free(entry);
  }
  report(error);
}

static void evaluate(char *text) {
  for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]);)
    text[--end] = 0;
  const char *line = skip_spaces(text);
  if (!strcmp(line, ":undo") && newest)
    undo();
  else if (*line == ':')
    fputs("the one command is :undo, after a declaration or a directive\n", stderr);
  else if (*line == '#' || is_declaration(line))
    declare(line);
  else if (*line)
    run(line);
}

/* Says at once if a library is missing, rather than at every line. */
static bool can_open(const char *library) {
  graft_link *trial = graft_link_new(session, NULL, NULL);
  bool is_found = graft_link_add_library(trial, library, 0);
  graft_link_cancel(trial);
  if (!is_found)
    fprintf(stderr, "cannot open the shared library %s\n", library);
  return is_found;
}

static void remove_object(void) {
  unlink(object_path);
}

int main(int argc, char **argv) {
  libraries = argv + (argc > 0);
  int descriptor = mkstemp(object_path);
  if (descriptor < 0)
    die(object_path);
  close(descriptor);
  atexit(remove_object);

  graft_error *error;
  session = graft_session_new(NULL, &error);
  report(error);
  bool is_ready = session;
  for (char **library = libraries; is_ready && *library; library++)
    is_ready = can_open(*library);
  char *line = NULL;
  for (size_t room = 0; is_ready; evaluate(line)) {
    fputs(isatty(STDIN_FILENO) ? "> " : "", stdout);
    fflush(stdout);
    if (getline(&line, &room, stdin) < 0)
      break;
  }
  free(line);
  graft_session_free(session);
  return is_ready ? 0 : 1;
}
