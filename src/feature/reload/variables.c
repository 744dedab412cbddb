/* Making each reference to a static name the variable that it means, so that it can be sent to that
 * variable's old storage.
 *
 * Without -fdata-sections, ELF refers to a static as an offset in a section that it shares. An
 * instruction that reads or writes there leaves no doubt. A mere address does: the start of one
 * variable is also the end of the array before it, and optimised code may form an address far
 * outside an array and add an index later. The doubt does no harm if all the variables that could
 * be meant lie as they did before, relative to each other. Otherwise the reload is refused. */
#include "feature/reload/plan.h"

/* How the unit's references use a static variable. */
struct usage {
  bool is_accessed; /* directly, at its start */
  bool has_parts;   /* it is accessed elsewhere, or its address is taken */
};

/* Where a definition's storage is, relative to its place in the block. */
struct shift {
  bool is_inherited;
  uint64_t distance;
  uint64_t tls_key;
};

struct namer {
  struct plan *plan;
  struct usage *usage; /* by definition */
  /* By block: one of the variables that may be arrays, and another that has shifted differently. */
  struct arrays {
    const struct definition *one, *other;
  } *arrays;
};

static struct shift shift_of(const struct definition *definition) {
  if (!is_inherited(definition))
    return (struct shift){0};
  return (struct shift){true, definition->record->address - definition->offset,
                        definition->record->tls.key};
}

static bool shift_together(const struct definition *a, const struct definition *b) {
  struct shift left = shift_of(a);
  struct shift right = shift_of(b);
  return left.is_inherited == right.is_inherited && left.distance == right.distance &&
         left.tls_key == right.tls_key;
}

static bool is_access(const struct reference *reference) {
  return reference->use == USE_ACCESS || reference->use == USE_STORE;
}

/* A global is always referred to by name, so no anonymous reference can mean it. */
static bool may_be_array(const struct namer *namer, const struct definition *definition) {
  struct usage usage = namer->usage[definition - namer->plan->definitions.items];
  if (namer->plan->processor->has_section_anchors && definition->update->is_optimised)
    return definition->kind == KIND_VARIABLE;
  bool is_scalar = definition->size.most <= 8 && usage.is_accessed && !usage.has_parts;
  return definition->kind == KIND_VARIABLE && !(definition->flags & GRAFT_SYMBOL_GLOBAL) &&
         !is_scalar && !is_guard_variable(definition) && !is_iostream_counter(definition);
}

static void gather_usage(struct namer *namer) {
  const struct plan *plan = namer->plan;
  VECTOR_FOR_EACH (reference, &plan->references) {
    if (!reference->to)
      continue;
    struct usage *usage = &namer->usage[reference->to - plan->definitions.items];
    if (is_access(reference) && reference->destination == (int64_t)reference->to->offset)
      usage->is_accessed = true;
    else
      usage->has_parts = true;
  }
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    struct arrays *arrays = &namer->arrays[definition->block];
    if (!may_be_array(namer, definition))
      continue;
    if (!arrays->one)
      arrays->one = definition;
    else if (!shift_together(arrays->one, definition))
      arrays->other = definition;
  }
}

static bool fail_unclear(struct plan *plan, const struct reference *reference,
                         const struct definition *one, const struct definition *other) {
  graph_fail_at(plan->graph, GRAFT_ERROR_INCOMPATIBLE, reference->edge.block, reference->offset,
                "cannot tell whether this address belongs to '%s' or to '%s', now that the "
                "variables of their section have changed",
                one->name, other->name);
  return error_hint(&plan->graph->error, "compile %s with -fdata-sections", one->update->name);
}

