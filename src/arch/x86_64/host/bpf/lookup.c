/* bpf_map_lookup_elem in line. arch/bpf/emit/lookup.h describes the tables.
 *
 * The map is in r1 and the key's address in r2. r0 is scratch until it gets the result, and so is
 * r1 once its value is known. A lookup's own jumps cross no fixup, so they are aimed here. */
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

static uint8_t *emit_array_lookup(uint8_t *at, const struct bpf_lookup *lookup) {
  at = load_key_word(x86_zero(at, RESULT), RAX, lookup, 0);
  at = x86_arithmetic_imm(at, 0, DO_CMP, RAX, (int32_t)lookup->max_entries);
  uint8_t *if_absent = x86_short_jump(at, IF_ABOVE_EQUAL, 0);
  at = x86_immediate(x86_registers(if_absent, X_IMUL_IMM, RESULT, RAX), lookup->stride, 4);
  at = add_cpu_offset(x86_arithmetic_imm(at, 0, DO_ADD, RESULT, (int32_t)lookup->values), lookup);
  x86_aim(if_absent, at);
  return at;
}

/* Leaves the offset of the key's bucket in RESULT, as hash_bucket computes it. A bucket then passes
 * for an entry, since both start with a link. */
static uint8_t *emit_bucket(uint8_t *at, const struct bpf_lookup *lookup) {
  at = load_key_word(at, RAX, lookup, 0);
  for (uint32_t i = 1; i < key_word_count(lookup->key_size); i++) {
    at = x86_immediate(x86_registers(at, WIDE | X_IMUL_IMM, RAX, RAX), WORD_MULTIPLIER, 4);
    at = x86_arithmetic(load_key_word(at, RESULT, lookup, i), WIDE, DO_ADD, RAX, RESULT);
  }
  at = x86_memory(at, WIDE | X_IMUL, RAX, x86_at(TABLE, offsetof(struct hash_table, multiplier)));
  at = x86_shift(at, WIDE, DO_SHR, RAX, lookup->bucket_shift);
  /* lea esi, [rax * 4 + buckets] */
  return x86_immediate(x86_immediate(at, 0x85348d, 3), offsetof(struct hash_table, buckets), 4);
}

static struct x86_address in_entry(size_t offset) {
  return (struct x86_address){TABLE, RESULT, 0, (int32_t)offset};
}

/* Ends with the flags equal, unless an entry was removed meanwhile. On x86-64 every load acquires.
 */
static uint8_t *emit_hash_lookup(const struct compiler *compiler, uint8_t *at,
                                 const struct bpf_lookup *lookup) {
  struct x86_address removals = x86_at(TABLE, offsetof(struct hash_table, removals));
  at = x86_constant(save_counter(compiler, at), TABLE, (uintptr_t)lookup->table);
  uint8_t *loop = emit_bucket(x86_memory(at, X_LOAD, MAP, removals), lookup);
  at = x86_memory(loop, X_LOAD, RESULT, in_entry(offsetof(struct hash_entry, next)));
  uint8_t *if_absent = at = x86_near_jump(x86_registers(at, X_TEST, RESULT, RESULT), IF_EQUAL);
  for (uint32_t i = 0; i < key_word_count(lookup->key_size); i++) {
    at = x86_memory(load_key_word(at, RAX, lookup, i), x86_into_register(DO_CMP), RAX,
                    in_entry(offsetof(struct hash_entry, words) + i * sizeof(uint32_t)));
    at = x86_near_jump(at, IF_NOT_EQUAL);
    x86_aim_near(at, loop);
  }
  if (lookup->use_offset)
    at = x86_byte(x86_memory(at, X_STORE8_IMM, 0, in_entry(lookup->use_offset)), 1);
  at = x86_memory(at, X_LOAD, RESULT, in_entry(offsetof(struct hash_entry, value)));
  at = add_cpu_offset(at, lookup);
  x86_aim_near(if_absent, at);
  at = x86_memory(at, x86_into_register(DO_CMP), MAP, removals);
  return restore_counter(compiler, x86_constant(at, MAP, lookup->handle));
}

/* The helper takes the call if r1 is another map, or the lookup was disturbed. */
static void compile_guarded_lookup(struct compiler *compiler, const struct bpf_lookup *lookup) {
  set_debt(compiler, 1, 0);
  uint8_t *at = x86_arithmetic_imm(compiler->at, WIDE, DO_CMP, MAP, (int32_t)lookup->handle);
  uint8_t *if_other_map = x86_near_jump(at, IF_NOT_EQUAL);
  uint8_t *if_done =
      lookup->table ? x86_short_jump(emit_hash_lookup(compiler, if_other_map, lookup), IF_EQUAL, 0)
                    : x86_short_jump(emit_array_lookup(if_other_map, lookup), ALWAYS, 0);
  x86_aim_near(if_other_map, if_done);
  compiler->at = emit_helper_call(if_done, compiler->pc);
  x86_aim(if_done, compiler->at);
}

void compile_lookup(struct compiler *compiler, const struct bpf_lookup *lookup) {
  check_access(compiler, (struct access){2, 0, (int32_t)lookup->key_size, READABLE});
  if (!lookup->is_certain) {
    compile_guarded_lookup(compiler, lookup);
  } else if (!lookup->table) {
    compiler->at = emit_array_lookup(compiler->at, lookup);
  } else {
    /* Only r0 has changed, and the call sets that. */
    compiler->at = emit_hash_lookup(compiler, compiler->at, lookup);
    bail_if(compiler, IF_NOT_EQUAL, compiler->at);
  }
}
