/* A thread that reloads the program when it is rebuilt. It decides when in one of two ways.
 *
 * A program that graft-launcher wrote is rewritten by the build's link step. That says the build is
 * done and lists its inputs, so the library is given them all and finds what has changed.
 *
 * `graft run --watch` has only the files on its command line. It waits until they have been quiet
 * for a moment and no build seems to be under way, and then takes each that differs from the
 * running one. So files that failed are tried again with the next change, which may be what they
 * lacked. */
#include "watch.h"

#include "launcher/record.h"

#include <errno.h>
#include <graft/reload.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  POLL_MS = 20,
  FILES_PER_MS = 10, /* that are looked at, which keeps the cost to a few percent of a core */
  QUIET_MS = 80,
  PATIENCE_MS =
      2000, /* for a file that is missing or half written, or before saying why it waits */
};

static struct {
  bool is_wanted, restarts;
  uint64_t reload_flags;
  struct command *command;
  watched_files files;
  atomic_bool main_has_ended; /* by pthread_exit, which leaves the other threads running */
  sigset_t program_signals;   /* those that main started with blocked */

  /* For a launched program. */
  struct file_state executable;
  word_list options;

  /* For plain --watch. */
  const char *first_directory;
  int64_t last_change_ms;
  bool is_pending; /* some file has changed since the last attempt */
  bool has_failed;
  bool has_said_why; /* it waits */
} watcher;

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void give_up(enum outcome outcome) {
  if (outcome == OUTCOME_NEEDS_RESTART && watcher.restarts) {
    report("not reloaded: restarting the program");
    restart_program(watcher.command, &watcher.program_signals);
  } else {
    report("not reloaded: the program goes on as it was");
  }
}

/* New code may rely on the new library, so nothing is reloaded without it. The system's shared
 * libraries are compatible from one version to the next. */
static bool has_fixed_input_changed(void) {
  for (size_t i = 0; i < watcher.files.count; i++) {
    const struct watched_file *file = &watcher.files.items[i];
    struct file_state now = state_of(file->path);
    if (file->role != ROLE_FIXED || (file->input.is_shared_library && is_system_file(file->path)) ||
        (now.modified_ns == file->running.modified_ns && now.size == file->running.size))
      continue;
    report("%s has changed, and %s cannot be reloaded\n  restart the program", file->input.path,
           file->input.is_shared_library ? "a shared library" : "one of the system's archives");
    return true;
  }
  return false;
}

static bool read_latest(struct watched_file *file) {
  if (read_content(file->path, &file->latest))
    return true;
  report("cannot read %s: %s", file->input.path, strerror(errno));
  return false;
}

static void forget_latest(const watched_files *files) {
  for (size_t i = 0; i < files->count; i++) {
    free(files->items[i].latest.bytes);
    files->items[i].latest = (struct content){0};
  }
}

/* ---- A launched program ---- */

static bool has_same_options(word_list options) {
  bool is_same = options.count == watcher.options.count;
  for (size_t i = 0; is_same && i < options.count; i++)
    is_same = strcmp(options.items[i], watcher.options.items[i]) == 0;
  if (!is_same)
    report("the options of the link have changed\n  restart the program");
  return is_same;
}

static bool was_in_first_link(const char *path) {
  for (size_t i = 0; i < watcher.files.count; i++)
    if (watcher.files.items[i].role == ROLE_FIXED && strcmp(watcher.files.items[i].path, path) == 0)
      return true;
  return false;
}

static enum outcome reload_build(const struct link_record *record) {
  watched_files files = {0};
  input_file_list libraries = {0};
  bool is_read = true;
  for (size_t i = 0; i < record->files.count && is_read; i++) {
    struct watched_file file = describe_input(&record->files.items[i]);
    /* The library remembers the others, but not one that nothing needed. */
    if (file.role == ROLE_FIXED &&
        ((file.input.flags & GRAFT_INPUT_AS_NEEDED) || !was_in_first_link(file.path)))
      LIST_ADD(&libraries, file.input);
    is_read = file.role == ROLE_FIXED || read_latest(&file);
    LIST_ADD(&files, file);
  }
  enum outcome outcome = is_read ? OUTCOME_RELOADED : OUTCOME_FAILED;
  /* If the next build has begun, some of what was read may be from it. Its link step will come. */
  if (is_read && !check_stamps(record))
    outcome = reload_files(watcher.command, &files, &libraries,
                           watcher.reload_flags | GRAFT_RELOAD_WHOLE_PROGRAM, false);
  else if (is_read)
    report("the inputs have changed since the link step ran: waiting for it to run again");
  forget_latest(&files);
  return outcome;
}

static void follow_link_step(void) {
  const char *path = watcher.command->launched_as;
  struct file_state state = state_of(path);
  if (!state.size || is_same_state(state, watcher.executable))
    return;
  struct link_record record = {0};
  const char *problem = read_record(path, &record);
  /* A real linker writes in place, and is not done until its output can be executed. */
  if (problem && access(path, X_OK) != 0)
    return;
  watcher.executable = state;
  enum outcome outcome = OUTCOME_NEEDS_RESTART;
  if (problem)
    report("%s: %s", path, problem);
  else if (has_same_options(record.options) && !has_fixed_input_changed())
    outcome = reload_build(&record);
  if (outcome != OUTCOME_RELOADED)
    give_up(outcome);
}

