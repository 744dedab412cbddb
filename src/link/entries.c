/* The blocks that the linker makes itself: GOT slots, stubs, and the entries for thread-locals. */
#include "link/lower.h"

enum {
  WORD_BYTES = 8,
  WORD_ALIGNMENT_LOG2 = 3
};

graft_symbol add_code(graft_graph *graph, graft_section section, const struct code_template *code,
                      const graft_symbol *operands) {
  graft_block block = graph_add_block(graph, section, code->code, code->size, code->alignment_log2);
  if (block == GRAFT_NONE)
    return GRAFT_NONE;
  for (size_t i = 0; i < code->edge_count; i++) {
    struct template_edge edge = code->edges[i];
    graft_symbol target = operands[edge.operand];
    if (UNLIKELY(target == GRAFT_NONE) ||
        !graph_add_edge(graph, block, (struct edge){edge.offset, edge.kind, target, edge.addend}))
      return GRAFT_NONE;
  }
  return graph_add_anonymous(graph, block, 0);
}

/* Adds up to three words, which one edge of that kind starts to fill. */
static graft_symbol add_words(graft_graph *graph, graft_section section, size_t count,
                              graft_edge_kind kind, graft_symbol target, int64_t addend) {
  static const uint8_t zeros[3 * WORD_BYTES];
  if (target == GRAFT_NONE)
    return GRAFT_NONE;
  graft_block block =
      graph_add_block(graph, section, zeros, count * WORD_BYTES, WORD_ALIGNMENT_LOG2);
  if (block == GRAFT_NONE || !graph_add_edge(graph, block, (struct edge){0, kind, target, addend}))
    return GRAFT_NONE;
  return graph_add_anonymous(graph, block, 0);
}

graft_symbol add_pointer(graft_graph *graph, graft_section section, graft_symbol target,
                         int64_t addend) {
  return add_words(graph, section, 1, GRAFT_EDGE_POINTER64, target, addend);
}

static graft_symbol add_to_got(struct entries *entries, size_t words, graft_edge_kind kind,
                               graft_symbol target, int64_t addend) {
  entries->lowering->got_slots++;
  return add_words(entries->graph, SECTION_GOT, words, kind, target, addend);
}

static graft_symbol add_stub(struct entries *entries, const struct code_template *code,
                             graft_symbol slot) {
  entries->lowering->stubs++;
  return add_code(entries->graph, SECTION_STUBS, code, &slot);
}

graft_symbol add_canonical_stub(struct entries *entries, graft_section slot_section,
                                graft_symbol target) {
  graft_graph *graph = entries->graph;
  entries->lowering->got_slots++;
  return add_stub(entries, &graph->arch->callable_stub,
                  add_pointer(graph, slot_section, target, 0));
}

static graft_symbol add_tls_index(struct entries *entries, graft_symbol target, int64_t addend) {
  graft_graph *graph = entries->graph;
  graft_symbol index = add_to_got(entries, 2, graph->arch->tls_kinds.key, target, 0);
  struct edge offset = {WORD_BYTES, graph->arch->tls_kinds.offset, target, addend};
  if (index == GRAFT_NONE || !graph_add_edge(graph, graph->symbols.items[index].place, offset))
    return GRAFT_NONE;
  return index;
}

static graft_symbol tls_module_entry(struct entries *entries) {
  if (entries->tls_module == GRAFT_NONE) {
    struct symbol start = {.kind = GRAFT_SYMBOL_ABSOLUTE, .flags = GRAFT_SYMBOL_THREAD_LOCAL};
    entries->tls_module = add_tls_index(entries, graph_add_local(entries->graph, start), 0);
  }
  return entries->tls_module;
}

graft_symbol *remembered_symbol(graft_graph *graph, struct name_table *table, uint32_t tag,
                                graft_symbol target, int64_t addend) {
  const uint64_t key[] = {(uint64_t)tag << 32 | target, (uint64_t)addend};
  uint32_t index = names_find(table, name_sized((const char *)key, sizeof key));
  if (index == GRAFT_NONE) {
    const char *copy = arena_copy(graph->arena, key, sizeof key);
    index = copy ? names_enter(table, graph->arena, name_sized(copy, sizeof key)) : GRAFT_NONE;
  }
  return index == GRAFT_NONE ? NULL : &table->entries.items[index].symbol;
}

