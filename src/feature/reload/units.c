/* Deciding which units a link adds, replaces or removes.
 *
 * An object that is an input of its own is a unit, known by its name. So is each member that is
 * pulled from an archive with GRAFT_INPUT_RELOADABLE. */
#include "feature/reload/units.h"

#include "format/archive.h"
#include "format/elf/elf.h"
#include "link/link.h"

bool add_update(struct plan *plan, struct unit *unit, const char *name, uint64_t content_hash) {
  struct program *program = plan->program;
  if (!VECTOR_RESERVE(plan->graph->arena, &plan->updates, 1))
    return false;
  struct unit_update update = {unit,
                               name,
                               GRAFT_NONE,
                               content_hash,
                               .is_unlisted = !unit,
                               .is_new = !unit || unit->is_removed};
  if (!unit) {
    update.unit = unit = unit_new(program, name, &plan->graph->error);
    if (!unit)
      return false;
    unit->number = program->unit_count + plan->new_unit_count++;
  }
  unit->seen_in = unit->linked_in = program->serial;
  for (size_t i = 0; i < unit->imports.count; i++)
    unit->imports.items[i]->importers--;
  plan->updates.items[plan->updates.count++] = update;
  return true;
}

struct unit *newest_unit(const struct plan *plan) {
  return plan->updates.items[plan->updates.count - 1].unit;
}

bool remove_unless_seen(struct plan *plan, struct unit *unit) {
  if (unit->is_removed || unit->seen_in == plan->program->serial)
    return true;
  if (!add_update(plan, unit, unit->name, 0))
    return false;
  plan->updates.items[plan->updates.count - 1].is_removal = true;
  return true;
}

/* ---- Objects ---- */

static bool select_object(struct plan *plan, struct input input, struct name_table *seen,
                          input_list *selected) {
  graft_graph *graph = plan->graph;
  uint32_t seen_count = seen->entries.count;
  uint32_t index = names_enter(seen, graph->arena, name_of(input.name));
  if (index == GRAFT_NONE)
    return false;
  if (index < seen_count) {
    error_set(&graph->error, GRAFT_ERROR_USAGE, "two objects are named %s", input.name);
    return error_hint(&graph->error, "a reloadable module tells its objects apart by name");
  }
  struct unit *unit = program_find_unit(plan->program, input.name);
  /* A host that names what changed does not pay for comparing. Zero then matches nothing. */
  bool is_whole = plan->flags & GRAFT_RELOAD_WHOLE_PROGRAM;
  uint64_t content_hash = is_whole || !plan->is_reload ? hash_content(input.bytes) : 0;
  if (unit && !unit->is_removed && is_whole && unit->content_hash == content_hash) {
    unit->seen_in = plan->program->serial;
    return true;
  }
  if (!add_update(plan, unit, input.name, content_hash))
    return false;
  if (!unit)
    newest_unit(plan)->input_flags = input.flags;
  input.flags |= newest_unit(plan)->input_flags & GRAFT_INPUT_HOST_ABI;
  return VECTOR_PUSH(graph->arena, selected, input);
}

/* ---- All the inputs ---- */

/* A global may have moved to a member that nothing else in this link needs. */
static bool ask_for_imported_globals(struct plan *plan) {
  VECTOR_FOR_EACH (update, &plan->updates) {
    const struct list *records = &update->unit->records;
    for (const struct list *at = records->next; at != records; at = at->next) {
      const struct record *record = CONTAINER_OF(at, struct record, in_unit);
      bool is_strong =
          (record->flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_WEAK)) == GRAFT_SYMBOL_GLOBAL;
      bool is_needed = has_importer(record) || strcmp(record->text, "main") == 0;
      if (is_strong && !record->is_removed && is_needed &&
          link_add_root(&plan->link->link, record->text) == GRAFT_NONE)
        return false;
    }
  }
  return true;
}

bool select_inputs(struct plan *plan) {
  struct link *link = &plan->link->link;
  struct arena *arena = plan->graph->arena;
  struct name_table seen = {0};
  input_list objects = {0};
  input_list others = {0};
  VECTOR_FOR_EACH (input, &link->inputs) {
    bool is_library = input->library || input->open_when_reached;
    bool is_searched = true;
    if (!is_library && !link_select_slice(link, input))
      return false;
    if (!is_library && !archive_has_magic(input->bytes)) {
      if (!select_object(plan, *input, &seen, &objects))
        return false;
    } else if ((!is_library && !select_archive(plan, input, &objects, &is_searched)) ||
               (is_searched && !VECTOR_PUSH(arena, &others, *input))) {
      return false;
    }
  }
  if (!plan->is_reload)
    return true;
  /* Objects come first, so that no archive is searched for what one of them defines. */
  link->inputs.count = 0;
  VECTOR_FOR_EACH (input, &objects)
    if (!VECTOR_PUSH(arena, &link->inputs, *input))
      return false;
  VECTOR_FOR_EACH (input, &others)
    if (!VECTOR_PUSH(arena, &link->inputs, *input))
      return false;
  const struct list *units = &plan->program->units;
  for (struct list *at = units->next; (plan->flags & GRAFT_RELOAD_WHOLE_PROGRAM) && at != units;
       at = at->next)
    if (!remove_unless_seen(plan, CONTAINER_OF(at, struct unit, in_program)))
      return false;
  return !plan->program->archives || ask_for_imported_globals(plan);
}

/* ---- After reading ---- */

/* If the object was pulled from a reloadable archive, as an input or as a fallback, adds its unit.
 */
