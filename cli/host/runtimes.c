/* The libraries that a compiler driver adds unasked.
 *
 * A driver knows from its flags that it needs the runtime of UBSan, gcov or OpenMP. graft may have
 * only the objects, so it goes by the names that they lack. Each such runtime is a fallback, which
 * is opened only if a symbol is still missing after the inputs. A runtime that no symbol asks for,
 * or that must be loaded first, is added for its flag. */
#include "host/runtimes.h"

#include "host/toolchain.h"
#include "line/search.h"

#include <dlfcn.h>
#include <string.h>

struct runtime_choices runtime_choices;

/* ---- Runtimes that symbols ask for ---- */

enum runtime_kind {
  SHARED,      /* the toolchain's, or else the one that the dynamic loader finds */
  CXX_LIBRARY, /* the same, unless a flag chooses another */
  OPENMP,      /* likewise */
  LIBC_PART,   /* always the dynamic loader's */
  GCC_ARCHIVE,
  CLANG_ARCHIVE,
  CLANG_SHARED,
};

static const struct runtime {
  const char *prefix; /* of the names that call for it */
  enum runtime_kind kind;
  const char *file;
} runtimes[] = {
    {"_", GCC_ARCHIVE, "libgcc.a"},
    {"_", SHARED, "libgcc_s.so.1"},
    {"_", CXX_LIBRARY, "libstdc++.so.6"},
    {"__atomic_", SHARED, "libatomic.so.1"},
    {"__gcov_", GCC_ARCHIVE, "libgcov.a"},
    {"llvm_gcov_", CLANG_ARCHIVE, "profile"},
    {"__ubsan_", SHARED, "libubsan.so.1"},
    {"__ubsan_", CLANG_SHARED, "ubsan_standalone"},
    {"_gfortran_", SHARED, "libgfortran.so.5"},
    {"_ITM_begin", SHARED, "libitm.so.1"},
    {"__kmpc_", SHARED, "libomp.so.5"},
    {"GOMP_", OPENMP, "libgomp.so.1"},
    {"GOACC_", SHARED, "libgomp.so.1"},
    {"omp_", OPENMP, "libgomp.so.1"},
    /* Vectorised mathematics. The letter after _ZGV names the instruction set. */
    {"_ZGVb", LIBC_PART, "libmvec.so.1"},
    {"_ZGVc", LIBC_PART, "libmvec.so.1"},
    {"_ZGVd", LIBC_PART, "libmvec.so.1"},
    {"_ZGVe", LIBC_PART, "libmvec.so.1"},
    {"_ZGVn", LIBC_PART, "libmvec.so.1"},
    {"_ZGVs", LIBC_PART, "libmvec.so.1"},
};

static struct current_link {
  graft_link *link;
  bool is_added[COUNT_OF(runtimes)];
} current;

static void add_shared(const char *name) {
  path_list directories = toolchain_directories();
  for (size_t i = 0; i < directories.count; i++) {
    const char *path = format_text("%s/%s", directories.items[i], name);
    if (is_regular_file(path)) {
      graft_link_add_file(current.link, path, GRAFT_INPUT_FALLBACK);
      return;
    }
  }
  graft_link_add_library(current.link, name, GRAFT_INPUT_FALLBACK);
}

static const char *in_gcc_directory(const char *file) {
  return gcc_directory() ? format_text("%s/%s", gcc_directory(), file) : NULL;
}

static void add_runtime(const struct runtime *runtime) {
  const char *path = NULL;
  switch (runtime->kind) {
  case SHARED:
    /* With clang as the compiler, its own UBSan runtime is used in place of GCC's. */
    if (strcmp(runtime->file, "libubsan.so.1") != 0 || !compiler_is_clang() ||
        !clang_runtime("ubsan_standalone", ".so"))
      add_shared(runtime->file);
    break;
  case CXX_LIBRARY:
    if (!runtime_choices.has_no_cxx_library)
      add_shared(runtime_choices.uses_libcxx ? "libc++.so.1" : runtime->file);
    break;
  case OPENMP:
    add_shared(runtime_choices.uses_libomp ? "libomp.so.5" : runtime->file);
    break;
  case LIBC_PART:
    graft_link_add_library(current.link, runtime->file, GRAFT_INPUT_FALLBACK);
    break;
  case GCC_ARCHIVE:
    path = in_gcc_directory(runtime->file);
    break;
  case CLANG_ARCHIVE:
  case CLANG_SHARED:
    path = clang_runtime(runtime->file, runtime->kind == CLANG_SHARED ? ".so" : ".a");
    break;
  }
  if (path)
    graft_link_add_file(current.link, path, GRAFT_INPUT_FALLBACK);
  if (path && strcmp(runtime->file, "libgcov.a") == 0)
    check_gcov_version(current.link, path);
}

/* A resolver that defines nothing: it only learns which names the link lacks. A name that the
 * process has calls for no runtime, so most C programs never have to find their compiler. */
