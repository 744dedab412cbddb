/* ELF sections to blocks: one block for each section that is loaded, in the graph section where a
 * native linker would put it. */
#include "format/elf/elf.h"

#include "format/size_budget.h"
#include "graph/builder.h"
#include "graph/describe.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
  DEFAULT_PRIORITY = 65535,
  LAST_PRIORITY = 1 << 30, /* also that of a suffix that is no number */
};

/* As after_prefix, but unrolled for a string literal, whose characters become immediate operands.
 * Reading the literal from memory would cost a cold link a cache miss. */
__attribute__((always_inline)) static inline bool starts_with(const char *name,
                                                              const char *prefix) {
  size_t length = strlen(prefix);
#pragma GCC unroll 16
  for (size_t i = 0; i < length; i++)
    if (name[i] != prefix[i])
      return false;
  return true;
}

/* Whether `name` is `family`, or `family` and a dot and more. */
__attribute__((always_inline)) static inline bool is_in_family(const char *name,
                                                               const char *family) {
  size_t length = strlen(family);
  return starts_with(name, family) && (name[length] == '\0' || name[length] == '.');
}

/* ld puts these with the code because of their names, so they can be run, and not written, whatever
 * their flags say. Assemblers such as NASM give a name they do not know the flags of constants. */
static graft_section code_section_by_name(const char *name) {
  if (is_in_family(name, ".text") || after_prefix(name, ".gnu.linkonce.t.") ||
      !strcmp(name, ".stub"))
    return SECTION_TEXT;
  if (!strcmp(name, ".init"))
    return SECTION_INIT;
  return strcmp(name, ".fini") ? GRAFT_NONE : SECTION_FINI;
}

__attribute__((noinline)) static graft_section rarer_standard_section(const char *name,
                                                                      bool is_zero_fill) {
  if (is_in_family(name, ".gcc_except_table") || is_in_family(name, ".ldata.rel.ro"))
    return SECTION_RODATA;
  if (is_in_family(name, ".ldata") || is_in_family(name, ".lbss"))
    return is_zero_fill ? SECTION_LARGE_BSS : SECTION_DATA;
  if (is_in_family(name, ".init_array") || is_in_family(name, ".ctors"))
    return SECTION_INIT_ARRAY;
  if (is_in_family(name, ".fini_array") || is_in_family(name, ".dtors"))
    return SECTION_FINI_ARRAY;
  return is_in_family(name, ".preinit_array") ? SECTION_PREINIT_ARRAY : GRAFT_NONE;
}

/* The standard section for one of the names that compilers use, or GRAFT_NONE. */
static graft_section standard_section(const char *name, const Elf64_Shdr *header) {
  bool is_zero_fill = header->sh_type == SHT_NOBITS;
  if (UNLIKELY(header->sh_flags & SHF_TLS))
    return is_zero_fill ? SECTION_TBSS : SECTION_TDATA;
  if (header->sh_flags & SHF_EXECINSTR)
    return is_in_family(name, ".text") || is_in_family(name, ".ltext") ? SECTION_TEXT : GRAFT_NONE;
  if (!(header->sh_flags & SHF_WRITE) &&
      (is_in_family(name, ".rodata") || is_in_family(name, ".lrodata")))
    return SECTION_RODATA;
  if (is_in_family(name, ".data.rel.ro"))
    return SECTION_RODATA;
  if (is_in_family(name, ".data"))
    return SECTION_DATA;
  if (is_in_family(name, ".bss"))
    return SECTION_BSS;
  if (starts_with(name, ".eh_frame") && !name[strlen(".eh_frame")])
    return SECTION_EH_FRAME;
  return rarer_standard_section(name, is_zero_fill);
}

