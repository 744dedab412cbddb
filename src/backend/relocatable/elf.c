/* Writing the linked graph as an ELF file.
 *
 * Relocations take the forms that clang writes, since libbpf accepts few others: a global by its
 * symbol, and a local by its section and an addend. A map, a jump table and whatever data points at
 * are named by their own symbols, because libbpf ignores the addend there. */
#include "backend/relocatable/output.h"
#include "format/elf/writer.h"
#include "graph/describe.h"

struct output_section {
  uint32_t index;  /* in the file; zero if it is left out */
  uint32_t symbol; /* its STT_SECTION symbol */
  bool is_used;
  VECTOR(Elf64_Rel) relocations;
};

struct file_writer {
  struct output *output;
  graft_graph *graph;
  struct elf_writer elf;
  struct output_section *sections; /* by graph section */
  uint32_t *symbols;               /* by graph symbol: its index in the file, or zero */
};

static graft_section section_of(const graft_graph *graph, const struct symbol *symbol) {
  return graph->blocks.items[symbol->place].section;
}

static uint64_t value_of(const graft_graph *graph, const struct symbol *symbol) {
  return offset_in_section(graph, symbol->place) + symbol->value;
}

/* Local labels in code would only lengthen the table. */
static bool is_listed(const struct file_writer *writer, graft_symbol index) {
  const graft_graph *graph = writer->graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  if (!symbol->name)
    return false;
  if (symbol->kind == GRAFT_SYMBOL_ABSOLUTE)
    return symbol->flags & GRAFT_SYMBOL_GLOBAL;
  if (!is_live_definition(graph, symbol))
    return is_output_extern(writer->output, index);
  return (symbol->flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION)) ||
         !is_code(graph, &graph->blocks.items[symbol->place]);
}

/* Sections have their numbers before they are written, since their content holds addends. */
static void number_sections(struct file_writer *writer) {
  const graft_graph *graph = writer->graph;
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (is_live_definition(graph, symbol) &&
        (writer->output->is_referenced[i] || is_listed(writer, i)))
      writer->sections[section_of(graph, symbol)].is_used = true;
  }
  uint32_t count = 0;
  for (graft_section i = 0; i < graph->sections.count; i++) {
    struct output_section *section = &writer->sections[i];
    if (!section->is_used && !graph->sections.items[i].size)
      continue;
    section->index = ++count;
    Elf64_Sym symbol = {.st_info = ELF64_ST_INFO(STB_LOCAL, STT_SECTION), .st_shndx = count};
    section->symbol = elf_writer_add_symbol(&writer->elf, NULL, symbol);
  }
}

static bool is_global(const graft_graph *graph, const struct symbol *symbol) {
  return (symbol->flags & GRAFT_SYMBOL_GLOBAL) || is_map(graph, symbol);
}

static Elf64_Sym convert_symbol(const struct file_writer *writer, const struct symbol *symbol) {
  const graft_graph *graph = writer->graph;
  bool is_hidden = (symbol->flags & GRAFT_SYMBOL_HIDDEN) && !is_map(graph, symbol);
  Elf64_Sym result = {.st_other = is_hidden ? STV_HIDDEN : STV_DEFAULT};
  unsigned binding = STB_LOCAL, type = STT_NOTYPE;
  if (is_global(graph, symbol))
    binding = symbol->flags & GRAFT_SYMBOL_WEAK ? STB_WEAK : STB_GLOBAL;
  if (symbol->kind == GRAFT_SYMBOL_ABSOLUTE) {
    result.st_shndx = SHN_ABS;
    result.st_value = symbol->value;
  } else if (symbol->kind == GRAFT_SYMBOL_DEFINED) {
    result.st_shndx = writer->sections[section_of(graph, symbol)].index;
    result.st_value = value_of(graph, symbol);
    result.st_size = symbol->size;
    if (!is_code(graph, &graph->blocks.items[symbol->place]))
      type = STT_OBJECT;
    else if (symbol->flags & GRAFT_SYMBOL_FUNCTION)
      type = STT_FUNC;
  }
  result.st_info = ELF64_ST_INFO(binding, type);
  return result;
}

static void write_symbols(struct file_writer *writer, bool wants_globals) {
  for (graft_symbol i = 0; i < writer->graph->symbols.count; i++) {
    const struct symbol *symbol = &writer->graph->symbols.items[i];
    if (is_global(writer->graph, symbol) == wants_globals && is_listed(writer, i))
      writer->symbols[i] =
          elf_writer_add_symbol(&writer->elf, symbol->name, convert_symbol(writer, symbol));
  }
}

