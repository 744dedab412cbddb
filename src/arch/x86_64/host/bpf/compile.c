/* The compiler's pass, and the emitter's table. */
#include "arch/x86_64/host/bpf/compile.h"

enum {
  /* In the code buffer, for one step of the pass, with slack. */
  MAX_INSTRUCTION_BYTES = 160,
  MAX_LOOKUP_BYTES = 640,
  MAX_INSTRUCTION_FIXUPS = 8,
  USUAL_INSTRUCTION_BYTES = 8,
  BATCH = 108,
  ROOM = BATCH + LONGEST_WAY_TO_GOTOX, /* in instructions */
  MOST_COPIES = 4096,
  NOTABLE_MARKS = MARK_LOOP | MARK_FUNCTION | MARK_LABEL,
};

void set_debt(struct compiler *compiler, int32_t steps, int32_t debt) {
  int32_t charge = compiler->debt + steps - debt;
  if (!compiler->debts || charge == 0)
    return;
  compiler->at = x86_memory(compiler->at, WIDE | X_LEA, COUNTER, x86_at(COUNTER, -charge));
  compiler->debt -= charge;
}

__attribute__((cold)) void check_steps(struct compiler *compiler) {
  if (!compiler->debts || compiler->is_copy_tested)
    return;
  int32_t needed = steps_needed(&compiler->code[compiler->pc]);
  /* The first test in a copy stands for the rest. */
  if (compiler->bounds.is_copy) {
    needed += LONGEST_WAY_TO_GOTOX;
    compiler->is_copy_tested = true;
  }
  const uint8_t *compare = compiler->at;
  compiler->at = x86_arithmetic_imm(compiler->at, WIDE, DO_CMP, COUNTER, compiler->debt + needed);
  bail_if(compiler, IF_LESS, compare);
}

/* For the next ROOM instructions. */
static bool make_room(struct compiler *compiler) {
  struct code_buffer *buffer = compiler->buffer;
  size_t most_bytes = compiler->program->lookups ? MAX_LOOKUP_BYTES : MAX_INSTRUCTION_BYTES;
  buffer->bytes.count = compiler->at - buffer->bytes.items;
  buffer->fixups.count = compiler->next_fixup - buffer->fixups.items;
  if (!VECTOR_RESERVE(compiler->arena, &buffer->bytes, ROOM * most_bytes) ||
      !VECTOR_RESERVE(compiler->arena, &buffer->fixups, (size_t)ROOM * MAX_INSTRUCTION_FIXUPS))
    return false;
  compiler->start = buffer->bytes.items;
  compiler->at = buffer->bytes.items + buffer->bytes.count;
  compiler->next_fixup = buffer->fixups.items + buffer->fixups.count;
  return true;
}

/* Returns where the next instruction is. */
__attribute__((noinline)) static size_t compile_counted(struct compiler *compiler, size_t pc) {
  const struct instruction *in = &compiler->code[pc];
  compiler->pc = pc;
  if (compiler->marks[pc] & MARK_STEP_CHECK)
    check_steps(compiler);
  for (size_t next = pc + instruction_compilers[in->opcode](compiler, in); pc < next; pc++)
    compiler->debt += !(compiler->marks[pc] & MARK_INSIDE);
  return pc;
}

/* A goto on the way calls this again. */
__attribute__((cold)) bool copy_way_to_gotox(struct compiler *compiler, size_t from, size_t pc) {
  size_t end = compiler->copies_left ? way_to_gotox(compiler->program, compiler->function, pc) : 0;
  if (LIKELY(!end) || (compiler->has_failed |= !make_room(compiler)))
    return false;
  compiler->copies_left--;
  compiler->debt += from != pc; /* the goto */
  bounds_start_copy(&compiler->bounds, from, pc);
  for (; pc < end; pc = compile_counted(compiler, pc))
    prepare_jump(compiler, 0, pc);
  bounds_init(&compiler->bounds, compiler->program);
  compiler->is_copy_tested = false;
  return true;
}

static inline struct fixup *add_plain_label(struct compiler *compiler, size_t pc) {
  uint32_t offset = compiler->at - compiler->start;
  struct fixup *label = compiler->next_fixup++;
  label->buffer_offset = offset;
  label->target = pc;
  label->kind = LABEL;
  compiler->native_offsets[pc] = offset + compiler->added;
  bounds_enter_block(&compiler->bounds, pc);
  return label;
}

__attribute__((noinline)) static void add_notable_label(struct compiler *compiler, size_t pc,
                                                        unsigned marks) {
  /* A case that runs on into a join keeps its windows if it gets a copy of that. */
  if ((compiler->notable_marks & MARK_LEADER) && !(marks & MARK_FUNCTION) &&
      falls_through(&compiler->code[pc - 1]) && copy_way_to_gotox(compiler, pc, pc) &&
      compiler->debts)
    compiler->debt = compiler->debts[pc];
  compiler->has_cases |= is_case(marks);
  compiler->notable_marks = NOTABLE_MARKS | (is_case(marks) ? MARK_LEADER : 0);

  enum fixup_kind kind = LABEL;
  if (marks & (MARK_LOOP | MARK_FUNCTION)) {
    kind = marks & MARK_FUNCTION ? FUNCTION_LABEL : LOOP_LABEL;
    compiler->added += kind == FUNCTION_LABEL ? FUNCTION_ALIGNMENT - 1 : LINE_BYTES - 1;
  }
  add_plain_label(compiler, pc)->kind = kind;
}

