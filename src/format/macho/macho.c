/* Reading a Mach-O object.
 *
 * Three things set it apart from ELF:
 * - Sections have addresses, as if the object were already linked. Symbols and section-relative
 *   relocations give those addresses, and addends sit in the fields.
 * - All functions share one section. If the header says MH_SUBSECTIONS_VIA_SYMBOLS, the assembler
 *   kept a relocation for every reference that crosses a symbol, so the section may be split there.
 *   That stands in for -ffunction-sections, and weak definitions stand in for COMDAT groups.
 * - Three sections describe others and are not copied: __thread_vars, __eh_frame and
 *   __compact_unwind. The reader turns them into what an ELF object would have given. */
#include "format/macho/reader.h"
#include "format/size_budget.h"

static bool has_magic(struct bytes bytes) {
  if (bytes.size < sizeof(uint32_t))
    return false;
  uint32_t magic = load32(bytes.data);
  uint32_t swapped = __builtin_bswap32(magic);
  return magic == MH_MAGIC_64 || magic == MH_MAGIC || swapped == MH_MAGIC_64 || swapped == MH_MAGIC;
}

static const struct macho_machine *find_machine(uint32_t cpu_type) {
  const struct macho_machine *const *machine = macho_machines;
  while (*machine && (*machine)->cpu_type != cpu_type)
    machine++;
  return *machine;
}

const struct macho_machine *macho_preferred_machine(void) {
  for (const struct macho_machine *const *machine = macho_machines; *machine; machine++)
    if ((*machine)->arch == host_arch)
      return *machine;
  return macho_machines[0];
}

static const struct arch *processor_of(struct bytes bytes) {
  struct mach_header header;
  const struct macho_machine *machine =
      bytes_read(bytes, 0, &header, sizeof header) ? find_machine(header.cputype) : NULL;
  return machine ? machine->arch : NULL;
}

static const char *processor_name(uint32_t cpu_type) {
  for (const struct processor_name *known = processor_names; cpu_type && known->name; known++)
    if (known->macho_cpu_type == cpu_type)
      return known->name;
  return "another processor";
}

static bool suggest_target(graft_graph *graph, const struct macho_machine *machine) {
  return error_hint(&graph->error, "compile it with -target %s-apple-macos", machine->name);
}

static bool refuse_processor(struct macho_reader *reader, const char *processor) {
  (void)MACHO_FAIL(reader, UNSUPPORTED, "is Mach-O for %s, not ", processor);
  for (const struct macho_machine *const *machine = macho_machines; *machine; machine++)
    error_append(&reader->graph->error, "%s%s", (*machine)->arch->name, machine[1] ? " or " : "");
  return suggest_target(reader->graph, macho_preferred_machine());
}

static bool refuse_file_type(struct macho_reader *reader, uint32_t type) {
  const char *what = type == MH_EXECUTE ? "executable"
                     : type == MH_DYLIB ? "dynamic library"
                                        : "image";
  (void)MACHO_FAIL(reader, UNSUPPORTED, "is a Mach-O %s (file type %u), not a relocatable object",
                   what, type);
  return error_hint(&reader->graph->error, "link the objects or the static archive instead");
}

static bool read_header(struct macho_reader *reader, struct mach_header *header) {
  if (load32(reader->bytes.data) != MH_MAGIC_64)
    return refuse_processor(reader, "a 32-bit or big-endian processor");
  if (!bytes_read(reader->bytes, 0, header, sizeof *header))
    return MACHO_FAIL(reader, MALFORMED, "the Mach-O header is truncated");
  const struct macho_machine *machine = reader->machine = find_machine(header->cputype);
  if (!machine)
    return refuse_processor(reader, processor_name(header->cputype));
  if (machine->refused_subtype.refusal &&
      machine->refused_subtype.number == (header->cpusubtype & CPU_SUBTYPE_BITS)) {
    (void)MACHO_FAIL(reader, UNSUPPORTED, "%s", machine->refused_subtype.refusal);
    return suggest_target(reader->graph, machine);
  }
  if (header->filetype != MH_OBJECT)
    return refuse_file_type(reader, header->filetype);
  reader->has_subsections = header->flags & MH_SUBSECTIONS_VIA_SYMBOLS;
  return arch_select(reader->graph, machine->arch, reader->object);
}