__attribute__((noinline)) static graft_section
other_section(struct elf_reader *reader, const char *name, const Elf64_Shdr *header) {
  graft_protection protection = GRAFT_CONSTANTS;
  if (header->sh_flags & SHF_EXECINSTR) {
    protection = GRAFT_CODE;
  } else if (code_section_by_name(name) != GRAFT_NONE) {
    return code_section_by_name(name);
  } else if (header->sh_flags & SHF_WRITE) {
    protection = GRAFT_DATA;
  } else if (after_prefix(name, ".gnu.linkonce.d.") || after_prefix(name, ".gnu.linkonce.b.")) {
    return SECTION_DATA; /* likewise writable by name */
  }
  graft_section section = graph_section(reader->graph, name, protection);
  if (section == GRAFT_NONE)
    error_append(&reader->graph->error, " (met in %s)",
                 graph_object_name(reader->graph, reader->object));
  return section;
}

/* A table named .init_array.N or .fini_array.N has priority N, and .ctors.N or .dtors.N has
 * 65535 - N. At equal priorities the names decide: .ctors and .dtors come first, then GCC's
 * numbers, which have leading zeros, and then clang's. */
__attribute__((noinline)) static bool add_constructor_table(struct elf_reader *reader,
                                                            graft_block index) {
  graft_graph *graph = reader->graph;
  struct block *block = &graph->blocks.items[index];
  const char *name = block->input_name;
  bool is_reversed = is_in_family(name, ".ctors") || is_in_family(name, ".dtors");
  if (block->size % 8 || (block->size && !block->content))
    return elf_malformed(reader, "'%s' is not a table of pointers", name);
  block->flags |= BLOCK_RETAINED;
  block->alignment_log2 = 3;
  if (is_reversed && !VECTOR_PUSH(graph->arena, &reader->reversed_tables, index))
    return false;
  const char *dot = strchr(name + 1, '.');
  if (!dot)
    return true;
  char *end;
  uint32_t number = (uint32_t)min_u64(strtoul(dot + 1, &end, 10), LAST_PRIORITY);
  if (*end)
    number = LAST_PRIORITY;
  uint32_t rank = is_reversed && number <= DEFAULT_PRIORITY ? 3 * (DEFAULT_PRIORITY - number)
                                                            : 3 * number + (dot[1] == '0' ? 1 : 2);
  return VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){index, rank});
}

static bool note_special_block(struct elf_reader *reader, graft_block index) {
  struct block *block = &reader->graph->blocks.items[index];
  switch (block->section) {
  case SECTION_INIT:
  case SECTION_FINI:
    block->flags |= BLOCK_RETAINED;
    block->alignment_log2 = 0; /* padding would be run */
    return true;
  case SECTION_PREINIT_ARRAY:
  case SECTION_INIT_ARRAY:
  case SECTION_FINI_ARRAY:
    return add_constructor_table(reader, index);
  case SECTION_EH_FRAME:
    if (!block->content)
      return true;
    prefetch_start((struct bytes){block->content, block->size});
    /* Only the first one is watched for labels. */
    reader->has_unwind_labels = reader->eh_frames.count > 0;
    reader->first_eh_frame = UNLIKELY(reader->eh_frames.count) ? reader->first_eh_frame : index;
    return VECTOR_PUSH(reader->graph->arena, &reader->eh_frames, index);
  default:
    return true;
  }
}

__attribute__((cold)) static bool refuse_section(struct elf_reader *reader,
                                                 const Elf64_Shdr *header, const char *why) {
  return graph_fail_in(reader->graph, GRAFT_ERROR_UNSUPPORTED, reader->object,
                       "section '%s' (type 0x%x, %" PRIu64 " bytes, alignment %" PRIu64 ") %s",
                       elf_section_label(reader, header), header->sh_type, header->sh_size,
                       header->sh_addralign, why);
}

