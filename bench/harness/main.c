#include "harness/bench.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
  DEFAULT_ROUNDS = 11,
  EXIT_MISUSE = 2,
  EXIT_MISSED = 3,
};

struct settings settings = {.rounds = DEFAULT_ROUNDS};

static struct suite *suites;

void add_suite(struct suite *suite) {
  struct suite **end = &suites;
  while (*end)
    end = &(*end)->next;
  *end = suite;
}

bool is_chosen(const char *contestant) {
  return !settings.only || strcmp(settings.only, contestant) == 0;
}

static _Noreturn void exit_with_usage(int status) {
  FILE *out = status ? stderr : stdout;
  fputs("usage: graft-bench [--only CONTESTANT] [--rounds N] [SUITE...]\n\n"
        "  --only graft  time one contestant's repeated runs and nothing else, for a profiler\n"
        "  --rounds N    how many turns each contestant gets\n\n"
        "$MOLD names the mold to compare with. The suites, all of which run by default:\n",
        out);
  for (const struct suite *suite = suites; suite; suite = suite->next)
    fprintf(out, "  %-12s  %s\n", suite->name, suite->title);
  exit(status);
}

static void parse_options(int argc, char **argv) {
  static const struct option options[] = {
      {"only", required_argument, NULL, 'o'},
      {"rounds", required_argument, NULL, 'r'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
    if (option == 'o')
      settings.only = optarg;
    else if (option == 'r' && strtol(optarg, NULL, 10) > 0)
      settings.rounds = strtoul(optarg, NULL, 10);
    else
      exit_with_usage(option == 'h' ? EXIT_SUCCESS : EXIT_MISUSE);
  }
}

static const struct suite *find_suite(const char *name) {
  for (const struct suite *suite = suites; suite; suite = suite->next)
    if (strcmp(suite->name, name) == 0)
      return suite;
  fprintf(stderr, "graft-bench: no suite is named '%s'\n", name);
  exit_with_usage(EXIT_MISUSE);
}

static void enter_inputs_folder(void) {
  static const char folder[] = BUILD_ROOT "/bench/inputs";
  if ((mkdir(folder, 0777) != 0 && errno != EEXIST) || chdir(folder) != 0)
    fail("%s: %s", folder, strerror(errno));
  setenv("SOURCE_ROOT", SOURCE_ROOT, true);
  setenv("WORKLOADS", SOURCE_ROOT "/bench/workloads", true);
  setenv("GRAFT", BUILD_ROOT "/bin/graft", true);
}

struct tally {
  int met, missed, failed;
};

static void run_suite(const struct suite *suite, struct tally *tally) {
  printf("\n%s: %s\n", suite->name, suite->title);
  pid_t child = fork();
  if (child == 0) {
    suite->run();
    exit(missed_a_target() ? EXIT_MISSED : EXIT_SUCCESS);
  }
  int status;
  if (child < 0 || waitpid(child, &status, 0) < 0)
    fail("cannot run a suite: %s", strerror(errno));
  if (status == 0) {
    tally->met++;
  } else if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_MISSED) {
    tally->missed++;
  } else {
    printf("  FAILED%s%s\n", WIFSIGNALED(status) ? ": " : "",
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
    tally->failed++;
  }
}

int main(int argc, char **argv) {
  /* Nothing may wait in the buffer across a fork. */
  setvbuf(stdout, NULL, _IOLBF, 0);
  parse_options(argc, argv);
  enter_inputs_folder();
  shell("echo \"graft %s, $(nproc) cores of$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)\"",
        graft_version());

  struct tally tally = {0};
  for (int i = optind; i < argc; i++)
    run_suite(find_suite(argv[i]), &tally);
  if (optind == argc)
    for (const struct suite *suite = suites; suite; suite = suite->next)
      run_suite(suite, &tally);
  if (!settings.only)
    printf("\nSuites: %d met their targets, %d missed one, %d failed.\n", tally.met, tally.missed,
           tally.failed);
  return tally.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
