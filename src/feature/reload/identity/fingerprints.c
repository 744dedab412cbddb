/* Hashes that stay the same while the thing that they describe does, wherever it is linked and
 * however the compiler has numbered things.
 *
 * A definition's *fingerprint* covers its bytes and what it refers to. A reference gets hashes of
 * its surroundings, which enum clue describes. They are built from *tokens*: one for each reference
 * in a function, covering its target and the immediate operands that lead up to it. Tokens leave
 * out registers and stack offsets, which unrelated edits change. */
#include "feature/reload/plan.h"

enum {
  LONGEST_LITERAL = 64 << 10
};

const char *target_name(const struct plan *plan, const struct reference *reference) {
  const graft_graph *graph = plan->graph;
  const char *name = reference->to
                         ? reference->to->name
                         : graph->symbols.items[edge_at(graph, reference->edge)->target].name;
  return name ? name : "";
}

static bool has_numbers(const struct definition *definition) {
  return definition->numbering.unnamed_types || definition->numbering.is_local;
}

/* ---- Targets ---- */

/* A string, or else a number that an instruction loads. */
static uint64_t hash_literal(const struct plan *plan, const struct reference *reference,
                             unsigned access_bytes) {
  const struct block *block = &plan->graph->blocks.items[reference->block];
  uint64_t start = (uint64_t)reference->destination;
  if (!block->content || start >= block->size || block_protection(plan->graph, block) == GRAFT_CODE)
    return 0;
  const char *text = (const char *)block->content + start;
  size_t most = min_u64(block->size - start, LONGEST_LITERAL);
  /* Where an address comes in two parts, only the low one shows how the literal is used: its field
   * is scaled by the size of a load. */
  const struct edge_kind *kind =
      &plan->graph->arch->edge_kinds[edge_at(plan->graph, reference->edge)->kind];
  if (kind->formula == FORMULA_PAGE_DELTA)
    return 0;
  if (kind->formula == FORMULA_ADDRESS && (kind->traits & EDGE_ALIGNED) && kind->shift)
    return hash_bytes(0, text, min_u64(most, (uint64_t)1 << kind->shift));
  bool is_loaded = reference->use == USE_ACCESS;
  return hash_bytes(0, text, is_loaded ? min_u64(most, access_bytes) : strnlen(text, most));
}

/* Each generation has its own copy of a static constant, so there it is the content that counts. */
static bool is_known_by_content(const struct definition *target) {
  return target->kind == KIND_CONSTANT && !(target->flags & GRAFT_SYMBOL_GLOBAL) &&
         !after_prefix(target->name, "_ZT");
}

static uint64_t hash_target(const struct plan *plan, const struct reference *reference,
                            unsigned access_bytes) {
  const struct edge *edge = edge_at(plan->graph, reference->edge);
  const struct symbol *symbol = &plan->graph->symbols.items[edge->target];
  const struct definition *target = reference->to;
  if (target && is_known_by_content(target))
    return hash_mix(target->fingerprint, (uint64_t)reference->destination - target->offset);
  if (target)
    return hash_mix(target->stem_hash, (uint64_t)reference->destination - target->offset);
  if (reference->block != GRAFT_NONE)
    return hash_literal(plan, reference, access_bytes);
  /* It may be another unit's, which some links have and others import. */
  return hash_mix(symbol->name ? hash_text(symbol->name) : 0,
                  (uint64_t)edge->addend + reference->bias);
}

/* ---- Bytes ---- */

/* Edges' fields are left out. So are zeros at the end, which makes all zeros hash to 0. */
static uint64_t hash_content(const struct plan *plan, const struct definition *definition) {
  const graft_graph *graph = plan->graph;
  const uint8_t *content = graph->blocks.items[definition->block].content;
  uint64_t at = definition->offset;
  uint64_t end = at + definition->size.most;
  uint64_t hash = 0;
  if (!content)
    return 0;
  FOR_EACH_REFERENCE_IN(reference, plan, definition) {
    if (reference->offset >= at)
      hash = hash_bytes(hash, content + at, reference->offset - at);
    hash = hash_mix(hash, reference->token);
    at = max_u64(at, reference->offset +
                         graph->arch->edge_kinds[edge_at(graph, reference->edge)->kind].width);
  }
  while (end > at && !content[end - 1])
    end--;
  return end > at ? hash_bytes(hash, content + at, end - at) : hash;
}

/* Zero for a lambda, since those of one table all look alike. */
static uint64_t token_of_neighbour(const struct reference *neighbour) {
  return neighbour->to && (has_numbers(neighbour->to) || neighbour->to->numbering.suffix)
             ? 0
             : neighbour->token;
}

/* In a table, the pointers on either side, such as a command's name, do the job of a source line.
 */
