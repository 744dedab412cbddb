/* What an object's DWARF says of its definitions: their types, the functions that statics belong
 * to, and which fields of a split struct they hold.
 *
 * DWARF names storage by address, and nothing has one yet. So each block is given a provisional
 * address, the debugging sections are relocated for those, and an address then leads back to its
 * block. Where a variable is a weak definition that lost to another object's, it is that object's
 * DWARF which counts. */
#include "feature/reload/plan.h"
#include "format/elf/dwarf.h"
#include "runtime/decompress.h"

enum {
  MOST_SCOPES = 256
};

struct debug_reader {
  struct plan *plan;
  struct unit_update *update;
  struct dwarf_info info;
  struct type_builder types;
  uint64_t *lambda_variables; /* by the DIE of a closure type */
};

/* ---- Provisional addresses ---- */

static bool lay_out(struct plan *plan) {
  graft_graph *graph = plan->graph;
  uint64_t next = 1;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    block->address = next;
    next += block->size + 1;
  }
  graph->addresses =
      arena_array(graph->arena, graph->symbols.count + (size_t)1, sizeof(uint64_t), 0);
  for (uint32_t i = 0; graph->addresses && i < graph->symbols.count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (symbol->kind == GRAFT_SYMBOL_DEFINED)
      graph->addresses[i] = graph->blocks.items[symbol->place].address + symbol->value;
  }
  return graph->addresses != NULL;
}

/* The first of this object's definitions that start at the address, or NULL. */
static struct definition *definition_starting_at(const struct debug_reader *reader,
                                                 uint64_t address) {
  const struct plan *plan = reader->plan;
  const struct block *blocks = plan->graph->blocks.items;
  graft_block low = 0;
  if (!address || !plan->block_count)
    return NULL;
  for (graft_block high = plan->block_count; high - low > 1;) {
    graft_block middle = low + (high - low) / 2;
    if (blocks[middle].address <= address)
      low = middle;
    else
      high = middle;
  }
  uint64_t offset = address - blocks[low].address;
  struct definition *found = definition_at(plan, low, (int64_t)offset);
  return found && found->offset == offset && found->update == reader->update ? found : NULL;
}

static struct definition *next_alias(const struct plan *plan, struct definition *definition) {
  struct definition *next = definition + 1;
  return next < end_of_definitions_in(plan, definition->block) && next->offset == definition->offset
             ? next
             : NULL;
}

/* ---- DIEs ---- */

/* The DIE of the function that `die`, which is complete, is declared in; or 0. */
static uint32_t enclosing_function(const struct dwarf_info *info, const struct die *die) {
  uint32_t scope = die->parent;
  for (unsigned i = 0; scope && i < MOST_SCOPES; i++) {
    if (info->dies.items[scope].tag == TAG_SUBPROGRAM)
      return scope;
    scope = info->dies.items[scope].parent;
  }
  return 0;
}

static uint64_t hash_name(const char *name) {
  enum {
    LONGEST_NAME = 1024
  };
  return name ? hash_bytes(0, name, strnlen(name, LONGEST_NAME)) : 0;
}

static bool is_constant_type(const struct dwarf_info *info, uint32_t type) {
  bool is_const = false;
  type = die_behind_aliases(info, type, &is_const);
  if (info->dies.items[type].tag == TAG_ARRAY_TYPE)
    die_behind_aliases(info, info->dies.items[type].type, &is_const);
  return is_const;
}

/* In `auto name = [] {...}`, the variable is the nearest thing to a name that the lambda has. */
static void note_lambda_variable(struct debug_reader *reader, const struct die *variable,
                                 uint32_t function) {
  const struct dwarf_info *info = &reader->info;
  uint32_t index = die_behind_aliases(info, variable->type, NULL);
  const struct die *type = &info->dies.items[index];
  if ((type->tag == TAG_STRUCTURE_TYPE || type->tag == TAG_CLASS_TYPE) && !type->name &&
      !variable->is_artificial && !reader->lambda_variables[index] &&
      enclosing_function(info, type) == function)
    reader->lambda_variables[index] = hash_name(variable->name);
}

static bool read_variable(struct debug_reader *reader, uint32_t index) {
  const struct dwarf_info *info = &reader->info;
  struct die die = dwarf_complete_die(info, index);
  uint32_t function = enclosing_function(info, &die);
  uint64_t scope = function ? hash_name(dwarf_complete_die(info, function).name) : 0;
  uint64_t declared_as = hash_mix(scope, hash_name(die.name));
  bool has_storage = false;
  note_lambda_variable(reader, &die, function);
  struct cursor cursor = {.bytes = die.location};
  struct dwarf_piece piece;
  for (uint64_t position = 0; dwarf_next_piece(info, &die, &cursor, &position, &piece);) {
    for (struct definition *alias = definition_starting_at(reader, piece.address); alias;
         alias = next_alias(reader->plan, alias)) {
      has_storage |= alias->kind == KIND_VARIABLE;
      if (alias->declared_as || alias->kind == KIND_FUNCTION)
        break;
      alias->scope = scope;
      alias->declared_as = declared_as;
      alias->piece = piece.position;
      alias->encoding = piece.encoding;
      alias->type = info->has_types ? types_add(&reader->types, die.type) : 0;
    }
  }
  if (has_storage || !reader->update->is_optimised || die.is_declaration ||
      is_constant_type(info, die.type))
    return true;
  return VECTOR_PUSH(reader->plan->graph->arena, &reader->update->optimised_out, declared_as);
}

