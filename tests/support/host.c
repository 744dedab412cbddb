#include "support/host.h"

#include <dirent.h>
#include <link.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

graft_session *must_open(graft_session_options options) {
  graft_error *error;
  options.size = sizeof options;
  graft_session *session = graft_session_new(&options, &error);
  assert_no_error(error);
  return session;
}

graft_session_stats stats_of(graft_session *session) {
  graft_session_stats stats = {.size = sizeof stats};
  graft_session_get_stats(session, &stats);
  return stats;
}

graft_module *try_link(graft_session *session, const char *name, struct file object, uint64_t flags,
                       graft_error **error) {
  graft_link *link = graft_link_new(
      session, &(graft_link_options){sizeof(graft_link_options), .flags = flags}, error);
  if (link)
    graft_link_add(link, name, object.bytes, object.size, 0);
  return graft_link_finish(link, error);
}

graft_module *must_publish(graft_session *session, const char *name, struct file object) {
  graft_error *error;
  graft_module *module = try_link(session, name, object, GRAFT_LINK_PUBLISH, &error);
  assert_no_error(error);
  return module;
}

void must_unload(graft_module *module) {
  graft_error *error;
  bool is_unloaded = graft_unload(module, &error);
  assert_no_error(error);
  assert_true(is_unloaded);
}

long call_long(const graft_module *module, const char *function) {
  return ((long (*)(void))must_lookup(module, function))();
}

#ifdef __aarch64__
#define LOAD(label) " adrp x1, " label "\n add x1, x1, :lo12:" label "\n ldr x1, [x1]\n"
#define CHECK_CODE                                                                                 \
  ".balign 4\n check: .cfi_startproc\n movz x0, :abs_g1_s:%2$ld\n movk x0, "                       \
  ":abs_g0_nc:%2$ld\n" LOAD(".Lconstant") " add x0, x0, x1\n" LOAD(                                \
      ".Lvariable") " sub x0, x0, x1\n" LOAD(".Lzero") " add x0, x0, x1\n"
#else
#define CHECK_CODE                                                                                 \
  "check: .cfi_startproc\n mov $%2$ld, %%rax\n add .Lconstant(%%rip), %%rax\n"                     \
  " sub .Lvariable(%%rip), %%rax\n add .Lzero(%%rip), %%rax\n"
#endif

struct file padded_object(long value, size_t padding) {
  char source[1024];
  snprintf(source, sizeof source,
           ".globl check, constants, data\n"
           ".text\n .fill %1$zu, 1, 0xcc\n" CHECK_CODE " ret\n .cfi_endproc\n"
           ".section .rodata\n constants: .fill %1$zu, 1, 1\n .Lconstant: .quad 77 * %2$ld\n"
           ".data\n data: .fill %1$zu, 1, 2\n .Lvariable: .quad 77 * %2$ld\n"
           ".bss\n .Lzero: .zero 8\n",
           padding, value);
  return assemble(source);
}

static size_t count_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  assert_non_null(folder);
  size_t count = 0;
  while (readdir(folder))
    count++;
  closedir(folder);
  return count;
}

static int count_library(struct dl_phdr_info *library, size_t size, void *count) {
  (void)library, (void)size;
  ++*(size_t *)count;
  return 0;
}

struct resources resources_now(void) {
  struct resources resources = {.descriptors = count_descriptors()};
  dl_iterate_phdr(count_library, &resources.libraries);
  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  for (char line[1024]; fgets(line, sizeof line, maps);) {
    char *rest;
    size_t start = strtoul(line, &rest, 16);
    size_t end = strtoul(rest + 1, &rest, 16);
    resources.writable_code += !strncmp(rest + 2, "wx", 2);
    resources.graft_mappings += strstr(line, "graft") && strstr(line, "(deleted)");
    if (!strstr(line, "[heap]") && !strstr(line, "[stack]"))
      resources.mapped_bytes += end - start;
  }
  fclose(maps);
  return resources;
}

void assert_resources_equal(struct resources before, struct resources after) {
  assert_int_equal(after.descriptors, before.descriptors);
  assert_int_equal(after.libraries, before.libraries);
  assert_int_equal(after.graft_mappings, before.graft_mappings);
  if (!IS_SANITIZED)
    assert_int_equal(after.mapped_bytes, before.mapped_bytes);
}

size_t malloc_bytes(void) {
#if __GLIBC_PREREQ(2, 33)
  struct mallinfo2 info = mallinfo2();
#else
  struct mallinfo info = mallinfo();
#endif
  return (size_t)info.uordblks + (size_t)info.hblkhd;
}

size_t resident_pages(const void *start, size_t size) {
  const uintptr_t page = (uintptr_t)getpagesize();
  size_t count = 0;
  for (uintptr_t at = (uintptr_t)start / page * page; at < (uintptr_t)start + size; at += page) {
    unsigned char state;
    count += mincore((void *)at, page, &state) == 0 && (state & 1);
  }
  return count;
}

static void *ledger_allocate(void *context, size_t size) {
  struct ledger *ledger = context;
  max_align_t *block =
      ++ledger->calls == ledger->failing_call ? NULL : calloc(1, sizeof *block + size);
  if (!block)
    return NULL;
  memcpy(block, &size, sizeof size);
  ledger->bytes += size;
  return memset(block + 1, 0xa5, size);
}

static void ledger_release(void *context, void *memory, size_t size) {
  struct ledger *ledger = context;
  max_align_t *block = (max_align_t *)memory - 1;
  assert_memory_equal(block, &size, sizeof size);
  ledger->bytes -= size;
  explicit_bzero(memory, size);
  free(block);
}

graft_session_options options_with(struct ledger *ledger) {
  return (graft_session_options){.size = sizeof(graft_session_options),
                                 .allocate = ledger_allocate,
                                 .release = ledger_release,
                                 .allocator_context = ledger};
}

pid_t fork_for_test(void) {
  enum {
    SECONDS_UNTIL_HUNG = 100
  };
  fflush(NULL);
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    setenv("CMOCKA_TEST_ABORT", "1", true);
    alarm(SECONDS_UNTIL_HUNG);
  }
  return child;
}

void wait_for_child(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
    skip();
  assert_int_equal(status, 0);
}

void run_in_child(void (*test)(void)) {
  pid_t child = fork_for_test();
  if (child == 0) {
    test();
    _exit(EXIT_SUCCESS);
  }
  wait_for_child(child);
}

uint32_t next_random(uint64_t *seed) {
  *seed = *seed * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*seed >> 33);
}
