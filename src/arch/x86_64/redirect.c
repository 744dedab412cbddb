/* What hot reload needs from x86-64. graph/arch_reload.h describes each function. */
#include "arch/x86_64/decode.h"
#include "arch/x86_64/x86_64.h"
#include "link/lower.h"

static graft_symbol add_cutover_stub(graft_graph *graph, graft_symbol cutover,
                                     graft_symbol new_code, graft_symbol old_code) {
  enum {
    CUTOVER,
    NEW_CODE,
    OLD_CODE
  };
  /* No call passes anything in r11 or the flags. */
  static const uint8_t code[] = {
      0xf3, 0x0f, 0x1e, 0xfa,                   /* endbr64 */
      0x64, 0x4c, 0x8b, 0x1c, 0x25, 0, 0, 0, 0, /* mov %fs:0, %r11 */
      0x4c, 0x3b, 0x1d, 0,    0,    0, 0,       /* cmp thread(%rip), %r11 */
      0x0f, 0x84, 0,    0,    0,    0,          /* je new_code */
      0x80, 0x3d, 0,    0,    0,    0, 0,       /* cmpb $0, is_open(%rip) */
      0x0f, 0x85, 0,    0,    0,    0,          /* jne new_code */
      0xe9, 0,    0,    0,    0,                /* jmp old_code */
  };
  static const struct code_template stub = {
      code, sizeof code, .alignment_log2 = 3, .edge_count = 5,
      .edges = {
          {16, GRAFT_EDGE_DELTA32, CUTOVER, (int)offsetof(struct cutover, thread) + END_OF_FIELD},
          {22, GRAFT_X86_BRANCH32, NEW_CODE, END_OF_FIELD},
          {28, GRAFT_EDGE_DELTA32, CUTOVER,
           (int)offsetof(struct cutover, is_open) + END_OF_FIELD - 1},
          {35, GRAFT_X86_BRANCH32, NEW_CODE, END_OF_FIELD},
          {40, GRAFT_X86_BRANCH32, OLD_CODE, END_OF_FIELD},
      }};
  return add_code(graph, SECTION_STUBS, &stub, (graft_symbol[]){cutover, new_code, old_code});
}

static uint8_t replace_local_dynamic(uint8_t kind) {
  switch (kind) {
  case GRAFT_X86_TLS_LD32:
    return GRAFT_X86_TLS_GD32;
  case GRAFT_X86_TLS_OFFSET32:
    return GRAFT_X86_TP_OFFSET32;
  case GRAFT_X86_TLS_OFFSET64:
    return GRAFT_X86_TP_OFFSET64;
  default:
    return GRAFT_EDGE_KEEP_ALIVE;
  }
}

static bool has_unoptimised_prologue(struct bytes code) {
  static const char endbr64[] = "\xf3\x0f\x1e\xfa";
  if (bytes_start_with(code, endbr64, 4))
    bytes_slice(code, 4, code.size - 4, &code);
  return bytes_start_with(code, "\x55\x48\x89\xe5", 4); /* push %rbp; mov %rsp, %rbp */
}

static bool write_skip(uint8_t *code, size_t size) {
  enum {
    JUMP = 0xe9,
    JUMP_BYTES = 5
  };
  if (size < JUMP_BYTES)
    return false;
  code[0] = JUMP;
  store32(code + 1, (uint32_t)(size - JUMP_BYTES));
  return true;
}

const struct arch_reload x86_reload = {
    .add_cutover_stub = add_cutover_stub,
    .decode = x86_decode,
    .return_code = {(const uint8_t *)"\xf3\x0f\x1e\xfa\xc3", 5}, /* endbr64; ret */
    .replace_local_dynamic = replace_local_dynamic,
    .has_unoptimised_prologue = has_unoptimised_prologue,
    .find_first_argument = x86_find_first_argument,
    .write_skip = write_skip,
};
