/* Compact unwind, turned into the DWARF that Linux's unwinders read.
 *
 * A record describes a function's frame, as it is between prologue and epilogue, in 32 bits:
 *
 *   mode  frame address (CFA)                            saved registers
 *   1     rbp + 16                                       five 3-bit slots, from rbp - 8 * size
 *   2     rsp + 8 * size                                 pushed just below the return address;
 *   3     rsp + the word at function + size + 8 * extra    a count, and their order as a number
 *   4     the object's own FDE says
 *
 * Compilers often write an FDE as well. That one is also right inside prologues, so it is
 * preferred, and only the functions without one get an FDE from here. */
#include "base/radix_sort.h"
#include "format/elf/eh_frame.h"
#include "format/macho/reader.h"

struct record {
  uint64_t function;
  uint32_t length;
  uint32_t encoding;
  uint64_t personality;
  uint64_t lsda;
};

/* The relocation of each 8 bytes of a record, as its index plus one, or zero. */
struct record_relocations {
  uint32_t function, unused, personality, lsda;
};

enum unwind_mode {
  MODE_NONE,
  MODE_RBP_FRAME,
  MODE_STACK_SIZE,
  MODE_STACK_SIZE_IN_CODE,
  MODE_DWARF,
};

enum {
  WORD = 8,
  SAVED_REGISTERS = 6,
  RBP_FRAME_SLOTS = 5,

  DWARF_RBX = 3,
  DWARF_RBP = 6,
  DWARF_RSP = 7,
  DWARF_R12 = 12,
  DWARF_RETURN_ADDRESS = 16,

  DW_CFA_def_cfa = 0x0c,
  DW_CFA_advance_loc = 0x40,
  DW_CFA_offset = 0x80,
  PCREL_SDATA4 = 0x1b,
  INDIRECT_PCREL_SDATA4 = 0x9b,
};

/* Compact unwind numbers these from one. */
static const uint8_t dwarf_registers[SAVED_REGISTERS] = {
    DWARF_RBX, DWARF_R12, DWARF_R12 + 1, DWARF_R12 + 2, DWARF_R12 + 3, DWARF_RBP};

static uint32_t bits(uint32_t encoding, unsigned first, unsigned count) {
  return encoding >> first & ((1U << count) - 1);
}

/* ---- Writing DWARF ---- */

struct writer {
  uint8_t bytes[64]; /* more than the longest record */
  uint32_t size;
};

static void put_byte(struct writer *writer, unsigned value) {
  writer->bytes[writer->size++] = (uint8_t)value;
}

static void put_word(struct writer *writer, uint32_t value) {
  store32(writer->bytes + writer->size, value);
  writer->size += sizeof value;
}

static void put_uleb(struct writer *writer, uint64_t value) {
  for (; value >= 0x80; value >>= 7)
    put_byte(writer, (value & 0x7f) | 0x80);
  put_byte(writer, (unsigned)value);
}

static void put_frame_address(struct writer *writer, unsigned base, uint64_t offset) {
  put_byte(writer, DW_CFA_def_cfa);
  put_byte(writer, base);
  put_uleb(writer, offset);
}

/* The register is saved `words` below the frame address. */
static void put_saved(struct writer *writer, unsigned dwarf_register, unsigned words) {
  put_byte(writer, DW_CFA_offset | dwarf_register);
  put_uleb(writer, words);
}

static bool put_rbp_frame(struct writer *writer, uint32_t encoding) {
  put_frame_address(writer, DWARF_RBP, (uint64_t)2 * WORD);
  put_saved(writer, DWARF_RBP, 2);
  unsigned words_below_rbp = bits(encoding, 16, 8);
  for (unsigned slot = 0; slot < RBP_FRAME_SLOTS; slot++) {
    unsigned number = bits(encoding, 3 * slot, 3);
    if (!number)
      continue;
    if (number >= SAVED_REGISTERS || slot >= words_below_rbp)
      return false;
    put_saved(writer, dwarf_registers[number - 1], 2 + words_below_rbp - slot);
  }
  return true;
}

/* The order is a mixed-radix number. From the lowest address up, each digit picks one of the
 * registers that no earlier digit picked: one of six, then one of five, and so on. */
