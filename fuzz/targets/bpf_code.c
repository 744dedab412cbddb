/* An input is bare BPF instructions. Both engines run them. */
#include "arch/bpf/bpf.h"
#include "support/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  link_inputs(&(struct recipe){.bpf_code = {data, size - size % 8}}, NULL, 0);
  return 0;
}

/* The checker refuses most random bytes, so each field is often zero, and otherwise near an edge.
 */
static struct instruction likely_instruction(unsigned *seed) {
  static const int16_t offsets[] = {1, 2, 8, 16, 32, 60, 64, -1, -2, -8, -512, INT16_MAX};
  static const int32_t values[] = {1, 2, 3, 7, 16, 31, 32, 63, 64, 128, -1, INT32_MAX, INT32_MIN};
  struct instruction in = {.opcode = rand_r(seed), .dst = rand_r(seed) % REGISTER_COUNT};
  if (rand_r(seed) % 2)
    in.src = rand_r(seed) % REGISTER_COUNT;
  if (rand_r(seed) % 2)
    in.offset = offsets[rand_r(seed) % COUNT_OF(offsets)];
  if (rand_r(seed) % 2)
    in.imm = values[rand_r(seed) % COUNT_OF(values)];
  return in;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  if (rand_r(&seed) % 2 || size < INSTRUCTION_BYTES || size + INSTRUCTION_BYTES > room)
    return LLVMFuzzerMutate(data, size, room);
  size_t offset = rand_r(&seed) % (size / INSTRUCTION_BYTES) * INSTRUCTION_BYTES;
  if (rand_r(&seed) % 2) {
    memmove(data + offset + INSTRUCTION_BYTES, data + offset, size - offset);
    size += INSTRUCTION_BYTES;
  }
  struct instruction in = likely_instruction(&seed);
  memcpy(data + offset, &in, sizeof in);
  return size;
}
