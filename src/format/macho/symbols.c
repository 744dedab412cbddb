/* Mach-O's symbols, and the blocks that they split sections into.
 *
 * The symbol table is in order of name and gives no sizes. So the reader sorts each section's
 * symbols by address, and then walks them once: a symbol starts a block unless it is an alt_entry,
 * and it ends where the next one starts. A section is split only when a pass, dead stripping or
 * reload needs that, or when one of its symbols can be overridden.
 *
 * A thread-local `x` is a descriptor in __thread_vars, which points at the initial value
 * `x$tlv$init`. The linker makes its own descriptors, so here `x` becomes a name for that value. */
#include "base/radix_sort.h"
#include "format/macho/reader.h"

/* A label is one word that sorts by address: offset in the section << INDEX_BITS | nlist index. */
enum {
  INDEX_BITS = 24,
  DESCRIPTOR_BYTES = 24,
  DESCRIPTOR_VALUE_FIELD = 16,
};

static uint64_t label_offset(uint64_t label) {
  return label >> INDEX_BITS;
}

static uint32_t label_index(uint64_t label) {
  return label & ((1U << INDEX_BITS) - 1);
}

struct labels {
  uint64_t *items;
  uint32_t count;
  /* One of them is weak or an ifunc, so its name may end up at another place. The section is then
   * always split, so that an overridden definition has a block of its own that can be dropped. */
  bool may_move;
};

const char *macho_nlist_name(const struct macho_reader *reader, uint32_t index) {
  uint32_t offset = macho_nlist(reader, index).n_strx;
  return offset && offset < reader->strings.size ? (const char *)reader->strings.data + offset : "";
}

static bool fail_symbol(struct macho_reader *reader, graft_error_kind kind, uint32_t index,
                        const char *problem) {
  graph_fail_in(reader->graph, kind, reader->object, "symbol %u ('%s') %s", index,
                macho_nlist_name(reader, index), problem);
  return false;
}

static bool is_cxx(struct macho_reader *reader) {
  for (; reader->first_mangled < reader->nlist_count; reader->first_mangled++)
    if (after_prefix(macho_nlist_name(reader, reader->first_mangled), "__Z"))
      return true;
  return false;
}

/* C++ promises one copy of an inline variable, an inline function's statics and a template's static
 * members. With no groups to mark them, only the object's mangled names tell them from C's weak
 * variables. Vtables and type information (_ZT...) work as well in many copies. */
__attribute__((noinline)) static bool wants_one_copy(struct macho_reader *reader,
                                                     struct nlist entry, const char *name) {
  return !(entry.n_type & N_PEXT) && !after_prefix(name, "__ZT") && is_cxx(reader);
}

/* A local's name in the graph, or NULL. On some processors the assembler starts each section with
 * a label called ltmpN, which would otherwise stand for the first function in messages and maps. */
static inline const char *local_name(const char *name) {
  if (name[0] == '_')
    return name + 1;
  const char *number = after_prefix(name, "ltmp");
  return !name[0] || (number && number[0] >= '0' && number[0] <= '9') ? NULL : name;
}

/* Fills in global_names[index] for add_definition. Hashing is done in an earlier loop, so that a
 * mispredicted branch in the search of the name table does not also wait for a hash. */
static inline bool hash_if_global(struct macho_reader *reader, uint32_t index, struct nlist entry) {
  if (!(entry.n_type & N_EXT))
    return true;
  const char *name = macho_nlist_name(reader, index);
  name = LIKELY(name[0] == '_') ? name + 1 : macho_global_name(reader->graph->arena, name);
  if (name)
    reader->global_names[index] = name_of_inline(name);
  return name != NULL;
}

