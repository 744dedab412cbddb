/* What a BPF link takes from outside its objects: helpers, the host's functions and variables, and
 * the kernel's symbols. With GRAFT_BPF_TRAP_UNSUPPORTED, what nothing supplies is bound to a trap.
 */
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/load.h"

#include <inttypes.h>

enum external_kind {
  ORDINARY,
  KERNEL_FUNCTION,
  KERNEL_VARIABLE,
  KCONFIG_VARIABLE, /* that has no value */
};

struct external {
  uint8_t kind;
  uint32_t call_address; /* of a weak function that nothing defines */
};

static const char is_unsupported[] = "it is not supported, and nothing mocks it";
static const char is_undefined[] = "nothing defines it";

static bool add_helper(struct vm *vm, struct helper helper) {
  helper.name = vm_keep_string(vm, helper.name);
  if (helper.is_hosts || helper_calls_back(helper.number))
    vm->scratch_bytes = SCRATCH_BYTES;
  return helper.name && VECTOR_PUSH(&vm->arena, &vm->helpers, helper);
}

static struct helper trap_named(const char *name, uint64_t number, const char *message) {
  return (struct helper){helper_trap, (void *)(uintptr_t)message, name, number, false};
}

bool vm_add_unsupported(struct vm *vm, struct unsupported unsupported) {
  graft_bpf_unsupported *shown = &unsupported.shown;
  if (!shown->description)
    return false;
  shown->name = vm_keep_string(vm, shown->name);
  shown->description = vm_keep_string(vm, shown->description);
  return shown->name && shown->description &&
         VECTOR_PUSH(&vm->arena, &vm->unsupported, unsupported);
}

static bool add_unsupported_helper(struct vm *vm, uint32_t pc, uint32_t number,
                                   graft_error **error) {
  const char *name = kernel_helper_name(number);
  const char *description = name ? arena_format(&vm->arena, "helper %" PRIu32 " (%s)", number, name)
                                 : arena_format(&vm->arena, "helper %" PRIu32, number);
  if (!description)
    return false;
  /* A mock of its map may take every call. */
  bool may_be_mocked = vm->has_mocked_map && helper_map_argument(number) >= 0;
  if (!may_be_mocked && !traps_unsupported(vm)) {
    vm_fail_at(vm, error, GRAFT_ERROR_UNSUPPORTED, pc, "%s is not supported", description);
    return error_hint(error, "a host can supply it with graft_bpf_add_helper, or link it to a trap "
                             "with GRAFT_BPF_TRAP_UNSUPPORTED");
  }
  struct unsupported unsupported = {
      {0, GRAFT_BPF_UNSUPPORTED_HELPER, name ? name : description, number, description}, 0};
  return (may_be_mocked || vm_add_unsupported(vm, unsupported)) &&
         add_helper(vm, trap_named(description, number, is_unsupported));
}

uint32_t vm_bind_helper(struct vm *vm, uint32_t pc, uint64_t number, graft_error **error) {
  enum {
    MOST_UNSUPPORTED = 4096 /* which keeps the search for a helper short */
  };
  uint32_t index = vm_find_helper(vm, number);
  if (index != GRAFT_NONE)
    return index;
  struct helper helper;
  bool is_bound = false;
  if (builtin_helper(number, &helper))
    is_bound = add_helper(vm, helper);
  else if (number == NUMBER_POISONED)
    is_bound = add_helper(vm, trap_named("CO-RE", number,
                                         "it reached a CO-RE relocation that the target types "
                                         "cannot satisfy"));
  else if (vm->unsupported.count >= MOST_UNSUPPORTED)
    vm_fail_at(vm, error, GRAFT_ERROR_UNSUPPORTED, pc,
               "the link has more than %d unsupported things, which is graft's limit",
               MOST_UNSUPPORTED);
  else
    is_bound = add_unsupported_helper(vm, pc, number, error);
  return is_bound ? vm->helpers.count - 1 : GRAFT_NONE;
}