static bool check_loadable(struct elf_reader *reader, const Elf64_Shdr *header) {
  uint32_t type = header->sh_type;
  if (UNLIKELY(type != SHT_PROGBITS) && type != SHT_NOBITS && type != SHT_NOTE &&
      type != SHT_INIT_ARRAY && type != SHT_FINI_ARRAY && type != SHT_PREINIT_ARRAY &&
      (type == SHT_NULL || type != reader->machine->unwind_section_type))
    return refuse_section(reader, header, "is of a type that graft does not know");
  if ((header->sh_flags & SHF_WRITE) && (header->sh_flags & SHF_EXECINSTR)) {
    refuse_section(reader, header, "is both writable and executable");
    return error_hint(&reader->graph->error, "put its code and its data in separate sections");
  }
  if (header->sh_flags & SHF_COMPRESSED)
    return refuse_section(reader, header, "is loaded, so it cannot be compressed");
  if (header->sh_addralign & (header->sh_addralign - 1))
    return refuse_section(reader, header, "has an alignment that is not a power of two");
  if (header->sh_addralign > (uint64_t)1 << MAX_ALIGNMENT_LOG2)
    return refuse_section(reader, header, "passes graft's alignment limit of 1 GiB");
  if (header->sh_size > (type == SHT_NOBITS ? MAX_IMAGE_BYTES : MAX_CONTENT_BYTES))
    return refuse_section(reader, header,
                          "passes graft's size limit: 2 GiB of content, or 1 TiB of zero fill");
  return true;
}

static bool add_block(struct elf_reader *reader, uint32_t index, const Elf64_Shdr *header,
                      const char *name) {
  graft_graph *graph = reader->graph;
  struct bytes content = {0};
  if (!check_loadable(reader, header) ||
      (header->sh_type != SHT_NOBITS && !elf_section_bytes(reader, header, &content)))
    return false;
  elf_prefetch_pages(reader, content);
  graft_section section = standard_section(name, header);
  if (section == GRAFT_NONE)
    section = other_section(reader, name, header);
  if (section == GRAFT_NONE)
    return false;
  reader->blocks[index] = graph->blocks.count;
  struct block *block = builder_add_blocks(graph, 1);
  if (!block)
    return false;
  graph_prefetch_ahead(graph, block);
  *block = (struct block){
      .content = content.data,
      .input_name = name,
      .size = header->sh_size,
      .section = section,
      .object = reader->object,
      .owner = GRAFT_NONE,
      .input_section = index,
      .alignment_log2 = header->sh_addralign ? (uint8_t)__builtin_ctzll(header->sh_addralign) : 0,
      .flags = header->sh_flags & SHF_GNU_RETAIN ? BLOCK_RETAINED : 0,
  };
  return note_special_block(reader, reader->blocks[index]);
}

static bool read_loaded_section(struct elf_reader *reader, uint32_t index, const Elf64_Shdr *header,
                                const char *name) {
  /* These describe the object to tools, and nothing reads them in memory. Before binutils 2.45,
   * .sframe had no type of its own. */
  if ((header->sh_flags & SHF_EXCLUDE) || header->sh_type == SHT_GNU_SFRAME ||
      (LIKELY(name[0]) && UNLIKELY(name[1] == 's') && is_in_family(name, ".sframe")) ||
      (UNLIKELY(header->sh_type == SHT_NOTE) && starts_with(name, ".note.gnu.")))
    return true;
  bool is_ours = true;
  if (UNLIKELY(starts_with(name, ".gnu.linkonce.")) && !elf_choose_linkonce(reader, name, &is_ours))
    return false;
  if (is_ours)
    return add_block(reader, index, header, name);
  reader->blocks[index] = ELF_DISCARDED;
  return true;
}

/* ld goes by the name here too, so such a section is loaded even without SHF_ALLOC. */
static bool is_loaded_by_name(const char *name) {
  return is_in_family(name, ".text") || is_in_family(name, ".rodata") ||
         is_in_family(name, ".data");
}

