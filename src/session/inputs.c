/* A link's inputs: bytes, files and shared libraries. */
#include "base/options.h"
#include "format/archive.h"
#include "format/format.h"
#include "os/files.h"
#include "os/pages.h"
#include "runtime/libraries.h"
#include "session/as_needed.h"
#include "session/session.h"

#include <sys/stat.h>
#include <unistd.h>

static graft_error **error_of(graft_link *link) {
  return &link->link.graph.error;
}

static bool read_file(graft_link *link, const char *path, struct bytes *bytes) {
  bool is_mapped;
  if (!VECTOR_RESERVE(&link->arena, &link->mapped_files, 1) ||
      !file_read(&link->arena, path, bytes, &is_mapped))
    return false;
  if (is_mapped)
    link->mapped_files.items[link->mapped_files.count++] = *bytes;
  return true;
}

/* The path comes from a thin archive, not from the host. So it must be a regular file: reading a
 * pipe, a device or a file of /proc might never end. */
bool inputs_read_member(struct link *inner, const char *path, struct bytes *bytes) {
  struct stat status;
  if (stat(path, &status) == 0 && !(S_ISREG(status.st_mode) && status.st_size))
    return error_set(&inner->graph.error, GRAFT_ERROR_MALFORMED,
                     "%s is empty, or is not a regular file", path);
  return read_file(inner->context, path, bytes);
}

/* Checks a call's arguments, and returns the link's own copy of the name. */
static const char *begin_input(graft_link *link, const char *name, uint64_t flags) {
  const uint64_t known_flags = GRAFT_INPUT_WHOLE_ARCHIVE | GRAFT_INPUT_HOST_ABI |
                               GRAFT_INPUT_FALLBACK | GRAFT_INPUT_AS_NEEDED |
                               GRAFT_INPUT_RELOADABLE | GRAFT_INPUT_ENDS_GROUP;
  if (!link)
    return NULL;
  if (!name || (link->module && !(flags & GRAFT_INPUT_FALLBACK)))
    error_set(error_of(link), GRAFT_ERROR_USAGE,
              "an input needs a name, and a link that is not running");
  if (*error_of(link) ||
      !options_check_flags(flags, known_flags, "graft_input_flag", error_of(link)))
    return NULL;
  return arena_string(&link->arena, name, strlen(name));
}

bool graft_link_add(graft_link *link, const char *name, const void *bytes, size_t size,
                    uint64_t flags) {
  name = begin_input(link, name ? name : "<memory>", flags);
  if (!name)
    return false;
  if ((UNLIKELY(!bytes) && size) || UNLIKELY(flags & GRAFT_INPUT_FALLBACK))
    return error_set(error_of(link), GRAFT_ERROR_USAGE,
                     "%s: bytes in memory can be neither NULL nor a fallback", name);
  if (LIKELY(link->link.graph.is_cold) && LIKELY(!link->link.inputs.count))
    prefetch_start((struct bytes){bytes, size});
  return VECTOR_PUSH(&link->arena, &link->link.inputs,
                     (struct input){name, {bytes, size}, .flags = flags});
}

static void *load_library(graft_link *link, const char *name, bool is_input, graft_error **error) {
  FOR_EACH_FEATURE_WITH (open_library, feature, &link->features)
    if (is_input)
      return feature->open_library(link, name);
  /* A program's libraries are in the global scope, where they see each other. */
  return library_open(name, link->link.flags & GRAFT_LINK_AS_EXECUTABLE, error);
}

/* `is_input` is false for a fallback. */
static void *open_library(graft_link *link, const char *name, bool is_input, graft_error **error) {
  if (!VECTOR_RESERVE(&link->arena, &link->libraries, 1))
    return NULL;
  void *library = load_library(link, name, is_input, error);
  if (library)
    link->libraries.items[link->libraries.count++] = library;
  return library;
}

/* To the loader, a name without a slash means a search. */
static const char *as_path(graft_link *link, const char *path) {
  return strchr(path, '/') ? path : arena_format(&link->arena, "./%s", path);
}

static bool add_library(graft_link *link, const char *name) {
  void *library = name ? open_library(link, name, true, error_of(link)) : NULL;
  return library &&
         VECTOR_PUSH(&link->arena, &link->link.inputs,
                     (struct input){name, .library = library, .library_defines = library_defines});
}

bool graft_link_add_library(graft_link *link, const char *name, uint64_t flags) {
  name = begin_input(link, name, flags);
  if (name && (flags & GRAFT_INPUT_FALLBACK))
    return VECTOR_PUSH(&link->arena, &link->fallbacks, (struct fallback){name, .is_path = false});
  return add_library(link, name);
}

static bool open_if_needed(struct link *inner, struct input *input) {
  graft_link *link = inner->context;
  struct bytes file = input->bytes;
  input->bytes = (struct bytes){0};
  if ((input->flags & GRAFT_INPUT_AS_NEEDED) && !library_is_needed(inner, file, false))
    return !*error_of(link);
  input->library_defines = library_defines;
  input->library = open_library(link, input->name, true, error_of(link));
  return input->library != NULL;
}

