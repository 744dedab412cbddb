#include "inspect/listing.h"

#include "inspect/aarch64.h"
#include "inspect/bpf.h"
#include "inspect/label.h"
#include "inspect/x86.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct lister {
  const struct view *view;
  place_list table_starts;
  struct range range;
  const struct view_block *block;
  line_list lines;
  place_list tables_shown;          /* in the current function */
  LIST(struct range) inline_tables; /* of the current function */
};

/* What all processors' instructions have in common. */
struct instruction {
  uint32_t length;
  const char *text; /* of a branch, up to its destination */
  bool is_branch, has_distance;
  int64_t distance; /* from the end of the instruction */
};

/* The first edge that writes at exactly that offset, or NULL. */
static const graft_edge *edge_at(const struct lister *lister, uint64_t offset) {
  const struct view_block *block = lister->block;
  for (uint32_t i = first_edge_from(lister->view, lister->range.block, offset);
       i < block->info.edge_count && block->edges[i].offset == offset; i++)
    if (block->edges[i].kind != GRAFT_EDGE_KEEP_ALIVE &&
        block->edges[i].kind != GRAFT_EDGE_SUBTRAHEND)
      return &block->edges[i];
  return NULL;
}

/* A word at a time, or less if the data ends sooner, or 8 bytes that an edge fills in. */
static struct instruction decode_aarch64_data(const struct lister *lister, uint64_t offset,
                                              uint64_t end) {
  const graft_edge *edge = edge_at(lister, offset);
  uint32_t length = offset % 4 || end - offset < 4 ? 1 : 4;
  if (edge && end - offset >= 8 &&
      (edge->kind == GRAFT_EDGE_POINTER64 || edge->kind == GRAFT_EDGE_DELTA64 ||
       edge->kind == GRAFT_EDGE_DIFFERENCE64))
    length = 8;
  uint64_t value = 0;
  memcpy(&value, lister->block->info.content + offset, length);
  const char *directive = length == 1 ? ".byte" : length == 4 ? ".word" : ".xword";
  return (struct instruction){.length = length,
                              .text = format_text("%s 0x%" PRIx64, directive, value)};
}

static struct instruction decode_aarch64(const struct lister *lister, uint64_t offset,
                                         uint64_t end) {
  uint32_t word;
  if (end - offset < sizeof word || (lister->block->info.input_offset + offset) % sizeof word ||
      is_marked_as_data(lister->view, (struct place){lister->range.block, offset}))
    return decode_aarch64_data(lister, offset, end);
  memcpy(&word, lister->block->info.content + offset, sizeof word);
  struct aarch64_instruction decoded = aarch64_decode(word);
  /* Only an edge can say which place in its page an adrp is for. */
  bool names_place = decoded.is_relative && (!decoded.is_to_page || edge_at(lister, offset));
  return (struct instruction){sizeof word, aarch64_text(word, names_place), names_place,
                              names_place, decoded.distance - (int64_t)sizeof word};
}

static struct instruction decode(const struct lister *lister, uint64_t offset, uint64_t end) {
  const uint8_t *bytes = lister->block->info.content + offset;
  struct bpf_instruction bpf;
  struct x86_instruction x86;
  if (lister->view->machine == GRAFT_MACHINE_AARCH64)
    return decode_aarch64(lister, offset, end);
  if (lister->view->machine == GRAFT_MACHINE_BPF) {
    if (bpf_decode(bytes, end - offset, &bpf))
      return (struct instruction){bpf.length, bpf.text, bpf.is_branch, bpf.is_branch, bpf.distance};
    return (struct instruction){.length = end - offset < 8 ? end - offset : 8, .text = "(bad)"};
  }
  if (!x86_decode(bytes, end - offset, &x86))
    return (struct instruction){.length = 1, .text = "(bad)"};
  return (struct instruction){x86.length,
                              x86.is_branch ? x86.mnemonic : format_text("%s", x86.text),
                              x86.is_branch, x86.has_distance, x86.distance};
}

static bool is_new_table(struct lister *lister, struct place start) {
  for (size_t i = 0; i < lister->tables_shown.count; i++)
    if (lister->tables_shown.items[i].block == start.block &&
        lister->tables_shown.items[i].offset == start.offset)
      return false;
  return true;
}

static void show_table(struct lister *lister, struct line *line, struct place start,
                       place_list targets) {
  if (!targets.count)
    return;
  line->table = targets;
  LIST_ADD(&lister->tables_shown, start);
}

