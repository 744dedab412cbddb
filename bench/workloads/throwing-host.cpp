// throwing-host OBJECT MODULES host|through
//
// Loads OBJECT that many times, and then throws, either within the host or through each module in
// turn. With no modules, it throws through its own copy of the object. It prints the seconds that
// the first throw took and the mean of the rest, and the unwinder's path.
#include <graft/graft.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <vector>

using Frame = void (*)(void (*)(), long *);
extern "C" void pass_through(void (*callee)(), long *count);

static Frame load(graft_session *session, const char *path) {
  graft_error *error;
  graft_link *link = graft_link_new(session, nullptr, &error);
  if (link)
    graft_link_add_file(link, path, 0);
  graft_module *module = graft_link_finish(link, &error);
  if (!module) {
    fprintf(stderr, "%s\n", graft_error_message(error));
    exit(EXIT_FAILURE);
  }
  return reinterpret_cast<Frame>(graft_lookup(module, "pass_through"));
}

static double time_throws(const std::vector<Frame> &frames, long throws) {
  const size_t stride = 7919; // so that the caches are of no help
  long count = 0;
  auto start = std::chrono::steady_clock::now();
  for (long i = 1; i <= throws; i++) {
    try {
      frames[i * stride % frames.size()]([] { throw 1; }, &count);
    } catch (int) {
    }
  }
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (count != throws)
    abort();
  return taken.count() / static_cast<double>(throws);
}

int main(int, char **argv) {
  std::vector<Frame> frames(strtoul(argv[2], nullptr, 10));
  graft_session *session = graft_session_new(nullptr, nullptr);
  for (Frame &frame : frames)
    frame = load(session, argv[1]);
  if (frames.empty() || strcmp(argv[3], "host") == 0)
    frames = {pass_through};
  double first = time_throws(frames, 1);
  double later = time_throws(frames, 10000);
  Dl_info unwinder;
  dladdr(dlsym(RTLD_DEFAULT, "_Unwind_RaiseException"), &unwinder);
  printf("%g %g %s\n", first, later, unwinder.dli_fname);
}
