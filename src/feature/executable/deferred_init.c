/* dlopen runs a library's constructors at once, and fails if the library names data that nothing
 * defines. Neither will do for a program's libraries: they may use the program, which cannot be
 * linked until their addresses are known.
 *
 * So the library is loaded as the dependency of a stub, and the loader calls us back on the way:
 *
 * - The stub asks for its constructor to run before all others. That one empties the tables of
 *   constructors and destructors of the libraries that came with it.
 * - If loading fails, it is tried again with a second stub as the last dependency, which the loader
 *   relocates first. That calls an ifunc resolver, which makes the libraries' undefined symbols
 * weak for a moment. Their slots stay null until preempt.c points them at the program.
 * - The library's own dependencies are relocated before that stub. If one of them is what fails, it
 *   is opened first, in the same way. */
#include "feature/executable/deferred_init.h"

#include "base/name.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <unistd.h>

/* The first stub defines this as the address of its `struct opening`. */
#define OPENING_SYMBOL "graft: the library being opened"
#define RESOLVER_SYMBOL "graft: before relocation" /* of the second */

struct opening {
  struct deferred_init *deferred;
  VECTOR(struct loaded) objects; /* that came with the stub */
  struct patches weakened;
  struct tls_image tls; /* of them all */
  const char *obstacle; /* a dependency that failed to load */
  bool has_failed;
};

/* The compiler's own libraries never use the program, and the host may want them at any time. */
static bool is_runtime_library(const char *path) {
  static const char *const prefixes[] = {"libm.so.", "libmvec.so.", "libgcc_s.so.",
                                         "libstdc++.so."};
  for (size_t i = 0; i < COUNT_OF(prefixes); i++)
    if (after_prefix(basename(path), prefixes[i]))
      return true;
  return false;
}

static bool is_required(const Elf64_Sym *symbol) {
  return symbol->st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL;
}

/* ---- Called back by the loader ---- */

static bool find_opening(const struct loaded *object, void *context) {
  const Elf64_Sym *symbol = loaded_find(object, OPENING_SYMBOL, NULL);
  if (symbol)
    *(struct opening **)context = pointer_at(symbol->st_value);
  return true;
}

static bool collect_object(const struct loaded *object, void *context) {
  struct opening *opening = context;
  if (loaded_find(object, OPENING_SYMBOL, NULL))
    opening->objects.count = 0;
  else if (!is_runtime_library(object->path) && !loaded_find(object, RESOLVER_SYMBOL, NULL))
    opening->has_failed |= !VECTOR_PUSH(opening->weakened.arena, &opening->objects, *object);
  return true;
}

/* The loader holds its lock, so the last such stub is ours, and so is all that follows it. */
static struct opening *current_opening(void) {
  struct opening *opening = NULL;
  loaded_for_each(find_opening, (void *)&opening);
  loaded_for_each(collect_object, opening);
  return opening;
}

static bool weaken_symbols(struct opening *opening, const struct loaded *object) {
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++) {
    Elf64_Sym weak = *symbol;
    weak.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol->st_info));
    if (is_required(symbol) && !patches_add(&opening->weakened, object, symbol, load64(&weak)))
      return false;
  }
  return true;
}

static void *before_relocation(void) {
  struct opening *opening = current_opening();
  VECTOR_FOR_EACH (object, &opening->objects) {
    loaded_add_tls_room(object, &opening->tls.size, &opening->tls.alignment);
    opening->has_failed = opening->has_failed || !weaken_symbols(opening, object);
  }
  opening->has_failed = opening->has_failed || !patches_swap(&opening->weakened);
  return NULL;
}

static void do_nothing(void) {
}

static bool disarm(struct patches *patches, const struct loaded *object) {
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

static bool put_to_sleep(struct opening *opening) {
  struct deferred_init *deferred = opening->deferred;
  struct patches patches = {.arena = deferred->patches.arena};
  VECTOR_FOR_EACH (object, &opening->objects) {
    if (asks_to_be_first(object))
      return true; /* and so it was, and the rest have run by now too */
    if (!disarm(&patches, object))
      return false;
  }
  if (!VECTOR_RESERVE(patches.arena, &deferred->patches.list, patches.list.count) ||
      !VECTOR_RESERVE(patches.arena, &deferred->libraries, opening->objects.count) ||
      !patches_swap(&patches))
    return false;
  VECTOR_FOR_EACH (patch, &patches.list)
    deferred->patches.list.items[deferred->patches.list.count++] = *patch;
  VECTOR_FOR_EACH (object, &opening->objects)
    deferred->libraries.items[deferred->libraries.count++] =
        (struct deferred_library){.object = *object};
  return true;
}

static void before_constructors(void) {
  struct opening *opening = current_opening();
  opening->has_failed = opening->has_failed || !put_to_sleep(opening);
}

/* ---- Loading ---- */

static bool load_with_stub(struct opening *opening, const char *name, const char *second_stub,
                           struct stub *stub, graft_error **error) {
  const char *needed[] = {name, second_stub};
  struct stub_symbol symbol = {OPENING_SYMBOL, (uintptr_t)opening,
                               .info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), .is_defined = true};
  struct stub_plan plan = {.needed = needed,
                           .needed_count = second_stub ? 2 : 1,
                           .symbols = &symbol,
                           .symbol_count = 1,
                           .first_constructor = before_constructors};
  return stub_plan_load(&plan, RTLD_LAZY, stub, error);
}