static bool put_frameless(struct writer *writer, uint32_t encoding, uint64_t stack_size) {
  unsigned count = bits(encoding, 10, 3);
  unsigned order = bits(encoding, 0, 10);
  if (count > SAVED_REGISTERS || stack_size < (uint64_t)WORD * (count + 1))
    return false;
  unsigned digits[SAVED_REGISTERS];
  for (unsigned i = count; i-- > 0;) {
    digits[i] = order % (SAVED_REGISTERS - i);
    order /= SAVED_REGISTERS - i;
  }
  put_frame_address(writer, DWARF_RSP, stack_size);
  uint8_t left[SAVED_REGISTERS];
  memcpy(left, dwarf_registers, sizeof left);
  for (unsigned i = 0; i < count; i++) {
    put_saved(writer, left[digits[i]], 1 + count - i);
    memmove(left + digits[i], left + digits[i] + 1, SAVED_REGISTERS - 1 - digits[i]);
  }
  return order == 0;
}

/* False if the encoding makes no sense. */
static bool put_instructions(struct writer *writer, uint32_t encoding, struct bytes code) {
  uint32_t size = bits(encoding, 16, 8);
  uint32_t subtracted;
  /* A debugger stops at the first instruction, where there is no frame yet. */
  put_byte(writer, DW_CFA_advance_loc | 1);
  switch (bits(encoding, 24, 4)) {
  case MODE_RBP_FRAME:
    return put_rbp_frame(writer, encoding);
  case MODE_STACK_SIZE:
    return put_frameless(writer, encoding, (uint64_t)WORD * size);
  case MODE_STACK_SIZE_IN_CODE:
    return bytes_read(code, size, &subtracted, sizeof subtracted) &&
           put_frameless(writer, encoding, subtracted + (uint64_t)WORD * bits(encoding, 13, 3));
  default:
    return false;
  }
}

/* ---- Making blocks ---- */

struct converter {
  struct macho_reader *reader;
  const struct macho_section *section;
  uint32_t record_offset;
  graft_symbol plain_cie; /* these are GRAFT_NONE until they are needed */
  graft_symbol personality_cie;
  struct macho_target personality; /* of that CIE */
};

/* Pads the record with DW_CFA_nop, fills in its length, and makes it a block. */
static graft_block finish_record(struct converter *converter, struct writer *writer,
                                 uint8_t flags) {
  graft_graph *graph = converter->reader->graph;
  uint32_t size = (uint32_t)align_up(writer->size, sizeof(uint32_t));
  store32(writer->bytes, size - sizeof(uint32_t));
  const uint8_t *content = arena_copy(graph->arena, writer->bytes, size);
  graft_block index =
      content ? graph_add_block(graph, SECTION_EH_FRAME, content, size, 2) : GRAFT_NONE;
  if (index != GRAFT_NONE) {
    struct block *block = &graph->blocks.items[index];
    block->object = converter->reader->object;
    block->input_name = converter->section->name;
    block->input_section = (uint32_t)(converter->section - converter->reader->sections) + 1;
    block->input_offset = converter->record_offset;
    block->flags = flags;
  }
  return index;
}

static graft_symbol make_cie(struct converter *converter, graft_symbol personality) {
  enum {
    VERSION = 1,
    MINUS_WORD_SLEB = 0x78,
  };
  graft_graph *graph = converter->reader->graph;
  bool has_personality = personality != GRAFT_NONE;
  struct writer writer = {.size = 2 * sizeof(uint32_t)}; /* its length, and an ID of zero */
  put_byte(&writer, VERSION);
  for (const char *letter = has_personality ? "zPLR" : "zR"; *letter; letter++)
    put_byte(&writer, (uint8_t)*letter);
  put_byte(&writer, 0);
  put_byte(&writer, 1); /* the factors for code and data offsets */
  put_byte(&writer, MINUS_WORD_SLEB);
  put_byte(&writer, DWARF_RETURN_ADDRESS);
  put_byte(&writer, has_personality ? 3 + sizeof(uint32_t) : 1);
  struct edge edge = {writer.size + 1, GRAFT_X86_GOT_DELTA32, personality & MAX_SYMBOLS, 0};
  if (has_personality) {
    put_byte(&writer, INDIRECT_PCREL_SDATA4);
    put_word(&writer, 0);
    put_byte(&writer, PCREL_SDATA4);
  }
  put_byte(&writer, PCREL_SDATA4);
  put_frame_address(&writer, DWARF_RSP, WORD);
  put_saved(&writer, DWARF_RETURN_ADDRESS, 1);

  graft_block block = finish_record(converter, &writer, 0);
  if (block == GRAFT_NONE || (has_personality && !graph_add_edge(graph, block, edge)))
    return GRAFT_NONE;
  return graph_add_anonymous(graph, block, 0);
}

