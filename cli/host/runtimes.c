/* The libraries that a compiler driver adds unasked.
 *
 * A driver knows from its flags that it needs the runtime of UBSan, gcov or OpenMP. graft has only
 * the objects, so it goes by the names that they lack. Every runtime is a fallback, which is opened
 * only if a symbol is still missing after the inputs. */
#include "command.h"
#include "line/search.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

enum home {
  LOADER_PATH,
  GCC_DIRECTORY,
  CLANG_DIRECTORY,
};

static const struct runtime {
  const char *prefix; /* of the names that call for it; NULL if any might */
  enum home home;
  const char *file;
} runtimes[] = {
    {NULL, LOADER_PATH, "libm.so.6"},
    {NULL, GCC_DIRECTORY, "libgcc.a"},
    {NULL, LOADER_PATH, "libgcc_s.so.1"},
    {NULL, LOADER_PATH, "libstdc++.so.6"},
    {"__atomic_", LOADER_PATH, "libatomic.so.1"},
    {"__gcov_", GCC_DIRECTORY, "libgcov.a"},
    {"llvm_gcov_", CLANG_DIRECTORY, "libclang_rt.profile-x86_64.a"},
    {"__ubsan_", LOADER_PATH, "libubsan.so.1"},
    {"__ubsan_", CLANG_DIRECTORY, "libclang_rt.ubsan_standalone-x86_64.so"},
    {"_gfortran_", LOADER_PATH, "libgfortran.so.5"},
    {"GOMP_", LOADER_PATH, "libgomp.so.1"},
    {"omp_", LOADER_PATH, "libgomp.so.1"},
    /* Vectorised mathematics, for SSE, AVX, AVX2 and AVX-512. */
    {"_ZGVb", LOADER_PATH, "libmvec.so.1"},
    {"_ZGVc", LOADER_PATH, "libmvec.so.1"},
    {"_ZGVd", LOADER_PATH, "libmvec.so.1"},
    {"_ZGVe", LOADER_PATH, "libmvec.so.1"},
};

static struct offers {
  graft_link *link;
  bool is_made[COUNT_OF(runtimes)];
} offers;

static const char *in_newest_clang(const char *file) {
  const char *newest = NULL;
  glob_t found;
  if (glob(format_text("/usr/lib/llvm-*/lib/clang/*/lib/linux/%s", file), 0, NULL, &found) != 0)
    return NULL;
  for (size_t i = 0; i < found.gl_pathc; i++)
    if (!newest || strverscmp(found.gl_pathv[i], newest) > 0)
      newest = format_text("%s", found.gl_pathv[i]);
  globfree(&found);
  return newest;
}

static void offer(size_t index) {
  const struct runtime *runtime = &runtimes[index];
  const char *path = NULL;
  offers.is_made[index] = true;
  if (runtime->home == LOADER_PATH)
    graft_link_add_library(offers.link, runtime->file, GRAFT_INPUT_FALLBACK);
  else if (runtime->home == CLANG_DIRECTORY)
    path = in_newest_clang(runtime->file);
  else if (gcc_directory())
    path = format_text("%s/%s", gcc_directory(), runtime->file);
  if (path)
    graft_link_add_file(offers.link, path, GRAFT_INPUT_FALLBACK);
}

/* A resolver that only listens. */
static void *offer_for_symbol(void *unused, const char *symbol) {
  for (size_t i = 0; i < COUNT_OF(runtimes); i++)
    if (!offers.is_made[i] && symbol[0] == runtimes[i].prefix[0] &&
        starts_with(symbol, runtimes[i].prefix))
      offer(i);
  return NULL;
}

static void listen_for_symbols(struct command *command) {
  if (is_for_this_process(command))
    command->session_options.resolver = offer_for_symbol;
}

static void offer_the_usual(struct command *command, graft_link *link) {
  offers = (struct offers){.link = link};
  for (size_t i = 0; is_for_this_process(command) && !runtimes[i].prefix; i++)
    offer(i);
}

const struct feature runtimes_feature = {
    .configure = listen_for_symbols, .prepare = offer_the_usual, .prepare_reload = offer_the_usual};
