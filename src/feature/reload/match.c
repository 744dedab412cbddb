/* Deciding which item each version is a version of, and what becomes of it. */
#include "feature/reload/plan.h"

#include <inttypes.h>
#include <stdlib.h>

struct item *plan_item(struct plan *plan, struct name key) {
  struct item *item = program_find_item(plan->program, key);
  if (item || !VECTOR_RESERVE(plan->graph->arena, &plan->new_items, 1))
    return item;
  item = item_new(plan->program, key, &plan->graph->error);
  if (item)
    plan->new_items.items[plan->new_items.count++] = item;
  return item;
}

/* ---- Fates ---- */

static bool is_same_size(struct size_range a, struct size_range b) {
  return a.least <= b.most && b.least <= a.most;
}

static bool fail_resized(struct plan *plan, const struct version *version, const char *remedy) {
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, version->part->object,
                "the size of '%s' changed from %" PRIu64 " to %" PRIu64 " bytes", version->name,
                version->item->size.most, version->size.most);
  return error_hint(&plan->graph->error, "%s", remedy);
}

static bool decide_variable(struct plan *plan, struct version *version) {
  const struct item *item = version->item;
  if (is_same_size(item->size, version->size) && version->size.most <= item->room) {
    version->fate = FATE_KEPT;
    return true;
  }
  if (version->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return fail_resized(plan, version,
                        "a thread-local cannot be migrated: rename it to start it afresh, or "
                        "restart the program");
  version->fate = FATE_MIGRATED;
  return plan->options.migrate ||
         fail_resized(plan, version,
                      "rename it to start it afresh, or restart the program; a host can also "
                      "migrate it");
}

static bool decide_constant(struct plan *plan, struct version *version) {
  const struct item *item = version->item;
  if (is_class_table(version->name) && !is_same_size(item->size, version->size))
    return fail_resized(plan, version,
                        "existing objects of the class have its old virtual functions and bases: "
                        "restart the program");
  if (version->room && version->size.most <= item->room)
    version->fate = FATE_KEPT;
  return true;
}

static bool decide(struct plan *plan, struct version *version, struct item *item) {
  if (!item)
    return false;
  version->item = item;
  version->fate = FATE_NEW;
  item->matched_in = plan->program->serial;
  if (item->kind != version->kind || ((item->flags ^ version->flags) & GRAFT_SYMBOL_THREAD_LOCAL))
    return true;
  if (version->kind == ITEM_FUNCTION) {
    version->fate = FATE_KEPT;
    return true;
  }
  return item->is_withdrawn || (version->kind == ITEM_VARIABLE ? decide_variable(plan, version)
                                                               : decide_constant(plan, version));
}

/* ---- Globals ---- */

static bool fail_duplicate(struct plan *plan, graft_object object, const struct item *item) {
  graph_fail_in(plan->graph, GRAFT_ERROR_DUPLICATE, object,
                "duplicate symbol '%s', also defined in %s", item->text,
                item->unit ? item->unit->name : "an archive that is linked already");
  const struct part *part = object == GRAFT_NONE ? NULL : plan->part_of_object[object];
  if (part && part->is_new && item->unit)
    return error_hint(&plan->graph->error, "to replace that object, reload it under that name");
  return error_hint(&plan->graph->error, "remove one definition, or make it static or weak");
}

static bool stays_defined(const struct plan *plan, const struct item *item) {
  return !item->is_withdrawn && !(item->flags & SYMBOL_SYNTHETIC) && !is_being_replaced(plan, item);
}

/* Of two weak definitions the newer wins, so that editing an inline function takes effect. */
static bool match_global(struct plan *plan, struct version *version) {
  struct item *item = plan_item(plan, name_of(version->name));
  if (!item || !stays_defined(plan, item) || (item->unit && (item->flags & GRAFT_SYMBOL_WEAK)))
    return decide(plan, version, item);
  version->item = item;
  version->fate = FATE_YIELDS;
  return (version->flags & GRAFT_SYMBOL_WEAK) || fail_duplicate(plan, version->part->object, item);
}

/* A member that a reload pulls from an archive may define what the program has. */
static bool match_members(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol >= plan->symbol_count || plan->version_of_symbol[entry->symbol])
      continue;
    const struct symbol *symbol = &graph->symbols.items[entry->symbol];
    const struct item *item = program_find_item(plan->program, entry->name);
    if (!item || item->is_withdrawn || is_being_replaced(plan, item) ||
        (symbol->kind != GRAFT_SYMBOL_DEFINED && symbol->kind != GRAFT_SYMBOL_BOUNDARY))
      continue;
    bool is_section_bound =
        after_prefix(item->text, "__start_") || after_prefix(item->text, "__stop_");
    if ((symbol->flags & SYMBOL_SYNTHETIC) ? !is_section_bound : (item->flags & SYMBOL_SYNTHETIC))
      continue;
    if (!(symbol->flags & (GRAFT_SYMBOL_WEAK | SYMBOL_SYNTHETIC)))
      return fail_duplicate(plan, entry->object, item);
    if (!plan_bind(plan, entry->symbol, item))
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

static bool is_numbered(const struct version *version) {
  return version->name[stem_length(version->name)] != '\0';
}

/* A rank of GRAFT_NONE gives the key of the stem itself. The text is NULL on failure. */
static struct name static_key(struct plan *plan, const struct version *version, uint32_t rank) {
  struct arena *arena = plan->graph->arena;
  uint32_t unit = version->part->unit->number;
  int length = (int)stem_length(version->name);
  const char *text = rank == GRAFT_NONE
                         ? arena_format(arena, "%u %.*s", unit, length, version->name)
                         : arena_format(arena, "%u %.*s.#%u", unit, length, version->name, rank);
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
  struct version **versions; /* in order of number */
  uint32_t count;
  VECTOR(struct item *) items; /* that are in use, likewise */
  uint32_t next_rank;
};

static int compare_stems(const struct version *a, const struct version *b) {
  size_t a_length = stem_length(a->name);
  size_t b_length = stem_length(b->name);
  if (a->part != b->part)
    return a->part < b->part ? -1 : 1;
  if (a_length != b_length)
    return a_length < b_length ? -1 : 1;
  return memcmp(a->name, b->name, a_length);
}

static int compare_statics(const void *left, const void *right) {
  const struct version *a = *(const struct version *const *)left;
  const struct version *b = *(const struct version *const *)right;
  int order = compare_stems(a, b);
  return order ? order : strverscmp(a->name, b->name);
}

static bool gather_items(struct plan *plan, struct family *family) {
  /* The stem's own item comes first, and is of the family only if nothing has claimed it. */
  for (uint32_t rank = GRAFT_NONE;; rank++) {
    struct name key = static_key(plan, family->versions[0], rank);
    struct item *item = key.text ? program_find_item(plan->program, key) : NULL;
    if (!key.text || (!item && rank != GRAFT_NONE)) {
      family->next_rank = rank;
      return key.text != NULL;
    }
    if (item && item->kind == ITEM_VARIABLE && !item->is_withdrawn &&
        item->matched_in != plan->program->serial &&
        !VECTOR_PUSH(plan->graph->arena, &family->items, item))
      return false;
  }
}

static bool fail_ambiguous(struct plan *plan, const struct version *version) {
  graph_fail_in(plan->graph, GRAFT_ERROR_INCOMPATIBLE, version->part->object,
                "cannot tell which of the statics named '%.*s' is which",
                (int)stem_length(version->name), version->name);
  return error_hint(&plan->graph->error, "give a new one a name of its own; and if the optimiser "
                                         "has split one, compile with -O0");
}

static bool match_in_family(struct plan *plan, struct family *family, uint32_t index) {
  struct version *version = family->versions[index];
  uint32_t peers = 0;
  uint32_t position = 0;
  for (uint32_t i = 0; family->items.count && i < family->count; i++) {
    bool is_peer = share_a_user(&family->versions[i]->users, &version->users);
    peers += is_peer;
    position += is_peer && i < index;
  }
  struct item *match = NULL;
  uint32_t candidates = 0;
  VECTOR_FOR_EACH (item, &family->items)
    if (share_a_user(&(*item)->users, &version->users) && candidates++ == position)
      match = *item;
  /* Inlining changes who uses a static. */
  if (!candidates && version->part->is_optimised && family->count == 1 && family->items.count == 1)
    return decide(plan, version, family->items.items[0]);
  if (candidates && (candidates != peers || !match || match->matched_in == plan->program->serial))
    return fail_ambiguous(plan, version);
  if (match)
    return decide(plan, version, match);
  struct name key =
      static_key(plan, version, is_numbered(version) ? family->next_rank++ : GRAFT_NONE);
  return key.text && decide(plan, version, plan_item(plan, key));
}

static bool match_families(struct plan *plan, struct version **statics, uint32_t count) {
  if (count)
    qsort((void *)statics, count, sizeof *statics, compare_statics);
  for (uint32_t first = 0; first < count;) {
    struct family family = {.versions = statics + first};
    while (first < count && compare_stems(statics[first], family.versions[0]) == 0) {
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
static bool is_tracked_static(const struct version *version) {
  if (version->kind == ITEM_FUNCTION)
    return !strchr(version->name, '.') && !is_generated_initialiser(version->name) &&
           !after_prefix(version->name, "__tcf_") &&
           !after_prefix(version->name, "__cxx_global_array_dtor");
  return version->kind == ITEM_VARIABLE || is_class_table(version->name);
}

/* Sets *has_family if its name does not settle the matter. */
static bool match_static(struct plan *plan, struct version *version, bool *has_family) {
  *has_family = version->kind == ITEM_VARIABLE && is_numbered(version);
  if (*has_family || !is_tracked_static(version))
    return true;
  struct name key = static_key(plan, version, GRAFT_NONE);
  if (!key.text)
    return false;
  const struct item *item = program_find_item(plan->program, key);
  if (item && item->matched_in == plan->program->serial)
    return fail_ambiguous(plan, version);
  *has_family = version->kind == ITEM_VARIABLE && (!item || item->is_withdrawn);
  return *has_family || decide(plan, version, plan_item(plan, key));
}

/* ---- Guards ---- */

/* The guard _ZGVx belongs to the variable _Zx. */
static struct name guarded_key(struct plan *plan, const struct version *version, size_t prefix) {
  const char *text = arena_format(plan->graph->arena, "%u %s", version->part->unit->number,
                                  version->name + prefix);
  return text ? name_of(text) : (struct name){0};
}

/* An optimiser may drop a variable and keep its guard. Once the variable is back, the guard must
 * not say that it has been initialised. */
static bool renew_guards(struct plan *plan) {
  struct name_table added = {0};
  VECTOR_FOR_EACH (version, &plan->versions) {
    if (version->kind != ITEM_VARIABLE || version->fate != FATE_NEW ||
        !after_prefix(version->name, "_Z"))
      continue;
    struct name key = guarded_key(plan, version, strlen("_Z"));
    if (!key.text || names_enter(&added, plan->graph->arena, key) == GRAFT_NONE)
      return false;
  }
  VECTOR_FOR_EACH (version, &plan->versions) {
    if (!added.entries.count || version->fate != FATE_KEPT || !after_prefix(version->name, "_ZGV"))
      continue;
    struct name key = guarded_key(plan, version, strlen("_ZGV"));
    if (!key.text)
      return false;
    if (names_find(&added, key) != GRAFT_NONE)
      version->fate = FATE_NEW;
  }
  return true;
}

/* ---- All together ---- */

/* A constant can have a permanent copy unless its meaning depends on where it lies. */
static void find_immovable_constants(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  VECTOR_FOR_EACH (version, &plan->versions) {
    const char *section = graph->sections.items[graph->blocks.items[version->block].section].name;
    if (version->kind == ITEM_CONSTANT && section[0] != '.' && !strchr(section, ','))
      version->room = 0; /* __start_ and __stop_ may enclose it */
  }
  VECTOR_FOR_EACH (reference, &plan->references) {
    struct version *holder =
        reference->from ? NULL : version_at(plan, reference->edge.block, reference->offset);
    const struct edge *edge = edge_at(graph, reference->edge);
    if (holder && holder->kind == ITEM_CONSTANT &&
        (edge->kind != GRAFT_EDGE_POINTER64 || edge->offset + 8 > holder->offset + holder->room))
      holder->room = 0;
  }
}

bool match_versions(struct plan *plan) {
  VECTOR(struct version *) statics = {0};
  find_immovable_constants(plan);
  VECTOR_FOR_EACH (version, &plan->versions) {
    bool has_family = false;
    if (version->flags & GRAFT_SYMBOL_GLOBAL ? !match_global(plan, version)
                                             : !match_static(plan, version, &has_family))
      return false;
    if (has_family && !VECTOR_PUSH(plan->graph->arena, &statics, version))
      return false;
  }
  return match_families(plan, statics.items, statics.count) &&
         (!plan->is_reload || (renew_guards(plan) && match_members(plan)));
}
