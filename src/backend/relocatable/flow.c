/* Which tables each gotox jumps through, and which tables escape. jumps.h has the plan.
 *
 * Two data-flow analyses take turns until neither changes. One finds the live registers, backwards.
 * The other finds what each register holds, forwards, and that gives each gotox its successors.
 * Where paths meet only live registers are merged: otherwise the stale entry that one switch leaves
 * in a register would join its table to the next switch's. */
#include "backend/relocatable/jumps.h"
#include "format/size_budget.h"

enum {
  ARGUMENTS = 0x3e, /* r1 to r5 */
  CALL_CLOBBERS = 0x3f,
  MAY_BE_READ = 16, /* the shift for the high half of site.live */
};

static const struct value plain = {VALUE_PLAIN, 0}, computed = {VALUE_COMPUTED, 0};

/* ---- Groups ---- */

struct table *group_of(struct function *function, uint32_t table) {
  struct table *tables = function->tables.items;
  while (tables[table].parent != table)
    table = tables[table].parent = tables[tables[table].parent].parent;
  return &tables[table];
}

static bool is_from_table(struct value value) {
  return value.kind == VALUE_POINTER || value.kind == VALUE_LABEL;
}

static void escape(struct function *function, struct value value) {
  if (is_from_table(value) && !group_of(function, value.index)->escapes)
    function->has_changed = group_of(function, value.index)->escapes = true;
}

static void unite(struct function *function, uint32_t left, uint32_t right) {
  struct table *root = group_of(function, left), *other = group_of(function, right);
  if (root == other)
    return;
  uint32_t next = root->next;
  root->next = other->next;
  other->next = next;
  other->parent = root->parent;
  root->escapes |= other->escapes;
  function->has_changed = true;
}

void add_escaped_label(struct function *function, uint32_t pc) {
  struct table *escaped = &function->tables.items[ESCAPED_LABELS];
  if (pc == NO_LABEL || function->sites[pc].is_escaped_label)
    return;
  function->has_changed = function->sites[pc].is_escaped_label = true;
  escaped->labels[escaped->count++] = pc;
}

struct table *group_of_gotox(struct function *function, uint32_t pc) {
  struct value value = function->sites[pc].value;
  if (value.kind == VALUE_LABEL || takes_index(&function->sites[pc]))
    return group_of(function, value.index);
  return value.kind == VALUE_UNKNOWN ? NULL : group_of(function, ESCAPED_LABELS);
}

/* A group that many gotox share is visited once in each sweep. */
static bool visit(const struct function *function, struct table *group) {
  bool is_first = group->visited_in_sweep != function->sweep;
  group->visited_in_sweep = function->sweep;
  return is_first;
}

uint32_t target_of(const struct function *function, uint32_t pc) {
  const struct instruction *in = &function->code[pc];
  if (!is_relative(in))
    return NO_LABEL;
  if (function->sites[pc].edge)
    return label_of(function, function->sites[pc].edge);
  return checked_label(function, pc + distance_of(in));
}

/* ---- Liveness ---- */

static bool is_call(const struct instruction *in) {
  return in->opcode == OP_CALL || in->opcode == OP_CALLX;
}

static bool is_arithmetic(const struct instruction *in) {
  return class_of(in) == CLASS_ALU32 || class_of(in) == CLASS_ALU64;
}

static uint32_t registers_read(const struct instruction *in) {
  uint32_t dst = 1U << in->dst, src = 1U << in->src;
  uint32_t operand = in->opcode & SOURCE_REGISTER ? src : 0;
  if (is_arithmetic(in) && operation_of(in) == ALU_MOV)
    return operand;
  switch (class_of(in)) {
  case CLASS_LD: /* the legacy packet loads take their context in r6 */
    return mode_of(in) == MODE_IMM ? 0 : 1U << 6 | src;
  case CLASS_LDX:
    return src;
  case CLASS_ST:
    return dst;
  case CLASS_STX:
    return dst | src | (mode_of(in) == MODE_ATOMIC && in->imm == ATOMIC_CMPXCHG);
  default:
    break;
  }
  if (in->opcode == OP_GOTOX || in->opcode == OP_CALLX ||
      (is_arithmetic(in) && operation_of(in) == ALU_END))
    return dst;
  bool reads_none = in->opcode == OP_CALL || in->opcode == OP_MAY_GOTO || !falls_through(in);
  return reads_none ? 0 : dst | operand;
}

