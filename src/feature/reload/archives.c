/* Archives whose members are units.
 *
 * When a reload is given such an archive again, the members whose bytes have changed become inputs,
 * and those that are gone are removed. The archive is then searched as usual for whatever is newly
 * needed. */
#include "feature/reload/units.h"
#include "link/steps.h"

#include <stdlib.h>

struct member {
  uint64_t offset;
  const char *name; /* "archive(member)" */
  struct bytes bytes;
  uint64_t content_hash;
  struct unit *unit; /* that it is a version of, or NULL */
  bool has_namesakes;
};

struct archive_review {
  struct plan *plan;
  struct unit_archive *known;
  struct archive archive;
  VECTOR(struct member) members; /* by offset */
};

static bool list_members(struct archive_review *review) {
  struct arena *arena = review->plan->graph->arena;
  struct name_table names = {0};
  VECTOR(uint32_t) first_of_name = {0};
  struct archive_member found;
  for (uint64_t at = review->archive.first_member; at < review->archive.bytes.size;
       at = found.next) {
    if (!search_open_member(&review->plan->link->link, &review->archive, at, &found))
      return false;
    const char *name = arena_format(arena, "%s(%.*s)", review->known->name, (int)found.name.size,
                                    (const char *)found.name.data);
    uint32_t index = name ? names_enter(&names, arena, name_of(name)) : GRAFT_NONE;
    if (index == GRAFT_NONE)
      return false;
    struct member member = {at, name, found.content, hash_content(found.content),
                            .has_namesakes = index < first_of_name.count};
    if (member.has_namesakes)
      review->members.items[first_of_name.items[index]].has_namesakes = true;
    else if (!VECTOR_PUSH(arena, &first_of_name, review->members.count))
      return false;
    if (!VECTOR_PUSH(arena, &review->members, member))
      return false;
  }
  return true;
}

static bool is_unclaimed(const struct plan *plan, const struct unit *unit) {
  return !unit->is_removed && unit->seen_in != plan->program->serial;
}

static void claim(const struct plan *plan, struct member *member, struct unit *unit) {
  member->unit = unit;
  unit->seen_in = plan->program->serial;
}

/* By its bytes if those are unchanged, and otherwise by its name if that is unique. */
static void identify_by_name(const struct plan *plan, struct member *member) {
  struct unit *only = NULL;
  size_t count = 0;
  for (struct unit *unit = program_find_unit(plan->program, member->name); unit;
       unit = unit->next_of_name) {
    if (is_unclaimed(plan, unit) && unit->content_hash == member->content_hash) {
      claim(plan, member, unit);
      return;
    }
    count += !unit->is_removed;
    only = unit->is_removed ? only : unit;
  }
  if (count == 1 && !member->has_namesakes && is_unclaimed(plan, only))
    claim(plan, member, only);
}

static int compare_offsets(const void *left, const void *right) {
  const struct member *a = left;
  const struct member *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Files of one name from different folders make members of one name. Their globals differ. */
static bool identify_by_symbols(struct archive_review *review) {
  const struct plan *plan = review->plan;
  uint32_t count = 0;
  if (!review->archive.index.data || !review->members.count)
    return true;
  const struct archive_symbol *symbols = archive_read_index(&review->archive, &count);
  for (uint32_t i = 0; symbols && i < count; i++) {
    struct member *member =
        bsearch(&(struct member){.offset = symbols[i].member}, review->members.items,
                review->members.count, sizeof *member, compare_offsets);
    const struct record *record =
        member && !member->unit ? program_find_record(plan->program, symbols[i].name) : NULL;
    if (record && record->unit && !record->is_removed && !(record->flags & GRAFT_SYMBOL_WEAK) &&
        is_unclaimed(plan, record->unit) && strcmp(record->unit->name, member->name) == 0)
      claim(plan, member, record->unit);
  }
  return symbols != NULL;
}

static bool select_members(struct plan *plan, const struct input *input, struct unit_archive *known,
                           input_list *selected) {
  struct archive_review review = {plan, .known = known};
  if (!archive_open(&review.archive, plan->graph, input->name, input->bytes) ||
      !list_members(&review))
    return false;
  VECTOR_FOR_EACH (member, &review.members)
    identify_by_name(plan, member);
  if (!identify_by_symbols(&review))
    return false;
  VECTOR_FOR_EACH (member, &review.members) {
    bool is_wanted = member->unit ? member->unit->content_hash != member->content_hash
                                  : input->flags & GRAFT_INPUT_WHOLE_ARCHIVE;
    struct input object = {member->name, member->bytes,
                           .flags = input->flags & GRAFT_INPUT_HOST_ABI};
    if (!is_wanted)
      continue;
    if (!add_update(plan, member->unit, member->name, member->content_hash) ||
        !VECTOR_PUSH(plan->graph->arena, selected, object))
      return false;
    newest_unit(plan)->archive = known;
  }
  for (struct list *at = known->units.next; at != &known->units; at = at->next)
    if (!remove_unless_seen(plan, CONTAINER_OF(at, struct unit, in_archive)))
      return false;
  return true;
}

static struct unit_archive *find_archive(const struct program *program, const char *name) {
  struct unit_archive *archive = program->archives;
  while (archive && strcmp(archive->name, name) != 0)
    archive = archive->next;
  return archive;
}

const char *program_keep_path(struct program *program, const char *path) {
  char *absolute = realpath(path, NULL);
  const char *name = absolute ? absolute : path;
  name = arena_string(&program->arena, name, strlen(name));
  free(absolute);
  return name;
}

/* The program keeps it even if this link fails, which does no harm. */
static struct unit_archive *add_archive(struct program *program, const struct input *input) {
  struct unit_archive *archive = arena_alloc(&program->arena, sizeof *archive);
  const char *name = arena_string(&program->arena, input->name, strlen(input->name));
  const char *path = input->is_file ? program_keep_path(program, input->name) : name;
  if (!archive || !name || !path)
    return NULL;
  *archive = (struct unit_archive){program->archives, name, .path = path};
  list_init(&archive->units);
  return program->archives = archive;
}

bool select_archive(struct plan *plan, const struct input *input, input_list *selected,
                    bool *is_searched) {
  struct unit_archive *known = find_archive(plan->program, input->name);
  if (!known && !(input->flags & GRAFT_INPUT_RELOADABLE))
    return true;
  if (!known && !(known = add_archive(plan->program, input)))
    return false;
  if (!plan->is_reload)
    return true;
  *is_searched = !(input->flags & GRAFT_INPUT_WHOLE_ARCHIVE);
  bool is_repeated = known->linked_in == plan->program->serial;
  known->linked_in = plan->program->serial;
  return is_repeated || select_members(plan, input, known, selected);
}