static graft_symbol undefined_symbol(const graft_graph *graph, const char *name) {
  graft_symbol symbol = graph_find_global(graph, name);
  bool is_wanted =
      symbol != GRAFT_NONE && graph->symbols.items[symbol].kind == GRAFT_SYMBOL_UNDEFINED;
  return is_wanted ? symbol : GRAFT_NONE;
}

static bool define_variable(graft_graph *graph, const char *name, struct bytes value,
                            graft_section section) {
  if (section == GRAFT_NONE)
    return false;
  struct symbol symbol = {name, .size = value.size, .kind = GRAFT_SYMBOL_DEFINED};
  symbol.place = graph_add_block(graph, section, value.data, value.size, 3);
  return symbol.place != GRAFT_NONE && graph_add_global(graph, symbol, GRAFT_NONE) != GRAFT_NONE;
}

static bool define_kconfig(struct loader *loader, graft_symbol symbol, graft_bpf_type type) {
  graft_graph *graph = loader->graph;
  const char *name = graph->symbols.items[symbol].name;
  struct bytes value = {0};
  if (!kconfig_value(loader, name, type, graph->symbols.items[symbol].flags & GRAFT_SYMBOL_WEAK,
                     &value))
    return false;
  if (value.data)
    return define_variable(graph, name, value, graph_section(graph, ".kconfig", GRAFT_CONSTANTS));
  loader->externals[symbol].kind = KCONFIG_VARIABLE;
  if (traps_unsupported(loader->vm))
    return true;
  error_set(&graph->error, GRAFT_ERROR_UNDEFINED, "the __kconfig variable '%s' has no value", name);
  return error_hint(&graph->error, "give it one with graft_bpf_add_kconfig, or declare it __weak");
}

/* BTF lists externs under the sections that they are declared in. */
static bool read_declarations(struct loader *loader, const struct btf *btf) {
  VECTOR_FOR_EACH (id, &btf->declarations) {
    struct btf_type section = btf_type(btf, *id);
    bool is_kconfig = !strcmp(section.name, ".kconfig");
    if (section.kind != BTF_SECTION || (!is_kconfig && strcmp(section.name, ".ksyms") != 0))
      continue;
    for (uint32_t i = 0; i < section.count; i++) {
      struct btf_type declared = btf_type(btf, btf_member(btf, section, i).type);
      graft_symbol symbol = undefined_symbol(loader->graph, declared.name);
      if (symbol == GRAFT_NONE)
        continue;
      if (!is_kconfig)
        loader->externals[symbol].kind =
            declared.kind == BTF_FUNCTION ? KERNEL_FUNCTION : KERNEL_VARIABLE;
      else if (!define_kconfig(loader, symbol, (graft_bpf_type){btf, declared.value}))
        return false;
    }
  }
  return true;
}

static bool has_undefined_symbol(const graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (symbol->kind == GRAFT_SYMBOL_UNDEFINED)
      return true;
  return false;
}

bool define_externs(struct loader *loader) {
  struct vm *vm = loader->vm;
  graft_graph *graph = loader->graph;
  const struct vm_request *request = loader->request;
  if (!VECTOR_PUSH(&vm->arena, &vm->helpers,
                   trap_named("a weak function", EXTERN_NUMBER, is_undefined)))
    return false;
  VECTOR_FOR_EACH (helper, &request->helpers)
    if (!add_helper(vm, *helper))
      return false;
  if (!has_undefined_symbol(graph))
    return true;

  for (uint32_t i = request->variables.count; i-- > 0;) {
    const struct host_variable *variable = &request->variables.items[i];
    if (undefined_symbol(graph, variable->name) != GRAFT_NONE &&
        !define_variable(graph, variable->name, variable->value, SECTION_DATA))
      return false;
  }
  loader->external_count = graph->symbols.count;
  loader->externals = arena_array(graph->arena, graph->symbols.count, sizeof(struct external), 0);
  if (!loader->externals)
    return false;
  for (uint32_t i = 0; i < vm->source_count; i++)
    if (!read_declarations(loader, &vm->sources[i].btf))
      return false;
  return true;
}

