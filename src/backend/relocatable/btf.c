/* The output's .BTF and .BTF.ext: the inputs' types merged, with one declaration for each live
 * function and variable, and each record at the new place of its instruction. */
#include "backend/relocatable/output.h"
#include "base/sort.h"
#include "format/btf/merge.h"
#include "format/size_budget.h"

enum {
  MAX_SECTION_ENTRIES = 0xffff,
  EXT_HEADER_WORDS = 8,
};

/* An entry of a BTF_SECTION. */
struct entry {
  const char *section;
  uint32_t section_size;
  uint32_t id, offset, size; /* as BTF has them, with a merged id */
};

/* A record of .BTF.ext, with a merged id and the output's strings. */
struct record {
  graft_section section;
  uint32_t words[4];
  uint32_t order;
};

struct btf_writer {
  struct output *output;
  graft_graph *graph;
  struct btf_merger merger;
  uint32_t *bases; /* by object: what its ids add to become merged ids */
  VECTOR(struct entry) entries;
  VECTOR(uint32_t) roots;
  VECTOR(struct record) records[BTF_EXT_PART_COUNT];
  uint8_t *parts_seen; /* by block: a bit for each btf_ext_part that it has records in */
};

static bool add_root(struct btf_writer *writer, uint32_t id) {
  return id && VECTOR_PUSH(writer->graph->arena, &writer->roots, id);
}

static bool merge_inputs(struct btf_writer *writer) {
  const struct bpf_types *types = &writer->output->types;
  if (!btf_merge_start(&writer->merger, writer->graph->arena))
    return false;
  for (graft_object i = 0; i < types->object_count; i++) {
    writer->bases[i] = writer->merger.last_id;
    if (!btf_merge_add(&writer->merger, &types->objects[i].btf))
      return false;
  }
  return true;
}

/* ---- Variables ---- */

static bool add_variable(struct btf_writer *writer, uint32_t id, graft_block block, uint64_t offset,
                         uint64_t size) {
  const graft_graph *graph = writer->graph;
  const struct section *section = &graph->sections.items[graph->blocks.items[block].section];
  struct entry entry = {section->name, section->size, id, offset_in_section(graph, block) + offset,
                        size};
  return VECTOR_PUSH(graph->arena, &writer->entries, entry);
}

static bool add_global(struct btf_writer *writer, graft_symbol index) {
  const struct bpf_types *types = &writer->output->types;
  const struct bpf_declaration *declaration = &types->declarations[index];
  const struct symbol *symbol = &writer->graph->symbols.items[index];
  if (!declaration->id)
    return true;
  const struct btf *btf = &types->objects[declaration->object].btf;
  struct btf_type type = btf_type(btf, declaration->id);
  uint32_t id = writer->bases[declaration->object] + declaration->id;
  if (is_output_extern(writer->output, index)) {
    struct entry entry = {declaration->section, .id = id, .size = btf_size(btf, type.value)};
    return add_root(writer, id) &&
           (!entry.section || VECTOR_PUSH(writer->graph->arena, &writer->entries, entry));
  }
  /* An extern that an object without BTF defines has no type in the output. */
  if (!is_live_definition(writer->graph, symbol) || btf_linkage(type) == BTF_EXTERN)
    return true;
  return type.kind == BTF_FUNCTION
             ? add_root(writer, id)
             : add_variable(writer, id, symbol->place, symbol->value, symbol->size);
}

static bool add_static(struct btf_writer *writer, graft_object object,
                       const struct btf_variable *variable) {
  const struct btf *btf = &writer->output->types.objects[object].btf;
  uint32_t offset = variable->offset, id = writer->bases[object] + variable->id;
  if (btf_linkage(btf_type(btf, variable->id)) != BTF_STATIC)
    return true;
  graft_block block = bpf_find_block(&writer->output->types, object, variable->section, &offset);
  if (block == GRAFT_NONE || (writer->graph->blocks.items[block].flags & BLOCK_DEAD))
    return true;
  /* Old clang lists a constant under .rodata even if it went to .rodata.str1.1. */
  const struct symbol *symbol = symbol_at(writer->output, block, offset);
  if (symbol && symbol->value != offset)
    return true;
  if (symbol && is_map(writer->graph, symbol) && variable->type) {
    const uint32_t record[] = {0, btf_info(BTF_VARIABLE, 0), writer->bases[object] + variable->type,
                               BTF_GLOBAL};
    id = btf_merge_add_type(&writer->merger, symbol->name, record, COUNT_OF(record));
  }
  uint64_t size = symbol && symbol->size ? symbol->size : btf_size(btf, variable->type);
  return id && add_variable(writer, id, block, offset, size);
}

