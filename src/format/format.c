#include "format/format.h"

#include "graph/describe.h"
#include "graph/unwind.h"

const struct object_format *format_of(struct bytes bytes) {
  const struct object_format *const *format = object_formats;
  while (*format && UNLIKELY(!(*format)->has_magic(bytes)))
    format++;
  return *format;
}

const struct object_format *format_of_universal(struct bytes bytes) {
  const struct object_format *const *format = object_formats;
  while (*format && !((*format)->is_universal && (*format)->is_universal(bytes)))
    format++;
  return *format;
}

const char *format_abi_hint(unsigned abi) {
  for (const struct object_format *const *format = object_formats; *format; format++)
    if ((*format)->abi_hints[abi])
      return (*format)->abi_hints[abi];
  return NULL;
}

/* Names what the file is, if it is something that people pass by mistake. */
__attribute__((cold)) static bool refuse_file(graft_graph *graph, graft_object object) {
  static const struct {
    const char *magics[3];
    const char *what, *remedy;
  } known[] = {
      {{"BC\xc0\xde", "\xde\xc0\x17\x0b"},
       "is LLVM bitcode for LTO, not machine code",
       "compile it without -flto, or with -ffat-lto-objects"},
      {{"d\206", "d\252", "MZ"}, "is a Windows (COFF) file", "compile it for Linux"},
      {{"/* GNU ld script", "INPUT", "GROUP"},
       "is a linker script",
       "add the libraries that it names"},
      {{"!<arch>\n", "!<thin>\n"}, "is an archive inside an archive", "link it as its own input"},
      {{"\xcf\xfa\xed\xfe", "\xca\xfe\xba\xbe", "\xca\xfe\xba\xbf"},
       "is Mach-O, which this build of graft leaves out",
       "compile it for Linux, or build graft with -DGRAFT_MACHO=ON"},
  };
  struct bytes bytes = graph->objects.items[object].bytes;
  for (size_t i = 0; i < COUNT_OF(known) && !format_of_universal(bytes); i++) {
    for (size_t j = 0; j < COUNT_OF(known[i].magics) && known[i].magics[j]; j++) {
      if (!bytes_start_with(bytes, known[i].magics[j], strlen(known[i].magics[j])))
        continue;
      graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "%s", known[i].what);
      return error_hint(&graph->error, "%s", known[i].remedy);
    }
  }
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object,
                bytes.size ? "is not an object file or an archive" : "is empty");
  return error_hint(&graph->error, "pass what the compiler writes with -c");
}

bool format_read_object(graft_graph *graph, struct object object) {
  const struct object_format *format = format_of(object.bytes);
  if (UNLIKELY(!format)) {
    /* An archive's member may be universal. */
    format = format_of_universal(object.bytes);
    if (format && !format->select_slice(graph, object.name, graph->arch, &object.bytes))
      return false;
    format = format_of(object.bytes);
  }
  graft_object index = graph->objects.count;
  bool is_one_small_object = index == 0 && object.bytes.size <= 2 * (size_t)PREFETCH_DISTANCE;
  if (UNLIKELY(!is_one_small_object))
    graph->prefetch_distance = PREFETCH_DISTANCE;
  object.first_block = graph->blocks.count;
  if (!VECTOR_PUSH(graph->arena, &graph->objects, object))
    return false;
  if (!format)
    return refuse_file(graph, index);
  if (!format->read(graph, index))
    return false;
  graph->objects.items[index].block_count = graph->blocks.count - object.first_block;
  graph->formats |= 1U << graph->objects.items[index].format;
  return !graph->has_unwind_labels || unwind_terminate(graph);
}
