/* Linking one object for ORC.
 *
 * ORC answers a lookup when it can, maybe on another thread, and an object that it has yet to link
 * may need this one's addresses first. So nothing here waits. The link looks its imports up, and:
 * - If the result comes at once, it binds them and finishes. graft then knows every address when it
 *   chooses the module's place, so even code that is not position-independent links.
 * - If not, it pauses with the module placed and tells ORC the addresses. Whichever thread gets the
 *   result finishes it.
 *
 * The link holds no lock while it calls ORC, so a host's generator may even longjmp out of it. */
#include "exit_handlers.h"
#include "layer.h"

#include <graft/staged.h>

#include <atomic>

namespace graft::orc {
namespace {

constexpr const char *cxa_atexit_name = "__cxa_atexit";
constexpr const char *dso_handle_name = "__dso_handle";

graft_link_symbol empty_symbol() {
  graft_link_symbol symbol{};
  symbol.size = sizeof symbol;
  return symbol;
}

/* ORC's pool keeps its strings terminated. */
const char *text_of(const SymbolStringPtr &name) {
  return (*name).data();
}

void fail(MaterializationResponsibility &duty, Error error) {
  duty.getExecutionSession().reportError(std::move(error));
  duty.failMaterialization();
}

class Link : public std::enable_shared_from_this<Link> {
public:
  Link(Layer &layer, std::unique_ptr<MaterializationResponsibility> duty,
       std::unique_ptr<MemoryBuffer> object)
      : layer_(layer), orc_(layer.getExecutionSession()), duty_(std::move(duty)),
        object_(std::move(object)), module_(std::make_shared<Module>(layer)) {
  }
  Link(const Link &) = delete;
  Link &operator=(const Link &) = delete;

  ~Link() {
    module_.reset();
    graft_link_cancel(link_);
  }

  void start();

private:
  struct Import {
    SymbolStringPtr name;
    uint64_t flags;
    bool is_used; /* false if only exit_handlers.h wants its address */
  };

  Error read();
  Error settle_weak_definitions();
  void list_imports();
  void route_exit_handlers(const char *name, void *function, unsigned argument);
  SymbolLookupSet import_names(bool are_required) const;
  void look_up_imports(bool are_required);
  void pause(Expected<SymbolFlagsMap> known);
  Error place(SymbolMap &addresses);
  void bind_imports();
  Error finish();
  Error emit();
  void resume();
  void start_when_ready(std::unique_ptr<MaterializationResponsibility> initializer);
  Error take_link_error();

  Layer &layer_;
  ExecutionSession &orc_;
  std::unique_ptr<MaterializationResponsibility> duty_;
  std::unique_ptr<MemoryBuffer> object_;
  std::shared_ptr<Module> module_;
  graft_link *link_ = nullptr;
  graft_symbol exit_context_ = GRAFT_NONE;
  bool is_resolved_ = false; /* ORC has the addresses */
  SmallVector<Import, 4> imports_;
  JITDylibSearchOrder search_order_;

