#include "support/random_bpf.h"

#include <string.h>

#define PICK(...) pick((const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / 8)

/* clang-format off */
enum opcode_part {
  LDX = 1, ST, STX, ALU32, JMP, JMP32, ALU64, REG = 8, DW = 0x18, MEM = 0x60, SIGNED = 0x80,
  ATOMIC = 0xc0, ADD = 0, MUL = 0x20, DIV = 0x30, OR = 0x40, AND = 0x50, LSH = 0x60, RSH = 0x70,
  NEG = 0x80, MOD = 0x90, MOV = 0xb0, ARSH = 0xc0, END = 0xd0, LDDW = 0x18, GOTO = 0x05,
  GOTOX = 0x0d, CALL = 0x85, CALLX = 0x8d, EXIT = 0x95, MAY_GOTO = 0xe5, JGT = 0x20, JLT = 0xa0,
};
/* clang-format on */

static struct random_program program;
static uint64_t seed;

static uint64_t random64(void) {
  uint64_t mixed = seed += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return mixed ^ mixed >> 31;
}

static int below(int limit) {
  return (int)(random64() % (unsigned)limit);
}

static int64_t pick(const int64_t *choices, size_t count) {
  return choices[random64() % count];
}

static int64_t number(void) {
  return PICK(0, 1, -1, 2, 3, 5, 7, 9, 31, 32, 63, 64, 255, 65535, INT32_MAX, INT32_MIN, INT64_MIN,
              UINT32_MAX, below(300) - 150, 1 << below(31), (int32_t)random64(),
              (int64_t)random64(), (int64_t)random64(), (int64_t)(random64() >> below(64)));
}

static int any_register(void) {
  return below(10);
}

static int usually(int value, int otherwise) {
  return below(12) ? value : otherwise;
}

static void emit(int opcode, int dst, int src, int offset, int64_t imm) {
  assert_true(program.count < MOST_INSTRUCTIONS);
  program.code[program.count++] = (struct instruction){opcode, dst | src << 4, offset, imm};
}

static void emit_constant(int dst, int64_t value) {
  emit(LDDW, dst, 0, 0, value);
  emit(0, 0, 0, 0, value >> 32);
}

static void emit_address(int dst, graft_symbol target, int addend) {
  assert_true(program.edge_count < MOST_EDGES);
  program.edges[program.edge_count++] =
      (graft_edge){GRAFT_BPF_LOAD64, target, (uint64_t)program.count * 8, addend};
  emit_constant(dst, 0);
}

static void emit_binary(int opcode, int dst, int offset) {
  if (below(2))
    emit(opcode | REG, dst, below(11), offset, 0);
  else
    emit(opcode, dst, 0, offset, number());
}

static void emit_alu(int class, int dst) {
  int operation = below(14) << 4;
  if (operation == END)
    emit(END | PICK(ALU32, ALU32 | REG, ALU64), dst, 0, 0, 16 << below(3));
  else if (operation == NEG)
    emit(class | NEG, dst, 0, 0, 0);
  else if (operation == MOV && below(2))
    emit(class | MOV | REG, dst, any_register(), 8 << below(class == ALU64 ? 3 : 2), 0);
  else
    emit_binary(class | operation, dst, (operation == DIV || operation == MOD) && below(2));
}

static void emit_rotation(int class, int a, int b) {
  int bits = class == ALU64 ? 64 : 32, count = below(bits + 1), left = below(2);
  int first = below(2) ? a : b, second = a + b - first, result = below(2) ? a : b;
  emit(class | MOV | REG, a, b, 0, 0);
  emit(class | (left ? LSH : RSH), first, 0, 0, count);
  emit(class | usually(left ? RSH : LSH, ARSH), usually(second, first), 0, 0,
       usually(bits - count, count));
  emit(usually(class, ALU64) | OR | REG, result, a + b - result, 0, 0);
  if (below(2))
    emit(ALU64 | MOV, a + b - result, 0, 0, number());
}

