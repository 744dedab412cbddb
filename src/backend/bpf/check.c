/* The load-time check. It proves nothing about values, since the engines check those as they run:
 * only that every instruction is well formed and that every direct jump leads to one. */
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/load.h"

#include <inttypes.h>

/* An opcode's shape has the bits of the fields that it uses, since the rest must be zero. In place
 * of the opcode itself it has these. */
enum shape_flag {
  PLAIN = 1 << 0, /* there is no more to check */
  SPECIAL = 1 << 1,
  WRITES = 1 << 2, /* to dst */
  ACCESS = 1 << 3,
  JUMPS = 1 << 4,    /* by its offset */
  CONSTANT = 1 << 5, /* a lddw */
  SHAPE_FLAGS = 0xff,
};

/* clang-format off */
#define USES_DST    UINT64_C(0x0000000000000f00)
#define USES_SRC    UINT64_C(0x000000000000f000)
#define USES_OFFSET UINT64_C(0x00000000ffff0000)
#define USES_IMM    UINT64_C(0xffffffff00000000)

#define ALU (PLAIN | USES_DST | WRITES)
#define SWAP (SPECIAL | USES_DST | USES_IMM | WRITES)
#define BRANCH (JUMPS | USES_DST | USES_OFFSET)
#define MEMORY (USES_DST | USES_OFFSET | ACCESS)
#define LOAD (PLAIN | MEMORY | USES_SRC | WRITES)

#define SOURCES(opcode, shape) \
  [opcode] = (shape) | USES_IMM, [(opcode) | SOURCE_REGISTER] = (shape) | USES_SRC
#define ALU_ROW(operation, shape) \
  SOURCES(CLASS_ALU32 | (operation), shape), SOURCES(CLASS_ALU64 | (operation), shape)
#define JUMP_ROW(operation) \
  SOURCES(CLASS_JMP | (operation), BRANCH), SOURCES(CLASS_JMP32 | (operation), BRANCH)
#define NARROW_SIZES(opcode, shape) \
  [(opcode) | SIZE_8] = (shape), [(opcode) | SIZE_16] = (shape), [(opcode) | SIZE_32] = (shape)
#define SIZES(opcode, shape) NARROW_SIZES(opcode, shape), [(opcode) | SIZE_64] = (shape)

static const uint64_t shapes[256] = {
    ALU_ROW(ALU_ADD, ALU), ALU_ROW(ALU_SUB, ALU), ALU_ROW(ALU_MUL, ALU),
    ALU_ROW(ALU_OR, ALU), ALU_ROW(ALU_AND, ALU), ALU_ROW(ALU_XOR, ALU),
    ALU_ROW(ALU_LSH, ALU), ALU_ROW(ALU_RSH, ALU), ALU_ROW(ALU_ARSH, ALU),
    ALU_ROW(ALU_DIV, ALU), ALU_ROW(ALU_MOD, ALU),
    [CLASS_ALU32 | ALU_MOV] = ALU | USES_IMM,
    [CLASS_ALU64 | ALU_MOV] = ALU | USES_IMM,
    [CLASS_ALU32 | ALU_MOV | SOURCE_REGISTER] = ALU | USES_SRC,
    [CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER] = ALU | USES_SRC,
    [CLASS_ALU32 | ALU_NEG] = ALU,
    [CLASS_ALU64 | ALU_NEG] = ALU,
    [CLASS_ALU32 | ALU_END] = SWAP,
    [CLASS_ALU32 | ALU_END | SOURCE_REGISTER] = SWAP,
    [CLASS_ALU64 | ALU_END] = SWAP,

    JUMP_ROW(JUMP_EQ), JUMP_ROW(JUMP_NE), JUMP_ROW(JUMP_SET),
    JUMP_ROW(JUMP_GT), JUMP_ROW(JUMP_GE), JUMP_ROW(JUMP_LT), JUMP_ROW(JUMP_LE),
    JUMP_ROW(JUMP_SGT), JUMP_ROW(JUMP_SGE), JUMP_ROW(JUMP_SLT), JUMP_ROW(JUMP_SLE),
    [OP_GOTO] = USES_OFFSET | JUMPS,
    [OP_MAY_GOTO] = USES_OFFSET | JUMPS,
    [OP_GOTOL] = USES_IMM | SPECIAL,
    [OP_GOTOX] = USES_DST | USES_IMM | SPECIAL,
    [OP_CALL] = USES_SRC | USES_IMM | SPECIAL,
    [OP_CALLX] = USES_DST | SPECIAL,
    [OP_EXIT] = SPECIAL,

    [OP_LDDW] = USES_DST | USES_SRC | USES_IMM | WRITES | CONSTANT,
    NARROW_SIZES(CLASS_LD | MODE_PACKET, PLAIN | USES_IMM),
    NARROW_SIZES(CLASS_LD | MODE_PACKET_INDEXED, PLAIN | USES_IMM | USES_SRC),
    SIZES(CLASS_LDX | MODE_MEMORY, LOAD),
    NARROW_SIZES(CLASS_LDX | MODE_SIGNED, LOAD),
    SIZES(CLASS_ST | MODE_MEMORY, PLAIN | MEMORY | USES_IMM),
    SIZES(CLASS_STX | MODE_MEMORY, PLAIN | MEMORY | USES_SRC),
    SIZES(CLASS_STX | MODE_ATOMIC, SPECIAL | MEMORY | USES_SRC | USES_IMM),
};

