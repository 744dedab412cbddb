/* What each Mach-O section is, and where it goes. */
#include "format/macho/reader.h"

/* Only the name says whether a section is writable: objects carry no protections. */
static graft_protection protection_of(const char *name) {
  bool is_constant = after_prefix(name, "__TEXT,") || after_prefix(name, "__DATA_CONST,") ||
                     strcmp(name, "__DATA,__const") == 0;
  return is_constant ? GRAFT_CONSTANTS : GRAFT_DATA;
}

/* A section keeps its own name unless it is one of these, so that section$start finds it. */
static graft_section standard_section(const char *name) {
  static const struct {
    const char *name;
    enum standard_section section;
  } standard[] = {
      {"__TEXT,__text", SECTION_TEXT},
      {"__DATA,__data", SECTION_DATA},
      {"__DATA,__bss", SECTION_BSS},
      {"__DATA,__common", SECTION_BSS},
      {"__DATA,__mod_init_func", SECTION_INIT_ARRAY},
      {"__DATA,__mod_term_func", SECTION_FINI_ARRAY},
  };
  for (size_t i = 0; i < COUNT_OF(standard); i++)
    if (strcmp(name, standard[i].name) == 0)
      return standard[i].section;
  return GRAFT_NONE;
}

graft_section macho_output_section(graft_graph *graph, const char *name) {
  graft_section standard = standard_section(name);
  return standard != GRAFT_NONE ? standard : graph_section(graph, name, protection_of(name));
}

static graft_section regular_output(graft_graph *graph, const char *name, uint32_t flags) {
  if (!(flags & (S_ATTR_PURE_INSTRUCTIONS | S_ATTR_SOME_INSTRUCTIONS)) ||
      (!(flags & S_ATTR_PURE_INSTRUCTIONS) && protection_of(name) == GRAFT_DATA))
    return macho_output_section(graph, name);
  return strcmp(name, "__TEXT,__text") == 0 ? SECTION_TEXT : graph_section(graph, name, GRAFT_CODE);
}

static bool place_function_table(struct macho_reader *reader, struct macho_section *section,
                                 graft_section output) {
  if (section->size % sizeof(uint64_t) || !section->content)
    return MACHO_FAIL(reader, MALFORMED, "%s is not a whole number of pointers", section->name);
  section->output = output;
  section->splits = false;
  section->block_flags = BLOCK_RETAINED;
  section->alignment_log2 = 3; /* any more could leave holes in the table */
  return true;
}

/* With -static, clang lists constructors and destructors in sections that only a name marks. */
static uint32_t type_of(const struct macho_section *section, uint32_t flags) {
  if (strcmp(section->name, "__TEXT,__constructor") == 0)
    return S_MOD_INIT_FUNC_POINTERS;
  if (strcmp(section->name, "__TEXT,__destructor") == 0)
    return S_MOD_TERM_FUNC_POINTERS;
  return flags & SECTION_TYPE_BITS;
}

static bool place_section(struct macho_reader *reader, struct macho_section *section,
                          uint32_t flags) {
  section->role = MACHO_LINKED;
  section->splits = reader->has_subsections;
  /* Live support should live only with what it refers to; keeping all of it is safe. */
  section->block_flags = flags & (S_ATTR_NO_DEAD_STRIP | S_ATTR_LIVE_SUPPORT) ? BLOCK_RETAINED : 0;
  switch (type_of(section, flags)) {
  case S_MOD_INIT_FUNC_POINTERS:
    return place_function_table(reader, section, SECTION_INIT_ARRAY);
  case S_MOD_TERM_FUNC_POINTERS:
    return place_function_table(reader, section, SECTION_FINI_ARRAY);
  case S_THREAD_LOCAL_REGULAR:
  case S_THREAD_LOCAL_ZEROFILL:
    section->output = section->content ? SECTION_TDATA : SECTION_TBSS;
    section->symbol_flags = GRAFT_SYMBOL_THREAD_LOCAL;
    return true;
  case S_CSTRING_LITERALS:
  case S_4BYTE_LITERALS:
  case S_8BYTE_LITERALS:
  case S_16BYTE_LITERALS:
  case S_LITERAL_POINTERS:
    /* References to literals name no symbol, so only the whole section is safe to move. */
    section->splits = false;
    break;
  case S_REGULAR:
  case S_COALESCED:
  case S_ZEROFILL:
  case S_GB_ZEROFILL:
    break;
  default:
    return MACHO_FAIL(reader, UNSUPPORTED, "section %s has type 0x%x, which is not supported",
                      section->name, flags & SECTION_TYPE_BITS);
  }
  section->output = regular_output(reader->graph, section->name, flags);
  if (section->output == GRAFT_NONE)
    return false;
  if (reader->graph->sections.items[section->output].protection == GRAFT_CODE)
    section->symbol_flags = GRAFT_SYMBOL_FUNCTION;
  return true;
}

