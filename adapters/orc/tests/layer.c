/* The layer under LLJIT, through LLVM's C interface, which is much the same in every version. */
#include "support/host.h"

#include <graft/orc.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <llvm/Config/llvm-config.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static LLVMOrcLLJITRef jit;
static graft_session *session;
static char notes[256], reports[2048];

/* Linked code uses these. */
_Thread_local long host_thread_local = 7;
long host_variable = 5;
void note(const char *text) {
  snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s ", text);
}

static void check(LLVMErrorRef error) {
  if (error)
    fail_msg("%s\n%s", LLVMGetErrorMessage(error), reports);
}

static void report(void *context, LLVMErrorRef error) {
  (void)context;
  char *message = LLVMGetErrorMessage(error);
  snprintf(reports + strlen(reports), sizeof reports - strlen(reports), "%s\n", message);
  LLVMDisposeErrorMessage(message);
}

static LLVMOrcObjectLayerRef make_layer(void *context, LLVMOrcExecutionSessionRef orc,
                                        const char *triple) {
  LLVMOrcObjectLayerRef layer = graft_orc_layer_creator(context, orc, triple);
  session = graft_orc_session(layer);
  return layer;
}

static int open_jit(void **state) {
  (void)state;
  notes[0] = reports[0] = '\0';
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, make_layer, NULL);
  check(LLVMOrcCreateLLJIT(&jit, builder));
  LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(jit), report, NULL);
  LLVMOrcDefinitionGeneratorRef process;
  check(LLVMOrcCreateDynamicLibrarySearchGeneratorForProcess(&process, 0, NULL, NULL));
  if (LLVM_VERSION_MAJOR < 17) /* later ones search the process by default */
    LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(jit), process);
  else
    LLVMOrcDisposeDefinitionGenerator(process);
  return 0;
}

static int close_jit(void **state) {
  (void)state;
  if (jit)
    check(LLVMOrcDisposeLLJIT(jit));
  jit = NULL;
  assert_string_equal(reports, "");
  return 0;
}

static LLVMOrcResourceTrackerRef new_tracker(void) {
  return LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit));
}

static LLVMOrcResourceTrackerRef add_tracked(const char *name, struct file object) {
  LLVMOrcResourceTrackerRef tracker = new_tracker();
  LLVMMemoryBufferRef buffer =
      LLVMCreateMemoryBufferWithMemoryRangeCopy((const char *)object.bytes, object.size, name);
  check(LLVMOrcLLJITAddObjectFileWithRT(jit, tracker, buffer));
  return tracker;
}

/* Releasing a tracker hands what it has to the default one. */
static void add(const char *name, struct file object) {
  LLVMOrcReleaseResourceTracker(add_tracked(name, object));
}

static void drop(LLVMOrcResourceTrackerRef tracker) {
  check(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
}

static void *lookup(const char *name) {
  LLVMOrcExecutorAddress address;
  check(LLVMOrcLLJITLookup(jit, &address, name));
  return (void *)address;
}

static long run(const char *name) {
  return ((long (*)(void))lookup(name))();
}

static void assert_link_fails(const char *name, const char *text) {
  LLVMOrcExecutorAddress address;
  LLVMErrorRef error = LLVMOrcLLJITLookup(jit, &address, name);
  assert_non_null(error);
  LLVMConsumeError(error);
  if (!strstr(reports, text))
    fail_msg("'%s' is not among the reports: %s", text, reports);
  reports[0] = '\0';
}

static LLVMOrcResourceTrackerRef add_ir(const char *text) {
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "ir");
  LLVMModuleRef module;
#if LLVM_VERSION_MAJOR >= 22
  LLVMContextRef context = LLVMContextCreate();
  LLVMOrcThreadSafeContextRef safe = LLVMOrcCreateNewThreadSafeContextFromLLVMContext(context);
  assert_false(LLVMParseIRInContext2(context, buffer, &module, NULL));
  LLVMDisposeMemoryBuffer(buffer);
#else
  LLVMOrcThreadSafeContextRef safe = LLVMOrcCreateNewThreadSafeContext();
  assert_false(
      LLVMParseIRInContext(LLVMOrcThreadSafeContextGetContext(safe), buffer, &module, NULL));
#endif
  LLVMOrcResourceTrackerRef tracker = new_tracker();
  check(LLVMOrcLLJITAddLLVMIRModuleWithRT(jit, tracker,
                                          LLVMOrcCreateNewThreadSafeModule(module, safe)));
  LLVMOrcDisposeThreadSafeContext(safe);
  return tracker;
}

