/* What a host can say about where symbols come from, and can ask of a session's modules. */
#include "support/host.h"

#include <graft/graph.h>
#include <graft/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define SHARED (GRAFT_LINK_PUBLISH | GRAFT_LINK_SHARE_WEAK)

static graft_session *session;
static char notes[256];

/* Linked code uses these. */
void note(const char *text) {
  snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s ", text);
}

long in_host(void) {
  return 100;
}

static int open_session(void **state) {
  (void)state;
  session = must_open((graft_session_options){0});
  notes[0] = '\0';
  return 0;
}

static int close_session(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static void reopen(uint64_t flags) {
  graft_session_free(session);
  session = must_open((graft_session_options){.flags = flags});
}

static graft_module *must_link(const char *name, struct file object, uint64_t flags) {
  graft_error *error;
  graft_module *module = try_link(session, name, object, flags, &error);
  assert_no_error(error);
  return module;
}

static graft_link *start_link(struct file object, uint64_t flags) {
  graft_link_options options = {.size = sizeof options, .flags = flags};
  graft_link *link = graft_link_new(session, &options, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  return link;
}

/* An archive of one member. compile() appends "-c SOURCE -o OUTPUT" to the command. */
static struct file archive_of(const char *language, const char *source) {
  char command[256];
  snprintf(command, sizeof command,
           "sh -c 'for out; do :; done; gcc -O2 -fPIC -x %s \"$@\" && mv \"$out\" \"$out.m\" && "
           "ar rcs \"$out\" \"$out.m\" && rm \"$out.m\"' sh",
           language);
  return compile(command, source);
}

/* ---- Definitions that give way ---- */

static void weak_and_common_definitions_are_shared(void **state) {
  (void)state;
  struct file object = compile("gcc -O2 -fPIC -fcommon -x c",
                               "#define WEAK __attribute__((weak))\n"
                               "long common; WEAK long data; WEAK _Thread_local long local; WEAK "
                               "long in_host(void) { return 0; }\n"
                               "WEAK __attribute__((visibility(\"hidden\"))) long own;\n"
                               "long check(void) { return in_host() + ++common * 1000 + ++data * "
                               "100 + ++local * 10 + ++own; }");
  graft_module *first = must_link("first.o", object, SHARED);
  graft_module *second = must_link("second.o", object, SHARED);
  graft_module *apart = must_link("apart.o", object, 0);
  assert_int_equal(call_long(first, "check"), 1111);
  assert_int_equal(call_long(second, "check"), 2221);
  assert_int_equal(call_long(apart, "check"), 1111);
  assert_ptr_equal(must_lookup(second, "in_host"), must_lookup(first, "in_host"));
  assert_ptr_equal(must_lookup(second, "common"), must_lookup(first, "common"));
  assert_ptr_not_equal(must_lookup(second, "check"), must_lookup(first, "check"));
  graft_error *error;
  assert_false(graft_unload(first, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, "it is used by second.o");
}

static void common_does_not_give_way_to_less_room(void **state) {
  (void)state;
  must_link("small.o", assemble(".comm c, 8"), SHARED);
  graft_error *error;
  assert_null(try_link(session, "large.o", assemble(".comm c, 16"), SHARED, &error));
  assert_error(error, GRAFT_ERROR_DUPLICATE, "'c' has 16 bytes, but small.o defines it with 8");
}

static bool import_value(graft_graph *graph, void *context) {
  (void)context;
  return graft_graph_make_import(graph, graft_graph_find_symbol(graph, "value"));
}

static void pass_turns_a_definition_into_an_import(void **state) {
  (void)state;
  struct file object = compile_c("long value = 1; long check(void) { return value; }");
  graft_link *link = start_link(object, 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, import_value, NULL);
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "'value', needed by a.o");

  graft_module *provider = must_publish(session, "value.o", compile_c("long value = 2;"));
  for (graft_pass_point point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_PRUNE; point++) {
    link = start_link(object, 0);
    graft_link_add_pass(link, point, import_value, NULL);
    graft_module *module = must_finish(link);
    assert_int_equal(call_long(module, "check"), 2);
    assert_null(graft_lookup(module, "value"));
  }
  assert_false(graft_unload(provider, NULL));
}

/* ---- Members that a pass pulls in ---- */

static bool want_member(graft_graph *graph, void *context) {
  (void)context;
  return graft_graph_add_external(graph, "member", GRAFT_SYMBOL_ROOT) != GRAFT_NONE;
}

static graft_link *link_with_late_member(struct file object, struct file archive, uint64_t flags) {
  graft_link *link = start_link(object, flags);
  graft_link_add(link, "lib.a", archive.bytes, archive.size, 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, want_member, NULL);
  return link;
}

static void late_member_cannot_ask_for_an_executable_stack(void **state) {
  (void)state;
  struct file archive = archive_of(
      "assembler", ".data; .globl member; member: .quad 0; .section .note.GNU-stack, \"x\"");
  graft_error *error;
  assert_null(graft_link_finish(link_with_late_member(compile_c("int a;"), archive, 0), &error));
  assert_error(error, GRAFT_ERROR_UNSUPPORTED, "asks for an executable stack");
}

static void late_members_weak_definition_gives_way(void **state) {
  (void)state;
  graft_module *first = must_publish(session, "first.o", compile_c("long value = 5;"));
  struct file object = compile_c("extern long value __attribute__((weak)); long *used = &value;");
  struct file archive = archive_of("c", "long member; __attribute__((weak)) long value = 6;");
  graft_module *module = must_finish(link_with_late_member(object, archive, GRAFT_LINK_SHARE_WEAK));
  assert_ptr_equal(*(void **)must_lookup(module, "used"), must_lookup(first, "value"));
}

/* ---- Asking a session ---- */

static void looks_up_across_the_session(void **state) {
  (void)state;
  struct file object = compile_c("long value;");
  graft_module *found = must_load(session, "private.o", object);
  assert_null(graft_session_lookup(session, "value", &found));
  assert_null(found);
  graft_module *first = must_publish(session, "first.o", object);
  graft_module *second = must_publish(session, "second.o", object);
  assert_ptr_equal(graft_session_lookup(session, "value", &found), must_lookup(first, "value"));
  assert_ptr_equal(found, first);
  must_unload(first);
  assert_ptr_equal(graft_session_lookup(session, "value", NULL), must_lookup(second, "value"));
  graft_define(session, "value", notes, NULL);
  assert_ptr_equal(graft_session_lookup(session, "value", &found), notes);
  assert_null(found);
}

static void lists_exports(void **state) {
  (void)state;
  graft_module *module = must_load(
      session, "a.o",
      compile_c(
          "long array[3]; static long own; __attribute__((visibility(\"hidden\"))) long hidden;\n"
          "long *function(void) { return &own; }"));
  graft_export item = {.size = sizeof item};
  size_t count = 0;
  for (; graft_module_get_export(module, count, &item); count++) {
    assert_ptr_equal(item.address, must_lookup(module, item.name));
    if (item.flags & GRAFT_SYMBOL_FUNCTION)
      assert_string_equal(item.name, "function");
    else
      assert_int_equal(item.length, 3 * sizeof(long));
  }
  assert_int_equal(count, 2);
}

/* A million names would be slow here; this many take the maps through several doublings. */
static void many_names_come_and_go(void **state) {
  (void)state;
  enum {
    COUNT = 5000
  };
  static graft_module *modules[COUNT];
  struct file object = compile_c("long nAAAAA;");
  char *digits = memmem(object.bytes, object.size, "AAAAA", 5), name[16];
  for (int i = 0; i < COUNT; i++) {
    snprintf(name, sizeof name, "%05d", i);
    memcpy(digits, name, 5);
    modules[i] = must_publish(session, "n.o", object);
    if (i % 3 == 2)
      must_unload(modules[i - 1]);
  }
  for (int i = 0; i < COUNT - 1; i++) {
    graft_module *found;
    snprintf(name, sizeof name, "n%05d", i);
    graft_session_lookup(session, name, &found);
    assert_ptr_equal(found, i % 3 == 1 ? NULL : modules[i]);
  }
}

/* Symbols overlap at random, and a search of them all is the oracle. */
static void symbolize_finds_the_innermost_symbol(void **state) {
  (void)state;
  enum {
    BYTES = 4000,
    COUNT = 300
  };
  uint32_t starts[COUNT], sizes[COUNT];
  uint64_t seed = 1;
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_graph *graph = graft_link_graph(link);
  graft_block block = graft_graph_add_block(
      graph, graft_graph_add_section(graph, ".data", GRAFT_DATA), NULL, BYTES, 1);
  char name[16];
  for (int i = 0; i < COUNT; i++) {
    starts[i] = i ? next_random(&seed) % (BYTES - 200) : 0;
    sizes[i] = next_random(&seed) % (i % 20 ? 12 : 200);
    snprintf(name, sizeof name, "%d", i);
    graft_graph_add_symbol(graph, name, block, starts[i], sizes[i], GRAFT_SYMBOL_GLOBAL);
  }
  const char *base = must_lookup(must_finish(link), "0");
  for (uint32_t at = 0; at < BYTES; at++) {
    int best = -1;
    for (int i = 0; i < COUNT; i++)
      if (at - starts[i] < (sizes[i] ? sizes[i] : 1) && (best < 0 || starts[i] > starts[best]))
        best = i;
    graft_location location = {.size = sizeof location};
    assert_true(graft_symbolize(session, base + at, &location));
    assert_int_equal(location.symbol ? strtol(location.symbol, NULL, 10) : -1, best);
  }
}

/* ---- Starting and ending ---- */

static struct file with_destructor(void) {
  return compile("g++ -O2 -fPIC -fno-exceptions -x c++",
                 "extern \"C\" { void note(const char *); extern void *__dso_handle;\n"
                 "struct S { const char *name; ~S() { note(name); } };\n"
                 "S global{\"static\"}; thread_local S local{\"thread\"};\n"
                 "long check() { return *local.name ? (long)&__dso_handle : 0; } }");
}

static void destructors_run_without_unloading(void **state) {
  (void)state;
  graft_module *module = must_load(session, "a.o", with_destructor());
  long handle = call_long(module, "check");
  assert_true(graft_run_destructors(module, NULL) && graft_run_destructors(module, NULL));
  assert_string_equal(notes, "thread static ");
  assert_int_equal(call_long(module, "check"), handle);
  must_unload(module);
  assert_string_equal(notes, "thread static ");
}

static void host_supplies_dso_handle(void **state) {
  (void)state;
  static char handle;
  assert_true(graft_define(session, "__dso_handle", &handle, NULL));
  graft_module *module = must_load(session, "a.o", with_destructor());
  assert_ptr_equal(call_long(module, "check"), &handle);
  must_unload(module);
  assert_string_equal(notes, "thread static ");
}

static void reload_keeps_the_hosts_dso_handle(void **state) {
  (void)state;
  static char handle;
  struct file object = compile_c("extern char __dso_handle; int on_exit(void *, void *);\n"
                                 "long check(void) { return (long)&__dso_handle; }\n"
                                 "int needs_own_handle(void) { return on_exit(0, 0); }");
  struct file edited = compile_c("extern char __dso_handle; int atexit(void *);\n"
                                 "long check(void) { return (long)&__dso_handle + 1; }\n"
                                 "int needs_own_handle(void) { return atexit(0); }");
  assert_true(graft_define(session, "__dso_handle", &handle, NULL));
  graft_module *module = must_link("a.o", object, GRAFT_LINK_RELOADABLE);
  assert_true(graft_reload(module, "a.o", edited.bytes, edited.size, NULL));
  assert_ptr_equal(call_long(module, "check"), &handle + 1);
}

static void count_call(void *count) {
  ++*(int *)count;
}

static long add_context(long value, const long *context) {
  return value + *context;
}

static bool define_thunk(graft_graph *graph, void *unused) {
  (void)unused;
  return graft_graph_define_thunk(graph, graft_graph_find_symbol(graph, "add"), (void *)add_context,
                                  2, graft_graph_find_symbol(graph, "context"));
}

static void host_adds_a_thunk_and_a_destructor(void **state) {
  (void)state;
  graft_link *link = start_link(
      compile_c("long context = 40; long add(long); long check(void) { return add(2); }"), 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, define_thunk, NULL);
  graft_module *module = must_finish(link);
  assert_int_equal(call_long(module, "check"), 42);
  int count = 0;
  assert_true(graft_module_add_destructor(module, count_call, &count, NULL));
  must_unload(module);
  assert_int_equal(count, 1);
}

static void modules_are_given_up_in_any_order(void **state) {
  (void)state;
  graft_module *base = must_publish(session, "base.o", compile_c("long base(void) { return 1; }"));
  graft_module *user = must_load(session, "user.o",
                                 compile_c("long base(void); long check(void) { return base(); }"));
  assert_true(graft_unload_when_unused(base, NULL));
  assert_null(graft_session_lookup(session, "base", NULL));
  assert_int_equal(call_long(user, "check"), 1);
  assert_int_equal(stats_of(session).modules, 2);
  assert_true(graft_unload_when_unused(user, NULL));
  assert_int_equal(stats_of(session).module_bytes, 0);
}

/* After a fork, writing an ifunc's slot takes a new file to copy the shared pages to. */
static void start_without_descriptors(void) {
  graft_module *module = must_link(
      "a.o",
      compile_c(
          "void note(const char *); static long one(void) { return 1; }\n"
          "static void *pick(void) { return one; } long f(void) __attribute__((ifunc(\"pick\")));\n"
          "long check(void) { return f(); }\n"
          "__attribute__((constructor)) static void a(void) { note(\"started\"); }"),
      GRAFT_LINK_DEFER_START);
  pid_t child = fork_for_test();
  if (!child)
    _exit(0);
  wait_for_child(child);
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
  bool has_started = graft_start(module, 0, NULL, NULL);
  setrlimit(RLIMIT_NOFILE, &limit);
  assert_false(has_started);
  assert_true(graft_start(module, 0, NULL, NULL));
  assert_false(graft_start(module, 0, NULL, NULL));
  assert_string_equal(notes, "started ");
  assert_int_equal(call_long(module, "check"), 1);
}

static void failed_start_can_be_retried(void **state) {
  (void)state;
  run_in_child(start_without_descriptors);
}

static void perf_is_turned_on_later(void **state) {
  (void)state;
  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  must_load(session, "a.o", compile_c("long before(void) { return 1; }"));
  graft_error *error;
  assert_false(graft_session_enable(session, GRAFT_SESSION_NO_PROCESS_SYMBOLS, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "graft_session_enable");
  assert_true(graft_session_enable(session, GRAFT_SESSION_PERF_MAP, NULL));
  must_load(session, "b.o", compile_c("long after(void) { return 1; }"));
  struct file map = read_file(path);
  unlink(path);
  assert_non_null(memmem(map.bytes, map.size, " after\n", 7));
  assert_null(memmem(map.bytes, map.size, "before", 6));
}

/* ---- The resolver ---- */

static long from_resolver(void) {
  return 1;
}

static void *resolve(void *context, graft_link *link, const char *symbol) {
  note(symbol);
  if (!strcmp(symbol, "forbidden"))
    graft_link_fail(link, GRAFT_ERROR_UNSUPPORTED, "not allowed here\nask the administrator");
  return context ? graft_lookup(*(graft_module **)context, symbol) : (void *)from_resolver;
}

static void resolver_comes_first_or_last(void **state) {
  (void)state;
  struct file object = compile_c(
      "long in_host(void), other(void); long check(void) { return in_host() + other(); }");
  graft_session_set_resolver(session, resolve, NULL);
  assert_int_equal(call_long(must_load(session, "a.o", object), "check"), 2);
  reopen(GRAFT_SESSION_RESOLVER_LAST);
  graft_session_set_resolver(session, resolve, NULL);
  notes[0] = '\0';
  assert_int_equal(call_long(must_load(session, "a.o", object), "check"), 101);
  assert_string_equal(notes, "other ");
}

static void resolver_is_asked_once_while_its_answer_lasts(void **state) {
  (void)state;
  struct file user = compile_c("long other(void); long check(void) { return other(); }");
  reopen(GRAFT_SESSION_CACHE_RESOLVER);
  graft_module *provider = must_load(session, "1.o", compile_c("long other(void) { return 1; }"));
  graft_session_set_resolver(session, resolve, (void *)&provider);
  must_unload(must_load(session, "a.o", user));
  must_load(session, "b.o", user);
  assert_string_equal(notes, "other ");
  assert_false(graft_unload(provider, NULL));
  assert_true(graft_unload_with_dependants(provider, NULL));
  provider = must_load(session, "2.o", compile_c("long other(void) { return 2; }"));
  assert_int_equal(call_long(must_load(session, "c.o", user), "check"), 2);
  assert_string_equal(notes, "other other ");
}

static void resolver_fails_with_its_own_message(void **state) {
  (void)state;
  graft_session_set_resolver(session, resolve, NULL);
  assert_error(must_refuse(session, compile_c("extern long forbidden; long *p = &forbidden;")),
               GRAFT_ERROR_UNSUPPORTED,
               "not allowed here\n  ask the administrator\n  while looking for 'forbidden'");
  assert_int_equal(stats_of(session).module_bytes, 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_session, close_session)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(weak_and_common_definitions_are_shared),
      TEST(common_does_not_give_way_to_less_room),
      TEST(pass_turns_a_definition_into_an_import),
      TEST(late_member_cannot_ask_for_an_executable_stack),
      TEST(late_members_weak_definition_gives_way),
      TEST(looks_up_across_the_session),
      TEST(lists_exports),
      TEST(many_names_come_and_go),
      TEST(symbolize_finds_the_innermost_symbol),
      TEST(destructors_run_without_unloading),
      TEST(host_supplies_dso_handle),
      TEST(reload_keeps_the_hosts_dso_handle),
      TEST(host_adds_a_thunk_and_a_destructor),
      TEST(modules_are_given_up_in_any_order),
      TEST(failed_start_can_be_retried),
      TEST(perf_is_turned_on_later),
      TEST(resolver_comes_first_or_last),
      TEST(resolver_is_asked_once_while_its_answer_lasts),
      TEST(resolver_fails_with_its_own_message),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
