/* Deciding which record each definition is a definition of, and what becomes of it. */
#include "feature/reload/plan.h"

#include <inttypes.h>
#include <stdlib.h>

struct record *plan_record(struct plan *plan, struct name key) {
  struct record *record = program_find_record(plan->program, key);
  if (record || !VECTOR_RESERVE(plan->graph->arena, &plan->new_records, 1))
    return record;
  record = record_new(plan->program, key, &plan->graph->error);
  if (record)
    plan->new_records.items[plan->new_records.count++] = record;
  return record;
}

/* ---- Fates ---- */

static bool is_same_size(struct size_range a, struct size_range b) {
  return a.least <= b.most && b.least <= a.most;
}

static bool fail_resized(struct plan *plan, const struct definition *definition,
                         const char *remedy) {
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, definition->update->object,
                "the size of '%s' changed from %" PRIu64 " to %" PRIu64 " bytes", definition->name,
                definition->record->size.most, definition->size.most);
  return error_hint(&plan->graph->error, "%s", remedy);
}

static bool decide_variable(struct plan *plan, struct definition *definition) {
  const struct record *record = definition->record;
  if (is_same_size(record->size, definition->size) && definition->size.most <= record->room) {
    definition->status = STATUS_KEPT;
    return true;
  }
  if (definition->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return fail_resized(plan, definition,
                        "a thread-local cannot be migrated: rename it to start it afresh, or "
                        "restart the program");
  definition->status = STATUS_MIGRATED;
  return plan->options.migrate ||
         fail_resized(plan, definition,
                      "rename it to start it afresh, or restart the program; a host can also "
                      "migrate it");
}

static bool decide_constant(struct plan *plan, struct definition *definition) {
  const struct record *record = definition->record;
  if (is_class_table(definition->name) && !is_same_size(record->size, definition->size))
    return fail_resized(plan, definition,
                        "existing objects of the class have its old virtual functions and bases: "
                        "restart the program");
  if (definition->room && definition->size.most <= record->room)
    definition->status = STATUS_KEPT;
  return true;
}

static bool decide(struct plan *plan, struct definition *definition, struct record *record) {
  if (!record)
    return false;
  definition->record = record;
  definition->status = STATUS_NEW;
  record->matched_in = plan->program->serial;
  if (record->kind != definition->kind ||
      ((record->flags ^ definition->flags) & GRAFT_SYMBOL_THREAD_LOCAL))
    return true;
  if (definition->kind == KIND_FUNCTION) {
    definition->status = STATUS_KEPT;
    return true;
  }
  return record->is_removed ||
         (definition->kind == KIND_VARIABLE ? decide_variable(plan, definition)
                                            : decide_constant(plan, definition));
}

/* ---- Globals ---- */

static bool fail_duplicate(struct plan *plan, graft_object object, const struct record *record) {
  graph_fail_in(plan->graph, GRAFT_ERROR_DUPLICATE, object,
                "duplicate symbol '%s', also defined in %s", record->text,
                record->unit ? record->unit->name : "an archive that is linked already");
  const struct unit_update *update = object == GRAFT_NONE ? NULL : plan->update_of_object[object];
  if (update && update->is_new && record->unit)
    return error_hint(&plan->graph->error, "to replace that object, reload it under that name");
  return error_hint(&plan->graph->error, "remove one definition, or make it static or weak");
}

static bool stays_defined(const struct plan *plan, const struct record *record) {
  return !record->is_removed && !(record->flags & SYMBOL_SYNTHETIC) &&
         !is_being_replaced(plan, record);
}

/* Of two weak definitions the newer wins, so that editing an inline function takes effect. */
static bool match_global(struct plan *plan, struct definition *definition) {
  struct record *record = plan_record(plan, name_of(definition->name));
  if (!record || !stays_defined(plan, record) ||
      (record->unit && (record->flags & GRAFT_SYMBOL_WEAK)))
    return decide(plan, definition, record);
  definition->record = record;
  definition->status = STATUS_OVERRIDDEN;
  return (definition->flags & GRAFT_SYMBOL_WEAK) ||
         fail_duplicate(plan, definition->update->object, record);
}

/* A member that a reload pulls from an archive may define what the program has. */
static bool match_members(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol >= plan->symbol_count || plan->definition_of_symbol[entry->symbol])
      continue;
    const struct symbol *symbol = &graph->symbols.items[entry->symbol];
    const struct record *record = program_find_record(plan->program, entry->name);
    if (!record || record->is_removed || is_being_replaced(plan, record) ||
        (symbol->kind != GRAFT_SYMBOL_DEFINED && symbol->kind != GRAFT_SYMBOL_BOUNDARY))
      continue;
    bool is_section_bound =
        after_prefix(record->text, "__start_") || after_prefix(record->text, "__stop_");
    if ((symbol->flags & SYMBOL_SYNTHETIC) ? !is_section_bound : (record->flags & SYMBOL_SYNTHETIC))
      continue;
    if (!(symbol->flags & (GRAFT_SYMBOL_WEAK | SYMBOL_SYNTHETIC)))
      return fail_duplicate(plan, entry->object, record);
    if (!plan_bind(plan, entry->symbol, record))
      return false;
  }
  return true;
}