/* Returns the file's symbol for an edge's target, and makes *addend relative to it. */
static uint32_t choose_symbol(const struct file_writer *writer, const struct edge *edge,
                              bool is_in_code, int64_t *addend) {
  const graft_graph *graph = writer->graph;
  const struct symbol *target = &graph->symbols.items[edge->target];
  *addend = edge->addend;
  if ((target->flags & GRAFT_SYMBOL_GLOBAL) ||
      section_of(graph, target) == writer->output->tables_section)
    return writer->symbols[edge->target];
  const char *section = graph->blocks.items[target->place].input_name;
  uint64_t offset = target->value + (uint64_t)edge->addend;
  if (!is_in_code || !strcmp(section, BPF_MAPS_SECTION) || !strcmp(section, "maps")) {
    const struct symbol *named = symbol_at(writer->output, target->place, offset);
    if (named && writer->symbols[named - graph->symbols.items]) {
      *addend = (int64_t)(offset - named->value);
      return writer->symbols[named - graph->symbols.items];
    }
  }
  *addend = (int64_t)(offset_in_section(graph, target->place) + offset);
  return writer->sections[section_of(graph, target)].symbol;
}

static bool refuse_edge(graft_graph *graph, struct edge_ref ref, const char *why) {
  const struct edge *edge = edge_at(graph, ref);
  return graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, ref.block, edge->offset, "%s to '%s' %s",
                       edge_label(graph, ref), graph_symbol_label(graph, edge->target), why);
}

/* Puts the addend in the field, and returns the relocation's type, or zero if there is none. */
static uint32_t store_addend(const struct edge *edge, uint8_t *field, int64_t addend) {
  switch (edge->kind) {
  case GRAFT_EDGE_POINTER64:
    store64(field, addend);
    return R_BPF_64_ABS64;
  case GRAFT_EDGE_POINTER32:
    store32(field, addend);
    return R_BPF_64_ABS32;
  case GRAFT_BPF_LOAD64:
    store32(field + IMM_FIELD, addend);
    store32(field + INSTRUCTION_BYTES + IMM_FIELD, (uint64_t)addend >> 32);
    return R_BPF_64_64;
  case GRAFT_BPF_BRANCH32:
    store32(field + IMM_FIELD, addend / INSTRUCTION_BYTES - 1);
    return *field == OP_CALL ? R_BPF_64_32 : 0;
  default:
    return 0;
  }
}

/* The pipeline has fixed the field up, which is final for a constant, and for a jump or a local
 * call within one section. */
static bool write_edge(struct file_writer *writer, struct edge_ref ref) {
  graft_graph *graph = writer->graph;
  const struct block *block = &graph->blocks.items[ref.block];
  const struct edge *edge = edge_at(graph, ref);
  const struct symbol *target = &graph->symbols.items[edge->target];
  uint8_t *field = link_working_memory(writer->output->link, block) + edge->offset;
  bool is_branch = edge->kind == GRAFT_BPF_BRANCH32 || edge->kind == GRAFT_BPF_BRANCH16;
  bool is_defined = target->kind == GRAFT_SYMBOL_DEFINED;
  if (edge->kind == GRAFT_EDGE_KEEP_ALIVE || (target->kind == GRAFT_SYMBOL_ABSOLUTE && !is_branch))
    return true;
  if (!is_defined && !writer->symbols[edge->target])
    return refuse_edge(graph, ref, "has a target that an object cannot name");
  if (is_branch && is_defined &&
      (!is_code(graph, &graph->blocks.items[target->place]) ||
       target->value + (uint64_t)edge->addend >= graph->blocks.items[target->place].size))
    return refuse_edge(graph, ref, "leads out of that symbol's code");
  if (block->section == writer->output->tables_section) {
    store64(field, value_of(graph, target) + (uint64_t)edge->addend);
    return true;
  }
  if (is_branch && is_defined && section_of(graph, target) == block->section &&
      !(*field == OP_CALL && (target->flags & GRAFT_SYMBOL_GLOBAL)))
    return true;

  int64_t addend = 0;
  uint32_t symbol = choose_symbol(writer, edge, is_code(graph, block), &addend);
  uint32_t type = store_addend(edge, field, addend);
  if (!type)
    return refuse_edge(graph, ref,
                       is_branch ? "leaves its section, and libbpf relocates only calls"
                                 : "has no relocation that libbpf takes");
  Elf64_Rel relocation = {offset_in_section(graph, ref.block) + edge->offset,
                          ELF64_R_INFO(symbol, type)};
  return VECTOR_PUSH(graph->arena, &writer->sections[block->section].relocations, relocation);
}