/* ---- Plain --watch ---- */

/* Returns whether any file is missing or empty, as it is while a compiler works on it. */
static bool look_at_files(void) {
  bool is_incomplete = false;
  for (size_t i = 0; i < watcher.files.count; i++) {
    struct watched_file *file = &watcher.files.items[i];
    if (file->input.is_shared_library && is_system_file(file->path))
      continue;
    struct file_state state = state_of(file->path);
    is_incomplete |= !state.size && file->running.size;
    if (is_same_state(state, file->seen))
      continue;
    file->seen = state;
    watcher.last_change_ms = now_ms();
    watcher.is_pending = true;
    watcher.has_said_why = false;
  }
  return is_incomplete;
}

/* An object whose bytes are the same needs no reload, unless one that failed has asked for it.
 * Returns whether there is anything to reload. */
static bool read_changed_files(void) {
  bool has_changes = false;
  bool has_same_bytes = false;
  for (size_t i = 0; i < watcher.files.count; i++) {
    struct watched_file *file = &watcher.files.items[i];
    if (file->role == ROLE_FIXED || is_same_state(file->seen, file->running) || !file->seen.inode ||
        !read_latest(file))
      continue;
    bool is_same = file->latest.size == file->running_content.size && file->running_content.bytes &&
                   memcmp(file->latest.bytes, file->running_content.bytes, file->latest.size) == 0;
    has_changes |= !is_same;
    has_same_bytes |= is_same;
    if (is_same && !watcher.has_failed) {
      file->running = file->seen;
      forget_latest(&(watched_files){file, 1});
    }
  }
  if (has_same_bytes && !has_changes) /* the edit that failed has been undone */
    watcher.has_failed = false;
  return has_changes;
}

static void accept_latest(void) {
  for (size_t i = 0; i < watcher.files.count; i++) {
    struct watched_file *file = &watcher.files.items[i];
    if (!file->latest.bytes)
      continue;
    file->running = file->seen;
    if (file->role == ROLE_OBJECT) {
      free(file->running_content.bytes);
      file->running_content = file->latest;
      file->latest = (struct content){0};
    }
  }
}

/* Takes malloc'd words, or NULL if there is nothing to wait for. */
static bool waits_for(char *words, bool may_say_why) {
  if (words && may_say_why && !watcher.has_said_why)
    report("waiting for %s", printable(words));
  watcher.has_said_why |= words && may_say_why;
  free(words);
  return words != NULL;
}

/* A compiler that fails deletes its output, which is then as old as the program's copy. */
static char *find_missing_file(void) {
  char *words = NULL;
  for (size_t i = 0; i < watcher.files.count && !words; i++) {
    const struct watched_file *file = &watcher.files.items[i];
    if (!file->seen.inode && asprintf(&words, "%s, which is missing", file->input.path) < 0)
      words = NULL;
  }
  return words;
}

/* Returns false to be called again, even if nothing more changes. */
static bool try_changed_files(bool is_patient) {
  if (has_fixed_input_changed()) {
    give_up(OUTCOME_NEEDS_RESTART);
    return true;
  }
  if (!read_changed_files() || waits_for(find_missing_file(), true) ||
      waits_for(find_stale_object(&watcher.files, watcher.first_directory), true))
    return true;
  enum outcome outcome = reload_files(watcher.command, &watcher.files, &(input_file_list){0},
                                      watcher.reload_flags, is_patient);
  if (outcome == OUTCOME_DAMAGED && is_patient)
    return false;
  watcher.has_failed = outcome != OUTCOME_RELOADED;
  if (watcher.has_failed)
    give_up(outcome);
  else
    accept_latest();
  return true;
}

static void follow_files(void) {
  bool is_incomplete = look_at_files();
  int64_t quiet_ms = now_ms() - watcher.last_change_ms;
  bool is_patient = quiet_ms < PATIENCE_MS;
  if (!watcher.is_pending || quiet_ms < QUIET_MS || (is_incomplete && is_patient) ||
      waits_for(find_running_build(&watcher.files), !is_patient))
    return;
  /* The build may have written its last file, and ended, since the first look. */
  watcher.is_pending = false;
  look_at_files();
  if (!watcher.is_pending)
    watcher.is_pending = !try_changed_files(is_patient);
  forget_latest(&watcher.files);
}

/* ---- The thread ---- */

/* The directory has two links of its own, and one for each thread. The first thread counts for as
 * long as the process lasts. */
static bool is_last_thread(void) {
  enum {
    OWN_LINKS = 2,
    MAIN_AND_WATCHER = 2
  };
  struct stat tasks;
  return watcher.main_has_ended && stat("/proc/self/task", &tasks) == 0 &&
         tasks.st_nlink == OWN_LINKS + MAIN_AND_WATCHER;
}