static void emit_idiom(int class, int dst) {
  switch (below(5)) {
  case 0:
    emit_rotation(class, dst, any_register());
    return;
  case 1:
    emit(class | MOV | REG, dst, below(11), 0, 0);
    emit_binary(usually(class, ALU64) | PICK(ADD, MUL, AND), usually(dst, 0), 0);
    return;
  case 2:
    emit(class | LSH, dst, 0, 0, 32);
    emit(class | PICK(RSH, ARSH), dst, 0, 0, usually(32, 31));
    return;
  case 3:
    emit(class | (below(2) ? LSH : MUL), dst, 0, 0, below(2) ? below(5) : below(10));
    emit_binary(class | ADD, dst, 0);
    return;
  default:
    emit_constant(dst, number());
    emit_binary(class | ADD, dst, 0);
  }
}

static void emit_access(int base, int offset, bool may_write) {
  int size = below(4) << 3, other = usually((base + 1 + below(9)) % 10, any_register());
  switch (may_write ? below(5) : 0) {
  case 0:
  case 1:
    emit(LDX | size | (size != DW && below(2) ? SIGNED : MEM), other, base, offset, 0);
    return;
  case 2:
    emit(ST | MEM | size, base, 0, offset, number());
    return;
  case 3:
    emit(STX | MEM | size, base, other, offset, 0);
    return;
  default:
    offset &= below(40) ? ~7 : ~0;
    if (below(8))
      emit(STX | ATOMIC | (size & 8 ? DW : 0), base, other, offset,
           PICK(0, 1, 0x40, 0x41, 0x50, 0x51, 0xa0, 0xa1, 0xe1, 0xf1));
    else if (below(2))
      emit(STX | ATOMIC | size, other, base, offset, 0x100);
    else
      emit(STX | ATOMIC | size, base, other, offset, 0x110);
  }
}

/* Now and then they pass an end of what the program may use. */
static void emit_accesses(int base) {
  int region = below(5), low = 0, size = LOOP_SLOT - 8;
  if (region <= 1) {
    emit_address(base, region ? GLOBALS : CONSTANTS, 0);
  } else if (region == 2) {
    emit_address(base, GLOBALS, 0);
    emit(LDX | MEM | DW, base, base, INPUT_SLOT, 0);
    size = INPUT_BYTES - 7;
  } else {
    low = -512;
    base = region == 3 ? 10 : base;
    if (region == 4)
      emit(ALU64 | MOV | REG, base, 10, 0, 0);
  }
  for (int i = below(4); i >= 0; i--) {
    if (base != 10 && !below(4)) {
      int step = below(32) * 8 - 128;
      emit(ALU64 | ADD, base, 0, 0, step);
      low -= step;
    }
    int stray = (int)PICK(size + below(16), size + below(200), -below(300), (int16_t)number());
    emit_access(base, low + (below(40) ? below(size) : stray), region || !below(30));
  }
}

/* Its target is chosen once the function is complete. */
static void emit_jump(void) {
  int opcode = (int)PICK(1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13) << 4 | (int)PICK(JMP, JMP32);
  if (!below(8)) {
    emit((int)PICK(GOTO, MAY_GOTO), 0, 0, INT16_MAX, 0);
  } else if (!below(program.function == FUNCTIONS - 1 ? 40 : 4)) {
    emit_binary(opcode, below(11), 1);
    emit(EXIT, 0, 0, 0, 0);
  } else if (below(2)) {
    emit_binary(opcode, below(11), INT16_MAX);
  } else {
    emit_binary(opcode, below(11), 1);
    if (below(3))
      emit_binary(PICK(ALU32, ALU64) | MOV, any_register(), 0);
    else
      emit(GOTO, 0, 0, INT16_MAX, 0);
  }
}

static void emit_loop(int counter, int base) {
  emit_address(base, GLOBALS, 0);
  emit(LDX | MEM | DW, counter, base, LOOP_SLOT, 0);
  emit(ALU64 | ADD, counter, 0, 0, 1);
  emit(STX | MEM | DW, base, counter, LOOP_SLOT, 0);
  if (below(2)) {
    emit(JMP | JLT, counter, 0, INT16_MIN, 6);
  } else {
    emit(JMP | JGT, counter, 0, INT16_MAX, 5);
    emit(GOTO, 0, 0, INT16_MIN, 0);
  }
}