/* Gives the symbol, which is in builder_symbol_room, its name and its scope, and enters it. */
__attribute__((always_inline)) static inline graft_symbol
add_definition(struct macho_reader *reader, uint32_t index, struct symbol *symbol) {
  graft_graph *graph = reader->graph;
  struct nlist entry = macho_nlist(reader, index);
  const char *name = macho_nlist_name(reader, index);
  if (!(entry.n_type & N_EXT)) {
    symbol->name = local_name(name);
    builder_commit_locals(graph, 1);
    return graph->symbols.count - 1;
  }
  symbol->flags |= GRAFT_SYMBOL_GLOBAL | (entry.n_type & N_PEXT ? GRAFT_SYMBOL_HIDDEN : 0);
  if (entry.n_desc & N_WEAK_DEF && symbol->kind != SYMBOL_COMMON) {
    symbol->flags |= GRAFT_SYMBOL_WEAK;
    if (symbol->kind == GRAFT_SYMBOL_DEFINED && !(symbol->flags & GRAFT_SYMBOL_FUNCTION) &&
        wants_one_copy(reader, entry, name))
      symbol->flags |= SYMBOL_ONE_COPY;
  }
  symbol->name = reader->global_names[index].text;
  uint32_t entered = names_enter_inline(&graph->names, graph->arena, reader->global_names[index]);
  return builder_commit_global(graph, entered, symbol, reader->object);
}

/* ---- Symbols that are in no section ---- */

static struct symbol common_symbol(struct nlist entry) {
  enum {
    LARGEST_NATURAL_ALIGNMENT = 1 << 15
  };
  unsigned alignment_log2 = entry.n_desc >> 8 & 0xf;
  uint64_t alignment = (uint64_t)1 << alignment_log2;
  while (!alignment_log2 && alignment < min_u64(entry.n_value, LARGEST_NATURAL_ALIGNMENT))
    alignment *= 2;
  return (struct symbol){
      .kind = SYMBOL_COMMON, .place = SECTION_BSS, .size = entry.n_value, .value = alignment};
}

static graft_symbol add_sectionless_definition(struct macho_reader *reader, uint32_t index,
                                               struct symbol symbol) {
  struct symbol *room = builder_symbol_room(reader->graph, 1);
  if (!room || !hash_if_global(reader, index, macho_nlist(reader, index)))
    return GRAFT_NONE;
  *room = symbol;
  return add_definition(reader, index, room);
}

static bool read_sectionless(struct macho_reader *reader, uint32_t index, struct nlist entry) {
  graft_symbol *symbol = &reader->symbols[index];
  unsigned type = entry.n_type & N_TYPE;
  if (type == N_ABS) {
    *symbol = add_sectionless_definition(
        reader, index, (struct symbol){.kind = GRAFT_SYMBOL_ABSOLUTE, .value = entry.n_value});
  } else if (type == N_INDR) {
    return fail_symbol(reader, GRAFT_ERROR_UNSUPPORTED, index,
                       "is an alias of an external (N_INDR), which is not supported");
  } else if (type != N_UNDF || !(entry.n_type & N_EXT)) {
    return fail_symbol(reader, GRAFT_ERROR_MALFORMED, index, "has a bad n_type");
  } else if (entry.n_value) {
    if (entry.n_value > MAX_IMAGE_BYTES)
      return fail_symbol(reader, GRAFT_ERROR_UNSUPPORTED, index, "is too large");
    reader->graph->has_commons = true;
    *symbol = add_sectionless_definition(reader, index, common_symbol(entry));
  } else {
    struct symbol external = {
        .name = macho_nlist_name(reader, index),
        .flags =
            reader->abi << SYMBOL_ABI_SHIFT | (entry.n_desc & N_WEAK_REF ? GRAFT_SYMBOL_WEAK : 0),
    };
    if (reader->thread_vars && strcmp(external.name, "__tlv_bootstrap") == 0)
      return true;
    *symbol = macho_add_external(reader, external);
  }
  return *symbol != GRAFT_NONE;
}

/* ---- Finding each section's labels ---- */

/* For each descriptor, the initial value that it points at. */
static struct macho_place *read_descriptors(struct macho_reader *reader) {
  const struct macho_section *vars = reader->thread_vars;
  struct macho_place *values =
      arena_array(reader->graph->arena, vars->size / DESCRIPTOR_BYTES + 1, sizeof *values, 0);
  for (uint32_t i = 0; values && i < vars->relocation_count; i++) {
    struct relocation_info info = macho_relocation(vars, i);
    if (!macho_check_pointer(reader, vars, info))
      return NULL;
    if (info.r_address % DESCRIPTOR_BYTES == DESCRIPTOR_VALUE_FIELD &&
        !macho_pointer_place(reader, vars, info, &values[info.r_address / DESCRIPTOR_BYTES]))
      return NULL;
  }
  return values;
}

