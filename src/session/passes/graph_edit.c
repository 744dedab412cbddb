/* The calls of <graft/graph.h> that change a graph. They check everything that the readers check of
 * an object, so that the later steps can trust any graph. */
#include "format/elf/machine.h"
#include "graph/describe.h"
#include "link/lower.h"
#include "session/host_errors.h"

/* `call` is the public function that is asking. */
static bool require(graft_graph *graph, bool holds, const char *call, const char *need) {
  if (!holds)
    error_set(&graph->error, GRAFT_ERROR_USAGE, "%s needs %s", call, need);
  return !graph->error;
}

static bool require_stage(graft_graph *graph, graft_pass_point last, const char *call) {
  static const char *const needs[] = {
      [GRAFT_PRE_PRUNE] = "to be called by GRAFT_PRE_PRUNE",
      [GRAFT_POST_PRUNE] = "to be called by GRAFT_POST_PRUNE",
      [GRAFT_PRE_FIXUP] = "to be called by GRAFT_PRE_FIXUP",
  };
  return require(graph, graph->stage <= (int)last, call, needs[last]);
}

static bool require_block(graft_graph *graph, graft_block block, const char *call) {
  return require(graph, block < graph->blocks.count, call, "a block of this graph");
}

static const char *copy_name(graft_graph *graph, const char *name) {
  return arena_string(graph->arena, name, strlen(name));
}

bool graft_graph_fail(graft_graph *graph, const char *message) {
  return fail_with_lines(&graph->error, GRAFT_ERROR_PASS,
                         message ? message : "a pass failed the link");
}

bool graft_graph_set_machine(graft_graph *graph, graft_machine machine) {
  const struct elf_machine *const *known = elf_machines;
  while (*known && (*known)->arch->machine != machine)
    known++;
  if (!require(graph, *known, __func__, "a processor that this build of graft has"))
    return false;
  const struct arch *arch = (*known)->arch;
  return require(graph, !graph->arch || graph->arch == arch, __func__,
                 "to be called before any code, edge or object for another processor is added") &&
         arch_select(graph, arch, GRAFT_NONE);
}

graft_section graft_graph_add_section(graft_graph *graph, const char *name,
                                      graft_protection protection) {
  if (!require_stage(graph, GRAFT_POST_PRUNE, __func__) ||
      !require(graph, name && (unsigned)protection < PROTECTION_COUNT, __func__,
               "a name and a protection"))
    return GRAFT_NONE;
  name = copy_name(graph, name);
  return name ? graph_section(graph, name, protection) : GRAFT_NONE;
}

graft_block graft_graph_add_block(graft_graph *graph, graft_section section, const void *content,
                                  uint64_t length, uint64_t alignment) {
  if (!require_stage(graph, GRAFT_POST_PRUNE, __func__) ||
      !require(graph, section < graph->sections.count, __func__, "a section of this graph") ||
      !require(graph, is_power_of_two(alignment) && alignment <= (uint64_t)1 << MAX_ALIGNMENT_LOG2,
               __func__, "an alignment that is a power of two, up to 1 GiB") ||
      !require(graph, length <= (content ? MAX_CONTENT_BYTES : MAX_IMAGE_BYTES), __func__,
               "less than 2 GiB of content, or 1 TiB of zero fill"))
    return GRAFT_NONE;
  if (graph->sections.items[section].protection == GRAFT_CODE)
    graph->arch = arch_of(graph);
  graft_block block =
      graph_add_block(graph, section, content, length, (unsigned)__builtin_ctzll(alignment));
  if (block == GRAFT_NONE || (content && !graph_edit_content(graph, block)))
    return GRAFT_NONE;
  if (section == SECTION_PREINIT_ARRAY || section == SECTION_INIT_ARRAY ||
      section == SECTION_FINI_ARRAY)
    graph->blocks.items[block].flags |= BLOCK_RETAINED;
  if (section == SECTION_EH_FRAME && !VECTOR_PUSH(graph->arena, &graph->host_unwind_blocks, block))
    return GRAFT_NONE;
  return block;
}

