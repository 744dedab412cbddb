/* From a draft to real code.
 *
 * The draft gives each joint the most room that it could need. No distance can grow after that, so
 * a jump is short wherever that generous distance allows. */
#include "arch/x86_64/host/bpf/compile.h"

enum {
  FETCH_BYTES = 32,
  SHORT_JUMP_BYTES = 2,
  STUB_BYTES = 8,
  BREAKPOINT = 0xcc,
};

/* Intel's cores from Skylake to Comet Lake decode a 32-byte line afresh each time if a jump, with
 * the comparison fused to it, touches the line's end. Such a jump moves to the next line. */
static unsigned jump_padding(const struct joint *joint, uint32_t offset) {
  unsigned start = (offset - joint->lead) % FETCH_BYTES;
  return start + joint->lead + joint->size >= FETCH_BYTES && joint->kind != JOINT_TABLE
             ? FETCH_BYTES - start
             : 0;
}

/* By then, leaders before the joint have their real offsets, and the rest their generous ones. */
static bool can_be_short(const struct joint *joint, uint32_t offset, uint32_t target) {
  if (target <= offset)
    return offset + joint->lead + 2 * SHORT_JUMP_BYTES - target <= -INT8_MIN;
  return target - joint->generous_end <= INT8_MAX;
}

void draft_lay_out(struct draft *draft, const struct vm *vm) {
  uint32_t added = FIRST_OFFSET, *offsets = vm->native_offsets;
  struct joint *joint = draft->joints.items;
  for (const struct joint *end = joint + draft->joints.count; joint < end; joint++) {
    uint32_t offset = joint->draft_offset + added;
    if (joint->kind == JOINT_LEADER) {
      offsets[joint->target] = offset;
    } else if (joint->kind == JOINT_ALIGNED_LEADER) {
      added += joint->padding = -offset % LOOP_ALIGNMENT;
      joint->lead = 0;
      offsets[joint->target] = offset + joint->padding;
    } else {
      if (joint->kind == JOINT_JUMP && can_be_short(joint, offset, offsets[joint->target]))
        joint->size = SHORT_JUMP_BYTES;
      joint->padding = jump_padding(joint, offset);
      added += joint->padding + joint->size;
    }
  }

  draft->stubs_offset = align_up(draft->bytes.count + added + DRAFT_SLACK, STUB_BYTES);
  draft->size = draft->stubs_offset + draft->bail_count * STUB_BYTES;
  for (uint32_t i = 0; i < vm->address_tables.count; i++) {
    draft->tables[i].offset = draft->size;
    draft->size += draft->tables[i].function ? vm->address_tables.items[i].count * 8 : 0;
  }
  draft->size += DRAFT_SLACK;
}

/* These two may write DRAFT_SLACK bytes too many. */
static uint8_t *copy_bytes(uint8_t *at, const uint8_t *from, size_t size) {
  memcpy(at, from, DRAFT_SLACK);
  for (size_t done = DRAFT_SLACK; UNLIKELY(done < size); done += DRAFT_SLACK)
    memcpy(at + done, from + done, DRAFT_SLACK);
  return at + size;
}

static uint8_t *emit_padding(uint8_t *at, unsigned size) {
  static const uint64_t nops[] = {
      0, 0x90, 0x9066, 0x1f0f, 0x401f0f, 0x441f0f, 0x441f0f66, 0x801f0f, 0x841f0f,
  };
  for (; size > 8; size -= 8)
    at = x86_immediate(at, nops[8], 8);
  return x86_immediate(at, nops[size], size);
}

/* A table's distance has no opcode, and so overwrites it. */
static inline uint8_t *emit_long_joint(uint8_t *at, const struct joint *joint,
                                       const uint8_t *target) {
  uint8_t *end = x86_immediate(at, joint->opcode, joint->size);
  store32(end - 4, (uint32_t)(target - end));
  return end;
}

static inline uint8_t *emit_short_joint(uint8_t *at, const struct joint *joint,
                                        const uint8_t *target) {
  at = x86_immediate(at, x86_shortened(joint->opcode), SHORT_JUMP_BYTES);
  x86_aim(at, target);
  return at;
}

/* mov eax, pc; jmp [rbp + interpreter_gate] */
static uint8_t *emit_stub(uint8_t *at, uint32_t pc) {
  at = x86_immediate(x86_byte(at, BYTE_MOVE_IMM), pc, 4);
  return x86_immediate(at, 0x65ff | offsetof(graft_bpf_call, interpreter_gate) << 16, 3);
}

static void assemble_code(const struct draft *draft, const struct vm *vm, uint8_t *memory) {
  const uint8_t *bytes = draft->bytes.items, *copied = bytes;
  const uint32_t *offsets = vm->native_offsets;
  uint8_t *at = (uint8_t *)memset(memory, BREAKPOINT, FIRST_OFFSET) + FIRST_OFFSET;
  uint8_t *stub = memory + draft->stubs_offset;
  const struct joint *joint = draft->joints.items;
  for (const struct joint *end = joint + draft->joints.count; joint < end; joint++) {
    enum joint_kind kind = joint->kind;
    if (kind == JOINT_LEADER)
      continue;
    const uint8_t *next = bytes + joint->draft_offset;
    at = copy_bytes(at, copied, next - copied);
    copied = next;
    if (joint->padding) {
      at = emit_padding(at - joint->lead, joint->padding);
      at = copy_bytes(at, copied - joint->lead, joint->lead);
    }
    if (kind == JOINT_BAIL) {
      at = emit_long_joint(at, joint, stub);
      stub = emit_stub(stub, joint->target);
    } else if (kind == JOINT_JUMP || kind == JOINT_CALL) {
      const uint8_t *target = memory + offsets[joint->target];
      at = joint->size == SHORT_JUMP_BYTES ? emit_short_joint(at, joint, target)
                                           : emit_long_joint(at, joint, target);
    } else if (kind == JOINT_TABLE) {
      at = emit_long_joint(at, joint, memory + draft->tables[joint->target].offset);
    }
  }
  copy_bytes(at, copied, bytes + draft->bytes.count - copied);
}

void draft_assemble(const struct draft *draft, const struct vm *vm, uint8_t *memory) {
  assemble_code(draft, vm, memory);
  uint8_t *at = memory + draft->stubs_offset + (size_t)draft->bail_count * STUB_BYTES;
  for (uint32_t i = 0; i < vm->address_tables.count; i++) {
    const struct address_table *table = &vm->address_tables.items[i];
    const struct table_copy *copy = &draft->tables[i];
    for (uint32_t entry = 0; copy->function && entry < table->count; entry++) {
      uint64_t target = table_target(vm, table, entry);
      uint32_t offset = function_holds(copy->function, target)
                            ? vm->native_offsets[target]
                            : draft->stubs_offset + copy->stub * STUB_BYTES;
      at = x86_immediate(at, vm->native + offset, 8);
    }
  }
  memset(at, BREAKPOINT, DRAFT_SLACK);
}