/* Where a defined symbol is to be. The place has no section if the symbol is not linked. */
static inline bool locate(struct macho_reader *reader, const struct macho_place *thread_values,
                          uint32_t index, struct nlist entry, struct macho_place *place) {
  struct macho_section *section = macho_section(reader, entry.n_sect);
  if (UNLIKELY(!section || entry.n_value - section->address > section->size))
    return fail_symbol(reader, GRAFT_ERROR_MALFORMED, index, "lies outside its section");
  *place = (struct macho_place){section->role == MACHO_LINKED ? section : NULL, entry.n_value};
  if (LIKELY(section->role != MACHO_THREAD_VARS))
    return true;

  uint64_t offset = entry.n_value - section->address;
  *place = thread_values[offset / DESCRIPTOR_BYTES];
  if (offset % DESCRIPTOR_BYTES || !place->section ||
      !(place->section->symbol_flags & GRAFT_SYMBOL_THREAD_LOCAL))
    return fail_symbol(reader, GRAFT_ERROR_MALFORMED, index,
                       "is not a descriptor that points at thread-local data");
  return true;
}

/* Enters the symbols that are in no section, and groups the rest by section. */
static bool collect_labels(struct macho_reader *reader, struct labels *by_section) {
  struct arena *arena = reader->graph->arena;
  struct macho_place *thread_values = reader->thread_vars ? read_descriptors(reader) : NULL;
  uint64_t *found = arena_alloc(arena, reader->nlist_count * (2 * sizeof *found + 1));
  if (!found || (reader->thread_vars && !thread_values))
    return false;
  uint64_t *grouped = found + reader->nlist_count;
  uint8_t *section_of = (uint8_t *)(grouped + reader->nlist_count);

  uint32_t count = 0;
  for (uint32_t i = 0; i < reader->nlist_count; i++) {
    struct nlist entry = macho_nlist(reader, i);
    struct macho_place place = {0};
    reader->symbols[i] = GRAFT_NONE;
    if (entry.n_type & N_STAB)
      continue;
    if (UNLIKELY(entry.n_strx >= reader->strings.size && entry.n_strx))
      return fail_symbol(reader, GRAFT_ERROR_MALFORMED, i, "has a name outside the string table");
    if (!((entry.n_type & N_TYPE) == N_SECT ? locate(reader, thread_values, i, entry, &place)
                                            : read_sectionless(reader, i, entry)))
      return false;
    if (!place.section)
      continue;
    if (!hash_if_global(reader, i, entry))
      return false;
    section_of[count] = (uint8_t)(place.section - reader->sections);
    by_section[section_of[count]].count++;
    by_section[section_of[count]].may_move |=
        (entry.n_desc & (N_WEAK_DEF | N_SYMBOL_RESOLVER)) != 0;
    found[count++] = (place.address - place.section->address) << INDEX_BITS | i;
  }

  for (struct labels *labels = by_section; labels < by_section + reader->section_count; labels++) {
    labels->items = grouped;
    grouped += labels->count;
    labels->count = 0;
  }
  for (uint32_t i = 0; i < count; i++) {
    struct labels *labels = &by_section[section_of[i]];
    labels->items[labels->count++] = found[i];
  }
  return true;
}

/* ---- Splitting a section ---- */

/* The assembler resolves references across its own "L" labels, so they split nothing. */
static inline bool starts_block(const struct macho_reader *reader, struct nlist entry) {
  return !(entry.n_desc & N_ALT_ENTRY) &&
         (entry.n_type & N_EXT || !entry.n_strx || reader->strings.data[entry.n_strx] != 'L');
}

static bool split_section(struct macho_reader *reader, struct macho_section *section,
                          const uint64_t *labels, uint32_t label_count) {
  size_t most = (section->splits ? label_count : 0) + 2;
  struct macho_piece *pieces = arena_alloc(reader->graph->arena, most * sizeof *pieces);
  if (!pieces)
    return false;
  uint32_t count = 0;
  pieces[count++] = (struct macho_piece){0, GRAFT_NONE};
  for (uint32_t i = 0; section->splits && i < label_count; i++) {
    uint64_t offset = label_offset(labels[i]);
    if (offset > pieces[count - 1].start && offset < section->size &&
        starts_block(reader, macho_nlist(reader, label_index(labels[i]))))
      pieces[count++] = (struct macho_piece){offset, GRAFT_NONE};
  }
  pieces[count] = (struct macho_piece){UINT64_MAX, GRAFT_NONE};
  section->pieces = pieces;
  section->piece_count = count;
  return macho_add_blocks(reader, section);
}