static graft_symbol add_symbol(graft_graph *graph, struct symbol symbol, uint64_t flags,
                               const char *call) {
  /* Only a global can be weak or hidden. */
  if (flags & (GRAFT_SYMBOL_WEAK | GRAFT_SYMBOL_HIDDEN))
    flags |= GRAFT_SYMBOL_GLOBAL;
  bool is_global = flags & GRAFT_SYMBOL_GLOBAL;
  if (!require_stage(graph, GRAFT_POST_PRUNE, call) ||
      !require(graph, !(flags & ~(uint64_t)SYMBOL_PUBLIC_FLAGS), call,
               "known graft_symbol_flag bits") ||
      !require(graph, symbol.name || !is_global, call, "a name for a global"))
    return GRAFT_NONE;
  symbol.flags = (uint16_t)flags;
  if (symbol.name)
    symbol.name = copy_name(graph, symbol.name);
  if (graph->error)
    return GRAFT_NONE;
  return is_global ? graph_add_global(graph, symbol, GRAFT_NONE) : graph_add_local(graph, symbol);
}

graft_symbol graft_graph_add_symbol(graft_graph *graph, const char *name, graft_block block,
                                    uint64_t offset, uint64_t length, uint64_t flags) {
  if (!require_block(graph, block, __func__) ||
      !require(graph, range_fits(offset, length, graph->blocks.items[block].size), __func__,
               "a place inside the block"))
    return GRAFT_NONE;
  flags &= ~(uint64_t)GRAFT_SYMBOL_THREAD_LOCAL;
  if (block_protection(graph, &graph->blocks.items[block]) == GRAFT_THREAD_DATA)
    flags |= GRAFT_SYMBOL_THREAD_LOCAL;
  return add_symbol(graph,
                    (struct symbol){name, offset, length, block, .kind = GRAFT_SYMBOL_DEFINED},
                    flags, __func__);
}

graft_symbol graft_graph_add_absolute(graft_graph *graph, const char *name, uint64_t value,
                                      uint64_t flags) {
  return add_symbol(graph, (struct symbol){name, value, .kind = GRAFT_SYMBOL_ABSOLUTE},
                    flags & ~(uint64_t)GRAFT_SYMBOL_THREAD_LOCAL, __func__);
}

graft_symbol graft_graph_add_external(graft_graph *graph, const char *name, uint64_t flags) {
  return add_symbol(graph, (struct symbol){.name = name}, flags | GRAFT_SYMBOL_GLOBAL, __func__);
}

static bool check_edge(graft_graph *graph, graft_block index, const graft_edge *edge,
                       const char *call) {
  if (!require_stage(graph, GRAFT_PRE_FIXUP, call) || !require_block(graph, index, call) ||
      !require(graph, graft_edge_kind_name(graph, edge->kind), call,
               "an edge kind of this processor") ||
      !require(graph, edge->target < graph->symbols.count, call,
               "a symbol of this graph as the target"))
    return false;
  const struct block *block = &graph->blocks.items[index];
  const struct edge_kind *kind = arch_edge_kind(arch_of(graph), edge->kind);
  if (edge->kind > GRAFT_EDGE_DIFFERENCE32) /* the processor's own */
    graph->arch = arch_of(graph);
  bool is_lowered = graph->stage > GRAFT_POST_PRUNE;
  if (!require(graph, edge_fits(kind, edge->offset, min_u64(block->size, MAX_CONTENT_BYTES)), call,
               "a field inside the block") ||
      !require(graph, !is_lowered || !(kind->traits & EDGE_REQUEST), call,
               "to be called by GRAFT_POST_PRUNE for a request") ||
      !require(graph, !is_lowered || is_usable_target(graph, &graph->symbols.items[edge->target]),
               call, "a target that is defined and live"))
    return false;
  if (block->object != GRAFT_NONE)
    graph->objects.items[block->object].lacks_static_tls = false;
  return !kind->width || block->content || graft_graph_edit_block(graph, index);
}