/* Sets *meant to a variable that shifts as the address must, or to NULL if it need not. */
static bool find_addressed(const struct namer *namer, const struct reference *reference,
                           const struct definition **meant) {
  struct plan *plan = namer->plan;
  const struct definition *inside = reference->to;
  const struct definition *before =
      definition_at(plan, reference->block, reference->destination - 1);
  bool may_be_anchor = plan->processor->has_section_anchors;
  if (inside && (inside->flags & GRAFT_SYMBOL_GLOBAL) && !may_be_anchor)
    inside = NULL;
  bool is_special = inside && !may_be_anchor &&
                    (is_guard_variable(inside) || is_iostream_counter(inside)) &&
                    reference->destination == (int64_t)inside->offset;
  struct arrays rivals = {before && may_be_array(namer, before) ? before : NULL, NULL};
  bool may_be_biased = reference->from && reference->from->update->is_optimised && !is_special;
  if (may_be_biased || (!inside && !rivals.one))
    rivals = namer->arrays[reference->block];
  *meant = inside ? inside : rivals.one;
  if (rivals.other)
    return fail_unclear(plan, reference, rivals.one, rivals.other);
  return !rivals.one || shift_together(*meant, rivals.one) ||
         fail_unclear(plan, reference, rivals.one, *meant);
}

/* A vtable that has no virtual functions ends with its type information, or with a zero for that.
 */
static bool ends_at_address_point(const struct plan *plan, const struct definition *table) {
  if (!after_prefix(table->name, "_ZTV") && !after_prefix(table->name, "_ZTC"))
    return false;
  if (!table->reference_count)
    return true;
  const struct reference *last =
      &plan->references.items[table->first_reference + table->reference_count - 1];
  return last->offset + sizeof(uint64_t) < table->offset + table->size.most ||
         after_prefix(target_name(plan, last), "_ZTI");
}

/* Objects point past the head of a vtable, which may be its very end. Unoptimised, clang takes the
 * address of the start and adds to it. */
static const struct definition *find_class_table(const struct plan *plan,
                                                 const struct reference *reference) {
  const struct definition *before =
      definition_at(plan, reference->block, reference->destination - 1);
  const struct definition *inside =
      reference->to && is_class_table(reference->to->name) ? reference->to : NULL;
  const struct unit_update *update = update_of_block(plan, reference->block);
  bool may_be_vtable_start = reference->from && update->is_from_clang && !update->is_optimised;
  if (inside && (may_be_vtable_start ||
                 (!after_prefix(inside->name, "_ZTV") && !after_prefix(inside->name, "_ZTC"))))
    return inside;
  return before && ends_at_address_point(plan, before) ? before : inside;
}

static bool name_reference(const struct namer *namer, const struct reference *reference) {
  struct plan *plan = namer->plan;
  graft_graph *graph = plan->graph;
  struct edge *edge = edge_at(graph, reference->edge);
  const struct block *source = &graph->blocks.items[reference->edge.block];
  graft_protection protection = block_protection(graph, &graph->blocks.items[reference->block]);
  const struct definition *meant = reference->to;
  if (protection == GRAFT_CODE || edge->kind == GRAFT_EDGE_KEEP_ALIVE)
    return true;
  /* Exception tables reach type information through cells of their own, which have no names. */
  if (!meant && (source->section == SECTION_EH_FRAME || strstr(source->input_name, "gcc_except")))
    return true;
  if (protection == GRAFT_CONSTANTS)
    meant = find_class_table(plan, reference);
  else if (!is_access(reference) && !find_addressed(namer, reference, &meant))
    return false;
  if (meant && meant->status != STATUS_UNTRACKED) {
    edge->addend = (int64_t)((uint64_t)edge->addend + graph->symbols.items[edge->target].value -
                             meant->offset);
    edge->target = meant->symbol;
  }
  return true;
}

bool name_variables(struct plan *plan) {
  struct arena *arena = plan->graph->arena;
  struct namer namer = {
      plan,
      arena_array(arena, plan->definitions.count + (size_t)1, sizeof *namer.usage, 0),
      arena_array(arena, plan->block_count + (size_t)1, sizeof *namer.arrays, 0),
  };
  if (!namer.usage || !namer.arrays)
    return false;
  gather_usage(&namer);
  VECTOR_FOR_EACH (reference, &plan->references)
    if (reference->block != GRAFT_NONE && !reference->is_by_name &&
        !name_reference(&namer, reference))
      return false;
  return true;
}
