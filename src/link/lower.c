/* Lowering one edge, as the processor's table of edge kinds says. walk.h has the loop. */
#include "link/walk.h"

#include "graph/describe.h"

static bool is_inside(const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED || symbol->kind == GRAFT_SYMBOL_BOUNDARY;
}

static bool is_branch(const graft_graph *graph, struct edge_ref ref) {
  return graph->arch->is_branch(graph, &graph->blocks.items[ref.block], edge_at(graph, ref));
}

static bool retarget(struct walk *walk, struct edge_ref ref, unsigned kind, graft_symbol target) {
  graft_graph *graph = walk->entries.graph;
  if (target == GRAFT_NONE)
    return false;
  struct edge *edge = edge_at(graph, ref);
  edge->kind = kind;
  edge->target = target;
  if (!(walk->kinds[kind].traits & EDGE_RELAXABLE))
    return true;
  if (LIKELY(edge->addend == graph->arch->pc_addend))
    return VECTOR_PUSH(graph->arena, &walk->entries.lowering->relaxable, ref);
  /* With any other addend the edge points into the middle of the slot or stub. Relaxing it would
   * change its meaning, so it gets the kind that is never relaxed. */
  edge->kind = walk->kinds[kind].becomes;
  return true;
}

static void note_short_edge_inside(struct walk *walk, struct edge_ref ref,
                                   const struct edge_kind *kind) {
  enum {
    BITS_OF_ONE_MIB = 21
  };
  const graft_graph *graph = walk->entries.graph;
  struct lowering *lowering = walk->entries.lowering;
  if (kind->formula == FORMULA_ADDRESS)
    require_low_addresses(graph, &lowering->reach, ref);
  else if (kind->bits <= BITS_OF_ONE_MIB && !(kind->traits & EDGE_JUMPS))
    lowering->needs_adjacent_segments = true;
}

static bool lower_request(struct walk *walk, struct edge_ref ref, const struct edge_kind *kind) {
  struct edge *edge = edge_at(walk->entries.graph, ref);
  if (kind->entry == ENTRY_NONE)
    return retarget(walk, ref, kind->becomes, edge->target);
  int64_t addend = 0;
  if (walk->kinds[kind->becomes].traits & EDGE_SHORT)
    note_short_edge_inside(walk, ref, &walk->kinds[kind->becomes]);
  if (kind->traits & EDGE_ADDEND_IN_ENTRY) {
    addend = edge->addend;
    edge->addend = 0;
  }
  graft_symbol entry = entry_for(&walk->entries, kind->entry, edge->target, addend);
  return retarget(walk, ref, kind->becomes, entry);
}

static bool lead_to_stub(struct walk *walk, struct edge_ref ref, unsigned becomes) {
  graft_graph *graph = walk->entries.graph;
  struct edge *edge = edge_at(graph, ref);
  /* If a branch would get the callable stub too, its instruction need not be fetched. */
  bool is_same_either_way =
      walk->branch_entry == ENTRY_CALLABLE_STUB && edge->addend == graph->arch->pc_addend;
  if (is_same_either_way || !is_branch(graph, ref))
    return retarget(walk, ref, becomes,
                    entry_for(&walk->entries, ENTRY_CALLABLE_STUB, edge->target, 0));
  /* `call f+8` must land 8 bytes into f, not 8 bytes into f's stub. */
  int64_t addend = (int64_t)((uint64_t)edge->addend - (uint64_t)graph->arch->pc_addend);
  edge->addend = (int64_t)graph->arch->pc_addend;
  return retarget(walk, ref, becomes,
                  entry_for(&walk->entries, walk->branch_entry, edge->target, addend));
}

/* The only pointer in a CIE is to the personality routine, and the byte before it gives its
 * encoding. With DW_EH_PE_indirect it points instead to a variable, such as
 * DW.ref.__gxx_personality_v0, that holds the routine's address. */
static bool is_personality_routine(const graft_graph *graph, struct edge_ref ref) {
  enum {
    DW_EH_PE_INDIRECT = 0x80
  };
  const struct block *block = &graph->blocks.items[ref.block];
  uint32_t offset = edge_at(graph, ref)->offset;
  return block->section == SECTION_EH_FRAME && !(block->flags & BLOCK_FDE) && offset &&
         !(block->content[offset - 1] & DW_EH_PE_INDIRECT);
}

