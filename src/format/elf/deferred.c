/* The parts of reading an ELF object that a large link does on many threads: finding its globals'
 * names before the object's turn, and converting its relocations after all objects have had theirs.
 */
#include "format/elf/elf.h"

#include "base/parallel.h"
#include "format/format.h"

/* ---- Names ---- */

static bool is_strong_reference(Elf64_Sym symbol) {
  return symbol.st_shndx == SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL;
}

static struct name name_at(const struct elf_reader *reader, const struct found_name *names,
                           uint32_t index) {
  uint32_t offset = elf_symbol(reader, reader->first_global + index).st_name;
  return found_name_of(names[index], elf_string(reader->symbol_names, offset));
}

const struct found_name *elf_find_names(struct bytes bytes, const struct name_table *table,
                                        struct shared_buffer *buffer, uint32_t *count) {
  struct elf_reader reader = {.bytes = bytes};
  if (!elf_find_tables(&reader) || !reader.symbol_count ||
      memchr(reader.symbol_names.data, '@', reader.symbol_names.size) || !elf_check_names(&reader))
    return NULL;
  uint32_t globals = *count = reader.symbol_count - reader.first_global;
  struct found_name *names = shared_buffer_take(buffer, globals * sizeof *names);
  if (!names)
    return NULL;
  for (uint32_t i = 0; i < globals; i++) {
    Elf64_Sym symbol = elf_symbol(&reader, reader.first_global + i);
    const char *text = elf_string(reader.symbol_names, symbol.st_name);
    if (!text)
      return NULL;
    struct name name = name_of_inline(text);
    if (name.length > LONGEST_FOUND_NAME)
      return NULL;
    names[i] = (struct found_name){GRAFT_NONE, name.hash, name.length, is_strong_reference(symbol)};
    names_prefetch(table, name);
  }
  for (uint32_t i = 0; i < globals; i++)
    __builtin_prefetch(names_guess(table, name_at(&reader, names, i)));
  for (uint32_t i = 0; i < globals; i++)
    names_prefetch_text(table, name_at(&reader, names, i));
  for (uint32_t i = 0; i < globals; i++)
    names[i].entry = names_slot(table, name_at(&reader, names, i))->entry - 1;
  /* Maps the section headers' pages, which the calling thread would otherwise have to. */
  touch_bytes((struct bytes){reader.section_headers, reader.section_count * sizeof(Elf64_Shdr)},
              PAGE_BYTES);
  return names;
}

/* ---- Relocations ---- */

/* Converts what the fast path can, and leaves the rest of each section pending. */
static void convert_plain(void *context, struct portion portion) {
  graft_graph *graph = context;
  const struct elf_machine *machine = elf_machine_of(graph->arch);
  for (uint32_t i = portion.first; i < portion.end; i++) {
    struct deferred_edges *deferred = &graph->deferred_edges.items[i];
    const struct block *block = &graph->blocks.items[deferred->block];
    const struct object *object = &graph->objects.items[block->object];
    struct elf_rela_batch batch = {
        deferred->records, block_edges(graph, block), block->edge_count, block->size,
        object->symbols,   object->symbol_count,      PREFETCH_DISTANCE};
    deferred->done = (uint32_t)machine->convert_plain_rela(&batch);
    if (deferred->done == block->edge_count)
      deferred->records = NULL;
  }
}

static void reopen(struct elf_reader *reader, graft_graph *graph, graft_object index) {
  const struct object *object = &graph->objects.items[index];
  *reader = (struct elf_reader){graph,
                                index,
                                elf_machine_of(graph->arch),
                                object->bytes,
                                .blocks = object->section_blocks,
                                .symbols = object->symbols,
                                .first_eh_frame = GRAFT_NONE};
  elf_find_tables(reader);
}

bool format_read_deferred_edges(graft_graph *graph) {
  enum {
    PORTIONS = 256
  };
  uint32_t count = graph->deferred_edges.count;
  graph->defers_edges = false;
  if (GRAFT_FAST_PATHS)
    parallel_for(graph->workers, count, count / PORTIONS + 1, convert_plain, graph);
  struct elf_reader reader = {.object = GRAFT_NONE};
  VECTOR_FOR_EACH (deferred, &graph->deferred_edges) {
    if (!deferred->records)
      continue;
    graft_object object = graph->blocks.items[deferred->block].object;
    if (object != reader.object)
      reopen(&reader, graph, object);
    if (!elf_convert_rela(&reader, deferred->block, deferred->records, deferred->done))
      return false;
  }
  return true;
}
