/* From a code buffer to real code.
 *
 * The pass assumed that each fixup takes the most room that it could need. No distance can grow
 * after that, so a jump is short wherever its worst-case distance allows. */
#include "arch/x86_64/host/bpf/compile.h"
#include "arch/x86_64/host/bpf/erratum.h"

#include <cpuid.h>

enum {
  FETCH_BYTES = 32,
  SHORT_JUMP_BYTES = 2,
  STUB_BYTES = 8,
  BREAKPOINT = 0xcc,
};

_Atomic enum erratum x86_jump_erratum;

static bool has_jump_erratum(void) {
  static const uint8_t models[] = {0x4e, 0x5e, 0x55, 0x8e, 0x9e, 0xa5, 0xa6}; /* of family 6 */
  if (x86_jump_erratum == ERRATUM_UNKNOWN) {
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    int model = (int)((eax >> 4 & 0x0f) | (eax >> 12 & 0xf0));
    bool is_present = (eax >> 8 & 0x0f) == 6 && memchr(models, model, sizeof models);
    x86_jump_erratum = is_present ? ERRATUM_PRESENT : ERRATUM_ABSENT;
  }
  return x86_jump_erratum == ERRATUM_PRESENT;
}

static unsigned jump_padding(const struct fixup *fixup, uint32_t offset) {
  unsigned start = (offset - fixup->fused_size) % FETCH_BYTES;
  return start + fixup->fused_size + fixup->size >= FETCH_BYTES && fixup->kind != FIXUP_TABLE
             ? FETCH_BYTES - start
             : 0;
}

/* By then, leaders before the fixup have their real offsets, and the rest their worst-case ones. */
static bool can_be_short(const struct fixup *fixup, uint32_t offset, uint32_t target) {
  if (target <= offset)
    return offset + fixup->fused_size + 2 * SHORT_JUMP_BYTES - target <= -INT8_MIN;
  return target - fixup->worst_case_end <= INT8_MAX;
}

/* A short loop takes a cycle more each time round if it lies in two lines, so it moves to the next
 * one. Any other target of a backward jump is as likely to be a join, where padding would run
 * often. */
static unsigned loop_padding(const struct fixup *label, const struct fixup *end, uint32_t offset) {
  uint32_t jump_bytes = 0, room = -offset % LINE_BYTES;
  for (const struct fixup *fixup = label + 1; fixup < end; fixup++) {
    if (fixup->kind >= FIXUP_JUMP)
      jump_bytes += fixup->kind == FIXUP_JUMP ? SHORT_JUMP_BYTES : fixup->size;
    uint32_t size = fixup->buffer_offset - label->buffer_offset + jump_bytes;
    if (size > LINE_BYTES)
      break;
    if (fixup->kind == FIXUP_JUMP && fixup->target == label->target)
      return size > room ? room : 0;
  }
  return 0;
}

void buffer_lay_out(struct code_buffer *buffer, const struct bpf_program *program) {
  uint32_t added = FIRST_OFFSET, *offsets = program->native_offsets;
  bool pads_jumps = has_jump_erratum();
  struct fixup *fixup = buffer->fixups.items;
  for (const struct fixup *end = fixup + buffer->fixups.count; fixup < end; fixup++) {
    uint32_t offset = fixup->buffer_offset + added;
    if (fixup->kind == LABEL) {
      offsets[fixup->target] = offset;
    } else if (fixup->kind < FIXUP_JUMP) {
      added += fixup->padding = fixup->kind == LOOP_LABEL ? loop_padding(fixup, end, offset)
                                                          : -offset % FUNCTION_ALIGNMENT;
      fixup->fused_size = 0;
      offsets[fixup->target] = offset + fixup->padding;
    } else {
      if (fixup->kind == FIXUP_JUMP && can_be_short(fixup, offset, offsets[fixup->target]))
        fixup->size = SHORT_JUMP_BYTES;
      fixup->padding = pads_jumps ? jump_padding(fixup, offset) : 0;
      added += fixup->padding + fixup->size;
    }
  }

  buffer->stubs_offset = align_up(buffer->bytes.count + added + BUFFER_SLACK, STUB_BYTES);
  buffer->size = buffer->stubs_offset + buffer->stub_count * STUB_BYTES;
  for (uint32_t i = 0; i < program->address_table_count; i++) {
    buffer->tables[i].offset = buffer->size;
    buffer->size += buffer->tables[i].function ? program->address_tables[i].count * 8 : 0;
  }
  buffer->size += BUFFER_SLACK;
}

