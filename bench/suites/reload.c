/* Reloading one small object, against linking its program again; and the same reload in a program
 * with many more functions, all of them reloadable. */
#include "harness/bench.h"

#include <graft/reload.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  EXTRA_FUNCTIONS = 10000,
  RELOADS_BETWEEN_FREES = 32,
};

struct program {
  graft_module *module;
  const struct file *versions; /* two */
  int reloads, calls;
};

static void start(struct program *program, const struct file *versions, const char *extra) {
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_RELOADABLE};
  graft_link *link = graft_link_new(session, &options, &error);
  check(error);
  graft_link_add(link, "game.o", versions[0].bytes, versions[0].size, 0);
  if (extra)
    graft_link_add_file(link, extra, 0);
  graft_link_add_file(link, "libsqlite3.a", 0);
  *program = (struct program){.module = graft_link_finish(link, &error), .versions = versions};
  check(error);
}

/* Reading the file is part of the price. */
static void reload(void *context) {
  struct program *program = context;
  graft_error *error;
  struct file next = read_file(program->versions[++program->reloads % 2].path);
  graft_reload(program->module, "game.o", next.bytes, next.size, &error);
  check(error);
  free(next.bytes);
}

/* This is not timed: a host chooses when to do it. It reads all of the program's variables, so
 * doing it before every reload would measure how much of the cache those fill. */
static void free_old_code(void *context) {
  const struct program *program = context;
  graft_error *error = NULL;
  if (program->reloads % RELOADS_BETWEEN_FREES == 0)
    graft_reload_free_old(program->module, &error);
  check(error);
}

static void verify(struct program *program) {
  int (*play)(void) = (int (*)(void))graft_lookup(program->module, "play");
  if (play() != 1000 * (1 + program->reloads % 2) + ++program->calls)
    fail("the reloaded program has the wrong code, or has lost its state");
}

static void relink(void *command) {
  run_program((const char *const *)command, "");
}

/* As in the cpython suite, the static linkers run with no driver and skip what graft skips. */
static void make_inputs(struct file *versions) {
  shell("ln -sf \"$(gcc -print-file-name=libsqlite3.a)\" libsqlite3.a");
  for (int i = 0; i < 2; i++)
    versions[i] = make_input(text("game-%d.o", i + 1),
                             "gcc -O2 -DVERSION=%d -c \"$WORKLOADS/game.c\" -o $OUT", i + 1);
  make_input("game-main.o", "echo 'int play(void); int main(void) { return play() != 1001; }' | "
                            "gcc -O2 -x c -c - -o $OUT");
  make_input("game.args", "gcc -### -fno-use-linker-plugin -s -Wl,--build-id=none "
                          "game-main.o game-1.o libsqlite3.a -lm 2>&1 | "
                          "sed -n 's|^ [^ ]*/collect2 ||p' > $OUT");
  make_input("game-extra.o",
             "seq %d | sed 's/.*/int v&; int f&(void) { return ++v&; }/' | "
             "gcc -x c -c - -o $OUT",
             EXTRA_FUNCTIONS);
}

/* ---- Time must grow no faster than the work ---- */

static struct program start_with(const struct file *object) {
  graft_error *error;
  graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_RELOADABLE};
  graft_link *link = graft_link_new(graft_session_new(NULL, NULL), &options, NULL);
  graft_link_add(link, "game.o", object->bytes, object->size, 0);
  struct program program = {.module = graft_link_finish(link, &error), .versions = object};
  check(error);
  return program;
}

static void reload_same(void *context) {
  const struct program *program = context;
  graft_error *error;
  graft_reload(program->module, NULL, program->versions->bytes, program->versions->size, &error);
  check(error);
}

static void free_at_once(void *context) {
  graft_reload_free_old(((const struct program *)context)->module, NULL);
}

static void free_many_times(void *context) {
  for (int i = 0; i < 1000; i++)
    free_at_once(context);
}

/* A macro gives each function a static of one name. */
static struct file make_namesakes(int count) {
  return make_input(text("namesakes-%d.o", count),
                    "seq %d | sed 's/.*/int f&(void) { static int count; return ++count; }/' | gcc "
                    "-g -x c -c - -o $OUT",
                    count);
}

/* Each reload renames the function, so that its generation can never be freed. */
static struct program after_renames(const struct file *object, int count) {
  struct program program = start_with(object);
  char *name = memmem(object->bytes, object->size, "00000000", 8);
  for (int i = 1; i <= count; i++) {
    memcpy(name, text("%08d", i), 8);
    reload_same(&program);
  }
  memset(name, '0', 8);
  return program;
}

SUITE(reload_growth, "Hot reload: how matching and freeing grow") {
  struct file few = make_namesakes(2000);
  struct file many = make_namesakes(16000);
  struct file renamed =
      make_input("renamed.o", "echo 'int f00000000(void) { return 1; }' | gcc -x c -c - -o $OUT");
  struct program programs[] = {start_with(&few), start_with(&many), after_renames(&renamed, 100),
                               after_renames(&renamed, 10000)};
  struct trial trials[] = {
      {"2000-statics", reload_same, free_at_once, .context = &programs[0]},
      {"16000-statics", reload_same, free_at_once, .context = &programs[1]},
      {.name = "free-after-100", .run = free_many_times, .context = &programs[2]},
      {.name = "free-after-10000", .run = free_many_times, .context = &programs[3]},
  };
  time_trials(trials, sizeof trials / sizeof *trials);
  for (size_t i = 0; i < sizeof trials / sizeof *trials; i++)
    if (is_chosen(trials[i].name))
      printf("  %-24s %14s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_most("time with 8 times the statics of one name", trials[1].seconds / trials[0].seconds,
                 20, "x");
  expect_at_most("time to free after 100 times the reloads", trials[3].seconds / trials[2].seconds,
                 2, "x");
}

SUITE(reload, "Hot reload: one small object of a program that has SQLite") {
  enum {
    GRAFT,
    LARGER,
    MOLD,
    LLD,
    WAYS
  };
  struct file versions[2];
  struct program programs[2];
  const char *mold[] = {getenv("MOLD") ? getenv("MOLD") : "mold", "@game.args", "-o", "by-mold",
                        NULL};
  const char *lld[] = {"ld.lld-22", "@game.args", "-o", "by-lld", NULL};
  make_inputs(versions);
  start(&programs[GRAFT], versions, NULL);
  start(&programs[LARGER], versions, "game-extra.o");
  struct trial trials[WAYS] = {
      [GRAFT] = {"graft", reload, free_old_code, .context = &programs[GRAFT]},
      [LARGER] = {"graft-larger", reload, free_old_code, .context = &programs[LARGER]},
      [MOLD] = {.name = "mold", .run = relink, .context = (void *)mold},
      [LLD] = {.name = "lld", .run = relink, .context = (void *)lld},
  };
  verify(&programs[GRAFT]);
  verify(&programs[LARGER]);
  time_trials(trials, WAYS);
  verify(&programs[GRAFT]);
  verify(&programs[LARGER]);

  for (size_t i = 0; i < WAYS; i++)
    if (is_chosen(trials[i].name))
      printf("  %-24s %14s\n", trials[i].name, show_seconds(trials[i].seconds));
  expect_at_least("speed against the faster of mold and lld",
                  fmin(trials[MOLD].seconds, trials[LLD].seconds) / trials[GRAFT].seconds, 20, "x");
  expect_at_most(text("time with %d more functions and variables", EXTRA_FUNCTIONS),
                 trials[LARGER].seconds / trials[GRAFT].seconds, 1.5, "x");
}
