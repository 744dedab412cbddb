/* bpf_map_lookup_elem in line. arch/bpf/emit/lookup.h describes the tables.
 *
 * The map is in r1 and the key's address in r2. r0 serves as a third scratch register until it gets
 * the result. No fixup lies within a lookup, so its own jumps are aimed here. */
#include "arch/bpf/emit/lookup.h"

#include "arch/x86_64/host/bpf/compile.h"

enum {
  RESULT = RSI, /* r0 */
  MAP = RDI,    /* r1 */
  KEY = R8,     /* r2 */
  TABLE = RCX,
};

static uint8_t *load_key_word(uint8_t *at, unsigned to, const struct bpf_lookup *lookup,
                              uint32_t index) {
  unsigned opcode = lookup->key_size == 1 ? X_MOVZX8 : lookup->key_size == 2 ? X_MOVZX16 : X_LOAD;
  int32_t offset = (int32_t)key_word_offset(lookup->key_size, index);
  return x86_memory(at, opcode, to, (struct x86_address){ORIGIN, KEY, 0, offset});
}

static uint8_t *add_cpu_offset(uint8_t *at, const struct bpf_lookup *lookup) {
  if (!lookup->cpu_stride)
    return at;
  at = x86_immediate(x86_memory(at, X_IMUL_IMM, RAX, RUN_FIELD(cpu)), lookup->cpu_stride, 4);
  return x86_arithmetic(at, 0, DO_ADD, RESULT, RAX);
}

static uint8_t *emit_array_lookup(uint8_t *at, const struct bpf_lookup *lookup, uint32_t pc) {
  at = x86_arithmetic_imm(at, WIDE, DO_CMP, MAP, (int32_t)lookup->handle);
  uint8_t *to_array = x86_short_jump(at, IF_EQUAL, 0);
  uint8_t *after_call = x86_short_jump(emit_helper_call(to_array, pc), ALWAYS, 0);
  x86_aim(to_array, after_call);

  at = load_key_word(x86_zero(after_call, RESULT), RAX, lookup, 0);
  at = x86_arithmetic_imm(at, 0, DO_CMP, RAX, (int32_t)lookup->max_entries);
  uint8_t *if_absent = x86_short_jump(at, IF_ABOVE_EQUAL, 0);
  at = x86_immediate(x86_registers(if_absent, X_IMUL_IMM, RESULT, RAX), lookup->stride, 4);
  at = add_cpu_offset(x86_arithmetic_imm(at, 0, DO_ADD, RESULT, (int32_t)lookup->values), lookup);
  x86_aim(if_absent, at);
  x86_aim(after_call, at);
  return at;
}

/* Leaves the first link of the key's bucket in RESULT, as hash_bucket computes it. */
static uint8_t *emit_first_link(uint8_t *at, const struct bpf_lookup *lookup) {
  at = load_key_word(at, RAX, lookup, 0);
  for (uint32_t i = 1; i < key_word_count(lookup->key_size); i++) {
    at = x86_immediate(x86_registers(at, WIDE | X_IMUL_IMM, RAX, RAX), WORD_MULTIPLIER, 4);
    at = x86_arithmetic(load_key_word(at, RESULT, lookup, i), WIDE, DO_ADD, RAX, RESULT);
  }
  at = x86_memory(at, WIDE | X_IMUL, RAX, x86_at(TABLE, offsetof(struct hash_table, multiplier)));
  at = x86_shift(at, WIDE, DO_SHR, RAX, lookup->bucket_shift);
  return x86_memory(at, X_LOAD, RESULT,
                    (struct x86_address){TABLE, RAX, 2, offsetof(struct hash_table, buckets)});
}

static struct x86_address in_entry(size_t offset) {
  return (struct x86_address){TABLE, RESULT, 0, (int32_t)offset};
}

/* On x86-64 every load acquires. */
static uint8_t *emit_hash_lookup(const struct compiler *compiler, uint8_t *at,
                                 const struct bpf_lookup *lookup) {
  struct x86_address removals = x86_at(TABLE, offsetof(struct hash_table, removals));
  at = x86_arithmetic_imm(at, WIDE, DO_CMP, MAP, (int32_t)lookup->handle);
  uint8_t *if_other_map = x86_near_jump(at, IF_NOT_EQUAL);
  at = x86_constant(save_counter(compiler, if_other_map), TABLE, (uintptr_t)lookup->table);
  at = x86_memory(at, X_LOAD, RAX, removals);
  at = x86_memory(at, X_STORE, RAX, RUN_FIELD(emitter[REMOVALS_SEEN]));

  uint8_t *loop = emit_first_link(at, lookup);
  uint8_t *if_absent = at = x86_near_jump(x86_registers(loop, X_TEST, RESULT, RESULT), IF_EQUAL);
  uint8_t *if_different[LONGEST_INLINE_KEY / 4];
  uint32_t word_count = key_word_count(lookup->key_size);
  for (uint32_t i = 0; i < word_count; i++) {
    at = x86_memory(load_key_word(at, RAX, lookup, i), x86_into_register(DO_CMP), RAX,
                    in_entry(offsetof(struct hash_entry, words) + i * sizeof(uint32_t)));
    if_different[i] = at = x86_near_jump(at, IF_NOT_EQUAL);
  }
  if (lookup->use_offset)
    at = x86_byte(x86_memory(at, X_STORE8_IMM, 0, in_entry(lookup->use_offset)), 1);
  at = x86_memory(at, X_LOAD, RESULT, in_entry(offsetof(struct hash_entry, value)));
  at = add_cpu_offset(at, lookup);

  x86_aim_near(if_absent, at);
  at = restore_counter(compiler, x86_memory(at, X_LOAD, RAX, removals));
  at = x86_memory(at, x86_into_register(DO_CMP), RAX, RUN_FIELD(emitter[REMOVALS_SEEN]));
  uint8_t *if_undisturbed = x86_short_jump(at, IF_EQUAL, 0);
  x86_aim_near(if_other_map, if_undisturbed);
  uint8_t *after_call = x86_short_jump(emit_helper_call(if_undisturbed, compiler->pc), ALWAYS, 0);

  for (uint32_t i = 0; i < word_count; i++)
    x86_aim_near(if_different[i], after_call);
  at = x86_memory(after_call, X_LOAD, RESULT, in_entry(offsetof(struct hash_entry, next)));
  at = x86_near_jump(at, ALWAYS);
  x86_aim_near(at, loop);
  x86_aim(if_undisturbed, at);
  x86_aim(after_call, at);
  return at;
}

void compile_lookup(struct compiler *compiler, const struct bpf_lookup *lookup) {
  check_access(compiler, (struct access){2, 0, (int32_t)lookup->key_size, READABLE});
  set_debt(compiler, 1, 0);
  compiler->at = lookup->table ? emit_hash_lookup(compiler, compiler->at, lookup)
                               : emit_array_lookup(compiler->at, lookup, compiler->pc);
}
