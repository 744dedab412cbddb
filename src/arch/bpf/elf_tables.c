/* BPF jump tables. LLVM has had three forms, and only their uses tell them apart:
 *
 *   named by a relocation on   entries
 *   a gotox                    4 bytes: the distance from that gotox, with no relocation
 *   a lddw                     8 bytes: an address, with a relocation
 *   a lddw                     8 bytes: an offset in the section of that lddw, with no relocation
 */
#include "arch/bpf/elf.h"

#include "graph/describe.h"

static bool refuse_table(const struct bpf_reader *reader, const struct piece *table,
                         const char *why) {
  graph_fail_at(reader->graph, GRAFT_ERROR_UNSUPPORTED, table->block, 0, "this jump table %s", why);
  return error_hint(&reader->graph->error,
                    "give each use a table of its own, or compile with -fno-jump-tables");
}

/* Assembly writes a relocated gotox as `.quad table + 0x10d`. For a local table, the assembler adds
 * the table's offset to those instruction bytes. Most offsets give another opcode, which the reader
 * refuses, but a multiple of 256 would silently give a gotox of another register. */
static bool may_change_register(const struct bpf_reader *reader,
                                const struct bpf_relocation *relocation) {
  return relocation->type != R_BPF_64_64 && relocation->symbol < reader->elf->first_global &&
         reader->sections[relocation->target_section].bytes.size > 256;
}

bool bpf_use_table(struct bpf_reader *reader, struct piece *table,
                   const struct bpf_relocation *relocation) {
  enum table_use use =
      relocation->kind == GRAFT_BPF_INDEX_TABLE ? TABLE_OF_DISTANCES : TABLE_OF_ADDRESSES;
  if (table->use != TABLE_UNUSED && table->use != use)
    return refuse_table(reader, table, "is used both for its address and by a gotox's index");
  if (use == TABLE_OF_DISTANCES && may_change_register(reader, relocation))
    return refuse_table(reader, table, "must be global for a .quad to name it");
  table->use = use;
  if (!reader->sections[relocation->section].is_code)
    return true;

  struct piece *user = bpf_piece_at(reader, relocation->section, relocation->offset);
  if (!table->user) {
    table->user = user;
    table->user_offset = relocation->offset;
  }
  table->has_many_users |= user != table->user;
  table->is_ambiguous |=
      use == TABLE_OF_DISTANCES ? user != table->user : user->section != table->user->section;
  return true;
}

/* The entry for an unreachable case may point just past its function. Its edge still leads to that
 * function, and not to the next one. */
static bool add_entry(struct bpf_reader *reader, const struct piece *table, uint32_t offset,
                      uint32_t kind, uint64_t label) {
  struct piece *target = table->user;
  if (label % INSTRUCTION_BYTES || label > reader->sections[target->section].bytes.size)
    return graph_fail_at(reader->graph, GRAFT_ERROR_MALFORMED, table->block, offset,
                         "this jump table entry leads to no instruction of '%s'",
                         reader->graph->blocks.items[target->block].input_name);
  if (label - target->offset > target->size)
    target = bpf_piece_at(reader, target->section, label);
  return bpf_add_edge_to(reader, table->block, offset, kind, target, label);
}

static bool read_distances(struct bpf_reader *reader, const struct piece *table,
                           const uint8_t *entries) {
  graft_graph *graph = reader->graph;
  graft_symbol gotox =
      graph_add_anonymous(graph, table->user->block, table->user_offset - table->user->offset);
  if (gotox == GRAFT_NONE)
    return false;
  for (uint32_t offset = 0; offset < table->size; offset += 4) {
    int64_t distance = (int64_t)(int32_t)load32(entries + offset) + 1;
    if (!graph_add_edge(graph, table->block,
                        (struct edge){offset, GRAFT_EDGE_SUBTRAHEND, gotox, 0}) ||
        !add_entry(reader, table, offset, GRAFT_BPF_INDEX_ENTRY,
                   table->user_offset + distance * INSTRUCTION_BYTES))
      return false;
  }
  return true;
}

bool bpf_read_table(struct bpf_reader *reader, const struct piece *table) {
  const uint8_t *entries = reader->sections[table->section].bytes.data + table->offset;
  bool has_distances = table->use == TABLE_OF_DISTANCES;
  uint32_t relocations = reader->graph->blocks.items[table->block].edge_count;
  if (table->use == TABLE_UNUSED)
    return true;
  if (table->size % (has_distances ? 4 : 8))
    return refuse_table(reader, table, "ends inside an entry");
  if (relocations && has_distances)
    return refuse_table(reader, table, "has relocations, but a gotox takes an index into it");
  if (relocations)
    return relocations == table->size / 8 ||
           refuse_table(reader, table, "has relocations for only some of its entries");
  if (!table->user)
    return refuse_table(reader, table, "has no relocations, and no code that says whose it is");
  if (table->is_ambiguous)
    return refuse_table(reader, table,
                        has_distances ? "has no relocations, and is used from two functions"
                                      : "has no relocations, and is used from two code sections");
  if (has_distances)
    return read_distances(reader, table, entries);
  for (uint32_t offset = 0; offset < table->size; offset += 8)
    if (!add_entry(reader, table, offset, GRAFT_EDGE_POINTER64, load64(entries + offset)))
      return false;
  return true;
}
