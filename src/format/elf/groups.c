/* Keeping one copy of what several objects define: COMDAT groups, and their forerunner, sections
 * named .gnu.linkonce.KIND.KEY. The first group with a signature wins, and so does the first
 * linkonce section with a name. */
#include "format/elf/elf.h"

#include "format/size_budget.h"

/* Sets *is_ours unless an earlier object has the group of that name. `found` may be NULL. */
static bool claim_group(struct elf_reader *reader, const char *signature,
                        const struct found_name *found, bool *is_ours) {
  graft_graph *graph = reader->graph;
  struct name measured = found ? found_name_of(*found, signature) : name_of(signature);
  if (!spend(&reader->signature_budget, measured.length))
    return elf_malformed(reader, NAMES_OVER_BUDGET);
  uint32_t name = found ? names_enter_found(&graph->names, graph->arena, *found, signature)
                        : names_enter(&graph->names, graph->arena, measured);
  if (name == GRAFT_NONE)
    return false;
  graft_object *winner = &graph->names.entries.items[name].group;
  if (*winner == GRAFT_NONE)
    *winner = reader->object;
  *is_ours = *winner == reader->object;
  return true;
}

static const char *group_signature(const struct elf_reader *reader, uint32_t symbol_index) {
  if (symbol_index >= reader->symbol_count)
    return NULL;
  Elf64_Sym symbol = elf_symbol(reader, symbol_index);
  if (ELF64_ST_TYPE(symbol.st_info) != STT_SECTION)
    return elf_string(reader->symbol_names, symbol.st_name);
  uint32_t section = elf_symbol_section(reader, symbol_index, &symbol);
  return section < reader->section_count
             ? elf_string(reader->section_names, elf_section(reader, section).sh_name)
             : NULL;
}

static const struct found_name *found_signature(const struct elf_reader *reader, uint32_t index) {
  bool is_found = reader->found_names && index >= reader->first_global &&
                  ELF64_ST_TYPE(elf_symbol(reader, index).st_info) != STT_SECTION;
  return is_found ? &reader->found_names[index - reader->first_global] : NULL;
}

/* The section may have its block already. */
void elf_discard_section(struct elf_reader *reader, uint32_t index) {
  if (reader->blocks[index] < ELF_DISCARDED)
    reader->graph->blocks.items[reader->blocks[index]].size = 0;
  reader->blocks[index] = ELF_DISCARDED;
}

bool elf_choose_group(struct elf_reader *reader, const Elf64_Shdr *header) {
  const char *signature = group_signature(reader, header->sh_info);
  struct bytes words;
  bool is_ours = true;
  if (!elf_section_bytes(reader, header, &words))
    return false;
  if (!signature || words.size < 4 || words.size % 4)
    return elf_malformed(reader, "a section group has no signature or no flags");
  if ((load32(words.data) & GRP_COMDAT) &&
      !claim_group(reader, signature, found_signature(reader, header->sh_info), &is_ours))
    return false;
  for (size_t at = 4; !is_ours && at < words.size; at += 4) {
    uint32_t member = load32(words.data + at);
    if (member >= reader->section_count)
      return elf_malformed(reader, "group '%s' has a member that does not exist", signature);
    elf_discard_section(reader, member);
  }
  return true;
}

bool elf_choose_linkonce(struct elf_reader *reader, const char *name, bool *is_ours) {
  reader->graph->has_linkonce = true;
  return claim_group(reader, name, NULL, is_ours);
}

/* ---- A linkonce section beside a COMDAT group ----
 *
 * Objects from an old and a new compiler may have the same function in both forms. ld takes a
 * linkonce section and a group of one section to be copies of each other if the section's KEY is
 * the group's signature and the two define the same globals. The later one is discarded. */

/* A section of this object that may be such a copy. */
struct candidate {
  const char *key; /* NULL if it is not one */
  bool is_linkonce;
  bool has_earlier_global, has_other_global;
};

/* NULL unless that is a linkonce section's name. */
static const char *linkonce_key(const char *name) {
  const char *kind = after_prefix(name, ".gnu.linkonce.");
  const char *dot = kind ? strchr(kind, '.') : NULL;
  return dot ? dot + 1 : NULL;
}

static graft_object group_winner(const graft_graph *graph, const char *signature) {
  uint32_t name = names_find(&graph->names, name_of(signature));
  return name == GRAFT_NONE ? GRAFT_NONE : graph->names.entries.items[name].group;
}

