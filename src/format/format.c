#include "format/format.h"

#include "format/archive.h"
#include "format/elf/elf.h"
#include "format/macho/macho.h"
#include "graph/describe.h"

/* A position-independent executable has a shared library's type, and a flag that tells them apart.
 */
static bool is_marked_executable(struct bytes bytes, const Elf64_Ehdr *header) {
  Elf64_Phdr segment = {0};
  for (uint64_t i = 0; i < header->e_phnum && segment.p_type != PT_DYNAMIC; i++)
    bytes_read(bytes, header->e_phoff + i * sizeof segment, &segment, sizeof segment);
  struct bytes dynamic;
  Elf64_Dyn entry;
  if (segment.p_type != PT_DYNAMIC ||
      !bytes_slice(bytes, segment.p_offset, segment.p_filesz, &dynamic))
    return false;
  for (size_t at = 0; bytes_read(dynamic, at, &entry, sizeof entry); at += sizeof entry)
    if (entry.d_tag == DT_FLAGS_1)
      return entry.d_val & DF_1_PIE;
  return false;
}

bool format_is_shared_library(struct bytes bytes) {
  Elf64_Ehdr header;
  return bytes_start_with(bytes, ELFMAG, SELFMAG) && bytes_read(bytes, 0, &header, sizeof header) &&
         header.e_type == ET_DYN && !is_marked_executable(bytes, &header);
}

static bool refuse(graft_graph *graph, graft_object object, const char *what, const char *remedy) {
  graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "%s", what);
  return error_hint(&graph->error, "%s", remedy);
}

static bool read_by_magic(graft_graph *graph, graft_object object) {
  struct bytes bytes = graph->objects.items[object].bytes;
  if (bytes_start_with(bytes, ELFMAG, SELFMAG))
    return elf_read(graph, object);
  if (macho_has_magic(bytes))
    return macho_read(graph, object);
  if (bytes_start_with(bytes, "BC\xc0\xde", 4) || bytes_start_with(bytes, "\xde\xc0\x17\x0b", 4))
    return refuse(graph, object, "is LLVM bitcode for LTO, not machine code",
                  "compile it without -flto, or with -ffat-lto-objects");
  if (bytes_start_with(bytes, "\x64\x86", 2) || bytes_start_with(bytes, "MZ", 2))
    return refuse(graph, object, "is a Windows (COFF) file", "compile it for Linux");
  if (bytes_start_with(bytes, "/* GNU ld script", 16) || bytes_start_with(bytes, "INPUT", 5) ||
      bytes_start_with(bytes, "GROUP", 5))
    return refuse(graph, object, "is a linker script", "add the libraries that it names");
  if (archive_has_magic(bytes))
    return refuse(graph, object, "is an archive inside an archive", "link it as its own input");
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object,
                bytes.size ? "is not an object file or an archive" : "is empty");
  return error_hint(&graph->error, "pass what the compiler writes with -c");
}

bool format_read_object(graft_graph *graph, struct object object) {
  graft_object index = graph->objects.count;
  object.first_block = graph->blocks.count;
  if (!macho_select_slice(graph, object.name, &object.bytes) ||
      !VECTOR_PUSH(graph->arena, &graph->objects, object) || !read_by_magic(graph, index))
    return false;
  graph->objects.items[index].block_count = graph->blocks.count - object.first_block;
  return true;
}
