#include "arch/x86_64/redirect.h"

#include "arch/x86_64/x86_64.h"
#include "link/lower.h"

graft_symbol x86_add_entry(graft_graph *graph, graft_symbol body, graft_symbol *slot) {
  *slot = add_pointer(graph, SECTION_DATA, body, 0);
  return add_code(graph, SECTION_STUBS, &graph->arch->stub, slot);
}

graft_symbol x86_add_selector(graft_graph *graph, graft_symbol gate, graft_symbol body,
                              uint64_t old_body) {
  /* No call passes anything in r11 or the flags. */
  static const uint8_t code[] = {
      0x64, 0x4c, 0x8b, 0x1c, 0x25, 0, 0, 0, 0, /* mov %fs:0, %r11 */
      0x4c, 0x3b, 0x1d, 0,    0,    0, 0,       /* cmp thread(%rip), %r11 */
      0x0f, 0x84, 0,    0,    0,    0,          /* je body */
      0x80, 0x3d, 0,    0,    0,    0, 0,       /* cmpb $0, is_open(%rip) */
      0x0f, 0x85, 0,    0,    0,    0,          /* jne body */
      0xe9, 0,    0,    0,    0,                /* jmp old_body */
  };
  graft_symbol old =
      graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_IMPORTED, .value = old_body});
  graft_block block = graph_add_block(graph, SECTION_STUBS, code, sizeof code, 3);
  if (old == GRAFT_NONE || block == GRAFT_NONE)
    return GRAFT_NONE;
  const struct edge edges[] = {
      {12, GRAFT_EDGE_DELTA32, gate, (int64_t)offsetof(struct gate, thread) + END_OF_FIELD},
      {18, GRAFT_X86_BRANCH32, body, END_OF_FIELD},
      {24, GRAFT_EDGE_DELTA32, gate, (int64_t)offsetof(struct gate, is_open) + END_OF_FIELD - 1},
      {31, GRAFT_X86_BRANCH32, body, END_OF_FIELD},
      {36, GRAFT_X86_BRANCH32, old, END_OF_FIELD},
  };
  for (size_t i = 0; i < COUNT_OF(edges); i++)
    if (!graph_add_edge(graph, block, edges[i]))
      return GRAFT_NONE;
  return graph_add_anonymous(graph, block, 0);
}
