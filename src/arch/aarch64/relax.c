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

static bool is_adrp_then_ldr(const uint8_t *code) {
  const uint32_t adrp_mask = 0x9f000000, adrp = 0x90000000;
  const uint32_t ldr_mask = 0xffc003ff, ldr = 0xf9400000; /* the mask includes both registers */
  uint32_t first = load32(code);
  uint32_t reg = first & 31;
  return (first & adrp_mask) == adrp && reg != 31 &&
         (load32(code + INSTRUCTION_BYTES) & ldr_mask) == (ldr | reg << 5 | reg);
}

static bool loads_after(const struct edge *load, const struct edge *page) {
  return load->kind == GRAFT_AARCH64_LDST64_ABS_LO12_NC && load->target == page->target &&
         load->offset == page->offset + INSTRUCTION_BYTES && !load->addend;
}

/* The edge of the ldr that makes a pair with the adrp, or NULL. ELF lists relocations in ascending
 * order, and Mach-O in descending order. */
static struct edge *paired_load(const struct block *block, struct edge *page, uint32_t index) {
  struct edge *load = NULL;
  if (index + 1 < block->edge_count && loads_after(page + 1, page))
    load = page + 1;
  else if (index > 0 && loads_after(page - 1, page))
    load = page - 1;
  return load && !page->addend && is_adrp_then_ldr(block->content + page->offset) ? load : NULL;
}

static void keep_slots_with_lone_pages(graft_graph *graph, const struct lowering *lowering,
                                       struct shortcut *shortcuts) {
  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    struct edge *edge = edge_at(graph, *ref);
    if (edge->kind == GRAFT_AARCH64_SLOT_PAGE21 && edge->target >= lowering->first_entry &&
        !paired_load(&graph->blocks.items[ref->block], edge, ref->index))
      shortcuts[edge->target - lowering->first_entry].entry = ENTRY_NONE;
  }
}

static inline bool bypass(const struct block *block, struct edge *edge, uint32_t index,
                          const struct shortcut *shortcut) {
  const struct edge_kind *kind = &aarch64_edge_kinds[edge->kind];
  bool is_load = edge->kind == GRAFT_AARCH64_SLOT_PAGE21;
  if (!(kind->traits & EDGE_RELAXABLE) || edge->addend ||
      shortcut->entry != (is_load ? ENTRY_GOT_SLOT : ENTRY_STUB))
    return false;
  struct fixup direct = {.symbol = shortcut->value, .place = block->address + edge->offset};
  uint64_t value = simple_value(kind->formula, direct);
  if (!is_in_range(kind, value) || !is_aligned_for(kind, value))
    return false;
  if (is_load) {
    struct edge *load = paired_load(block, edge, index);
    if (!load) /* a second edge at the same place has taken it */
      return false;
    take_shortcut(load, GRAFT_AARCH64_RELAXED_ADD, shortcut);
  }
  take_shortcut(edge, kind->becomes, shortcut);
  return true;
}

bool aarch64_relax(graft_graph *graph, struct lowering *lowering) {
  struct shortcut *shortcuts = find_shortcuts(graph, lowering);
  if (!shortcuts)
    return false;
  keep_slots_with_lone_pages(graph, lowering, shortcuts);
  relax_edges(graph, lowering, shortcuts, GRAFT_AARCH64_SLOT_PAGE21, bypass);
  return true;
}
