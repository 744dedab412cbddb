#include "check/scope.h"

#include "inspect/x86.h"

#include <inttypes.h>
#include <string.h>

struct view_scope {
  struct check_scope scope;
  const struct view *view;
};

static bool is_in_link(const struct view *view, graft_symbol symbol) {
  const graft_symbol_info *info = &view->symbols[symbol];
  if (info->kind == GRAFT_SYMBOL_UNDEFINED)
    return info->flags & GRAFT_SYMBOL_WEAK;
  return info->kind != GRAFT_SYMBOL_DEFINED || is_live(view, info->block);
}

/* A global, or else a local. Returns how many fit. */
static size_t find_exactly(const struct view *view, const char *name, graft_symbol *found) {
  *found = graft_graph_find_symbol(view->graph, name);
  if (*found != GRAFT_NONE)
    return is_in_link(view, *found);
  size_t count = 0;
  for (graft_symbol i = 0; i < view->symbol_count; i++) {
    if (view->symbols[i].name && strcmp(view->symbols[i].name, name) == 0 && is_in_link(view, i)) {
      *found = i;
      count++;
    }
  }
  return count;
}

/* Checks spell a Mach-O name as its object does. The graph has `_x` as `x`, and `x` as `asm:x`. */
static const char *find_symbol(const struct view *view, const char *name, graft_symbol *found) {
  const char *assembly_name = format_text("asm:%s", name);
  bool is_assembly_name = graft_graph_find_symbol(view->graph, assembly_name) != GRAFT_NONE;
  size_t count = find_exactly(view, is_assembly_name ? assembly_name : name, found);
  if (!count && name[0] == '_')
    count = find_exactly(view, name + 1, found);
  if (count > 1)
    return format_text("%zu local symbols are named '%s'", count, name);
  return count ? NULL : format_text("there is no symbol '%s' in the link", name);
}

/* An object goes by its name or its base name, and a member by its own name too. */
static bool is_object_named(const struct view *view, graft_object object, const char *name) {
  if (object == GRAFT_NONE)
    return false;
  const char *full = view->objects[object].name;
  return strcmp(full, name) == 0 || strcmp(base_name(full), name) == 0 ||
         ends_with(full, format_text("(%s)", name));
}

static const char *find_object(const struct view *view, const char *name) {
  for (graft_object i = 0; i < view->object_count; i++)
    if (is_object_named(view, i, name))
      return NULL;
  return format_text("there is no object '%s' in the link", name);
}

static bool read_byte(const struct view *view, uint64_t address, uint8_t *byte) {
  /* The addresses of thread data are offsets, so any other block comes first. */
  const graft_block_info *found = NULL;
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *block = &view->blocks[i].info;
    if (is_live(view, i) && address - block->address < block->length &&
        (!found || protection_of(view, i) != GRAFT_THREAD_DATA))
      found = block;
  }
  if (found)
    *byte = found->content ? found->content[address - found->address] : 0;
  return found;
}

static const char *load(const struct view *view, const struct query *query, uint64_t *value) {
  *value = 0;
  for (uint64_t i = 0; i < query->number; i++) {
    uint8_t byte;
    if (!read_byte(view, query->address + i, &byte))
      return format_text("address %#" PRIx64 " is in no block", query->address + i);
    *value |= (uint64_t)byte << 8 * i;
  }
  return NULL;
}

static const char *decode(const struct view *view, const struct query *query, graft_symbol symbol,
                          uint64_t *value) {
  if (view->machine != GRAFT_MACHINE_X86_64)
    return "next_pc and decode_operand know only x86-64";
  struct place place = place_of(view, symbol, (int64_t)query->address);
  const graft_block_info *block =
      place.block == GRAFT_NONE ? NULL : &view->blocks[place.block].info;
  struct x86_instruction instruction;
  if (!block || !block->content || place.offset >= block->length ||
      !x86_decode(block->content + place.offset, block->length - place.offset, &instruction))
    return "there is no instruction there";
  if (query->kind == QUERY_NEXT_PC) {
    *value = block->address + place.offset + instruction.length;
    return NULL;
  }
  if (query->number >= instruction.operand_count || !instruction.operands[query->number].has_value)
    return format_text("operand %" PRIu64 " of '%s' is not a number", query->number,
                       instruction.text);
  *value = (uint64_t)instruction.operands[query->number].value;
  return NULL;
}

/* A link has one slot and one stub for each target, which all its objects share. */
static const char *find_proxy(const struct view *view, enum proxy kind, graft_symbol target,
                              uint64_t *value) {
  for (graft_symbol i = 0; i < view->symbol_count; i++) {
    struct place place = place_of(view, i, 0);
    if (proxy_kind(view, place.block) == kind && proxy_target(view, place) == target) {
      *value = view->symbols[i].address;
      return NULL;
    }
  }
  return format_text("'%s' has no %s", view->symbols[target].name,
                     kind == STUB ? "stub" : "GOT slot");
}

static const char *find_section(const struct view *view, const char *file, const char *name,
                                uint64_t *value) {
  bool is_found = false;
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *block = &view->blocks[i].info;
    if (is_live(view, i) && block->input_section && strcmp(block->input_section, name) == 0 &&
        is_object_named(view, block->object, file) && (!is_found || block->address < *value)) {
      *value = block->address;
      is_found = true;
    }
  }
  return is_found ? NULL : format_text("%s has no section '%s' in the link", file, name);
}

/* An object can use offsets from the GOT without naming it. */
static bool find_got(const struct view *view, const char *name, uint64_t *value) {
  for (graft_section i = 0; i < view->section_count; i++) {
    if (strcmp(name, "_GLOBAL_OFFSET_TABLE_") == 0 && strcmp(view->sections[i].name, ".got") == 0) {
      *value = view->sections[i].address;
      return true;
    }
  }
  return false;
}

static const char *answer(struct check_scope *scope, const struct query *query, uint64_t *value) {
  const struct view *view = ((struct view_scope *)scope)->view;
  if (query->kind == QUERY_LOAD)
    return load(view, query, value);
  const char *name = copy_text(query->name.start, query->name.length);
  const char *file = query->file.start ? copy_text(query->file.start, query->file.length) : NULL;
  const char *error = file ? find_object(view, file) : NULL;
  if (error)
    return error;
  if (query->kind == QUERY_SECTION)
    return find_section(view, file, name, value);

  graft_symbol symbol;
  if ((error = find_symbol(view, name, &symbol)))
    return query->kind == QUERY_SYMBOL && find_got(view, name, value) ? NULL : error;
  if (query->kind == QUERY_GOT || query->kind == QUERY_STUB)
    return find_proxy(view, query->kind == QUERY_GOT ? GOT_SLOT : STUB, symbol, value);
  if (query->kind != QUERY_SYMBOL)
    return decode(view, query, symbol, value);
  *value = view->symbols[symbol].address;
  return NULL;
}

struct check_scope *scope_of_view(const struct view *view) {
  struct view_scope *scope = allocate(1, sizeof *scope);
  *scope = (struct view_scope){{answer}, view};
  return &scope->scope;
}