static bool read_unloaded_section(struct elf_reader *reader, uint32_t index,
                                  const Elf64_Shdr *header, const char *name) {
  graft_graph *graph = reader->graph;
  uint32_t type = header->sh_type;
  if (type == SHT_RELA || type == SHT_REL || type == SHT_CREL) {
    if (header->sh_info >= reader->section_count)
      return elf_malformed(reader, "'%s' relocates a section that does not exist", name);
    graft_block target = reader->blocks[header->sh_info];
    if (target < ELF_DISCARDED) {
      /* Splitting unwind records copies their edges and adds as many. */
      bool is_unwind = graph->blocks.items[target].section == SECTION_EH_FRAME;
      reader->relocation_bytes += header->sh_size * (is_unwind ? 3 : 1);
    }
    return VECTOR_PUSH(graph->arena, &reader->relocation_sections, index);
  }
  if (type == SHT_GROUP) /* it precedes its members, so discarded ones get no blocks */
    return elf_choose_group(reader, header);
  if (UNLIKELY(header->sh_flags & SHF_EXECINSTR) && !strcmp(name, ".note.GNU-stack") &&
      graph->exec_stack_object == GRAFT_NONE)
    graph->exec_stack_object = reader->object;
  if (type == SHT_NULL || type == SHT_SYMTAB || type == SHT_STRTAB || type == SHT_SYMTAB_SHNDX)
    return true;
  /* Passing over relocations of a new kind would leave code that looks linked and is not. */
  bool is_plain = type == SHT_PROGBITS || type == SHT_NOBITS || type == SHT_NOTE;
  if (!is_plain &&
      (type < SHT_LOOS || (header->sh_flags & (SHF_INFO_LINK | SHF_OS_NONCONFORMING)) ||
       after_prefix(name, ".rel") || after_prefix(name, ".crel")))
    return refuse_section(reader, header,
                          "may hold relocations in a form that graft does not know");
  return true;
}

/* A section with SHF_LINK_ORDER describes another, and goes wherever that one goes. */
__attribute__((noinline)) static bool tie_to_linked_sections(struct elf_reader *reader) {
  for (uint32_t i = 1; i < reader->section_count; i++) {
    Elf64_Shdr header = elf_section(reader, i);
    if (!(header.sh_flags & SHF_LINK_ORDER) || reader->blocks[i] >= ELF_DISCARDED)
      continue;
    if (header.sh_link >= reader->section_count)
      return elf_malformed(reader, "'%s' is linked to a section that does not exist",
                           elf_section_label(reader, &header));
    graft_block owner = reader->blocks[header.sh_link];
    if (owner == ELF_DISCARDED)
      elf_discard_section(reader, i);
    else
      reader->graph->blocks.items[reader->blocks[i]].owner = owner;
  }
  return true;
}

static inline bool count_content(struct elf_reader *reader, const Elf64_Shdr *header,
                                 uint64_t *budget) {
  if (header->sh_type == SHT_NOBITS || LIKELY(spend(budget, header->sh_size)))
    return true;
  return elf_section_bytes(reader, header, &(struct bytes){0}) &&
         elf_malformed(reader, "its sections overlap");
}

bool elf_read_sections(struct elf_reader *reader) {
  graft_graph *graph = reader->graph;
  uint64_t all_flags = 0;
  uint64_t budget = reader->bytes.size;
  /* A block for every section, loaded or not, and an eighth more: enough for unwind records and
   * stubs too, in most objects. */
  if (!VECTOR_RESERVE(graph->arena, &graph->blocks,
                      reader->section_count + reader->section_count / 8 + 8) ||
      !VECTOR_RESERVE(graph->arena, &reader->relocation_sections, reader->section_count / 2))
    return false;
  for (uint32_t i = 1; i < reader->section_count; i++) {
    const Elf64_Shdr *header = elf_section_at(reader, i);
    graph_prefetch_ahead(graph, header);
    if (reader->section_count - i > NAMES_AHEAD / 2)
      __builtin_prefetch(elf_string(reader->section_names, header[NAMES_AHEAD / 2].sh_name));
    if (!count_content(reader, header, &budget))
      return false;
    if (reader->blocks[i] == ELF_DISCARDED)
      continue;
    const char *name = elf_string(reader->section_names, header->sh_name);
    if (!name)
      return elf_malformed(reader, "the name of section %u is out of range", i);
    all_flags |= header->sh_flags;
    bool is_loaded = (header->sh_flags & SHF_ALLOC) ||
                     (header->sh_type == SHT_PROGBITS && is_loaded_by_name(name));
    if (is_loaded ? !read_loaded_section(reader, i, header, name)
                  : !read_unloaded_section(reader, i, header, name))
      return false;
  }
  reader->has_thread_data = all_flags & SHF_TLS;
  if (UNLIKELY(graph->has_linkonce) && !elf_match_linkonce(reader))
    return false;
  return !(all_flags & SHF_LINK_ORDER) || tie_to_linked_sections(reader);
}
