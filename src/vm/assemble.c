/* From a draft to real code.
 *
 * The draft gives each joint the most room that it could need. No distance can grow after that, so
 * a jump is short wherever that generous distance allows. */
#include "vm/compile.h"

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
  return joint->kind != JOINT_TABLE && start + joint->lead + joint->size >= FETCH_BYTES
             ? FETCH_BYTES - start
             : 0;
}

/* By then, leaders before the joint have their real offsets, and the rest their generous ones. */
static bool can_be_short(const struct vm *vm, const struct joint *joint, uint32_t offset,
                         uint32_t generous_end) {
  uint32_t target = vm->native_offsets[joint->target];
  if (target <= offset)
    return offset + joint->lead + 2 * SHORT_JUMP_BYTES - target <= -INT8_MIN;
  return target - generous_end <= INT8_MAX;
}

void draft_lay_out(struct draft *draft, const struct vm *vm) {

  uint32_t added = FIRST_OFFSET, generous = FIRST_OFFSET;
  VECTOR_FOR_EACH (joint, &draft->joints) {
    uint32_t offset = joint->draft_offset + added;
    generous += joint->padding + joint->size;
    if (joint->kind == JOINT_LEADER) {
      joint->padding &= -offset;
      vm->native_offsets[joint->target] = offset + joint->padding;
    } else {
      if (joint->kind == JOINT_JUMP &&
          can_be_short(vm, joint, offset, joint->draft_offset + generous))
        joint->size = SHORT_JUMP_BYTES;
      joint->padding = jump_padding(joint, offset);
    }
    added += joint->padding + joint->size;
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
  for (size_t done = DRAFT_SLACK; done < size; done += DRAFT_SLACK)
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

static inline uint8_t *emit_joint(uint8_t *at, const struct joint *joint, const uint8_t *target) {
  enum {
    LONG_BRANCH = 0x800f
  };
  int32_t distance = (int32_t)(target - (at + joint->size));
  if (joint->size == SHORT_JUMP_BYTES)
    return x86_short_jump(at, joint->condition, distance);
  if (joint->condition != ALWAYS)
    at = x86_immediate(at, LONG_BRANCH | joint->condition << 8, 2);
  else if (joint->kind != JOINT_TABLE)
    at = x86_byte(at, joint->kind == JOINT_CALL ? BYTE_CALL : BYTE_JUMP);
  return x86_immediate(at, distance, 4);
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
  VECTOR_FOR_EACH (next, &draft->joints) {
    struct joint joint = *next;
    if (!joint.size && !joint.padding)
      continue;
    at = copy_bytes(at, copied, bytes + joint.draft_offset - copied);
    copied = bytes + joint.draft_offset;
    if (joint.padding) {
      at = emit_padding(at - joint.lead, joint.padding);
      at = copy_bytes(at, copied - joint.lead, joint.lead);
    }
    if (joint.kind == JOINT_BAIL) {
      at = emit_joint(at, &joint, stub);
      stub = emit_stub(stub, joint.target);
    } else if (joint.kind == JOINT_TABLE) {
      at = emit_joint(at, &joint, memory + draft->tables[joint.target].offset);
    } else if (joint.kind != JOINT_LEADER) {
      at = emit_joint(at, &joint, memory + offsets[joint.target]);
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
