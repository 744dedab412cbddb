/* The public calls that find what a module holds. */
#include "backend/bpf/load.h"
#include "backend/bpf/maps/maps.h"
#include "base/options.h"
#include "session/session.h"

#include <inttypes.h>

bool graft_module_is_bpf(const graft_module *module) {
  return module && module->backend == &bpf_backend;
}

struct vm *vm_of(const graft_module *module) {
  return graft_module_is_bpf(module) ? module->state : NULL;
}

/* A module that holds no BPF has no programs, variables or maps. */
static const struct vm *contents_of(const graft_module *module) {
  static const struct vm empty;
  return graft_module_is_bpf(module) ? module->state : &empty;
}

graft_bpf_program *vm_function_named(const struct vm *vm, const char *name) {
  graft_bpf_program *found = NULL;
  VECTOR_FOR_EACH (function, &vm->functions)
    if ((!found || function->is_global) && !strcmp(function->name, name))
      found = function;
  return found;
}

const graft_bpf_program *graft_bpf_program_at(const graft_module *module, size_t index) {
  const struct vm *vm = contents_of(module);
  return index < vm->programs.count ? vm->programs.items[index] : NULL;
}

static const graft_bpf_program *only_program(const graft_module *module, graft_error **error) {
  enum {
    MOST_NAMED = 20
  };
  const struct vm *vm = contents_of(module);
  if (vm->programs.count == 1)
    return vm->programs.items[0];
  error_set(error, GRAFT_ERROR_USAGE, "%s has %" PRIu32 " programs", module->name,
            vm->programs.count);
  for (uint32_t i = 0; i < min_u64(vm->programs.count, MOST_NAMED); i++)
    error_append(error, "%s%s", i ? ", " : ": ", vm->programs.items[i]->name);
  error_hint(error, "name the function to run (--entry)");
  return NULL;
}

const graft_bpf_program *graft_bpf_find_program(const graft_module *module, const char *name,
                                                graft_error **error) {
  error_reset(error);
  const struct vm *vm = contents_of(module);
  const graft_bpf_program *program = name ? vm_function_named(vm, name) : vm->entry;
  if (program)
    return program;
  if (!graft_module_is_bpf(module))
    error_set(error, GRAFT_ERROR_USAGE, "%s is not a BPF module", module ? module->name : "NULL");
  else if (name)
    error_set(error, GRAFT_ERROR_UNDEFINED, "%s has no function '%s'", module->name, name);
  else
    return only_program(module, error);
  return NULL;
}

bool graft_bpf_get_variable(const graft_module *module, size_t index,
                            graft_bpf_variable *variable) {
  const struct vm *vm = contents_of(module);
  if (index >= vm->variables.count)
    return false;
  const struct variable *found = &vm->variables.items[index];
  graft_bpf_variable ours = {
      .name = found->name,
      .type = &found->type,
      .value = vm_memory(vm, found->address),
      .value_size = found->size,
      .is_constant = found->address < vm->writable_base,
      .address = found->address,
  };
  options_write(variable, &ours, sizeof ours);
  return true;
}

graft_bpf_map *graft_bpf_map_at(const graft_module *module, size_t index) {
  const struct vm *vm = contents_of(module);
  return index < vm->maps.count ? vm->maps.items[index] : NULL;
}

graft_bpf_map *graft_bpf_find_map(const graft_module *module, const char *name) {
  VECTOR_FOR_EACH (map, &contents_of(module)->maps)
    if (name && !strcmp((*map)->name, name))
      return *map;
  return NULL;
}

bool graft_bpf_get_unsupported(const graft_module *module, size_t index,
                               graft_bpf_unsupported *unsupported) {
  const struct vm *vm = contents_of(module);
  if (index >= vm->unsupported.count)
    return false;
  options_write(unsupported, &vm->unsupported.items[index].shown, sizeof *unsupported);
  return true;
}

size_t graft_bpf_format(const graft_bpf_type *type, const void *value, size_t size, char *text,
                        size_t room) {
  static const struct btf no_types;
  bool is_known = type && type->id;
  return btf_print(is_known ? type->btf : &no_types, is_known ? type->id : 0,
                   (struct bytes){value, size}, text, room);
}