static bool take_role(struct macho_reader *reader, struct macho_section *section,
                      enum macho_role role, struct macho_section **only) {
  if (*only)
    return MACHO_FAIL(reader, MALFORMED, "has more than one %s", section->name);
  if (!section->content)
    return MACHO_FAIL(reader, MALFORMED, "%s has no content", section->name);
  section->role = role;
  *only = section;
  return true;
}

/* dyld hands these to a language's runtime, and without it they would silently do nothing. */
static const char *runtime_needed_by(const struct section_header *header) {
  if (after_prefix(header->sectname, "__objc_") && !after_prefix(header->sectname, "__objc_image"))
    return "Objective-C";
  return after_prefix(header->sectname, "__swift") ? "Swift" : NULL;
}

static bool classify(struct macho_reader *reader, struct macho_section *section,
                     const struct section_header *header) {
  if (strcmp(section->name, "__LD,__compact_unwind") == 0)
    return take_role(reader, section, MACHO_COMPACT_UNWIND, &reader->compact_unwind);
  if (strcmp(section->name, "__TEXT,__eh_frame") == 0)
    return take_role(reader, section, MACHO_EH_FRAME, &reader->eh_frame);
  if ((header->flags & SECTION_TYPE_BITS) == S_THREAD_LOCAL_VARIABLES)
    return take_role(reader, section, MACHO_THREAD_VARS, &reader->thread_vars);
  if (header->flags & S_ATTR_DEBUG || after_prefix(section->name, "__LLVM,") ||
      strcmp(section->name, "__DATA,__llvm_addrsig") == 0)
    return true;
  const char *runtime = runtime_needed_by(header);
  if (runtime)
    return MACHO_FAIL(reader, UNSUPPORTED, "section %s needs the %s runtime of macOS",
                      section->name, runtime);
  return place_section(reader, section, header->flags);
}

static const char *full_name(struct arena *arena, const struct section_header *header) {
  char *name = arena_alloc(arena, 2 * MACHO_NAME_BYTES + sizeof ",");
  if (!name)
    return NULL;
  size_t comma = bounded_length(header->segname, MACHO_NAME_BYTES);
  memcpy(name, header->segname, MACHO_NAME_BYTES);
  name[comma] = ',';
  memcpy(name + comma + 1, header->sectname, MACHO_NAME_BYTES);
  name[comma + 1 + MACHO_NAME_BYTES] = '\0';
  return name;
}

static bool find_content(struct macho_reader *reader, struct macho_section *section,
                         const struct section_header *header) {
  uint32_t type = header->flags & SECTION_TYPE_BITS;
  bool is_zero_fill =
      type == S_ZEROFILL || type == S_GB_ZEROFILL || type == S_THREAD_LOCAL_ZEROFILL;
  struct bytes content = {0};
  struct bytes relocations = {0};
  if (!is_zero_fill && !bytes_slice(reader->bytes, header->offset, header->size, &content))
    return MACHO_FAIL(reader, MALFORMED, "section %s lies outside the file", section->name);
  if (header->size > (is_zero_fill ? MAX_IMAGE_BYTES - 1 : MAX_CONTENT_BYTES))
    return MACHO_FAIL(reader, UNSUPPORTED, "section %s is too large", section->name);
  if (header->nreloc && is_zero_fill)
    return MACHO_FAIL(reader, MALFORMED, "zero-fill section %s has relocations", section->name);
  if (header->nreloc && !bytes_slice(reader->bytes, header->reloff,
                                     header->nreloc * sizeof(struct relocation_info), &relocations))
    return MACHO_FAIL(reader, MALFORMED, "the relocations of %s lie outside the file",
                      section->name);
  section->content = content.data;
  section->relocations = relocations.data;
  return true;
}

bool macho_read_section(struct macho_reader *reader, const struct section_header *header) {
  struct macho_section *section = &reader->sections[reader->section_count++];
  *section = (struct macho_section){
      .name = full_name(reader->graph->arena, header),
      .address = header->addr,
      .size = header->size,
      .relocation_count = header->nreloc,
      .alignment_log2 = (uint8_t)header->align,
  };
  if (!section->name)
    return false;
  if (header->align > MAX_ALIGNMENT_LOG2)
    return MACHO_FAIL(reader, UNSUPPORTED, "section %s asks for an alignment of 2^%u",
                      section->name, header->align);
  return find_content(reader, section, header) && classify(reader, section, header);
}