/* Zero on failure. */
static uint64_t take_addresses(struct loader *loader, uint64_t size) {
  uint64_t address = loader->next_extern;
  loader->next_extern += size;
  if (loader->next_extern <= MAP_BASE)
    return address;
  return error_set(&loader->graph->error, GRAFT_ERROR_UNSUPPORTED,
                   "a BPF module has too many externs");
}

static uint64_t add_function(struct loader *loader, struct helper function) {
  uint64_t address = take_addresses(loader, INSTRUCTION_BYTES);
  function.number = EXTERN_NUMBER | address;
  return address && add_helper(loader->vm, function) ? address : 0;
}

/* `function` is NULL if there is none. */
static struct helper find_function(const struct loader *loader, const char *name) {
  for (uint32_t i = loader->request->functions.count; i-- > 0;)
    if (!strcmp(loader->request->functions.items[i].name, name))
      return loader->request->functions.items[i];
  /* clang calls this where it thought that no run could get. */
  if (!strcmp(name, "__bpf_trap"))
    return trap_named(name, 0, "it reached code that traps or was declared unreachable");
  return (struct helper){.function = builtin_kfunc(name), .name = name};
}

static bool list_missing(struct loader *loader, const char *name, enum external_kind kind,
                         uint64_t address) {
  static const char words[][20] = {"", "kfunc", "kernel variable", "__kconfig variable"};
  struct unsupported unsupported = {
      .shown = {.kind = kind == KERNEL_FUNCTION ? GRAFT_BPF_UNSUPPORTED_KFUNC
                                                : GRAFT_BPF_UNSUPPORTED_VARIABLE,
                .name = name,
                .description = arena_format(loader->graph->arena, "%s '%s'", words[kind], name)},
      .address = address};
  return vm_add_unsupported(loader->vm, unsupported);
}

bool import_extern(void *context, graft_graph *graph, struct import *import) {
  struct loader *loader = context;
  const char *name = import->name.text;
  (void)graph;
  if (import->is_defined)
    return true;
  struct helper function = find_function(loader, name);
  if (function.function) {
    import->found = true;
    return (import->address = add_function(loader, function));
  }
  if (import->is_retry || import->symbol >= loader->external_count)
    return true;

  struct external *external = &loader->externals[import->symbol];
  /* Without -g only the name can tell. */
  if (external->kind == ORDINARY && !strncmp(name, "bpf_", 4))
    external->kind = KERNEL_FUNCTION;
  bool is_listed = external->kind != ORDINARY && traps_unsupported(loader->vm);
  if (import->flags & GRAFT_SYMBOL_WEAK) {
    /* Its address stays null, so that a program can test for it. */
    external->call_address = add_function(loader, trap_named(name, 0, is_undefined));
    return external->call_address && (!is_listed || list_missing(loader, name, external->kind, 0));
  }
  if (!is_listed)
    return true;
  bool is_function = external->kind == KERNEL_FUNCTION;
  import->found = true;
  import->address = is_function ? add_function(loader, trap_named(name, 0, is_unsupported))
                                : take_addresses(loader, EXTERN_VARIABLE_BYTES);
  return import->address &&
         list_missing(loader, name, external->kind, is_function ? 0 : import->address);
}

void name_weak_calls(struct loader *loader) {
  const graft_graph *graph = loader->graph;
  struct vm *vm = loader->vm;
  if (!loader->externals)
    return;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    const struct edge *edges = block_edges(graph, block);
    for (uint32_t i = 0, count = block->flags & BLOCK_DEAD ? 0 : block->edge_count; i < count;
         i++) {
      graft_symbol target = edges[i].target;
      uint64_t pc = pc_at(block->address + edges[i].offset);
      if (edges[i].kind != GRAFT_BPF_BRANCH32 || target >= loader->external_count ||
          !loader->externals[target].call_address || graph->addresses[target])
        continue;
      int64_t distance =
          (int64_t)loader->externals[target].call_address - (int64_t)code_address(pc);
      if (pc < vm->count && vm->code[pc].opcode == OP_CALL)
        vm->code[pc].imm = (int32_t)(distance / INSTRUCTION_BYTES - 1);
    }
  }
}
