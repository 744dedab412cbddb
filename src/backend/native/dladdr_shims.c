#include "backend/native/dladdr_shims.h"

#include "backend/native/native.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>

static const char header_name[] = "__ehdr_start";
static const char dynamic_name[] = "_DYNAMIC";

/* Until it has an address, the symbol is defined as the start of the module's code. That tells
 * lowering that a 32-bit field will reach it. */
bool dladdr_shims_define(graft_link *link, struct import *import) {
  if (import->is_defined ||
      (strcmp(import->name.text, header_name) != 0 && strcmp(import->name.text, dynamic_name) != 0))
    return false;
  struct symbol *symbol = &link->link.graph.symbols.items[import->symbol];
  symbol->kind = GRAFT_SYMBOL_BOUNDARY;
  symbol->place = SECTION_INIT;
  symbol->flags |= SYMBOL_SYNTHETIC;
  native_link_of(link)->uses_own_header = true;
  return true;
}

static void place(graft_graph *graph, const char *name, uint64_t address) {
  graft_symbol index = graph_find_global(graph, name);
  struct symbol *symbol = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  if (symbol && symbol->kind == GRAFT_SYMBOL_BOUNDARY) {
    symbol->kind = GRAFT_SYMBOL_IMPORTED;
    symbol->value = address;
  }
}

void dladdr_shims_place(graft_link *link) {
  if (LIKELY(!native_link_of(link)->uses_own_header))
    return;
  struct library_addresses library = memory_library(&link->module->allocation);
  place(&link->link.graph, header_name, library.header);
  place(&link->link.graph, dynamic_name, library.dynamic);
}

int dladdr_shims_dladdr1(const void *address, Dl_info *info, void **extra, int flags,
                         graft_module **handle) {
  graft_location location = {.size = sizeof location};
  int is_known = loader_describe(address, info, extra, flags);
  if (is_known && graft_symbolize((*handle)->session, address, &location)) {
    info->dli_fname = location.module->name;
    info->dli_sname = location.symbol;
    info->dli_saddr = location.symbol ? (char *)address - location.offset : NULL;
  }
  return is_known;
}

int dladdr_shims_dladdr(const void *address, Dl_info *info, graft_module **handle) {
  return dladdr_shims_dladdr1(address, info, NULL, 0, handle);
}

/* One line of a backtrace as glibc spells it, "file(symbol+0x1c) [0x401234]", in pieces. */
struct frame_text {
  const char *file, *bracket, *symbol;
  char numbers[sizeof "+0x0123456789abcdef) [0x0123456789abcdef]"];
};

static struct frame_text describe_frame(const void *address, const char *gap,
                                        graft_module **handle) {
  struct frame_text text = {"", "", "", ""};
  Dl_info info;
  if (!dladdr_shims_dladdr(address, &info, handle)) {
    snprintf(text.numbers, sizeof text.numbers, "[%p]", address);
    return text;
  }
  text = (struct frame_text){info.dli_fname, "(", info.dli_sname ? info.dli_sname : "", ""};
  uintptr_t base = (uintptr_t)(info.dli_sname ? info.dli_saddr : info.dli_fbase);
  snprintf(text.numbers, sizeof text.numbers, "+%#zx)%s[%p]", (uintptr_t)address - base, gap,
           address);
  return text;
}

static size_t format_frame(char *line, size_t room, const void *address, graft_module **handle) {
  struct frame_text text = describe_frame(address, " ", handle);
  return 1 + (size_t)snprintf(line, room, "%s%s%s%s", text.file, text.bracket, text.symbol,
                              text.numbers);
}

char **dladdr_shims_backtrace_symbols(void *const *frames, int count, graft_module **handle) {
  size_t table_size = (count > 0 ? (size_t)count : 0) * sizeof(char *);
  size_t size = table_size + 1;
  for (int i = 0; i < count; i++)
    size += format_frame(NULL, 0, frames[i], handle);
  /* The caller frees the result, and may have replaced the allocator. */
  void *(*allocate)(size_t);
  *(void **)&allocate = graft_lookup(*handle, "malloc");
  char **lines = (char **)(allocate ? allocate(size) : malloc(size));
  size_t used = table_size;
  for (int i = 0; lines && i < count; i++) {
    lines[i] = (char *)lines + used;
    used = min_u64(used + format_frame(lines[i], size - used, frames[i], handle), size - 1);
  }
  return lines;
}

static struct iovec piece(const char *text) {
  return (struct iovec){(void *)text, strlen(text)};
}

void dladdr_shims_backtrace_symbols_fd(void *const *frames, int count, int file,
                                       graft_module **handle) {
  for (int i = 0; i < count; i++) {
    struct frame_text text = describe_frame(frames[i], "", handle);
    struct iovec line[] = {piece(text.file), piece(text.bracket), piece(text.symbol),
                           piece(text.numbers), piece("\n")};
    if (writev(file, line, COUNT_OF(line)) < 0)
      return;
  }
}