static bool read_segment(struct macho_reader *reader, struct bytes command) {
  struct segment_command segment;
  struct section_header header;
  if (reader->sections)
    return MACHO_FAIL(reader, UNSUPPORTED, "has more than one LC_SEGMENT_64");
  if (!bytes_read(command, 0, &segment, sizeof segment) ||
      !range_fits(sizeof segment, segment.nsects * sizeof header, command.size))
    return MACHO_FAIL(reader, MALFORMED, "LC_SEGMENT_64 is too short for its sections");
  if (segment.nsects > MACHO_MAX_SECTIONS)
    return MACHO_FAIL(reader, MALFORMED, "has %u sections, and Mach-O allows %d", segment.nsects,
                      MACHO_MAX_SECTIONS);
  reader->sections = arena_alloc(reader->graph->arena, segment.nsects * sizeof *reader->sections);
  if (!reader->sections)
    return false;
  uint64_t budget = reader->bytes.size;
  for (uint32_t i = 0; i < segment.nsects; i++) {
    memcpy(&header, command.data + sizeof segment + i * sizeof header, sizeof header);
    if (!macho_read_section(reader, &header))
      return false;
    uint64_t content = reader->sections[i].content ? header.size : 0;
    if (!spend(&budget, content + header.nreloc * sizeof(struct relocation_info)))
      return MACHO_FAIL(reader, MALFORMED, "its sections overlap");
  }
  return true;
}

static bool read_symtab(struct macho_reader *reader, struct bytes command) {
  struct symtab_command symtab;
  struct bytes nlists;
  if (reader->nlists)
    return MACHO_FAIL(reader, MALFORMED, "has more than one LC_SYMTAB");
  if (!bytes_read(command, 0, &symtab, sizeof symtab) ||
      !bytes_slice(reader->bytes, symtab.symoff, symtab.nsyms * sizeof(struct nlist), &nlists) ||
      !bytes_slice(reader->bytes, symtab.stroff, symtab.strsize, &reader->strings))
    return MACHO_FAIL(reader, MALFORMED, "the symbol table lies outside the file");
  reader->nlists = nlists.data;
  reader->nlist_count = symtab.nsyms;
  while (reader->strings.size && reader->strings.data[reader->strings.size - 1])
    reader->strings.size--;
  struct named_records records = {nlists.data, symtab.nsyms, sizeof(struct nlist), reader->strings};
  return names_fit_size_budget(records, reader->bytes.size) ||
         MACHO_FAIL(reader, MALFORMED, NAMES_OVER_BUDGET);
}

static bool read_data_in_code(struct macho_reader *reader, struct bytes command) {
  struct linkedit_data_command table;
  return (bytes_read(command, 0, &table, sizeof table) &&
          bytes_slice(reader->bytes, table.dataoff, table.datasize, &reader->data_in_code)) ||
         MACHO_FAIL(reader, MALFORMED, "LC_DATA_IN_CODE lies outside the file");
}

static bool read_command(struct macho_reader *reader, uint32_t type, struct bytes command) {
  switch (type) {
  case LC_SEGMENT_64:
    return read_segment(reader, command);
  case LC_SYMTAB:
    return read_symtab(reader, command);
  case LC_DATA_IN_CODE:
    return !reader->machine->marks_data_in_code || read_data_in_code(reader, command);
  case LC_LINKER_OPTION: /* names libraries of macOS; what they would define stays undefined */
  case LC_DYSYMTAB:
  case LC_UUID:
  case LC_VERSION_MIN_MACOSX:
  case LC_VERSION_MIN_IPHONEOS:
  case LC_VERSION_MIN_TVOS:
  case LC_VERSION_MIN_WATCHOS:
  case LC_BUILD_VERSION:
  case LC_SOURCE_VERSION:
  case LC_TARGET_TRIPLE:
  case LC_FUNCTION_STARTS:
  case LC_LINKER_OPTIMIZATION_HINT:
  case LC_NOTE:
  case LC_ATOM_INFO:
    return true;
  default:
    return MACHO_FAIL(reader, UNSUPPORTED, "load command 0x%x is not supported", type);
  }
}

