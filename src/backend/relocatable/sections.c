/* What goes into the object, and in which section. */
#include "backend/relocatable/output.h"
#include "base/sort.h"
#include "graph/describe.h"

/* For jump tables that the code goes on reading as data. */
#define LABELS_SECTION ".rodata.labels"

/* ---- Symbols by place ---- */

static int compare_places(const void *left, const void *right) {
  const struct named_place *a = left, *b = right;
  if (a->block != b->block)
    return a->block < b->block ? -1 : 1;
  if (a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  return (a->symbol > b->symbol) - (a->symbol < b->symbol);
}

/* Local labels in code are left out: they are neither written nor looked for. */
static bool list_places(struct output *output) {
  graft_graph *graph = output->graph;
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    struct symbol *symbol = &graph->symbols.items[i];
    if (symbol->kind != GRAFT_SYMBOL_DEFINED || !symbol->name)
      continue;
    const struct block *block = &graph->blocks.items[symbol->place];
    if (symbol->value > block->size)
      return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, block->object,
                           "symbol '%s' lies outside its section", symbol->name);
    symbol->size = min_u64(symbol->size, block->size - symbol->value);
    if (is_code(graph, block) && !(symbol->flags & (GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_GLOBAL)))
      continue;
    if (!VECTOR_PUSH(graph->arena, &output->places,
                     (struct named_place){symbol->place, i, symbol->value}))
      return false;
  }
  sort_items(output->places.items, output->places.count, sizeof(struct named_place),
             compare_places);
  return true;
}

const struct symbol *symbol_at(const struct output *output, graft_block block, uint64_t offset) {
  enum {
    MOST_ALIASES = 8
  };
  const struct named_place *places = output->places.items;
  const struct symbol *symbols = output->graph->symbols.items, *best = NULL;
  uint32_t after = 0; /* the first place past the offset */
  for (uint32_t end = output->places.count; after < end;) {
    uint32_t middle = (after + end) / 2;
    if (places[middle].block < block ||
        (places[middle].block == block && symbols[places[middle].symbol].value <= offset))
      after = middle + 1;
    else
      end = middle;
  }
  /* Prefer a function or a variable to a label at the same place. */
  for (uint32_t i = after; i-- > 0 && after - i <= MOST_ALIASES && places[i].block == block;) {
    const struct symbol *symbol = &symbols[places[i].symbol];
    if (offset - symbol->value < symbol->size)
      return symbol;
    if (symbol->value == offset)
      best = symbol;
  }
  return best;
}

bool starts_function(const struct output *output, graft_block block, uint64_t offset) {
  const struct symbol *symbol = symbol_at(output, block, offset);
  return offset == 0 ||
         (symbol && symbol->value == offset && (symbol->flags & GRAFT_SYMBOL_FUNCTION));
}

/* libbpf finds functions by the type and size of their symbols, which assembly may leave out. A
 * global label counts as a function unless it is inside one. */
static void complete_functions(struct output *output) {
  graft_graph *graph = output->graph;
  struct symbol *open = NULL; /* a function whose size is a guess so far */
  graft_block block = GRAFT_NONE;
  uint64_t declared_end = 0;
  VECTOR_FOR_EACH (place, &output->places) {
    struct symbol *symbol = &graph->symbols.items[place->symbol];
    const struct block *home = &graph->blocks.items[place->block];
    if (place->block != block) {
      block = place->block;
      declared_end = 0;
      open = NULL;
    }
    bool is_label = !(symbol->flags & GRAFT_SYMBOL_FUNCTION) && symbol->value < declared_end;
    if (!is_code(graph, home) || is_label || symbol->value == home->size)
      continue;
    symbol->flags |= GRAFT_SYMBOL_FUNCTION;
    if (open && open->value < symbol->value)
      open->size = symbol->value - open->value;
    open = symbol->size ? NULL : symbol;
    if (open)
      open->size = home->size - open->value;
    else
      declared_end = symbol->value + symbol->size;
  }
}