/* By the byte that holds both registers: a bit for dst, or zero if either is r10 or above. */
#define SRC(n) [(n) << 4] = 1, 2, 4, 8, 16, 32, 64, 128, 256, 512
static const uint16_t usual_destinations[256] = {
    SRC(0), SRC(1), SRC(2), SRC(3), SRC(4), SRC(5), SRC(6), SRC(7), SRC(8), SRC(9),
};
/* clang-format on */

enum {
  ALL_REGISTERS = (1 << FRAME_POINTER) - 1,
  SHALLOW_CALL_DEPTH = 8,
};

struct call {
  uint32_t caller, callee; /* the first instruction of each function */
};

struct checker {
  struct vm *vm;
  graft_error **error;
  graft_bpf_program *function;
  uint32_t pc;
  int32_t lowest_offset; /* from r10 */
  struct arena *scratch;
  VECTOR(struct call) calls;
  bool has_unknown_depth; /* `calls` does not show how deep the calls can go */
};

__attribute__((cold)) static bool reject(const struct checker *checker, const char *cause) {
  return vm_fail_at(checker->vm, checker->error, GRAFT_ERROR_MALFORMED, checker->pc,
                    "%s (opcode 0x%02x)", cause, checker->vm->code[checker->pc].opcode);
}

/* The function can go on in code that is not its own: by a jump, a tail call, callx or a callback.
 */
static void mark_open(struct checker *checker) {
  checker->function->code.clobbers = ALL_REGISTERS;
  checker->has_unknown_depth = true;
}

static bool refuse_kernel_object(const struct checker *checker, const char *what) {
  vm_fail_at(checker->vm, checker->error, GRAFT_ERROR_UNSUPPORTED, checker->pc,
             "it names %s, which only a kernel has", what);
  return error_hint(checker->error, "link the object as the compiler wrote it, with relocations");
}

static bool refuse_arena_cast(const struct checker *checker) {
  return vm_fail_at(
      checker->vm, checker->error, GRAFT_ERROR_UNSUPPORTED, checker->pc,
      "addr_space_cast converts a pointer into an arena, and arenas are not supported");
}

/* Whether the fields that the opcode uses are all that is set. */
static inline bool has_clean_fields(const struct instruction *in, uint64_t shape) {
  return (load64(in) & ~shape) <= SHAPE_FLAGS;
}

/* An offset makes a division signed, or a move extend a sign. */
static bool is_alu_variant(const struct instruction *in) {
  struct instruction plain = *in;
  plain.offset = 0;
  if ((class_of(in) != CLASS_ALU32 && class_of(in) != CLASS_ALU64) ||
      !has_clean_fields(&plain, shapes[in->opcode]))
    return false;
  if (operation_of(in) == ALU_MOV && (in->opcode & SOURCE_REGISTER))
    return in->offset == 8 || in->offset == 16 || (in->offset == 32 && class_of(in) == CLASS_ALU64);
  return (operation_of(in) == ALU_DIV || operation_of(in) == ALU_MOD) && in->offset == 1;
}

