/* <graft/bpf.h>: hosts' helpers and externs, globals, traps, threads and memory. */
#include "support/bpf.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char source[] =
    "typedef unsigned long long u64;\n"
    "extern u64 scale(u64);\n"
    "extern u64 base;\n"
    "extern u64 optional(void) __attribute__((weak));\n"
    "static u64 (*const reverse)(char *, u64) = (void *)1000;\n"
    "const volatile u64 step = 1;\n"
    "u64 total;\n"
    "u64 use_host(u64 x) { u64 (*volatile f)(u64) = scale; return scale(x) + f(base); }\n"
    "u64 use_optional(u64 x) { return x ? optional() : optional == 0; }\n"
    "u64 reverse_local(void) { char text[4] = \"abc\"; reverse(text, 3); return text[0]; }\n"
    "u64 reverse_at(char *at, u64 size) { return reverse(at, size); }\n"
    "u64 step_address(void) { return (u64)&step; }\n"
    "u64 add(void) { return __sync_fetch_and_add(&total, step); }\n"
    "u64 peek(u64 *at) { return *at; }\n"
    "u64 last(unsigned char *data, u64 size) { return data[size - 1]++; }\n"
    "u64 own_stack(u64 x) { volatile u64 slots[8]; u64 sum = 0;\n"
    "  for (int i = 0; i < 800; i++) { slots[i & 7] = x; sum += slots[i / 2 & i & 7]; }\n"
    "  return sum; }\n"
    "u64 stack_litter(u64 x) { u64 slot, *volatile at = &slot, old = *at; *at = x; return old; }\n";

static struct file object;

static uint64_t scale(graft_bpf_call *call, const uint64_t arguments[5], void *factor) {
  if (arguments[0] == 13)
    graft_bpf_fail(call, "unlucky");
  return arguments[0] * *(uint64_t *)factor;
}

static uint64_t reverse(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)context;
  size_t size = arguments[1];
  char *text = graft_bpf_readable(call, arguments[0], size)
                   ? graft_bpf_writable(call, arguments[0], size)
                   : NULL;
  for (size_t i = 0; text && i < size / 2; i++) {
    char first = text[i];
    text[i] = text[size - 1 - i];
    text[size - 1 - i] = first;
  }
  return 0;
}

static graft_module *try_link(graft_session *session, uint64_t flags, graft_error **error) {
  static uint64_t factor = 3;
  uint64_t base = 100;
  graft_link *link = graft_link_new(session, NULL, error);
  if (!link)
    return NULL;
  graft_bpf_configure(link, &(graft_bpf_options){sizeof(graft_bpf_options), .flags = flags});
  graft_bpf_add_function(link, "scale", scale, &factor);
  graft_bpf_add_variable(link, "base", &base, sizeof base);
  graft_bpf_add_helper(link, 1000, reverse, NULL);
  graft_link_add(link, "test.bpf.o", object.bytes, object.size, 0);
  return graft_link_finish(link, error);
}

static uint64_t engine;
static graft_session *session;
static graft_module *module;