/* A function that GCC has split into hot and cold code has no single address. */
static struct definition *function_named(const struct debug_reader *reader, const struct die *die) {
  const struct plan *plan = reader->plan;
  const char *name = die->linkage_name ? die->linkage_name : die->name;
  graft_symbol symbol = name && die->has_ranges ? graph_find_global(plan->graph, name) : GRAFT_NONE;
  struct definition *found =
      symbol < plan->symbol_count ? plan->definition_of_symbol[symbol] : NULL;
  return found && found->update == reader->update ? first_alias(plan, found) : NULL;
}

static void read_function(struct debug_reader *reader, uint32_t index) {
  struct die die = dwarf_complete_die(&reader->info, index);
  struct definition *alias =
      die.value ? definition_starting_at(reader, die.value) : function_named(reader, &die);
  for (; alias && alias->kind == KIND_FUNCTION && !alias->type;
       alias = next_alias(reader->plan, alias)) {
    alias->lambda_variable = reader->lambda_variables[die.parent];
    if (!reader->info.has_types)
      return;
    alias->type = types_add(&reader->types, index);
  }
}

static bool read_dies(struct debug_reader *reader, struct arena *scratch) {
  struct dwarf_info *info = &reader->info;
  struct unit_update *update = reader->update;
  reader->lambda_variables = arena_array(scratch, info->dies.count, sizeof(uint64_t), 0);
  if (!reader->lambda_variables || !types_begin(&reader->types, info, scratch))
    return false;
  for (uint32_t i = 1; i < info->dies.count; i++)
    if (info->dies.items[i].tag == TAG_VARIABLE && !read_variable(reader, i))
      return false;
  for (uint32_t i = 1; i < info->dies.count; i++)
    if (info->dies.items[i].tag == TAG_SUBPROGRAM && !info->dies.items[i].is_declaration)
      read_function(reader, i);
  for (uint32_t i = 1; info->has_types && i < info->dies.count; i++) {
    struct die die = info->dies.items[i].origin ? dwarf_complete_die(info, i) : info->dies.items[i];
    if (die_is_plain_global(info, &die) &&
        graph_find_global(reader->plan->graph, die.name) != GRAFT_NONE)
      types_add(&reader->types, i);
  }
  if (info->has_types)
    update->types = types_finish(&reader->types, program_heap(reader->plan->program));
  return !reader->plan->graph->error;
}

/* ---- Sections ---- */

static struct bytes section_named(const struct dwarf *dwarf, const char *suffix) {
  VECTOR_FOR_EACH (section, &dwarf->sections)
    if (strcmp(section->name + strlen(".debug_"), suffix) == 0)
      return (struct bytes){section->content.items, section->content.count};
  return (struct bytes){0};
}

/* Leaves the sections empty if they are damaged, or cannot be decompressed. */
static bool link_sections(struct debug_reader *reader, struct arena *scratch) {
  graft_graph *graph = reader->plan->graph;
  struct arena *own_arena = graph->arena;
  struct dwarf dwarf = {.decompress = decompress_section};
  graph->arena = scratch;
  bool is_linked = dwarf_link_object(graph, reader->update->object, &dwarf);
  graph->arena = own_arena;
  if (is_linked) {
    reader->info.sections = (struct dwarf_sections){
        section_named(&dwarf, "info"),        section_named(&dwarf, "abbrev"),
        section_named(&dwarf, "str"),         section_named(&dwarf, "line_str"),
        section_named(&dwarf, "str_offsets"), section_named(&dwarf, "addr"),
        section_named(&dwarf, "line")};
  } else if (graft_error_kind_of(graph->error) != GRAFT_ERROR_NO_MEMORY) {
    graft_error_free(graph->error);
    graph->error = NULL;
  }
  return !graph->error;
}

static bool read_object(struct plan *plan, struct unit_update *update, struct arena *scratch) {
  struct debug_reader reader = {.plan = plan, .update = update};
  struct dwarf_info *info = &reader.info;
  if (!link_sections(&reader, scratch))
    return false;
  /* With split DWARF there is only the DIE of the unit, after the blank one. */
  if (!dwarf_read_dies(info, scratch) || info->dies.count <= 2)
    return !plan->graph->error;
  update->has_dwarf = info->has_types;
  if (!plan->processor->has_unoptimised_prologue && info->has_types && !info->hides_flags)
    update->is_optimised = false;
  update->is_optimised |= info->is_optimised;
  return read_dies(&reader, scratch) &&
         (update->is_optimised || !update->has_dwarf ||
          dwarf_read_lines(info->sections.line, plan->graph->arena, &update->lines));
}

/* Blocks keep their provisional addresses for fingerprints.c, which looks up their lines. */
bool read_debug_info(struct plan *plan) {
  enum {
    SCRATCH_BYTES = 64 << 20
  };
  graft_graph *graph = plan->graph;
  struct arena scratch = {.heap = graph->arena->heap, .error = &graph->error};
  bool is_read = true;
  VECTOR_FOR_EACH (update, &plan->updates) {
    if (!is_read || !update->may_have_dwarf)
      continue;
    is_read = (graph->addresses || lay_out(plan)) && read_object(plan, update, &scratch);
    arena_reset(&scratch, scratch.heap->limit || IS_FUZZING ? 0 : SCRATCH_BYTES);
  }
  arena_free(&scratch);
  graph->addresses = NULL;
  return is_read;
}

bool hint_debug_info(struct plan *plan, const struct unit_update *update) {
  graft_error **error = &plan->graph->error;
  if (plan->graph->objects.items[update->object].format != FORMAT_ELF)
    return error_hint(error, "restart the program, compiled with -O0 or as ELF with -g");
  if (!update->has_dwarf)
    return error_hint(error,
                      "compile %s with -g (not split, and with its types), and restart the program",
                      update->name);
  return error_hint(error, "restart the program: the running version was compiled without -g");
}
