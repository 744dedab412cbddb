/* Handing checked code to the host's emitter. */
#include "arch/bpf/emit/steps.h"
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/load.h"
#include "session/session.h"

/* Whether compiled code can look a key up by itself. */
static bool describe_lookup(const graft_bpf_map *map, struct bpf_lookup *lookup) {
  uint32_t key_size = map->shape.key_size;
  if ((map->family != FAMILY_ARRAY && map->family != FAMILY_HASH) ||
      (map->traits & (MAP_PROGRAMS_READ | MAP_HOLDS_MAPS)) != MAP_PROGRAMS_READ)
    return false;
  *lookup = (struct bpf_lookup){.handle = map->handle,
                                .key_size = key_size,
                                .cpu_stride = map->cpu_stride,
                                .max_entries = map->shape.max_entries,
                                .values = map->values,
                                .stride = map->stride};
  if (map->family == FAMILY_HASH) {
    lookup->table = map->hash.table;
    lookup->bucket_shift = map->hash.bucket_shift;
    lookup->use_offset = map->hash.use_offset;
  }
  return key_size != 3 && key_size <= LONGEST_INLINE_KEY;
}

/* Guesses each lookup's map from the instructions before it, in address order and whatever the
 * jumps are. A wrong guess costs only time. It is certain if a lddw has set r1 since the last
 * leader. */
__attribute__((cold, noinline)) static bool bind_lookups(struct vm *vm, struct arena *scratch,
                                                         struct bpf_program *program) {
  VECTOR(struct bpf_lookup) lookups = {0};
  const graft_bpf_map *maps[16] = {0}; /* by register */
  bool is_r1_constant = false;
  for (struct instruction *in = vm->code; in < vm->code + vm->count; in++) {
    bool is_certain = is_r1_constant && !(vm->marks[in - vm->code] & MARK_LEADER);
    is_r1_constant = in->dst == 1 ? in->opcode == OP_LDDW : is_certain && in->src != 1;
    if (in->opcode == OP_LDDW) {
      maps[in->dst] = vm_find_map(vm, wide_immediate(in));
    } else if (in->opcode == (CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER)) {
      maps[in->dst] = maps[in->src];
    } else if (class_of(in) == CLASS_LDX) {
      maps[in->dst] = NULL;
    } else if (in->opcode == OP_CALL && in->src == CALL_HELPER) {
      struct bpf_lookup lookup;
      if (maps[1] && vm->helpers.items[in->imm].function == helper_lookup &&
          lookups.count < INT16_MAX && describe_lookup(maps[1], &lookup)) {
        lookup.is_certain = is_certain;
        if (!VECTOR_PUSH(scratch, &lookups, lookup))
          return false;
        in->offset = (int16_t)lookups.count;
      }
      maps[0] = NULL;
    }
  }
  program->lookups = lookups.items;
  return true;
}

static bool describe_program(struct vm *vm, struct arena *scratch, struct bpf_program *program) {
  size_t entries = (size_t)vm->count + 1;
  struct bpf_function *functions = arena_alloc(scratch, vm->functions.count * sizeof *functions);
  uint16_t *preserved = arena_array(scratch, entries, sizeof *preserved, 0);
  vm->native_offsets =
      arena_array(&vm->arena, vm->options.max_steps ? 2 * entries : entries, sizeof(uint32_t), 0);
  if (!functions || !preserved || !vm->native_offsets)
    return false;
  if (vm->options.max_steps) {
    int32_t *debts = (int32_t *)vm->native_offsets + entries;
    vm->debts = debts;
    if (!plan_steps(vm->code, vm->count, vm->marks, debts, host_bpf_emitter->corrects_out_of_line,
                    scratch))
      return false;
  }
  *program = (struct bpf_program){.code = vm->code,
                                  .marks = vm->marks,
                                  .count = vm->count,
                                  .frame_bytes = vm->frame_bytes,
                                  .memory = vm->space.memory,
                                  .writable_base = vm->writable_base,
                                  .static_end = vm->static_end,
                                  .functions = functions,
                                  .index_tables = vm->index_tables.items,
                                  .address_tables = vm->address_tables.items,
                                  .address_table_count = vm->address_tables.count,
                                  .preserved = preserved,
                                  .native_offsets = vm->native_offsets,
                                  .debts = vm->debts};
  VECTOR_FOR_EACH (function, &vm->functions) {
    if (function->code.start >= function->code.end)
      continue;
    functions[program->function_count++] = function->code;
    preserved[function->code.start] = (uint16_t)~function->code.clobbers;
  }
  return !vm->maps.count || bind_lookups(vm, scratch, program);
}

/* Exports are built from the graph after this. With the places of compiled code in them, whatever
 * names a native address works for BPF too. */
static void export_native_ranges(const struct vm *vm, graft_graph *graph) {
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    struct symbol *symbol = &graph->symbols.items[i];
    if (!(symbol->flags & GRAFT_SYMBOL_FUNCTION) || !is_live_definition(graph, symbol))
      continue;
    const graft_bpf_program *function = vm_function_starting(vm, graph->addresses[i]);
    if (function) {
      uint32_t start = vm->native_offsets[function->code.start];
      graph->addresses[i] = vm->native + start;
      symbol->size = vm->native_offsets[function->code.end] - start;
    }
  }
}

bool vm_compile(struct vm *vm, graft_link *link) {
  graft_graph *graph = &link->link.graph;
  graft_module *module = link->module;
  struct memory *memory = &link->session->memory;
  struct bpf_program program;
  struct bpf_translation translation;
  if (!describe_program(vm, &link->arena, &program) ||
      !host_bpf_emitter->translate(&program, &link->arena, &translation))
    return false;
  struct segment segments[POOL_COUNT] = {
      [GRAFT_CODE] = {.size = translation.size,
                      .alignment = translation.alignment,
                      .content_size = translation.size},
      [GRAFT_CONSTANTS] = {.alignment = 1},
      [GRAFT_DATA] = {.alignment = 1},
  };
  struct memory_request request = {.segments = segments, .highest = UINT64_MAX, .owner = module};
  if (!memory_allocate(memory, &request, &module->allocation, &graph->error))
    return false;
  vm->native = segments[GRAFT_CODE].address;
  vm->enter = host_bpf_emitter->enter;
  host_bpf_emitter->write(&program, &translation, vm->native, segments[GRAFT_CODE].memory);
  export_native_ranges(vm, graph);
  return memory_seal(memory, &module->allocation, &graph->error);
}