/* These two may write BUFFER_SLACK bytes too many. */
static uint8_t *copy_bytes(uint8_t *at, const uint8_t *from, size_t size) {
  memcpy(at, from, BUFFER_SLACK);
  for (size_t done = BUFFER_SLACK; UNLIKELY(done < size); done += BUFFER_SLACK)
    memcpy(at + done, from + done, BUFFER_SLACK);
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
static inline uint8_t *emit_long_fixup(uint8_t *at, const struct fixup *fixup,
                                       const uint8_t *target) {
  uint8_t *end = x86_immediate(at, fixup->opcode, fixup->size);
  store32(end - 4, (uint32_t)(target - end));
  return end;
}

static inline uint8_t *emit_short_fixup(uint8_t *at, const struct fixup *fixup,
                                        const uint8_t *target) {
  at = x86_immediate(at, x86_shortened(fixup->opcode), SHORT_JUMP_BYTES);
  x86_aim(at, target);
  return at;
}

/* mov eax, pc; jmp [rbp + the interpreter's trampoline] */
static uint8_t *emit_stub(uint8_t *at, uint32_t pc) {
  at = x86_immediate(x86_byte(at, BYTE_MOVE_IMM), pc, 4);
  return x86_immediate(at, 0x65ff | offsetof(struct bpf_run, emitter[INTERPRETER_TRAMPOLINE]) << 16,
                       3);
}

/* lea rcx, [rcx - charge]; jmp target */
static uint8_t *emit_charging_stub(uint8_t *at, int32_t charge, const uint8_t *target) {
  uint8_t *end = x86_near_jump(x86_immediate(x86_immediate(at, 0x898d48, 3), -charge, 4), ALWAYS);
  x86_aim_near(end, target);
  return at + (size_t)2 * STUB_BYTES;
}

static void assemble_code(const struct code_buffer *buffer, const struct bpf_program *program,
                          uint8_t *memory) {
  const uint8_t *bytes = buffer->bytes.items, *copied = bytes;
  const uint32_t *offsets = program->native_offsets;
  uint8_t *at = (uint8_t *)memset(memory, BREAKPOINT, FIRST_OFFSET) + FIRST_OFFSET;
  memory[RETURN_OFFSET] = BYTE_RET;
  uint8_t *stub = memory + buffer->stubs_offset;
  const struct fixup *fixup = buffer->fixups.items;
  for (const struct fixup *end = fixup + buffer->fixups.count; fixup < end; fixup++) {
    enum fixup_kind kind = fixup->kind;
    if (kind == LABEL)
      continue;
    const uint8_t *next = bytes + fixup->buffer_offset;
    at = copy_bytes(at, copied, next - copied);
    copied = next;
    if (fixup->padding) {
      at = emit_padding(at - fixup->fused_size, fixup->padding);
      at = copy_bytes(at, copied - fixup->fused_size, fixup->fused_size);
    }
    if (kind == FIXUP_BAIL) {
      at = emit_long_fixup(at, fixup, stub);
      stub = emit_stub(stub, fixup->target);
    } else if (kind == FIXUP_JUMP || kind == FIXUP_CALL) {
      const uint8_t *target = memory + offsets[fixup->target];
      at = fixup->size == SHORT_JUMP_BYTES ? emit_short_fixup(at, fixup, target)
                                           : emit_long_fixup(at, fixup, target);
    } else if (kind == FIXUP_TABLE) {
      at = emit_long_fixup(at, fixup, memory + buffer->tables[fixup->target].offset);
    } else if (kind == FIXUP_CHARGE) {
      at = emit_long_fixup(at, fixup, stub);
      stub = emit_charging_stub(stub, fixup->charge, memory + offsets[fixup->target]);
    }
  }
  copy_bytes(at, copied, bytes + buffer->bytes.count - copied);
}

void buffer_assemble(const struct bpf_program *program, const struct bpf_translation *translation,
                     uint64_t address, uint8_t *memory) {
  const struct code_buffer *buffer = translation->state;
  assemble_code(buffer, program, memory);
  uint8_t *at = memory + buffer->stubs_offset + (size_t)buffer->stub_count * STUB_BYTES;
  for (uint32_t i = 0; i < program->address_table_count; i++) {
    const struct jump_table *table = &program->address_tables[i];
    const struct table_copy *copy = &buffer->tables[i];
    for (uint32_t entry = 0; copy->function && entry < table->count; entry++) {
      uint64_t target = table_target(program, table, entry);
      uint32_t offset = function_holds(copy->function, target)
                            ? program->native_offsets[target]
                            : buffer->stubs_offset + copy->stub * STUB_BYTES;
      at = x86_immediate(at, address + offset, 8);
    }
  }
  memset(at, BREAKPOINT, BUFFER_SLACK);
}
