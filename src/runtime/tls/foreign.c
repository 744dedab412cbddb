/* Thread-locals that the executable or a shared library defines.
 *
 * dlsym would give one thread's address, and would make the library's area dynamic for good. A stub
 * library that refers to the variable gets the loader's full answer instead: the area, the offset
 * in it, and its offset from the thread pointer if it has one or can still be given one. */
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"
#include "runtime/loaded.h"

#include <dlfcn.h>

struct census {
  const char *name;
  bool has_thread_local, has_other;
  struct tls_image image;
};

static bool count_definitions(const struct loaded *object, void *context) {
  struct census *census = context;
  const Elf64_Sym *symbol = loaded_find(object, census->name, NULL);
  if (symbol && ELF64_ST_TYPE(symbol->st_info) == STT_TLS) {
    census->has_thread_local = true;
    loaded_add_tls_room(object, &census->image.size, &census->image.alignment);
  } else if (symbol) {
    census->has_other = true;
  }
  return true;
}

static struct census take_census(const char *name) {
  struct census census = {.name = name};
  loaded_for_each(count_definitions, &census);
  return census;
}

bool tls_foreign_exists(const char *name) {
  return take_census(name).has_thread_local;
}

enum {
  MODULE_ID,
  OFFSET,
  FIXED_OFFSET,
  QUESTION_COUNT
};

static const char **paths_of(const struct tls_request *question, struct arena *arena) {
  const char **paths = arena_array(arena, question->library_count + 1, sizeof *paths, 0);
  for (uint32_t i = 0; paths && i < question->library_count; i++)
    paths[i] = library_map(question->libraries[i])->l_name;
  return paths;
}

/* A descriptor gets a fixed offset if the loader can spare one, and TPOFF64 insists. */
static bool ask_loader(const struct tls_request *question, struct arena *arena, struct stub *stub) {
  const struct stub_relocation questions[QUESTION_COUNT] = {
      [MODULE_ID] = {R_X86_64_DTPMOD64, 1},
      [OFFSET] = {R_X86_64_DTPOFF64, 1},
      [FIXED_OFFSET] = {question->needs_static ? R_X86_64_TPOFF64 : R_X86_64_TLSDESC, 1},
  };
  struct stub_symbol symbol = {question->name, .info = ELF64_ST_INFO(STB_WEAK, STT_TLS)};
  struct stub_plan plan = {.needed = paths_of(question, arena),
                           .needed_count = question->library_count,
                           .symbols = &symbol,
                           .symbol_count = 1,
                           .relocations = questions,
                           .relocation_count = QUESTION_COUNT};
  return plan.needed && tls_load_stub(&plan, stub, arena->error);
}

bool tls_foreign_find(const struct tls_request *question, struct arena *arena,
                      struct tls_foreign *variable) {
  struct census census = take_census(question->name);
  *variable = (struct tls_foreign){.image = census.image};
  if (!census.has_thread_local)
    return true;
  /* The loader does not check a symbol's type, and would crash on the wrong one. */
  if (census.has_other)
    return error_set(arena->error, GRAFT_ERROR_UNSUPPORTED,
                     "'%s' is thread-local in one loaded library and not in another",
                     question->name);

  struct stub stub;
  if (!ask_loader(question, arena, &stub))
    return false;
  uint64_t module_id = stub.results[MODULE_ID].words[0];
  uint64_t offset = stub.results[OFFSET].words[0];
  /* A descriptor's second word is a negative offset, or else a pointer. */
  int64_t fixed = (int64_t)stub.results[FIXED_OFFSET].words[question->needs_static ? 0 : 1];

  struct tls_area area = tls_area_at(fixed - (int64_t)offset);
  if (!module_id || (fixed >= 0 && !tls_dynamic_of_library(module_id, &area, arena->error))) {
    library_close(stub.library);
    return !module_id;
  }
  *variable = (struct tls_foreign){stub.library, area, offset, census.image};
  return true;
}

void tls_foreign_free(const struct tls_foreign *variable) {
  if (!variable->area.is_static)
    tls_dynamic_free(variable->area);
  library_close(variable->stub);
}
