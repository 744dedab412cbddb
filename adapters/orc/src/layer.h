/* The layer: a graft session, and which of its modules each resource tracker owns. */
#ifndef GRAFT_ORC_LAYER_H
#define GRAFT_ORC_LAYER_H

#include "llvm_versions.h"

#include <graft/orc.h>

#include <deque>
#include <thread>

namespace graft::orc {

/* A thread-local has no one address, so ORC is given the address of this record instead. */
struct ThreadLocal {
  graft_module *module;
  uint64_t offset;
};

class Layer;

/* One linked object. When its owner lets go, graft unloads it as soon as no other module needs it.
 */
struct Module {
  explicit Module(Layer &owner) : layer(owner) {
  }
  Module(const Module &) = delete;
  Module &operator=(const Module &) = delete;
  ~Module();

  Layer &layer;
  graft_module *handle = nullptr; /* null until the link has finished */
  std::vector<std::unique_ptr<ThreadLocal>> thread_locals;
};

class Layer final : public RTTIExtends<Layer, ObjectLayer>, private ResourceManager {
public:
  static char ID;

  Layer(ExecutionSession &orc_session, graft_session *session);
  Layer(const Layer &) = delete;
  Layer &operator=(const Layer &) = delete;
  ~Layer() override;

  void emit(std::unique_ptr<MaterializationResponsibility> duty,
            std::unique_ptr<MemoryBuffer> object) override;

  graft_session *session() const {
    return session_;
  }

  Emitter &emitter() {
    return emitter_;
  }

  /* Gives the module to the duty's resource tracker. Fails if that has been removed. */
  Error keep(MaterializationResponsibility &duty, std::shared_ptr<Module> module);

  /* Returns the address by which ORC will know the variable. */
  void *add_thread_local(Module &module, ThreadLocal variable);
  void forget_thread_locals(Module &module);

  /* While this is held, no link is bound to a thread-local. */
  std::unique_lock<std::recursive_mutex> lock_thread_locals() {
    return std::unique_lock(thread_locals_mutex_);
  }

  /* Binds an import to what ORC found for it. A failure stays in the link. */
  void bind(graft_link *link, const char *name, bool is_thread_local, void *address);

  /* Runs constructors one module at a time, as a dynamic loader would, but never waits: if another
   * thread is running some, it runs these next. */
  void run_in_turn(unique_function<void()> constructors);

private:
  Error handleRemoveResources(RESOURCE_DYLIB_PARAMETER ResourceKey key) override;
  void handleTransferResources(RESOURCE_DYLIB_PARAMETER ResourceKey to, ResourceKey from) override;

  graft_session *session_;
  Emitter emitter_;

  std::recursive_mutex thread_locals_mutex_;
  DenseSet<const void *> thread_locals_;

  /* Guards the rest. ORC's own lock may be held outside it. */
  std::mutex mutex_;
  DenseMap<ResourceKey, SmallVector<std::shared_ptr<Module>, 1>> modules_;
  std::deque<unique_function<void()>> waiting_constructors_;
  std::thread::id constructing_thread_;
};

/* Frees the error. */
inline Error take_error(graft_error *error) {
  Error result = make_error<LinkError>(error);
  graft_error_free(error);
  return result;
}

} // namespace graft::orc

#endif