static bool check_atomic(struct checker *checker, const struct instruction *in) {
  if (in->imm == ATOMIC_LOAD)
    return in->dst != FRAME_POINTER || reject(checker, "r10 is read-only");
  if (in->imm == ATOMIC_STORE)
    return true;
  int32_t operation = in->imm & ~ATOMIC_FETCH;
  if (access_bytes(in) < 4 ||
      (operation != ALU_ADD && operation != ALU_OR && operation != ALU_AND &&
       operation != ALU_XOR && in->imm != ATOMIC_XCHG && in->imm != ATOMIC_CMPXCHG))
    return reject(checker, "no such atomic operation");
  if (!(in->imm & ATOMIC_FETCH) || in->imm == ATOMIC_CMPXCHG)
    return true;
  checker->function->code.clobbers |= 1 << in->src;
  return in->src != FRAME_POINTER || reject(checker, "r10 is read-only");
}

/* Turns the forms that name something into the plain one. */
__attribute__((cold)) static bool resolve_lddw(const struct checker *checker,
                                               struct instruction *in) {
  const struct vm *vm = checker->vm;
  if (in->src > LDDW_VALUE_BY_INDEX || (in[1].imm && in->src != 2 && in->src != 6))
    return reject(checker, "a reserved field is not zero");
  if (in->src < LDDW_CODE_ADDRESS)
    return refuse_kernel_object(checker, "a file descriptor or a variable's id");

  uint64_t value = code_address((uint64_t)checker->pc + 1 + (int64_t)in->imm);
  if (in->src != LDDW_CODE_ADDRESS) {
    if ((uint32_t)in->imm >= vm->maps.count)
      return reject(checker, "no map has that index");
    const graft_bpf_map *map = vm->maps.items[in->imm];
    value = in->src == LDDW_MAP_BY_INDEX ? map->handle : map->values + (int64_t)in[1].imm;
  }
  in->src = 0;
  in[0].imm = (int32_t)value;
  in[1].imm = (int32_t)(value >> 32);
  return true;
}

static bool check_lddw(struct checker *checker) {
  struct instruction *in = &checker->vm->code[checker->pc];
  if (checker->pc + 1 == checker->function->code.end || load32(in + 1) != 0)
    return reject(checker, "a lddw lacks its second half");
  if (in->src && !resolve_lddw(checker, in))
    return false;
  checker->vm->marks[checker->pc + 1] |= MARK_INSIDE;
  return true;
}

/* Only a lddw's second half and padding have opcode zero. */
static inline bool check_target(const struct checker *checker, int64_t target, bool is_call) {
  const struct vm *vm = checker->vm;
  if (target < 0 || target >= vm->count)
    return reject(checker,
                  is_call ? "it calls outside the program" : "it jumps out of the program");
  if (vm->code[target].opcode == 0)
    return reject(checker, target > 0 && vm->code[target - 1].opcode == OP_LDDW
                               ? "it jumps into the middle of a lddw"
                               : "it jumps out of the program");
  vm->marks[target] |= MARK_LEADER;
  if (is_call || target <= checker->pc)
    vm->marks[target] |= is_call ? MARK_STEP_CHECK : MARK_LOOP;
  return true;
}

static inline bool check_jump(struct checker *checker, int64_t distance) {
  int64_t target = checker->pc + distance;
  if (checker->vm->code[checker->pc].opcode == OP_GOTO)
    checker->vm->marks[checker->pc + 1] |= MARK_LEADER;
  if (!function_holds(&checker->function->code, target))
    mark_open(checker);
  return check_target(checker, target, false);
}

static bool bind_helper(struct checker *checker, struct instruction *in, uint64_t number) {
  uint32_t index = vm_bind_helper(checker->vm, checker->pc, number, checker->error);
  if (index == GRAFT_NONE)
    return false;
  in->src = CALL_HELPER;
  in->imm = (int32_t)index;
  if (checker->vm->helpers.items[index].function == helper_tail_call) {
    in->offset = HELPER_JUMPS;
    checker->vm->marks[checker->pc + 1] |= MARK_LEADER;
  }
  if (in->offset == HELPER_JUMPS || helper_calls_back(number))
    mark_open(checker);
  return true;
}