static struct edge edge_from(const graft_edge *edge) {
  return (struct edge){(uint32_t)edge->offset, edge->kind, edge->target, edge->addend};
}

bool graft_graph_add_edge(graft_graph *graph, graft_block block, const graft_edge *edge) {
  return check_edge(graph, block, edge, __func__) && graph_add_edge(graph, block, edge_from(edge));
}

bool graft_graph_set_edge(graft_graph *graph, graft_block block, uint32_t index,
                          const graft_edge *edge) {
  if (!check_edge(graph, block, edge, __func__) ||
      !require(graph, index < graph->blocks.items[block].edge_count, __func__,
               "an edge of the block"))
    return false;
  *edge_at(graph, (struct edge_ref){block, index}) = edge_from(edge);
  return true;
}

bool graft_graph_make_import(graft_graph *graph, graft_symbol index) {
  if (!require_stage(graph, GRAFT_POST_PRUNE, __func__) ||
      !require(graph, index < graph->symbols.count, __func__, "a symbol of this graph"))
    return false;
  struct symbol *symbol = &graph->symbols.items[index];
  if (!require(graph,
               (symbol->flags & (GRAFT_SYMBOL_GLOBAL | SYMBOL_SYNTHETIC)) == GRAFT_SYMBOL_GLOBAL,
               __func__, "a global symbol that the linker did not define"))
    return false;
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED || symbol->kind == GRAFT_SYMBOL_IMPORTED)
    return true;
  symbol_make_import(symbol);
  return VECTOR_PUSH(graph->arena, &graph->new_imports, index);
}

bool graft_graph_define_thunk(graft_graph *graph, graft_symbol symbol, const void *function,
                              unsigned argument, graft_symbol context) {
  enum {
    REGISTER_ARGUMENTS = 6
  };
  const struct symbol *symbols = graph->symbols.items;
  if (!require_stage(graph, GRAFT_POST_PRUNE, __func__) ||
      !require(graph, symbol < graph->symbols.count && context < graph->symbols.count, __func__,
               "symbols of this graph") ||
      !require(graph,
               symbols[symbol].kind == GRAFT_SYMBOL_UNDEFINED ||
                   symbols[symbol].kind == GRAFT_SYMBOL_IMPORTED,
               __func__, "an external to define") ||
      !require(graph, symbols[context].kind == GRAFT_SYMBOL_DEFINED, __func__,
               "a context that is a place in a block") ||
      !require(graph, function && argument >= 1 && argument <= REGISTER_ARGUMENTS, __func__,
               "a function, and an argument from 1 to 6") ||
      !require(graph, arch_of(graph)->argument_binders, __func__, "a graph of native code"))
    return false;
  graph->arch = arch_of(graph);
  return define_argument_binder(graph, symbol, (uintptr_t)function, argument, context);
}

bool graft_graph_mark_live(graft_graph *graph, graft_symbol symbol) {
  if (!require_stage(graph, GRAFT_PRE_PRUNE, __func__) ||
      !require(graph, symbol < graph->symbols.count, __func__, "a symbol of this graph"))
    return false;
  graph->symbols.items[symbol].flags |= GRAFT_SYMBOL_ROOT;
  return true;
}

uint8_t *graft_graph_edit_block(graft_graph *graph, graft_block index) {
  if (!require_block(graph, index, __func__))
    return NULL;
  const struct block *block = &graph->blocks.items[index];
  /* Layout gives zero fill no room for content. */
  if (!block->content &&
      (!require_stage(graph, GRAFT_POST_PRUNE, "giving zero fill content") ||
       !require(graph, block->size <= MAX_CONTENT_BYTES, __func__, "a block of less than 2 GiB")))
    return NULL;
  return graph_edit_content(graph, index);
}
