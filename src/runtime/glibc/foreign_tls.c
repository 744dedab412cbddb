/* Thread-locals that the executable or a shared library defines.
 *
 * dlsym would give one thread's address, and would make the library's area dynamic for good. A stub
 * library that refers to the variable gets the loader's relocations instead: the area, the offset
 * in it, and its offset from the thread pointer if it has one or can still be given one. */
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"
#include "runtime/loaded.h"

#include <dlfcn.h>

struct definitions {
  const char *name;
  bool has_thread_local, has_other;
  struct tls_image image;
};

static bool note_definition(const struct loaded *object, void *context) {
  struct definitions *definitions = context;
  const Elf64_Sym *symbol = loaded_find(object, definitions->name, NULL);
  if (symbol && ELF64_ST_TYPE(symbol->st_info) == STT_TLS) {
    definitions->has_thread_local = true;
    loaded_add_tls_room(object, &definitions->image.size, &definitions->image.alignment);
  } else if (symbol) {
    definitions->has_other = true;
  }
  return true;
}

static struct definitions find_definitions(const char *name) {
  struct definitions definitions = {.name = name};
  loaded_for_each(note_definition, &definitions);
  return definitions;
}

bool tls_foreign_exists(const char *name) {
  return find_definitions(name).has_thread_local;
}

enum {
  MODULE_ID,
  OFFSET,
  FIXED_OFFSET,
  STATIC_DESCRIPTOR, /* that of errno, to compare with */
  RELOCATION_COUNT
};

static const char **paths_of(const struct tls_request *request, struct arena *arena) {
  const char **paths = arena_array(arena, request->library_count + 1, sizeof *paths, 0);
  for (uint32_t i = 0; paths && i < request->library_count; i++)
    paths[i] = library_map(request->libraries[i])->l_name;
  return paths;
}

/* The loader gives a descriptor a fixed offset if it can spare one. It fails a relocation that asks
 * for the offset itself if it cannot. */
static bool load_reference(const struct tls_request *request, struct arena *arena,
                           struct stub *stub) {
  const struct dynamic_relocation_types *types = &host_processor.relocations;
  const struct stub_relocation relocations[RELOCATION_COUNT] = {
      [MODULE_ID] = {types->tls_module, 1},
      [OFFSET] = {types->tls_offset, 1},
      [FIXED_OFFSET] = {request->needs_static ? types->tls_tp_offset : types->tls_descriptor, 1},
      [STATIC_DESCRIPTOR] = {types->tls_descriptor, 2},
  };
  const struct stub_symbol symbols[] = {{request->name, .info = ELF64_ST_INFO(STB_WEAK, STT_TLS)},
                                        {"errno", .info = ELF64_ST_INFO(STB_GLOBAL, STT_TLS)}};
  struct stub_plan plan = {.needed = paths_of(request, arena),
                           .needed_count = request->library_count,
                           .symbols = symbols,
                           .symbol_count = COUNT_OF(symbols),
                           .relocations = relocations,
                           .relocation_count = RELOCATION_COUNT};
  return plan.needed && tls_load_stub(&plan, stub, arena->error);
}

bool tls_foreign_find(const struct tls_request *request, struct arena *arena,
                      struct tls_foreign *variable) {
  struct definitions definitions = find_definitions(request->name);
  *variable = (struct tls_foreign){.image = definitions.image};
  if (!definitions.has_thread_local)
    return true;
  /* The loader does not check a symbol's type, and would crash on the wrong one. */
  if (definitions.has_other)
    return error_set(arena->error, GRAFT_ERROR_UNSUPPORTED,
                     "'%s' is thread-local in one loaded library and not in another",
                     request->name);

  struct stub stub;
  if (!load_reference(request, arena, &stub))
    return false;
  uint64_t module_id = stub.results[MODULE_ID].words[0];
  uint64_t offset = stub.results[OFFSET].words[0];
  /* A descriptor is a function and its argument, which for one function is the fixed offset. */
  const uint64_t *words = stub.results[FIXED_OFFSET].words;
  bool is_static = request->needs_static || words[0] == stub.results[STATIC_DESCRIPTOR].words[0];
  int64_t fixed = (int64_t)words[request->needs_static ? 0 : 1];

  struct tls_area area = tls_area_at(fixed - (int64_t)offset);
  if (!module_id || (!is_static && !tls_dynamic_of_library(module_id, &area, arena->error))) {
    library_close(stub.library);
    return !module_id;
  }
  *variable = (struct tls_foreign){stub.library, area, offset, definitions.image};
  return true;
}

void tls_foreign_free(const struct tls_foreign *variable) {
  if (!variable->area.is_static)
    tls_dynamic_free(variable->area);
  library_close(variable->stub);
}
