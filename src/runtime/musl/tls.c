/* musl sizes the static thread-locals as the process starts and keeps no spare room. So a module
 * can have no static area, and of other objects only the executable is known to have one. */
#include "runtime/tls/tls.h"

#include "runtime/loaded.h"

#include <dlfcn.h>

static bool refuse_static(graft_error **error) {
  return error_set(error, GRAFT_ERROR_STATIC_TLS, "no room for static thread-locals");
}

bool tls_static_new(const struct tls_image *image, struct tls_area *area, graft_error **error) {
  (void)image, (void)area;
  return refuse_static(error);
}

bool tls_static_can_spare(const struct tls_image *image) {
  (void)image;
  return false;
}

void tls_static_free(struct tls_area area) {
  (void)area;
}

void tls_hint_at_room(graft_error **error, uint64_t size, uint64_t alignment) {
  (void)size, (void)alignment;
  error_hint(error, "musl gives thread-locals a fixed offset only as the process starts");
}

/* ---- Variables of the executable and of shared libraries ---- */

struct definition {
  const char *name;
  void *address; /* in this thread */
  uint64_t module_id, offset;
  bool is_in_executable;
  size_t objects_seen;
};

static bool note_if_here(const struct loaded *object, void *context) {
  struct definition *wanted = context;
  const Elf64_Sym *symbol = loaded_find(object, wanted->name, NULL);
  bool is_first = wanted->objects_seen++ == 0;
  if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_TLS ||
      libc_tls_get_address(&(struct tls_index){object->tls_module_id, symbol->st_value}) !=
          wanted->address)
    return true;
  wanted->module_id = object->tls_module_id;
  wanted->offset = symbol->st_value;
  wanted->is_in_executable = is_first;
  return false;
}

bool tls_foreign_find(const struct tls_request *request, struct arena *arena,
                      struct tls_foreign *variable) {
  struct definition found = {request->name, .address = dlsym(RTLD_DEFAULT, request->name)};
  for (uint32_t i = 0; !found.address && i < request->library_count; i++)
    found.address = dlsym(request->libraries[i], request->name);
  dlerror(); /* the host must not see our failed lookups */
  if (found.address)
    loaded_for_each(note_if_here, &found);
  *variable = (struct tls_foreign){.offset = found.offset};
  if (!found.module_id)
    return true;
  if (found.is_in_executable)
    variable->area =
        tls_area_at((uint8_t *)found.address - found.offset - (uint8_t *)host_thread_pointer());
  else if (request->needs_static)
    return refuse_static(arena->error);
  else if (!tls_dynamic_of_library(found.module_id, &variable->area, arena->error))
    return false;
  variable->stub = dlopen(NULL, RTLD_LAZY); /* any handle will do, since nothing is unloaded */
  return true;
}

void tls_foreign_free(const struct tls_foreign *variable) {
  if (!variable->area.is_static)
    tls_dynamic_free(variable->area);
}
