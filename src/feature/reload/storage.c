/* Moving each definition's symbol to its permanent address. */
#include "feature/reload/plan.h"
#include "runtime/tls/tls.h"

enum {
  SPARE_BYTES = 64,
  MOST_DOUBLED = 4096,
  VECTOR_ALIGNMENT_LOG2 = 4,
  WIDEST_VECTOR_LOG2 = 6, /* a constant that grows may be read with wider instructions */
};

/* ---- Constants ---- */

static bool has_copy(const struct definition *definition) {
  if (definition->applies_initialiser)
    return true;
  return definition->kind == KIND_CONSTANT && definition->room &&
         (definition->status == STATUS_NEW || definition->status == STATUS_KEPT);
}

/* A new constant lives in its copy, with room to grow. A kept one's is moved in at the
 * cutover, and so is a variable's new initial value. */
static bool copy_constant(struct plan *plan, struct definition *constant) {
  graft_graph *graph = plan->graph;
  const struct block original = graph->blocks.items[constant->block];
  uint64_t size = constant->size.most;
  uint64_t spare = is_class_table(constant->name) ? 8 : min_u64(size, MOST_DOUBLED) + SPARE_BYTES;
  constant->room =
      constant->status == STATUS_KEPT ? constant->record->room : align_up(size + spare, 8);
  graft_block copy = graph_add_block(graph, SECTION_DATA, NULL, constant->room,
                                     max_u64(original.alignment_log2, WIDEST_VECTOR_LOG2));
  uint8_t *content = copy == GRAFT_NONE ? NULL : graph_edit_content(graph, copy);
  if (!content)
    return false;
  if (original.content)
    memcpy(content, original.content + constant->offset, size);
  graph->blocks.items[copy].object = original.object;
  constant->content = graph_add_anonymous(graph, copy, 0);
  return constant->content != GRAFT_NONE;
}

static bool copy_edge(struct plan *plan, const struct reference *reference) {
  graft_graph *graph = plan->graph;
  const struct definition *first = definition_at(plan, reference->edge.block, reference->offset);
  const struct definition *end = end_of_definitions_in(plan, reference->edge.block);
  for (const struct definition *alias = first;
       alias && alias < end && alias->offset == first->offset; alias++) {
    struct edge edge = *edge_at(graph, reference->edge);
    edge.offset -= (uint32_t)alias->offset;
    if (has_copy(alias) && range_fits(edge.offset, sizeof(uint64_t), alias->size.most) &&
        !graph_add_edge(graph, graph->symbols.items[alias->content].place, edge))
      return false;
  }
  return true;
}

static bool copy_constants(struct plan *plan) {
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (has_copy(definition) && !copy_constant(plan, definition))
      return false;
  VECTOR_FOR_EACH (reference, &plan->references)
    if (!reference->from && !copy_edge(plan, reference))
      return false;
  return true;
}

/* ---- Variables ---- */

static bool is_alone(const struct plan *plan, const struct definition *variable) {
  const struct block *block = &plan->graph->blocks.items[variable->block];
  return block->section < STANDARD_SECTION_COUNT && !variable->offset &&
         variable->size.most == block->size;
}

/* A later definition may be aligned for vector instructions or, in Mach-O, have more padding. */
static bool leave_room(struct plan *plan, struct definition *variable) {
  graft_graph *graph = plan->graph;
  struct block *block = &graph->blocks.items[variable->block];
  if (block->size >> VECTOR_ALIGNMENT_LOG2)
    block->alignment_log2 = (uint8_t)max_u64(block->alignment_log2, VECTOR_ALIGNMENT_LOG2);
  block->flags &= ~BLOCK_KEEPS_PHASE;
  if (graph->objects.items[block->object].format == FORMAT_ELF)
    return true;
  bool is_thread_local = variable->flags & GRAFT_SYMBOL_THREAD_LOCAL;
  variable->room += is_thread_local ? 1 << VECTOR_ALIGNMENT_LOG2 : SPARE_BYTES;
  if (block->content) {
    uint8_t *content = arena_array(graph->arena, variable->room, 1, 0);
    if (!content)
      return false;
    block->content = memcpy(content, block->content, block->size);
  }
  block->size = variable->room;
  return true;
}

static bool check_alignment(struct plan *plan, const struct definition *variable) {
  const struct block *block = &plan->graph->blocks.items[variable->block];
  /* Less than this never faults, and a Mach-O block has the alignment of its whole section. */
  if (variable->size.most < 1 << VECTOR_ALIGNMENT_LOG2 ||
      plan->graph->objects.items[block->object].format != FORMAT_ELF ||
      variable->record->address % ((uint64_t)1 << block->alignment_log2) == 0)
    return true;
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, block->object,
                "'%s' now needs an alignment of %u bytes, which its address does not have",
                variable->name, 1U << block->alignment_log2);
  return error_hint(&plan->graph->error, "rename it to start it afresh, or restart the program");
}

