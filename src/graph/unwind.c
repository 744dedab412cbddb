#include "graph/unwind.h"

enum {
  DW_CFA_offset_extended = 0x05,
  DW_CFA_def_cfa = 0x0c,
  DW_CFA_advance_loc = 0x40,
  DW_CFA_offset = 0x80,
  SMALL_OPERANDS = 0x40, /* those below this fit in the opcode's own byte */

  DW_EH_PE_pcrel_sdata4 = 0x1b,
  DW_EH_PE_indirect = 0x80,
};

static void put_byte(struct cfa_program *program, unsigned value) {
  if (program->size < sizeof program->bytes)
    program->bytes[program->size++] = (uint8_t)value;
}

static void put_zeros(struct cfa_program *program, unsigned count) {
  while (count--)
    put_byte(program, 0);
}

static void put_uleb(struct cfa_program *program, uint64_t value) {
  for (; value >= 0x80; value >>= 7)
    put_byte(program, (value & 0x7f) | 0x80);
  put_byte(program, (unsigned)value);
}

void cfa_advance(struct cfa_program *program, unsigned bytes) {
  put_byte(program, DW_CFA_advance_loc | bytes);
}

void cfa_define(struct cfa_program *program, unsigned dwarf_register, uint64_t offset) {
  put_byte(program, DW_CFA_def_cfa);
  put_uleb(program, dwarf_register);
  put_uleb(program, offset);
}

void cfa_saved(struct cfa_program *program, unsigned dwarf_register, unsigned words) {
  if (dwarf_register < SMALL_OPERANDS) {
    put_byte(program, DW_CFA_offset | dwarf_register);
  } else {
    put_byte(program, DW_CFA_offset_extended);
    put_uleb(program, dwarf_register);
  }
  put_uleb(program, words);
}

/* Joins the two parts in the arena, pads them with DW_CFA_nop, and fills in the length field. */
static bool finish_record(graft_graph *graph, const struct cfa_program *head, struct bytes tail,
                          struct unwind_record *record) {
  if (tail.size > MAX_CONTENT_BYTES - 2 * sizeof head->bytes)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "an unwind record is over 2 GiB");
  record->size = (uint32_t)align_up(head->size + tail.size, sizeof(uint32_t));
  uint8_t *bytes = arena_array(graph->arena, record->size, 1, 0);
  if (!bytes)
    return false;
  memcpy(bytes, head->bytes, head->size);
  if (tail.size)
    memcpy(bytes + head->size, tail.data, tail.size);
  store32(bytes, record->size - sizeof(uint32_t));
  record->bytes = bytes;
  return true;
}

__attribute__((cold)) graft_symbol unwind_write_cie(struct unwind_builder *builder,
                                                    const struct frame_conventions *conventions,
                                                    graft_symbol personality,
                                                    uint32_t input_offset) {
  enum {
    VERSION = 1,
    MINUS_8_AS_SLEB = 0x78,
  };
  bool has_personality = personality != GRAFT_NONE;
  struct cfa_program cie = {.size = 2 * sizeof(uint32_t)}; /* its length, and an id of zero */
  put_byte(&cie, VERSION);
  for (const char *letter = has_personality ? "zPLR" : "zR"; *letter; letter++)
    put_byte(&cie, (uint8_t)*letter);
  put_byte(&cie, '\0');
  put_byte(&cie, 1); /* the alignment factors for code and data */
  put_byte(&cie, MINUS_8_AS_SLEB);
  put_byte(&cie, conventions->return_address);
  put_byte(&cie, has_personality ? 3 + sizeof(uint32_t) : 1); /* the augmentation's size */
  uint32_t personality_field = cie.size + 1;
  if (has_personality) {
    put_byte(&cie, DW_EH_PE_indirect | DW_EH_PE_pcrel_sdata4);
    put_zeros(&cie, sizeof(uint32_t));
    put_byte(&cie, DW_EH_PE_pcrel_sdata4); /* how FDEs point at their LSDAs */
  }
  put_byte(&cie, DW_EH_PE_pcrel_sdata4); /* and at their functions */
  cfa_define(&cie, conventions->stack_pointer, conventions->call_pushes_return_address ? 8 : 0);
  if (conventions->call_pushes_return_address)
    cfa_saved(&cie, conventions->return_address, 1);

  struct unwind_record record = {.input_offset = input_offset};
  if (!finish_record(builder->graph, &cie, (struct bytes){0}, &record))
    return GRAFT_NONE;
  graft_symbol symbol = unwind_add_cie(builder, record);
  if (symbol == GRAFT_NONE || !has_personality)
    return symbol;
  struct edge edge = {personality_field, conventions->got_delta32, personality, 0};
  return unwind_add_edge(builder, edge) ? symbol : GRAFT_NONE;
}

bool unwind_write_fde(struct unwind_builder *builder, const struct unwind_function *function,
                      uint32_t input_offset) {
  enum {
    LENGTH_FIELD = 12,
    AUGMENTATION_FIELD = 16,
    LSDA_FIELD = 17,
  };
  unsigned lsda_bytes = function->has_personality ? sizeof(uint32_t) : 0;
  struct cfa_program head = {.size = AUGMENTATION_FIELD};
  store32(head.bytes + LENGTH_FIELD, function->length);
  put_byte(&head, lsda_bytes);
  put_zeros(&head, lsda_bytes);

  struct unwind_record record = {.input_offset = input_offset};
  struct edge start = {0, GRAFT_EDGE_DELTA32, function->start, function->start_addend};
  builder->cie = GRAFT_NONE; /* records that are neighbours in the arena are so by chance */
  if (!finish_record(builder->graph, &head, function->instructions, &record) ||
      !unwind_add_fde(builder, record, function->cie, start))
    return false;
  if (!function->has_personality || function->lsda == GRAFT_NONE)
    return true;
  return unwind_add_edge(builder, (struct edge){LSDA_FIELD, GRAFT_EDGE_DELTA32, function->lsda,
                                                function->lsda_addend});
}

bool unwind_terminate(graft_graph *graph) {
  static const uint8_t zeros[sizeof(uint32_t)];
  graft_block block = graph_add_block(graph, SECTION_EH_FRAME, zeros, sizeof zeros, 2);
  if (block == GRAFT_NONE)
    return false;
  if (graph->unwind_terminator)
    graph->blocks.items[graph->unwind_terminator].size = 0;
  graph->blocks.items[block].flags = BLOCK_RETAINED;
  graph->unwind_terminator = block;
  return true;
}
