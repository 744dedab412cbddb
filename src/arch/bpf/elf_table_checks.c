/* Jump tables that were wrong before graft saw them. Linked as they are, they would jump to the
 * wrong instruction. */
#include "arch/bpf/elf.h"

#include "graph/describe.h"

/* ---- Tables that another linker did not rebase ----
 *
 * clang's entries are offsets in a code section, with no relocations. A linker that puts another
 * object's code in front and copies the entries leaves all of them too small by the same amount. */

static bool refuse_stale(const struct bpf_reader *reader, const struct piece *table,
                         uint32_t offset, const char *why) {
  graph_fail_at(reader->graph, GRAFT_ERROR_MALFORMED, table->block, offset, "this jump table %s",
                why);
  return error_hint(&reader->graph->error,
                    "bpftool gen object and ld -r move code without rebasing its tables: link the "
                    "original objects with graft link -r");
}

/* Each source file leaves one STT_FILE symbol. */
static bool is_merged_object(const struct elf_reader *elf) {
  uint32_t files = 0;
  for (uint32_t i = 1; i < elf->first_global; i++)
    files += ELF64_ST_TYPE(elf_symbol(elf, i).st_info) == STT_FILE;
  return files > 1;
}

/* The instruction of `function` that the edge leads to, or a number past its end. */
static uint64_t index_in(const graft_graph *graph, const struct edge *edge,
                         const struct piece *function) {
  const struct symbol *target = &graph->symbols.items[edge->target];
  if (target->kind != GRAFT_SYMBOL_DEFINED || target->place != function->block)
    return UINT64_MAX;
  return (target->value + (uint64_t)edge->addend) / INSTRUCTION_BYTES;
}

static bool has_gotox(const struct block *function) {
  for (uint64_t at = 0; at < function->size; at += INSTRUCTION_BYTES)
    if (function->content[at] == OP_GOTOX)
      return true;
  return false;
}

/* A gotox cannot leave its function. Without one, the table may hold functions for a callx. */
static bool check_within_user(const struct bpf_reader *reader, const struct piece *table) {
  const graft_graph *graph = reader->graph;
  const struct block *block = &graph->blocks.items[table->block];
  for (uint32_t i = 0; i < block->edge_count; i++) {
    const struct edge *edge = &block_edges(graph, block)[i];
    if (index_in(graph, edge, table->user) > table->user->size / INSTRUCTION_BYTES)
      return !has_gotox(&graph->blocks.items[table->user->block]) ||
             refuse_stale(reader, table, edge->offset, "leads out of the function that uses it");
  }
  return true;
}

/* Flags, by instruction of each code section, the places that some edge of the object leads to. */
static uint8_t **find_labels(struct bpf_reader *reader) {
  graft_graph *graph = reader->graph;
  uint32_t count = reader->elf->section_count;
  uint8_t **labels = (uint8_t **)arena_array(graph->arena, count, sizeof *labels, 0);
  for (uint32_t i = 0; labels && i < count; i++) {
    size_t instructions = reader->sections[i].bytes.size / INSTRUCTION_BYTES;
    if (reader->sections[i].is_code && !(labels[i] = arena_array(graph->arena, instructions, 1, 0)))
      return NULL;
  }
  graft_block first = graph->objects.items[reader->elf->object].first_block;
  for (graft_block from = first; labels && from < graph->blocks.count; from++) {
    for (uint32_t i = 0; i < graph->blocks.items[from].edge_count; i++) {
      const struct edge *edge = edge_at(graph, (struct edge_ref){from, i});
      const struct symbol *target = &graph->symbols.items[edge->target];
      if (target->kind != GRAFT_SYMBOL_DEFINED || target->place < first)
        continue;
      const struct block *to = &graph->blocks.items[target->place];
      uint64_t offset = target->value + (uint64_t)edge->addend;
      if (labels[to->input_section] && offset < to->size)
        labels[to->input_section][(to->input_offset + offset) / INSTRUCTION_BYTES] = true;
    }
  }
  return labels;
}

/* Entries that are only a little too small stay inside their function. They show by the code that
 * they no longer lead to, since a compiler leaves none that is unreachable. */
static bool has_unreachable_code(const struct block *function, uint8_t *is_label) {
  const struct instruction *code = instruction_at(function->content);
  uint64_t count = function->size / INSTRUCTION_BYTES;
  for (uint64_t pc = 0; pc < count; pc++)
    if (is_relative(&code[pc]) && pc + distance_of(&code[pc]) < count)
      is_label[pc + distance_of(&code[pc])] = true;
  for (uint64_t pc = 1; pc < count; pc++) {
    if (code[pc - 1].opcode == OP_LDDW && is_label[pc])
      return true;
    if (!falls_through(&code[pc - 1]) && !is_label[pc])
      return true;
  }
  return false;
}

