/* A file may hold a check for each symbol of the link, so whatever a check can ask for is indexed
 * first. */
#include "check/scope.h"

#include "inspect/aarch64.h"
#include "inspect/x86.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* In an index by name. Where only one name counts, the other is "". */
struct entry {
  const char *file, *name;
  uint64_t value; /* the lowest of those that were entered under these names */
  size_t count;   /* of those */
};

typedef LIST(struct entry) name_index;

struct extent {
  uint64_t address, length;
  const uint8_t *content;
};

typedef LIST(struct extent) address_index;

/* A link has one slot and one stub for each target, which all its objects share. */
struct proxies {
  const graft_symbol_info *of_kind[THUNK + 1];
};

struct view_scope {
  struct check_scope scope;
  const struct view *view;
  name_index symbols;  /* values are symbols */
  name_index objects;  /* under each name that they go by */
  name_index sections; /* values are addresses */
  address_index blocks, thread_blocks;
  struct proxies *proxies;       /* by target */
  const graft_section_info *got; /* or NULL */
};

/* ---- Indexes ---- */

static int compare_entries(const void *left, const void *right) {
  const struct entry *a = left;
  const struct entry *b = right;
  int order = strcmp(a->name, b->name);
  return order ? order : strcmp(a->file, b->file);
}

static void sort_entries(name_index *index) {
  if (!index->count)
    return;
  qsort(index->items, index->count, sizeof *index->items, compare_entries);
  struct entry *last = index->items;
  for (const struct entry *next = last + 1; next < index->items + index->count; next++) {
    if (compare_entries(last, next) != 0) {
      *++last = *next;
    } else {
      last->value = next->value < last->value ? next->value : last->value;
      last->count++;
    }
  }
  index->count = (size_t)(last + 1 - index->items);
}

static const struct entry *find_entry(const name_index *index, const char *file, const char *name) {
  struct entry key = {.file = file, .name = name};
  return index->count ? bsearch(&key, index->items, index->count, sizeof key, compare_entries)
                      : NULL;
}

static int compare_extents(const void *left, const void *right) {
  return COMPARE(((const struct extent *)left)->address, ((const struct extent *)right)->address);
}

static void sort_extents(address_index *index) {
  if (index->count)
    qsort(index->items, index->count, sizeof *index->items, compare_extents);
}

static int compare_address(const void *key, const void *item) {
  uint64_t address = *(const uint64_t *)key;
  const struct extent *extent = item;
  return address < extent->address ? -1 : address - extent->address >= extent->length;
}

static const struct extent *find_extent(const address_index *index, uint64_t address) {
  return index->count
             ? bsearch(&address, index->items, index->count, sizeof *index->items, compare_address)
             : NULL;
}

/* ---- Filling them ---- */

static bool is_in_link(const struct view *view, graft_symbol symbol) {
  const graft_symbol_info *info = &view->symbols[symbol];
  if (info->kind == GRAFT_SYMBOL_UNDEFINED)
    return info->flags & GRAFT_SYMBOL_WEAK;
  return info->kind != GRAFT_SYMBOL_DEFINED || is_live(view, info->block);
}

static void index_symbols(struct view_scope *scope) {
  const struct view *view = scope->view;
  scope->proxies = allocate(view->symbol_count, sizeof *scope->proxies);
  for (graft_symbol i = 0; i < view->symbol_count; i++) {
    if (view->symbols[i].name && is_in_link(view, i))
      LIST_ADD(&scope->symbols, (struct entry){"", view->symbols[i].name, i, 1});
    struct place place = place_of(view, i, 0);
    enum proxy kind = proxy_kind(view, place.block);
    graft_symbol target = proxy_target(view, place);
    if (target != GRAFT_NONE && !scope->proxies[target].of_kind[kind])
      scope->proxies[target].of_kind[kind] = &view->symbols[i];
  }
  sort_entries(&scope->symbols);
}

