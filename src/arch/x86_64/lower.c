/* Lowering: the one walk over every live edge before addresses are known. It turns requests into
 * edges to GOT slots and stubs, and notes what relaxing and placement will need to know. */
#include "arch/x86_64/x86_64.h"

#include "graph/describe.h"

/* Nearly every edge is one of these to an ordinary symbol of the link, and needs no work. */
static const uint8_t is_self_sufficient[EDGE_KIND_COUNT] = {[GRAFT_EDGE_POINTER64] = true,
                                                            [GRAFT_EDGE_DELTA32] = true,
                                                            [GRAFT_EDGE_DELTA64] = true,
                                                            [GRAFT_EDGE_BACK_DELTA32] = true,
                                                            [GRAFT_X86_BRANCH32] = true};

struct walk {
  struct entries entries;
  graft_symbol tls_base; /* offset zero in the module's thread-locals */
  VECTOR(struct edge_ref) short_edges;
};

static bool is_inside(const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED || symbol->kind == GRAFT_SYMBOL_BOUNDARY;
}

/* Whether the field is the operand of a direct call, jump or conditional jump. */
static bool is_branch(const graft_graph *graph, struct edge_ref ref) {
  const struct block *block = &graph->blocks.items[ref.block];
  uint32_t offset = edge_at(graph, ref)->offset;
  if (block_protection(graph, block) != GRAFT_CODE || offset < 1)
    return false;
  uint8_t opcode = block->content[offset - 1];
  return opcode == 0xe8 || opcode == 0xe9 ||
         (offset >= 2 && (opcode & 0xf0) == 0x80 && block->content[offset - 2] == 0x0f);
}

static bool redirect(struct walk *walk, struct edge_ref ref, graft_edge_kind kind,
                     graft_symbol target) {
  graft_graph *graph = walk->entries.graph;
  if (target == GRAFT_NONE)
    return false;
  struct edge *edge = edge_at(graph, ref);
  /* Any other addend picks a part of the slot or stub, which its target would not have. */
  bool can_relax = kind == GRAFT_X86_SLOT_LOAD32 || kind == GRAFT_X86_STUB_BRANCH32;
  if (can_relax && edge->addend != END_OF_FIELD) {
    can_relax = false;
    kind = GRAFT_EDGE_DELTA32;
  }
  edge->kind = kind;
  edge->target = target;
  return !can_relax || VECTOR_PUSH(graph->arena, &walk->entries.lowering->relaxable, ref);
}

static bool use_entry(struct walk *walk, struct edge_ref ref, graft_edge_kind kind,
                      enum entry_kind entry) {
  graft_symbol target = edge_at(walk->entries.graph, ref)->target;
  return redirect(walk, ref, kind, x86_entry_for(&walk->entries, entry, target));
}

static bool branch_through_stub(struct walk *walk, struct edge_ref ref) {
  graft_graph *graph = walk->entries.graph;
  struct edge edge = *edge_at(graph, ref);
  if (edge.addend == END_OF_FIELD || !is_branch(graph, ref))
    return use_entry(walk, ref, GRAFT_X86_STUB_BRANCH32, ENTRY_STUB);
  /* `call f+8` must land 8 bytes into f, not into f's stub. */
  edge_at(graph, ref)->addend = END_OF_FIELD;
  return redirect(walk, ref, GRAFT_X86_STUB_BRANCH32,
                  x86_add_stub(&walk->entries, SECTION_GOT, edge.target,
                               (int64_t)((uint64_t)edge.addend - END_OF_FIELD)));
}

static bool lower_short_edge_to_outside(struct walk *walk, struct edge_ref ref) {
  graft_graph *graph = walk->entries.graph;
  graft_edge_kind kind = edge_at(graph, ref)->kind;
  /* Older assemblers write calls with R_X86_64_PC32. */
  if (kind == GRAFT_EDGE_DELTA32 && is_branch(graph, ref))
    return branch_through_stub(walk, ref);
  /* The unwinder only calls a personality routine, so a stub will do for its address. */
  if (graph->blocks.items[ref.block].section == SECTION_EH_FRAME) {
    if (kind != GRAFT_EDGE_DELTA32)
      x86_require_low_addresses(&walk->entries.lowering->reach, ref);
    return use_entry(walk, ref, kind, ENTRY_STUB);
  }
  return VECTOR_PUSH(graph->arena, &walk->short_edges, ref);
}

static bool lower_local_dynamic(struct walk *walk, struct edge_ref ref) {
  if (walk->tls_base == GRAFT_NONE) {
    graft_symbol base =
        graph_add_local(walk->entries.graph, (struct symbol){.kind = GRAFT_SYMBOL_ABSOLUTE,
                                                             .flags = GRAFT_SYMBOL_THREAD_LOCAL});
    if (base == GRAFT_NONE)
      return false;
    walk->tls_base = x86_entry_for(&walk->entries, ENTRY_TLS_PAIR, base);
  }
  return redirect(walk, ref, GRAFT_EDGE_DELTA32, walk->tls_base);
}