/* What an atomic fetches is not counted, as it replaces a register that the atomic reads. */
static uint32_t registers_written(const struct instruction *in) {
  if (is_call(in) || (class_of(in) == CLASS_LD && mode_of(in) != MODE_IMM))
    return CALL_CLOBBERS;
  return is_arithmetic(in) || class_of(in) == CLASS_LDX || in->opcode == OP_LDDW ? 1U << in->dst
                                                                                 : 0;
}

/* The number of arguments is unknown, and so is whether a function returns a value. */
static uint32_t registers_passed(const struct instruction *in) {
  return is_call(in) ? ARGUMENTS : in->opcode == OP_EXIT;
}

static uint32_t both_halves(uint32_t registers) {
  return registers | registers << MAY_BE_READ;
}

static uint32_t live_at_labels(struct function *function, struct table *group) {
  if (!visit(function, group))
    return group->live;
  const struct table *table = group;
  do {
    for (uint32_t i = 0; i < table->count; i++)
      group->live |= table->labels[i] == NO_LABEL ? 0 : function->sites[table->labels[i]].live;
    table = &function->tables.items[table->next];
  } while (table != group);
  return group->live;
}

uint32_t live_after(struct function *function, struct table *group) {
  return live_at_labels(function, group) >> MAY_BE_READ;
}

static void sweep_backwards(struct function *function) {
  function->sweep++;
  for (uint32_t pc = function->count; pc-- > 0;) {
    const struct instruction *in = &function->code[pc];
    struct table *group = in->opcode == OP_GOTOX ? group_of_gotox(function, pc) : NULL;
    uint32_t live = falls_through(in) ? function->sites[pc + 1].live : 0;
    if (group)
      live |= live_at_labels(function, group);
    if (is_relative(in) && !is_call(in)) {
      uint32_t target = target_of(function, pc);
      live |= target == NO_LABEL ? UINT32_MAX << MAY_BE_READ : function->sites[target].live;
    }
    live &= ~both_halves(registers_written(in));
    live |= both_halves(registers_read(in) | 1U << FRAME_POINTER);
    live |= registers_passed(in) << MAY_BE_READ;
    function->has_changed |= (live & ~function->sites[pc].live) != 0;
    function->sites[pc].live |= live;
  }
}

/* ---- Values ---- */

static bool may_be_label(struct value value) {
  return value.kind == VALUE_PLAIN || value.kind == VALUE_LABEL || value.kind == VALUE_ELEMENT;
}

static struct value merge(struct function *function, struct value present, struct value other) {
  if (present.kind == VALUE_UNKNOWN)
    return other;
  if (other.kind == VALUE_UNKNOWN || (present.kind == other.kind && present.index == other.index))
    return present;
  if (present.kind == other.kind && is_from_table(present)) {
    unite(function, present.index, other.index);
    return present;
  }
  escape(function, present);
  escape(function, other);
  return may_be_label(present) && may_be_label(other) ? plain : computed;
}

static void merge_live(struct function *function, struct registers *into,
                       const struct registers *from, uint32_t live) {
  for (int i = 0; i < REGISTER_COUNT; i++) {
    if (!(live >> i & 1))
      continue;
    struct value merged = merge(function, into->of[i], from->of[i]);
    function->has_changed |= merged.kind != into->of[i].kind;
    into->of[i] = merged;
  }
}

static bool flow_to(struct function *function, uint32_t pc, const struct registers *from) {
  if (pc == NO_LABEL)
    return true;
  struct site *site = &function->sites[pc];
  if (!site->entry) {
    function->has_changed = true;
    if (!(site->entry = arena_array(function->graph->arena, 1, sizeof *site->entry, 0)))
      return false;
  }
  merge_live(function, site->entry, from, site->live);
  return true;
}

static bool flow_through_gotox(struct function *function, uint32_t pc,
                               const struct registers *from) {
  struct value target = from->of[function->code[pc].dst];
  if (takes_index(&function->sites[pc])) {
    escape(function, target);
  } else {
    function->has_changed |= function->sites[pc].value.kind != target.kind;
    function->sites[pc].value = target;
  }
  struct table *group = group_of_gotox(function, pc);
  if (!group)
    return true;
  group->is_jumped_through = true;
  merge_live(function, &group->at_gotox, from, group->live | 1U << FRAME_POINTER);
  if (!visit(function, group))
    return true;
  const struct table *table = group;
  do {
    for (uint32_t i = 0; i < table->count; i++)
      if (!flow_to(function, table->labels[i], &group->at_gotox))
        return false;
    table = &function->tables.items[table->next];
  } while (table != group);
  return true;
}