static bool settle(struct plan *plan, struct definition *definition) {
  graft_graph *graph = plan->graph;
  if (definition->kind == KIND_FUNCTION && !(definition->flags & GRAFT_SYMBOL_GLOBAL))
    return true;
  if (definition->kind == KIND_VARIABLE && is_alone(plan, definition) &&
      !(is_inherited(definition) ? check_alignment(plan, definition)
                                 : leave_room(plan, definition)))
    return false;
  if (is_inherited(definition))
    return plan_bind(plan, definition->symbol, definition->record);
  if (definition->kind == KIND_FUNCTION) {
    graph_define_at(graph, definition->symbol, definition->permanent);
    graph->symbols.items[definition->symbol].flags &= ~SYMBOL_IFUNC;
  } else if (has_copy(definition)) {
    graph_define_at(graph, definition->symbol, definition->content);
    graph->symbols.items[definition->symbol].size = definition->size.most;
  }
  return true;
}

/* A block whose variables all have storage elsewhere is linked only if something still needs it. */
static void drop_unused_storage(struct plan *plan, graft_block index) {
  bool is_unused = plan->runs[index].count;
  for (const struct definition *definition = first_definition_in(plan, index);
       definition < end_of_definitions_in(plan, index); definition++)
    is_unused &= definition->kind == KIND_VARIABLE && is_inherited(definition);
  if (is_unused) {
    plan->graph->blocks.items[index].flags |= BLOCK_DISCARDABLE;
    plan->graph->has_discardable_blocks = true;
  }
}

/* ---- Thread-locals ----
 *
 * Local-dynamic code asks once for the base of "this module's" thread-locals, and adds an offset
 * for each. A generation's variables lie in several areas, so it needs another base. */

static bool is_local_dynamic(const graft_graph *graph, const struct reference *reference) {
  return reference->from &&
         graph->arch->edge_kinds[edge_at(graph, reference->edge)->kind].formula ==
             FORMULA_TLS_OFFSET;
}

/* The variable that the edge leads to if that is in an earlier generation's area, or NULL. */
static const struct tls_area *inherited_area(const graft_graph *graph, const struct edge *edge) {
  const struct symbol *target = &graph->symbols.items[edge->target];
  return target->kind == GRAFT_SYMBOL_IMPORTED && (target->flags & GRAFT_SYMBOL_THREAD_LOCAL)
             ? &graph->tls_areas.items[target->place]
             : NULL;
}

static bool fail_local_dynamic(graft_graph *graph, const struct reference *reference) {
  graph_fail_at(graph, GRAFT_ERROR_STATIC_TLS, reference->edge.block, reference->offset,
                "needs '%s' beside thread-locals that were linked at another time",
                graph_symbol_label(graph, edge_at(graph, reference->edge)->target));
  return error_hint(&graph->error, "compile %s with -O0 -ftls-model=global-dynamic",
                    graph_object_name(graph, graph->blocks.items[reference->edge.block].object));
}

static bool rebase(struct plan *plan, const struct reference *reference, graft_symbol base,
                   struct tls_area area) {
  graft_graph *graph = plan->graph;
  struct edge *edge = edge_at(graph, reference->edge);
  const struct symbol *target = &graph->symbols.items[edge->target];
  uint8_t replacement = plan->processor->replace_local_dynamic(edge->kind);
  if (graph->arch->edge_kinds[edge->kind].entry == ENTRY_TLS_MODULE) {
    if (!replacement)
      return fail_local_dynamic(graph, reference);
    edge->kind = replacement;
    edge->target = base;
  } else if (target->name && strcmp(target->name, "_TLS_MODULE_BASE_") == 0) {
    edge->target = base;
  } else if (is_local_dynamic(graph, reference) && area.is_static && replacement) {
    edge->kind = replacement;
    edge->addend -= area.tp_offset;
  } else if (is_local_dynamic(graph, reference)) {
    const struct tls_area *own = inherited_area(graph, edge);
    if (!own || own->key != area.key)
      return fail_local_dynamic(graph, reference);
    graft_symbol offset = graph_add_local(graph, (struct symbol){
                                                     .name = target->name,
                                                     .kind = GRAFT_SYMBOL_ABSOLUTE,
                                                     .value = target->value,
                                                     .flags = GRAFT_SYMBOL_THREAD_LOCAL,
                                                 });
    edge->target = offset;
    return offset != GRAFT_NONE;
  }
  return true;
}

/* Static areas are all at known distances from each other. A dynamic one must have every variable.
 */
static bool rebase_local_dynamic(struct plan *plan) {
  graft_graph *graph = plan->graph;
  struct record base = {.flags = GRAFT_SYMBOL_THREAD_LOCAL};
  bool is_needed = false;
  VECTOR_FOR_EACH (reference, &plan->references) {
    const struct tls_area *area = inherited_area(graph, edge_at(graph, reference->edge));
    if (area && is_local_dynamic(graph, reference) && (!is_needed || !area->is_static)) {
      base.tls = *area;
      is_needed = true;
    }
  }
  if (!is_needed)
    return true;
  graft_symbol symbol = graph_add_local(graph, (struct symbol){0});
  if (symbol == GRAFT_NONE || !plan_bind(plan, symbol, &base))
    return false;
  VECTOR_FOR_EACH (reference, &plan->references)
    if (!rebase(plan, reference, symbol, base.tls))
      return false;
  return true;
}

bool settle_storage(struct plan *plan) {
  if (!copy_constants(plan))
    return false;
  VECTOR_FOR_EACH (definition, &plan->definitions)
    if (definition->status != STATUS_UNTRACKED && !settle(plan, definition))
      return false;
  if (!plan->is_reload)
    return true;
  for (graft_block i = 0; i < plan->block_count; i++)
    drop_unused_storage(plan, i);
  return rebase_local_dynamic(plan);
}
