/* Strict mode: an access must stay in the object that its pointer was derived from, however far it
 * strays. An object is a global, a map's value, a ring's record, the packet, the context or the
 * stack.
 *
 * A pointer gets its origin where it is made: from a lddw, a helper, an argument or the context.
 * The origin follows moves, additions of numbers, and spills to the stack. A pointer that has been
 * anywhere else has none, and its access must only lie within one object. */
#include "backend/bpf/context.h"
#include "backend/bpf/maps/maps.h"
#include "backend/bpf/observe.h"

enum {
  ORIGIN_PACKET = 1, /* which helpers can move */
};

struct extent {
  uint64_t start, end;
  const char *outside; /* words for an access that leaves it */
  const char *name;
};

struct strict *strict_new(struct vm *vm) {
  return arena_array(&vm->arena, 1, sizeof(struct strict) + vm->stack_bytes, 0);
}

/* Between the variables lie constants that have no symbol, such as strings. */
static struct extent variable_at(const struct vm *vm, uint64_t address) {
  const struct variable *variables = vm->variables.items;
  uint32_t next = 0;
  for (uint32_t end = vm->variables.count; next < end;) {
    uint32_t middle = (next + end) / 2;
    if (variables[middle].address <= address)
      next = middle + 1;
    else
      end = middle;
  }
  struct extent gap = {MEMORY_BASE, vm->data_end, "outside the unnamed data that it points at", ""};
  if (next < vm->variables.count)
    gap.end = variables[next].address;
  if (!next)
    return gap;
  const struct variable *before = &variables[next - 1];
  gap.start = before->address + before->size;
  if (address >= gap.start)
    return gap;
  return (struct extent){before->address, gap.start, "outside the global", before->name};
}

static struct extent value_at(const graft_bpf_call *run, const graft_bpf_map *map,
                              uint64_t address) {
  if (map->family != FAMILY_RING) {
    uint64_t start = address - (address - map->values) % map->stride;
    return (struct extent){start, start + map->shape.value_size, "outside its value of map",
                           map->name};
  }
  struct extent record = {0, 0, "outside a reserved record of map", map->name};
  for (uint32_t i = 0; i < run->reservation_count; i++) {
    const struct reservation *held = &run->reservations[i];
    if (address - held->address < held->size) {
      record.start = held->address;
      record.end = held->address + held->size;
    }
  }
  return record;
}

static struct extent object_at(const graft_bpf_call *run, uint64_t address) {
  const struct vm *vm = run->vm;
  uint64_t stack = run->context - vm->stack_bytes;
  if (address == ORIGIN_PACKET || address >= run->context + run->context_size)
    return (struct extent){run->packet ? run->metadata : 0, run->packet ? run_end(run) : 0,
                           run->input_kind >= INPUT_XDP ? "outside the packet" : "outside the data",
                           ""};
  if (address >= run->context)
    return (struct extent){run->context, run->context + run->context_size, "outside the context",
                           ""};
  if (address >= stack)
    return (struct extent){stack, run->context, "outside the stack", ""};
  if (address >= run->base)
    return (struct extent){run->base, run->base + run->scratch_used,
                           "outside what helpers have allocated", ""};
  if (address < vm->data_end)
    return variable_at(vm, address);
  const graft_bpf_map *map = NULL;
  for (size_t i = 0; (map = vm_map_at(vm, i)); i++)
    if (address >= map->values && address < map->values_end)
      return value_at(run, map, address);
  return (struct extent){0, 0, "outside every global and map", ""};
}

static bool is_in_reach(const graft_bpf_call *run, uint64_t address) {
  return address >= MEMORY_BASE && address < run_end(run);
}

static uint32_t origin_for(const graft_bpf_call *run, uint64_t value) {
  if (run->packet && value >= run->metadata && value <= run_end(run))
    return ORIGIN_PACKET;
  return is_in_reach(run, value) ? value : 0;
}

/* What is out of the run's reach is left to the usual check. */
static bool check(graft_bpf_call *run, uint32_t origin, uint64_t address, uint64_t size,
                  bool is_write) {
  if (!is_in_reach(run, address))
    return true;
  struct extent object = object_at(run, origin ? origin : address);
  return (address >= object.start && range_fits(address, size, object.end)) ||
         run_fail_access(run, address, size, is_write, object.outside, object.name);
}

