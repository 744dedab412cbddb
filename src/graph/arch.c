#include "graph/arch.h"

#include "graph/describe.h"

#include <inttypes.h>
#include <stdio.h>

bool arch_select(graft_graph *graph, const struct arch *arch, graft_object object) {
  if (graph->arch == arch)
    return true;
  if (graph->arch) {
    graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "is %s code, but the link so far is %s",
                  arch->name, graph->arch->name);
    return error_hint(&graph->error, "link each processor's objects on their own");
  }
  /* A host may have added data, with edges of the kinds that most processors share. */
  for (uint32_t i = 0; i < graph->edges.count; i++)
    if (!arch_edge_kind(arch, graph->edges.items[i].kind))
      return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                           "is %s code, which has no %s edge like the one that the host added",
                           arch->name, host_arch->edge_kinds[graph->edges.items[i].kind].name);
  graph->arch = arch;
  return true;
}

const char *edge_label(const graft_graph *graph, struct edge_ref ref) {
  const struct edge_kind *kind = &graph->arch->edge_kinds[edge_at(graph, ref)->kind];
  graft_object object = graph->blocks.items[ref.block].object;
  bool is_elf = object != GRAFT_NONE && graph->objects.items[object].format == FORMAT_ELF;
  return is_elf && kind->relocation ? kind->relocation : kind->name;
}

/* The edge that leads on from a GOT slot or stub that the linker made, or NULL if it is none. */
static const struct edge *edge_of_entry(const graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->name || symbol->kind != GRAFT_SYMBOL_DEFINED)
    return NULL;
  const struct block *block = &graph->blocks.items[symbol->place];
  bool is_entry = block->section == SECTION_GOT || block->section == SECTION_STUBS;
  return is_entry && block->object == GRAFT_NONE && block->edge_count ? block_edges(graph, block)
                                                                      : NULL;
}

/* Lowering has led the edge to a GOT slot or a stub, so this names the symbol behind that. */
static void blame_entry(graft_graph *graph, struct edge_ref ref, const char *how_far) {
  enum {
    DEEPEST = 2 /* a stub or a slot may lead to one more entry */
  };
  const struct edge *edge = edge_at(graph, ref);
  const struct block *entry = &graph->blocks.items[graph->symbols.items[edge->target].place];
  graft_symbol target = edge->target;
  for (int depth = 0; depth < DEEPEST && edge_of_entry(graph, target); depth++)
    target = edge_of_entry(graph, target)->target;
  graph_fail_at(graph, GRAFT_ERROR_OUT_OF_REACH, ref.block, edge->offset,
                "cannot reach the %s for '%s' (%s)",
                entry->section == SECTION_STUBS ? "stub" : "GOT slot",
                graph_symbol_label(graph, target), how_far);
}

bool fail_out_of_reach(graft_graph *graph, struct edge_ref ref, const char *how_far) {
  const struct edge *edge = edge_at(graph, ref);
  const struct edge_kind *kind = &graph->arch->edge_kinds[edge->kind];
  const char *object = graph_object_name(graph, graph->blocks.items[ref.block].object);
  if (edge_of_entry(graph, edge->target))
    blame_entry(graph, ref, how_far);
  else
    graph_fail_at(graph, GRAFT_ERROR_OUT_OF_REACH, ref.block, edge->offset,
                  "cannot reach '%s' (%s, %s)", graph_symbol_label(graph, edge->target),
                  edge_label(graph, ref), how_far);
  if (kind->width < 4)
    return error_hint(&graph->error, "a field of %d bits is too narrow", 8 * kind->width);
  if (!graph->arch->remedy)
    return false;
  bool is_inside = graph->symbols.items[edge->target].kind == GRAFT_SYMBOL_DEFINED;
  return error_hint(&graph->error, "compile %s with %s", object,
                    graph->arch->remedy(kind, is_inside));
}

bool fail_at_distance(graft_graph *graph, struct edge_ref ref, uint64_t distance) {
  static const char *const units[] = {"kB", "MB", "GB", "TB", "PB", "EB"};
  char how_far[48];
  uint64_t tenths = distance / 100;
  size_t unit = 0;
  for (; tenths >= 10000; tenths /= 1000)
    unit++;
  if (distance < 100000)
    snprintf(how_far, sizeof how_far, "%" PRIu64 " bytes away", distance);
  else
    snprintf(how_far, sizeof how_far, "%" PRIu64 ".%" PRIu64 " %s away", tenths / 10, tenths % 10,
             units[unit]);
  return fail_out_of_reach(graph, ref, how_far);
}
