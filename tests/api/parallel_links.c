/* Large links on many threads. tests/lit/linking/threads.test has real archives. */
#include "support/host.h"

#include <elf.h>
#include <graft/graph.h>
#include <graft/image.h>
#include <graft/staged.h>
#include <graft/threads.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  OBJECTS = 40,
  POINTERS = 2000,          /* in each object, so that the link has edges enough to share */
  BALLAST_BYTES = 64 << 20, /* that make it large */
  MOST_TASKS = 1024,
};

/* Object N adds its own N to the sum of object N - 1. All have `shared` and its static. */
static const char source[] = "extern \"C\" {\n"
                             "long labs(long);\n"
                             "long sum_BBBB(void);\n"
                             "long atol(const char *);\n"
                             "__attribute__((noinline)) inline long shared(void) {\n"
                             "  static long calls; return ++calls; }\n"
                             "long own_AAAA(void) { return labs(atol(\"AAAA\")) + !shared(); }\n"
                             "extern long (*const table_AAAA[])(void);\n"
                             "long sum_AAAA(void) { return table_AAAA[1999]() + sum_BBBB(); }\n"
                             "long calls_AAAA(void) { return shared(); }\n"
                             "}\n"
                             "asm(\".data; .balign 8; .globl table_AAAA; table_AAAA:\\n\"\n"
                             "    \".rept 2000; .quad own_AAAA; .endr; .text\");\n";

static struct file objects[OBJECTS + 1];
static struct file ballast;

static void renumber(struct file object, const char *placeholder, int number) {
  char digits[16];
  snprintf(digits, sizeof digits, "%04d", number);
  for (uint8_t *found; (found = memmem(object.bytes, object.size, placeholder, 4));)
    memcpy(found, digits, 4);
}

static struct file copy_of(struct file file, size_t size) {
  struct file copy = {calloc(1, size), size};
  assert_non_null(copy.bytes);
  memcpy(copy.bytes, file.bytes, file.size);
  return copy;
}

static int make_inputs(void **state) {
  (void)state;
  struct file pattern = compile("g++ -O1 -fPIC -fno-builtin -ffunction-sections -x c++", source);
  objects[0] = compile_c("long sum_0000(void) { return 0; }");
  for (int i = 1; i <= OBJECTS; i++) {
    objects[i] = copy_of(pattern, pattern.size);
    renumber(objects[i], "AAAA", i);
    renumber(objects[i], "BBBB", i - 1);
  }
  ballast = copy_of(assemble(".section .note.GNU-stack"), BALLAST_BYTES);
  return 0;
}

static graft_link *new_link(graft_session *session, graft_thread_options options, bool is_large) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  options.size = sizeof options;
  graft_link_use_threads(link, &options);
  for (int i = 0; i <= OBJECTS; i++) {
    char name[16];
    snprintf(name, sizeof name, "%d.o", i);
    graft_link_add(link, name, objects[i].bytes, objects[i].size, 0);
  }
  /* Without its zeros, the ballast is the same object. */
  graft_link_add(link, "ballast.o", ballast.bytes, is_large ? ballast.size : 4096, 0);
  return link;
}

static void check_and_unload(graft_module *module) {
  assert_int_equal(call_long(module, "sum_0040"), OBJECTS * (OBJECTS + 1) / 2);
  assert_int_equal(call_long(module, "calls_0007"), OBJECTS + 1);
  must_unload(module);
}

/* ---- Pools ---- */

struct pool {
  struct task {
    void (*run)(void *argument);
    void *argument;
    pthread_t thread;
  } tasks[MOST_TASKS];
  size_t count;
};

static bool only_queue(void *context, void (*task)(void *argument), void *argument) {
  struct pool *pool = context;
  assert_true(pool->count < MOST_TASKS);
  pool->tasks[pool->count++] = (struct task){.run = task, .argument = argument};
  return true;
}

static void *run_task(void *context) {
  const struct task *task = context;
  task->run(task->argument);
  return NULL;
}

static bool start_thread(void *context, void (*task)(void *argument), void *argument) {
  struct pool *pool = context;
  only_queue(pool, task, argument);
  struct task *last = &pool->tasks[pool->count - 1];
  return pthread_create(&last->thread, NULL, run_task, last) == 0;
}

static void join_pool(struct pool *pool) {
  assert_true(pool->count > 0);
  while (pool->count)
    pthread_join(pool->tasks[--pool->count].thread, NULL);
}

/* So the task does all of the loop, and the thread that links does none. */
static bool finish_at_once(void *context, void (*task)(void *argument), void *argument) {
  assert_true(start_thread(context, task, argument));
  join_pool(context);
  return true;
}

static bool refuse(void *context, void (*task)(void *argument), void *argument) {
  (void)context, (void)task, (void)argument;
  return false;
}

static struct pool pool;

static const graft_thread_options setups[] = {
    {.threads = 1},
    {.threads = 2},
    {.threads = 7},
    {.threads = 1000},
    {.threads = 3, .submit = finish_at_once, .context = &pool},
    {.threads = 3, .submit = refuse},
};

