/* Debugging sections are never in the graph, so that links without a debugger pay nothing for them.
 * This goes back to each object afterwards. It needs no knowledge of DWARF itself: every reference
 * between sections is a relocation. */
#include "format/elf/dwarf.h"

#include "format/elf/elf.h"
#include "graph/describe.h"

#include <stdlib.h>

enum {
  MOST_SECTIONS = 64,
  LARGEST_RATIO = 4096, /* of a section's size to its compressed size */
};

/* Where one of the object's debugging sections went. */
struct piece {
  uint32_t section; /* GRAFT_NONE if it is not one */
  uint32_t offset, size;
};

/* A variable that does not live in its own section: another definition won, or a reload kept the
 * old one. */
struct moved_variable {
  uint32_t section;
  uint64_t offset, size;
  uint64_t address;
};

struct unit {
  struct elf_reader reader;
  struct dwarf *dwarf;
  struct piece *pieces;                /* by section index */
  VECTOR(struct moved_variable) moved; /* by section, then offset */
};

static uint32_t find_output(struct unit *unit, const char *suffix) {
  graft_graph *graph = unit->reader.graph;
  struct dwarf *dwarf = unit->dwarf;
  for (uint32_t i = 0; i < dwarf->sections.count; i++)
    if (!strcmp(after_prefix(dwarf->sections.items[i].name, ".debug_"), suffix))
      return i;
  if (dwarf->sections.count == MOST_SECTIONS) {
    elf_malformed(&unit->reader, "it has more than %d kinds of debugging section", MOST_SECTIONS);
    return GRAFT_NONE;
  }
  const char *name = arena_format(graph->arena, ".debug_%s", suffix);
  if (!name || !VECTOR_PUSH(graph->arena, &dwarf->sections, (struct debug_section){.name = name}))
    return GRAFT_NONE;
  return dwarf->sections.count - 1;
}

/* Takes the compression header, if there is one, off the bytes. Type zero means that they are
 * plain. */
static bool read_compression(struct elf_reader *reader, const Elf64_Shdr *header,
                             struct bytes *bytes, Elf64_Chdr *compression) {
  enum {
    GNU_HEADER_BYTES = 12
  }; /* of a .zdebug section: "ZLIB" and a big-endian size */
  size_t skipped = 0;
  *compression = (Elf64_Chdr){.ch_size = bytes->size};
  if (header->sh_flags & SHF_COMPRESSED) {
    skipped = sizeof *compression;
    bytes_read(*bytes, 0, compression, skipped);
  } else if (after_prefix(elf_section_label(reader, header), ".z") &&
             bytes->size >= GNU_HEADER_BYTES) {
    skipped = GNU_HEADER_BYTES;
    *compression =
        (Elf64_Chdr){ELFCOMPRESS_ZLIB, .ch_size = __builtin_bswap64(load64(bytes->data + 4))};
  }
  if (!bytes_slice(*bytes, skipped, bytes->size - skipped, bytes) ||
      compression->ch_size > bytes->size * (compression->ch_type ? LARGEST_RATIO : 1))
    return elf_malformed(reader, "'%s' has a bad compression header",
                         elf_section_label(reader, header));
  return true;
}

static bool append_piece(struct unit *unit, uint32_t index, const Elf64_Shdr *header,
                         const char *suffix) {
  struct elf_reader *reader = &unit->reader;
  struct bytes bytes;
  Elf64_Chdr compression;
  uint32_t output = find_output(unit, suffix);
  if (output == GRAFT_NONE || !elf_section_bytes(reader, header, &bytes) ||
      !read_compression(reader, header, &bytes, &compression))
    return false;
  struct debug_section *section = &unit->dwarf->sections.items[output];
  if (!VECTOR_RESERVE(reader->graph->arena, &section->content, compression.ch_size + 1))
    return false;
  uint8_t *place = section->content.items + section->content.count;
  unit->pieces[index] =
      (struct piece){output, section->content.count, (uint32_t)compression.ch_size};
  section->content.count += (uint32_t)compression.ch_size;
  if (!compression.ch_type) {
    memcpy(place, bytes.data, compression.ch_size);
    return true;
  }
  const char *problem =
      unit->dwarf->decompress(compression.ch_type, bytes, place, compression.ch_size);
  if (!problem)
    return true;
  graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                "cannot decompress '%s' for the debugger: %s", elf_section_label(reader, header),
                problem);
  return error_hint(&reader->graph->error, "compile it without -gz");
}

static bool append_pieces(struct unit *unit) {
  for (uint32_t i = 1; i < unit->reader.section_count; i++) {
    Elf64_Shdr header = elf_section(&unit->reader, i);
    const char *name = elf_section_label(&unit->reader, &header);
    const char *suffix = after_prefix(name, name[0] && name[1] == 'z' ? ".zdebug_" : ".debug_");
    /* .debug_names is left out: it indexes one object, and GDB would trust it for all of them. */
    if (suffix && header.sh_type == SHT_PROGBITS &&
        !(header.sh_flags & (SHF_ALLOC | SHF_EXCLUDE)) && strcmp(suffix, "names") != 0 &&
        !append_piece(unit, i, &header, suffix))
      return false;
  }
  return true;
}

/* False if the section is not in memory. */
static bool section_address(const struct elf_reader *reader, uint32_t section, uint64_t *address) {
  if (section >= reader->section_count || reader->blocks[section] >= ELF_DISCARDED)
    return false;
  const struct block *block = &reader->graph->blocks.items[reader->blocks[section]];
  *address = block->address;
  return !(block->flags & BLOCK_DEAD);
}