/* A GOT slot needs a symbol with no addend. A target that has one is from macho_target_at. */
static graft_symbol symbol_at(graft_graph *graph, struct macho_target target) {
  if (!target.addend)
    return target.symbol;
  return graph_add_anonymous(graph, graph->symbols.items[target.symbol].place,
                             (uint64_t)target.addend);
}

/* An object seldom has a second personality, so only the latest is remembered. */
static graft_symbol cie_for(struct converter *converter, struct macho_target personality) {
  if (personality.symbol == GRAFT_NONE) {
    if (converter->plain_cie == GRAFT_NONE)
      converter->plain_cie = make_cie(converter, GRAFT_NONE);
    return converter->plain_cie;
  }
  if (personality.symbol != converter->personality.symbol ||
      personality.addend != converter->personality.addend) {
    graft_symbol routine = symbol_at(converter->reader->graph, personality);
    converter->personality = personality;
    converter->personality_cie = routine == GRAFT_NONE ? GRAFT_NONE : make_cie(converter, routine);
  }
  return converter->personality_cie;
}

static bool fail_record(struct converter *converter, const struct record *record,
                        const char *problem) {
  return MACHO_FAIL(converter->reader, MALFORMED, "%s+0x%x: the record with encoding 0x%08x %s",
                    converter->section->name, converter->record_offset, record->encoding, problem);
}

static bool find_in_object(struct converter *converter, struct relocation_info info,
                           struct macho_target *target) {
  struct macho_place place;
  return macho_pointer_place(converter->reader, converter->section, info, &place) &&
         macho_target_at(converter->reader, place, target);
}

/* Each stays without a symbol if the record has none. */
static bool find_handlers(struct converter *converter, const struct record *record,
                          struct record_relocations relocations, struct macho_target *personality,
                          struct macho_target *lsda) {
  const struct macho_section *section = converter->section;
  if (!relocations.personality)
    return !(record->personality || record->lsda || relocations.lsda) ||
           fail_record(converter, record, "has no relocation for its personality");
  struct relocation_info info = macho_relocation(section, relocations.personality - 1);
  if (!macho_pointer_target(converter->reader, section, info, personality) ||
      (personality->addend && !find_in_object(converter, info, personality)))
    return false;
  if (!relocations.lsda)
    return !record->lsda || fail_record(converter, record, "has no relocation for its LSDA");
  return find_in_object(converter, macho_relocation(section, relocations.lsda - 1), lsda);
}

static bool make_fde(struct converter *converter, const struct record *record,
                     struct record_relocations relocations, struct macho_place place) {
  enum {
    LENGTH_FIELD = 12,
    LSDA_FIELD = 17,
  };
  graft_graph *graph = converter->reader->graph;
  struct macho_target function;
  struct macho_target personality = {GRAFT_NONE, 0};
  struct macho_target lsda = {GRAFT_NONE, 0};
  if (!macho_target_at(converter->reader, place, &function) ||
      !macho_note_function(converter->reader, place, record->length) ||
      !find_handlers(converter, record, relocations, &personality, &lsda))
    return false;
  graft_block owner = graph->symbols.items[function.symbol].place;
  struct bytes code = {place.section->content, place.section->size};
  if (!code.data ||
      !bytes_slice(code, place.address - place.section->address, record->length, &code))
    return fail_record(converter, record, "covers more than its function's section");

  struct writer writer = {.size = LENGTH_FIELD};
  put_word(&writer, record->length);
  put_byte(&writer, personality.symbol != GRAFT_NONE ? sizeof(uint32_t) : 0);
  if (personality.symbol != GRAFT_NONE)
    put_word(&writer, 0);
  if (!put_instructions(&writer, record->encoding, code))
    return fail_record(converter, record,
                       bits(record->encoding, 24, 4) == MODE_DWARF ? "needs an FDE, and has none"
                                                                   : "describes no possible frame");

  graft_symbol cie = cie_for(converter, personality);
  graft_block fde = cie == GRAFT_NONE ? GRAFT_NONE : finish_record(converter, &writer, BLOCK_FDE);
  if (fde == GRAFT_NONE)
    return false;
  graph->blocks.items[fde].owner = owner;
  return macho_add_edge(graph, fde, FDE_FUNCTION_FIELD, GRAFT_EDGE_DELTA32, function) &&
         macho_add_edge(graph, fde, FDE_CIE_FIELD, GRAFT_EDGE_BACK_DELTA32,
                        (struct macho_target){cie, 0}) &&
         (lsda.symbol == GRAFT_NONE ||
          macho_add_edge(graph, fde, LSDA_FIELD, GRAFT_EDGE_DELTA32, lsda));
}

