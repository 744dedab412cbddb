/* bpf_map_lookup_elem in line. arch/bpf/emit/lookup.h describes the tables.
 *
 * The map is in r1 and the key's address in r2. r0 is scratch until it gets the result, and so is
 * r1 once its value is known. A lookup's own jumps cross no fixup, so they are aimed here. */
#include "arch/bpf/emit/lookup.h"

#include "arch/x86_64/host/bpf/compile.h"

enum {
  RESULT = RSI, /* r0 */
  MAP = RDI,    /* r1 */
  WORD = MAP,
  KEY = R8,    /* r2 */
  FRAME = R12, /* r10 */
};

struct site {
  const struct bpf_lookup *lookup;
  struct x86_address key;
  unsigned table; /* a register for its address */
};

static uint8_t *load_key_word(uint8_t *at, unsigned to, const struct site *site, uint32_t index) {
  uint32_t size = site->lookup->key_size;
  struct x86_address word = site->key;
  word.displacement += (int32_t)key_word_offset(size, index);
  return x86_memory(at, size == 1 ? X_MOVZX8 : size == 2 ? X_MOVZX16 : X_LOAD, to, word);
}

static uint8_t *add_cpu_offset(uint8_t *at, const struct bpf_lookup *lookup, unsigned scratch) {
  if (!lookup->cpu_stride)
    return at;
  at = x86_immediate(x86_memory(at, X_IMUL_IMM, scratch, RUN_FIELD(cpu)), lookup->cpu_stride, 4);
  return x86_arithmetic(at, 0, DO_ADD, RESULT, scratch);
}

static uint8_t *emit_array_lookup(uint8_t *at, const struct site *site) {
  const struct bpf_lookup *lookup = site->lookup;
  at = load_key_word(x86_zero(at, RESULT), RAX, site, 0);
  at = x86_arithmetic_imm(at, 0, DO_CMP, RAX, (int32_t)lookup->max_entries);
  uint8_t *if_absent = x86_short_jump(at, IF_ABOVE_EQUAL, 0);
  at = x86_immediate(x86_registers(if_absent, X_IMUL_IMM, RESULT, RAX), lookup->stride, 4);
  at = x86_arithmetic_imm(at, 0, DO_ADD, RESULT, (int32_t)lookup->values);
  at = add_cpu_offset(at, lookup, RAX);
  x86_aim(if_absent, at);
  return at;
}

/* Leaves the index of the key's bucket in RESULT, as hash_bucket computes it, and a key of one word
 * in WORD. A bucket then passes for an entry, since both start with a link. */
static uint8_t *emit_bucket(uint8_t *at, const struct site *site) {
  uint32_t count = key_word_count(site->lookup->key_size);
  at = load_key_word(at, RESULT, site, 0);
  at = count == 1 ? x86_move(at, 0, WORD, RESULT) : at;
  for (uint32_t i = 1; i < count; i++) {
    at = x86_immediate(x86_registers(at, WIDE | X_IMUL_IMM, RESULT, RESULT), WORD_MULTIPLIER, 4);
    at = x86_arithmetic(load_key_word(at, WORD, site, i), WIDE, DO_ADD, RESULT, WORD);
  }
  at = x86_memory(at, WIDE | X_IMUL, RESULT,
                  x86_at(site->table, offsetof(struct hash_table, multiplier)));
  return x86_shift(at, WIDE, DO_SHR, RESULT, site->lookup->bucket_shift);
}

static struct x86_address in_entry(const struct site *site, size_t offset) {
  return (struct x86_address){site->table, RESULT, 2,
                              (int32_t)(offsetof(struct hash_table, buckets) + offset)};
}

/* Ends with the flags equal, unless an entry was removed meanwhile. On x86-64 every load acquires.
 */
