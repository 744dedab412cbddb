/* Relaxation on many threads, each of which takes part of the list of edges. */
#include "link/relax.h"

#include "base/parallel.h"

struct shared_relax {
  graft_graph *graph;
  const struct lowering *lowering;
  const struct shortcut *shortcuts;
  relax_loop *relax;
  atomic_uint relaxed_loads, bypassed_stubs;
};

static void relax_portion(void *context, struct portion edges) {
  struct shared_relax *shared = context;
  struct lowering part = *shared->lowering;
  part.relaxable.items += edges.first;
  part.relaxable.count = edges.end - edges.first;
  shared->relax(shared->graph, &part, shared->shortcuts);
  shared->relaxed_loads += part.relaxed_loads;
  shared->bypassed_stubs += part.bypassed_stubs;
}

void relax_in_parallel(graft_graph *graph, struct lowering *lowering,
                       const struct shortcut *shortcuts, relax_loop *relax) {
  struct shared_relax shared = {graph, lowering, shortcuts, relax, 0, 0};
  parallel_for(graph->workers, lowering->relaxable.count, LIGHT_ITEMS_PER_PORTION, relax_portion,
               &shared);
  lowering->relaxed_loads = shared.relaxed_loads;
  lowering->bypassed_stubs = shared.bypassed_stubs;
}