/* ---- Reading the records ---- */

static struct record_relocations *index_relocations(struct macho_reader *reader,
                                                    const struct macho_section *section) {
  uint32_t *slots = arena_array(reader->graph->arena, section->size / WORD, sizeof *slots, 0);
  for (uint32_t i = 0; slots && i < section->relocation_count; i++) {
    struct relocation_info info = macho_relocation(section, i);
    if (!macho_check_pointer(reader, section, info))
      return NULL;
    if (info.r_address % WORD) {
      macho_fail_relocation(reader, section, info, "is not at a field of a record");
      return NULL;
    }
    slots[info.r_address / WORD] = i + 1;
  }
  return (struct record_relocations *)slots;
}

/* *next is a guess at the answer's index, and becomes one for the next function. */
static inline bool has_own_fde(const struct macho_reader *reader, uint64_t address,
                               uint32_t *next) {
  const uint64_t *described = reader->described_functions.items;
  uint32_t count = reader->described_functions.count;
  if (*next >= count || described[*next] != address) {
    *next = 0;
    for (uint32_t end = count; *next < end;) {
      uint32_t middle = *next + (end - *next) / 2;
      if (described[middle] < address)
        *next = middle + 1;
      else
        end = middle;
    }
  }
  uint32_t at = (*next)++;
  return at < count && described[at] == address;
}

/* The usual case, told cheaply: the records are in order, and every one of them can be ignored. */
static bool all_have_own_fdes(const struct macho_reader *reader,
                              const struct macho_section *section) {
  uint32_t next_described = 0;
  uint64_t offset = 0;
  for (uint32_t i = section->relocation_count; i-- > 0 && offset < section->size;) {
    struct relocation_info info = macho_relocation(section, i);
    if (info.r_address != offset)
      continue;
    if (info.r_extern || !has_own_fde(reader, load64(section->content + offset), &next_described))
      return false;
    offset += sizeof(struct record);
  }
  return offset == section->size;
}

bool macho_read_compact_unwind(struct macho_reader *reader) {
  const struct macho_section *section = reader->compact_unwind;
  if (section->size % sizeof(struct record))
    return MACHO_FAIL(reader, MALFORMED, "%s is not a whole number of records", section->name);
  if (!radix_sort(reader->graph->arena, reader->described_functions.items,
                  reader->described_functions.count, 0))
    return false;
  if (all_have_own_fdes(reader, section))
    return true;
  const struct record_relocations *relocations = index_relocations(reader, section);
  if (!relocations)
    return false;

  struct converter converter = {reader, section, 0, GRAFT_NONE, GRAFT_NONE, {GRAFT_NONE, 0}};
  uint32_t next_described = 0;
  for (size_t i = 0; i < section->size / sizeof(struct record); i++) {
    struct record record;
    struct macho_place place;
    converter.record_offset = (uint32_t)(i * sizeof record);
    memcpy(&record, section->content + converter.record_offset, sizeof record);
    if (!relocations[i].function)
      return fail_record(&converter, &record, "has no relocation for its function");
    if (!macho_pointer_place(reader, section,
                             macho_relocation(section, relocations[i].function - 1), &place))
      return false;
    if (!has_own_fde(reader, place.address, &next_described) && record.length &&
        bits(record.encoding, 24, 4) != MODE_NONE &&
        !make_fde(&converter, &record, relocations[i], place))
      return false;
  }
  return true;
}