static void emit_indexed_load(int dst, int index) {
  emit(ALU64 | MOV, index, 0, 0, below(4) ? below(256) - 64 : PICK(-below(1200), number()));
  emit_address(dst, PICK(GLOBALS, CONSTANTS), 64);
  emit(ALU64 | ADD | REG, dst, usually(index, dst), 0, 0);
  emit(LDX | below(3) << 3 | PICK(MEM, SIGNED), usually(dst, index), dst, below(64), 0);
}

/* Returns the table, for the caller to fill. */
static int *emit_table_jump(int index, int entry, int target) {
  int *labels = program.labels[program.table_count];
  emit(ALU64 | LSH, index, 0, 0, 3);
  emit_address(entry, FIRST_TABLE + program.table_count++, 0);
  emit(ALU64 | ADD | REG, entry, index, 0, 0);
  emit(LDX | MEM | DW, target, entry, 0, 0);
  if (!below(8))
    emit(ALU64 | ADD, target, 0, 0, PICK(0, 0, 8, 16, 24, 4));
  emit(GOTOX, target, 0, 0, 0);
  return labels;
}

static void emit_dispatch(int index, int entry) {
  int target = (int)PICK(index, entry, any_register());
  emit(ALU64 | AND, index, 0, 0, below(30) ? TABLE_ENTRIES - 1 : 7);
  int *labels = emit_table_jump(index, entry, target);
  bool overwrites = below(2);
  for (int i = 0; i < TABLE_ENTRIES; i++) {
    labels[i] = below(30) ? program.count : program.count - MOST_INSTRUCTIONS;
    for (int j = 0; j < 3 && overwrites; j++)
      emit(ALU64 | MOV, (int[]){index, entry, target}[j], 0, 0, number());
    emit_alu(ALU64, any_register());
  }
}

static void emit_call(int reg) {
  int callee = program.function ? program.starts[below(program.function)] : -1;
  if (callee < 0 || !below(3)) {
    emit(ALU64 | MOV, reg, 0, 0, MIXING_HELPER);
    if (below(2))
      emit(CALL, 0, 0, 0, MIXING_HELPER);
    else
      emit(CALLX, reg, 0, 0, 0);
  } else if (below(2)) {
    emit(CALL, 0, 1, 0, callee - program.count - 1);
  } else {
    emit_address(reg, CODE, callee * 8 + (below(20) ? 0 : 8));
    emit(CALLX, reg, 0, 0, 0);
  }
}

/* A step of a machine, whose cursor is near the end of the input or the start of the globals. */
static void emit_machine_step(int cursor, int spare) {
  int chosen = (int)PICK(cursor, spare);
  switch (below(8)) {
  case 0:
    emit(ALU64 | ADD, cursor, 0, 0, below(16) - 6);
    return;
  case 1:
    emit(JMP | JGT, (cursor + 1) % 10, 0, 1, below(12));
    emit(ALU64 | MOV | REG, chosen, PICK(10, cursor, spare), 0, 0);
    if (!below(3))
      emit(LDX | MEM | DW, spare, chosen, -8, 0);
    return;
  case 2:
    if (!below(3))
      emit_call(spare);
    return;
  default:
    if (below(3))
      emit(LDX | MEM | below(4) << 3, spare, cursor, below(32) - 24, 0);
    else
      emit(STX | MEM | below(4) << 3, cursor, spare, below(32) - 24, 0);
  }
}

