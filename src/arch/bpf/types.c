#include "arch/bpf/types.h"

#include "arch/bpf/elf.h"
#include "base/sort.h"
#include "format/size_budget.h"
#include "graph/describe.h"

enum {
  LONGEST_COMPARED_NAME = 1025 /* of a section; the reader refuses code with a longer one */
};

bool bpf_fail_damaged(graft_graph *graph, graft_object object, const char *section) {
  if (graph->error)
    return false;
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object, "its %s section is damaged", section);
  return error_hint(&graph->error, "build it again, and check that it was written in full");
}

static bool read_object(struct bpf_types *types, graft_object index) {
  graft_graph *graph = types->graph;
  struct bpf_object_types *object = &types->objects[index];
  struct bytes section = elf_bpf_section(graph->objects.items[index].bytes, ".BTF");
  if (!section.size)
    return true;
  object->ext = elf_bpf_section(graph->objects.items[index].bytes, ".BTF.ext");
  uint64_t budget = name_budget(section.size);
  bool is_sound = btf_open(&object->btf, section) && btf_index(&object->btf, graph->arena);
  for (uint32_t i = 0; is_sound && i < object->btf.declarations.count; i++)
    is_sound =
        spend(&budget, strlen(btf_type(&object->btf, object->btf.declarations.items[i]).name));
  return is_sound || bpf_fail_damaged(graph, index, ".BTF");
}

/* The global that a type declares, or GRAFT_NONE. */
static graft_symbol global_of(const struct bpf_types *types, struct btf_type type) {
  if ((type.kind != BTF_FUNCTION && type.kind != BTF_VARIABLE) || btf_linkage(type) == BTF_STATIC)
    return GRAFT_NONE;
  return graph_find_global(types->graph, type.name);
}

static const struct block *block_of(const graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  return symbol->kind == GRAFT_SYMBOL_DEFINED ? &graph->blocks.items[symbol->place] : NULL;
}

static void choose_declarations(struct bpf_types *types, graft_object object) {
  const struct btf *btf = &types->objects[object].btf;
  VECTOR_FOR_EACH (id, &btf->declarations) {
    struct btf_type type = btf_type(btf, *id);
    graft_symbol symbol = global_of(types, type);
    if (symbol == GRAFT_NONE)
      continue;
    const struct block *home = block_of(types->graph, symbol);
    bool is_common = types->graph->symbols.items[symbol].kind == SYMBOL_COMMON;
    bool defines =
        btf_linkage(type) != BTF_EXTERN && (is_common || (home && home->object == object));
    if (defines || !types->declarations[symbol].id)
      types->declarations[symbol] = (struct bpf_declaration){object, *id, NULL};
  }
  VECTOR_FOR_EACH (id, &btf->declarations) {
    struct btf_type section = btf_type(btf, *id);
    for (uint32_t i = 0; section.kind == BTF_SECTION && i < section.count; i++) {
      uint32_t member = btf_member(btf, section, i).type;
      graft_symbol symbol = global_of(types, btf_type(btf, member));
      if (symbol != GRAFT_NONE && types->declarations[symbol].object == object &&
          types->declarations[symbol].id == member)
        types->declarations[symbol].section = section.name;
    }
  }
}

/* Adds a line for each side to the error. Returns whether the two lines read the same. */
static bool show_both(graft_graph *graph, const graft_object objects[2],
                      const struct btf_comparison *sides, enum btf_detail detail,
                      const char *verb) {
  struct btf_text texts[2];
  for (int i = 0; i < 2; i++) {
    btf_spell(sides->btf[i], sides->id[i], sides->is_map ? BTF_AS_MAP : detail, &texts[i]);
    error_hint(&graph->error, "%s %s: %s", graph_object_name(graph, objects[i]), verb,
               texts[i].text);
  }
  return !strcmp(texts[0].text, texts[1].text);
}

static bool fail_mismatch(graft_graph *graph, const graft_object objects[2],
                          const struct btf_comparison *whole, const struct btf_comparison *part) {
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, objects[1], "the type of '%s' disagrees with %s",
                btf_type(whole->btf[0], whole->id[0]).name, graph_object_name(graph, objects[0]));
  bool look_alike = show_both(graph, objects, whole, BTF_BY_NAME, "declares");
  if (look_alike || (!part->is_map && btf_is_composite(btf_type(part->btf[0], part->id[0]))))
    show_both(graph, objects, part, BTF_WITH_MEMBERS, "has in it");
  return error_hint(&graph->error, "declare it once, in a header that both include");
}