bool strict_check_argument(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write) {
  unsigned holder = 1;
  while (holder <= 5 && run->state.registers[holder] != address)
    holder++;
  return check(run, holder <= 5 ? run->strict->origins.of[holder] : 0, address, size, is_write);
}

void strict_note_arguments(graft_bpf_call *run) {
  uint32_t *origins = run->strict->origins.of;
  for (unsigned i = 0; i < FRAME_POINTER; i++)
    origins[i] = origin_for(run, run->state.registers[i]);
  origins[FRAME_POINTER] = run->context - 1;
}

void strict_note_result(graft_bpf_call *run) {
  run->strict->origins.of[0] = origin_for(run, run->state.registers[0]);
}

static struct spilled *spill_slot(const graft_bpf_call *run, uint64_t address) {
  uint64_t depth = run->context - 1 - address;
  return depth < run->vm->stack_bytes ? &run->strict->stack[depth / 8] : NULL;
}

static bool is_packet_field(const graft_bpf_call *run, uint64_t address) {
  uint64_t offset = address - run->context;
  if (run->input_kind == INPUT_XDP)
    return offset <= offsetof(struct xdp_context, data_meta);
  return run->input_kind == INPUT_SKB && (offset == offsetof(struct skb_context, data) ||
                                          offset == offsetof(struct skb_context, data_end) ||
                                          offset == offsetof(struct skb_context, data_meta));
}

static bool follow_access(graft_bpf_call *run, const struct instruction *in) {
  uint32_t *origins = run->strict->origins.of;
  bool is_atomic = mode_of(in) == MODE_ATOMIC;
  bool is_load = class_of(in) == CLASS_LDX || (is_atomic && in->imm == ATOMIC_LOAD);
  unsigned base = is_load ? in->src : in->dst, size = access_bytes(in);
  uint64_t address = run->state.registers[base] + in->offset;
  if (!check(run, origins[base], address, size, !is_load))
    return false;
  struct spilled *slot = spill_slot(run, address);
  bool is_whole_slot = slot && size == 8 && address % 8 == 0;
  if (is_load && is_whole_slot) {
    /* A helper may have overwritten it. */
    origins[in->dst] = load64(run_memory(run, address)) == slot->value ? slot->origin : 0;
  } else if (is_load) {
    origins[in->dst] = size == 4 && is_packet_field(run, address) ? ORIGIN_PACKET : 0;
  } else if (slot) {
    bool is_spill = is_whole_slot && class_of(in) == CLASS_STX && !is_atomic;
    *slot = (struct spilled){run->state.registers[in->src], is_spill ? origins[in->src] : 0};
  }
  if (is_atomic && !is_load && (in->imm & ATOMIC_FETCH))
    origins[in->imm == ATOMIC_CMPXCHG ? 0 : in->src] = 0;
  return true;
}

static uint32_t origin_of_result(const graft_bpf_call *run, const struct instruction *in) {
  const uint32_t *origins = run->strict->origins.of;
  const uint64_t *registers = run->state.registers;
  bool has_register = in->opcode & SOURCE_REGISTER;
  uint32_t left = origins[in->dst], right = has_register ? origins[in->src] : 0;
  uint64_t operand = has_register ? registers[in->src] : (uint64_t)in->imm;
  switch (class_of(in) == CLASS_ALU64 && !in->offset ? operation_of(in) : ALU_NEG) {
  case ALU_MOV:
    return right;
  case ALU_ADD:
    return left && right ? 0 : left | right;
  case ALU_SUB:
    /* Subtracting a pointer, even one with no origin, gives a number. */
    return right || is_in_reach(run, operand) ? 0 : left;
  default:
    return 0;
  }
}

bool strict_step(graft_bpf_call *run, const struct instruction *in) {
  uint32_t *origins = run->strict->origins.of;
  switch (class_of(in)) {
  case CLASS_LDX:
  case CLASS_ST:
  case CLASS_STX:
    return follow_access(run, in);
  case CLASS_LD:
    if (in->opcode != OP_LDDW)
      origins[0] = 0;
    else
      origins[in->dst] =
          wide_immediate(in) < run->vm->static_end ? origin_for(run, wide_immediate(in)) : 0;
    return true;
  case CLASS_ALU32:
  case CLASS_ALU64:
    origins[in->dst] = origin_of_result(run, in);
    return true;
  default:
    return true;
  }
}