/* Returns the label of what the edge means to reach. */
static const char *note_edge(struct lister *lister, struct line *line, const graft_edge *edge) {
  const struct view *view = lister->view;
  uint64_t displacement = (uint64_t)edge->addend;
  if (counts_from_instruction_end(view, edge->kind))
    displacement += line->offset + line->length - edge->offset;
  /* The jump has shrunk by a byte, so the field moved, and a nop follows it. */
  if (edge->kind == GRAFT_X86_RELAXED_JUMP)
    displacement = (uint64_t)edge->addend + sizeof(int32_t);
  const char *label = symbol_label(view, edge->target, (int64_t)displacement);
  line->note = format_text("%s%s%s %s", line->note ? line->note : "", line->note ? ", " : "",
                           graft_edge_kind_name(view->graph, edge->kind), label);
  struct place place = place_of(view, edge->target, (int64_t)displacement);
  if (is_new_table(lister, place))
    show_table(lister, line, place, read_jump_table(view, lister->table_starts, place));
  return label;
}

/* For a reference that the assembler resolved. */
static void note_nearby(struct lister *lister, struct line *line, struct place place) {
  const struct view *view = lister->view;
  line->note = place_label(view, place);
  graft_symbol function = symbol_at(view, (struct place){place.block, line->offset});
  if (function == GRAFT_NONE || place.offset <= line->offset || !starts_with(line->text, "lea") ||
      !is_new_table(lister, place))
    return;
  show_table(lister, line, place, read_inline_table(view, place, view->symbols[function].offset));
  if (line->table.count)
    LIST_ADD(&lister->inline_tables,
             (struct range){place.block, place.offset, place.offset + 4 * line->table.count});
}

static struct line list_instruction(struct lister *lister, uint64_t offset, uint64_t end) {
  struct instruction instruction = decode(lister, offset, end);
  struct line line = {.offset = offset, .length = instruction.length, .text = instruction.text};
  const char *destination = NULL;
  const struct view_block *block = lister->block;
  for (uint32_t i = first_edge_from(lister->view, lister->range.block, offset);
       i < block->info.edge_count && block->edges[i].offset < offset + line.length; i++)
    if (block->edges[i].kind != GRAFT_EDGE_KEEP_ALIVE)
      destination = note_edge(lister, &line, &block->edges[i]);

  struct place nearby = {lister->range.block, offset + line.length + instruction.distance};
  if (instruction.is_branch)
    line.text = format_text("%s %s", line.text,
                            destination ? destination : place_label(lister->view, nearby));
  else if (instruction.has_distance && !destination)
    note_nearby(lister, &line, nearby);
  return line;
}

static bool is_in_inline_table(const struct lister *lister, uint64_t offset) {
  for (size_t i = 0; i < lister->inline_tables.count; i++)
    if (offset >= lister->inline_tables.items[i].start &&
        offset < lister->inline_tables.items[i].end)
      return true;
  return false;
}

/* Decoding starts afresh at each symbol, so that data or padding cannot put it out of step. */
static uint64_t list_until_next_symbol(struct lister *lister, uint64_t offset) {
  uint32_t next = first_symbol_from(lister->view, lister->range.block, offset + 1);
  uint64_t end = lister->range.end;
  if (next < lister->block->symbol_count) {
    const graft_symbol_info *symbol = &lister->view->symbols[lister->block->symbols[next]];
    end = symbol->offset < end ? symbol->offset : end;
  }
  lister->tables_shown.count = 0;
  lister->inline_tables.count = 0;
  while (offset < end) {
    struct line line = {.offset = offset, .length = 4, .text = "(jump table entry)"};
    if (!is_in_inline_table(lister, offset) || end - offset < line.length)
      line = list_instruction(lister, offset, end);
    LIST_ADD(&lister->lines, line);
    offset += line.length;
  }
  return end;
}

static int compare_with_line(const void *offset, const void *line) {
  return COMPARE(*(const uint64_t *)offset, ((const struct line *)line)->offset);
}

static void mark_cases(line_list lines, graft_block block, place_list table) {
  for (size_t i = 0; i < table.count; i++) {
    struct line *line = bsearch(&table.items[i].offset, lines.items, lines.count,
                                sizeof *lines.items, compare_with_line);
    if (line && table.items[i].block == block)
      LIST_ADD(&line->cases, i);
  }
}

line_list disassemble(const struct view *view, place_list table_starts, struct range range) {
  struct lister lister = {.view = view,
                          .table_starts = table_starts,
                          .range = range,
                          .block = &view->blocks[range.block]};
  if (protection_of(view, range.block) != GRAFT_CODE || !lister.block->info.content)
    return lister.lines;
  for (uint64_t offset = range.start; offset < range.end;)
    offset = list_until_next_symbol(&lister, offset);
  for (size_t i = 0; i < lister.lines.count; i++)
    mark_cases(lister.lines, range.block, lister.lines.items[i].table);
  return lister.lines;
}

const char *cases_label(const struct line *line) {
  if (!line->cases.count)
    return NULL;
  char *label = allocate(line->cases.count + 1, sizeof ", 18446744073709551615");
  char *end = label;
  for (size_t i = 0; i < line->cases.count; i++)
    end += sprintf(end, "%s %zu", i ? "," : "case", line->cases.items[i]);
  return label;
}