static const graft_thread_options *const setups_end = setups + sizeof setups / sizeof *setups;

/* ---- Tests ---- */

static bool resolve(void *context, const char *symbol, uint64_t *address) {
  (void)context;
  *address = symbol[0] == 'l' ? 0x20000000 : 0x700000000000;
  return true;
}

static graft_link *as_image(graft_link *link) {
  graft_image_options options = {sizeof options, 0x10000000, resolve, NULL};
  graft_link_as_image(link, &options);
  return link;
}

static graft_image image_of(const graft_module *module) {
  graft_image image = {.size = sizeof image};
  assert_true(graft_image_get(module, &image));
  return image;
}

static void the_bytes_are_those_of_a_small_link(void **state) {
  graft_image small = image_of(must_finish(as_image(new_link(*state, setups[0], false))));
  assert_true(small.end - small.base > (uint64_t)OBJECTS * POINTERS * 8);
  for (const graft_thread_options *setup = setups; setup < setups_end; setup++) {
    graft_image large = image_of(must_finish(as_image(new_link(*state, *setup, true))));
    assert_int_equal(large.end, small.end);
    assert_memory_equal(large.bytes, small.bytes, small.end - small.base);
  }
}

static void the_code_runs(void **state) {
  for (const graft_thread_options *setup = setups; setup < setups_end; setup++)
    check_and_unload(must_finish(new_link(*state, *setup, true)));
  graft_thread_options with_pool = {.threads = 4, .submit = start_thread, .context = &pool};
  check_and_unload(must_finish(new_link(*state, with_pool, true)));
  join_pool(&pool);
}

/* A helper faults in pages for the output while the objects are read, and has time for some. */
static graft_link *with_much_output(graft_session *session, struct file padded) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_link_use_threads(link,
                         &(graft_thread_options){sizeof(graft_thread_options), 2, NULL, NULL});
  graft_link_add(link, "padded.o", padded.bytes, padded.size, 0);
  for (int i = 0; i < 20000; i++)
    graft_link_add(link, "empty.o", ballast.bytes, 4096, 0);
  return link;
}

static void pages_that_are_faulted_in_early_are_used_or_freed(void **state) {
  (void)state;
  struct file padded = padded_object(9, 3 << 20);
  struct resources before = {0};
  for (int round = 0; round < 3; round++) {
    if (round == 1) /* by now the C library keeps a thread's stack */
      before = resources_now();
    graft_session *session = must_open((graft_session_options){0});
    assert_int_equal(call_long(must_finish(with_much_output(session, padded)), "check"), 9);
    graft_link *link = with_much_output(session, padded);
    graft_link_add(link, "again.o", padded.bytes, padded.size, 0);
    graft_error *error;
    assert_null(graft_link_finish(link, &error));
    assert_error(error, GRAFT_ERROR_DUPLICATE, "again.o");
    graft_session_free(session);
  }
  assert_resources_equal(before, resources_now());
}

/* One of the relocations of the object's table. */
static Elf64_Rela *pointer_in(struct file object) {
  const Elf64_Ehdr *header = (const void *)object.bytes;
  const Elf64_Shdr *section = (const void *)(object.bytes + header->e_shoff);
  while (section->sh_type != SHT_RELA || section->sh_size != POINTERS * sizeof(Elf64_Rela))
    section++;
  return (Elf64_Rela *)(object.bytes + section->sh_offset) + POINTERS / 2;
}

static void expect_first_of_many(graft_session *session, uint32_t type, uint64_t offset,
                                 graft_error_kind kind) {
  enum {
    FIRST_FAULTY = 13
  };
  Elf64_Rela saved[OBJECTS + 1];
  for (int i = FIRST_FAULTY; i <= OBJECTS; i++) {
    Elf64_Rela *rela = pointer_in(objects[i]);
    saved[i] = *rela;
    *rela = (Elf64_Rela){offset, ELF64_R_INFO(ELF64_R_SYM(rela->r_info), type), INT64_MAX / 2};
  }
  graft_error *expected;
  assert_null(graft_link_finish(as_image(new_link(session, setups[0], false)), &expected));
  for (const graft_thread_options *setup = setups; setup < setups_end; setup++) {
    graft_error *error;
    assert_null(graft_link_finish(as_image(new_link(session, *setup, true)), &error));
    assert_string_equal(graft_error_message(error), graft_error_message(expected));
    assert_error(error, kind, "13.o");
  }
  graft_error_free(expected);
  for (int i = FIRST_FAULTY; i <= OBJECTS; i++)
    *pointer_in(objects[i]) = saved[i];
}

static void the_first_error_is_reported(void **state) {
  uint32_t pointer = BY_HOST(R_X86_64_64, R_AARCH64_ABS64);
  expect_first_of_many(*state, pointer, 1 << 20, GRAFT_ERROR_MALFORMED);
  expect_first_of_many(*state, 250, 0, GRAFT_ERROR_UNSUPPORTED);
  expect_first_of_many(*state, BY_HOST(R_X86_64_PC32, R_AARCH64_PREL32), 0,
                       GRAFT_ERROR_OUT_OF_REACH);
}

