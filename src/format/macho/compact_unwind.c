/* Compact unwind, turned into the DWARF that Linux's unwinders read.
 *
 * A record describes a function's frame, as it is between prologue and epilogue, in 32 bits. What
 * they mean depends on the processor, whose table expands them into call frame instructions.
 *
 * Compilers often write an FDE as well. That one is also right inside prologues, so it is
 * preferred, and only the functions without one get an FDE from here. */
#include "base/radix_sort.h"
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

enum {
  WORD = 8
};

/* ---- Making CIEs and FDEs ---- */

struct converter {
  struct macho_reader *reader;
  const struct macho_section *section;
  uint32_t record_offset;
  graft_symbol plain_cie; /* these are GRAFT_NONE until they are needed */
  graft_symbol personality_cie;
  struct macho_target personality; /* of that CIE */
  struct unwind_builder builder;
};

static graft_symbol make_cie(struct converter *converter, graft_symbol personality) {
  return unwind_write_cie(&converter->builder, converter->reader->machine->arch->frames,
                          personality, converter->record_offset);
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
  const struct macho_machine *machine = converter->reader->machine;
  struct macho_target function;
  struct macho_target personality = {GRAFT_NONE, 0};
  struct macho_target lsda = {GRAFT_NONE, 0};
  if (!macho_target_at(converter->reader, place, &function) ||
      !macho_note_function(converter->reader, place, record->length) ||
      !find_handlers(converter, record, relocations, &personality, &lsda))
    return false;
  struct bytes code = {place.section->content, place.section->size};
  if (!code.data ||
      !bytes_slice(code, place.address - place.section->address, record->length, &code))
    return fail_record(converter, record, "covers more than its function's section");

  struct cfa_program program = {.size = 0};
  if (compact_unwind_mode(record->encoding) == machine->dwarf_mode)
    return fail_record(converter, record, "needs an FDE, and has none");
  if (!machine->expand_compact_unwind(record->encoding, code, &program))
    return fail_record(converter, record, "describes no possible frame");

  struct unwind_function fde = {
      .cie = cie_for(converter, personality),
      .has_personality = personality.symbol != GRAFT_NONE,
      .start = function.symbol,
      .start_addend = function.addend,
      .length = record->length,
      .lsda = lsda.symbol,
      .lsda_addend = lsda.addend,
      .instructions = {program.bytes, program.size},
  };
  return fde.cie != GRAFT_NONE &&
         unwind_write_fde(&converter->builder, &fde, converter->record_offset);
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

/* *next is the index in described_functions to try first. It moves on to the following one. */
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

/* A fast path for the usual case: the records are in order, and each has an FDE of its own. */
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
  if (GRAFT_FAST_PATHS && all_have_own_fdes(reader, section))
    return true;
  const struct record_relocations *relocations = index_relocations(reader, section);
  if (!relocations)
    return false;

  struct converter converter = {reader,     section,    0,
                                GRAFT_NONE, GRAFT_NONE, .personality = {GRAFT_NONE, 0}};
  unwind_start(&converter.builder, reader->graph, reader->object, section->name,
               (uint32_t)(section - reader->sections) + 1);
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
        compact_unwind_mode(record.encoding) &&
        !make_fde(&converter, &record, relocations[i], place))
      return false;
  }
  return true;
}