static bool check_declarations(struct bpf_types *types, graft_object object, uint64_t *budget) {
  graft_graph *graph = types->graph;
  const struct btf *btf = &types->objects[object].btf;
  VECTOR_FOR_EACH (id, &btf->declarations) {
    graft_symbol symbol = global_of(types, btf_type(btf, *id));
    if (symbol == GRAFT_NONE || types->declarations[symbol].object == object)
      continue;
    const struct bpf_declaration *chosen = &types->declarations[symbol];
    const struct block *home = block_of(graph, symbol);
    const char *section = home ? home->input_name : chosen->section;
    const struct btf_comparison whole = {{&types->objects[chosen->object].btf, btf},
                                         {chosen->id, *id},
                                         .is_map = section && !strcmp(section, BPF_MAPS_SECTION),
                                         .budget = *budget};
    struct btf_comparison part = whole;
    enum btf_verdict verdict = btf_compare(&part);
    *budget = part.budget;
    if (verdict == BTF_DIFFER)
      return fail_mismatch(graph, (graft_object[]){chosen->object, object}, &whole, &part);
    if (verdict == BTF_TOO_COMPLEX)
      return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                           "the type of '%s' nests more than 64 deep, or unfolds to more than 64 "
                           "times the size of the BTF, which are graft's limits",
                           graph->symbols.items[symbol].name);
  }
  return true;
}

bool bpf_read_types(struct bpf_types *types, graft_graph *graph) {
  *types = (struct bpf_types){graph, .object_count = graph->objects.count,
                              .symbol_count = graph->symbols.count};
  types->objects = arena_array(graph->arena, types->object_count, sizeof *types->objects, 0);
  if (!types->objects)
    return false;
  uint64_t budget = 0;
  for (graft_object i = 0; i < types->object_count; i++) {
    if (!read_object(types, i))
      return false;
    budget += name_budget(types->objects[i].btf.types.size);
  }
  if (!budget) {
    types->symbol_count = 0;
    return true;
  }
  types->declarations =
      arena_array(graph->arena, types->symbol_count, sizeof *types->declarations, 0);
  if (!types->declarations)
    return false;
  for (graft_object i = 0; i < types->object_count; i++)
    choose_declarations(types, i);
  for (graft_object i = 0; i < types->object_count; i++)
    if (!check_declarations(types, i, &budget))
      return false;
  return true;
}

/* Two origins are equal if they overlap, so that a search can ask for one byte. */
static int compare_origins(const void *left, const void *right) {
  const struct bpf_origin *a = left, *b = right;
  if (a->object != b->object)
    return a->object < b->object ? -1 : 1;
  int order = strncmp(a->section, b->section, LONGEST_COMPARED_NAME);
  return order ? order : (a->offset >= b->offset + b->size) - (b->offset >= a->offset + a->size);
}

bool bpf_index_origins(struct bpf_types *types) {
  graft_graph *graph = types->graph;
  for (graft_block i = 0; i < graph->blocks.count; i++) {
    const struct block *block = &graph->blocks.items[i];
    struct bpf_origin origin = {block->object, block->input_name, block->input_offset, block->size,
                                i};
    if (block->size && block->object < types->object_count &&
        types->objects[block->object].btf.strings.size &&
        !VECTOR_PUSH(graph->arena, &types->origins, origin))
      return false;
  }
  sort_items(types->origins.items, types->origins.count, sizeof(struct bpf_origin),
             compare_origins);
  return true;
}

graft_block bpf_find_block(const struct bpf_types *types, graft_object object, const char *section,
                           uint32_t *offset) {
  const struct bpf_origin key = {object, section, *offset, 1, GRAFT_NONE}, *found = NULL;
  if (types->origins.count)
    found = bsearch(&key, types->origins.items, types->origins.count, sizeof key, compare_origins);
  if (!found)
    return GRAFT_NONE;
  *offset -= found->offset;
  return found->block;
}
