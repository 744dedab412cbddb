#include "feature/lazy/slot.h"

#include "base/list.h"
#include "link/lower.h"
#include "os/cancellation.h"

#include <errno.h>

static uint64_t on_lazy_call(struct lazy_slot *lazy) {
  struct slot *slot = CONTAINER_OF(lazy, struct slot, lazy);
  int saved_errno = errno;
  int cancellation = cancellation_disable();
  uint64_t body = slot->find_body(slot);
  cancellation_restore(cancellation);
  errno = saved_errno;
  return body;
}

void slot_init(struct slot *slot, uint64_t (*find_body)(struct slot *slot)) {
  host_prepare_entry_points();
  slot->lazy.on_call = on_lazy_call;
  slot->find_body = find_body;
  slot_set_body(slot, 0);
}

uint64_t slot_body(const struct slot *slot) {
  uint64_t target = slot->lazy.target;
  return target == (uintptr_t)host_lazy_entry ? 0 : target;
}

void slot_set_body(struct slot *slot, uint64_t body) {
  slot->lazy.target = body ? body : (uintptr_t)host_lazy_entry;
}

graft_symbol slots_add(graft_graph *graph, const void *slots, size_t size) {
  graph->arch = host_arch;
  graft_block block = graph_add_block(graph, SECTION_DATA, slots, size, 3);
  if (block == GRAFT_NONE || !graph_edit_content(graph, block))
    return GRAFT_NONE;
  return graph_add_anonymous(graph, block, 0);
}

graft_symbol slot_add_stub(graft_graph *graph, graft_symbol slots, size_t offset, const char *name,
                           uint16_t flags) {
  graft_symbol slot = graph_add_anonymous(graph, graph->symbols.items[slots].place, offset);
  graft_symbol code = add_code(graph, SECTION_TEXT, host_arch->redirect_stub, &slot);
  if (code == GRAFT_NONE || !name)
    return code;
  struct symbol stub = graph->symbols.items[code];
  stub.name = name;
  stub.size = host_arch->redirect_stub->size;
  stub.flags = flags | GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION;
  return graph_add_global(graph, stub, GRAFT_NONE);
}