static bool refuse(graft_graph *graph, struct edge_ref ref, const char *why, const char *remedy) {
  const struct edge *edge = edge_at(graph, ref);
  graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, ref.block, edge->offset, "%s refers to '%s', %s",
                edge_label(graph, ref), graph_symbol_label(graph, edge->target), why);
  return error_hint(&graph->error, "%s", remedy);
}

static bool check_thread_locality(graft_graph *graph, struct edge_ref ref, uint8_t traits,
                                  const struct symbol *target) {
  bool is_tls = target->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  if ((traits & EDGE_ANY_TARGET) || is_tls == !!(traits & EDGE_TLS))
    return true;
  return refuse(graph, ref, is_tls ? "which is thread-local" : "which is not thread-local",
                "declare it the same way where it is defined and where it is used");
}

__attribute__((noinline)) static bool lower_edge(struct walk *walk, struct edge_ref ref) {
  graft_graph *graph = walk->entries.graph;
  struct lowering *lowering = walk->entries.lowering;
  struct edge *edge = edge_at(graph, ref);
  const struct symbol *target = &graph->symbols.items[edge->target];
  uint8_t traits = graph->arch->edge_kinds[edge->kind].traits;
  if (!is_usable_target(graph, target)) {
    lowering->has_bad_target = true;
    return true;
  }
  if (!check_thread_locality(graph, ref, traits, target))
    return false;
  bool is_imported = target->kind == GRAFT_SYMBOL_IMPORTED;
  lowering->needs_static_tls |= (traits & EDGE_STATIC_TLS) && !is_imported;

  switch (edge->kind) {
  case GRAFT_EDGE_POINTER32:
  case GRAFT_EDGE_POINTER32_SIGNED:
    if (!is_inside(target))
      return lower_short_edge_to_outside(walk, ref);
    x86_require_low_addresses(&lowering->reach, ref);
    return true;
  case GRAFT_EDGE_DELTA32:
    return is_inside(target) || lower_short_edge_to_outside(walk, ref);
  case GRAFT_X86_BRANCH32:
    return is_inside(target) || branch_through_stub(walk, ref);
  case GRAFT_EDGE_SIZE32:
  case GRAFT_EDGE_SIZE64:
    return !is_imported || target->size ||
           refuse(graph, ref, "whose size is not known outside its own link",
                  "link the object that defines it");
  case GRAFT_X86_GOT_DELTA32:
    return use_entry(walk, ref, GRAFT_EDGE_DELTA32, ENTRY_GOT_SLOT);
  case GRAFT_X86_GOT_DELTA64:
    return use_entry(walk, ref, GRAFT_EDGE_DELTA64, ENTRY_GOT_SLOT);
  case GRAFT_X86_GOT_LOAD32:
    return use_entry(walk, ref, GRAFT_X86_SLOT_LOAD32, ENTRY_GOT_SLOT);
  case GRAFT_X86_GOT_OFFSET32:
    return use_entry(walk, ref, GRAFT_X86_FROM_GOT32, ENTRY_GOT_SLOT);
  case GRAFT_X86_GOT_OFFSET64:
    return use_entry(walk, ref, GRAFT_X86_FROM_GOT64, ENTRY_GOT_SLOT);
  case GRAFT_X86_STUB_OFFSET64:
    /* 64 bits reach everything, so no stub is needed. */
    return redirect(walk, ref, GRAFT_X86_FROM_GOT64, edge->target);
  case GRAFT_X86_TLS_OFFSET32:
    return !is_imported || refuse(graph, ref, "which is another module's thread-local",
                                  "declare it with default visibility and no tls_model");
  case GRAFT_X86_TLS_IE32:
    return use_entry(walk, ref, GRAFT_EDGE_DELTA32, ENTRY_TP_SLOT);
  case GRAFT_X86_TLS_GD32:
    return use_entry(walk, ref, GRAFT_EDGE_DELTA32, ENTRY_TLS_PAIR);
  case GRAFT_X86_TLS_LD32:
    return lower_local_dynamic(walk, ref);
  case GRAFT_X86_TLS_DESC32:
    lowering->prefers_static_tls |= !is_imported;
    return use_entry(walk, ref, GRAFT_EDGE_DELTA32, ENTRY_TLS_DESCRIPTOR);
  case GRAFT_X86_TLV_LOAD32:
    return use_entry(walk, ref, GRAFT_X86_SLOT_LOAD32, ENTRY_TLV_DESCRIPTOR);
  default:
    return true;
  }
}

/* An ifunc becomes a stub, so that it has one address, with the resolver in its slot for now. */
static bool lower_ifuncs(struct entries *entries) {
  graft_graph *graph = entries->graph;
  for (graft_symbol i = 0; i < entries->symbol_count; i++) {
    struct symbol symbol = graph->symbols.items[i];
    if (!(symbol.flags & SYMBOL_IFUNC) || symbol.kind != GRAFT_SYMBOL_DEFINED ||
        !is_usable_target(graph, &symbol))
      continue;
    graft_symbol resolver = graph_add_anonymous(graph, symbol.place, symbol.value);
    if (resolver == GRAFT_NONE)
      return false;
    graft_symbol stub = x86_add_stub(entries, SECTION_IFUNC_SLOTS, resolver, 0);
    if (stub == GRAFT_NONE)
      return false;
    graph_define_at(graph, i, stub);
  }
  return true;
}

