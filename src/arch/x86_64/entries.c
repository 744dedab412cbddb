/* The code and tables that the linker writes itself: GOT slots, stubs, TLS entries and thunks. */
#include "arch/x86_64/x86_64.h"

static const uint8_t zeros[24];

/* Adds a block with one edge, and returns a symbol at its start. */
static graft_symbol add_entry(graft_graph *graph, graft_section section, struct bytes content,
                              struct edge edge) {
  graft_block block = graph_add_block(graph, section, content.data, content.size, 3);
  if (block == GRAFT_NONE || !graph_add_edge(graph, block, edge))
    return GRAFT_NONE;
  return graph_add_anonymous(graph, block, 0);
}

static bool add_second_edge(graft_graph *graph, graft_symbol entry, struct edge edge) {
  return entry != GRAFT_NONE && graph_add_edge(graph, graph->symbols.items[entry].place, edge);
}

static graft_symbol add_slot(struct entries *entries, graft_section section, graft_edge_kind kind,
                             size_t size, graft_symbol target, int64_t addend) {
  entries->lowering->got_slots++;
  return add_entry(entries->graph, section, (struct bytes){zeros, size},
                   (struct edge){0, kind, target, addend});
}

static graft_symbol add_jump_through(struct entries *entries, graft_symbol slot) {
  static const uint8_t code[] = {0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc}; /* jmp *slot(%rip) */
  if (slot == GRAFT_NONE)
    return GRAFT_NONE;
  entries->lowering->stubs++;
  return add_entry(entries->graph, SECTION_STUBS, (struct bytes){code, sizeof code},
                   (struct edge){2, GRAFT_EDGE_DELTA32, slot, END_OF_FIELD});
}

graft_symbol x86_add_stub(struct entries *entries, graft_section slot_section, graft_symbol target,
                          int64_t addend) {
  return add_jump_through(entries,
                          add_slot(entries, slot_section, GRAFT_EDGE_POINTER64, 8, target, addend));
}

static graft_symbol add_tls_pair(struct entries *entries, graft_symbol target) {
  graft_symbol pair = add_slot(entries, SECTION_GOT, GRAFT_X86_TLS_KEY64, 16, target, 0);
  return add_second_edge(entries->graph, pair, (struct edge){8, GRAFT_X86_TLS_OFFSET64, target, 0})
             ? pair
             : GRAFT_NONE;
}

/* An entry may need a GOT slot, which needs nothing, so this is two levels deep at most.
 * NOLINTBEGIN(misc-no-recursion) */
static graft_symbol make_entry(struct entries *entries, enum entry_kind kind, graft_symbol target) {
  switch (kind) {
  case ENTRY_STUB:
    return add_jump_through(entries, x86_entry_for(entries, ENTRY_GOT_SLOT, target));
  case ENTRY_TP_SLOT:
    return add_slot(entries, SECTION_GOT, GRAFT_X86_TP_OFFSET64, 8, target, 0);
  case ENTRY_TLS_PAIR:
    return add_tls_pair(entries, target);
  case ENTRY_TLS_DESCRIPTOR:
    return add_slot(entries, SECTION_GOT, GRAFT_X86_TLS_DESCRIPTOR, 16, target, 0);
  case ENTRY_TLV_DESCRIPTOR: {
    /* Code loads a descriptor's address from a slot, as it would a variable's. */
    graft_symbol descriptor =
        add_slot(entries, SECTION_GOT, GRAFT_X86_TLV_DESCRIPTOR, 24, target, 0);
    return descriptor == GRAFT_NONE ? GRAFT_NONE : make_entry(entries, ENTRY_GOT_SLOT, descriptor);
  }
  default:
    return add_slot(entries, SECTION_GOT, GRAFT_EDGE_POINTER64, 8, target, 0);
  }
}

graft_symbol x86_entry_for(struct entries *entries, enum entry_kind kind, graft_symbol target) {
  if (target >= entries->symbol_count)
    return make_entry(entries, kind, target);
  if (!entries->made[kind])
    entries->made[kind] =
        arena_array(entries->graph->arena, entries->symbol_count, sizeof(graft_symbol), 0xff);
  graft_symbol *made = entries->made[kind];
  if (!made)
    return GRAFT_NONE;
  if (made[target] == GRAFT_NONE)
    made[target] = make_entry(entries, kind, target);
  return made[target];
}
/* NOLINTEND(misc-no-recursion) */

/* crti.o and crtn.o bring a frame of their own, which starts at _init or _fini. */
static bool is_framed(const graft_graph *graph, graft_section section) {
  graft_symbol index = graph_find_global(graph, section == SECTION_INIT ? "_init" : "_fini");
  const struct symbol *start = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  return start && start->kind == GRAFT_SYMBOL_DEFINED &&
         graph->blocks.items[start->place].section == section;
}

/* Natively crti.o and crtn.o turn the fragments of .init and .fini into functions. */
bool x86_frame_fragments(graft_graph *graph, graft_section section) {
  if (is_framed(graph, section))
    return true;
  static const uint8_t enter[] = {0x48, 0x83, 0xec, 0x08};       /* sub $8, %rsp */
  static const uint8_t leave[] = {0x48, 0x83, 0xc4, 0x08, 0xc3}; /* add $8, %rsp; ret */
  graft_block first = graph_add_block(graph, section, enter, sizeof enter, 0);
  return first != GRAFT_NONE &&
         VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){first, 0}) &&
         graph_add_block(graph, section, leave, sizeof leave, 0) != GRAFT_NONE;
}

bool x86_bind_argument(graft_graph *graph, graft_symbol symbol, uint64_t function,
                       unsigned argument, graft_symbol value) {
  /* lea value(%rip), %register; jmp function */
  static const uint8_t thunks[6][12] = {
      {0x48, 0x8d, 0x3d, [7] = 0xe9}, {0x48, 0x8d, 0x35, [7] = 0xe9}, /* rdi, rsi */
      {0x48, 0x8d, 0x15, [7] = 0xe9}, {0x48, 0x8d, 0x0d, [7] = 0xe9}, /* rdx, rcx */
      {0x4c, 0x8d, 0x05, [7] = 0xe9}, {0x4c, 0x8d, 0x0d, [7] = 0xe9}, /* r8, r9 */
  };
  graft_symbol callee =
      graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_IMPORTED, .value = function});
  if (callee == GRAFT_NONE)
    return false;
  graft_symbol thunk =
      add_entry(graph, SECTION_STUBS, (struct bytes){thunks[argument - 1], sizeof thunks[0]},
                (struct edge){3, GRAFT_EDGE_DELTA32, value, END_OF_FIELD});
  if (!add_second_edge(graph, thunk, (struct edge){8, GRAFT_X86_BRANCH32, callee, END_OF_FIELD}))
    return false;
  graph_define_at(graph, symbol, thunk);
  graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
  return true;
}