static void runs_and_removes_ir(void **state) {
  (void)state;
  for (int i = 0; i < 2; i++) {
    LLVMOrcResourceTrackerRef tracker = add_ir("declare i64 @labs(i64)\n"
                                               "define i64 @f() {\n"
                                               "  %r = call i64 @labs(i64 -42) nobuiltin\n"
                                               "  ret i64 %r\n}");
    assert_int_equal(run("f"), 42);
    graft_location location = {.size = sizeof location};
    assert_true(graft_symbolize(session, lookup("f"), &location));
    assert_string_equal(location.symbol, "f");
    drop(tracker);
    assert_int_equal(stats_of(session).module_bytes, 0);
  }
}

/* f0 calls f1, and so on around to f0. */
static struct file ring_member(int index, int count) {
  char source[256];
  snprintf(source, sizeof source,
           "long f%2$d(long); long f%1$d(long n) { return n ? f%2$d(n - 1) + 1 : 0; }", index,
           (index + 1) % count);
  return compile_c(source);
}

enum {
  RING = 4
};
static struct file ring[RING];

static void cycle_is_removed_in_any_order(void **state) {
  (void)state;
  for (int first = 0; first < RING; first++) {
    LLVMOrcResourceTrackerRef trackers[RING];
    for (int i = 0; i < RING; i++)
      trackers[i] = add_tracked("ring.o", ring[i]);
    assert_int_equal(((long (*)(long))lookup("f0"))(10), 10);
    for (int i = 0; i < RING; i++)
      drop(trackers[(first + i) % RING]);
    assert_int_equal(stats_of(session).module_bytes, 0);
  }
}

static void *call_ring(void *name) {
  LLVMOrcExecutorAddress address;
  return LLVMOrcLLJITLookup(jit, &address, name) ? NULL : (void *)((long (*)(long))address)(9);
}

static void threads_link_one_cycle(void **state) {
  (void)state;
  static char *const names[RING] = {"f0", "f1", "f2", "f3"};
  for (int round = 0; round < 200; round++) {
    LLVMOrcResourceTrackerRef trackers[RING];
    pthread_t threads[RING];
    for (int i = 0; i < RING; i++)
      trackers[i] = add_tracked("ring.o", ring[i]);
    for (int i = 0; i < RING; i++)
      pthread_create(&threads[i], NULL, call_ring, names[i]);
    for (int i = 0; i < RING; i++) {
      void *result;
      pthread_join(threads[i], &result);
      assert_int_equal(result, 9);
    }
    for (int i = 0; i < RING; i++)
      drop(trackers[i]);
  }
  assert_int_equal(stats_of(session).module_bytes, 0);
}

static void weak_definitions_exist_once(void **state) {
  (void)state;
#define COUNTER                                                                                    \
  "inline long &count() { static long n; return n; }\n"                                            \
  "__attribute__((visibility(\"hidden\"))) inline long hidden; inline thread_local long local;\n"  \
  "#define NEXT (++count() * 100 + ++hidden * 10 + ++local)\n"
  add("a.o",
      compile("g++ -fPIC -std=c++17 -x c++", COUNTER "extern \"C\" long a() { return NEXT; }"));
  add("b.o",
      compile("g++ -fPIC -std=c++17 -x c++", COUNTER "extern \"C\" long b() { return NEXT; }"));
  assert_int_equal(run("b"), 111);
  assert_int_equal(run("a"), 222);
  add("weak.o",
      compile_c("__attribute__((weak)) long v = 1; long missing(void) __attribute__((weak));\n"
                "long get(void) { return missing ? 0 : v; }"));
  add("strong.o", compile_c("long v = 2;"));
  assert_int_equal(run("get"), 2);
}

static void exceptions_cross_modules(void **state) {
  (void)state;
  add("throw.o",
      compile_cxx("#include <stdexcept>\nvoid raise_it() { throw std::range_error(\"far\"); }"));
  add("catch.o",
      compile_cxx("#include <stdexcept>\nvoid raise_it();\n"
                  "extern \"C\" long f() { try { raise_it(); } catch (std::exception &e) "
                  "{ return e.what()[0]; } return 0; }"));
  assert_int_equal(run("f"), 'f');
}

static struct file with_static_object(const char *name, const char *other) {
  char source[512];
  snprintf(
      source, sizeof source,
      "#include <stdlib.h>\n"
      "extern \"C\" { void note(const char *); long %2$s(); long %1$s() { return 1; } }\n"
      "namespace { struct S { S() { %2$s(); note(\"+%1$s\"); atexit([] { note(\"atexit\"); }); }\n"
      "                  ~S() { %2$s(); note(\"-%1$s\"); } } s; }",
      name, other);
  return compile_cxx(source);
}

static void destructors_run_at_removal(void **state) {
  (void)state;
  LLVMOrcResourceTrackerRef base = add_tracked("base.o", with_static_object("base", "random"));
  LLVMOrcResourceTrackerRef user = add_tracked("user.o", with_static_object("user", "base"));
  run("user");
  assert_string_equal(notes, "+base +user ");
  drop(base); /* which the other's destructor still needs */
  assert_string_equal(notes, "+base +user ");
  drop(user);
  assert_string_equal(notes, "+base +user -user atexit -base atexit ");
}

