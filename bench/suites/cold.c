/* Links as a JIT makes them: each comes just after LLVM has optimised and compiled a function,
 * which has pushed the linker's code and data out of the processor's caches and branch predictors.
 */
#include "harness/links.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct file source;
static LLVMTargetMachineRef machine;

static void open_compiler(void) {
  source = make_input("expression.ll", "clang-22 -O2 -Xclang -disable-llvm-passes -S -emit-llvm "
                                       "\"$WORKLOADS/expression.c\" -o $OUT");
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  char *triple = LLVMGetDefaultTargetTriple();
  LLVMTargetRef target;
  char *message;
  if (LLVMGetTargetFromTriple(triple, &target, &message))
    fail("LLVM: %s", message);
  machine = LLVMCreateTargetMachine(target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                    LLVMCodeModelSmall);
  LLVMDisposeMessage(triple);
}

static void compile_a_function(void *unused) {
  (void)unused;
  LLVMContextRef context = LLVMContextCreate();
  LLVMMemoryBufferRef text =
      LLVMCreateMemoryBufferWithMemoryRange(source.bytes, source.size, source.path, true);
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMModuleRef module;
  LLVMMemoryBufferRef object;
  char *message = NULL;
  if (LLVMParseIRInContext2(context, text, &module, &message) ||
      LLVMRunPasses(module, "default<O2>", machine, options) ||
      LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &object))
    fail("LLVM cannot compile %s: %s", source.path, message ? message : "a pass failed");
  LLVMDisposeMemoryBuffer(object);
  LLVMDisposePassBuilderOptions(options);
  LLVMDisposeModule(module);
  LLVMDisposeMemoryBuffer(text);
  LLVMContextDispose(context);
}

/* The least that any linker must do, as a measure of how fast the machine's memory is. */
static void copy_object(void *context) {
  static char *copy;
  const struct file *object = context;
  if (!copy && !(copy = malloc(object->size)))
    fail("out of memory");
  memcpy(copy, object->bytes, object->size);
  __asm__ volatile("" : : "r"(copy) : "memory");
}

static void race_cold(struct workload workload, const struct linker *rtdyld, double target) {
  const struct linker *linkers[] = {&graft_linker, &jitlink_linker, rtdyld};
  struct link_runner runners[COUNT(linkers)];
  struct trial trials[COUNT(linkers) + 1];
  open_compiler();
  for (size_t i = 0; i < COUNT(linkers); i++) {
    runners[i] = (struct link_runner){linkers[i], &workload, linkers[i]->open()};
    trials[i] = (struct trial){linkers[i]->name, run_cycle, compile_a_function, &runners[i], 0};
  }
  trials[COUNT(linkers)] =
      (struct trial){"copying the object", copy_object, compile_a_function, &workload.object, 0};
  time_trials(trials, COUNT(trials));
  for (size_t i = 0; i < COUNT(trials); i++)
    printf("  %-24s %14s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_least("speed against the faster LLVM linker",
                  fmin(trials[1].seconds, trials[2].seconds) / trials[0].seconds, target, "x");
}

SUITE(cold_small, "One small function, linked after LLVM has compiled one") {
  race_cold(small_workload(), &reserving_rtdyld_linker, 12);
}

SUITE(cold_sqlite, "SQLite, linked after LLVM has compiled a function") {
  race_cold(sqlite_workload(), &rtdyld_linker, 25);
}