static bool symbol_address(const struct elf_reader *reader, uint32_t index, uint64_t *address) {
  const graft_graph *graph = reader->graph;
  graft_symbol symbol = reader->symbols[index];
  if (symbol == GRAFT_NONE || !is_usable_target(graph, &graph->symbols.items[symbol]))
    return false;
  *address = graph->addresses[symbol];
  return true;
}

/* Equal if they overlap, so that a variable of one byte finds the one that it lies in. */
static int compare_variables(const void *left, const void *right) {
  const struct moved_variable *a = left;
  const struct moved_variable *b = right;
  if (a->section != b->section)
    return a->section < b->section ? -1 : 1;
  return (a->offset >= b->offset + b->size) - (b->offset >= a->offset + a->size);
}

static bool find_moved_variables(struct unit *unit) {
  const struct elf_reader *reader = &unit->reader;
  for (uint32_t i = 1; i < reader->symbol_count; i++) {
    Elf64_Sym raw = elf_symbol(reader, i);
    struct moved_variable variable = {elf_symbol_section(reader, i, &raw), raw.st_value,
                                      raw.st_size, 0};
    uint64_t start;
    if (ELF64_ST_TYPE(raw.st_info) != STT_OBJECT || !raw.st_size ||
        !symbol_address(reader, i, &variable.address) ||
        (section_address(reader, variable.section, &start) &&
         start + raw.st_value == variable.address))
      continue;
    if (!VECTOR_PUSH(reader->graph->arena, &unit->moved, variable))
      return false;
  }
  if (unit->moved.count)
    qsort(unit->moved.items, unit->moved.count, sizeof *unit->moved.items, compare_variables);
  return true;
}

/* False if the relocation leads to something that the link left out. */
static bool target_value(const struct unit *unit, const Elf64_Rela *rela, uint64_t *value) {
  const struct elf_reader *reader = &unit->reader;
  uint32_t index = ELF64_R_SYM(rela->r_info);
  Elf64_Sym raw = elf_symbol(reader, index);
  struct moved_variable place = {elf_symbol_section(reader, index, &raw),
                                 raw.st_value + (uint64_t)rela->r_addend, 1, 0};
  const struct moved_variable *moved =
      unit->moved.count
          ? bsearch(&place, unit->moved.items, unit->moved.count, sizeof place, compare_variables)
          : NULL;
  uint64_t start = 0;
  if (moved) {
    start = moved->address - moved->offset;
  } else if (place.section && place.section < reader->section_count) {
    if (unit->pieces[place.section].section != GRAFT_NONE)
      start = unit->pieces[place.section].offset;
    else if (!section_address(reader, place.section, &start))
      return false;
  } else {
    place.offset = (uint64_t)rela->r_addend;
    if (!symbol_address(reader, index, &start))
      return false;
  }
  *value = start + place.offset;
  return true;
}

/* Zero if the type does not belong in a debugging section. */
static size_t debug_field_width(const struct elf_machine *machine, uint32_t type) {
  for (size_t i = 0; i < COUNT_OF(machine->debug_types); i++)
    if (machine->debug_types[i].type == type)
      return machine->debug_types[i].width;
  return 0;
}

static bool relocate_piece(struct unit *unit, const Elf64_Shdr *header, struct piece piece) {
  struct elf_reader *reader = &unit->reader;
  struct debug_section *section = &unit->dwarf->sections.items[piece.section];
  /* An address of 0 tells a debugger that the code was dropped. In .debug_ranges and .debug_loc a 0
   * ends the list, so 1 is used there, as ld does. */
  uint64_t nowhere =
      !strcmp(section->name, ".debug_ranges") || !strcmp(section->name, ".debug_loc");
  struct bytes records;
  if (!elf_rela_records(reader, header, &records))
    return false;
  Elf64_Rela rela;
  for (size_t at = 0; bytes_read(records, at, &rela, sizeof rela); at += sizeof rela) {
    uint32_t type = ELF64_R_TYPE(rela.r_info);
    size_t width = debug_field_width(reader->machine, type);
    if (!type) /* R_*_NONE */
      continue;
    if (!width || ELF64_R_SYM(rela.r_info) >= reader->symbol_count ||
        !range_fits(rela.r_offset, width, piece.size))
      return elf_malformed(reader, "'%s' has a relocation (type %u) that does not belong there",
                           elf_section_label(reader, header), type);
    uint64_t value = nowhere;
    target_value(unit, &rela, &value);
    memcpy(section->content.items + piece.offset + rela.r_offset, &value, width);
  }
  return true;
}

bool dwarf_link_object(graft_graph *graph, graft_object index, struct dwarf *dwarf) {
  const struct object *object = &graph->objects.items[index];
  struct unit unit = {{graph, index, elf_machine_of(graph->arch), .bytes = object->bytes,
                       .blocks = object->section_blocks, .symbols = object->symbols},
                      .dwarf = dwarf};
  struct elf_reader *reader = &unit.reader;
  if (!elf_find_tables(reader))
    return false;
  unit.pieces = arena_array(graph->arena, reader->section_count, sizeof *unit.pieces, 0xff);
  if (!unit.pieces || !append_pieces(&unit) || !find_moved_variables(&unit))
    return false;
  for (uint32_t i = 1; i < reader->section_count; i++) {
    Elf64_Shdr header = elf_section(reader, i);
    if ((header.sh_type == SHT_RELA || header.sh_type == SHT_CREL) &&
        header.sh_info < reader->section_count &&
        unit.pieces[header.sh_info].section != GRAFT_NONE &&
        !relocate_piece(&unit, &header, unit.pieces[header.sh_info]))
      return false;
  }
  return true;
}

bool dwarf_link(graft_graph *graph, struct dwarf *dwarf) {
  for (graft_object i = 0; i < graph->objects.count; i++)
    if (graph->objects.items[i].section_blocks && !dwarf_link_object(graph, i, dwarf))
      return false;
  return true;
}