/* Enters the symbols of one block, which are labels[0..count). */
static inline bool define_in_piece(struct macho_reader *reader, const struct macho_section *section,
                                   uint32_t piece_index, const uint64_t *labels, uint32_t count) {
  graft_graph *graph = reader->graph;
  struct macho_piece *piece = &section->pieces[piece_index];
  graft_block block_index = section->first_block + piece_index;
  struct block *block = &graph->blocks.items[block_index];
  bool has_overridden = false;
  bool has_chosen = false;
  for (uint32_t i = 0, next = 0; i < count; i++) {
    uint64_t offset = label_offset(labels[i]);
    while (next < count && label_offset(labels[next]) == offset)
      next++;
    uint64_t end = next < count ? label_offset(labels[next]) : piece->start + block->size;
    struct nlist entry = macho_nlist(reader, label_index(labels[i]));
    struct symbol *symbol = builder_symbol_room(graph, 1);
    if (UNLIKELY(!symbol))
      return false;
    graph_prefetch_ahead(graph, symbol);
    graph_prefetch_ahead(graph, graph->names.entries.items + graph->names.entries.count);
    *symbol = (struct symbol){.kind = GRAFT_SYMBOL_DEFINED,
                              .place = block_index,
                              .value = offset - piece->start,
                              .size = end - offset,
                              .flags = section->symbol_flags};
    if (UNLIKELY(entry.n_desc & N_SYMBOL_RESOLVER)) {
      symbol->flags |= SYMBOL_IFUNC;
      graph->has_ifuncs = true;
    }
    graft_symbol added = add_definition(reader, label_index(labels[i]), symbol);
    if (added == GRAFT_NONE)
      return false;
    reader->symbols[label_index(labels[i])] = added;

    if (!(entry.n_type & N_EXT || entry.n_desc & N_SYMBOL_RESOLVER) && offset == piece->start)
      piece->anchor = added;
    const struct symbol *merged = &graph->symbols.items[added];
    if (merged->kind != GRAFT_SYMBOL_DEFINED || merged->place != block_index) {
      has_overridden = true;
      continue;
    }
    has_chosen |= entry.n_type & N_EXT;
    if (entry.n_desc & (N_NO_DEAD_STRIP | REFERENCED_DYNAMICALLY))
      block->flags |= BLOCK_RETAINED;
  }
  if (has_overridden && !has_chosen && section->splits && !(block->flags & BLOCK_RETAINED)) {
    block->flags |= BLOCK_DISCARDABLE;
    graph->has_discardable_blocks = true;
  }
  return true;
}

static bool define_labels(struct macho_reader *reader, const struct macho_section *section,
                          struct labels labels) {
  uint32_t end = 0;
  for (uint32_t piece = 0; piece < section->piece_count; piece++) {
    uint32_t first = end;
    while (end < labels.count && label_offset(labels.items[end]) < section->pieces[piece + 1].start)
      end++;
    if (!define_in_piece(reader, section, piece, labels.items + first, end - first))
      return false;
  }
  return true;
}

bool macho_read_symbols(struct macho_reader *reader) {
  struct arena *arena = reader->graph->arena;
  reader->symbols = arena_alloc(arena, reader->nlist_count * sizeof *reader->symbols);
  reader->global_names = arena_alloc(arena, reader->nlist_count * sizeof *reader->global_names);
  struct labels *by_section = arena_array(arena, reader->section_count, sizeof *by_section, 0);
  if (!reader->symbols || !reader->global_names || !by_section ||
      !graph_reserve_symbols(reader->graph, reader->nlist_count) ||
      !names_reserve(&reader->graph->names, arena, reader->nlist_count) ||
      !collect_labels(reader, by_section))
    return false;
  for (uint32_t i = 0; i < reader->section_count; i++) {
    struct macho_section *section = &reader->sections[i];
    struct labels labels = by_section[i];
    if (GRAFT_FAST_PATHS && reader->graph->allows_coarse_blocks && !labels.may_move)
      section->splits = false;
    if (section->role == MACHO_LINKED &&
        !(radix_sort(arena, labels.items, labels.count, INDEX_BITS) &&
          split_section(reader, section, labels.items, labels.count) &&
          define_labels(reader, section, labels)))
      return false;
  }
  return true;
}
