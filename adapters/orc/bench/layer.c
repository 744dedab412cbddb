/* The layer against LLVM's own linkers, under one LLJIT each. A cycle adds an object, looks a
 * symbol up, calls it and removes it, so it includes all that ORC itself does. */
#include "harness/links.h"

#include <graft/orc.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *open_jit(LLVMOrcLLJITBuilderObjectLinkingLayerCreatorFunction make_layer) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  if (make_layer)
    LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, make_layer, NULL);
  LLVMOrcLLJITRef jit;
  if (LLVMOrcCreateLLJIT(&jit, builder))
    fail("cannot make an LLJIT");
  return jit;
}

static void *open_with_graft(void) {
  return open_jit(graft_orc_layer_creator);
}

/* JITLink as LLJIT sets it up. Like graft, it then registers unwind tables. */
static void *open_default(void) {
  return open_jit(NULL);
}

static struct linker under_orc(const char *name, void *(*open)(void)) {
  struct linker linker = jitlink_linker;
  linker.name = name;
  linker.open = open;
  return linker;
}

static void race_layers(struct workload workload, double target) {
  struct linker graft = under_orc("graft", open_with_graft);
  struct linker usual = under_orc("LLJIT", open_default);
  struct contestant all[] = {
      {.linker = &graft, .workload = &workload, .label = "graft's layer"},
      {.linker = &usual, .workload = &workload, .label = "JITLink, as in LLJIT"},
      {.linker = &jitlink_linker, .workload = &workload, .label = "JITLink, no unwinding"},
      {.linker = &rtdyld_linker, .workload = &workload},
      {.linker = &graft_linker, .workload = &workload, .label = "graft without ORC"},
  };
  race(all, COUNT(all));
  expect_at_least("speed against JITLink, as in LLJIT",
                  all[1].repeated_seconds / all[0].repeated_seconds, target, "x");
  expect_at_least("speed against JITLink, no unwinding",
                  all[2].repeated_seconds / all[0].repeated_seconds, target, "x");
}

SUITE(orc_small, "The ORC layer: one small function") {
  race_layers(small_workload(), 5);
}

SUITE(orc_functions, "The ORC layer: 2,000 functions in one object") {
  race_layers(functions_workload(2000), 20);
}

enum {
  MOST_MODULES = 200000
};

struct capacity {
  double modules, bytes_each, mappings;
};

static double count_mappings(void) {
  double count = 0;
  FILE *stream = fopen("/proc/self/maps", "r");
  for (int byte; stream && (byte = getc(stream)) != EOF;)
    count += byte == '\n';
  if (stream)
    fclose(stream);
  return count;
}

static void ignore_error(void *context, LLVMErrorRef error) {
  (void)context;
  LLVMConsumeError(error);
}

static void fill(void *result, const void *context) {
  const struct linker *linker = context;
  struct file object = make_input(
      "numbered.o", "gcc -O2 -fPIC -Dentry=entry_AAAAAA -c \"$WORKLOADS/small.c\" -o $OUT");
  char *digits = memmem(object.bytes, object.size, "AAAAAA", 6), name[24];
  LLVMOrcLLJITRef jit = linker->open();
  LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), ignore_error, NULL);
  double memory = process_memory("VmRSS"), mappings = count_mappings();
  int count = 0;
  for (LLVMOrcExecutorAddress address; count < MOST_MODULES; count++) {
    snprintf(name, sizeof name, "entry_%06d", count);
    memcpy(digits, name + strlen("entry_"), 6);
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange(object.bytes, object.size, name, false);
    if (LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer) ||
        LLVMOrcLLJITLookup(jit, &address, name))
      break;
  }
  *(struct capacity *)result = (struct capacity){count, (process_memory("VmRSS") - memory) / count,
                                                 count_mappings() - mappings};
}

SUITE(orc_capacity, "The ORC layer: small modules until one fails, or there are 200,000") {
  struct linker linkers[] = {under_orc("graft", open_with_graft),
                             under_orc("JITLink", open_default)};
  printf("  %-10s %10s %16s %18s\n", "", "modules", "memory for each", "mappings for each");
  for (size_t i = 0; i < COUNT(linkers); i++) {
    struct capacity result;
    in_child(fill, &linkers[i], &result, sizeof result);
    printf("  %-10s %10.0f %16s %18.4f\n", linkers[i].name, result.modules,
           show_bytes(result.bytes_each), result.mappings / result.modules);
  }
}
