/* Threads that link in turn all use the first slot. A thread that returns its memory to a slot that
 * another has just filled moves on to the next, so those that link at once soon have a slot each.
 */
#include "session/scratch.h"

#include "os/host.h"

enum {
  MOST_KEPT_BYTES = 32 << 20,
  MOST_BYTES_IN_LATER_SLOT = 64 << 10,
  STILL_CACHED_CYCLES = 500000, /* a fifth of a millisecond or so */
};

static _Thread_local uint8_t own_slot; /* for every session */

size_t scratch_own_slot(void) {
  return own_slot;
}

struct arena scratch_take(struct scratch *scratch, struct heap *heap, bool *is_cold) {
  struct arena arena = {.heap = heap};
  uint8_t own = own_slot;
  for (size_t i = 0; i < SCRATCH_SLOTS && !arena.spare; i++)
    arena.spare = atomic_exchange(&scratch->slots[(own + i) % SCRATCH_SLOTS].chunks, NULL);
  _Atomic uint64_t *last = &scratch->slots[own].last_link_cycles;
  uint64_t now = host_cycles();
  *is_cold = now - atomic_load_explicit(last, memory_order_relaxed) >= STILL_CACHED_CYCLES;
  atomic_store_explicit(last, now, memory_order_relaxed);
  return arena;
}

static void free_chunks(struct arena_chunk *chunks, struct heap *heap) {
  if (UNLIKELY(chunks))
    arena_free(&(struct arena){.spare = chunks, .heap = heap});
}

void scratch_return(struct scratch *scratch, struct arena arena) {
  bool has_taken_long = arena_has_grown(&arena);
  size_t kept = arena_reset(&arena, arena.heap->limit ? 0 : MOST_KEPT_BYTES);
  uint8_t own = UNLIKELY(kept > MOST_BYTES_IN_LATER_SLOT) ? 0 : own_slot;
  if (kept <= MOST_BYTES_IN_LATER_SLOT &&
      atomic_load_explicit(&scratch->slots[own].chunks, memory_order_relaxed))
    own = (own + 1) % SCRATCH_SLOTS;
  own_slot = own;
  struct scratch_slot *slot = &scratch->slots[own];
  if (has_taken_long)
    atomic_store_explicit(&slot->last_link_cycles, host_cycles(), memory_order_relaxed);
  free_chunks(atomic_exchange(&slot->chunks, arena.spare), arena.heap);
}

void scratch_free(struct scratch *scratch, struct heap *heap) {
  for (size_t i = 0; i < SCRATCH_SLOTS; i++)
    free_chunks(scratch->slots[i].chunks, heap);
}