static bool add_pulled_member(struct plan *plan, graft_object index) {
  const struct object *object = &plan->graph->objects.items[index];
  for (struct unit_archive *archive = plan->program->archives; archive; archive = archive->next) {
    const char *member = after_prefix(object->name, archive->name);
    if (!member || *member != '(')
      member = after_prefix(object->name, archive->path);
    if (!member || *member != '(')
      continue;
    const char *name = arena_format(plan->graph->arena, "%s%s", archive->name, member);
    if (!name || !add_update(plan, NULL, name, hash_content(object->bytes)))
      return false;
    newest_unit(plan)->archive = archive;
    plan->updates.items[plan->updates.count - 1].object = index;
    break;
  }
  return true;
}

static bool mentions(struct bytes bytes, const char *text) {
  return bytes.size && memmem(bytes.data, bytes.size, text, strlen(text)) != NULL;
}

/* Notes which compiler made the object, and whether it may have DWARF. Both kinds of section come
 * near the end. */
static void read_provenance(struct unit_update *update, const struct object *object) {
  struct elf_reader reader = {.bytes = object->bytes};
  struct bytes comment = {0};
  update->is_from_clang = object->format != FORMAT_ELF;
  if (update->is_from_clang || !elf_find_tables(&reader))
    return;
  for (uint32_t i = reader.section_count - 1; i && !comment.size; i--) {
    const Elf64_Shdr *header = elf_section_at(&reader, i);
    if (header->sh_type == SHT_PROGBITS &&
        strcmp(elf_section_label(&reader, header), ".comment") == 0)
      bytes_slice(object->bytes, header->sh_offset, header->sh_size, &comment);
  }
  update->may_have_dwarf = object->section_blocks && mentions(reader.section_names, "debug_info");
  update->is_from_gcc = mentions(comment, "GCC: (");
  update->is_from_clang = !update->is_from_gcc && mentions(comment, "clang");
}

bool find_unit_objects(struct plan *plan) {
  const graft_graph *graph = plan->graph;
  uint32_t input_count = plan->updates.count;
  uint32_t next = 0;
  for (graft_object i = 0; i < graph->objects.count; i++) {
    while (next < input_count && plan->updates.items[next].is_removal)
      next++;
    if (next < input_count && graph->objects.items[i].name == plan->updates.items[next].name)
      plan->updates.items[next++].object = i;
    else if (!add_pulled_member(plan, i))
      return false;
  }
  plan->update_of_object = (struct unit_update **)arena_array(
      graph->arena, graph->objects.count + (size_t)1, sizeof(void *), 0);
  if (!plan->update_of_object)
    return false;
  VECTOR_FOR_EACH (update, &plan->updates) {
    graft_reload_event_kind kind =
        update->is_new ? GRAFT_RELOAD_OBJECT_ADDED : GRAFT_RELOAD_OBJECT_REPLACED;
    if (!plan_event(plan, update->is_removal ? GRAFT_RELOAD_OBJECT_REMOVED : kind, update->name,
                    NULL))
      return false;
    if (update->is_removal)
      continue;
    read_provenance(update, &graph->objects.items[update->object]);
    plan->update_of_object[update->object] = update;
  }
  return true;
}

/* ---- Committing ---- */

static void list_unit(struct program *program, struct unit *unit) {
  struct unit *namesake = program_find_unit(program, unit->name);
  if (namesake) {
    unit->next_of_name = namesake->next_of_name;
    namesake->next_of_name = unit;
  } else {
    name_map_insert(&program->units_by_name, &unit->node);
  }
  list_insert_before(&program->units, &unit->in_program);
  if (unit->archive)
    list_insert_before(&unit->archive->units, &unit->in_archive);
  program->unit_count++;
}

/* A removed function keeps its stub and its last code, for the pointers that remain. The update is
 * left with what the unit had, to be freed when the link ends. */
static void commit_unit(const struct plan *plan, struct unit_update *update) {
  struct unit *unit = update->unit;
  for (struct list *at = unit->records.next, *next; at != &unit->records; at = next) {
    struct record *record = CONTAINER_OF(at, struct record, in_unit);
    next = at->next;
    if (record->matched_in == plan->program->serial)
      continue;
    record->type = 0;
    /* Other units may have had copies of a weak definition, which gave way to this one. */
    record->is_removed |= !(record->flags & GRAFT_SYMBOL_WEAK);
    /* A variable stays listed, since removed code may use it and it may point to old constants. */
    if (record->kind != KIND_VARIABLE)
      list_remove(&record->in_unit);
  }
  struct unit_update old = {.imports = unit->imports, .types = unit->types};
  unit->imports = update->imports;
  unit->types = update->types;
  update->imports = old.imports;
  update->types = old.types;
  unit->content_hash = update->content_hash;
  unit->is_removed = update->is_removal;
  unit->has_initialisers =
      !update->is_removal && (unit->has_initialisers || update->has_initialisers);
  if (update->is_unlisted)
    list_unit(plan->program, unit);
  update->is_unlisted = false;
}

void commit_units(struct plan *plan) {
  VECTOR_FOR_EACH (update, &plan->updates)
    commit_unit(plan, update);
}

void end_units(struct plan *plan) {
  VECTOR_FOR_EACH (update, &plan->updates) {
    struct unit *unit = update->unit;
    for (size_t i = 0; i < unit->imports.count; i++)
      unit->imports.items[i]->importers++;
    record_array_free(plan->program, &update->imports);
    types_free(update->types, program_heap(plan->program));
    if (update->is_unlisted)
      unit_free(plan->program, unit);
  }
}
