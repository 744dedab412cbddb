/* AArch64's relaxations. A branch to a stub becomes a direct branch, and a load from a GOT slot
 * becomes the computation of the address:
 *
 *   adrp xN, :got:symbol                     adrp xN, symbol
 *   ldr  xN, [xN, :got_lo12:symbol]    ->    add  xN, xN, :lo12:symbol
 *
 * The ABI allows that only for two adjacent instructions with one register. That is not enough: if
 * the same slot has an adrp without its own ldr, the code may branch from there to the ldr of a
 * pair. So such an adrp stops all relaxation of its slot. */
#include "arch/aarch64/aarch64.h"

#include "link/relax.h"

static inline bool is_adrp_then_ldr(const uint8_t *code) {
  const uint32_t adrp_mask = 0x9f000000, adrp = 0x90000000;
  const uint32_t ldr_mask = 0xffc003ff, ldr = 0xf9400000; /* the mask includes both registers */
  uint32_t first = load32(code);
  uint32_t reg = first & 31;
  return (first & adrp_mask) == adrp && reg != 31 &&
         (load32(code + INSTRUCTION_BYTES) & ldr_mask) == (ldr | reg << 5 | reg);
}

static inline bool loads_after(const struct edge *load, const struct edge *page) {
  return load->kind == GRAFT_AARCH64_LDST64_ABS_LO12_NC && load->target == page->target &&
         load->offset == page->offset + INSTRUCTION_BYTES && !load->addend;
}

/* The edge of the instruction after the adrp, if that loads from the same slot. ELF lists
 * relocations in ascending order, and Mach-O in descending order. */
static inline struct edge *load_beside(const struct block *block, struct edge *page,
                                       uint32_t index) {
  if (index + 1 < block->edge_count && loads_after(page + 1, page))
    return page + 1;
  return index > 0 && loads_after(page - 1, page) ? page - 1 : NULL;
}

struct pair {
  struct edge *page, *load;
};

static inline bool bypass_stub(struct edge *edge, const struct shortcut *shortcut,
                               uint64_t distance) {
  const struct edge_kind *kind = &aarch64_edge_kinds[edge->kind];
  if (!(kind->traits & EDGE_RELAXABLE) || edge->addend || !fits_signed(distance, kind->bits) ||
      !is_aligned_for(kind, distance))
    return false;
  take_shortcut(edge, kind->becomes, shortcut);
  return true;
}

/* Bypasses the stubs, and lists the pairs that are in range. Takes its shortcut from each slot that
 * has a lone adrp. Returns the end of the list. */
static struct pair *survey(graft_graph *graph, struct lowering *lowering,
                           struct shortcut *shortcuts, struct pair *pairs) {
  const struct block *blocks = graph->blocks.items;
  struct edge *edges = graph->edges.items;
  graft_symbol first_entry = lowering->first_entry;
  uint32_t entry_count = graph->symbols.count - first_entry;
  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    const struct block *block = &blocks[ref->block];
    struct edge *edge = &edges[block->first_edge + ref->index];
    uint32_t entry = edge->target - first_entry; /* a pass may have retargeted the edge */
    if (entry >= entry_count)
      continue;
    struct shortcut *shortcut = &shortcuts[entry];
    uint64_t place = block->address + edge->offset;
    /* Branches and loads come in no order, so the test that they share goes first. It allows twice
     * the reach of adrp. A lone adrp that is further still from the target is over 4 GiB from every
     * pair that can be relaxed, and so shares no ldr with one. */
    if (!fits_signed(shortcut->value - place, 34))
      continue;
    if (edge->kind != GRAFT_AARCH64_SLOT_PAGE21) {
      lowering->bypassed_stubs +=
          shortcut->entry == ENTRY_STUB && bypass_stub(edge, shortcut, shortcut->value - place);
    } else if (shortcut->entry == ENTRY_GOT_SLOT) {
      struct edge *load = load_beside(block, edge, ref->index);
      if (!load || edge->addend || !is_adrp_then_ldr(block->content + edge->offset))
        shortcut->entry = ENTRY_NONE;
      else if (fits_signed(page_of(shortcut->value) - page_of(place), 33))
        *pairs++ = (struct pair){edge, load};
    }
  }
  return pairs;
}

bool aarch64_relax(graft_graph *graph, struct lowering *lowering) {
  struct shortcut *shortcuts = find_shortcuts(graph, lowering);
  struct pair *pair = arena_alloc(graph->arena, lowering->relaxable.count * sizeof *pair);
  if (!shortcuts || !pair)
    return false;
  for (const struct pair *end = survey(graph, lowering, shortcuts, pair); pair < end; pair++) {
    const struct shortcut *shortcut = &shortcuts[pair->page->target - lowering->first_entry];
    if (shortcut->entry != ENTRY_GOT_SLOT)
      continue;
    take_shortcut(pair->page, GRAFT_AARCH64_ADR_PREL_PG_HI21, shortcut);
    take_shortcut(pair->load, GRAFT_AARCH64_RELAXED_ADD, shortcut);
    lowering->relaxed_loads++;
  }
  return true;
}