/* libc calls exit in whichever thread ends last, so this one must not outlast the program's. */
static void *watch(void *unused) {
  bool is_launched = watcher.command->launched_as != NULL;
  size_t pause_ms = POLL_MS + (is_launched ? 0 : watcher.files.count / FILES_PER_MS);
  while (!is_last_thread()) {
    if (is_launched)
      follow_link_step();
    else
      follow_files();
    /* While it waits for a build, each look reads all of /proc. */
    bool is_waiting =
        watcher.is_pending && now_ms() - watcher.last_change_ms > 2 * (int64_t)QUIET_MS;
    size_t ms = is_waiting ? pause_ms + QUIET_MS : pause_ms;
    nanosleep(&(struct timespec){(time_t)(ms / 1000), (long)(ms % 1000) * 1000000}, NULL);
  }
  pthread_sigmask(SIG_SETMASK, &watcher.program_signals, NULL); /* for its exit handlers */
  return NULL;
}

/* ---- Starting ---- */

static void read_environment(void) {
  const char *value = getenv("GRAFT_WATCH");
  if (!value || !*value || strcmp(value, "0") == 0)
    return;
  watcher.is_wanted = true;
  if (strcmp(value, "restart") == 0)
    watcher.restarts = true;
  else if (strcmp(value, "1") != 0)
    fail("GRAFT_WATCH is 1, restart or 0, not '%s'", printable(value));
}

static void configure_launched(const struct command *command) {
  struct link_record record = {0};
  const char *problem = read_own_record(&record);
  if (problem)
    fail("%s: %s", command->launched_as, problem);
  watcher.options = record.options;
  watcher.executable = state_of(command->launched_as);
}

static void configure_plain(void) {
  bool has_object = false;
  for (size_t i = 0; i < watcher.files.count; i++) {
    struct watched_file *file = &watcher.files.items[i];
    has_object |= file->role == ROLE_OBJECT;
    if (file->role == ROLE_OBJECT && !read_content(file->path, &file->running_content))
      fail("cannot read %s: %s", file->input.path, strerror(errno));
  }
  if (!has_object)
    fail_misused("--watch needs an object file, such as the one that has main");
  char *here = getcwd(NULL, 0);
  watcher.first_directory = format_text("%s", here ? here : ".");
  free(here);
}

/* This comes before the link, so that no change can slip in between. */
static void configure(struct command *command) {
  if (command->launched_as)
    read_environment();
  if (!watcher.is_wanted)
    return;
  if (!is_for_this_process(command))
    fail_misused("--watch needs native code that runs in this process");
  command->link_options.flags |= GRAFT_LINK_RELOADABLE;
  for (size_t i = 0; i < command->files.count; i++) {
    struct stat status; /* a pipe can be read only once, and the link reports what is missing */
    if (stat(command->files.items[i].path, &status) == 0 && S_ISREG(status.st_mode))
      LIST_ADD(&watcher.files, describe_input(&command->files.items[i]));
  }
  if (command->launched_as)
    configure_launched(command);
  else
    configure_plain();
  if (watcher.restarts)
    prepare_restart();
}

static void note_end_of_main(void *unused) {
  watcher.main_has_ended = true;
}

/* A key's destructor runs when its thread ends. Returns an errno. */
static int await_end_of_main(void) {
  pthread_key_t key;
  int failure = pthread_key_create(&key, note_end_of_main);
  return failure ? failure : pthread_setspecific(key, &watcher);
}

/* The thread blocks every signal, so that those for the program go to the program's threads. */
static void start_watching(struct command *command) {
  if (!watcher.is_wanted)
    return;
  watcher.command = command;
  sigset_t all;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &watcher.program_signals);
  int failure = await_end_of_main();
  if (!failure)
    failure = pthread_create(&thread, NULL, watch, NULL);
  pthread_sigmask(SIG_SETMASK, &watcher.program_signals, NULL);
  if (failure)
    fail("cannot start watching: %s", strerror(failure));
  pthread_detach(thread);
}

static void want_watching(struct command *command, const char *value) {
  watcher.is_wanted = true;
}

static void want_restarts(struct command *command, const char *value) {
  watcher.is_wanted = watcher.restarts = true;
}

static void want_initialisers(struct command *command, const char *value) {
  watcher.is_wanted = true;
  watcher.reload_flags |= GRAFT_RELOAD_APPLY_INITIALISERS;
}

static const struct option_spec options[] = {
    {"--watch", NULL, NULL, VERB_RUN, want_watching,
     "reload objects and archives when they are rebuilt,\nkeeping the program's state"},
    {"--restart", NULL, NULL, VERB_RUN, want_restarts,
     "--watch, and restart the program when a reload is\nrefused"},
    {"--apply-initialisers", NULL, NULL, VERB_RUN, want_initialisers,
     "--watch, and give a changed initialiser to what\nstill holds the old initial value"},
    {0},
};

const struct feature watch_feature = {
    .title = "Hot reload", .options = options, .configure = configure, .started = start_watching};