static void cycle_is_constructed_and_ends_with_the_jit(void **state) {
  add("a.o", with_static_object("a", "b"));
  add("b.o", with_static_object("b", "a"));
  run("a");
  assert_true(strstr(notes, "+a") && strstr(notes, "+b") && !strchr(notes, '-'));
  close_jit(state);
  assert_true(strstr(notes, "-a") && strstr(notes, "-b"));
}

static void *run_in_thread(void *name) {
  return (void *)run(name);
}

static void thread_locals_are_native(void **state) {
  (void)state;
  add("a.o", compile_c("_Thread_local long a = 1; extern _Thread_local long b;\n"
                       "long bump(void) { return ++a * 10 + ++b; }"));
  add("b.o", compile("gcc -O2 -fPIC -ftls-model=initial-exec -x c",
                     "_Thread_local long b = 2; extern _Thread_local long a, host_thread_local;\n"
                     "long sum(void) { return host_thread_local * 100 + a * 10 + b; }"));
  host_thread_local = 8;
  assert_int_equal(run("bump"), 23);
  assert_int_equal(run("sum"), 823);
  pthread_t thread;
  void *result;
  pthread_create(&thread, NULL, run_in_thread, "sum");
  pthread_join(thread, &result);
  assert_int_equal(result, 712);
}

static void module_is_placed_within_reach(void **state) {
  (void)state;
  add("a.o",
      compile_c("extern long host_variable __attribute__((visibility(\"hidden\")));\n"
                "static long one(void) { return 1; } static void *pick(void) { return one; }\n"
                "long chosen(void) __attribute__((ifunc(\"pick\")));\n"
                "long f(void) { return host_variable + chosen(); }"));
  assert_int_equal(run("f"), 6);
}

static void errors_reach_the_host(void **state) {
  (void)state;
  LLVMOrcResourceTrackerRef bad = add_tracked(
      "bad.o", compile_c("long missing(void), g(void); long f(void) { return missing() + g(); }"));
  LLVMOrcResourceTrackerRef partner =
      add_tracked("partner.o", compile_c("long f(void); long g(void) { return f() + 1; }"));
  assert_link_fails("f", "'missing', needed by bad.o: .text+0x");
  assert_link_fails("g", "");
  drop(bad);
  drop(partner);
  assert_int_equal(stats_of(session).module_bytes, 0);

  add("tls.o", compile_c("_Thread_local long t;"));
  add("plain.o", compile_c("extern long t; long h(void) { return t; }"));
  assert_link_fails("h", "'t' is defined as a thread-local");
  add("good.o", compile_c("long f(void) { return 3; }"));
  assert_int_equal(run("f"), 3);
}

static void trackers_can_be_merged(void **state) {
  (void)state;
  LLVMOrcResourceTrackerRef a = add_tracked("a.o", compile_c("long a(void) { return 1; }"));
  LLVMOrcResourceTrackerRef b = add_tracked("b.o", compile_c("long b(void) { return 2; }"));
  assert_int_equal(run("a") + run("b"), 3);
  LLVMOrcResourceTrackerTransferTo(a, b);
  LLVMOrcReleaseResourceTracker(a);
  assert_int_equal(stats_of(session).modules, 2);
  drop(b);
  assert_int_equal(stats_of(session).modules, 0);
}

/* LLVM's linkers take two mappings or more for each, and Linux allows 65,530. */
static void many_modules_share_mappings(void **state) {
  (void)state;
  struct file object = compile_c("long nAAAAA(void) { return 1; }");
  char *digits = memmem(object.bytes, object.size, "AAAAA", 5), name[16];
  for (int i = 0; i < 40000; i++) {
    snprintf(name, sizeof name, "n%05d", i);
    memcpy(digits, name + 1, 5);
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRange((const char *)object.bytes, object.size, name, false);
    check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), buffer));
    assert_int_equal(run(name), 1);
  }
  assert_in_range(resources_now().graft_mappings, 1, 50);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_jit, close_jit)

static int set_up_llvm(void **state) {
  (void)state;
  for (int i = 0; i < RING; i++)
    ring[i] = ring_member(i, RING);
  return LLVMInitializeNativeTarget() || LLVMInitializeNativeAsmPrinter();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(runs_and_removes_ir),
      TEST(cycle_is_removed_in_any_order),
      TEST(threads_link_one_cycle),
      TEST(weak_definitions_exist_once),
      TEST(exceptions_cross_modules),
      TEST(destructors_run_at_removal),
      TEST(cycle_is_constructed_and_ends_with_the_jit),
      TEST(thread_locals_are_native),
      TEST(module_is_placed_within_reach),
      TEST(errors_reach_the_host),
      TEST(trackers_can_be_merged),
      TEST(many_modules_share_mappings),
  };
  return cmocka_run_group_tests(tests, set_up_llvm, NULL);
}
