/* dlopen runs a library's constructors at once, and fails if the library names data that nothing
 * defines. Neither will do for a program's libraries: they may use the program, which cannot be
 * linked until their addresses are known.
 *
 * So the library is loaded as the dependency of a generated stub library, through which the loader
 * calls this file back:
 *
 * - The stub has DF_1_INITFIRST, so its constructor runs before all others. It empties the tables
 * of constructors and destructors of the libraries that were loaded with it.
 * - If loading fails, it is tried again with a second stub as the last dependency, which the loader
 *   relocates before the library. That stub's ifunc resolver makes the library's undefined symbols
 *   weak until dlopen returns. Their slots stay null until preempt.c binds them to the program.
 * - The library's own dependencies are relocated before the second stub. If one of them is what
 *   fails, it is opened first, in the same way. */
#include "feature/executable/deferred_init.h"

#include "base/name.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <unistd.h>

/* The first stub defines this as the address of its `struct library_load`. */
#define LOAD_SYMBOL "graft: the library being opened"
#define RESOLVER_SYMBOL "graft: before relocation" /* of the second */

/* One dlopen in progress. */
struct library_load {
  struct deferred_init *deferred;
  VECTOR(struct loaded) objects; /* that were loaded with the stub */
  struct patches temporary;      /* undone once dlopen returns */
  struct tls_image tls;          /* the room that those objects' thread-locals need */
  const char *failed_dependency; /* its path, if the loader blamed one */
  bool has_failed;
};

/* These are loaded in the ordinary way. Their constructors never call the program, and the host may
 * need them before it starts, to demangle a name or to unwind. */
static bool is_runtime_library(const char *path) {
  static const char *const prefixes[] = {"libm.so", "libmvec.so", "libgcc_s.so", "libstdc++.so"};
  for (size_t i = 0; i < COUNT_OF(prefixes); i++)
    if (after_prefix(basename(path), prefixes[i]))
      return true;
  return false;
}

static bool is_required(const Elf64_Sym *symbol) {
  return symbol->st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL;
}

/* ---- Called back by the loader ---- */

static bool find_load(const struct loaded *object, void *context) {
  const Elf64_Sym *symbol = loaded_find(object, LOAD_SYMBOL, NULL);
  if (symbol)
    *(struct library_load **)context = pointer_at(symbol->st_value);
  return true;
}

static bool collect_object(const struct loaded *object, void *context) {
  struct library_load *load = context;
  if (loaded_find(object, LOAD_SYMBOL, NULL))
    load->objects.count = 0;
  else if (!is_runtime_library(object->path) && !loaded_find(object, RESOLVER_SYMBOL, NULL))
    load->has_failed |= !VECTOR_PUSH(load->temporary.arena, &load->objects, *object);
  return true;
}

/* The loader holds its lock while it calls back. So the last stub in its list belongs to this
 * thread's dlopen, and so does every object after that stub. */
static struct library_load *current_load(void) {
  struct library_load *load = NULL;
  loaded_for_each(find_load, (void *)&load);
  loaded_for_each(collect_object, load);
  return load;
}

static bool weaken_symbols(struct library_load *load, const struct loaded *object) {
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++) {
    Elf64_Sym weak = *symbol;
    weak.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol->st_info));
    if (is_required(symbol) && !patches_add(&load->temporary, object, symbol, load64(&weak)))
      return false;
  }
  return true;
}

static void *before_relocation(void) {
  struct library_load *load = current_load();
  VECTOR_FOR_EACH (object, &load->objects) {
    loaded_add_tls_room(object, &load->tls.size, &load->tls.alignment);
    load->has_failed = load->has_failed || !weaken_symbols(load, object) ||
                       (ifuncs_must_wait(object) && !ifuncs_plan_silence(&load->temporary, object));
  }
  load->has_failed = load->has_failed || !patches_swap(&load->temporary);
  return NULL;
}

static void do_nothing(void) {
}