static inline void add_label(struct compiler *compiler, size_t pc, unsigned marks) {
  if (UNLIKELY(marks & compiler->notable_marks))
    add_notable_label(compiler, pc, marks);
  else
    add_plain_label(compiler, pc);
}

/* These two compile the instructions that start before `end`, and return where the next one is. */
static size_t compile_batch(struct compiler *compiler, size_t pc, size_t end) {
  const struct instruction *code = compiler->code;
  const uint8_t *marks = compiler->marks;
  while (pc < end) {
    if (marks[pc] & MARK_LEADER)
      add_label(compiler, pc, marks[pc]);
    compiler->pc = pc;
    pc += instruction_compilers[code[pc].opcode](compiler, &code[pc]);
  }
  return pc;
}

__attribute__((noinline)) static size_t compile_counted_batch(struct compiler *compiler, size_t pc,
                                                              size_t end) {
  const uint8_t *marks = compiler->marks;
  while (pc < end) {
    set_debt(compiler, 0, compiler->debts[pc]);
    if (marks[pc] & MARK_LEADER)
      add_label(compiler, pc, marks[pc]);
    pc = compile_counted(compiler, pc);
  }
  return pc;
}

static bool compile_function(struct compiler *compiler, const struct bpf_function *function) {
  compiler->function = function;
  compiler->has_cases = false;
  /* Unless another function follows at once, so does an instruction that traps. */
  size_t end = function->end + !(compiler->marks[function->end] & MARK_FUNCTION);
  for (size_t pc = function->start; pc < end;) {
    if (!make_room(compiler))
      return false;
    size_t batch_end = min_u64(end, pc + BATCH);
    pc = compiler->debts ? compile_counted_batch(compiler, pc, batch_end)
                         : compile_batch(compiler, pc, batch_end);
  }
  return true;
}

static struct code_buffer *new_buffer(const struct bpf_program *program, struct arena *scratch) {
  struct code_buffer *buffer = arena_array(scratch, 1, sizeof *buffer, 0);
  if (!buffer)
    return NULL;
  buffer->tables = arena_array(scratch, program->address_table_count, sizeof *buffer->tables, 0);
  size_t bytes =
      (size_t)program->count * USUAL_INSTRUCTION_BYTES + (size_t)ROOM * MAX_INSTRUCTION_BYTES;
  size_t fixups = program->count / 2 + ROOM * MAX_INSTRUCTION_FIXUPS;
  bool has_room = buffer->tables && VECTOR_RESERVE(scratch, &buffer->bytes, bytes) &&
                  VECTOR_RESERVE(scratch, &buffer->fixups, fixups);
  return has_room ? buffer : NULL;
}

static bool translate(const struct bpf_program *program, struct arena *scratch,
                      struct bpf_translation *translation) {
  struct code_buffer *buffer = new_buffer(program, scratch);
  if (!buffer)
    return false;
  struct compiler compiler = {.program = program,
                              .arena = scratch,
                              .buffer = buffer,
                              .code = program->code,
                              .marks = program->marks,
                              .native_offsets = program->native_offsets,
                              .debts = program->debts,
                              .at = buffer->bytes.items,
                              .next_fixup = buffer->fixups.items,
                              .added = FIRST_OFFSET,
                              .notable_marks = NOTABLE_MARKS,
                              .copies_left = program->address_table_count ? MOST_COPIES : 0,
                              .liveness.code = program->code};
  bounds_init(&compiler.bounds, program);
  for (uint32_t i = 0; i < program->function_count; i++)
    if (!compile_function(&compiler, &program->functions[i]))
      return false;
  if (compiler.has_failed || !make_room(&compiler))
    return false;
  memset(compiler.at, 0, BUFFER_SLACK);
  buffer_lay_out(buffer, program);
  *translation = (struct bpf_translation){buffer->size, LINE_BYTES, buffer};
  return true;
}

#define KNOWN_OFFSET(field, offset)                                                                \
  _Static_assert(offsetof(struct bpf_run, field) == (offset), "trampolines.S knows this offset")
KNOWN_OFFSET(origin, 16);
KNOWN_OFFSET(steps_left, 24);
KNOWN_OFFSET(emitter[HOST_STACK], 96);
KNOWN_OFFSET(interpret, 112);
KNOWN_OFFSET(call_helper, 120);
KNOWN_OFFSET(registers, 128);
KNOWN_OFFSET(pc, 216);
KNOWN_OFFSET(may_gotos_left, 32);
KNOWN_OFFSET(needs_cleanup, 224);
KNOWN_OFFSET(step_budget, 232);
KNOWN_OFFSET(batch, 240);
KNOWN_OFFSET(batch.context, 272);

uint64_t graft_vm_enter(struct bpf_run *run, uint64_t code, const uint64_t arguments[5],
                        uint64_t frame);
packet_entry graft_vm_enter_with_packet;
void graft_vm_interpreter_trampoline(void);
void graft_vm_helper_trampoline(void);

static void prepare(struct bpf_run *run) {
  run->emitter[INTERPRETER_TRAMPOLINE] = (uintptr_t)graft_vm_interpreter_trampoline;
  run->emitter[HELPER_TRAMPOLINE] = (uintptr_t)graft_vm_helper_trampoline;
}

const struct bpf_emitter x86_64_bpf_emitter = {
    .translate = translate,
    .write = buffer_assemble,
    .prepare = prepare,
    .enter = graft_vm_enter,
    .enter_with_packet = graft_vm_enter_with_packet,
    .corrects_out_of_line = true,
};