/* `goto *(&&base + offsets[i])`. Each element of the constant array gives a label. */
static bool add_label_differences(struct function *function, struct value base,
                                  struct value element) {
  const graft_graph *graph = function->graph;
  const struct table *table = group_of(function, base.index);
  const struct instruction *load = &function->code[element.index];
  struct value array = function->sites[element.index].value;
  if (table->next != table->parent || table->count != 1 || table->labels[0] == NO_LABEL ||
      array.kind != VALUE_CONSTANTS)
    return false;
  const struct edge *edge = function->sites[array.index].edge;
  const struct symbol *target = &graph->symbols.items[edge->target];
  const struct symbol *variable =
      symbol_at(function->output, target->place, target->value + (uint64_t)edge->addend);
  unsigned width = access_bytes(load), unused_bits = 64 - 8 * width;
  if (!variable || !variable->size || variable->size % width ||
      !spend(function->budget, variable->size / width))
    return false;
  const uint8_t *bytes = graph->blocks.items[target->place].content + variable->value;
  for (uint64_t at = 0; at < variable->size; at += width) {
    uint64_t difference = 0;
    memcpy(&difference, bytes + at, width);
    if (mode_of(load) == MODE_SIGNED)
      difference = (int64_t)(difference << unused_bits) >> unused_bits;
    uint64_t offset = (uint64_t)table->labels[0] * INSTRUCTION_BYTES + difference;
    uint32_t label = checked_label(function, offset / INSTRUCTION_BYTES);
    if (offset % INSTRUCTION_BYTES || label == NO_LABEL)
      return false;
    add_escaped_label(function, label);
  }
  return true;
}

static struct value add(struct function *function, struct value a, struct value b) {
  if (b.kind == VALUE_LABEL || b.kind == VALUE_POINTER ||
      (b.kind == VALUE_CONSTANTS && !is_from_table(a))) {
    struct value first = b;
    b = a;
    a = first;
  }
  if ((a.kind == VALUE_POINTER || a.kind == VALUE_CONSTANTS) && !is_from_table(b))
    return a;
  if (a.kind == VALUE_UNKNOWN || b.kind == VALUE_UNKNOWN)
    return (struct value){VALUE_UNKNOWN, 0};
  escape(function, a);
  escape(function, b);
  if (a.kind == VALUE_LABEL && b.kind == VALUE_ELEMENT && add_label_differences(function, a, b))
    return plain;
  function->computes_with_labels |= a.kind == VALUE_LABEL || b.kind == VALUE_LABEL;
  return computed;
}

static struct value load(struct function *function, uint32_t pc, struct value address) {
  const struct instruction *in = &function->code[pc];
  function->sites[pc].value = address;
  if (address.kind == VALUE_POINTER && in->opcode == OP_LOAD64 && in->offset % 8 == 0)
    return (struct value){VALUE_LABEL, address.index};
  escape(function, address);
  if (address.kind == VALUE_CONSTANTS)
    return (struct value){VALUE_ELEMENT, pc};
  return address.kind == VALUE_UNKNOWN ? address : plain;
}

/* Any instruction that does not just pass a table's address or an entry on. */
static void execute_other(struct function *function, const struct instruction *in,
                          struct registers *now) {
  uint32_t read = registers_read(in) | registers_passed(in), written = registers_written(in);
  bool is_atomic = class_of(in) == CLASS_STX && mode_of(in) == MODE_ATOMIC;
  for (int i = 0; i < FRAME_POINTER; i++) {
    if (read >> i & 1) {
      escape(function, now->of[i]);
      function->computes_with_labels |= is_arithmetic(in) && now->of[i].kind == VALUE_LABEL;
    }
    if ((is_atomic ? read : written) >> i & 1)
      now->of[i] = is_arithmetic(in) && read ? computed : plain;
  }
}