static bool plan_no_constructors(struct patches *patches, const struct loaded *object) {
  for (const Elf64_Dyn *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
    bool is_function = entry->d_tag == DT_INIT || entry->d_tag == DT_FINI;
    bool is_size = entry->d_tag == DT_INIT_ARRAYSZ || entry->d_tag == DT_FINI_ARRAYSZ;
    uint64_t harmless = is_function ? (uintptr_t)do_nothing - object->bias : 0;
    if ((is_function || is_size) && !patches_add(patches, object, &entry->d_un, harmless))
      return false;
  }
  return true;
}

static bool asks_to_be_first(const struct loaded *object) {
  return loaded_value(object, DT_FLAGS_1) & DF_1_INITFIRST;
}

static bool defer_libraries(struct library_load *load) {
  struct deferred_init *deferred = load->deferred;
  struct patches patches = {.arena = deferred->patches.arena};
  VECTOR_FOR_EACH (object, &load->objects) {
    if (asks_to_be_first(object))
      return true; /* it took the stub's place at the front, so all constructors have run */
    if (!plan_no_constructors(&patches, object))
      return false;
  }
  if (!VECTOR_RESERVE(patches.arena, &deferred->libraries, load->objects.count) ||
      !patches_swap_and_keep(&patches, &deferred->patches))
    return false;
  VECTOR_FOR_EACH (object, &load->objects)
    deferred->libraries.items[deferred->libraries.count++] =
        (struct deferred_library){.object = *object};
  return true;
}

static void before_constructors(void) {
  struct library_load *load = current_load();
  load->has_failed = load->has_failed || !defer_libraries(load);
}

/* ---- Loading ---- */

static bool load_with_stub(struct library_load *load, const char *name, const char *second_stub,
                           struct stub *stub, graft_error **error) {
  const char *needed[] = {name, second_stub};
  struct stub_symbol symbol = {LOAD_SYMBOL, (uintptr_t)load,
                               .info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), .is_defined = true};
  struct stub_plan plan = {.needed = needed,
                           .needed_count = second_stub ? 2 : 1,
                           .symbols = &symbol,
                           .symbol_count = 1,
                           .first_constructor = before_constructors};
  return stub_plan_load(&plan, RTLD_LAZY, stub, error);
}

static bool load_weakened(struct library_load *load, const char *name, struct stub *stub,
                          graft_error **error) {
  struct stub_symbol resolver = {RESOLVER_SYMBOL, (uintptr_t)before_relocation,
                                 .info = ELF64_ST_INFO(STB_LOCAL, STT_GNU_IFUNC),
                                 .is_defined = true};
  struct stub_plan plan = {.symbols = &resolver,
                           .symbol_count = 1,
                           .relocations =
                               &(struct stub_relocation){host_processor.relocations.absolute, 1},
                           .relocation_count = 1};
  struct stub_file second;
  if (!stub_plan_save(&plan, &second, error))
    return false;
  bool loaded = load_with_stub(load, name, second.path, stub, error);
  stub_file_close(&second);
  if (loaded && !load->has_failed)
    load->has_failed = !patches_swap(&load->temporary);
  return loaded;
}

/* The loader's message starts with the path of the library that it could not relocate. */
static const char *blamed_path(struct arena *arena, const char *cause) {
  const char *end = strstr(cause, ": ");
  const char *path = end ? arena_string(arena, cause, (size_t)(end - cause)) : NULL;
  return path && strchr(path, '/') && access(path, R_OK) == 0 ? path : NULL;
}

static bool load_deferred(struct library_load *load, const char *name, struct stub *stub) {
  graft_error **error = load->temporary.arena->error;
  graft_error *failure = NULL;
  if (load_with_stub(load, name, NULL, stub, NULL) || load_weakened(load, name, stub, &failure))
    return true;
  if (tls_ran_out_of_room(failure)) {
    enum {
      GUESS = 64 << 10 /* a dependency failed before we could measure it */
    };
    error_set(error, GRAFT_ERROR_STATIC_TLS,
              "%s: the process has no room for its initial-exec thread-locals", name);
    error_hint(error, "build it without -ftls-model=initial-exec");
    tls_hint_at_room(error, load->tls.size + GUESS, load->tls.alignment);
  } else {
    const char *message = graft_error_message(failure);
    const char *cause = after_prefix(message, STUB_REFUSAL);
    error_set(error, graft_error_kind_of(failure), "cannot load the shared library %s: %s", name,
              cause ? cause : message);
    if (cause && strstr(cause, "cannot open shared object file")) {
      error_hint(error, "add that library's directory ");
      error_append_part(error, GRAFT_PART_LIBRARY_PATH, "to LD_LIBRARY_PATH");
    }
    load->failed_dependency = cause ? blamed_path(load->temporary.arena, cause) : NULL;
  }
  graft_error_free(failure);
  return false;
}