__attribute__((noinline)) static bool
lower_short_edge_to_outside(struct walk *walk, struct edge_ref ref, const struct edge_kind *kind) {
  graft_graph *graph = walk->entries.graph;
  /* Older assemblers give a call a plain PC-relative relocation, and not a PLT one. */
  if (kind->formula == FORMULA_DELTA && is_branch(graph, ref))
    return lead_to_stub(walk, ref, walk->kinds[graph->arch->branch_kind].becomes);
  /* The unwinder only calls a personality routine, so a stub will do for its address. */
  if (is_personality_routine(graph, ref)) {
    note_short_edge_inside(walk, ref, kind);
    return lead_to_stub(walk, ref, edge_at(graph, ref)->kind);
  }
  return VECTOR_PUSH(graph->arena, &walk->short_edges, ref);
}

static bool lead_to_own_place(struct walk *walk, struct edge_ref ref,
                              const struct edge_kind *kind) {
  graft_graph *graph = walk->entries.graph;
  const struct edge *edge = edge_at(graph, ref);
  uint64_t offset = edge->offset + (kind->traits & EDGE_JUMPS ? kind->width : 0);
  return retarget(walk, ref, edge->kind, graph_add_anonymous(graph, ref.block, offset));
}

static bool refuse(graft_graph *graph, struct edge_ref ref, const char *why, const char *remedy) {
  const struct edge *edge = edge_at(graph, ref);
  graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, ref.block, edge->offset, "%s refers to '%s', %s",
                edge_label(graph, ref), graph_symbol_label(graph, edge->target), why);
  return error_hint(&graph->error, "%s", remedy);
}

static bool check_target(graft_graph *graph, struct edge_ref ref, const struct edge_kind *kind,
                         const struct symbol *target) {
  bool is_tls = target->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  if (!(kind->traits & EDGE_ANY_TARGET) && is_tls != !!(kind->traits & EDGE_TLS))
    return refuse(graph, ref, is_tls ? "which is thread-local" : "which is not thread-local",
                  "declare it the same way where it is defined and where it is used");
  if (target->kind != GRAFT_SYMBOL_IMPORTED)
    return true;
  if (kind->traits & EDGE_OWN_TLS)
    return refuse(graph, ref, "which is another module's thread-local",
                  "declare it with default visibility and no tls_model");
  if (kind->formula == FORMULA_SIZE && !target->size)
    return refuse(graph, ref, "whose size is not known outside its own link",
                  "link the object that defines it");
  return true;
}

static void note_thread_local(struct lowering *lowering, const struct edge_kind *kind,
                              const struct symbol *target) {
  lowering->has_tls_edges = true;
  if (target->kind == GRAFT_SYMBOL_IMPORTED)
    return;
  lowering->needs_static_tls |= (kind->traits & EDGE_STATIC_TLS) != 0;
  lowering->prefers_static_tls |= kind->entry == ENTRY_TLS_DESCRIPTOR;
}

bool lower_edge(struct walk *walk, struct edge_ref ref) {
  graft_graph *graph = walk->entries.graph;
  struct lowering *lowering = walk->entries.lowering;
  const struct edge *edge = edge_at(graph, ref);
  const struct edge_kind *kind = &walk->kinds[edge->kind];
  const struct symbol *target = &graph->symbols.items[edge->target];
  if (UNLIKELY(!is_usable_target(graph, target))) {
    lowering->has_bad_target = true;
    return true;
  }
  if (!check_target(graph, ref, kind, target))
    return false;
  if (UNLIKELY(kind->traits & EDGE_TLS))
    note_thread_local(lowering, kind, target);

  if (kind->traits & EDGE_REQUEST)
    return lower_request(walk, ref, kind);
  if (UNLIKELY(target->kind == GRAFT_SYMBOL_UNDEFINED) && graph->arch->missing_weak_is_at_place &&
      (kind->formula == FORMULA_DELTA || kind->formula == FORMULA_PAGE_DELTA))
    return lead_to_own_place(walk, ref, kind);
  if (kind->entry == ENTRY_STUB)
    return is_inside(target) || lead_to_stub(walk, ref, kind->becomes);
  if (!(kind->traits & EDGE_SHORT))
    return true;
  if (!is_inside(target))
    return lower_short_edge_to_outside(walk, ref, kind);
  note_short_edge_inside(walk, ref, kind);
  return true;
}