/* For each symbol, whether it is an ordinary one: in a live block, and not thread-local. */
static const uint8_t *find_ordinary_symbols(graft_graph *graph) {
  uint8_t *ordinary = arena_alloc(graph->arena, graph->symbols.count);
  if (!ordinary)
    return NULL;
  uint8_t *next = ordinary;
  bool is_all_live = !graph->has_dead_blocks;
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    *next++ = symbol->kind == GRAFT_SYMBOL_DEFINED &&
              !(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) &&
              (is_all_live || is_usable_target(graph, symbol));
  return ordinary;
}

/* Most other edges are calls and loads whose stub or slot an earlier edge has had made. */
static inline bool reuse_entry(const struct entries *entries, struct edge *edge) {
  bool is_call = edge->kind == GRAFT_X86_BRANCH32;
  const graft_symbol *made = entries->made[is_call ? ENTRY_STUB : ENTRY_GOT_SLOT];
  if ((!is_call && edge->kind != GRAFT_X86_GOT_LOAD32) || edge->addend != END_OF_FIELD || !made ||
      made[edge->target] == GRAFT_NONE)
    return false;
  edge->kind = is_call ? GRAFT_X86_STUB_BRANCH32 : GRAFT_X86_SLOT_LOAD32;
  edge->target = made[edge->target];
  return true;
}

static inline bool lower_or_reuse(struct walk *walk, struct edge_ref ref) {
  graft_graph *graph = walk->entries.graph;
  return reuse_entry(&walk->entries, edge_at(graph, ref))
             ? VECTOR_PUSH(graph->arena, &walk->entries.lowering->relaxable, ref)
             : lower_edge(walk, ref);
}

static inline bool needs_work(const struct edge *edge, const uint8_t *ordinary) {
  return !(ordinary[edge->target] & is_self_sufficient[edge->kind]);
}

/* The edges that need work are scattered, so a branch on each would be mispredicted. This lists a
 * batch of them first. */
__attribute__((noinline)) static bool lower_large_block(struct walk *walk, graft_block block,
                                                        const uint8_t *ordinary) {
  enum {
    BATCH = 256
  };
  const graft_graph *graph = walk->entries.graph;
  uint32_t edge_count = graph->blocks.items[block].edge_count;
  for (size_t first = 0; first < edge_count; first += BATCH) {
    const struct edge *edges = block_edges(graph, &graph->blocks.items[block]);
    size_t end = min_u64(first + BATCH, edge_count);
    uint32_t work[BATCH];
    size_t count = 0;
#pragma GCC unroll 4
    for (size_t i = first; i < end; i++) {
      prefetch_ahead(&edges[i]);
      work[count] = (uint32_t)i;
      count += needs_work(&edges[i], ordinary);
    }
    for (size_t i = 0; i < count; i++)
      if (!lower_or_reuse(walk, (struct edge_ref){block, work[i]}))
        return false;
  }
  return true;
}

static inline bool lower_block(struct walk *walk, graft_block block, const uint8_t *ordinary) {
  enum {
    FEW_EDGES = 8
  };
  const graft_graph *graph = walk->entries.graph;
  uint32_t edge_count = graph->blocks.items[block].edge_count;
  if (edge_count > FEW_EDGES)
    return lower_large_block(walk, block, ordinary);
  for (struct edge_ref ref = {block, 0}; ref.index < edge_count; ref.index++)
    if (needs_work(edge_at(graph, ref), ordinary) && !lower_or_reuse(walk, ref))
      return false;
  return true;
}

bool x86_lower(graft_graph *graph, struct lowering *lowering) {
  struct walk walk = {{graph, lowering, graph->symbols.count, {0}}, .tls_base = GRAFT_NONE};
  uint32_t block_count = graph->blocks.count;
  lowering->first_entry = graph->symbols.count;
  if (graph->has_ifuncs && !lower_ifuncs(&walk.entries))
    return false;
  const uint8_t *ordinary = find_ordinary_symbols(graph);
  /* In position-independent code, about one edge in ten goes through the GOT or a stub. */
  if (!ordinary || !VECTOR_RESERVE(graph->arena, &lowering->relaxable, graph->edges.count / 10))
    return false;

  bool has_fragments[SECTION_FINI + 1] = {false};
  for (graft_block i = 0; i < block_count; i++) {
    const struct block *block = &graph->blocks.items[i];
    prefetch_ahead(block);
    if (block->flags & BLOCK_DEAD)
      continue;
    if (block->section <= SECTION_FINI)
      has_fragments[block->section] = true;
    if (!lower_block(&walk, i, ordinary))
      return false;
  }
  if (lowering->has_bad_target)
    return true;
  return (!has_fragments[SECTION_INIT] || x86_frame_fragments(graph, SECTION_INIT)) &&
         (!has_fragments[SECTION_FINI] || x86_frame_fragments(graph, SECTION_FINI)) &&
         x86_plan_reach(&walk.entries, walk.short_edges.items, walk.short_edges.count);
}