  /* The lookup and the thread that started it each subtract one, and the last resumes the link. */
  std::atomic<int> awaited_{2};
  SymbolMap found_;
  SymbolDependenceMap dependencies_;
  std::vector<Error> lookup_errors_; /* at most one */
};

/* ---- Reading ---- */

/* Only for a link that has failed. */
Error Link::take_link_error() {
  graft_error *error = nullptr;
  graft_link_finish(std::exchange(link_, nullptr), &error);
  return take_error(error);
}

Error Link::read() {
  graft_link_options options{};
  options.size = sizeof options;
  /* Neither of LLVM's linkers looks at the note that asks for an executable stack. */
  options.flags = GRAFT_LINK_DEFER_START | GRAFT_LINK_ALLOW_EXEC_STACK;
  graft_error *error;
  link_ = graft_link_new(layer_.session(), &options, &error);
  if (!link_)
    return take_error(error);
  SmallString<128> name(object_->getBufferIdentifier());
  graft_link_add(link_, name.c_str(), object_->getBufferStart(), object_->getBufferSize(), 0);
  return graft_link_read(link_) ? settle_weak_definitions() : take_link_error();
}

/* ORC decides which weak definition wins. One that this object is not responsible for has lost, or
 * else the code generator made it and ORC has not heard of it. Claiming it tells which. */
Error Link::settle_weak_definitions() {
  SymbolFlagsMap unclaimed;
  graft_link_symbol symbol = empty_symbol();
  for (size_t i = 0; graft_link_get_definition(link_, i, &symbol); i++) {
    /* Each object keeps its own pointers to personality routines and exception types. */
    if (!(symbol.flags & GRAFT_SYMBOL_WEAK) || !std::strncmp(symbol.name, "DW.ref.", 7))
      continue;
    SymbolStringPtr name = orc_.intern(symbol.name);
    if (duty_->getSymbols().count(name))
      continue;
    JITSymbolFlags &flags = unclaimed[std::move(name)] = JITSymbolFlags::Weak;
    if (!(symbol.flags & GRAFT_SYMBOL_HIDDEN))
      flags |= JITSymbolFlags::Exported;
    if (symbol.flags & GRAFT_SYMBOL_FUNCTION)
      flags |= JITSymbolFlags::Callable;
  }
  if (unclaimed.empty())
    return Error::success();
  if (Error error = duty_->defineMaterializing(unclaimed))
    return error;
  for (const auto &[name, flags] : unclaimed) {
    if (duty_->getSymbols().count(name))
      continue;
    graft_link_find_definition(link_, text_of(name), &symbol);
    imports_.push_back({name, symbol.flags & ~uint64_t{GRAFT_SYMBOL_WEAK}, true});
    graft_link_defer(link_, text_of(name));
  }
  return Error::success();
}

void Link::route_exit_handlers(const char *name, void *function, unsigned argument) {
  graft_graph *graph = graft_link_graph(link_);
  if (exit_context_ == GRAFT_NONE) {
    graft_block block =
        graft_graph_add_block(graph, graft_graph_add_section(graph, ".bss", GRAFT_DATA), nullptr,
                              sizeof(ExitContext), alignof(ExitContext));
    exit_context_ = graft_graph_add_symbol(graph, nullptr, block, 0, sizeof(ExitContext), 0);
  }
  graft_graph_define_thunk(graph, graft_graph_find_symbol(graph, name), function, argument,
                           exit_context_);
}

void Link::list_imports() {
  bool uses_dso_handle = false;
  graft_link_symbol symbol = empty_symbol();
  for (size_t i = 0; graft_link_get_import(link_, i, &symbol); i++) {
    StringRef name = symbol.name;
    uses_dso_handle |= name == dso_handle_name;
    if (name == cxa_atexit_name)
      route_exit_handlers(symbol.name, reinterpret_cast<void *>(linked_cxa_atexit), 4);
    else if (name == "atexit")
      route_exit_handlers(symbol.name, reinterpret_cast<void *>(linked_atexit), 2);
    else
      imports_.push_back({orc_.intern(name), symbol.flags, true});
  }
  if (exit_context_ == GRAFT_NONE)
    return;
  imports_.push_back({orc_.intern(cxa_atexit_name), GRAFT_SYMBOL_WEAK, false});
  if (!uses_dso_handle)
    imports_.push_back({orc_.intern(dso_handle_name), GRAFT_SYMBOL_WEAK, false});
}

/* ---- Looking up ---- */

SymbolLookupSet Link::import_names(bool are_required) const {
  SymbolLookupSet names;
  for (const Import &import : imports_)
    names.add(import.name, are_required && !(import.flags & GRAFT_SYMBOL_WEAK)
                               ? SymbolLookupFlags::RequiredSymbol
                               : SymbolLookupFlags::WeaklyReferencedSymbol);
  return names;
}

void Link::look_up_imports(bool are_required) {
  auto on_result = [self = shared_from_this(), are_required](Expected<SymbolMap> result) {
    /* graft supplies some names itself, and for the rest its error says who needs them. */
    if (are_required && result.errorIsA<SymbolsNotFound>()) {
      consumeError(result.takeError());
      self->look_up_imports(false);
      return;
    }
    if (result)
      self->found_ = std::move(*result);
    else
      self->lookup_errors_.push_back(result.takeError());
    if (--self->awaited_ == 0)
      self->resume();
  };
  orc_.lookup(LookupKind::Static, search_order_, import_names(are_required), SymbolState::Resolved,
              std::move(on_result),
              [this](const SymbolDependenceMap &unready) { dependencies_ = unready; });
}

void Link::start() {
  if (Error error = read())
    return fail(*duty_, std::move(error));
  list_imports();
  if (imports_.empty())
    return resume();
  duty_->getTargetJITDylib().withLinkOrderDo(
      [&](const JITDylibSearchOrder &order) { search_order_ = order; });
  look_up_imports(true);
  if (awaited_ == 1)
    return resume();
  orc_.lookupFlags(LookupKind::Static, search_order_, import_names(false),
                   [self = shared_from_this()](Expected<SymbolFlagsMap> known) {
                     self->pause(std::move(known));
                   });
}

/* What ORC has is deferred, or graft would bind a name such as __dso_handle to its own. */
void Link::pause(Expected<SymbolFlagsMap> known) {
  Error error = known.takeError();
  SymbolMap addresses;
  if (!error) {
    for (const Import &import : imports_)
      if (import.is_used && known->count(import.name))
        graft_link_defer(link_, text_of(import.name));
    error = place(addresses);
  }
  if (!error) {
    layer_.emitter().note_resolved(duty_->getTargetJITDylib(), addresses);
    error = duty_->notifyResolved(addresses);
  }
  is_resolved_ = true;
  if (error)
    fail(*std::exchange(duty_, nullptr), std::move(error));
  if (--awaited_ == 0)
    resume();
}

/* ---- Finishing ---- */

Error Link::place(SymbolMap &addresses) {
  if (!graft_link_place(link_))
    return take_link_error();
  addresses.reserve(duty_->getSymbols().size());
  graft_link_symbol symbol = empty_symbol();
  for (const auto &[name, flags] : duty_->getSymbols()) {
    if (flags.hasMaterializationSideEffectsOnly())
      continue;
    if (!graft_link_find_definition(link_, text_of(name), &symbol)) {
      std::string message =
          (object_->getBufferIdentifier() + ": ORC expects it to define '" + *name + "'").str();
      graft_link_fail(link_, GRAFT_ERROR_UNDEFINED, message.c_str());
      return take_link_error();
    }
    if (symbol.flags & GRAFT_SYMBOL_THREAD_LOCAL)
      symbol.address = reinterpret_cast<uintptr_t>(
          layer_.add_thread_local(*module_, {symbol.module, symbol.address}));
    addresses.try_emplace(name, symbol_at(symbol.address, flags));
  }
  return Error::success();
}

void Link::bind_imports() {
  for (const Import &import : imports_) {
    auto found = found_.find(import.name);
    if (found == found_.end())
      continue;
    void *address = address_of(found->second);
    layer_.emitter().note_import(address, dependencies_);
    if (import.is_used)
      layer_.bind(link_, text_of(import.name), import.flags & GRAFT_SYMBOL_THREAD_LOCAL, address);
  }
}

Error Link::finish() {
  graft_symbol_info context{};
  context.size = sizeof context;
  graft_graph_get_symbol(graft_link_graph(link_), exit_context_, &context);
  /* Failing frees the module, to whose thread-locals other links may be about to bind. */
  std::unique_lock<std::recursive_mutex> lock;
  if (is_resolved_ && !module_->thread_locals.empty())
    lock = layer_.lock_thread_locals();
  graft_error *error;
  module_->handle = graft_link_finish(std::exchange(link_, nullptr), &error);
  if (!module_->handle) {
    layer_.forget_thread_locals(*module_);
    return take_error(error);
  }
  lock = {};
  object_.reset();
  auto hosts = [&](const char *name) { return address_of(found_.lookup(orc_.intern(name))); };
  if (exit_context_ != GRAFT_NONE)
    *reinterpret_cast<ExitContext *>(context.address) = {module_->handle, hosts(cxa_atexit_name),
                                                         hosts(dso_handle_name)};
  return layer_.keep(*duty_, module_);
}

/* Constructors may call anything, even code that is compiled lazily and needs this object. So they
 * run only after the object's other symbols are ready. ORC's initializer symbol stays behind until
 * then, which makes LLJIT::initialize wait for them. */
void Link::start_when_ready(std::unique_ptr<MaterializationResponsibility> initializer) {
  auto start = [&orc = orc_, weak = std::weak_ptr(module_)](auto duty, Error error) {
    std::shared_ptr<Module> module = weak.lock();
    graft_error *failure;
    if (!error && module && !graft_start(module->handle, 0, nullptr, &failure))
      error = take_error(failure);
    if (!error && duty)
      error = Emitter::emit(*duty, SymbolDependenceMap());
    if (error && duty)
      fail(*duty, std::move(error));
    else if (error)
      orc.reportError(std::move(error));
  };
  auto on_ready = [&layer = layer_, start,
                   duty = std::move(initializer)](Expected<SymbolMap> ready) mutable {
    layer.run_in_turn([start, duty = std::move(duty), error = ready.takeError()]() mutable {
      start(std::move(duty), std::move(error));
    });
  };
  if (dependencies_.empty())
    on_ready(SymbolMap());
  else
    orc_.lookup(LookupKind::Static, search_order_, import_names(false), SymbolState::Ready,
                std::move(on_ready), NoDependenciesToRegister);
}

Error Link::emit() {
  SymbolStringPtr initializer_name = duty_->getInitializerSymbol();
  if (initializer_name && duty_->getSymbols().size() == 1) {
    start_when_ready(std::move(duty_));
    return Error::success();
  }
  std::unique_ptr<MaterializationResponsibility> initializer;
  if (initializer_name) {
    auto delegated = duty_->delegate({initializer_name});
    if (!delegated)
      return delegated.takeError();
    initializer = std::move(*delegated);
  }
  /* Without an initializer there are only ifuncs to resolve, which any caller needs. That fails
   * while a link that this one is bound to is paused. */
  bool is_started = !initializer && graft_start(module_->handle, 0, nullptr, nullptr);
  if (Error error = Emitter::emit(*duty_, dependencies_)) {
    if (initializer)
      initializer->failMaterialization();
    return error;
  }
  if (!is_started)
    start_when_ready(std::move(initializer));
  return Error::success();
}

void Link::resume() {
  Error error = lookup_errors_.empty() ? Error::success() : std::move(lookup_errors_.back());
  if (!duty_)
    return consumeError(std::move(error));
  SymbolMap addresses;
  if (!error) {
    bind_imports();
    if (!is_resolved_)
      error = place(addresses);
  }
  if (!error)
    error = finish();
  if (!error && !addresses.empty()) {
    if (!dependencies_.empty())
      layer_.emitter().note_resolved(duty_->getTargetJITDylib(), addresses);
    error = duty_->notifyResolved(addresses);
  }
  if (!error)
    error = emit();
  if (error)
    fail(*duty_, std::move(error));
}

} // namespace

void Layer::emit(std::unique_ptr<MaterializationResponsibility> duty,
                 std::unique_ptr<MemoryBuffer> object) {
  std::make_shared<Link>(*this, std::move(duty), std::move(object))->start();
}

} // namespace graft::orc