/* The group's only section that has a block, or zero. */
static uint32_t only_member(struct elf_reader *reader, const Elf64_Shdr *header) {
  struct bytes words;
  uint32_t only = 0;
  if (!bytes_slice(reader->bytes, header->sh_offset, header->sh_size, &words) || words.size < 4 ||
      !(load32(words.data) & GRP_COMDAT))
    return 0;
  for (size_t at = 4; at + 4 <= words.size; at += 4) {
    uint32_t member = load32(words.data + at);
    if (member >= reader->section_count || reader->blocks[member] >= ELF_DISCARDED)
      continue;
    if (only)
      return 0;
    only = member;
  }
  return only;
}

static void find_candidates(struct elf_reader *reader, struct candidate *candidates) {
  for (uint32_t i = 1; i < reader->section_count; i++) {
    Elf64_Shdr header = elf_section(reader, i);
    uint32_t member = header.sh_type == SHT_GROUP ? only_member(reader, &header) : 0;
    if (member)
      candidates[member].key = group_signature(reader, header.sh_info);
    else if (reader->blocks[i] < ELF_DISCARDED && !(header.sh_flags & SHF_GROUP))
      candidates[i] =
          (struct candidate){linkonce_key(elf_section_label(reader, &header)), .is_linkonce = true};
  }
}

/* Whether an earlier object defines the global in the other form of the candidate. */
static bool is_in_other_form(const graft_graph *graph, const char *global,
                             const struct candidate *candidate) {
  graft_symbol symbol = graph_find_global(graph, global);
  if (symbol == GRAFT_NONE || graph->symbols.items[symbol].kind != GRAFT_SYMBOL_DEFINED)
    return false;
  const struct block *block = &graph->blocks.items[graph->symbols.items[symbol].place];
  if (candidate->is_linkonce)
    return block->object != GRAFT_NONE && group_winner(graph, candidate->key) == block->object;
  const char *key = linkonce_key(block->input_name);
  return key && !strcmp(key, candidate->key);
}

static bool compare_globals(struct elf_reader *reader, struct candidate *candidates) {
  for (uint32_t i = reader->first_global; i < reader->symbol_count; i++) {
    Elf64_Sym symbol = elf_symbol(reader, i);
    uint32_t section = elf_symbol_section(reader, i, &symbol);
    const char *name = elf_string(reader->symbol_names, symbol.st_name);
    if (!name || section >= reader->section_count || !candidates[section].key)
      continue;
    struct candidate *candidate = &candidates[section];
    if (!spend(&reader->signature_budget, strlen(candidate->key)))
      return elf_malformed(reader, NAMES_OVER_BUDGET);
    if (is_in_other_form(reader->graph, name, candidate))
      candidate->has_earlier_global = true;
    else
      candidate->has_other_global = true;
  }
  return true;
}

/* .gnu.linkonce.r.KEY holds the jump tables of .gnu.linkonce.t.KEY, and goes when that does. */
static void discard_tables_of(struct elf_reader *reader, const struct name_table *discarded,
                              const struct candidate *candidates) {
  for (uint32_t i = 1; i < reader->section_count; i++) {
    Elf64_Shdr header = elf_section(reader, i);
    const char *key = after_prefix(elf_section_label(reader, &header), ".gnu.linkonce.r.");
    if (key && !candidates[i].has_other_global && names_find(discarded, name_of(key)) != GRAFT_NONE)
      elf_discard_section(reader, i);
  }
}

__attribute__((cold)) bool elf_match_linkonce(struct elf_reader *reader) {
  struct arena *arena = reader->graph->arena;
  struct candidate *candidates = arena_array(arena, reader->section_count, sizeof *candidates, 0);
  if (!candidates)
    return false;
  find_candidates(reader, candidates);
  if (!compare_globals(reader, candidates))
    return false;
  struct name_table discarded_code = {0};
  for (uint32_t i = 1; i < reader->section_count; i++) {
    if (candidates[i].has_earlier_global && !candidates[i].has_other_global)
      elf_discard_section(reader, i);
    Elf64_Shdr header = elf_section(reader, i);
    const char *key = after_prefix(elf_section_label(reader, &header), ".gnu.linkonce.t.");
    if (key && reader->blocks[i] == ELF_DISCARDED &&
        names_enter(&discarded_code, arena, name_of(key)) == GRAFT_NONE)
      return false;
  }
  discard_tables_of(reader, &discarded_code, candidates);
  return true;
}