/* A static map becomes global, so it gets a number if its name is taken. */
static bool rename_static_maps(struct output *output) {
  graft_graph *graph = output->graph;
  struct name_table taken = {0};
  uint32_t suffix = 1;
  VECTOR_FOR_EACH (place, &output->places) {
    struct symbol *symbol = &graph->symbols.items[place->symbol];
    if ((symbol->flags & GRAFT_SYMBOL_GLOBAL) || !is_map(graph, symbol))
      continue;
    const char *original = symbol->name;
    for (uint32_t count = taken.entries.count; count == taken.entries.count;) {
      if (graph_find_global(graph, symbol->name) == GRAFT_NONE)
        names_enter(&taken, graph->arena, name_of(symbol->name));
      if (count == taken.entries.count)
        symbol->name = arena_format(graph->arena, "%s_%u", original, ++suffix);
      if (graph->error)
        return false;
    }
  }
  return true;
}

/* ---- Sections ---- */

static bool is_in_family(const char *name, const char *family) {
  const char *rest = after_prefix(name, family);
  return rest && (*rest == '\0' || *rest == '.');
}

static bool holds_plain_variables(const char *name) {
  return is_in_family(name, ".data") || is_in_family(name, ".rodata") || is_in_family(name, ".bss");
}

static void make_discardable(graft_graph *graph, struct block *block) {
  block->flags = (block->flags & ~BLOCK_RETAINED) | BLOCK_DISCARDABLE;
  graph->has_discardable_blocks = true;
}

/* libbpf makes a map of each data section and a program of each function outside .text, so names
 * stay apart. Only .text.NAME joins .text, since libbpf can call nothing elsewhere. */
static bool place_block(struct output *output, struct block *block) {
  graft_graph *graph = output->graph;
  const char *name = block->input_name;
  if (block->section == SECTION_TEXT || block->object == GRAFT_NONE || !block->size)
    return true;
  if (after_prefix(name, ".BTF") ||
      (after_prefix(name, BPF_TABLES_SECTION) && is_code(graph, block)))
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, block->object,
                         "section '%s' has the wrong flags for its name", name);
  if (after_prefix(name, BPF_TABLES_SECTION)) {
    make_discardable(graph, block);
    name = LABELS_SECTION;
  } else if (!is_code(graph, block) && !holds_plain_variables(name)) {
    block->flags |= BLOCK_RETAINED; /* maps, struct_ops and the like are for the loader */
  }
  block->section = graph_section(graph, name, block_protection(graph, block));
  return block->section != GRAFT_NONE;
}

static bool fail_license(graft_graph *graph, const struct block *first, const struct block *other) {
  graph_fail_in(graph, GRAFT_ERROR_DUPLICATE, other->object, "its '%s' section differs from %s's",
                other->input_name, graph_object_name(graph, first->object));
  for (const struct block *block = first; block; block = block == first ? other : NULL) {
    const char *name = graph_object_name(graph, block->object);
    if (block->content && *block->input_name == 'l')
      error_hint(&graph->error, "%s has \"%.*s\"", name, (int)min_u64(block->size, 64),
                 (const char *)block->content);
    else if (block->content && block->size == sizeof(uint32_t))
      error_hint(&graph->error, "%s has %u", name, load32(block->content));
  }
  return error_hint(&graph->error, "a BPF object has only one: make them the same, or remove one");
}

static bool keep_one_copy(graft_graph *graph, const char *section) {
  const struct block *first = NULL;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    if (!block->size || is_code(graph, block) || strcmp(block->input_name, section) != 0)
      continue;
    if (!first) {
      first = block;
      continue;
    }
    if (block->size != first->size || !block->content || !first->content ||
        memcmp(block->content, first->content, block->size) != 0)
      return fail_license(graph, first, block);
    make_discardable(graph, block);
  }
  return true;
}

/* An overridden weak definition has lost its symbol. Its code goes, and so do the relocations of a
 * map or a struct_ops, which libbpf would fail to find the owner of. */