/* An object goes by its name or its base name, and a member by its own name too. */
static word_list names_of(const char *object) {
  word_list names = {0};
  char *full = format_text("%s", object);
  LIST_ADD(&names, full);
  if (base_name(full) != full)
    LIST_ADD(&names, (char *)base_name(full));
  if (ends_with(full, ")"))
    for (char *rest = copy_text(full, strlen(full) - 1); (rest = strchr(rest, '('));)
      LIST_ADD(&names, ++rest);
  return names;
}

static void index_objects(struct view_scope *scope) {
  const struct view *view = scope->view;
  word_list *names = allocate(view->object_count, sizeof *names);
  for (graft_object i = 0; i < view->object_count; i++) {
    names[i] = names_of(view->objects[i].name);
    for (size_t n = 0; n < names[i].count; n++)
      LIST_ADD(&scope->objects, (struct entry){names[i].items[n], "", i, 1});
  }
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *block = &view->blocks[i].info;
    if (!is_live(view, i) || !block->input_section || block->object == GRAFT_NONE)
      continue;
    word_list files = names[block->object];
    for (size_t n = 0; n < files.count; n++)
      LIST_ADD(&scope->sections,
               (struct entry){files.items[n], block->input_section, block->address, 1});
  }
  sort_entries(&scope->objects);
  sort_entries(&scope->sections);
}

static void index_addresses(struct view_scope *scope) {
  const struct view *view = scope->view;
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *block = &view->blocks[i].info;
    address_index *index =
        protection_of(view, i) == GRAFT_THREAD_DATA ? &scope->thread_blocks : &scope->blocks;
    if (is_live(view, i) && block->length)
      LIST_ADD(index, (struct extent){block->address, block->length, block->content});
  }
  sort_extents(&scope->blocks);
  sort_extents(&scope->thread_blocks);
  for (graft_section i = 0; i < view->section_count && !scope->got; i++)
    if (strcmp(view->sections[i].name, ".got") == 0)
      scope->got = &view->sections[i];
}

/* ---- Answers ---- */

/* A global, or else a local. Returns how many fit. */
static size_t find_exactly(const struct view_scope *scope, const char *name, graft_symbol *found) {
  *found = graft_graph_find_symbol(scope->view->graph, name);
  if (*found != GRAFT_NONE)
    return is_in_link(scope->view, *found);
  const struct entry *local = find_entry(&scope->symbols, "", name);
  if (!local)
    return 0;
  *found = (graft_symbol)local->value;
  return local->count;
}

/* Checks spell a Mach-O name as its object does. The graph has `_x` as `x`, and `x` as `asm:x`. */
static const char *find_symbol(const struct view_scope *scope, const char *name,
                               graft_symbol *found) {
  const char *assembly_name = format_text("asm:%s", name);
  bool is_assembly_name = graft_graph_find_symbol(scope->view->graph, assembly_name) != GRAFT_NONE;
  size_t count = find_exactly(scope, is_assembly_name ? assembly_name : name, found);
  if (!count && name[0] == '_')
    count = find_exactly(scope, name + 1, found);
  if (count > 1)
    return format_text("%zu local symbols are named '%s'", count, name);
  return count ? NULL : format_text("there is no symbol '%s' in the link", name);
}

static const char *load(const struct view_scope *scope, const struct query *query,
                        uint64_t *value) {
  *value = 0;
  for (uint64_t i = 0; i < query->number; i++) {
    uint64_t address = query->address + i;
    /* The addresses of thread data are offsets, so any other block comes first. */
    const struct extent *block = find_extent(&scope->blocks, address);
    if (!block)
      block = find_extent(&scope->thread_blocks, address);
    if (!block)
      return format_text("address %#" PRIx64 " is in no block", address);
    if (block->content)
      *value |= (uint64_t)block->content[address - block->address] << 8 * i;
  }
  return NULL;
}

struct decoded {
  uint32_t length;
  const char *text;
  struct mc_operands operands;
};