static bool is_defined(void *library, const struct loaded *object, const Elf64_Sym *symbol) {
  const char *name = loaded_name(object, symbol);
  /* A versioned reference names a dependency, and the loader has checked that this has the version.
   */
  if (loaded_has_version(object, symbol))
    return true;
  if (ELF64_ST_TYPE(symbol->st_info) == STT_TLS)
    return tls_foreign_exists(name);
  return dlsym(library, name) || dlsym(RTLD_DEFAULT, name);
}

bool is_exportable_bound(const char *name) {
  static const char *const names[] = {"__executable_start",
                                      "__etext",
                                      "_etext",
                                      "etext",
                                      "__data_start",
                                      "data_start",
                                      "_edata",
                                      "edata",
                                      "_end",
                                      "__bss_start",
                                      "end"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(name, names[i]) == 0)
      return true;
  return after_prefix(name, "__start_") || after_prefix(name, "__stop_");
}

unsigned loader_call_named(const char *name) {
  static const char names[][8] = {"dlopen", "dlsym", "dlmopen", "dlvsym"};
  for (size_t i = 0; name[0] == 'd' && i < COUNT_OF(names); i++)
    if (strcmp(name, names[i]) == 0)
      return 1U << i;
  return 0;
}

static bool note_needs(struct deferred_init *deferred, void *library, const struct loaded *object) {
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++) {
    if (symbol->st_shndx != SHN_UNDEF)
      continue;
    struct library_need need = {loaded_name(object, symbol), object->path,
                                .is_thread_local = ELF64_ST_TYPE(symbol->st_info) == STT_TLS};
    deferred->loader_calls |= loader_call_named(need.name);
    bool is_unbound =
        need.name[0] && !is_start_up_hook(need.name) && !is_defined(library, object, symbol);
    need.is_optional = !is_unbound || !is_required(symbol);
    bool is_needed = (is_unbound && !(need.is_optional && need.is_thread_local)) ||
                     (!loaded_has_version(object, symbol) && is_exportable_bound(need.name));
    if (is_needed && !VECTOR_PUSH(deferred->patches.arena, &deferred->needs, need))
      return false;
  }
  return true;
}

/* The loader never unloads some libraries, so one may still be waiting for a program that failed.
 */
static bool check_not_abandoned(const struct loaded *object, void *context) {
  struct deferred_init *deferred = context;
  if (object->bias + loaded_value(object, DT_INIT) != (uintptr_t)do_nothing)
    return true;
  VECTOR_FOR_EACH (library, &deferred->libraries)
    if (library->object.dynamic == object->dynamic)
      return true;
  return error_set(deferred->patches.arena->error, GRAFT_ERROR_UNSUPPORTED,
                   "%s was loaded for another executable, which never started, and is still there",
                   object->path);
}

/* The ifuncs come first, since note_needs calls dlsym, which would run their resolvers. */
static bool note_libraries(struct library_load *load, void *library) {
  VECTOR_FOR_EACH (object, &load->objects)
    if (ifuncs_must_wait(object) && !ifuncs_defer(&load->deferred->ifuncs, object))
      return false;
  VECTOR_FOR_EACH (object, &load->objects)
    if (!note_needs(load->deferred, library, object))
      return false;
  return true;
}

