/* The addresses of labels (GNU C's &&label), as interpreters use for dispatch.
 *
 * A label belongs to one version of a function: new code that jumped to an old label would run old
 * code in a frame of another shape. So a table of labels is not kept as other variables are. Each
 * generation gets its own. If the program has stored a label or a table's address in a variable, it
 * cannot be carried over, and the reload is refused. */
#include "feature/reload/plan.h"

#include <stdlib.h>

struct code_range {
  uint64_t start, size;
  const struct definition *function;
};

typedef VECTOR(struct code_range) code_ranges;

/* Finds the tables that hold the distances between labels. The assembler has worked those out, so
 * all that shows is a function's static whose initial value changes along with the code. */
static void find_tables_of_distances(const struct plan *plan, const struct definition *function) {
  FOR_EACH_REFERENCE_IN(reference, plan, function) {
    struct definition *table = reference->to;
    if (table && table->kind == KIND_VARIABLE && table->status == STATUS_KEPT &&
        reference->use == USE_ADDRESS && (strchr(table->name, '.') || table->numbering.is_local) &&
        table->fingerprint != table->record->fingerprint)
      table->holds_labels = true;
  }
}

static bool renew_table(struct plan *plan, struct definition *table) {
  table->status = STATUS_NEW;
  if (is_unmodified(table->record))
    return true;
  REFUSE(plan, table, "'%s' holds the addresses of labels, and the program has changed it",
         source_name(table));
  return error_hint(&plan->graph->error, "restart the program");
}

/* Equal if the first starts within the second. */
static int compare_ranges(const void *left, const void *right) {
  const struct code_range *a = left;
  const struct code_range *b = right;
  return a->start < b->start ? -1 : a->start - b->start >= b->size;
}

static const struct definition *function_with_label(const code_ranges *ranges, uint64_t word) {
  const struct code_range *range = bsearch(&(struct code_range){.start = word}, ranges->items,
                                           ranges->count, sizeof *range, compare_ranges);
  return range && word != range->start ? range->function : NULL;
}

static bool is_in_generation(const struct generation *generation, uint64_t word) {
  for (size_t i = 0; i < POOL_COUNT; i++)
    if (word % sizeof word == 0 &&
        range_fits(word - generation->ranges[i].address, sizeof word, generation->ranges[i].size))
      return true;
  return false;
}

/* `generation` has the tables of the variable's own unit. Other threads may be writing. */
__attribute__((no_sanitize("thread", "address"))) static bool
check_variable(struct plan *plan, const struct definition *variable, const code_ranges *ranges,
               const struct generation *generation) {
  uint64_t end = variable->record->address + variable->record->size.least;
  for (uint64_t at = align_up(variable->record->address, 8); at + 8 <= end; at += 8) {
    uint64_t word = *(const volatile uint64_t *)(uintptr_t)at;
    const struct definition *function = word ? function_with_label(ranges, word) : NULL;
    if (!function && word && generation && is_in_generation(generation, word))
      function = function_with_label(ranges, *(const volatile uint64_t *)(uintptr_t)word);
    if (!function)
      continue;
    REFUSE(plan, variable, "'%s' leads to a label in the old code of '%s'", source_name(variable),
           function->name);
    return error_hint(
        &plan->graph->error,
        "restart the program; to allow reloads, keep an index in place of an address");
  }
  return true;
}

bool check_labels(struct plan *plan) {
  code_ranges ranges = {0};
  VECTOR_FOR_EACH (function, &plan->definitions) {
    const struct record *record = function->record;
    if (function->takes_labels)
      find_tables_of_distances(plan, function);
    if (function->status != STATUS_KEPT || function->kind != KIND_FUNCTION || !record->has_labels)
      continue;
    function->update->old_labels = record->source;
    struct code_range range = {load64((const void *)(uintptr_t)record->slot), record->size.most,
                               function};
    if (!VECTOR_PUSH(plan->graph->arena, &ranges, range))
      return false;
  }
  if (ranges.count)
    qsort(ranges.items, ranges.count, sizeof *ranges.items, compare_ranges);
  VECTOR_FOR_EACH (variable, &plan->definitions) {
    if (variable->kind != KIND_VARIABLE || variable->status != STATUS_KEPT)
      continue;
    if (variable->holds_labels && !renew_table(plan, variable))
      return false;
    if (!variable->holds_labels && ranges.count && !(variable->flags & GRAFT_SYMBOL_THREAD_LOCAL) &&
        !check_variable(plan, variable, &ranges, variable->update->old_labels))
      return false;
  }
  return true;
}