static void *add_runtimes_for(void *unused, const char *symbol) {
  /* From GCC 13 on, <iostream> relies on libstdc++ to construct std::cout, and says so only by
   * naming this symbol, with no relocation. With an older library the program would link, and
   * crash. */
  if (symbol[0] == '_' && strcmp(symbol, "_ZSt21ios_base_library_initv") == 0)
    graft_link_add_root(current.link, symbol);
  for (size_t i = 0; i < COUNT_OF(runtimes); i++) {
    if (current.is_added[i] || symbol[0] != runtimes[i].prefix[0] ||
        !starts_with(symbol, runtimes[i].prefix))
      continue;
    if (i == 0 && dlsym(RTLD_DEFAULT, symbol))
      break;
    current.is_added[i] = true;
    add_runtime(&runtimes[i]);
  }
  return NULL;
}

static bool adds_runtimes(const struct command *command) {
  return is_for_this_process(command) && !command->has_ld_line && !runtime_choices.has_no_libraries;
}

/* ---- Runtimes that flags ask for ---- */

static struct sanitizer {
  const char *flag, *library;
  bool is_wanted;
} sanitizers[] = {{"address", "asan", false}, {"thread", "tsan", false}, {"leak", "lsan", false}};

bool choose_sanitizer(const char *name, bool is_wanted) {
  static const char *const unsupported[] = {
      "memory", "hwaddress", "dataflow",  "fuzzer", "safe-stack",
      "scudo",  "realtime",  "numerical", "type",   "shadow-call-stack"};
  for (size_t i = 0; i < COUNT_OF(sanitizers); i++)
    if (strcmp(name, sanitizers[i].flag) == 0 || strcmp(name, "all") == 0)
      sanitizers[i].is_wanted = is_wanted;
  for (size_t i = 0; i < COUNT_OF(unsupported); i++)
    if (strcmp(name, unsupported[i]) == 0)
      return false;
  return true; /* the rest are UBSan's checks */
}

static void append_file(struct command *command, const char *path, const char *purpose) {
  if (!path || !is_regular_file(path))
    fail("%s has no runtime for %s\n  install it, or name another compiler with --cc",
         compiler_name(), purpose);
  LIST_ADD(&command->files,
           (struct input_file){.path = path, .is_shared_library = ends_with(path, ".so")});
}

/* The first that is wanted will do: ASan has LSan in it, and no other two go together. It goes
 * ahead of the other inputs, since its definitions must win over those of every library. */
static void add_sanitizer(struct command *command) {
  const struct sanitizer *sanitizer = sanitizers;
  while (sanitizer < sanitizers + COUNT_OF(sanitizers) && !sanitizer->is_wanted)
    sanitizer++;
  if (sanitizer == sanitizers + COUNT_OF(sanitizers))
    return;
  input_file_list others = command->files;
  command->files = (input_file_list){0};
  append_file(command,
              compiler_is_clang() ? clang_runtime(sanitizer->library, ".so")
                                  : search_library(sanitizer->library, false),
              format_text("-fsanitize=%s", sanitizer->flag));
  for (size_t i = 0; i < others.count; i++)
    LIST_ADD(&command->files, others.items[i]);
  const char *helpers = compiler_is_clang() ? clang_runtime("asan_static", ".a") : NULL;
  if (helpers)
    append_file(command, helpers, "ASan");
}

static bool needs_llvm_profile(void) {
  return runtime_choices.has_llvm_profile ||
         (runtime_choices.has_profile_generate && compiler_is_clang());
}

static void configure(struct command *command) {
  if (!adds_runtimes(command))
    return;
  command->session_options.resolver = add_runtimes_for;
  add_sanitizer(command);
  if (runtime_choices.has_fast_math || runtime_choices.has_ofast)
    append_file(command, in_gcc_directory("crtfastmath.o"), "-ffast-math");
  if (runtime_choices.precision_object)
    append_file(command, in_gcc_directory(runtime_choices.precision_object), "-mpc");
  if (needs_llvm_profile())
    append_file(command, clang_runtime("profile", ".a"), "clang's profiles");
}

static void prepare_any(struct command *command, graft_link *link) {
  current = (struct current_link){.link = link};
  if (adds_runtimes(command))
    graft_link_add_library(link, "libm.so.6", GRAFT_INPUT_FALLBACK);
}

static void prepare(struct command *command, graft_link *link) {
  prepare_any(command, link);
  if (adds_runtimes(command) && needs_llvm_profile())
    graft_link_add_root(link, "__llvm_profile_runtime");
  for (size_t i = 0; i < command->files.count; i++)
    if (strcmp(base_name(command->files.items[i].path), "libgcov.a") == 0)
      check_gcov_version(link, command->files.items[i].path);
}

static void name_compiler(struct command *command, const char *name) {
  set_compiler(name);
}

static const struct option_spec options[] = {
    {"--cc", NULL, "COMPILER", ALL_VERBS, name_compiler,
     "take libgcov, libstdc++ and the other runtimes from\nCOMPILER (default: $CC, or else cc)"},
    {0},
};

const struct feature runtimes_feature = {.options = options,
                                         .configure = configure,
                                         .prepare = prepare,
                                         .prepare_reload = prepare_any,
                                         .explain = explain_newer_compiler};
