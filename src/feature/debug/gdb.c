/* GDB keeps a breakpoint on a function of a fixed name. At each call it reads a descriptor, also of
 * a fixed name, which says which symbol file in memory has come or gone. */
#include "feature/debug/gdb.h"

#include "format/elf/symbol_file.h"
#include "os/lock.h"
#include "runtime/decompress.h"

#include <elf.h>

enum action {
  NO_ACTION,
  REGISTER,
  UNREGISTER
};

/* GDB fixes the layout of these two. The file follows its entry. */
struct gdb_entry {
  struct gdb_entry *next, *previous;
  const void *file;
  uint64_t file_size;
};

struct gdb_descriptor {
  uint32_t version;
  uint32_t action;
  struct gdb_entry *relevant, *first;
};

/* Weak, because another JIT in the same executable defines them too. Then both use one list. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define FOR_GDB __attribute__((weak, visibility("default")))
FOR_GDB struct gdb_descriptor __jit_debug_descriptor = {.version = 1};
FOR_GDB __attribute__((noinline)) void __jit_debug_register_code(void) {
  __asm__ volatile("" ::: "memory");
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void announce(struct gdb_entry *entry, enum action action) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  struct gdb_descriptor *descriptor = &__jit_debug_descriptor;
  fork_block();
  pthread_mutex_lock(&mutex);
  if (action == REGISTER)
    entry->next = descriptor->first;
  *(entry->previous ? &entry->previous->next : &descriptor->first) =
      action == REGISTER ? entry : entry->next;
  if (entry->next)
    entry->next->previous = action == REGISTER ? entry : entry->previous;
  descriptor->relevant = entry;
  descriptor->action = action;
  __jit_debug_register_code();
  pthread_mutex_unlock(&mutex);
  fork_unblock();
}

struct gdb_entry *gdb_register(graft_graph *graph, struct heap *heap) {
  struct dwarf dwarf = {.decompress = decompress_section};
  struct bytes file;
  const uint8_t *eh_frame =
      (const uint8_t *)(uintptr_t)graph->sections.items[SECTION_EH_FRAME].address;
  if (!dwarf_link(graph, &dwarf) || !symbol_file_write(graph, &dwarf, eh_frame, &file))
    return NULL;
  struct gdb_entry *entry = heap_alloc(heap, sizeof *entry + file.size, &graph->error);
  if (!entry)
    return NULL;
  *entry =
      (struct gdb_entry){.file = memcpy(entry + 1, file.data, file.size), .file_size = file.size};
  announce(entry, REGISTER);
  return entry;
}

/* GDB leaves a file's breakpoints in place until another file comes. It would then put back the
 * bytes under them, over whatever code has the memory by then. So an empty file comes at once. */
static void make_gdb_remove_breakpoints(const void *old_file) {
  Elf64_Ehdr header;
  memcpy(&header, old_file, sizeof header);
  header.e_phoff = header.e_shoff = 0;
  header.e_phnum = header.e_shnum = header.e_shstrndx = 0;
  struct gdb_entry empty = {.file = &header, .file_size = sizeof header};
  announce(&empty, REGISTER);
  announce(&empty, UNREGISTER);
}

void gdb_unregister(struct gdb_entry *entry, struct heap *heap) {
  if (!entry)
    return;
  announce(entry, UNREGISTER);
  make_gdb_remove_breakpoints(entry->file);
  heap_free(heap, entry, sizeof *entry + entry->file_size);
}
