/* graft run --watch: a thread that reloads the program's objects when they are rebuilt.
 *
 * It watches directories rather than files, since a compiler may delete its output, or rename
 * another file over it. A reload waits until no object is half written and the build has been quiet
 * for a moment, and then takes every object that differs from the running one. So objects that
 * failed are tried again with the next change, which may be what they were missing. */
#include "command.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <graft/reload.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
  QUIET_MS = 100,
  PATIENCE_MS = 2000,  /* for an object that is being written, or that a compiler has deleted */
  LOOK_AGAIN_MS = 250, /* for a directory that has gone, and at whether the program has */
  EVENTS = IN_CLOSE_WRITE | IN_MOVED_TO | IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVED_FROM |
           IN_ATTRIB | IN_MOVE_SELF,
};

/* Copies of files, never mappings: a compiler may truncate a file while it is being linked. */
struct content {
  char *bytes;
  size_t size;
};

struct object {
  const char *name;
  const char *path; /* absolute, since the program may change its directory */
  struct content running, latest;
  bool is_touched; /* since it was last read */
  bool is_being_written;
};

/* A name in a directory that leads to an object. One that is a symbolic link has two. */
struct lookout {
  size_t object;
  const char *directory;
  const char *file;
  int watch; /* or -1 while the directory is missing */
};

static struct {
  bool is_wanted;
  int inotify;
  graft_module *module;
  int64_t last_change_ms;
  atomic_bool main_has_ended; /* by pthread_exit, which leaves the other threads running */
  sigset_t program_signals;   /* those that main started with blocked */
  LIST(struct object) objects;
  LIST(struct lookout) lookouts;
} watcher;

/* ---- Reading ---- */

/* Sets errno if it fails. Unlike read_file it does not exit, because the program must go on. */
static bool read_content(const char *path, struct content *content) {
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  char *bytes = file >= 0 && fstat(file, &status) == 0 ? malloc((size_t)status.st_size + 1) : NULL;
  size_t size = 0;
  ssize_t got = bytes ? 1 : -1;
  while (got > 0 && size < (size_t)status.st_size) {
    got = read(file, bytes + size, (size_t)status.st_size - size);
    size += got > 0 ? (size_t)got : 0;
  }
  int cause = errno;
  if (file >= 0)
    close(file);
  if (got < 0)
    free(bytes);
  else
    *content = (struct content){bytes, size};
  errno = cause;
  return got >= 0;
}

static bool is_same(struct content a, struct content b) {
  return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

static bool any_is_pending(void) {
  for (size_t i = 0; i < watcher.objects.count; i++)
    if (watcher.objects.items[i].latest.bytes)
      return true;
  return false;
}

/* An object that is as it was needs no reload, unless one that failed has asked for it. */
static void read_latest(struct object *object, bool has_failed) {
  struct content content;
  object->is_touched = object->is_being_written = false;
  if (!read_content(object->path, &content)) {
    if (errno != ENOENT)
      report("cannot read %s: %s", object->name, strerror(errno));
    return;
  }
  bool is_news = !is_same(content, object->running) || (has_failed && !object->latest.bytes);
  free(object->latest.bytes);
  object->latest = is_news ? content : (struct content){0};
  if (!is_news)
    free(content.bytes);
}

/* ---- Reloading ---- */

static void accept_latest(void) {
  char *names = NULL;
  size_t size = 0;
  FILE *text = open_memstream(&names, &size);
  const char *separator = "";
  for (size_t i = 0; i < watcher.objects.count; i++) {
    struct object *object = &watcher.objects.items[i];
    if (!object->latest.bytes)
      continue;
    if (text)
      fprintf(text, "%s%s", separator, object->name);
    separator = ", ";
    free(object->running.bytes);
    object->running = object->latest;
    object->latest = (struct content){0};
  }
  if (text && fclose(text) == 0)
    report("reloaded %s", names);
  free(names);
}

static void reload_what_changed(void) {
  bool has_failed = any_is_pending();
  for (size_t i = 0; i < watcher.objects.count; i++)
    if (watcher.objects.items[i].is_touched)
      read_latest(&watcher.objects.items[i], has_failed);
  if (!any_is_pending())
    return;
  graft_error *error;
  graft_link *link = graft_reload_new(watcher.module, NULL, &error);
  for (size_t i = 0; link && i < watcher.objects.count; i++) {
    const struct object *object = &watcher.objects.items[i];
    if (object->latest.bytes)
      graft_link_add(link, object->name, object->latest.bytes, object->latest.size, 0);
  }
  if (graft_link_finish(link, &error)) {
    accept_latest();
    return;
  }
  report_error(error);
  report("not reloaded: the program goes on as it was");
  graft_error_free(error);
}

/* ---- Waiting ---- */

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void note_event(const struct inotify_event *event) {
  for (size_t i = 0; i < watcher.lookouts.count; i++) {
    struct lookout *lookout = &watcher.lookouts.items[i];
    struct object *object = &watcher.objects.items[lookout->object];
    if (event->mask & IN_Q_OVERFLOW) {
      object->is_touched = true;
    } else if (lookout->watch != event->wd) {
      continue;
    } else if (event->mask & (IN_IGNORED | IN_MOVE_SELF)) {
      lookout->watch = -1;
    } else if (event->len && strcmp(event->name, lookout->file) == 0) {
      object->is_touched = true;
      watcher.last_change_ms = now_ms();
      if (!(event->mask & IN_ATTRIB))
        object->is_being_written = !(event->mask & (IN_CLOSE_WRITE | IN_MOVED_TO));
    }
  }
}

static bool read_events(void) {
  _Alignas(struct inotify_event) char buffer[4096];
  ssize_t size = read(watcher.inotify, buffer, sizeof buffer);
  for (ssize_t at = 0; at < size;) {
    const struct inotify_event *event = (const void *)(buffer + at);
    note_event(event);
    at += (ssize_t)(sizeof *event + event->len);
  }
  return size > 0;
}

/* `make clean` may have removed a whole directory. */
static void watch_directories_again(void) {
  for (size_t i = 0; i < watcher.lookouts.count; i++) {
    struct lookout *lookout = &watcher.lookouts.items[i];
    if (lookout->watch >= 0)
      continue;
    lookout->watch = inotify_add_watch(watcher.inotify, lookout->directory, EVENTS);
    if (lookout->watch >= 0) {
      watcher.objects.items[lookout->object].is_touched = true;
      watcher.last_change_ms = now_ms();
    }
  }
}

/* How long the objects must be left alone before a reload, or -1 if none has been touched. */
static int quiet_needed_ms(void) {
  int needed = -1;
  for (size_t i = 0; i < watcher.objects.count; i++) {
    if (watcher.objects.items[i].is_being_written)
      return PATIENCE_MS;
    if (watcher.objects.items[i].is_touched)
      needed = QUIET_MS;
  }
  return needed;
}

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
  while (!is_last_thread()) {
    watch_directories_again();
    int needed = quiet_needed_ms();
    int64_t left = watcher.last_change_ms + needed - now_ms();
    if (needed >= 0 && left <= 0) {
      reload_what_changed();
      continue;
    }
    int timeout = needed >= 0 && left < LOOK_AGAIN_MS ? (int)left : LOOK_AGAIN_MS;
    struct pollfd events = {watcher.inotify, POLLIN, 0};
    if (poll(&events, 1, timeout) > 0 && !read_events()) {
      report("no longer watching: the program has closed graft's file descriptor");
      return NULL;
    }
  }
  pthread_sigmask(SIG_SETMASK, &watcher.program_signals, NULL); /* for its exit handlers */
  return NULL;
}