static bool decode_bytes(graft_machine machine, const uint8_t *bytes, size_t size,
                         struct decoded *decoded) {
  struct x86_instruction x86;
  uint32_t word;
  if (machine == GRAFT_MACHINE_X86_64) {
    if (!x86_decode(bytes, size, &x86))
      return false;
    *decoded = (struct decoded){x86.length, format_text("%s", x86.text), x86.operands};
    return true;
  }
  if (size < sizeof word)
    return false;
  memcpy(&word, bytes, sizeof word);
  *decoded = (struct decoded){sizeof word, format_text(".inst %#010x", word),
                              aarch64_decode(word).operands};
  return true;
}

static const char *decode(const struct view *view, const struct query *query, graft_symbol symbol,
                          uint64_t *value) {
  if (view->machine != GRAFT_MACHINE_X86_64 && view->machine != GRAFT_MACHINE_AARCH64)
    return "next_pc and decode_operand know only x86-64 and AArch64";
  struct place place = place_of(view, symbol, (int64_t)query->address);
  const graft_block_info *block =
      place.block == GRAFT_NONE ? NULL : &view->blocks[place.block].info;
  struct decoded instruction;
  if (!block || !block->content || place.offset >= block->length ||
      !decode_bytes(view->machine, block->content + place.offset, block->length - place.offset,
                    &instruction))
    return "there is no instruction there";
  if (query->kind == QUERY_NEXT_PC) {
    *value = block->address + place.offset + instruction.length;
    return NULL;
  }
  const struct mc_operands *operands = &instruction.operands;
  if (query->number >= operands->count || !operands->items[query->number].has_value)
    return format_text("operand %" PRIu64 " of '%s' is not a number", query->number,
                       instruction.text);
  *value = (uint64_t)operands->items[query->number].value;
  return NULL;
}

static const char *find_proxy(const struct view_scope *scope, enum proxy kind, graft_symbol target,
                              uint64_t *value) {
  const graft_symbol_info *proxy = scope->proxies[target].of_kind[kind];
  if (!proxy)
    return format_text("'%s' has no %s", scope->view->symbols[target].name,
                       kind == STUB ? "stub" : "GOT slot");
  *value = proxy->address;
  return NULL;
}

static const char *find_section(const struct view_scope *scope, const char *file, const char *name,
                                uint64_t *value) {
  const struct entry *section = find_entry(&scope->sections, file, name);
  if (!section)
    return format_text("%s has no section '%s' in the link", file, name);
  *value = section->value;
  return NULL;
}

/* An object can use offsets from the GOT without naming it. */
static bool find_got(const struct view_scope *scope, const char *name, uint64_t *value) {
  if (!scope->got || strcmp(name, "_GLOBAL_OFFSET_TABLE_") != 0)
    return false;
  *value = scope->got->address;
  return true;
}

static const char *answer(struct check_scope *base, const struct query *query, uint64_t *value) {
  const struct view_scope *scope = (struct view_scope *)base;
  if (query->kind == QUERY_LOAD)
    return load(scope, query, value);
  const char *name = copy_text(query->name.start, query->name.length);
  const char *file = query->file.start ? copy_text(query->file.start, query->file.length) : "";
  if (query->file.start && !find_entry(&scope->objects, file, ""))
    return format_text("there is no object '%s' in the link", file);
  if (query->kind == QUERY_SECTION)
    return find_section(scope, file, name, value);

  graft_symbol symbol;
  const char *error = find_symbol(scope, name, &symbol);
  if (error)
    return query->kind == QUERY_SYMBOL && find_got(scope, name, value) ? NULL : error;
  if (query->kind == QUERY_GOT || query->kind == QUERY_STUB)
    return find_proxy(scope, query->kind == QUERY_GOT ? GOT_SLOT : STUB, symbol, value);
  if (query->kind != QUERY_SYMBOL)
    return decode(scope->view, query, symbol, value);
  *value = scope->view->symbols[symbol].address;
  return NULL;
}

struct check_scope *scope_of_view(const struct view *view) {
  struct view_scope *scope = allocate(1, sizeof *scope);
  *scope = (struct view_scope){.scope = {answer}, .view = view};
  index_symbols(scope);
  index_objects(scope);
  index_addresses(scope);
  return &scope->scope;
}