/* The order of opening decides which library's definitions win. So once one library waits to see
 * whether it is needed, all later ones wait too. */
static bool add_library_file(graft_link *link, struct input input) {
  input.name = as_path(link, input.name);
  link->has_as_needed_library |=
      (input.flags & (GRAFT_INPUT_AS_NEEDED | GRAFT_INPUT_ENDS_GROUP)) != 0;
  if (!input.name || !link->has_as_needed_library)
    return add_library(link, input.name);
  input.open_when_reached = open_if_needed;
  return VECTOR_PUSH(&link->arena, &link->link.inputs, input);
}

/* A library that is as-needed too is also tried in its place among the inputs. */
static bool add_fallback_file(graft_link *link, struct input input) {
  if (!VECTOR_PUSH(&link->arena, &link->fallbacks,
                   (struct fallback){input.name, true, input.flags}))
    return false;
  if (!(input.flags & GRAFT_INPUT_AS_NEEDED) || link->module || access(input.name, F_OK) != 0)
    return true;
  if (!read_file(link, input.name, &input.bytes))
    return false;
  return !format_is_shared_library(input.bytes) || add_library_file(link, input);
}

bool graft_link_add_file(graft_link *link, const char *path, uint64_t flags) {
  struct input input = {begin_input(link, path, flags), .flags = flags, .is_file = true};
  if (!input.name)
    return false;
  if (flags & GRAFT_INPUT_FALLBACK)
    return add_fallback_file(link, input);
  if (!read_file(link, path, &input.bytes))
    return false;
  if (format_is_shared_library(input.bytes))
    return add_library_file(link, input);
  /* Of more than this, a link seldom needs every page, and its threads can map those that it does.
   */
  enum {
    MOST_POPULATED = 32 << 20
  };
  link->file_bytes += input.bytes.size;
  if (!link->link.has_sparse_inputs)
    file_expect(input.bytes, link->file_bytes <= MOST_POPULATED);
  return VECTOR_PUSH(&link->arena, &link->link.inputs, input);
}

static bool open_fallback_file(graft_link *link, struct fallback fallback,
                               const struct input **archive) {
  const char *path = fallback.name;
  struct input input = {.name = path,
                        .flags = fallback.flags & (GRAFT_INPUT_HOST_ABI | GRAFT_INPUT_FALLBACK)};
  if (access(path, F_OK) != 0)
    return true;
  if (!read_file(link, path, &input.bytes))
    return false;
  if (format_is_shared_library(input.bytes)) {
    if (!link->backend->uses_libraries)
      return true;
    bool is_as_needed = fallback.flags & GRAFT_INPUT_AS_NEEDED;
    if (is_as_needed && !library_is_needed(&link->link, input.bytes, true))
      return !*error_of(link);
    path = as_path(link, path);
    return path && open_library(link, path, is_as_needed, error_of(link));
  }
  if (!archive_has_magic(input.bytes))
    return error_set(error_of(link), GRAFT_ERROR_USAGE,
                     "%s: a fallback must be an archive or a shared library", path);
  *archive = arena_copy(&link->arena, &input, sizeof input);
  return *archive != NULL;
}

bool inputs_open_fallback(struct link *inner, const struct input **archive, bool *done) {
  graft_link *link = inner->context;
  *done = link->fallbacks_used == link->fallbacks.count;
  if (*done)
    return true;
  struct fallback fallback = link->fallbacks.items[link->fallbacks_used++];
  if (fallback.is_path)
    return open_fallback_file(link, fallback, archive);
  if (link->backend->uses_libraries)
    open_library(link, fallback.name, false, NULL);
  return !inner->graph.error;
}

bool inputs_keep_libraries(graft_link *link) {
  while (UNLIKELY(link->libraries_kept < link->libraries.count))
    if (!module_keep_library(link->module, link->libraries.items[link->libraries_kept++],
                             error_of(link)))
      return false;
  return true;
}

static void drop_pages(void *context, struct portion files) {
  const graft_link *link = context;
  for (uint32_t i = files.first; i < files.end; i++)
    pages_advise((void *)link->mapped_files.items[i].data, link->mapped_files.items[i].size,
                 PAGES_DISCARD);
}

void inputs_close(graft_link *link) {
  /* Unlike unmapping, this can run on several threads at once. It leaves unmapping little to do. */
  if (UNLIKELY(link->link.graph.workers))
    parallel_for(link->link.graph.workers, link->mapped_files.count,
                 link->mapped_files.count / (4 * MOST_THREADS) + 1, drop_pages, link);
  for (uint32_t i = link->libraries.count; UNLIKELY(i > link->libraries_kept); i--)
    library_close(link->libraries.items[i - 1]);
  VECTOR_FOR_EACH (file, &link->mapped_files)
    file_unmap(*file);
}
