/* Where libbpf's rules for a symbol table differ from ELF's. The general reader is given a copy of
 * the table that follows ELF's. */
#include "arch/bpf/elf.h"

/* libbpf's linker appends each object's symbols as they come, and leaves sh_info zero. */
static bool put_locals_first(struct bpf_reader *reader) {
  struct elf_reader *elf = reader->elf;
  struct arena *arena = reader->graph->arena;
  if (elf->extended_indices.size)
    return elf_malformed(elf, "its symbol table does not count its locals");
  Elf64_Sym *sorted = arena_array(arena, elf->symbol_count, sizeof *sorted, 0);
  reader->symbol_indices = arena_array(arena, elf->symbol_count, sizeof(uint32_t), 0);
  if (!sorted || !reader->symbol_indices)
    return false;
  uint32_t next_local = 1, next_global = 1;
  for (uint32_t i = 1; i < elf->symbol_count; i++)
    next_global += ELF64_ST_BIND(elf_symbol(elf, i).st_info) == STB_LOCAL;
  elf->first_global = next_global;
  for (uint32_t i = 1; i < elf->symbol_count; i++) {
    Elf64_Sym symbol = elf_symbol(elf, i);
    uint32_t place = ELF64_ST_BIND(symbol.st_info) == STB_LOCAL ? next_local++ : next_global++;
    sorted[place] = symbol;
    reader->symbol_indices[i] = place;
  }
  elf->symbol_table = (const uint8_t *)sorted;
  return true;
}

static bool repeats_license(const struct elf_reader *elf, uint32_t index) {
  Elf64_Sym symbol = elf_symbol(elf, index);
  uint32_t section = elf_symbol_section(elf, index, &symbol);
  const char *name = elf_string(elf->symbol_names, symbol.st_name);
  if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC || section >= elf->section_count || !name)
    return false;
  Elf64_Shdr header = elf_section(elf, section);
  if (!bpf_is_license_or_version(elf_section_label(elf, &header)))
    return false;
  graft_symbol earlier = graph_find_global(elf->graph, name);
  return earlier != GRAFT_NONE && elf->graph->symbols.items[earlier].kind == GRAFT_SYMBOL_DEFINED;
}

/* Every object of a program may define the same LICENSE, and that is no duplicate. */
static bool weaken_repeated_licenses(struct elf_reader *elf) {
  Elf64_Sym *copy = NULL;
  for (uint32_t i = elf->first_global; i < elf->symbol_count; i++) {
    if (!repeats_license(elf, i))
      continue;
    if (!copy)
      copy = arena_copy(elf->graph->arena, elf->symbol_table, elf->symbol_count * sizeof *copy);
    if (!copy)
      return false;
    copy[i].st_info = ELF64_ST_INFO(STB_WEAK, STT_OBJECT);
    elf->symbol_table = (const uint8_t *)copy;
  }
  return true;
}

bool bpf_normalize_symbols(struct bpf_reader *reader) {
  struct elf_reader *elf = reader->elf;
  if (elf->symbol_count && !elf->first_global && !put_locals_first(reader))
    return false;
  return elf->object == 0 || weaken_repeated_licenses(elf);
}
