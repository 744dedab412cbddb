#include "inspect/label.h"

#include <inttypes.h>

const char *const pass_point_names[] = {"pre-prune", "post-prune", "post-allocation", "pre-fixup",
                                        "post-fixup"};
const char *const protection_names[] = {"code", "constants", "data", "thread-data"};
const char *const symbol_kind_names[] = {"undefined", "defined", "absolute", "imported",
                                         "boundary"};

const char *object_label(const struct view *view, graft_object object) {
  return object == GRAFT_NONE ? "<linker>" : printable(view->objects[object].name);
}

const char *block_label(const struct view *view, graft_block block) {
  const graft_block_info *info = &view->blocks[block].info;
  return printable(info->input_section ? info->input_section : view->sections[info->section].name);
}

const char *displacement_label(int64_t displacement) {
  if (displacement < 0)
    return format_text("-%#" PRIx64, -(uint64_t)displacement);
  return displacement ? format_text("+%#" PRIx64, (uint64_t)displacement) : "";
}

const char *input_place_label(const struct view *view, struct place place) {
  uint64_t offset = view->blocks[place.block].info.input_offset + place.offset;
  return format_text("%s%s", block_label(view, place.block), displacement_label((int64_t)offset));
}

static const char *name_label(const struct view *view, graft_symbol symbol, int64_t displacement) {
  const char *name = view->symbols[symbol].name;
  return format_text("%s%s", name ? printable(demangle(name)) : format_text("<symbol %u>", symbol),
                     displacement_label(displacement));
}

static const char *own_label(const struct view *view, struct place place) {
  graft_symbol symbol = symbol_at(view, place);
  if (symbol == GRAFT_NONE)
    return input_place_label(view, place);
  return name_label(view, symbol, (int64_t)(place.offset - view->symbols[symbol].offset));
}

static bool goes_by_place(const struct view *view, graft_symbol symbol) {
  return !view->symbols[symbol].name && view->symbols[symbol].kind == GRAFT_SYMBOL_DEFINED;
}

const char *place_label(const struct view *view, struct place place) {
  graft_symbol target = proxy_target(view, place);
  if (target == GRAFT_NONE)
    return own_label(view, place);
  static const char *const proxy_names[] = {[GOT_SLOT] = "got", [STUB] = "stub", [THUNK] = "thunk"};
  return format_text("%s(%s)", proxy_names[proxy_kind(view, place.block)],
                     goes_by_place(view, target) ? own_label(view, place_of(view, target, 0))
                                                 : name_label(view, target, 0));
}

const char *symbol_label(const struct view *view, graft_symbol symbol, int64_t displacement) {
  if (goes_by_place(view, symbol))
    return place_label(view, place_of(view, symbol, displacement));
  return name_label(view, symbol, displacement);
}

const char *edge_target_label(const struct view *view, graft_symbol symbol) {
  struct place place = place_of(view, symbol, 0);
  if (goes_by_place(view, symbol) && proxy_target(view, place) == GRAFT_NONE)
    return input_place_label(view, place);
  return symbol_label(view, symbol, 0);
}

word_list symbol_flag_names(uint64_t flags) {
  static const struct {
    uint64_t flag;
    char *name;
  } names[] = {{GRAFT_SYMBOL_WEAK, "weak"},
               {GRAFT_SYMBOL_HIDDEN, "hidden"},
               {GRAFT_SYMBOL_FUNCTION, "function"},
               {GRAFT_SYMBOL_THREAD_LOCAL, "thread-local"},
               {GRAFT_SYMBOL_ROOT, "root"}};
  word_list words = {0};
  LIST_ADD(&words, flags & GRAFT_SYMBOL_GLOBAL ? "global" : "local");
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (flags & names[i].flag)
      LIST_ADD(&words, names[i].name);
  return words;
}