static graft_symbol *place_of_entry(struct entries *entries, enum entry_kind kind,
                                    graft_symbol target, int64_t addend) {
  graft_graph *graph = entries->graph;
  if (addend || target >= entries->symbol_count)
    return remembered_symbol(graph, &entries->with_addends, kind, target, addend);
  if (!entries->made[kind])
    entries->made[kind] = arena_array(graph->arena, entries->symbol_count, sizeof target, 0xff);
  return entries->made[kind] ? &entries->made[kind][target] : NULL;
}

static graft_symbol make_got_entry(struct entries *entries, enum entry_kind kind,
                                   graft_symbol target, int64_t addend) {
  const struct arch *arch = entries->graph->arch;
  switch (kind) {
  case ENTRY_TP_SLOT:
    return add_to_got(entries, 1, arch->tls_kinds.tp_offset, target, addend);
  case ENTRY_TLS_INDEX:
    return add_tls_index(entries, target, addend);
  case ENTRY_TLS_DESCRIPTOR:
    return add_to_got(entries, 2, arch->tls_kinds.descriptor, target, addend);
  case ENTRY_TLV_SLOT:
    return add_to_got(entries, 1, GRAFT_EDGE_POINTER64,
                      add_to_got(entries, 3, arch->tls_kinds.tlv_descriptor, target, addend), 0);
  default:
    return add_to_got(entries, 1, GRAFT_EDGE_POINTER64, target, addend);
  }
}

static graft_symbol got_entry_for(struct entries *entries, enum entry_kind kind,
                                  graft_symbol target, int64_t addend) {
  graft_symbol *entry = place_of_entry(entries, kind, target, addend);
  if (entry && LIKELY(*entry == GRAFT_NONE))
    *entry = make_got_entry(entries, kind, target, addend);
  return entry ? *entry : GRAFT_NONE;
}

graft_symbol entry_for(struct entries *entries, enum entry_kind kind, graft_symbol target,
                       int64_t addend) {
  if (kind == ENTRY_TLS_MODULE)
    return tls_module_entry(entries);
  if (kind != ENTRY_STUB && kind != ENTRY_CALLABLE_STUB)
    return got_entry_for(entries, kind, target, addend);
  graft_symbol slot = got_entry_for(entries, ENTRY_GOT_SLOT, target, addend);
  graft_symbol *stub = place_of_entry(entries, kind, target, addend);
  const struct arch *arch = entries->graph->arch;
  if (stub && *stub == GRAFT_NONE)
    *stub = add_stub(entries, kind == ENTRY_STUB ? &arch->stub : &arch->callable_stub, slot);
  return stub ? *stub : GRAFT_NONE;
}

/* Whether crti.o and crtn.o are in the link. Their prologue starts at _init or _fini. */
static bool is_framed(const graft_graph *graph, graft_section section) {
  graft_symbol index = graph_find_global(graph, section == SECTION_INIT ? "_init" : "_fini");
  const struct symbol *start = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  return start && start->kind == GRAFT_SYMBOL_DEFINED &&
         graph->blocks.items[start->place].section == section;
}

static graft_block add_fragment(graft_graph *graph, graft_section section,
                                const struct code_template *code) {
  return graph_add_block(graph, section, code->code, code->size, code->alignment_log2);
}

/* In a native link, crti.o and crtn.o supply the prologue and the epilogue. */
bool frame_fragments(graft_graph *graph, graft_section section) {
  if (is_framed(graph, section))
    return true;
  graft_block first = add_fragment(graph, section, &graph->arch->prologue);
  return first != GRAFT_NONE &&
         VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){first, 0}) &&
         add_fragment(graph, section, &graph->arch->epilogue) != GRAFT_NONE;
}

bool define_argument_binder(graft_graph *graph, graft_symbol symbol, uint64_t function,
                            unsigned argument, graft_symbol value) {
  struct symbol callee = {.kind = GRAFT_SYMBOL_IMPORTED, .value = function};
  graft_symbol binder = add_code(graph, SECTION_STUBS, &graph->arch->argument_binders[argument - 1],
                                 (graft_symbol[]){value, graph_add_local(graph, callee)});
  if (binder == GRAFT_NONE)
    return false;
  graph_define_at(graph, symbol, binder);
  graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
  return true;
}