/* ---- Starting ---- */

static void add_lookout(const char *path) {
  const char *file = base_name(path);
  struct lookout lookout = {watcher.objects.count, copy_text(path, (size_t)(file - path)), file,
                            -1};
  lookout.watch = inotify_add_watch(watcher.inotify, lookout.directory, EVENTS);
  if (lookout.watch < 0)
    fail("cannot watch %s: %s", lookout.directory, strerror(errno));
  LIST_ADD(&watcher.lookouts, lookout);
}

/* Whether the file may be an object: archives and shared libraries cannot be reloaded. */
static bool is_object(const char *path) {
  unsigned char head[18] = {0};
  int file = is_regular_file(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  bool is_read = file >= 0 && read(file, head, sizeof head - 1) >= 0;
  if (file >= 0)
    close(file);
  bool is_library = starts_with((char *)head, ELFMAG) && head[EI_NIDENT] == ET_DYN;
  return is_read && !is_library && !starts_with((char *)head, "!<");
}

static void add_object(const char *name) {
  char *here = name[0] == '/' ? NULL : getcwd(NULL, 0);
  struct object object = {name, .path = here ? format_text("%s/%s", here, name) : name};
  free(here);
  add_lookout(object.path);
  char *target = realpath(name, NULL);
  if (target && strcmp(target, object.path) != 0)
    add_lookout(format_text("%s", target));
  free(target);
  if (!read_content(object.path, &object.running))
    fail("cannot read %s: %s", name, strerror(errno));
  LIST_ADD(&watcher.objects, object);
}

/* This comes before the link, so that no change can slip in between. */
static void configure(struct command *command) {
  if (!watcher.is_wanted)
    return;
  if (command->machine != GRAFT_MACHINE_X86_64 || command->is_foreign)
    fail_misused("--watch needs x86-64 code that runs in this process");
  command->link_options.flags |= GRAFT_LINK_RELOADABLE;
  watcher.inotify = inotify_init1(IN_CLOEXEC);
  if (watcher.inotify < 0)
    fail("cannot watch files: %s", strerror(errno));
  for (size_t i = 0; i < command->files.count; i++)
    if (is_object(command->files.items[i].path))
      add_object(command->files.items[i].path);
  if (!watcher.objects.count)
    fail_misused("--watch needs an object file: the members of archives cannot be reloaded");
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
  watcher.module = command->module;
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

static const struct option_spec options[] = {
    {"--watch", NULL, NULL, VERB_RUN, want_watching,
     "reload each object when it is rebuilt, keeping the\nprogram's state"},
    {0},
};

const struct feature watch_feature = {
    .title = "Hot reload", .options = options, .configure = configure, .started = start_watching};