static void execute(struct function *function, uint32_t pc, struct registers *now) {
  const struct instruction *in = &function->code[pc];
  struct value *dst = &now->of[in->dst];
  if (in->opcode == OP_LDDW)
    *dst = function->sites[pc].value.kind ? function->sites[pc].value : plain;
  else if (class_of(in) == CLASS_LDX)
    *dst = load(function, pc, now->of[in->src]);
  else if (in->opcode == OP_MOV64_REGISTER && !in->offset)
    *dst = now->of[in->src];
  else if ((in->opcode | SOURCE_REGISTER) == OP_ADD64_REGISTER)
    *dst = add(function, *dst, in->opcode & SOURCE_REGISTER ? now->of[in->src] : computed);
  else if (in->opcode != OP_GOTOX)
    execute_other(function, in, now);
}

static bool sweep_forwards(struct function *function) {
  struct registers now = {0};
  function->sweep++;
  for (uint32_t pc = 0; pc < function->count; pc++) {
    const struct instruction *in = &function->code[pc];
    if (function->sites[pc].entry) {
      merge_live(function, function->sites[pc].entry, &now, function->sites[pc].live);
      now = *function->sites[pc].entry;
    }
    execute(function, pc, &now);
    if (in->opcode == OP_GOTOX && !flow_through_gotox(function, pc, &now))
      return false;
    if (!is_call(in) && !flow_to(function, target_of(function, pc), &now))
      return false;
    if (!falls_through(in))
      now = (struct registers){0};
  }
  return true;
}

/* Gives a state to each place that a jump or a call leads to. */
static bool find_entries(struct function *function) {
  struct registers unknown = {0}, arguments;
  for (size_t i = 0; i < COUNT_OF(arguments.of); i++)
    arguments.of[i] = plain;
  for (uint32_t pc = 0; pc < function->count; pc++) {
    uint32_t target = target_of(function, pc);
    if (!flow_to(function, target, &unknown))
      return false;
    if (target != NO_LABEL && is_call(&function->code[pc]))
      *function->sites[target].entry = arguments;
    if (pc && falls_through(&function->code[pc - 1]) && !is_call(&function->code[pc - 1]))
      continue;
    if (!starts_function(function->output, function->block, (uint64_t)pc * INSTRUCTION_BYTES))
      continue;
    if (!flow_to(function, pc, &unknown))
      return false;
    *function->sites[pc].entry = arguments;
  }
  return true;
}

/* Returns how many labels there are, as the cost of a sweep. */
static uint64_t collect_escaped_labels(struct function *function) {
  uint64_t total = function->tables.items[ESCAPED_LABELS].count;
  for (uint32_t i = 1; i < function->tables.count; i++) {
    const struct table *table = &function->tables.items[i];
    for (uint32_t k = 0; group_of(function, i)->escapes && k < table->count; k++)
      add_escaped_label(function, table->labels[k]);
    total += table->count;
  }
  return total;
}

/* A gotox of a label from memory is sound only if the labels that it may get are all known. Code
 * that none of them leads to shows that they are not. */
static bool check_gotox(struct function *function, uint32_t pc, bool has_unreachable_code) {
  struct value target = function->sites[pc].value;
  if (takes_index(&function->sites[pc]) || target.kind == VALUE_LABEL ||
      target.kind == VALUE_UNKNOWN)
    return true;
  if (!may_be_label(target) || function->computes_with_labels)
    return refuse_function(function, pc, "the target of this gotox comes from arithmetic");
  return !has_unreachable_code ||
         refuse_function(function, pc, "this gotox may go to code that no table leads to");
}

bool analyze_flow(struct function *function) {
  if (!find_entries(function))
    return false;
  do {
    function->has_changed = false;
    if (!spend(function->budget, function->count + collect_escaped_labels(function)))
      return refuse_function(function, 0, "its flow of control is too complex to follow");
    sweep_backwards(function);
    if (!sweep_forwards(function))
      return false;
  } while (function->has_changed);
  function->sweep++;

  bool has_unreachable_code = false;
  for (uint32_t pc = 1; pc < function->count; pc++) {
    const struct registers *entry = function->sites[pc].entry;
    has_unreachable_code |= !falls_through(&function->code[pc - 1]) &&
                            (!entry || entry->of[FRAME_POINTER].kind == VALUE_UNKNOWN);
  }
  for (uint32_t pc = 0; pc < function->count; pc++)
    if (function->code[pc].opcode == OP_GOTOX && !check_gotox(function, pc, has_unreachable_code))
      return false;
  return true;
}