static int compare_entries(const void *left, const void *right) {
  const struct entry *a = left, *b = right;
  int order = a->section == b->section ? 0 : strcmp(a->section, b->section);
  if (!order && a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  return order ? order : (a->id > b->id) - (a->id < b->id);
}

/* Makes a BTF_SECTION of each run of entries. libbpf takes the offsets as final if it has a size.
 */
static bool add_sections(struct btf_writer *writer) {
  const struct entry *entries = writer->entries.items;
  uint32_t total = writer->entries.count;
  uint32_t *words = arena_array(writer->graph->arena, total + 1, 3 * sizeof *words, 0);
  if (!words)
    return false;
  sort_items(writer->entries.items, total, sizeof *entries, compare_entries);
  for (uint32_t next = 0; next < total;) {
    const char *name = entries[next].section;
    uint32_t count = 0;
    for (words[2] = 0; next < total && !strcmp(entries[next].section, name); next++) {
      words[2] = max_u64(words[2], entries[next].section_size);
      uint32_t *member = &words[3 * ++count];
      member[0] = entries[next].id;
      member[1] = entries[next].offset;
      member[2] = entries[next].size;
    }
    if (count > MAX_SECTION_ENTRIES)
      return error_set(&writer->graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "section '%s' would have more than %d variables, which is BTF's limit", name,
                       MAX_SECTION_ENTRIES);
    words[1] = btf_info(BTF_SECTION, count);
    if (!add_root(writer, btf_merge_add_type(&writer->merger, name, words, 3 + 3 * count)))
      return false;
  }
  return true;
}

static bool add_declarations(struct btf_writer *writer) {
  for (graft_symbol i = 0; i < writer->output->types.symbol_count; i++)
    if (!add_global(writer, i))
      return false;
  for (graft_object i = 0; i < writer->output->types.object_count; i++)
    VECTOR_FOR_EACH (variable, &writer->output->types.objects[i].btf.variables)
      if (!add_static(writer, i, variable))
        return false;
  return add_sections(writer);
}

/* ---- Records ---- */

static bool add_record(struct btf_writer *writer, enum btf_ext_part part, graft_block block,
                       const uint32_t words[4]) {
  const graft_graph *graph = writer->graph;
  struct record record = {
      graph->blocks.items[block].section,
      {offset_in_section(graph, block) + words[0], words[1], words[2], words[3]},
      writer->records[part].count};
  return (part == BTF_EXT_LINES || add_root(writer, words[1])) &&
         VECTOR_PUSH(graph->arena, &writer->records[part], record);
}

static bool move_string(struct btf_writer *writer, const struct btf *btf, uint32_t *offset,
                        uint64_t *budget) {
  const char *text = btf_string(btf, *offset);
  if (*offset >= btf->strings.size || !spend(budget, strlen(text)))
    return false;
  *offset = btf_output_string(&writer->merger, text);
  return true;
}

/* False if the record refers to something that its object's BTF lacks. */
static bool translate_record(struct btf_writer *writer, graft_object object, enum btf_ext_part part,
                             uint32_t words[4], uint64_t *budget) {
  const struct btf *btf = &writer->output->types.objects[object].btf;
  if (part != BTF_EXT_FUNCTIONS && !move_string(writer, btf, &words[2], budget))
    return false;
  if (part == BTF_EXT_LINES)
    return move_string(writer, btf, &words[1], budget);
  bool exists = btf_type(btf, words[1]).kind != BTF_VOID;
  words[1] += writer->bases[object];
  return exists;
}

static bool move_records(struct btf_writer *writer, graft_object object, enum btf_ext_part part) {
  graft_graph *graph = writer->graph;
  const struct bpf_types *types = &writer->output->types;
  const struct bpf_object_types *input = &types->objects[object];
  uint64_t budget = name_budget(input->ext.size + input->btf.strings.size);
  uint32_t words[4] = {0};
  struct btf_ext_reader reader;
  for (btf_ext_start(&reader, input->ext, part); btf_ext_next(&reader, words);) {
    graft_block block =
        bpf_find_block(types, object, btf_string(&input->btf, reader.section_name), &words[0]);
    /* A function with no instructions has records, but no block. */
    if (block == GRAFT_NONE || (graph->blocks.items[block].flags & BLOCK_DEAD))
      continue;
    if (words[0] % INSTRUCTION_BYTES || !is_code(graph, &graph->blocks.items[block]) ||
        !translate_record(writer, object, part, words, &budget))
      return bpf_fail_damaged(graph, object, ".BTF.ext");
    words[0] = moved_offset(writer->output, block, words[0]);
    writer->parts_seen[block] |= 1 << part;
    if (!add_record(writer, part, block, words))
      return false;
  }
  return !reader.cursor.overrun || bpf_fail_damaged(graph, object, ".BTF.ext");
}

static bool is_identifier(const char *name) {
  static const char characters[] =
      "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";
  return *name > '9' && !name[strspn(name, characters)];
}

/* The type of `static int name(void)`. The kernel checks a static function in the context of each
 * call, and so does not rely on its prototype. */
static uint32_t add_plain_function(struct btf_merger *merger, const char *name) {
  const uint32_t integer[] = {0, btf_info(BTF_INT, 0), 4, BTF_INT_SIGNED | 32};
  uint32_t record[] = {0, btf_info(BTF_PROTOTYPE, 0),
                       btf_merge_add_type(merger, "int", integer, 4)};
  record[2] = btf_merge_add_type(merger, "", record, 3);
  record[1] = btf_info(BTF_FUNCTION, BTF_STATIC);
  return btf_merge_add_type(merger, is_identifier(name) ? name : "function", record, 3);
}

/* libbpf wants function and line records for every function of a program, or for none. Code from
 * assembly, or compiled without -g, gets blank ones when it is linked with code that has them. */
static bool add_missing_records(struct btf_writer *writer, enum btf_ext_part part) {
  const graft_graph *graph = writer->graph;
  const struct symbol *previous = NULL;
  if (part == BTF_EXT_CORE || !writer->records[part].count)
    return true;
  VECTOR_FOR_EACH (place, &writer->output->places) {
    const struct symbol *symbol = &graph->symbols.items[place->symbol];
    bool is_alias =
        previous && previous->place == symbol->place && previous->value == symbol->value;
    if (!(symbol->flags & GRAFT_SYMBOL_FUNCTION) || !is_live_definition(graph, symbol) ||
        is_alias || symbol->value % INSTRUCTION_BYTES ||
        (writer->parts_seen[place->block] >> part & 1))
      continue;
    previous = symbol;
    uint32_t words[4] = {symbol->value};
    if (part == BTF_EXT_FUNCTIONS)
      words[1] = add_plain_function(&writer->merger, symbol->name);
    if (!add_record(writer, part, place->block, words))
      return false;
  }
  return true;
}

static bool collect_records(struct btf_writer *writer) {
  for (int part = 0; part < BTF_EXT_PART_COUNT; part++) {
    for (graft_object i = 0; i < writer->output->types.object_count; i++)
      if (!move_records(writer, i, part))
        return false;
    if (!add_missing_records(writer, part))
      return false;
  }
  return true;
}

static int compare_records(const void *left, const void *right) {
  const struct record *a = left, *b = right;
  if (a->section != b->section)
    return a->section < b->section ? -1 : 1;
  if (a->words[0] != b->words[0])
    return a->words[0] < b->words[0] ? -1 : 1;
  return (a->order > b->order) - (a->order < b->order);
}

/* A part is the size of its records, and then for each section its name, a count and the records.
 * Returns the end of what it wrote. */
static uint32_t *write_part(struct btf_writer *writer, enum btf_ext_part part, uint32_t *next) {
  uint32_t size = btf_ext_record_size(part), *count = NULL;
  sort_items(writer->records[part].items, writer->records[part].count, sizeof(struct record),
             compare_records);
  if (writer->records[part].count)
    *next++ = size;
  VECTOR_FOR_EACH (record, &writer->records[part]) {
    if (!count || record->section != record[-1].section) {
      *next++ =
          btf_output_string(&writer->merger, writer->graph->sections.items[record->section].name);
      count = next++;
    }
    ++*count;
    if (part != BTF_EXT_LINES)
      record->words[1] = btf_output_id(&writer->merger, record->words[1]);
    memcpy(next, record->words, size);
    next += size / 4;
  }
  return next;
}

static bool write_ext(struct btf_writer *writer, struct bytes *ext) {
  size_t room = EXT_HEADER_WORDS;
  for (int part = 0; part < BTF_EXT_PART_COUNT; part++)
    room += 1 + 2 * (size_t)writer->graph->sections.count + 4 * (size_t)writer->records[part].count;
  uint32_t *header = arena_array(writer->graph->arena, room, sizeof *header, 0);
  if (!header)
    return false;
  uint32_t *first = header + EXT_HEADER_WORDS, *next = first;
  header[0] = BTF_MAGIC_AND_VERSION;
  header[1] = EXT_HEADER_WORDS * sizeof *header;
  for (int part = 0; part < BTF_EXT_PART_COUNT; part++) {
    uint32_t *end = write_part(writer, part, next);
    header[2 + 2 * part] = (next - first) * sizeof *header;
    header[3 + 2 * part] = (end - next) * sizeof *header;
    next = end;
  }
  if (next != first)
    *ext = (struct bytes){(const uint8_t *)header, (next - header) * sizeof *header};
  return true;
}

bool write_btf(struct output *output, struct bytes *btf, struct bytes *ext) {
  graft_graph *graph = output->graph;
  if (!output->types.declarations)
    return true;
  struct btf_writer writer = {
      .output = output,
      .graph = graph,
      .bases = arena_array(graph->arena, output->types.object_count, sizeof *writer.bases, 0),
      .parts_seen = arena_array(graph->arena, graph->blocks.count, 1, 0),
  };
  if (graph->error || !merge_inputs(&writer) || !add_declarations(&writer) ||
      !collect_records(&writer))
    return false;
  if (!btf_deduplicate(&writer.merger))
    return bpf_fail_damaged(graph, writer.merger.damaged_input, ".BTF");
  VECTOR_FOR_EACH (id, &writer.roots)
    btf_merge_mark(&writer.merger, *id);
  /* Tools such as bpf2go look types up by name, whether or not the code uses them. */
  btf_merge_number(&writer.merger, !(output->link->flags & GRAFT_LINK_GC_SECTIONS));
  return write_ext(&writer, ext) && btf_merge_write(&writer.merger, btf);
}
