/* graft_graph_add_frame: from a host's description of a frame to an unwind record. */
#include "base/options.h"
#include "graph/arch.h"
#include "graph/unwind.h"

#include <graft/code.h>

enum {
  WORD = 8,
  MOST_SAVED = 24,
  LARGEST_REGISTER = 127,
  LARGEST_SAVE_OFFSET = 1 << 16, /* with the two above, keeps the rules within a cfa_program */
};

static bool has_valid_registers(const graft_frame *frame) {
  if (frame->saved_count > MOST_SAVED || (frame->saved_count && !frame->saved))
    return false;
  for (size_t i = 0; i < frame->saved_count; i++) {
    graft_saved_register saved = frame->saved[i];
    if (saved.number > LARGEST_REGISTER || !saved.offset || saved.offset % WORD ||
        saved.offset > LARGEST_SAVE_OFFSET)
      return false;
  }
  return true;
}

static bool is_function_with_length(const graft_graph *graph, graft_symbol index) {
  if (index >= graph->symbols.count)
    return false;
  const struct symbol *symbol = &graph->symbols.items[index];
  return symbol->kind == GRAFT_SYMBOL_DEFINED && symbol->size &&
         symbol->size <= MAX_CONTENT_BYTES &&
         block_protection(graph, &graph->blocks.items[symbol->place]) == GRAFT_CODE;
}

/* What the call lacks, or NULL. */
static const char *unmet_need(const graft_graph *graph, graft_symbol function,
                              const graft_frame *frame) {
  if (graph->stage > GRAFT_POST_PRUNE)
    return "to be called by GRAFT_POST_PRUNE";
  if (!is_function_with_length(graph, function))
    return "a symbol in code that has a length";
  if (!graph->arch->frames)
    return "a processor that has unwind tables";
  if (frame->prologue_length >= graph->symbols.items[function].size)
    return "a prologue that is shorter than the function";
  if (frame->stack_bytes > INT32_MAX)
    return "a frame of less than 2 GiB";
  if (!has_valid_registers(frame))
    return "at most 24 saved registers, each 8 to 65536 bytes down at a multiple of 8";
  if ((frame->flags & GRAFT_FRAME_PERSONALITY) &&
      (frame->personality >= graph->symbols.count || frame->lsda >= graph->symbols.count))
    return "symbols of this graph as the personality and the LSDA";
  return NULL;
}

static void write_rules(const struct frame_conventions *conventions, const graft_frame *frame,
                        struct cfa_program *rules) {
  enum {
    DW_CFA_advance_loc4 = 0x04
  };
  rules->bytes[0] = DW_CFA_advance_loc4;
  store32(rules->bytes + 1, (uint32_t)frame->prologue_length);
  rules->size = 1 + sizeof(uint32_t);
  if (frame->flags & GRAFT_FRAME_POINTER) {
    cfa_define(rules, conventions->frame_pointer, 2 * WORD);
    cfa_saved(rules, conventions->return_address, 1);
    cfa_saved(rules, conventions->frame_pointer, 2);
  } else {
    cfa_define(rules, conventions->stack_pointer,
               frame->stack_bytes + (conventions->call_pushes_return_address ? WORD : 0));
  }
  for (size_t i = 0; i < frame->saved_count; i++)
    cfa_saved(rules, frame->saved[i].number, frame->saved[i].offset / WORD);
}

bool graft_graph_add_frame(graft_graph *graph, graft_symbol function, const graft_frame *frame) {
  graft_frame ours;
  if (graph->error || !options_read(&ours, sizeof ours, frame, "graft_frame", &graph->error) ||
      !options_check_flags(ours.flags, GRAFT_FRAME_POINTER | GRAFT_FRAME_PERSONALITY,
                           "graft_frame_flag", &graph->error))
    return false;
  const char *need = unmet_need(graph, function, &ours);
  if (need)
    return error_set(&graph->error, GRAFT_ERROR_USAGE, "%s needs %s", __func__, need);
  struct symbol code = graph->symbols.items[function];
  if (!is_live_definition(graph, &code))
    return true;

  struct cfa_program rules;
  write_rules(graph->arch->frames, &ours, &rules);
  bool has_personality = ours.flags & GRAFT_FRAME_PERSONALITY;
  struct unwind_builder builder;
  unwind_start(&builder, graph, GRAFT_NONE, ".eh_frame", 0);
  struct unwind_function record = {
      .cie = unwind_write_cie(&builder, graph->arch->frames,
                              has_personality ? ours.personality : GRAFT_NONE, 0),
      .has_personality = has_personality,
      /* An object may take a weak function's name over, but the record describes this code. */
      .start = graph_add_anonymous(graph, code.place, code.value),
      .length = (uint32_t)code.size,
      .lsda = has_personality ? ours.lsda : GRAFT_NONE,
      .instructions = {rules.bytes, rules.size},
  };
  return !graph->error && unwind_write_fde(&builder, &record, 0);
}