static bool read_commands(struct macho_reader *reader, const struct mach_header *header) {
  struct bytes commands;
  if (!bytes_slice(reader->bytes, sizeof *header, header->sizeofcmds, &commands))
    return MACHO_FAIL(reader, MALFORMED, "the load commands lie outside the file");
  size_t offset = 0;
  for (uint32_t i = 0; i < header->ncmds; i++) {
    struct load_command head;
    struct bytes command;
    if (!bytes_read(commands, offset, &head, sizeof head) || head.cmdsize < sizeof head ||
        !bytes_slice(commands, offset, head.cmdsize, &command))
      return MACHO_FAIL(reader, MALFORMED, "load command %u has a bad size", i);
    if (!read_command(reader, head.cmd, command))
      return false;
    offset += head.cmdsize;
  }
  return true;
}

/* Grows the graph's arrays once, for all that the object is likely to add. */
static bool reserve_room(struct macho_reader *reader) {
  graft_graph *graph = reader->graph;
  size_t edges = 0;
  for (uint32_t i = 0; i < reader->section_count; i++)
    if (reader->sections[i].role == MACHO_LINKED)
      edges += reader->sections[i].relocation_count;
  enum {
    TYPICAL_RECORD_BYTES = 32,
    EDGES_PER_RECORD = 3,
  };
  const struct macho_section *unwind = reader->eh_frame ? reader->eh_frame : reader->compact_unwind;
  size_t records = unwind ? unwind->size / TYPICAL_RECORD_BYTES : 0;
  size_t pieces = (size_t)reader->nlist_count + reader->section_count;
  return graph_reserve_symbols(graph, pieces + records) &&
         VECTOR_RESERVE(graph->arena, &graph->blocks, pieces + records) &&
         VECTOR_RESERVE(graph->arena, &graph->edges, edges + records * EDGES_PER_RECORD);
}

static bool read_all_relocations(struct macho_reader *reader) {
  for (uint32_t i = 0; i < reader->section_count; i++) {
    struct macho_section *section = &reader->sections[i];
    if (section->role == MACHO_LINKED && !macho_read_relocations(reader, section))
      return false;
  }
  return true;
}

static bool read_object(graft_graph *graph, graft_object object) {
  struct macho_reader reader = {
      .graph = graph,
      .object = object,
      .bytes = graph->objects.items[object].bytes,
      .abi = graph->objects.items[object].has_host_abi ? ABI_HOST : ABI_DARWIN,
  };
  struct mach_header header = {0};
  graph->objects.items[object].format = FORMAT_MACHO;
  graph->objects.items[object].abi = reader.abi == ABI_HOST ? ABI_APPLE_CALLS : reader.abi;
  if (reader.abi != ABI_HOST)
    graph->foreign_abis |= 1U << reader.abi;
  if (!read_header(&reader, &header) || !read_commands(&reader, &header) ||
      !reserve_room(&reader) || !macho_read_symbols(&reader))
    return false;
  if (graph->reads_only_symbols)
    return true;
  return read_all_relocations(&reader) && (!reader.eh_frame || macho_read_eh_frame(&reader)) &&
         (!reader.compact_unwind || macho_read_compact_unwind(&reader)) &&
         macho_join_functions(&reader) &&
         (!reader.data_in_code.size || macho_mark_data_in_code(&reader));
}

const struct object_format format_macho = {
    .has_magic = has_magic,
    .read = read_object,
    .processor_of = processor_of,
    .global_name = macho_global_name,
    .is_universal = macho_is_universal,
    .select_slice = macho_select_slice,
    .abi_hints[ABI_APPLE_CALLS] =
        "Apple's compilers call such a function differently, so an ELF object cannot supply it",
    .abi_hints[ABI_DARWIN] =
        "Mach-O for macOS gets only the part of libc that graft translates; if it was "
        "compiled against this system's headers, link it with --abi=host "
        "(GRAFT_INPUT_HOST_ABI)",
};