/* A switch in a loop, as in an interpreter. Its cases end at the joins before it, or run on. */
static void emit_machine(int cursor) {
  int counter = (cursor + 1) % 10, index = (cursor + 2) % 10, spare = (cursor + 3) % 10;
  emit_address(cursor, GLOBALS, 64);
  if (below(2)) {
    emit(LDX | MEM | DW, cursor, cursor, INPUT_SLOT - 64, 0);
    emit(ALU64 | ADD, cursor, 0, 0, INPUT_BYTES - 16 - below(24));
  }
  emit(ALU64 | MOV, counter, 0, 0, 0);
  emit(ALU64 | MOV | REG, spare, usually(cursor, spare), 0, 0);
  int joins[4];
  for (int i = 0; i < 4; i++) {
    joins[i] = program.count;
    if (i < 3 && below(2))
      emit_machine_step(cursor, spare);
  }
  emit(ALU64 | ADD, counter, 0, 0, 1);
  emit(JMP | JGT, counter, 0, INT16_MAX, 12);
  emit(PICK(ALU32, ALU64) | MOV | REG, index, counter, 0, 0);
  emit(ALU64 | AND, index, 0, 0, below(4) ? TABLE_ENTRIES - 1 : 7);
  if (below(2))
    emit(PICK(ALU32, ALU64) | OR, index, 0, 0, below(8) ? 0 : INT32_MIN);
  if (!below(8))
    emit(ALU64 | LSH, index, 0, 0, 32);
  if (below(4))
    emit(PICK(JMP, JMP32) | usually(JGT, JLT), usually(index, spare), 0, INT16_MAX,
         TABLE_ENTRIES - !!below(4));
  if (!below(4))
    emit(ALU32 | MOV | REG, index, usually(index, counter), 0, 0);
  int *labels = emit_table_jump(index, (cursor + 4) % 10, index);
  for (int i = 0; i < TABLE_ENTRIES; i++) {
    labels[i] = program.count;
    for (int steps = below(3); steps >= 0; steps--)
      emit_machine_step(cursor, spare);
    int inside = program.count;
    if (below(2))
      emit_machine_step(cursor, spare);
    if (below(5)) {
      emit(GOTO, 0, 0, joins[below(4)] - program.count - 1, 0);
      joins[below(4)] = below(2) ? inside : joins[3];
    }
  }
}

static void emit_fragment(void) {
  int class = (int)PICK(ALU32, ALU64), reg = any_register(), other = (reg + 1 + below(9)) % 10;
  int kind = below(44);
  bool has_table = program.table_count < TABLES;
  if (kind < 14)
    emit_alu(class, reg);
  else if (kind < 23)
    emit_idiom(class, reg);
  else if (kind < 29)
    emit_accesses(reg);
  else if (kind < 35)
    emit_jump();
  else if (kind < 36)
    emit_loop(reg, other);
  else if (kind < 38)
    emit_indexed_load(reg, other);
  else if (kind < 40 && has_table)
    emit_dispatch(reg, other);
  else if (kind < 42 && has_table)
    emit_machine(reg);
  else
    emit_call(reg);
}

/* Most jumps lead to the start of a fragment, and some into one. */
static void aim_jumps(const int *fragments, int count) {
  for (int i = 0; i < count; i++) {
    for (int pc = fragments[i]; pc < fragments[i + 1]; pc++) {
      struct instruction *in = &program.code[pc];
      int class = in->opcode & 7, last = fragments[count];
      if ((class != JMP && class != JMP32) || (in->offset != INT16_MAX && in->offset != INT16_MIN))
        continue;
      int ahead = i + 1 + below(usually(3, count));
      int target = fragments[in->offset < 0 ? below(i + 1) : ahead < count ? ahead : count];
      target += target < last && !below(6);
      in->offset = (int16_t)(target + (program.code[target].opcode == 0) - pc - 1);
    }
  }
}

/* The last function is the program. It shows every register in its result. */
static void emit_function(void) {
  bool is_main = program.function == FUNCTIONS - 1;
  if (is_main) {
    emit_address(0, GLOBALS, 0);
    emit(STX | MEM | DW, 0, 1, INPUT_SLOT, 0);
    for (int reg = 0; reg < 10; reg++)
      emit_constant(reg, number());
  }
  int fragments[41], count = 1 + below(is_main ? 40 : 8);
  for (int i = 0; i < count; i++) {
    fragments[i] = program.count;
    emit_fragment();
  }
  fragments[count] = program.count;
  for (int reg = 1; reg < 10 && is_main; reg++) {
    emit(ALU64 | MUL, 0, 0, 0, 1000003);
    emit(ALU64 | ADD | REG, 0, reg, 0, 0);
  }
  emit(EXIT, 0, 0, 0, 0);
  aim_jumps(fragments, count);
}

const struct random_program *make_random_program(uint64_t index) {
  seed = index << 32;
  memset(&program, 0, sizeof program);
  for (; program.function < FUNCTIONS; program.starts[++program.function] = program.count)
    emit_function();
  return &program;
}
