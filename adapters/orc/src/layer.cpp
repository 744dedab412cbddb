#include "layer.h"

#include <graft/staged.h>

#include <cstring>

namespace graft::orc {

char Layer::ID;
char LinkError::ID;

LinkError::LinkError(const graft_error *error)
    : kind_(graft_error_kind_of(error)), message_(graft_error_message(error)) {
}

void LinkError::log(raw_ostream &stream) const {
  stream << message_;
}

std::error_code LinkError::convertToErrorCode() const {
  return inconvertibleErrorCode();
}

Module::~Module() {
  if (!thread_locals.empty())
    layer.forget_thread_locals(*this);
  graft_unload_when_unused(handle, nullptr);
}

/* ---- Resources ---- */

Layer::Layer(ExecutionSession &orc_session, graft_session *session)
    : RTTIExtends(orc_session), session_(session) {
  orc_session.registerResourceManager(*this);
}

Layer::~Layer() {
  getExecutionSession().deregisterResourceManager(*this);
  modules_.clear();
  graft_session_free(session_);
}

Error Layer::keep(MaterializationResponsibility &duty, std::shared_ptr<Module> module) {
  return duty.withResourceKeyDo([&](ResourceKey key) {
    std::scoped_lock lock(mutex_);
    modules_[key].push_back(std::move(module));
  });
}

Error Layer::handleRemoveResources(RESOURCE_DYLIB_PARAMETER ResourceKey key) {
  SmallVector<std::shared_ptr<Module>, 1> removed;
  {
    std::scoped_lock lock(mutex_);
    auto found = modules_.find(key);
    if (found == modules_.end())
      return Error::success();
    removed = std::move(found->second);
    modules_.erase(found);
  }
  /* Newest first, and with no lock held: this runs destructors. */
  while (!removed.empty())
    removed.pop_back();
  return Error::success();
}

void Layer::handleTransferResources(RESOURCE_DYLIB_PARAMETER ResourceKey to, ResourceKey from) {
  std::scoped_lock lock(mutex_);
  auto found = modules_.find(from);
  if (found == modules_.end())
    return;
  auto moved = std::move(found->second);
  modules_.erase(found);
  modules_[to].append(std::make_move_iterator(moved.begin()), std::make_move_iterator(moved.end()));
}

/* ---- Thread-locals ---- */

void *Layer::add_thread_local(Module &module, ThreadLocal variable) {
  module.thread_locals.push_back(std::make_unique<ThreadLocal>(variable));
  std::scoped_lock lock(thread_locals_mutex_);
  thread_locals_.insert(module.thread_locals.back().get());
  return module.thread_locals.back().get();
}

void Layer::forget_thread_locals(Module &module) {
  std::scoped_lock lock(thread_locals_mutex_);
  for (const auto &variable : module.thread_locals)
    thread_locals_.erase(variable.get());
}

void Layer::bind(graft_link *link, const char *name, bool is_thread_local, void *address) {
  std::scoped_lock lock(thread_locals_mutex_);
  if (thread_locals_.contains(address)) {
    const auto *variable = static_cast<const ThreadLocal *>(address);
    graft_link_bind_thread_local(link, name, variable->module, variable->offset);
  } else if (is_thread_local) {
    /* A generator found it with dlsym, which gave one thread's copy. */
    graft_link_bind_thread_local(link, name, nullptr, 0);
  } else {
    graft_link_bind(link, name, address);
  }
}

/* ---- Constructors ---- */

void Layer::run_in_turn(unique_function<void()> constructors) {
  std::unique_lock lock(mutex_);
  if (constructing_thread_ == std::this_thread::get_id()) {
    /* A constructor has looked something up, and expects it to be ready for use. */
    lock.unlock();
    constructors();
    return;
  }
  waiting_constructors_.push_back(std::move(constructors));
  if (constructing_thread_ != std::thread::id())
    return;
  constructing_thread_ = std::this_thread::get_id();
  while (!waiting_constructors_.empty()) {
    auto next = std::move(waiting_constructors_.front());
    waiting_constructors_.pop_front();
    lock.unlock();
    next();
    next = nullptr;
    lock.lock();
  }
  constructing_thread_ = {};
}

/* ---- The public calls ---- */

static std::unique_ptr<ObjectLayer> open_layer(ExecutionSession &orc_session,
                                               const graft_session_options *options,
                                               graft_error **error) {
  /* The host's struct may be of another release than ours, so this copies all of its bytes. */
  constexpr size_t least = offsetof(graft_session_options, flags) + sizeof options->flags;
  size_t size = options ? options->size : least;
  std::vector<graft_session_options> copy(size / sizeof *options + 1);
  if (options)
    std::memcpy(copy.data(), options, size);
  copy[0].size = std::max(size, least);
  copy[0].flags |= GRAFT_SESSION_NO_PROCESS_SYMBOLS;
  graft_session *session = graft_session_new(size < least ? options : copy.data(), error);
  return session ? std::make_unique<Layer>(orc_session, session) : nullptr;
}

Expected<std::unique_ptr<ObjectLayer>> make_layer(ExecutionSession &session,
                                                  const graft_session_options *options) {
  graft_error *error;
  if (auto layer = open_layer(session, options, &error))
    return layer;
  return take_error(error);
}

graft_session *session_of(ObjectLayer &layer) {
  auto *ours = dyn_cast<Layer>(&layer);
  return ours ? ours->session() : nullptr;
}

} // namespace graft::orc

/* LLVM's C handles are the C++ objects' addresses. */

LLVMOrcObjectLayerRef graft_orc_create_layer_with(LLVMOrcExecutionSessionRef session,
                                                  const graft_session_options *options,
                                                  graft_error **error) {
  auto &orc_session = *reinterpret_cast<llvm::orc::ExecutionSession *>(session);
  return reinterpret_cast<LLVMOrcObjectLayerRef>(
      graft::orc::open_layer(orc_session, options, error).release());
}

LLVMOrcObjectLayerRef graft_orc_create_layer(LLVMOrcExecutionSessionRef session) {
  return graft_orc_create_layer_with(session, nullptr, nullptr);
}

LLVMOrcObjectLayerRef graft_orc_layer_creator(void * /*context*/,
                                              LLVMOrcExecutionSessionRef session,
                                              const char * /*triple*/) {
  return graft_orc_create_layer(session);
}

graft_session *graft_orc_session(LLVMOrcObjectLayerRef layer) {
  return graft::orc::session_of(*reinterpret_cast<llvm::orc::ObjectLayer *>(layer));
}