static bool load_weakened(struct opening *opening, const char *name, struct stub *stub,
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
  bool loaded = load_with_stub(opening, name, second.path, stub, error);
  stub_file_close(&second);
  if (loaded && !opening->has_failed)
    opening->has_failed = !patches_swap(&opening->weakened);
  return loaded;
}

/* The loader's message starts with the path of the library that it could not relocate. */
static const char *blamed_path(struct arena *arena, const char *cause) {
  const char *end = strstr(cause, ": ");
  const char *path = end ? arena_string(arena, cause, (size_t)(end - cause)) : NULL;
  return path && strchr(path, '/') && access(path, R_OK) == 0 ? path : NULL;
}

static bool load(struct opening *opening, const char *name, struct stub *stub) {
  graft_error **error = opening->weakened.arena->error;
  graft_error *failure = NULL;
  if (load_with_stub(opening, name, NULL, stub, NULL) ||
      load_weakened(opening, name, stub, &failure))
    return true;
  if (tls_ran_out_of_room(failure)) {
    enum {
      GUESS = 64 << 10 /* a dependency failed before we could measure it */
    };
    error_set(error, GRAFT_ERROR_STATIC_TLS,
              "%s: the process has no room for its initial-exec thread-locals", name);
    error_hint(error, "build it without -ftls-model=initial-exec");
    tls_hint_at_room(error, opening->tls.size + GUESS, opening->tls.alignment);
  } else {
    const char *message = graft_error_message(failure);
    const char *cause = after_prefix(message, STUB_REFUSAL);
    error_set(error, graft_error_kind_of(failure), "cannot load the shared library %s: %s", name,
              cause ? cause : message);
    if (cause && strstr(cause, "cannot open shared object file")) {
      error_hint(error, "add that library's directory ");
      error_append_part(error, GRAFT_PART_LIBRARY_PATH, "to LD_LIBRARY_PATH");
    }
    opening->obstacle = cause ? blamed_path(opening->weakened.arena, cause) : NULL;
  }
  graft_error_free(failure);
  return false;
}

static bool is_defined(void *library, const struct loaded *object, const Elf64_Sym *symbol) {
  const char *name = loaded_name(object, symbol);
  /* A version comes from the library that it was linked against. */
  if (loaded_has_version(object, symbol))
    return true;
  if (ELF64_ST_TYPE(symbol->st_info) == STT_TLS)
    return tls_foreign_exists(name);
  return dlsym(library, name) || dlsym(RTLD_DEFAULT, name);
}

static bool note_needs(struct deferred_init *deferred, void *library, const struct loaded *object) {
  uint32_t count = loaded_symbol_count(object);
  for (const Elf64_Sym *symbol = object->symbols; symbol < object->symbols + count; symbol++) {
    if (!is_required(symbol))
      continue;
    struct library_need need = {loaded_name(object, symbol), object->path,
                                ELF64_ST_TYPE(symbol->st_info) == STT_TLS};
    deferred->uses_loader |= strcmp(need.name, "dlopen") == 0 || strcmp(need.name, "dlsym") == 0;
    if (!is_defined(library, object, symbol) &&
        !VECTOR_PUSH(deferred->patches.arena, &deferred->needs, need))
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

static void *open_one(struct deferred_init *deferred, const char *name, const char **obstacle) {
  struct arena *arena = deferred->patches.arena;
  int mode = RTLD_LAZY | RTLD_GLOBAL;
  void *library = dlopen(name, mode | (is_runtime_library(name) ? 0 : RTLD_NOLOAD));
  if (library)
    return library;

  struct opening opening = {.deferred = deferred, .weakened.arena = arena};
  struct stub stub;
  if (!load(&opening, name, &stub)) {
    *obstacle = opening.obstacle;
    return NULL;
  }
  library = opening.has_failed ? NULL : dlopen(name, mode | RTLD_NOLOAD);
  if (!library && !opening.has_failed)
    error_set(arena->error, GRAFT_ERROR_SYSTEM, "%s", dlerror());
  library_close(stub.library);
  VECTOR_FOR_EACH (object, &opening.objects) {
    if (library && !note_needs(deferred, library, object)) {
      dlclose(library);
      library = NULL;
    }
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
    const char *obstacle = NULL;
    void *library = open_one(deferred, waiting[depth - 1], &obstacle);
    if (library) {
      opened[count++] = library;
      depth--;
    } else if (obstacle && strcmp(obstacle, waiting[depth - 1]) != 0 &&
               attempt + depth + 1 <= MOST_ATTEMPTS) {
      graft_error_free(*error);
      *error = NULL;
      waiting[depth++] = obstacle;
    }
  }
  /* The library that was asked for holds the others now. */
  void *library = !depth && note_named(deferred, opened[count - 1]) ? opened[--count] : NULL;
  while (count)
    dlclose(opened[--count]);
  return library;
}

/* ---- Waking ---- */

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

/* The last that need not wait or, in a cycle, the last of all. */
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
