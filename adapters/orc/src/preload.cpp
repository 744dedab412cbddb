/* Puts a program that uses LLJIT on graft without rebuilding it, through LD_PRELOAD. The program
 * must use LLVM as a shared library, of the version that this was built for.
 *
 *   GRAFT_ORC_TOOLS          any of gdb, perf-map and jitdump, with commas between them
 *   GRAFT_ORC_MEMORY_LIMIT   each session's memory_limit, in bytes */
#include <graft/orc.h>
#include <llvm-c/OrcEE.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include <cstdlib>
#include <dlfcn.h>

using namespace llvm;
using namespace llvm::orc;

namespace {

Expected<std::unique_ptr<ObjectLayer>> make_configured_layer(ExecutionSession &session) {
  graft_session_options options{};
  options.size = sizeof options;
  const char *limit = std::getenv("GRAFT_ORC_MEMORY_LIMIT");
  if (limit && StringRef(limit).getAsInteger(10, options.memory_limit))
    return createStringError(inconvertibleErrorCode(),
                             "GRAFT_ORC_MEMORY_LIMIT must be a number of bytes, not '%s'", limit);
  const char *tools = std::getenv("GRAFT_ORC_TOOLS");
  for (StringRef tool, rest = tools ? tools : ""; !rest.empty();) {
    std::tie(tool, rest) = rest.split(',');
    if (tool == "gdb")
      options.flags |= GRAFT_SESSION_GDB;
    else if (tool == "perf-map")
      options.flags |= GRAFT_SESSION_PERF_MAP;
    else if (tool == "jitdump")
      options.flags |= GRAFT_SESSION_JITDUMP;
    else
      return createStringError(inconvertibleErrorCode(),
                               "GRAFT_ORC_TOOLS takes gdb, perf-map and jitdump, not '%s'", tools);
  }
  return graft::orc::make_layer(session, &options);
}

/* LLVM's own function goes first, so the program gets the code model that it would have had. */
template <typename State> Error prepare_with_graft(State *state, const char *mangled_name) {
  auto *prepare = reinterpret_cast<Error (*)(State *)>(dlsym(RTLD_NEXT, mangled_name));
  if (Error error = prepare(state))
    return error;
  state->CreateObjectLinkingLayer = [](ExecutionSession &session, auto &&...) {
    return make_configured_layer(session);
  };
  return Error::success();
}

} // namespace

/* ---- For LLJITBuilder, whose create() is inline in the program ---- */

Error LLJITBuilderState::prepareForConstruction() {
  return prepare_with_graft(this, "_ZN4llvm3orc17LLJITBuilderState22prepareForConstructionEv");
}

Error LLLazyJITBuilderState::prepareForConstruction() {
  return prepare_with_graft(this, "_ZN4llvm3orc21LLLazyJITBuilderState22prepareForConstructionEv");
}

/* ---- For a C program that makes its own layer, as PostgreSQL does ---- */

LLVMOrcObjectLayerRef
LLVMOrcCreateRTDyldObjectLinkingLayerWithSectionMemoryManager(LLVMOrcExecutionSessionRef session) {
  auto layer = make_configured_layer(*reinterpret_cast<ExecutionSession *>(session));
  if (!layer) /* this function has no way to fail */
    report_fatal_error(layer.takeError(), false);
  return reinterpret_cast<LLVMOrcObjectLayerRef>(layer->release());
}

/* LLVM's would take the layer for RuntimeDyld's. Its listeners are for GDB and for perf. */
void LLVMOrcRTDyldObjectLinkingLayerRegisterJITEventListener(LLVMOrcObjectLayerRef layer,
                                                             LLVMJITEventListenerRef listener) {
  bool is_for_gdb = listener == LLVMCreateGDBRegistrationListener();
  graft_session_enable(graft_orc_session(layer),
                       is_for_gdb ? GRAFT_SESSION_GDB : GRAFT_SESSION_JITDUMP, nullptr);
}