static int set_up(void **state) {
  (void)state;
  graft_error *error;
  if (!object.bytes)
    object = compile_bpf(source);
  session = graft_session_new(NULL, NULL);
  module = try_link(session, engine, &error);
  assert_no_error(error);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static void externs_and_helpers_reach_the_host(void **state) {
  (void)state;
  assert_int_equal(must_run(module, "use_host", 2, 0), 306);
  *(uint64_t *)must_lookup(module, "base") = 10;
  assert_int_equal(must_run(module, "use_host", 2, 0), 36);
  assert_int_equal(must_run(module, "reverse_local", 0, 0), 'c');
  assert_int_equal(must_run(module, "use_optional", 0, 0), 1);
  assert_error(must_trap(module, "use_optional", 1, 0), GRAFT_ERROR_TRAP, "nothing defines it");
  assert_error(must_trap(module, "use_host", 13, 0), GRAFT_ERROR_TRAP, "scale: unlucky");
}

static void helpers_get_only_the_programs_memory(void **state) {
  (void)state;
  uint64_t constant = must_run(module, "step_address", 0, 0);
  assert_error(must_trap(module, "reverse_at", constant, 8), GRAFT_ERROR_TRAP, "to constants");
  assert_error(must_trap(module, "reverse_at", constant, UINT64_MAX), GRAFT_ERROR_TRAP, "read of");
  assert_error(must_trap(module, "reverse_at", (uintptr_t)&constant, 8), GRAFT_ERROR_TRAP,
               "helper 1000: read of 8 bytes");
}

static void externs_are_not_native_symbols(void **state) {
  (void)state;
  graft_error *error;
  assert_true(graft_define(session, "scale", (void *)scale, NULL));
  assert_null(graft_load(session, "test.bpf.o", object.bytes, object.size, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "scale");

  graft_link_options options = {sizeof options, .flags = GRAFT_LINK_PUBLISH};
  graft_link *link = graft_link_new(session, &options, NULL);
  graft_link_add(link, "test.bpf.o", object.bytes, object.size, 0);
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "cannot be published");
}

static graft_bpf_variable variable_named(const char *name) {
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    if (strcmp(variable.name, name) == 0)
      break;
  assert_string_equal(variable.name, name);
  return variable;
}

static void the_host_shares_globals(void **state) {
  (void)state;
  assert_true(variable_named("step").is_constant);
  *(uint64_t *)variable_named("step").value = 5;
  must_run(module, "add", 0, 0);
  assert_int_equal(*(uint64_t *)must_lookup(module, "total"), 5);
  assert_null(graft_lookup(module, "add"));

  graft_bpf_variable total = variable_named("total");
  char text[4];
  *(uint64_t *)total.value = 123456;
  assert_int_equal(graft_bpf_format(total.type, total.value, 8, text, sizeof text), 6);
  assert_string_equal(text, "123");
}

static void programs_are_found_by_name(void **state) {
  (void)state;
  graft_error *error;
  assert_true(graft_module_is_bpf(module));
  assert_string_equal(graft_bpf_program_name(must_find_program(module, "peek")), "peek");
  assert_null(graft_bpf_find_program(module, "total", &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "no function 'total'");
  assert_null(graft_bpf_find_program(module, NULL, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "10 programs: use_host, ");
}

static void data_is_copied_in_and_out(void **state) {
  (void)state;
  for (size_t size = 1; size < 4000000; size *= 7) {
    uint8_t *data = malloc(size), first = 0;
    assert_non_null(data);
    memset(data, 9, size);
    size_t room = 1;
    uint64_t result = 0;
    graft_bpf_run_options options = {sizeof options, .data = data, .data_size = size,
                                     .output = &first, .output_size = &room};
    assert_true(graft_bpf_run(must_find_program(module, "last"), &options, &result, NULL));
    assert_int_equal(result, 9);
    assert_int_equal(data[size - 1], 9);
    assert_int_equal(first, size == 1 ? 10 : 9);
    assert_int_equal(room, size);
    free(data);
  }
}

static void on_signal(int number) {
  (void)number;
  abort();
}

static void traps_need_no_signals(void **state) {
  (void)state;
  struct sigaction ours = {.sa_handler = on_signal}, before, after;
  sigset_t all, mask;
  sigfillset(&all);
  sigaction(SIGSEGV, &ours, &before);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  graft_error *error = must_trap(module, "peek", (uintptr_t)&all, 0);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  sigaction(SIGSEGV, &before, &after);
  assert_ptr_equal(after.sa_handler, on_signal);
  assert_error(error, GRAFT_ERROR_TRAP, "<stdin>:14): read of 8 bytes");

  /* The upper half of a pointer counts too. */
  uint64_t step = must_run(module, "step_address", 0, 0);
  assert_int_equal(must_run(module, "peek", step, 0), 1);
  assert_error(must_trap(module, "peek", step + (1ULL << 32), 0), GRAFT_ERROR_TRAP, "outside");
}

enum {
  THREADS = 4,
  ROUNDS = 200,
};

/* Returns NULL if all went well. */
static void *hammer(void *number) {
  const graft_bpf_program *add = graft_bpf_find_program(module, "add", NULL);
  const graft_bpf_program *peek = graft_bpf_find_program(module, "peek", NULL);
  const graft_bpf_program *own_stack = graft_bpf_find_program(module, "own_stack", NULL);
  graft_bpf_run_options options = {sizeof options, .arguments = {(uintptr_t)number}};
  for (int i = 0; i < ROUNDS; i++) {
    uint64_t sum = 0;
    if (!graft_bpf_run(add, NULL, NULL, NULL) || graft_bpf_run(peek, NULL, NULL, NULL) ||
        !graft_bpf_run(own_stack, &options, &sum, NULL) || sum != 800 * (uintptr_t)number)
      return number;
  }
  return NULL;
}

static void threads_run_at_once(void **state) {
  (void)state;
  pthread_t threads[THREADS];
  for (size_t i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, hammer, (void *)(i + 1)), 0);
  for (size_t i = 0; i < THREADS; i++) {
    void *failure;
    pthread_join(threads[i], &failure);
    assert_null(failure);
  }
  assert_int_equal(*(uint64_t *)must_lookup(module, "total"), THREADS * ROUNDS);
}

static void a_module_sees_nothing_of_the_one_before(void **state) {
  (void)state;
  must_run(module, "add", 0, 0);
  must_run(module, "stack_litter", 77, 0);
  assert_int_equal(must_run(module, "stack_litter", 77, 0), 77);
  assert_true(graft_unload(module, NULL));
  module = try_link(session, engine, NULL);
  assert_int_equal(must_run(module, "add", 0, 0), 0);
  assert_int_equal(must_run(module, "stack_litter", 0, 0), 0);
}

static void a_memory_limit_fails_cleanly(void **state) {
  (void)state;
  bool has_run = false;
  for (size_t limit = 4096; !has_run; limit += 4096) {
    graft_session_options options = {sizeof options, .memory_limit = limit};
    graft_error *error;
    graft_session *limited = graft_session_new(&options, &error);
    graft_module *linked = limited ? try_link(limited, engine, &error) : NULL;
    has_run = linked && graft_bpf_run(must_find_program(linked, "add"), NULL, NULL, &error);
    if (!has_run)
      assert_error(error, GRAFT_ERROR_NO_MEMORY, "");
    graft_session_free(limited);
  }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(externs_and_helpers_reach_the_host),
      TEST(helpers_get_only_the_programs_memory),
      TEST(externs_are_not_native_symbols),
      TEST(the_host_shares_globals),
      TEST(programs_are_found_by_name),
      TEST(data_is_copied_in_and_out),
      TEST(traps_need_no_signals),
      TEST(threads_run_at_once),
      TEST(a_module_sees_nothing_of_the_one_before),
      TEST(a_memory_limit_fails_cleanly),
  };
  int failures = cmocka_run_group_tests_name("compiled", tests, NULL, NULL);
  engine = GRAFT_BPF_INTERPRET;
  return failures + cmocka_run_group_tests_name("interpreted", tests, NULL, NULL);
}