static void a_link_does_not_wait_for_a_busy_pool(void **state) {
  (void)state;
  graft_session *session = must_open((graft_session_options){0});
  graft_thread_options options = {.threads = 4, .submit = only_queue, .context = &pool};
  check_and_unload(must_finish(new_link(session, options, true)));
  graft_session_free(session);
  assert_true(pool.count > 0);
  while (pool.count)
    run_task(&pool.tasks[--pool.count]);
}

static void small_links_and_limited_sessions_use_no_threads(void **state) {
  graft_thread_options options = {.threads = 4, .submit = only_queue, .context = &pool};
  check_and_unload(must_finish(new_link(*state, options, false)));
  graft_session *limited = must_open((graft_session_options){.memory_limit = 64 << 20});
  check_and_unload(must_finish(new_link(limited, options, true)));
  graft_session_free(limited);
  assert_int_equal(pool.count, 0);
}

/* Each of these files is mapped, and a large link would share their unmapping. */
static void a_small_link_that_is_cancelled_uses_no_threads(void **state) {
  graft_thread_options options = {.threads = 4, .submit = only_queue, .context = &pool};
  char path[] = "/tmp/graft-test-XXXXXX";
  int file = mkstemp(path);
  assert_int_equal(write(file, ballast.bytes, 1 << 20), 1 << 20);
  close(file);
  graft_link *link = new_link(*state, options, false);
  for (int i = 0; i < 8; i++)
    assert_true(graft_link_add_file(link, path, 0));
  unlink(path);
  graft_link_cancel(link);
  assert_int_equal(pool.count, 0);
}

static void threads_cannot_be_allowed_once_a_link_is_read(void **state) {
  graft_link *link = new_link(*state, setups[0], false);
  assert_true(graft_link_read(link));
  assert_false(graft_link_use_threads(link, NULL));
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "before the link is read");
}

static pthread_t linking_thread;
static atomic_int calls_from_other_threads;

static void note_thread(void) {
  calls_from_other_threads += !pthread_equal(pthread_self(), linking_thread);
}

static void *allocate(void *context, size_t size) {
  (void)context;
  note_thread();
  return malloc(size);
}

static void release(void *context, void *memory, size_t size) {
  (void)context, (void)size;
  note_thread();
  free(memory);
}

static bool count_pass(graft_graph *graph, void *count) {
  (void)graph;
  note_thread();
  ++*(int *)count;
  return true;
}

static void the_host_is_called_only_on_its_own_thread(void **state) {
  (void)state;
  linking_thread = pthread_self();
  graft_session *session =
      must_open((graft_session_options){.allocate = allocate, .release = release});
  graft_link *link = new_link(session, setups[4], true);
  int passes = 0;
  for (graft_pass_point point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_FIXUP; point++)
    graft_link_add_pass(link, point, count_pass, &passes);
  check_and_unload(must_finish(link));
  graft_session_free(session);
  assert_int_equal(passes, 5);
  assert_int_equal(calls_from_other_threads, 0);
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  graft_module *module = NULL;
  for (size_t call = 2; !module; call++) {
    struct ledger ledger = {.failing_call = call};
    graft_session *session = must_open(options_with(&ledger));
    graft_error *error = NULL;
    graft_link *link = new_link(session, setups[1], true);
    module = graft_link_finish(link, &error);
    if (module)
      check_and_unload(module);
    else if (link)
      assert_error(error, GRAFT_ERROR_NO_MEMORY, "memory");
    graft_session_free(session);
    assert_int_equal(ledger.bytes, 0);
  }
}

static void *link_repeatedly(void *session) {
  for (int i = 0; i < 10; i++)
    check_and_unload(must_finish(new_link(session, setups[2], true)));
  return NULL;
}

static void several_links_can_use_threads_at_once(void **state) {
  pthread_t threads[4];
  for (size_t i = 0; i < 4; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, link_repeatedly, *state), 0);
  for (size_t i = 0; i < 4; i++)
    pthread_join(threads[i], NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(the_bytes_are_those_of_a_small_link),
      IN_SESSION(the_code_runs),
      cmocka_unit_test(pages_that_are_faulted_in_early_are_used_or_freed),
      IN_SESSION(the_first_error_is_reported),
      cmocka_unit_test(a_link_does_not_wait_for_a_busy_pool),
      IN_SESSION(small_links_and_limited_sessions_use_no_threads),
      IN_SESSION(a_small_link_that_is_cancelled_uses_no_threads),
      IN_SESSION(threads_cannot_be_allowed_once_a_link_is_read),
      cmocka_unit_test(the_host_is_called_only_on_its_own_thread),
      cmocka_unit_test(any_allocation_may_fail),
      IN_SESSION(several_links_can_use_threads_at_once),
  };
  return cmocka_run_group_tests(tests, make_inputs, NULL);
}