static bool write_edges(struct file_writer *writer) {
  const graft_graph *graph = writer->graph;
  for (graft_block index = 0; index < graph->blocks.count; index++) {
    const struct block *block = &graph->blocks.items[index];
    for (uint32_t i = 0; i < block->edge_count && !(block->flags & BLOCK_DEAD); i++)
      if (!write_edge(writer, (struct edge_ref){index, i}))
        return false;
  }
  return true;
}

static bool write_section(struct file_writer *writer, graft_section index) {
  static const uint8_t flags[PROTECTION_COUNT] = {
      [GRAFT_CODE] = SHF_ALLOC | SHF_EXECINSTR,
      [GRAFT_CONSTANTS] = SHF_ALLOC,
      [GRAFT_DATA] = SHF_ALLOC | SHF_WRITE,
  };
  const struct section *section = &writer->graph->sections.items[index];
  const struct segment *segment = &writer->output->link->layout.segments[section->protection];
  bool is_zero_fill = !section->content_size && section->protection == GRAFT_DATA;
  const uint8_t *content = section->content_size ? segment->memory + section->address : NULL;
  if (!is_zero_fill && section->content_size < section->size) { /* it ends with zero fill */
    uint8_t *padded = arena_array(writer->graph->arena, section->size, 1, 0);
    if (!padded)
      return false;
    content = content ? memcpy(padded, content, section->content_size) : padded;
  }
  Elf64_Shdr header = {
      .sh_type = is_zero_fill ? SHT_NOBITS : SHT_PROGBITS,
      .sh_flags = index == writer->output->tables_section ? 0 : flags[section->protection],
      .sh_size = section->size,
      .sh_addralign = (uint64_t)1 << section->alignment_log2,
  };
  return elf_writer_add_section(&writer->elf, section->name, header, content);
}

static bool write_relocations(struct file_writer *writer, graft_section index) {
  const struct output_section *section = &writer->sections[index];
  if (!section->relocations.count)
    return true;
  const char *name =
      arena_format(writer->graph->arena, ".rel%s", writer->graph->sections.items[index].name);
  Elf64_Shdr header = {
      .sh_type = SHT_REL,
      .sh_flags = SHF_INFO_LINK,
      .sh_size = section->relocations.count * sizeof(Elf64_Rel),
      .sh_info = section->index,
      .sh_addralign = 8,
      .sh_entsize = sizeof(Elf64_Rel),
  };
  return name && elf_writer_add_section(&writer->elf, name, header, section->relocations.items);
}

static void write_unloaded(struct file_writer *writer, const char *name, struct bytes content) {
  Elf64_Shdr header = {.sh_type = SHT_PROGBITS, .sh_size = content.size, .sh_addralign = 4};
  if (content.size)
    elf_writer_add_section(&writer->elf, name, header, content.data);
}

bool write_elf(struct output *output, struct bytes *file) {
  graft_graph *graph = output->graph;
  struct file_writer writer = {
      .output = output,
      .graph = graph,
      .sections = arena_array(graph->arena, graph->sections.count, sizeof *writer.sections, 0),
      .symbols = arena_array(graph->arena, graph->symbols.count, sizeof *writer.symbols, 0),
  };
  struct bytes btf = {0}, ext = {0};
  if (graph->error || !write_btf(output, &btf, &ext))
    return false;
  elf_writer_start(&writer.elf, graph);
  number_sections(&writer);
  write_symbols(&writer, false);
  write_symbols(&writer, true);
  if (graph->error || !write_edges(&writer))
    return false;
  for (graft_section i = 0; i < graph->sections.count; i++)
    if (writer.sections[i].index && !write_section(&writer, i))
      return false;
  for (graft_section i = 0; i < graph->sections.count; i++)
    if (!write_relocations(&writer, i))
      return false;
  write_unloaded(&writer, ".BTF", btf);
  write_unloaded(&writer, ".BTF.ext", ext);
  return elf_writer_finish(&writer.elf, ET_REL, EM_BPF, file);
}