/* ---- Statics ----
 *
 * GCC calls a function's static `count.0`, with a number that any edit may change. So the statics
 * that share a stem are told apart by the functions that use them, and only then by their order.
 * The items of such a family have the keys `count.#0`, `count.#1` and so on. */

/* The length of the name, less any number at its end. */
static size_t stem_length(const char *name) {
  const char *dot = strrchr(name, '.');
  return dot && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")] ? (size_t)(dot - name)
                                                                  : strlen(name);
}

static bool is_numbered(const struct definition *definition) {
  return definition->name[stem_length(definition->name)] != '\0';
}

/* A rank of GRAFT_NONE gives the key of the stem itself. The text is NULL on failure. */
static struct name static_key(struct plan *plan, const struct definition *definition,
                              uint32_t rank) {
  struct arena *arena = plan->graph->arena;
  uint32_t unit = definition->update->unit->number;
  int length = (int)stem_length(definition->name);
  const char *text = rank == GRAFT_NONE
                         ? arena_format(arena, "%u %.*s", unit, length, definition->name)
                         : arena_format(arena, "%u %.*s.#%u", unit, length, definition->name, rank);
  return text ? name_of(text) : (struct name){0};
}

static bool share_a_user(const struct users *a, const struct users *b) {
  for (uint32_t i = 0; i < a->count; i++)
    for (uint32_t j = 0; j < b->count; j++)
      if (a->hashes[i] == b->hashes[j])
        return true;
  return !a->count && !b->count;
}

struct family {
  struct definition **definitions; /* in order of number */
  uint32_t count;
  VECTOR(struct record *) items; /* that are in use, likewise */
  uint32_t next_rank;
};

static int compare_stems(const struct definition *a, const struct definition *b) {
  size_t a_length = stem_length(a->name);
  size_t b_length = stem_length(b->name);
  if (a->update != b->update)
    return a->update < b->update ? -1 : 1;
  if (a_length != b_length)
    return a_length < b_length ? -1 : 1;
  return memcmp(a->name, b->name, a_length);
}

static int compare_statics(const void *left, const void *right) {
  const struct definition *a = *(const struct definition *const *)left;
  const struct definition *b = *(const struct definition *const *)right;
  int order = compare_stems(a, b);
  return order ? order : strverscmp(a->name, b->name);
}

static bool gather_items(struct plan *plan, struct family *family) {
  /* The stem's own record comes first, and is of the family only if nothing has claimed it. */
  for (uint32_t rank = GRAFT_NONE;; rank++) {
    struct name key = static_key(plan, family->definitions[0], rank);
    struct record *record = key.text ? program_find_record(plan->program, key) : NULL;
    if (!key.text || (!record && rank != GRAFT_NONE)) {
      family->next_rank = rank;
      return key.text != NULL;
    }
    if (record && record->kind == KIND_VARIABLE && !record->is_removed &&
        record->matched_in != plan->program->serial &&
        !VECTOR_PUSH(plan->graph->arena, &family->items, record))
      return false;
  }
}

static bool fail_ambiguous(struct plan *plan, const struct definition *definition) {
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, definition->update->object,
                "cannot tell which of the statics named '%.*s' is which",
                (int)stem_length(definition->name), definition->name);
  return error_hint(&plan->graph->error, "give a new one a name of its own; and if the optimiser "
                                         "has split one, compile with -O0");
}

static bool match_in_family(struct plan *plan, struct family *family, uint32_t index) {
  struct definition *definition = family->definitions[index];
  uint32_t peers = 0;
  uint32_t position = 0;
  for (uint32_t i = 0; family->items.count && i < family->count; i++) {
    bool is_peer = share_a_user(&family->definitions[i]->users, &definition->users);
    peers += is_peer;
    position += is_peer && i < index;
  }
  struct record *match = NULL;
  uint32_t candidates = 0;
  VECTOR_FOR_EACH (record, &family->items)
    if (share_a_user(&(*record)->users, &definition->users) && candidates++ == position)
      match = *record;
  /* Inlining changes who uses a static. */
  if (!candidates && definition->update->is_optimised && family->count == 1 &&
      family->items.count == 1)
    return decide(plan, definition, family->items.items[0]);
  if (candidates && (candidates != peers || !match || match->matched_in == plan->program->serial))
    return fail_ambiguous(plan, definition);
  if (match)
    return decide(plan, definition, match);
  struct name key =
      static_key(plan, definition, is_numbered(definition) ? family->next_rank++ : GRAFT_NONE);
  return key.text && decide(plan, definition, plan_record(plan, key));
}

