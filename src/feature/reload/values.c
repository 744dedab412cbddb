/* Initialisers that have changed.
 *
 * A kept variable keeps its value, so an edit to its initialiser would silently do nothing. The
 * host is told. With GRAFT_RELOAD_APPLY_INITIALISERS the new value is also written to each field
 * that still holds the old one. That needs the old bytes as they were linked, so each record keeps
 * a copy. */
#include "feature/reload/plan.h"

static bool has_plain_storage(const struct definition *definition) {
  return definition->kind == KIND_VARIABLE && !(definition->flags & GRAFT_SYMBOL_THREAD_LOCAL);
}

/* Other threads may be writing. A NULL `initial` stands for zeros. */
__attribute__((no_sanitize("thread"))) static bool holds(uint64_t address, const uint8_t *initial,
                                                         uint64_t start, uint64_t size) {
  const volatile uint8_t *current = (const volatile uint8_t *)(uintptr_t)address;
  for (uint64_t i = start; i < start + size; i++)
    if (current[i] != (initial ? initial[i] : 0))
      return false;
  return true;
}

bool is_unmodified(const struct record *variable) {
  return !(variable->flags & GRAFT_SYMBOL_THREAD_LOCAL) &&
         holds(variable->address, variable->initial_value, 0, variable->size.least);
}

/* ---- Comparing ---- */

/* The lowest bit tells whether the code was optimised. Across a change of that, nothing is known.
 */
static bool has_new_constructor(const struct definition *variable) {
  uint64_t old = variable->record->constructor_fingerprint;
  uint64_t new = variable->constructor_fingerprint;
  if (variable->guard)
    return variable->guard->status == STATUS_KEPT && old && new && old != new;
  return old && new ? old != new && !((old ^ new) & 1) : new && !variable->record->is_constructed;
}

static bool can_apply(const struct plan *plan, const struct definition *variable) {
  FOR_EACH_REFERENCE_IN(reference, plan, variable)
  if (edge_at(plan->graph, reference->edge)->kind != GRAFT_EDGE_POINTER64)
    return false;
  return has_plain_storage(variable) && !variable->guard && !variable->constructor_fingerprint;
}

static bool compare_variable(struct plan *plan, struct definition *variable) {
  const struct record *record = variable->record;
  const char *object = variable->update->name;
  bool has_new_bytes = variable->fingerprint != record->fingerprint;
  bool is_constructed_again = variable->guard && variable->guard->status != STATUS_KEPT;
  if (is_constructed_again || is_guard_variable(variable))
    return true;
  if (!can_apply(plan, variable)) {
    if (!has_new_bytes && !has_new_constructor(variable))
      return true;
    /* Optimised, one function constructs them all, and it does not show which has changed. */
    bool is_named = has_new_bytes || !variable->update->is_optimised ||
                    variable->update->constructed_count == 1;
    if (!is_named && variable->update->has_reported_constructors)
      return true;
    variable->update->has_reported_constructors |= !is_named;
    return plan_event(plan, GRAFT_RELOAD_INITIALISER_NOT_RUN, object,
                      is_named ? source_name(variable) : NULL);
  }
  if (!(plan->flags & GRAFT_RELOAD_APPLY_INITIALISERS))
    return !has_new_bytes ||
           plan_event(plan, GRAFT_RELOAD_INITIALISER_IGNORED, object, source_name(variable));
  variable->applies_initialiser = variable->fingerprint != record->given_fingerprint;
  variable->event = plan->events.count;
  return !variable->applies_initialiser ||
         plan_event(plan, GRAFT_RELOAD_INITIALISER_APPLIED, object, source_name(variable));
}

bool compare_initial_values(struct plan *plan) {
  VECTOR_FOR_EACH (definition, &plan->definitions) {
    if (definition->status != STATUS_KEPT)
      continue;
    if (definition->kind == KIND_VARIABLE && first_alias(plan, definition) == definition &&
        !compare_variable(plan, definition))
      return false;
    if (definition->kind == KIND_FUNCTION && strcmp(definition->name, "main") == 0 &&
        definition->fingerprint != definition->record->fingerprint &&
        !plan_event(plan, GRAFT_RELOAD_RUNNING_FUNCTION, definition->update->name,
                    definition->name))
      return false;
  }
  return true;
}

