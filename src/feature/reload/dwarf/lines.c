/* Running the line number programs of .debug_line (section 6.2 of the DWARF 5 standard). A reload
 * only asks whether two instructions come from the same line, so the names of files are skipped. */
#include "base/sort.h"
#include "feature/reload/dwarf/reader.h"

enum {
  LNS_EXTENDED,
  LNS_COPY,
  LNS_ADVANCE_PC,
  LNS_ADVANCE_LINE,
  LNS_SET_FILE,
  LNS_CONST_ADD_PC = 8,
  LNS_FIXED_ADVANCE_PC,
  LNE_END_SEQUENCE = 1,
  LNE_SET_ADDRESS,
  LAST_OPCODE = 255,
  FILE_SHIFT = 22,
};

struct machine {
  struct cursor program;
  struct bytes operand_counts; /* of each standard opcode, from 1 */
  uint64_t instruction_length, line_range, opcode_base;
  int8_t line_base;
  uint64_t address;
  uint32_t file, line;
  bool is_discarded; /* the sequence is for code that the link left out */
};

static bool read_header(struct machine *machine, unsigned offset_width) {
  struct cursor *cursor = &machine->program;
  uint64_t version = cursor_unsigned(cursor, 2);
  if (version >= 5)
    cursor_unsigned(cursor, 2); /* the sizes of addresses and segment selectors */
  uint64_t length = cursor_unsigned(cursor, offset_width);
  size_t start = cursor->offset;
  machine->instruction_length = cursor_unsigned(cursor, 1);
  cursor_unsigned(cursor, version >= 4 ? 2 : 1); /* operations per instruction; default_is_stmt */
  machine->line_base = (int8_t)cursor_unsigned(cursor, 1);
  machine->line_range = cursor_unsigned(cursor, 1);
  machine->opcode_base = cursor_unsigned(cursor, 1);
  if (cursor->overrun || version < 2 || version > 5 || !machine->line_range ||
      !range_fits(start, length, cursor->bytes.size) ||
      !bytes_slice(cursor->bytes, cursor->offset, machine->opcode_base - 1,
                   &machine->operand_counts))
    return false;
  cursor->offset = start + length;
  return true;
}

static void run_extended(struct machine *machine) {
  struct cursor *cursor = &machine->program;
  uint64_t length = cursor_uleb(cursor);
  struct cursor operands = {0};
  if (!bytes_slice(cursor->bytes, cursor->offset, length, &operands.bytes)) {
    cursor->overrun = true;
    return;
  }
  cursor->offset += length;
  uint64_t opcode = cursor_unsigned(&operands, 1);
  if (opcode == LNE_END_SEQUENCE) {
    machine->file = machine->line = 1;
  } else if (opcode == LNE_SET_ADDRESS) {
    machine->address = cursor_unsigned(&operands, 8);
    machine->is_discarded = !machine->address;
  }
}

/* Runs one opcode, and returns whether it adds a row. */
static bool step(struct machine *machine) {
  struct cursor *cursor = &machine->program;
  uint64_t opcode = cursor_unsigned(cursor, 1);
  if (opcode >= machine->opcode_base) {
    uint64_t special = opcode - machine->opcode_base;
    machine->address += special / machine->line_range * machine->instruction_length;
    machine->line += (uint32_t)(machine->line_base + (int)(special % machine->line_range));
    return true;
  }
  switch (opcode) {
  case LNS_EXTENDED:
    run_extended(machine);
    break;
  case LNS_ADVANCE_PC:
    machine->address += cursor_uleb(cursor) * machine->instruction_length;
    break;
  case LNS_ADVANCE_LINE:
    machine->line += (uint32_t)cursor_sleb(cursor);
    break;
  case LNS_SET_FILE:
    machine->file = (uint32_t)cursor_uleb(cursor);
    break;
  case LNS_CONST_ADD_PC:
    machine->address +=
        (LAST_OPCODE - machine->opcode_base) / machine->line_range * machine->instruction_length;
    break;
  case LNS_FIXED_ADVANCE_PC:
    machine->address += cursor_unsigned(cursor, 2);
    break;
  default:
    for (unsigned i = 0; i < machine->operand_counts.data[opcode - 1] && !cursor->overrun; i++)
      cursor_uleb(cursor);
  }
  return opcode == LNS_COPY;
}

static int compare_rows(const void *left, const void *right) {
  const struct line_row *a = left;
  const struct line_row *b = right;
  return (a->address > b->address) - (a->address < b->address);
}

static bool run_program(struct machine *machine, struct arena *arena, line_table *rows) {
  while (machine->program.offset < machine->program.bytes.size && !machine->program.overrun) {
    if (!step(machine) || machine->is_discarded || !machine->line)
      continue;
    /* Of the rows for one address, the last describes the instruction there. */
    if (rows->count && rows->items[rows->count - 1].address == machine->address)
      rows->count--;
    struct line_row row = {machine->address, machine->line + (machine->file << FILE_SHIFT)};
    if (!VECTOR_PUSH(arena, rows, row))
      return false;
  }
  return true;
}

bool dwarf_read_lines(struct bytes section, struct arena *arena, line_table *rows) {
  for (struct cursor cursor = {.bytes = section}; cursor.offset < section.size;) {
    struct machine machine = {.file = 1, .line = 1};
    unsigned offset_width = dwarf_next_unit(&cursor, &machine.program);
    if (!offset_width || !read_header(&machine, offset_width))
      break;
    if (!run_program(&machine, arena, rows))
      return false;
  }
  sort_items(rows->items, rows->count, sizeof *rows->items, compare_rows);
  return true;
}

uint32_t dwarf_line_at(const line_table *rows, uint64_t address) {
  uint32_t low = 0;
  for (uint32_t high = rows->count; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    if (rows->items[middle].address <= address)
      low = middle + 1;
    else
      high = middle;
  }
  return low ? rows->items[low - 1].line : 0;
}
