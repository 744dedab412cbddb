/* BPF objects that look like LLVM's and would link wrongly by its rules. */
#include "arch/bpf/elf.h"
#include "graph/describe.h"

enum {
  FIRST_COMPATIBLE_GCC = 14
};

bool bpf_refuse_old_gnu(struct elf_reader *elf) {
  graph_fail_in(elf->graph, GRAFT_ERROR_UNSUPPORTED, elf->object,
                "is in the BPF dialect of GCC 12 and binutils 2.40, whose relocations differ");
  return error_hint(&elf->graph->error,
                    "compile it with clang -target bpf, or with GCC 14 or later");
}

/* The major version in "GCC: (Debian 12.2.0-14) 12.2.0", or zero. */
static unsigned gcc_version(struct bytes comment) {
  const uint8_t *at = memmem(comment.data, comment.size, "GCC: (", 6);
  const uint8_t *end = comment.data + comment.size;
  at = at ? memmem(at, end - at, ") ", 2) : NULL;
  unsigned version = 0;
  for (size_t i = 2; at && i < (size_t)(end - at) && at[i] >= '0' && at[i] <= '9'; i++)
    version = version * 10 + (at[i] - '0');
  return version;
}

/* Most names differ at their second character, so comparing in line is faster than strcmp. */
static inline bool is_named(const char *name, const char *wanted) {
  const char *rest = after_prefix(name, wanted);
  return rest && !*rest;
}

/* The old dialect has no mark of its own. GCC writes its version in .comment. For assembly, the GNU
 * assembler is known by what LLVM's does not write: .data and .bss even if they are empty, and a
 * separate table of section names. Its later versions put the instruction set's in e_flags. */
bool bpf_check_dialect(struct elf_reader *elf) {
  unsigned version = 0;
  bool has_data = false, has_bss = false;
  for (uint32_t i = 1; i < elf->section_count; i++) {
    Elf64_Shdr header = elf_section(elf, i);
    const char *name = elf_section_label(elf, &header);
    struct bytes bytes;
    has_data |= is_named(name, ".data");
    has_bss |= is_named(name, ".bss");
    if (!is_named(name, ".comment"))
      continue;
    if (!elf_section_bytes(elf, &header, &bytes))
      return false;
    version = gcc_version(bytes);
  }
  if (version)
    return version >= FIRST_COMPATIBLE_GCC || bpf_refuse_old_gnu(elf);
  bool is_gnu = has_data && has_bss && elf->section_names.data != elf->symbol_names.data;
  return !is_gnu || load32(elf->bytes.data + offsetof(Elf64_Ehdr, e_flags)) ||
         bpf_refuse_old_gnu(elf);
}