static void fingerprint_data(const struct plan *plan, struct definition *definition) {
  FOR_EACH_REFERENCE_IN(reference, plan, definition)
  reference->token = hash_target(plan, reference, 0);
  const struct reference *first = plan->references.items + definition->first_reference;
  FOR_EACH_REFERENCE_IN(reference, plan, definition) {
    uint64_t before = reference > first ? token_of_neighbour(reference - 1) : 0;
    uint64_t after =
        reference + 1 < first + definition->reference_count ? token_of_neighbour(reference + 1) : 0;
    reference->line_clue = hash_mix(hash_mix(definition->stem_hash, before), after);
    reference->vicinity_clue =
        hash_mix(definition->stem_hash, reference->offset - definition->offset);
  }
  definition->fingerprint = hash_content(plan, definition);
}

/* ---- Code ---- */

struct walk {
  struct reference *next, *end;
  uint64_t operands; /* since the last reference */
  uint64_t count;    /* of instructions, likewise */
  struct reference *first_of_line;
  uint32_t line;
  uint64_t line_hash;
  bool has_called; /* indirectly, since the last reference */
};

static void end_line(struct walk *walk) {
  for (; walk->first_of_line < walk->next; walk->first_of_line++)
    walk->first_of_line->line_clue = walk->line ? walk->line_hash : 0;
  walk->line_hash = 0;
}

static void visit(const struct plan *plan, struct definition *function, struct walk *walk,
                  uint64_t at, const struct instruction *instruction) {
  uint64_t address = plan->graph->blocks.items[function->block].address + at;
  uint32_t line = dwarf_line_at(&function->update->lines, address);
  bool has_reference = walk->next < walk->end && walk->next->offset < at + instruction->length;
  if (line != walk->line)
    end_line(walk);
  walk->line = line;
  walk->count++;
  if (instruction->immediate && (!has_reference || instruction->is_relative)) {
    walk->operands = hash_mix(walk->operands, instruction->immediate);
    walk->line_hash = hash_mix(walk->line_hash, instruction->immediate);
  }
  for (; walk->next < walk->end && walk->next->offset < at + instruction->length; walk->next++) {
    uint64_t target = hash_target(plan, walk->next, instruction->access_bytes);
    walk->next->token = hash_mix(walk->operands, target);
    walk->next->vicinity_clue = walk->count; /* until find_vicinities */
    walk->line_hash = hash_mix(walk->line_hash, target);
    function->outline = hash_mix(hash_mix(function->outline, walk->count), target);
    walk->next->follows_indirect_call = walk->has_called;
    walk->operands = walk->count = 0;
    walk->has_called = false;
  }
  walk->has_called |= instruction->is_indirect_call;
}

static struct reference *after_next_call(struct reference *reference, const struct reference *end) {
  while (reference < end && reference++->use != USE_CALL)
    if (reference < end && reference->follows_indirect_call)
      break;
  return reference;
}

static bool mentions_variable(const struct plan *plan, const struct reference *first,
                              const struct reference *end) {
  for (; first < end; first++)
    if (first->to ? first->to->kind == KIND_VARIABLE
                  : first->block == GRAFT_NONE && !is_branch(first) && *target_name(plan, first))
      return true;
  return false;
}

/* What a call's result is used for shows only after it, so a call also takes in the functions and
 * variables that are mentioned up to the next. If no variable receives the result, it is passed on,
 * as in bind("save", [] {...}), and then the constants there count too. */
static void find_vicinities(const struct plan *plan, struct reference *first,
                            const struct reference *end) {
  while (first < end) {
    struct reference *stop = after_next_call(first, end);
    const struct reference *last = after_next_call(stop, end);
    bool is_passed_on = !mentions_variable(plan, first, last);
    uint64_t hash = 0;
    uint64_t following = 0;
    for (const struct reference *reference = first; reference < stop; reference++)
      hash = hash_mix(hash_mix(hash, reference->token), reference->vicinity_clue);
    for (const struct reference *later = stop; later < last; later++) {
      if (is_passed_on)
        following = hash_mix(following, later->token);
      else if (later->to ? later->to->kind != KIND_CONSTANT : later->block == GRAFT_NONE)
        following = hash_mix(following, hash_target(plan, later, 0));
    }
    for (uint64_t position = 0; first < stop; first++)
      first->vicinity_clue = hash_mix(hash + position++, first->use == USE_CALL ? following : 0);
  }
}

/* A function's static is constructed between the calls that take and release its guard. */
static void fingerprint_static_constructors(const struct plan *plan,
                                            const struct definition *function) {
  struct definition *variable = NULL;
  uint64_t hash = 0;
  FOR_EACH_REFERENCE_IN(reference, plan, function) {
    const char *name = target_name(plan, reference);
    hash = hash_mix(hash, reference->token);
    if (reference->to && reference->to->guarded)
      variable = reference->to->guarded;
    else if (strcmp(name, "__cxa_guard_acquire") == 0)
      hash = 0;
    else if (variable && strcmp(name, "__cxa_guard_release") == 0)
      variable->constructor_fingerprint = hash;
  }
}