static void *open_one(struct deferred_init *deferred, const char *name,
                      const char **failed_dependency) {
  struct arena *arena = deferred->patches.arena;
  int mode = RTLD_LAZY | RTLD_GLOBAL;
  void *library = dlopen(name, mode | (is_runtime_library(name) ? 0 : RTLD_NOLOAD));
  if (library)
    return library;

  struct library_load load = {.deferred = deferred, .temporary.arena = arena};
  struct stub stub;
  if (!load_deferred(&load, name, &stub)) {
    *failed_dependency = load.failed_dependency;
    return NULL;
  }
  library = load.has_failed ? NULL : dlopen(name, mode | RTLD_NOLOAD);
  if (!library && !load.has_failed)
    error_set(arena->error, GRAFT_ERROR_SYSTEM, "%s", dlerror());
  library_close(stub.library);
  if (library && !note_libraries(&load, library)) {
    dlclose(library);
    library = NULL;
  }
  dlerror(); /* the host must not see our failed lookups */
  return library;
}

static bool note_named(struct deferred_init *deferred, void *handle) {
  const struct link_map *map = library_map(handle);
  VECTOR_FOR_EACH (library, &deferred->libraries)
    if (library->object.dynamic == map->l_ld)
      return VECTOR_PUSH(deferred->patches.arena, &deferred->named,
                         (struct named_library){library->object, handle});
  return true;
}

void *deferred_init_open(struct deferred_init *deferred, const char *name) {
  enum {
    MOST_ATTEMPTS = 64
  };
  graft_error **error = deferred->patches.arena->error;
  loaded_for_each(check_not_abandoned, deferred);
  const char *waiting[MOST_ATTEMPTS + 1] = {name};
  void *opened[MOST_ATTEMPTS];
  size_t depth = 1;
  size_t count = 0;
  for (size_t attempt = 1; depth && !*error; attempt++) {
    const char *failed_dependency = NULL;
    void *library = open_one(deferred, waiting[depth - 1], &failed_dependency);
    if (library) {
      opened[count++] = library;
      depth--;
    } else if (failed_dependency && strcmp(failed_dependency, waiting[depth - 1]) != 0 &&
               attempt + depth + 1 <= MOST_ATTEMPTS) {
      graft_error_free(*error);
      *error = NULL;
      waiting[depth++] = failed_dependency;
    }
  }
  /* The library that was asked for now keeps its dependencies loaded, so their handles can go. */
  void *library = !depth && note_named(deferred, opened[count - 1]) ? opened[--count] : NULL;
  while (count)
    dlclose(opened[--count]);
  return library;
}

/* ---- Running the constructors ---- */

static bool is_called(const struct loaded *object, const char *name) {
  const Elf64_Dyn *soname = loaded_entry(object, DT_SONAME);
  return strcmp(basename(object->path), basename(name)) == 0 ||
         (soname && strcmp(object->strings + soname->d_un.d_val, name) == 0);
}

static bool must_wait(const struct deferred_init *deferred, const struct loaded *object) {
  for (const Elf64_Dyn *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag != DT_NEEDED)
      continue;
    VECTOR_FOR_EACH (other, &deferred->libraries)
      if (!other->has_run && is_called(&other->object, object->strings + entry->d_un.d_val))
        return true;
  }
  return false;
}

/* The last library whose dependencies have all run. If they form a cycle, the last that has not
 * run. */
static struct deferred_library *next_to_run(struct deferred_init *deferred) {
  struct deferred_library *in_cycle = NULL;
  for (uint32_t i = deferred->libraries.count; i--;) {
    struct deferred_library *library = &deferred->libraries.items[i];
    if (!library->has_run && !must_wait(deferred, &library->object))
      return library;
    if (!library->has_run && !in_cycle)
      in_cycle = library;
  }
  return in_cycle;
}

static void call(uint64_t address, int argc, char **argv) {
  void (*constructor)(int, char **, char **);
  memcpy((void *)&constructor, &address, sizeof address);
  constructor(argc, argv, environ);
}

void deferred_init_construct(struct deferred_init *deferred, int argc, char **argv) {
  for (struct deferred_library *library; (library = next_to_run(deferred));) {
    library->has_run = true;
    const struct loaded *object = &library->object;
    if (loaded_entry(object, DT_INIT))
      call(object->bias + loaded_value(object, DT_INIT), argc, argv);
    const uint64_t *table = pointer_at(object->bias + loaded_value(object, DT_INIT_ARRAY));
    for (size_t i = 0; i < loaded_value(object, DT_INIT_ARRAYSZ) / sizeof *table; i++)
      call(table[i], argc, argv);
  }
}