/* A table with one entry holds `&&label`, from which C may compute the other labels. */
static bool check_coverage(struct bpf_reader *reader) {
  uint8_t **labels = find_labels(reader);
  const struct piece *checked = NULL;
  if (!labels)
    return false;
  VECTOR_FOR_EACH (table, &reader->pieces) {
    const struct piece *user = table->user;
    if (table->use != TABLE_OF_ADDRESSES || !user || user == checked)
      continue;
    const struct block *function = &reader->graph->blocks.items[user->block];
    if (table->size == sizeof(uint64_t) && user->computes_target)
      continue;
    checked = user;
    if (has_unreachable_code(function, labels[user->section] + user->offset / INSTRUCTION_BYTES))
      return refuse_stale(reader, table, 0, "does not lead to the cases of its function");
  }
  return true;
}

bool bpf_check_tables(struct bpf_reader *reader) {
  bool has_tables = false;
  VECTOR_FOR_EACH (table, &reader->pieces) {
    has_tables |= table->user != NULL;
    if (table->user && !table->has_many_users && !check_within_user(reader, table))
      return false;
  }
  return !has_tables || !is_merged_object(reader->elf) || check_coverage(reader);
}

/* ---- Tables from -fPIC ----
 *
 * With -fPIC, clang adds the table's address to the entry that it loads, as for a table of
 * differences. But it writes the same entries as without. */

enum content {
  HOLDS_OTHER,
  HOLDS_TABLE, /* an address in a table */
  HOLDS_ENTRY,
};

/* Returns true at the addition of a table's address and an entry. */
static bool track_registers(const struct instruction *in, uint8_t holds[16]) {
  uint8_t dst = holds[in->dst], src = holds[in->src];
  switch (in->opcode) {
  case OP_ADD64_REGISTER:
    holds[in->dst] = dst == HOLDS_TABLE || src == HOLDS_TABLE ? HOLDS_TABLE : HOLDS_OTHER;
    return (dst | src) == (HOLDS_TABLE | HOLDS_ENTRY);
  case OP_MOV64_REGISTER:
    holds[in->dst] = src;
    return false;
  case OP_LOAD64:
    holds[in->dst] = src == HOLDS_TABLE ? HOLDS_ENTRY : HOLDS_OTHER;
    return false;
  default:
    break;
  }
  /* An entry is used at once, but a table's address may be kept for a whole loop. */
  for (int i = 0; is_jump_class(in) && i < REGISTER_COUNT; i++)
    holds[i] = holds[i] == HOLDS_TABLE ? HOLDS_TABLE : HOLDS_OTHER;
  if (in->opcode && !is_jump_class(in) && class_of(in) != CLASS_ST && class_of(in) != CLASS_STX)
    holds[in->dst] = HOLDS_OTHER;
  return false;
}

bool bpf_check_position_dependent(struct bpf_reader *reader, const struct piece *function) {
  graft_graph *graph = reader->graph;
  const struct block *block = &graph->blocks.items[function->block];
  const struct instruction *code = instruction_at(block->content);
  uint32_t count = function->size / INSTRUCTION_BYTES;
  uint8_t holds[16] = {0};
  bool *loads_table = arena_array(graph->arena, count, sizeof(bool), 0);
  if (!loads_table)
    return false;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    const struct edge *edge = &block_edges(graph, block)[i];
    const struct symbol *target = &graph->symbols.items[edge->target];
    if (edge->kind == GRAFT_BPF_LOAD64 && target->kind == GRAFT_SYMBOL_DEFINED)
      loads_table[edge->offset / INSTRUCTION_BYTES] =
          after_prefix(graph->blocks.items[target->place].input_name, BPF_TABLES_SECTION);
  }
  for (uint32_t pc = 0; pc < count; pc++) {
    if (track_registers(&code[pc], holds)) {
      graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, function->block, pc * INSTRUCTION_BYTES,
                    "it adds a jump table's address to an entry, which is an address already");
      return error_hint(&graph->error,
                        "clang's code for -fPIC does that: compile it without -fPIC and -fPIE");
    }
    if (loads_table[pc])
      holds[code[pc].dst] = HOLDS_TABLE;
  }
  return true;
}