static bool check_call(struct checker *checker) {
  struct instruction *in = &checker->vm->code[checker->pc];
  if (in->src == CALL_HELPER)
    return bind_helper(checker, in, (uint32_t)in->imm);
  if (in->src == CALL_KERNEL_ID)
    return refuse_kernel_object(checker, "a function by its BTF id");
  if (in->src != CALL_LOCAL)
    return reject(checker, "a reserved field is not zero");

  int64_t target = checker->pc + distance_of(in);
  uint64_t number = EXTERN_NUMBER | code_address(target);
  if (target < 0 && vm_find_helper(checker->vm, number) != GRAFT_NONE)
    return bind_helper(checker, in, number);
  checker->vm->marks[checker->pc] |= MARK_LEADER;
  checker->vm->marks[checker->pc + 1] |= MARK_LEADER;
  if (!check_target(checker, target, true))
    return false;
  /* Depths are counted between the starts of functions, and assembly may call a label. */
  checker->has_unknown_depth |= !(checker->vm->marks[target] & MARK_FUNCTION);
  return VECTOR_PUSH(checker->scratch, &checker->calls,
                     (struct call){checker->function->code.start, (uint32_t)target});
}

static bool check_control(struct checker *checker, const struct instruction *in) {
  struct vm *vm = checker->vm;
  uint8_t *marks = &vm->marks[checker->pc];
  switch (in->opcode) {
  case OP_CALL:
    return check_call(checker);
  case OP_CALLX:
    mark_open(checker);
    /* fallthrough */
  case OP_EXIT:
    marks[0] |= MARK_LEADER;
    marks[1] |= MARK_LEADER;
    return true;
  case OP_GOTOX:
    marks[1] |= MARK_LEADER;
    return !in->imm || (marks[0] & MARK_INDEXED) || reject(checker, "a reserved field is not zero");
  default:
    break;
  }
  marks[1] |= MARK_LEADER;
  return check_jump(checker, distance_of(in));
}

__attribute__((noinline)) static bool check_special(struct checker *checker,
                                                    const struct instruction *in) {
  switch (class_of(in)) {
  case CLASS_STX:
    return check_atomic(checker, in);
  case CLASS_JMP:
  case CLASS_JMP32:
    return check_control(checker, in);
  default:
    return in->imm == 16 || in->imm == 32 || in->imm == 64 ||
           reject(checker, "a byte swap must be of 16, 32 or 64 bits");
  }
}

/* No instruction gives a frame's size. Code that was built for more than the usual stack shows it
 * by an access below r10, or by a copy of r10 that it then lowers. */
static void note_frame_use(struct checker *checker, const struct instruction *in, uint64_t shape) {
  int32_t offset = shape & ACCESS ? in->offset : 0;
  if (in->opcode == (CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER)) {
    const struct instruction *next = &checker->vm->code[checker->pc + 1];
    if (next->opcode == (CLASS_ALU64 | ALU_ADD) && next->dst == in->dst)
      offset = next->imm;
  } else if ((shape & WRITES ? in->src : in->dst) != FRAME_POINTER) {
    return;
  }
  if (offset < checker->lowest_offset && offset >= -MAX_FRAME_BYTES)
    checker->lowest_offset = offset;
}

static bool check_ending(struct checker *checker) {
  checker->pc = checker->function->code.end - 1;
  checker->vm->marks[checker->pc + 1] |= MARK_LEADER;
  uint8_t opcode = checker->vm->code[checker->pc].opcode;
  if (opcode == OP_EXIT || opcode == OP_GOTO || opcode == OP_GOTOL || opcode == OP_GOTOX)
    return true;
  /* A call may never return, and assembly may run on into the next function. */
  mark_open(checker);
  return opcode == OP_CALL || opcode == OP_CALLX ||
         (checker->vm->marks[checker->pc + 1] & MARK_FUNCTION) ||
         reject(checker, "the program can run off its end");
}

/* For an instruction with r10 or above, or with more fields set than its opcode always has. */
__attribute__((noinline)) static bool
check_odd_fields(struct checker *checker, const struct instruction *in, uint64_t shape) {
  if (!shape)
    return reject(checker, "there is no such instruction");
  if (in->opcode == (CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER) && in->offset == 1 &&
      (in->imm == 1 || in->imm == 1 << 16))
    return refuse_arena_cast(checker);
  if (!has_clean_fields(in, shape) && !is_alu_variant(in))
    return reject(checker, "a reserved field is not zero");
  if (in->dst > FRAME_POINTER || in->src > FRAME_POINTER)
    return reject(checker, "there is no such register");
  if (in->dst == FRAME_POINTER && (shape & WRITES))
    return reject(checker, "r10 is read-only");
  if (in->dst == FRAME_POINTER || in->src == FRAME_POINTER)
    note_frame_use(checker, in, shape);
  checker->function->code.clobbers |= 1U << in->dst;
  return true;
}

