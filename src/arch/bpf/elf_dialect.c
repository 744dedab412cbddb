/* BPF objects that look like LLVM's and would link wrongly by its rules. */
#include "arch/bpf/elf.h"
#include "format/btf/btf.h"
#include "graph/describe.h"

enum {
  FIRST_COMPATIBLE_GCC = 14
};

bool bpf_refuse_old_gnu(struct elf_reader *elf) {
  graph_fail_in(elf->graph, GRAFT_ERROR_UNSUPPORTED, elf->object,
                "is in the BPF dialect of GCC 12 and binutils 2.40, whose relocations differ");
  return error_hint(&elf->graph->error, "compile it with clang -target bpf");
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

/* No header field tells the dialect. GCC signs .comment; and unlike LLVM's, the GNU assembler
 * always writes .data, .bss and a table of its own for section names. */
bool bpf_check_dialect(struct elf_reader *elf) {
  unsigned version = 0;
  bool has_data = false, has_bss = false;
  for (uint32_t i = 1; i < elf->section_count; i++) {
    Elf64_Shdr header = elf_section(elf, i);
    const char *name = elf_section_label(elf, &header);
    bool is_comment = !strcmp(name, ".comment");
    struct bytes bytes;
    has_data |= !strcmp(name, ".data");
    has_bss |= !strcmp(name, ".bss");
    if (!is_comment && strcmp(name, ".BTF.ext") != 0)
      continue;
    if (!elf_section_bytes(elf, &header, &bytes))
      return false;
    if (is_comment) {
      version = gcc_version(bytes);
    } else if (btf_ext_has_core(bytes)) {
      graph_fail_in(elf->graph, GRAFT_ERROR_UNSUPPORTED, elf->object,
                    "has CO-RE relocations, which need a kernel's types");
      return error_hint(&elf->graph->error,
                        "do without preserve_access_index and BPF_CORE_READ; before vmlinux.h, "
                        "define BPF_NO_PRESERVE_ACCESS_INDEX");
    }
  }
  bool is_gnu =
      version || (has_data && has_bss && elf->section_names.data != elf->symbol_names.data);
  return !is_gnu || version >= FIRST_COMPATIBLE_GCC || bpf_refuse_old_gnu(elf);
}