/* ---- Remembering ---- */

bool remember_initial_values(struct plan *plan) {
  struct arena *arena = &plan->program->arena;
  VECTOR_FOR_EACH (variable, &plan->definitions) {
    struct record *record = variable->record;
    if (variable->applies_initialiser && !record->initial_value) {
      record->initial_value = arena_array(arena, record->room + 1, 1, 0);
      if (!record->initial_value)
        return false;
    }
    bool is_new = variable->status == STATUS_NEW || variable->status == STATUS_MIGRATED;
    if (!is_new || !has_plain_storage(variable) || !variable->fingerprint)
      continue;
    variable->initial_value = arena_array(arena, variable->room + 1, 1, 0);
    if (!variable->initial_value)
      return false;
    memcpy(variable->initial_value,
           (const void *)(uintptr_t)plan->graph->addresses[variable->symbol], variable->size.most);
  }
  return true;
}

/* ---- Applying ---- */

/* Without types, a value is taken to be an aligned word of 8 bytes; or a half of one, if the edit
 * leaves the other half alone. */
static void find_word(const uint8_t *old, const uint8_t *new, uint64_t offset, uint64_t *start,
                      uint64_t *size) {
  uint64_t whole = *size;
  *start = align_down(offset, 8);
  *size = min_u64(8, whole - *start);
  if (*size < 8)
    return;
  uint64_t other_half = *start + (offset - *start < 4 ? 4 : 0);
  if (load32(old + other_half) == load32(new + other_half)) {
    *start = align_down(offset, 4);
    *size = 4;
  }
}

/* Returns whether the bytes held the old value. Within one aligned word, that is checked and they
 * are changed in one step, so that no write by another thread is lost. */
__attribute__((no_sanitize("thread"))) static bool replace(uint64_t address, const uint8_t *old,
                                                           const uint8_t *new, uint64_t size) {
  uint64_t shift = address % sizeof(uint64_t);
  if (shift + size > sizeof(uint64_t)) {
    if (!holds(address, old, 0, size))
      return false;
    for (uint64_t i = 0; i < size; i++)
      ((volatile uint8_t *)(uintptr_t)address)[i] = new[i];
    return true;
  }
  _Atomic uint64_t *word = (_Atomic uint64_t *)(uintptr_t)(address - shift);
  for (uint64_t seen = *word;;) {
    uint64_t changed = seen;
    if (memcmp((uint8_t *)&seen + shift, old, size) != 0)
      return false;
    memcpy((uint8_t *)&changed + shift, new, size);
    if (atomic_compare_exchange_weak(word, &seen, changed))
      return true;
  }
}

static void apply(struct plan *plan, const struct definition *variable) {
  struct record *record = variable->record;
  const uint8_t *old = record->initial_value;
  const uint8_t *new = (const uint8_t *)(uintptr_t)plan->graph->addresses[variable->content];
  for (uint64_t offset = 0; offset < variable->size.most; offset++) {
    if (old[offset] == new[offset])
      continue;
    uint64_t start = 0;
    uint64_t size = variable->size.most;
    if (!variable->type || variable->piece)
      find_word(old, new, offset, &start, &size);
    else
      type_find_value((struct type_ref){variable->update->types, variable->type}, offset, &start,
                      &size);
    if (!replace(record->address + start, old + start, new + start, size) &&
        !holds(record->address, new, start, size))
      plan->events.items[variable->event].kind = GRAFT_RELOAD_INITIALISER_OVERWRITTEN;
    offset = start + size - 1;
  }
  memcpy(record->initial_value, new, variable->size.most);
  record->given_fingerprint = variable->fingerprint;
}

void apply_initial_values(struct plan *plan) {
  VECTOR_FOR_EACH (variable, &plan->definitions)
    if (variable->applies_initialiser)
      apply(plan, variable);
}
