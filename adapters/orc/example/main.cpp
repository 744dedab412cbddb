/* An LLJIT host on graft. It goes on after a link error, and removes what it has compiled.
 *
 *   c++ -std=c++17 main.cpp $(pkg-config --cflags --libs graft-orc) -o orc && ./orc */
#include <graft/orc.h>
#include <llvm/AsmParser/Parser.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>

using namespace llvm;
using namespace llvm::orc;

static ExitOnError must;

static ResourceTrackerSP add(LLJIT &jit, StringRef text) {
  auto context = std::make_unique<LLVMContext>();
  SMDiagnostic problem;
  auto module = parseAssemblyString(text, problem, *context);
  if (!module)
    must(createStringError(inconvertibleErrorCode(), problem.getMessage()));
  ResourceTrackerSP tracker = jit.getMainJITDylib().createResourceTracker();
  must(jit.addIRModule(tracker, ThreadSafeModule(std::move(module), std::move(context))));
  return tracker;
}

static void call(LLJIT &jit, StringRef name) {
  auto symbol = jit.lookup(name);
  if (!symbol) {
    consumeError(symbol.takeError());
    outs() << name << " is not available\n";
    return;
  }
#if LLVM_VERSION_MAJOR >= 15
  auto *function = symbol->toPtr<int (*)()>();
#else
  auto *function = jitTargetAddressToFunction<int (*)()>(symbol->getAddress());
#endif
  outs() << name << " returns " << function() << "\n";
}

static void show_memory(LLJIT &jit) {
  graft_session_stats stats{};
  stats.size = sizeof stats;
  graft_session_get_stats(graft::orc::session_of(jit.getObjLinkingLayer()), &stats);
  outs() << "modules loaded: " << stats.modules << "\n";
}

int main() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  auto jit = must(LLJITBuilder()
                      .setObjectLinkingLayerCreator(graft::orc::create_layer) /* the one line */
                      .create());
  jit->getExecutionSession().setErrorReporter([](Error error) {
    handleAllErrors(
        std::move(error),
        [](const graft::orc::LinkError &link) { outs() << "graft: " << link.message() << "\n"; },
        [](const ErrorInfoBase &other) { outs() << "LLVM: " << other.message() << "\n"; });
  });

  const char *caller =
      "declare i32 @base()\n"
      "define i32 @answer() { %b = call i32 @base() %r = add i32 %b, 2 ret i32 %r }";
  ResourceTrackerSP answer = add(*jit, caller);
  call(*jit, "answer");
  must(answer->remove());

  ResourceTrackerSP base = add(*jit, "define i32 @base() { ret i32 40 }");
  answer = add(*jit, caller);
  call(*jit, "answer");
  show_memory(*jit);
  must(base->remove());
  must(answer->remove());
  show_memory(*jit);
  return 0;
}