void fingerprint_function(const struct plan *plan, struct definition *function) {
  const uint8_t *code = plan->graph->blocks.items[function->block].content;
  struct reference *first = plan->references.items + function->first_reference;
  struct walk walk = {first, first + function->reference_count, .first_of_line = first};
  uint64_t end = function->offset + function->size.most;
  struct instruction instruction;
  for (uint64_t at = function->offset; code && at < end; at += instruction.length) {
    if (!plan->processor->decode((struct bytes){code + at, end - at}, &instruction))
      instruction = (struct instruction){.length = (uint8_t)min_u64(end - at, UINT8_MAX)};
    visit(plan, function, &walk, at, &instruction);
  }
  end_line(&walk);
  find_vicinities(plan, first, walk.end);
  function->fingerprint = hash_content(plan, function);
  if (!function->update->is_optimised)
    fingerprint_static_constructors(plan, function);
}

/* Whether the uses of a static could ever decide which it is. Without DWARF, one that has no
 * namesake now is either matched by its name or refused. */
static bool may_need_clues(const struct definition *variable) {
  const struct unit_update *update = variable->update;
  bool is_in_function = strchr(variable->name, '.') != NULL;
  return variable->kind == KIND_VARIABLE &&
         (variable->has_namesakes || (is_in_function && update->has_dwarf) ||
          (variable->numbering.suffix && update->is_from_clang));
}

static bool needs_fingerprint(const struct plan *plan, const struct definition *function) {
  if (has_numbers(function) || is_generated_initialiser(function->name) ||
      strcmp(function->name, "main") == 0)
    return true;
  FOR_EACH_REFERENCE_IN(reference, plan, function)
  if (reference->to && (has_numbers(reference->to) || may_need_clues(reference->to)))
    return true;
  return false;
}

static bool find_namesakes(struct plan *plan) {
  struct name_table stems = {0};
  VECTOR(struct definition *) firsts = {0};
  VECTOR_FOR_EACH (variable, &plan->definitions) {
    if (variable->kind != KIND_VARIABLE || (variable->flags & GRAFT_SYMBOL_GLOBAL) ||
        !strchr(variable->name, '.'))
      continue;
    uint32_t index = names_enter(&stems, plan->graph->arena, name_of(variable->numbering.stem));
    if (index < firsts.count)
      variable->has_namesakes = firsts.items[index]->has_namesakes = true;
    else if (index == GRAFT_NONE || !VECTOR_PUSH(plan->graph->arena, &firsts, variable))
      return false;
  }
  return true;
}

/* ---- Guards ---- */

/* The guard _ZGVx belongs to the variable _Zx of the same unit. */
static bool link_guards(struct plan *plan) {
  struct arena *arena = plan->graph->arena;
  struct name_table names = {0};
  VECTOR(struct definition *) guards = {0};
  for (int pass = 0; pass < 2 && (!pass || guards.count); pass++) {
    VECTOR_FOR_EACH (variable, &plan->definitions) {
      const char *rest = after_prefix(variable->name, pass ? "_Z" : "_ZGV");
      if (!rest || variable->kind != KIND_VARIABLE)
        continue;
      struct name key = unit_key(plan, variable->update->unit->number, "", rest);
      if (!key.text)
        return false;
      uint32_t index = pass ? names_find(&names, key) : names_enter(&names, arena, key);
      if (!pass && (index == GRAFT_NONE ||
                    (index == guards.count && !VECTOR_PUSH(arena, &guards, variable))))
        return false;
      if (pass && index != GRAFT_NONE) {
        variable->guard = guards.items[index];
        variable->guard->guarded = variable;
      }
    }
  }
  return true;
}

bool take_fingerprints(struct plan *plan) {
  if (!link_guards(plan) || !find_namesakes(plan))
    return false;
  /* Constants come first, since the others' fingerprints cover them. A constant that points to
   * another sees only as much of it as has been hashed, so they go round twice. */
  static const uint8_t kinds[] = {KIND_CONSTANT, KIND_CONSTANT, KIND_VARIABLE, KIND_FUNCTION};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    VECTOR_FOR_EACH (definition, &plan->definitions) {
      if (definition->kind != kinds[i] || (i == 1 && !definition->reference_count))
        continue;
      const struct definition *first = first_alias(plan, definition);
      if (first && first != definition)
        definition->fingerprint = first->fingerprint;
      else if (definition->kind != KIND_FUNCTION)
        fingerprint_data(plan, definition);
      else if (needs_fingerprint(plan, definition))
        fingerprint_function(plan, definition);
    }
  }
  VECTOR_FOR_EACH (block, &plan->graph->blocks)
    block->address = 0;
  return true;
}
