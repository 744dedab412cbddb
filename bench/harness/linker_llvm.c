/* JITLink and RuntimeDyld, through LLVM's C API, each at its fastest: one LLJIT for all links,
 * which remembers the process's symbols; no copy of the object; and a bare linking layer. For
 * JITLink that leaves out the plugin that registers unwind tables, which graft does pay for. */
#include "harness/links.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/OrcEE.h>
#include <llvm-c/Target.h>

static void check_llvm(LLVMErrorRef error) {
  if (error)
    fail("LLVM: %s", LLVMGetErrorMessage(error));
}

static LLVMOrcObjectLayerRef make_jitlink_layer(void *context, LLVMOrcExecutionSessionRef session,
                                                const char *triple) {
  (void)context, (void)triple;
  LLVMOrcObjectLayerRef layer;
  check_llvm(LLVMOrcCreateObjectLinkingLayerWithInProcessMemoryManager(&layer, session));
  return layer;
}

static LLVMOrcObjectLayerRef make_rtdyld_layer(void *context, LLVMOrcExecutionSessionRef session,
                                               const char *triple) {
  (void)context, (void)triple;
  return LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager(session);
}

static LLVMOrcObjectLayerRef make_reserving_layer(void *context, LLVMOrcExecutionSessionRef session,
                                                  const char *triple) {
  (void)context, (void)triple;
  return LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManagerReserveAlloc(session, true);
}

static LLVMOrcLLJITRef open_jit(LLVMOrcLLJITBuilderObjectLinkingLayerCreatorFunction make_layer) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, make_layer, NULL);
  LLVMOrcLLJITRef jit;
  check_llvm(LLVMOrcCreateLLJIT(&jit, builder));
  return jit;
}

static void *open_jitlink(void) {
  return open_jit(make_jitlink_layer);
}

static void *open_rtdyld(void) {
  return open_jit(make_rtdyld_layer);
}

static void *open_reserving(void) {
  return open_jit(make_reserving_layer);
}

static void *load(void *jit, const struct workload *workload) {
  const struct file *object = &workload->object;
  LLVMOrcResourceTrackerRef tracker =
      LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit));
  LLVMMemoryBufferRef buffer =
      LLVMCreateMemoryBufferWithMemoryRange(object->bytes, object->size, object->path, false);
  check_llvm(LLVMOrcLLJITAddObjectFileWithRT(jit, tracker, buffer));
  return tracker;
}

/* The first lookup is what links the object. */
static void *lookup(void *jit, void *tracker, const char *symbol) {
  (void)tracker;
  LLVMOrcExecutorAddress address;
  check_llvm(LLVMOrcLLJITLookup(jit, &address, symbol));
  return (void *)address;
}

static void unload(void *jit, void *tracker) {
  (void)jit;
  check_llvm(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
}

const struct linker jitlink_linker = {"JITLink", open_jitlink, NULL, load, lookup, unload};
const struct linker rtdyld_linker = {"RuntimeDyld", open_rtdyld, NULL, load, lookup, unload};
const struct linker reserving_rtdyld_linker = {"RuntimeDyld", open_reserving, NULL,
                                               load,          lookup,         unload};
