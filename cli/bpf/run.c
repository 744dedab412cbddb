/* Running a BPF program: its arguments, its engine, and what it leaves behind. */
#include "command.h"
#include "dump_maps.h"

#include <graft/bpf.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static graft_bpf_options link_options = {.size = sizeof link_options};
static graft_bpf_run_options run_options = {.size = sizeof run_options};
static size_t argument_count;
static const char *data_path;
static bool dumps_maps;
static const char *bpf_option; /* one that was given */

static void add_argument(struct command *command, const char *value) {
  bpf_option = "--arg";
  if (argument_count == sizeof run_options.arguments / sizeof *run_options.arguments)
    fail_misused("a BPF program takes at most five --arg");
  run_options.arguments[argument_count++] = parse_number(bpf_option, value);
}

static void set_data(struct command *command, const char *path) {
  bpf_option = "--data";
  data_path = path;
}

static void set_max_steps(struct command *command, const char *value) {
  bpf_option = "--max-steps";
  link_options.max_steps = parse_number(bpf_option, value);
  if (!link_options.max_steps)
    fail_misused("--max-steps must be at least 1\n  leave it out for no limit");
}

static void use_interpreter(struct command *command, const char *value) {
  bpf_option = "--interpret";
  link_options.flags |= GRAFT_BPF_INTERPRET;
}

static void dump_afterwards(struct command *command, const char *value) {
  bpf_option = "--dump-maps";
  dumps_maps = true;
}

/* A line for each, as the kernel's trace has. */
static void print_trace(void *context, const char *text) {
  do {
    char part[BUFSIZ];
    size_t length = strcspn(text, "\n\t");
    snprintf(part, sizeof part, "%.*s", (int)length, text);
    fprintf(stderr, "%s%c", printable(part), text[length] ? text[length] : '\n');
    text += length + (text[length] != '\0');
  } while (*text);
}

/* An archive may turn out to hold BPF, so every link gets the options. */
static void configure_link(struct command *command, graft_link *link) {
  if (data_path && argument_count)
    fail_misused("--data fills r1 and r2, so it cannot be used with --arg");
  link_options.print = print_trace;
  graft_bpf_configure(link, &link_options);
}

static bool run(struct command *command, int *status) {
  if (!graft_module_is_bpf(command->module)) {
    if (bpf_option)
      fail_misused("%s is for BPF, and this is native code\n  its arguments go after --",
                   bpf_option);
    return false;
  }
  if (command->argc > 1)
    fail_misused("a BPF program has no command line\n  give it numbers with --arg");
  if (data_path)
    run_options.data = read_file(data_path, &run_options.data_size);
  graft_error *error = NULL;
  const graft_bpf_program *program = graft_bpf_find_program(command->module, NULL, &error);
  if (!program)
    fail_with(error);

  uint64_t result = 0;
  if (graft_bpf_run(program, &run_options, &result, &error))
    printf("%" PRIu64 "\n", result);
  if (dumps_maps)
    dump_bpf_state(command->module);
  if (error) {
    fflush(stdout);
    fail_with(error);
  }
  exit_after_output();
}

static const struct option_spec options[] = {
    {"--arg", NULL, "N", VERB_RUN, add_argument, "fill the next of r1 to r5"},
    {"--data", NULL, "FILE", VERB_RUN, set_data,
     "pass the file's address and size in r1 and r2,\nor as the packet of an XDP program"},
    {"--max-steps", NULL, "N", ALL_VERBS, set_max_steps, "trap after N instructions"},
    {"--interpret", NULL, NULL, ALL_VERBS, use_interpreter,
     "use the interpreter, not the compiler"},
    {"--dump-maps", NULL, NULL, VERB_RUN, dump_afterwards, "print the maps and globals afterwards"},
    {0},
};

const struct feature bpf_feature = {
    .title = "BPF", .options = options, .prepare = configure_link, .run = run};