static void drop_overridden(struct output *output, graft_block index) {
  graft_graph *graph = output->graph;
  struct block *block = &graph->blocks.items[index];
  if (is_code(graph, block)) {
    if (!symbol_at(output, index, 0))
      make_discardable(graph, block);
    return;
  }
  if (strcmp(block->input_name, BPF_MAPS_SECTION) != 0 && !strstr(block->input_name, ".struct_ops"))
    return;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    if (!symbol_at(output, index, edge->offset))
      *edge = (struct edge){edge->offset, edge->kind, output->zero, 0};
  }
}

/* Pruning keeps what user space can name: the programs, unless the link has an entry, and the
 * variables that a skeleton shows. An object with no programs is a library, and keeps its globals.
 */
static void retain_interface(struct output *output) {
  graft_graph *graph = output->graph;
  bool has_roots = false;
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    has_roots |= symbol->flags & GRAFT_SYMBOL_ROOT;
  VECTOR_FOR_EACH (place, &output->places) {
    const struct block *block = &graph->blocks.items[place->block];
    has_roots |= is_code(graph, block) && block->section != SECTION_TEXT;
  }
  VECTOR_FOR_EACH (place, &output->places) {
    struct block *block = &graph->blocks.items[place->block];
    unsigned flags = graph->symbols.items[place->symbol].flags;
    bool is_wanted = (flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN)) == GRAFT_SYMBOL_GLOBAL;
    if (is_code(graph, block)) {
      block->flags &= ~BLOCK_DISCARDABLE;
      is_wanted = block->section == SECTION_TEXT ? is_wanted && !has_roots : !output->has_entry;
    }
    if (is_wanted && !(block->flags & BLOCK_DISCARDABLE))
      block->flags |= BLOCK_RETAINED;
  }
}

/* Only a tag in the BTF, and no relocation, names the function that bpf_throw calls. */
static void retain_exception_callbacks(struct output *output) {
  graft_graph *graph = output->graph;
  for (graft_object i = 0; i < output->types.object_count; i++) {
    const struct btf *btf = &output->types.objects[i].btf;
    for (uint32_t id = 1; id <= btf->offsets.count; id++) {
      struct btf_type tag = btf_type(btf, id);
      const char *name = after_prefix(tag.name, "exception_callback:");
      graft_symbol callback =
          tag.kind == BTF_DECLARATION_TAG && name ? graph_find_global(graph, name) : GRAFT_NONE;
      if (callback != GRAFT_NONE && graph->symbols.items[callback].kind == GRAFT_SYMBOL_DEFINED)
        graph->blocks.items[graph->symbols.items[callback].place].flags |= BLOCK_RETAINED;
    }
  }
}

/* libbpf creates maps in order, and a map of maps needs those that it starts with to exist. */
static bool put_inner_maps_first(graft_graph *graph, graft_block index) {
  const struct block *block = &graph->blocks.items[index];
  for (uint32_t i = 0; i < block->edge_count && !strcmp(block->input_name, BPF_MAPS_SECTION); i++) {
    const struct symbol *target = &graph->symbols.items[block_edges(graph, block)[i].target];
    if (!is_map(graph, target) || target->place == index ||
        (graph->blocks.items[target->place].flags & BLOCK_RANKED))
      continue;
    graph->blocks.items[target->place].flags |= BLOCK_RANKED;
    if (!VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){target->place, 0}))
      return false;
  }
  return true;
}

bool prepare_sections(struct output *output) {
  graft_graph *graph = output->graph;
  output->zero = graph_add_local(graph, (struct symbol){.kind = GRAFT_SYMBOL_ABSOLUTE});
  if (output->zero == GRAFT_NONE || !list_places(output) || !rename_static_maps(output))
    return false;
  complete_functions(output);
  for (graft_block i = 0; i < graph->blocks.count; i++) {
    if (!place_block(output, &graph->blocks.items[i]))
      return false;
    drop_overridden(output, i);
    if (!put_inner_maps_first(graph, i))
      return false;
  }
  if (!keep_one_copy(graph, "license") || !keep_one_copy(graph, "version"))
    return false;
  retain_interface(output);
  if (output->link->flags & GRAFT_LINK_GC_SECTIONS)
    retain_exception_callbacks(output);
  return true;
}