/* An ifunc's address is that of a stub. The stub's slot holds the resolver until the module starts,
 * and then the function that the resolver chose. */
__attribute__((noinline)) static bool lower_ifuncs(struct entries *entries) {
  graft_graph *graph = entries->graph;
  for (graft_symbol i = 0; i < entries->symbol_count; i++) {
    struct symbol symbol = graph->symbols.items[i];
    if (!(symbol.flags & SYMBOL_IFUNC) || !is_live_definition(graph, &symbol))
      continue;
    graft_symbol resolver = graph_add_anonymous(graph, symbol.place, symbol.value);
    graft_symbol stub = add_canonical_stub(entries, SECTION_IFUNC_SLOTS, resolver);
    if (stub == GRAFT_NONE)
      return false;
    graph_define_at(graph, i, stub);
  }
  return true;
}

static const uint8_t *find_plain_symbols(graft_graph *graph) {
  uint8_t *plain = arena_alloc(graph->arena, graph->symbols.count);
  if (!plain)
    return NULL;
  const struct symbol *symbols = graph->symbols.items;
  size_t count = graph->symbols.count;
  memset(plain, EDGE_PLAIN, graph->plain_locals);
  /* This loop has no branch, so the rarer test for dead blocks gets a loop of its own. */
  for (size_t i = graph->plain_locals; i < count; i++) {
    graph_prefetch_ahead(graph, &symbols[i]);
    plain[i] =
        (symbols[i].kind == GRAFT_SYMBOL_DEFINED) & !(symbols[i].flags & GRAFT_SYMBOL_THREAD_LOCAL);
  }
  if (UNLIKELY(graph->has_dead_blocks))
    for (size_t i = 0; i < count; i++)
      plain[i] = plain[i] && is_usable_target(graph, &symbols[i]);
  return plain;
}

/* Where there is much code, every stub is callable. Lowering then need not read each call's
 * instruction, which would miss the cache, to see that it really is a call. */
static enum entry_kind choose_branch_entry(const graft_graph *graph) {
  uint64_t bytes = 0;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    if (block->section == SECTION_TEXT && !(block->flags & BLOCK_DEAD))
      bytes += block->size;
    if (UNLIKELY(bytes >= MUCH_CODE))
      return ENTRY_CALLABLE_STUB;
  }
  return ENTRY_STUB;
}

bool start_walk(struct walk *walk, graft_graph *graph, struct lowering *lowering) {
  *walk = (struct walk){{graph, lowering, graph->symbols.count, .tls_module = GRAFT_NONE},
                        .kinds = graph->arch->edge_kinds,
                        .branch_entry = choose_branch_entry(graph)};
  lowering->first_entry = graph->symbols.count;
  if (UNLIKELY(graph->has_ifuncs) && !lower_ifuncs(&walk->entries))
    return false;
  if (GRAFT_FAST_PATHS) {
    walk->plain_symbols = find_plain_symbols(graph);
    if (!walk->plain_symbols)
      return false;
  }
  /* In position-independent code, about one edge in ten goes through the GOT or a stub. */
  return VECTOR_RESERVE(graph->arena, &lowering->relaxable, graph->edges.count / 10);
}

bool finish_walk(struct walk *walk) {
  walk->entries.lowering->callable_stubs = walk->entries.made[ENTRY_CALLABLE_STUB];
  if (walk->entries.lowering->has_bad_target)
    return true;
  for (graft_section section = SECTION_INIT; section <= SECTION_FINI; section++)
    if (walk->has_fragments[section] && !frame_fragments(walk->entries.graph, section))
      return false;
  return !walk->short_edges.count ||
         plan_reach(&walk->entries, walk->short_edges.items, walk->short_edges.count);
}
