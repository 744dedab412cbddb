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
  struct edge_ref ref;      /* of the adrp's edge */
  struct edge *page, *load; /* once it is known that the pair can reach its slot's target */
};

/* Moves the adrp edges from lowering->relaxable to `pairs`, and returns their number. They are
 * mixed with the branches in no order, so this has no branch on the kind to mispredict. */
static size_t take_pages(const graft_graph *graph, struct lowering *lowering, struct pair *pairs) {
  struct edge_ref *branches = lowering->relaxable.items;
  size_t count = 0;
  VECTOR_FOR_EACH (next, &lowering->relaxable) {
    struct edge_ref ref = *next;
    bool is_page = edge_at(graph, ref)->kind == GRAFT_AARCH64_SLOT_PAGE21;
    *branches = pairs[count].ref = ref;
    count += is_page;
    branches += !is_page;
  }
  lowering->relaxable.count -= (uint32_t)count;
  return count;
}

/* Keeps the pairs that are in range, and returns their number. Takes its shortcut from each slot
 * that has a lone adrp. */
static size_t check_pairs(const graft_graph *graph, graft_symbol first_entry, struct pair *pairs,
                          size_t count, struct shortcut *shortcuts) {
  const struct block *blocks = graph->blocks.items;
  struct edge *edges = graph->edges.items;
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    struct edge_ref ref = pairs[i].ref;
    const struct block *block = &blocks[ref.block];
    struct edge *page = &edges[block->first_edge + ref.index];
    if (page->target < first_entry || shortcuts[page->target - first_entry].entry != ENTRY_GOT_SLOT)
      continue;
    struct shortcut *shortcut = &shortcuts[page->target - first_entry];
    struct edge *load = load_beside(block, page, ref.index);
    if (!load || page->addend || !is_adrp_then_ldr(block->content + page->offset))
      shortcut->entry = ENTRY_NONE;
    else if (fits_signed(page_of(shortcut->value) - page_of(block->address + page->offset), 33))
      pairs[kept++] = (struct pair){ref, page, load};
  }
  return kept;
}

static inline bool bypass_stub(const struct block *block, struct edge *edge,
                               const struct shortcut *shortcut) {
  uint64_t distance = shortcut->value - (block->address + edge->offset);
  if (!fits_signed(distance, 32)) /* no kind reaches further */
    return false;
  const struct edge_kind *kind = &aarch64_edge_kinds[edge->kind];
  if (shortcut->entry != ENTRY_STUB || !(kind->traits & EDGE_RELAXABLE) || edge->addend ||
      !fits_signed(distance, kind->bits) || !is_aligned_for(kind, distance))
    return false;
  take_shortcut(edge, kind->becomes, shortcut);
  return true;
}

bool aarch64_relax(graft_graph *graph, struct lowering *lowering) {
  struct shortcut *shortcuts = find_shortcuts(graph, lowering);
  struct pair *pairs = arena_alloc(graph->arena, lowering->relaxable.count * sizeof *pairs);
  if (!shortcuts || !pairs)
    return false;
  size_t count = take_pages(graph, lowering, pairs);
  relax_edges(graph, lowering, shortcuts, GRAFT_EDGE_KEEP_ALIVE, bypass_stub);

  count = check_pairs(graph, lowering->first_entry, pairs, count, shortcuts);
  for (size_t i = 0; i < count; i++) {
    const struct shortcut *shortcut = &shortcuts[pairs[i].page->target - lowering->first_entry];
    if (shortcut->entry != ENTRY_GOT_SLOT)
      continue;
    take_shortcut(pairs[i].page, GRAFT_AARCH64_ADR_PREL_PG_HI21, shortcut);
    take_shortcut(pairs[i].load, GRAFT_AARCH64_RELAXED_ADD, shortcut);
    lowering->relaxed_loads++;
  }
  return true;
}