/* Returns how many places the instruction takes, or zero if it is bad. */
__attribute__((noinline)) static size_t check_instruction(struct checker *checker, size_t pc) {
  const struct instruction *in = &checker->vm->code[pc];
  uint64_t shape = shapes[in->opcode];
  bool is_usual = shape && usual_destinations[registers_of(in)] && has_clean_fields(in, shape);
  checker->pc = pc;
  if (!is_usual && !check_odd_fields(checker, in, shape))
    return 0;
  if (shape & JUMPS)
    return check_jump(checker, in->offset + 1);
  if (shape & CONSTANT)
    return check_lddw(checker) ? 2 : 0;
  return !(shape & SPECIAL) || check_special(checker, in);
}

/* Any register that stands in a dst field counts as clobbered. */
static inline bool has_usual_fields(const struct instruction *in, uint64_t shape,
                                    unsigned *clobbers) {
  unsigned destination = usual_destinations[registers_of(in)];
  *clobbers |= destination;
  return LIKELY(destination) && LIKELY(has_clean_fields(in, shape));
}

/* Passes over what most code is made of: plain instructions, constants, and jumps within the
 * function. Returns the place of the first other one. */
__attribute__((noinline)) static size_t check_usual(const struct checker *checker, size_t pc) {
  const struct instruction *code = checker->vm->code, *in = code + pc;
  const struct instruction *end = code + checker->function->code.end;
  size_t start = checker->function->code.start, count = checker->function->code.end - start;
  uint8_t *marks = checker->vm->marks;
  unsigned clobbers = 0;
  for (; in < end; in++) {
    uint64_t shape = shapes[in->opcode];
    if (!has_usual_fields(in, shape, &clobbers))
      break;
    if (LIKELY(shape & PLAIN))
      continue;
    if (shape & JUMPS) {
      size_t next = in + 1 - code, target = next + in->offset;
      if (target - start >= count || code[target].opcode == 0)
        break;
      marks[target] |= in->offset < 0 ? MARK_LEADER | MARK_LOOP : MARK_LEADER;
      if (in->opcode == OP_GOTO)
        marks[next] |= MARK_LEADER;
    } else if ((shape & CONSTANT) && !in->src && in + 1 < end && load32(in + 1) == 0) {
      marks[++in - code] |= MARK_INSIDE;
    } else {
      break;
    }
  }
  checker->function->code.clobbers |= clobbers;
  return in - code;
}

static bool check_function(struct checker *checker) {
  size_t pc = checker->function->code.start;
  while ((pc = check_usual(checker, pc)) < checker->function->code.end) {
    size_t places = check_instruction(checker, pc);
    if (!places)
      return false;
    pc += places;
  }
  return check_ending(checker);
}

/* Whether no chain of calls is longer than SHALLOW_CALL_DEPTH. Such a module gets a small stack,
 * which saves clearing a large one before the first run. `heights` must be zeros, one for each
 * instruction. At a function's first instruction, it gets the longest chain of calls from there. */
static bool calls_are_shallow(const struct checker *checker, uint8_t *heights) {
  for (bool has_grown = !checker->has_unknown_depth; has_grown;) {
    has_grown = false;
    VECTOR_FOR_EACH (call, &checker->calls) {
      if (heights[call->caller] > heights[call->callee])
        continue;
      heights[call->caller] = heights[call->callee] + 1;
      if (heights[call->caller] == SHALLOW_CALL_DEPTH)
        return false;
      has_grown = true;
    }
  }
  return !checker->has_unknown_depth;
}

bool vm_check(struct vm *vm, struct arena *scratch) {
  struct checker checker = {
      .vm = vm, .error = scratch->error, .scratch = scratch, .lowest_offset = -MIN_FRAME_BYTES};
  VECTOR_FOR_EACH (function, &vm->functions) {
    checker.function = function;
    if (function->code.start < function->code.end && !check_function(&checker))
      return false;
  }
  uint8_t *heights = arena_array(scratch, vm->count, 1, 0);
  if (!heights)
    return false;
  vm->frame_bytes = align_up(-checker.lowest_offset, 16);
  vm->stack_bytes = vm->frame_bytes *
                    (calls_are_shallow(&checker, heights) ? SHALLOW_CALL_DEPTH : MAX_CALL_DEPTH);
  return true;
}