static uint8_t *emit_hash_lookup(const struct compiler *compiler, uint8_t *at,
                                 const struct site *site) {
  const struct bpf_lookup *lookup = site->lookup;
  struct x86_address removals = x86_at(site->table, offsetof(struct hash_table, removals));
  at = x86_constant(site->table == RCX ? save_rcx(compiler, at) : at, site->table,
                    (uintptr_t)lookup->table);
  uint8_t *loop = emit_bucket(x86_memory(at, X_LOAD, RAX, removals), site);
  at = x86_memory(loop, X_LOAD, RESULT, in_entry(site, offsetof(struct hash_entry, next)));
  uint8_t *if_absent = at = x86_near_jump(x86_registers(at, X_TEST, RESULT, RESULT), IF_EQUAL);
  uint32_t count = key_word_count(lookup->key_size);
  for (uint32_t i = 0; i < count; i++) {
    at = count == 1 ? at : load_key_word(at, WORD, site, i);
    at = x86_memory(at, x86_into_register(DO_CMP), WORD,
                    in_entry(site, offsetof(struct hash_entry, words) + i * sizeof(uint32_t)));
    at = x86_near_jump(at, IF_NOT_EQUAL);
    x86_aim_near(at, loop);
  }
  if (lookup->use_offset)
    at = x86_byte(x86_memory(at, X_STORE8_IMM, 0, in_entry(site, lookup->use_offset)), 1);
  at = x86_memory(at, X_LOAD, RESULT, in_entry(site, offsetof(struct hash_entry, value)));
  at = add_cpu_offset(at, lookup, WORD);
  x86_aim_near(if_absent, at);
  at = x86_memory(at, x86_into_register(DO_CMP), RAX, removals);
  return site->table == RCX ? restore_rcx(compiler, at) : at;
}

/* The helper takes the call if r1 is another map, or the lookup was disturbed. */
static void compile_guarded_lookup(struct compiler *compiler, const struct site *site) {
  uint32_t handle = site->lookup->handle;
  set_debt(compiler, 1, 0);
  uint8_t *at = x86_arithmetic_imm(compiler->at, WIDE, DO_CMP, MAP, (int32_t)handle);
  uint8_t *if_other_map = x86_near_jump(at, IF_NOT_EQUAL);
  at = site->lookup->table
           ? x86_constant(emit_hash_lookup(compiler, if_other_map, site), MAP, handle)
           : emit_array_lookup(if_other_map, site);
  uint8_t *if_done = x86_short_jump(at, site->lookup->table ? IF_EQUAL : ALWAYS, 0);
  x86_aim_near(if_other_map, if_done);
  compiler->at = emit_helper_call(if_done, compiler->pc);
  x86_aim(if_done, compiler->at);
}

void compile_lookup(struct compiler *compiler, const struct bpf_lookup *lookup) {
  struct site site = {lookup, {ORIGIN, KEY, 0, 0}, RCX};
  check_access(compiler, (struct access){2, 0, (int32_t)lookup->key_size, READABLE});
  if (!lookup->is_certain) {
    compile_guarded_lookup(compiler, &site);
  } else if (!lookup->table) {
    compiler->at = emit_array_lookup(compiler->at, &site);
  } else {
    /* Only r0 has changed, and the call sets that. */
    compiler->at =
        x86_constant(emit_hash_lookup(compiler, compiler->at, &site), MAP, lookup->handle);
    bail_if(compiler, IF_NOT_EQUAL, compiler->at);
  }
}

/* The key is read through r10, as it was written. Recent processors then pass the value from the
 * store to the load at once. */
bool compile_whole_lookup(struct compiler *compiler, const struct instruction *in) {
  uint32_t end = compiler->pc + WHOLE_LOOKUP_LENGTH;
  const struct instruction *call = peek(compiler, WHOLE_LOOKUP_LENGTH - 1);
  if (in->opcode != OP_MOV64_REGISTER || in->dst != 2 || peek(compiler, 2)->dst != 1 ||
      call->opcode != OP_CALL || call->offset <= HELPER_PLAIN)
    return false;
  const struct bpf_lookup *lookup = &compiler->program->lookups[call->offset - 1];
  if (!lookup->is_certain || !bounds_is_in_frame(compiler->program, in[1].imm, lookup->key_size))
    return false;
  struct site site = {lookup, {ORIGIN, FRAME, 0, in[1].imm}, KEY};
  if (lookup->table) {
    /* Only r0 to r2 change, and these instructions set all three. */
    compiler->at = emit_hash_lookup(compiler, compiler->at, &site);
    bail_if(compiler, IF_NOT_EQUAL, compiler->at);
  } else {
    compiler->at = emit_array_lookup(compiler->at, &site);
  }
  if (!are_dead(&compiler->liveness, 1 << 1 | 1 << 2, end))
    compiler->at = x86_memory(x86_constant(compiler->at, MAP, lookup->handle), WIDE | X_LEA, KEY,
                              x86_at(FRAME, in[1].imm));
  return true;
}
