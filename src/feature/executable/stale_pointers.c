/* Natively a variable is copied into the executable before any constructor runs. Here a library may
 * have been constructed already, and may have stored the variable's old address: from GCC 13 on,
 * libstdc++ ties cin to cout, and points each stream into itself. No relocation records those
 * pointers, so the copies and their libraries' own variables are searched for them. */
#include "feature/executable/state.h"

/* The copies are sorted by their old addresses. */
static const struct copied_import *variable_at(const struct executable *executable,
                                               uint64_t address) {
  VECTOR_FOR_EACH (import, &executable->copies) {
    if (address < import->original)
      break;
    if (address - import->original < import->size && !import->is_function && !import->is_constant)
      return import;
  }
  return NULL;
}

/* It reads the padding that a sanitizer puts between variables. */
__attribute__((no_sanitize("address", "thread"))) static void
update_range(const struct executable *executable, uint64_t start, uint64_t end) {
  const struct copied_import *first = executable->copies.items;
  const struct copied_import *last = first + executable->copies.count - 1;
  for (uint64_t at = align_up(start, sizeof at); at + sizeof at <= end; at += sizeof at) {
    uint64_t *word = pointer_at(at);
    if (*word - first->original >= last->original + last->size - first->original)
      continue;
    const struct copied_import *variable = variable_at(executable, *word);
    if (variable)
      *word += variable->address - variable->original;
  }
}

/* libc's own code never stores the address of a variable that programs copy, such as `stdout`. */
static bool may_hold_pointers(const struct executable *executable, const struct loaded *object) {
  if (!*object->path || loaded_find(object, "__libc_start_main", NULL))
    return false;
  VECTOR_FOR_EACH (library, &executable->deferred.libraries)
    if (library->object.dynamic == object->dynamic)
      return false;
  VECTOR_FOR_EACH (import, &executable->copies)
    if (!import->is_function && !import->is_constant && loaded_segment_at(object, import->original))
      return true;
  return false;
}

static bool update_library(const struct loaded *object, void *executable) {
  if (!may_hold_pointers(executable, object))
    return true;
  for (uint32_t i = 0; i < object->segment_count; i++) {
    const Elf64_Phdr *segment = &object->segments[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
      continue;
    uint64_t start = object->bias + segment->p_vaddr;
    struct mapping first = loaded_mapping_at(object, start); /* RELRO, if there is any */
    update_range(executable, first.access & PAGES_WRITE ? start : first.end,
                 start + segment->p_memsz);
  }
  return true;
}

void executable_update_stale_pointers(struct executable *executable) {
  bool has_variables = false;
  VECTOR_FOR_EACH (import, &executable->copies) {
    if (import->is_function || import->is_constant)
      continue;
    has_variables = true;
    update_range(executable, import->address, import->address + import->size);
  }
  if (has_variables)
    loaded_for_each(update_library, executable);
}