static bool match_families(struct plan *plan, struct definition **statics, uint32_t count) {
  if (count)
    qsort((void *)statics, count, sizeof *statics, compare_statics);
  for (uint32_t first = 0; first < count;) {
    struct family family = {.definitions = statics + first};
    while (first < count && compare_stems(statics[first], family.definitions[0]) == 0) {
      family.count++;
      first++;
    }
    if (!gather_items(plan, &family))
      return false;
    for (uint32_t i = 0; i < family.count; i++)
      if (!match_in_family(plan, &family, i))
        return false;
  }
  return true;
}

/* A name with a dot is a clone or a piece of a function, which only its own object can call. Other
 * static constants need no permanent address: each generation reads its own. */
static bool is_tracked_static(const struct definition *definition) {
  if (definition->kind == KIND_FUNCTION)
    return !strchr(definition->name, '.') && !is_generated_initialiser(definition->name) &&
           !after_prefix(definition->name, "__tcf_") &&
           !after_prefix(definition->name, "__cxx_global_array_dtor");
  return definition->kind == KIND_VARIABLE || is_class_table(definition->name);
}

/* Sets *has_family if its name does not settle the matter. */
static bool match_static(struct plan *plan, struct definition *definition, bool *has_family) {
  *has_family = definition->kind == KIND_VARIABLE && is_numbered(definition);
  if (*has_family || !is_tracked_static(definition))
    return true;
  struct name key = static_key(plan, definition, GRAFT_NONE);
  if (!key.text)
    return false;
  const struct record *record = program_find_record(plan->program, key);
  if (record && record->matched_in == plan->program->serial)
    return fail_ambiguous(plan, definition);
  *has_family = definition->kind == KIND_VARIABLE && (!record || record->is_removed);
  return *has_family || decide(plan, definition, plan_record(plan, key));
}

/* ---- Guards ---- */

/* The guard _ZGVx belongs to the variable _Zx. */
static struct name guarded_key(struct plan *plan, const struct definition *definition,
                               size_t prefix) {
  const char *text = arena_format(plan->graph->arena, "%u %s", definition->update->unit->number,
                                  definition->name + prefix);
  return text ? name_of(text) : (struct name){0};
}

/* An optimiser may drop a variable and keep its guard. Once the variable is back, the guard must
 * not say that it has been initialised. */
static bool renew_guards(struct plan *plan) {
  struct name_table added = {0};
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    if (definition->kind != KIND_VARIABLE || definition->status != STATUS_NEW ||
        !after_prefix(definition->name, "_Z"))
      continue;
    struct name key = guarded_key(plan, definition, strlen("_Z"));
    if (!key.text || names_enter(&added, plan->graph->arena, key) == GRAFT_NONE)
      return false;
  }
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    if (!added.entries.count || definition->status != STATUS_KEPT ||
        !after_prefix(definition->name, "_ZGV"))
      continue;
    struct name key = guarded_key(plan, definition, strlen("_ZGV"));
    if (!key.text)
      return false;
    if (names_find(&added, key) != GRAFT_NONE)
      definition->status = STATUS_NEW;
  }
  return true;
}

/* ---- All together ---- */

/* A constant can have a permanent copy unless its meaning depends on where it lies. */
static void find_immovable_constants(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    const char *section =
        graph->sections.items[graph->blocks.items[definition->block].section].name;
    if (definition->kind == KIND_CONSTANT && section[0] != '.' && !strchr(section, ','))
      definition->room = 0; /* __start_ and __stop_ may enclose it */
  }
  VECTOR_FOR_EACH (reference, &plan->references) {
    struct definition *holder =
        reference->from ? NULL : definition_at(plan, reference->edge.block, reference->offset);
    const struct edge *edge = edge_at(graph, reference->edge);
    if (holder && holder->kind == KIND_CONSTANT &&
        (edge->kind != GRAFT_EDGE_POINTER64 || edge->offset + 8 > holder->offset + holder->room))
      holder->room = 0;
  }
}

bool match_definitions(struct plan *plan) {
  VECTOR(struct definition *) statics = {0};
  find_immovable_constants(plan);
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    bool has_family = false;
    if (definition->flags & GRAFT_SYMBOL_GLOBAL ? !match_global(plan, definition)
                                                : !match_static(plan, definition, &has_family))
      return false;
    if (has_family && !VECTOR_PUSH(plan->graph->arena, &statics, definition))
      return false;
  }
  return match_families(plan, statics.items, statics.count) &&
         (!plan->is_reload || (renew_guards(plan) && match_members(plan)));
}
