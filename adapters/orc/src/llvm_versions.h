/* Where the ORC interfaces of LLVM 14, 19 and 22 differ. */
#ifndef GRAFT_ORC_LLVM_VERSIONS_H
#define GRAFT_ORC_LLVM_VERSIONS_H

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/Core.h>

namespace graft::orc {

using namespace llvm;
using namespace llvm::orc;

#if LLVM_VERSION_MAJOR >= 17
inline ExecutorSymbolDef symbol_at(uint64_t address, JITSymbolFlags flags) {
  return {ExecutorAddr(address), flags};
}

inline void *address_of(const ExecutorSymbolDef &symbol) {
  return symbol.getAddress().toPtr<void *>();
}
#else
inline JITEvaluatedSymbol symbol_at(uint64_t address, JITSymbolFlags flags) {
  return {address, flags};
}

inline void *address_of(const JITEvaluatedSymbol &symbol) {
  return jitTargetAddressToPointer<void *>(symbol.getAddress());
}
#endif

/* The first parameter of ResourceManager's functions. */
#if LLVM_VERSION_MAJOR >= 16
#define RESOURCE_DYLIB_PARAMETER JITDylib & /*dylib*/,
#else
#define RESOURCE_DYLIB_PARAMETER
#endif

/* Tells ORC that an object's symbols are emitted, and that none is ready before its imports are. */
#if LLVM_VERSION_MAJOR >= 19
class Emitter {
public:
  static void note_resolved(JITDylib & /*dylib*/, const SymbolMap & /*symbols*/) {
  }

  static void note_import(void * /*address*/, SymbolDependenceMap & /*dependencies*/) {
  }

  static Error emit(MaterializationResponsibility &duty, SymbolDependenceMap dependencies) {
    if (dependencies.empty())
      return duty.notifyEmitted({});
    SymbolDependenceGroup group{{}, std::move(dependencies)};
    group.Symbols.reserve(duty.getSymbols().size());
    for (const auto &symbol : duty.getSymbols())
      group.Symbols.insert(symbol.first);
    return duty.notifyEmitted(group);
  }
};
#else
/* Here a lookup does not report the imports that are resolved but not yet ready. Another thread
 * could then run code that calls a half-linked object, so this keeps track of those itself. */
class Emitter {
public:
  /* Call it before notifyResolved, unless the code and all that it needs can run already. */
  void note_resolved(JITDylib &dylib, const SymbolMap &symbols) {
    SymbolLookupSet names;
    std::vector<void *> addresses;
    {
      std::scoped_lock lock(state_->mutex);
      for (const auto &symbol : symbols) {
        names.add(symbol.first);
        addresses.push_back(address_of(symbol.second));
        state_->unready[addresses.back()] = {&dylib, symbol.first};
      }
    }
    auto forget = [state = state_, addresses = std::move(addresses)](Expected<SymbolMap> ready) {
      consumeError(ready.takeError());
      std::scoped_lock lock(state->mutex);
      for (void *address : addresses)
        state->unready.erase(address);
    };
    dylib.getExecutionSession().lookup(
        LookupKind::Static, {{&dylib, JITDylibLookupFlags::MatchAllSymbols}}, std::move(names),
        SymbolState::Ready, std::move(forget), NoDependenciesToRegister);
  }

  void note_import(void *address, SymbolDependenceMap &dependencies) {
    std::scoped_lock lock(state_->mutex);
    auto found = state_->unready.find(address);
    if (found != state_->unready.end())
      dependencies[found->second.first].insert(found->second.second);
  }

  static Error emit(MaterializationResponsibility &duty, const SymbolDependenceMap &dependencies) {
    if (!dependencies.empty())
      duty.addDependenciesForAll(dependencies);
    return duty.notifyEmitted();
  }

private:
  struct State {
    std::mutex mutex;
    DenseMap<void *, std::pair<JITDylib *, SymbolStringPtr>> unready;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};
#endif

} // namespace graft::orc

#endif
