/* Objects that come from one GCC, in a link whose runtimes come from another. */
#include "host/runtimes.h"
#include "host/toolchain.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* ---- Coverage ----
 *
 * An instrumented object has a struct gcov_info, whose layout changes between major versions. Given
 * another version's, libgcov takes it for an object with no functions, and writes nothing. In every
 * version the struct starts with a version word, and has a pointer to the name of the .gcda file a
 * few words later. */

enum {
  VERSION_BYTES = 4,
  MOST_BYTES_BEFORE_NAME = 48,
};

static bool points_to_data_file_name(const graft_graph *graph, const graft_edge *edge) {
  graft_symbol_info target = {.size = sizeof target};
  graft_block_info block = {.size = sizeof block};
  if (!graft_graph_get_symbol(graph, edge->target, &target) ||
      !graft_graph_get_block(graph, target.block, &block) || !block.content)
    return false;
  uint64_t offset = target.offset + (uint64_t)edge->addend;
  if (block.length <= offset)
    return false;
  const char *text = (const char *)block.content + offset;
  return memchr(text, '\0', block.length - offset) && ends_with(text, ".gcda");
}

/* The word for GCC 12.2 is "B22*", stored backwards: the letter counts tens from A. Returns the
 * major version, or zero if this is no such word. */
static unsigned major_version(const uint8_t *word) {
  bool is_version = isupper(word[3]) && isdigit(word[2]) && isdigit(word[1]) && isprint(word[0]);
  return is_version ? (word[3] - 'A') * 10U + (word[2] - '0') : 0;
}

/* The version word of the gcov_info in the block, or NULL. */
static const uint8_t *find_version_word(const graft_graph *graph, graft_block index,
                                        const graft_block_info *block) {
  graft_edge edge;
  if (!block->content || !starts_with(block->input_section, ".data"))
    return NULL;
  for (uint32_t i = 0; graft_graph_get_edge(graph, index, i, &edge); i++) {
    if (!points_to_data_file_name(graph, &edge))
      continue;
    for (uint64_t back = 8; back <= MOST_BYTES_BEFORE_NAME && back <= edge.offset; back += 8)
      if (major_version(block->content + edge.offset - back))
        return block->content + edge.offset - back;
  }
  return NULL;
}

/* A copy of libgcov outside its GCC's directory is known by the word that its code compares. */
static bool has_word(const char *path, const uint8_t *word) {
  size_t size;
  const char *bytes = read_file(path, &size);
  return memmem(bytes, size, word, VERSION_BYTES);
}

static bool compare_gcov_versions(graft_graph *graph, void *context) {
  const char *libgcov = context;
  if (!is_regular_file(libgcov))
    return true;
  unsigned runtime = gcc_version_of(libgcov);
  graft_block_info block = {.size = sizeof block};
  for (graft_block i = 0; graft_graph_get_block(graph, i, &block); i++) {
    graft_object_info object = {.size = sizeof object};
    if (!graft_graph_get_object(graph, block.object, &object))
      continue;
    const uint8_t *word = find_version_word(graph, i, &block);
    if (!word || major_version(word) == runtime)
      continue;
    if (has_word(libgcov, word)) {
      runtime = major_version(word);
      continue;
    }
    return graft_graph_fail(
        graph, format_text("%s needs the libgcov of GCC %u, which compiled it, and %s would write "
                           "no coverage data for it\n"
                           "name that compiler with --cc or in CC, as in --cc gcc-%u",
                           object.name, major_version(word), libgcov, major_version(word)));
  }
  return true;
}

void check_gcov_version(graft_link *link, const char *libgcov) {
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, compare_gcov_versions, format_text("%s", libgcov));
}

/* ---- Missing symbols ---- */

/* GCC signs an object's .comment section with "GCC: (VENDOR) 12.2.0". Returns the highest major
 * version in an object or an archive, or zero. */
static unsigned newest_signature(const char *path) {
  static const char mark[] = "\0GCC: (";
  size_t size;
  const char *at = read_file(path, &size);
  const char *end = at + size;
  unsigned newest = 0;
  while ((at = memmem(at, (size_t)(end - at), mark, sizeof mark - 1))) {
    const char *version = strstr(++at, ") ");
    unsigned major = version ? (unsigned)strtoul(version + 2, NULL, 10) : 0;
    newest = major > newest ? major : newest;
  }
  return newest;
}

void explain_newer_compiler(struct command *command, const graft_error *error) {
  if (graft_error_kind_of(error) != GRAFT_ERROR_UNDEFINED || !is_for_this_process(command) ||
      command->has_ld_line || !gcc_directory())
    return;
  unsigned runtimes = gcc_version_of(format_text("%s/libgcc.a", gcc_directory()));
  for (size_t i = 0; runtimes && i < command->files.count; i++) {
    const struct input_file *file = &command->files.items[i];
    bool has_code = !file->is_shared_library && is_regular_file(file->path);
    unsigned version = has_code ? newest_signature(file->path) : 0;
    if (version > runtimes) {
      report("%s was compiled by GCC %u, and may need newer runtimes than those of %s, which are "
             "GCC %u's\n  name that compiler with --cc or in CC, as in --cc gcc-%u",
             file->path, version, compiler_name(), runtimes, version);
      return;
    }
  }
}
