/* The cost of reaching a thread-local: one object, linked by graft and as a shared library. */
#include "harness/bench.h"

#include <dlfcn.h>
#include <stdio.h>

enum {
  STEPS = 100000
};

struct model {
  const char *name;
  const char *flags;
};

static const struct model models[] = {
    {"general dynamic", "-DSCOPE= -DFILL=8"},
    {"local dynamic", "-DSCOPE=static -DFILL=8"},
    {"initial exec", "-DSCOPE= -DFILL=8 -ftls-model=initial-exec"},
    {"TLSDESC, small", "-DSCOPE= -DFILL=8 -mtls-dialect=gnu2"},
    {"TLSDESC, large", "-DSCOPE= -DFILL=8192 -mtls-dialect=gnu2"},
};

static void take_steps(void *function) {
  long (*run)(long);
  *(void **)&run = function;
  if (run(STEPS) != STEPS)
    fail("the thread-local lost count");
}

struct result {
  double graft, native;
};

/* Each model has a process to itself: glibc 2.36 takes a slow path for a library's thread-locals
 * once another library with thread-locals has come or gone. For the same reason it loads last. */
static void measure(void *result, const void *context) {
  const struct model *model = context;
  const char *stem = text("thread-local-%td", model - models);
  struct file object =
      make_input(text("%s.o", stem), "gcc -O2 -fPIC %s -c \"$WORKLOADS/thread-local.c\" -o $OUT",
                 model->flags);
  make_input(text("%s.so", stem), "gcc -shared %s.o -o $OUT", stem);

  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  graft_module *module = graft_load(session, object.path, object.bytes, object.size, &error);
  check(error);
  void *library = dlopen(text("./%s.so", stem), RTLD_NOW);
  if (!library)
    fail("%s", dlerror());

  struct trial trials[] = {
      {.name = "graft", .run = take_steps, .context = graft_lookup(module, "run")},
      {.name = "dlopen", .run = take_steps, .context = dlsym(library, "run")},
  };
  time_trials(trials, COUNT(trials));
  *(struct result *)result = (struct result){trials[0].seconds, trials[1].seconds};
}

SUITE(tls, "A call that increments a thread-local") {
  struct result results[COUNT(models)];
  printf("  %-24s %12s %16s\n", "", "graft", "shared library");
  for (size_t i = 0; i < COUNT(models); i++) {
    in_child(measure, &models[i], &results[i], sizeof results[i]);
    printf("  %-24s %9.2f ns %13.2f ns\n", models[i].name, results[i].graft / STEPS * 1e9,
           results[i].native / STEPS * 1e9);
  }
  for (size_t i = 0; i < COUNT(models); i++)
    expect_at_most(text("cost against a shared library, %s", models[i].name),
                   results[i].graft / results[i].native, 1.5, "x");
}
