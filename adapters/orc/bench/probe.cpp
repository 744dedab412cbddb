/* Preloaded into a host, this measures the CPU time of its LLJIT's object layer, whichever that is.
 * It writes a line to the file $PROBE_OUTPUT at exit.
 *
 * Wrapping a layer would change its type, which LLJIT looks at. So each layer gets a copy of its
 * vtable in which `emit` is timed. Linking an object can compile the modules that it needs, and
 * compiling ends in linking, so the innermost call gets the time. */
#include <llvm-c/LLJIT.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <sys/resource.h>

using namespace llvm;
using namespace llvm::orc;

namespace {

enum Activity {
  ELSEWHERE,
  COMPILING,
  LINKING
};

/* The hosts that this measures compile on one thread. */
struct Totals {
  Activity current = ELSEWHERE;
  double since = 0;
  double seconds[LINKING + 1] = {};
  size_t objects = 0, first_mappings = 0, last_mappings = 0, objects_then = 0;
} totals;

Activity switch_to(Activity next) {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  double now = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  totals.seconds[totals.current] += now - std::exchange(totals.since, now);
  return std::exchange(totals.current, next);
}

size_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return static_cast<size_t>(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'));
}

/* The JIT may be gone by the time of the report. */
void note_object() {
  size_t count = ++totals.objects;
  if (count & (count - 1))
    return;
  Activity before = switch_to(ELSEWHERE);
  totals.last_mappings = count_mappings();
  totals.objects_then = count;
  if (count == 1)
    totals.first_mappings = totals.last_mappings;
  switch_to(before);
}

template <typename Layer, typename Input, Activity activity> struct Timer {
  using Duty = std::unique_ptr<MaterializationResponsibility>;
  static inline void (*original)(Layer *, Duty, Input);

  static void emit(Layer *layer, Duty duty, Input input) {
    Activity before = switch_to(activity);
    original(layer, std::move(duty), std::move(input));
    switch_to(before);
    if (activity == LINKING)
      note_object();
  }

  /* In the Itanium C++ ABI, a pointer to a virtual member starts with its offset in the vtable.
   * x86-64 adds one to that. Two words of type information come before the table. */
  static void install(Layer &layer) {
    constexpr size_t most_words = 32;
    void (Layer::*member)(Duty, Input) = &Layer::emit;
    size_t offset;
    std::memcpy(&offset, reinterpret_cast<const void *>(&member), sizeof offset);
    void **&vtable = *reinterpret_cast<void ***>(&layer);
    void **copy = new void *[most_words] + 2;
    std::copy_n(vtable - 2, most_words, copy - 2);
    original = reinterpret_cast<decltype(original)>(
        std::exchange(copy[offset / sizeof(void *)], reinterpret_cast<void *>(emit)));
    vtable = copy;
  }
};

void report() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::ofstream(std::getenv("PROBE_OUTPUT"), std::ios::app)
      << totals.objects << ' ' << totals.seconds[LINKING] << ' ' << totals.seconds[COMPILING] << ' '
      << static_cast<double>(clock()) / CLOCKS_PER_SEC << ' ' << usage.ru_maxrss * 1024 << ' '
      << static_cast<double>(totals.last_mappings - totals.first_mappings) /
             static_cast<double>(std::max<size_t>(totals.objects_then, 1))
      << '\n';
}

void watch(LLJIT &jit) {
  Timer<ObjectLayer, std::unique_ptr<MemoryBuffer>, LINKING>::install(jit.getObjLinkingLayer());
  Timer<IRLayer, ThreadSafeModule, COMPILING>::install(jit.getIRCompileLayer());
  [[maybe_unused]] static const int once = std::atexit(report);
}

} // namespace

#if LLVM_VERSION_MAJOR >= 19
template <typename State> static Error prepare(State *state, const char *mangled_name) {
  state->NotifyCreated = [earlier = std::move(state->NotifyCreated)](LLJIT &jit) {
    watch(jit);
    return earlier ? earlier(jit) : Error::success();
  };
  return reinterpret_cast<Error (*)(State *)>(dlsym(RTLD_NEXT, mangled_name))(state);
}

Error LLJITBuilderState::prepareForConstruction() {
  return prepare(this, "_ZN4llvm3orc17LLJITBuilderState22prepareForConstructionEv");
}

Error LLLazyJITBuilderState::prepareForConstruction() {
  return prepare(this, "_ZN4llvm3orc21LLLazyJITBuilderState22prepareForConstructionEv");
}
#else
LLVMErrorRef LLVMOrcCreateLLJIT(LLVMOrcLLJITRef *jit, LLVMOrcLLJITBuilderRef builder) {
  auto *create = reinterpret_cast<decltype(&LLVMOrcCreateLLJIT)>(dlsym(RTLD_NEXT, __func__));
  LLVMErrorRef error = create(jit, builder);
  if (!error)
    watch(*reinterpret_cast<LLJIT *>(*jit));
  return error;
}
#endif
