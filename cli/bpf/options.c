/* The options for linking and running BPF. */
#include "bpf/options.h"

#include <graft/bpf_test.h>
#include <graft/bpf_types.h>
#include <stdlib.h>
#include <string.h>

static struct bpf_request request = {.run.size = sizeof request.run};
static graft_bpf_options link_options = {.size = sizeof link_options,
                                         .flags = GRAFT_BPF_TRAP_UNSUPPORTED};
static const char *btf_path, *kconfig_path;
static LIST(const char *) mocks;
static bool lists_programs;
static const char *bpf_option; /* one that was given */

/* Defines set_NAME for an option whose value may be given once. */
#define ONCE(name, option, variable)                                                               \
  static void set_##name(struct command *command, const char *value) {                             \
    set_once(option, &(variable), value);                                                          \
  }

static void set_once(const char *option, const char **variable, const char *value) {
  bpf_option = option;
  if (*variable)
    fail_misused("%s is given twice, as '%s' and '%s'%s", option, *variable, value,
                 variable == &request.data_path ? "\n  to run several packets, use --pcap" : "");
  *variable = value;
}

ONCE(data, "--data", request.data_path)
ONCE(capture, "--pcap", request.capture_path)
ONCE(capture_output, "--pcap-out", request.capture_output_path)
ONCE(expected, "--expect", request.expected)
ONCE(expected_path, "--expect-file", request.expected_path)
ONCE(seed, "--seed", request.seed)
ONCE(clock, "--clock", request.clock)
ONCE(dump_path, "--dump-json", request.dump_path)
ONCE(coverage_path, "--coverage", request.coverage_path)
ONCE(btf, "--btf", btf_path)
ONCE(kconfig, "--kconfig", kconfig_path)

static void add_argument(struct command *command, const char *value) {
  bpf_option = "--arg";
  if (request.argument_count == COUNT_OF(request.run.arguments))
    fail_misused("a BPF program takes at most five --arg");
  request.run.arguments[request.argument_count++] = parse_number(bpf_option, value);
}

static void add_preset(struct command *command, const char *path) {
  bpf_option = "--preset";
  LIST_ADD(&request.preset_paths, path);
}

static void add_mock(struct command *command, const char *text) {
  bpf_option = "--mock";
  if (!strchr(text, '=') || *text == '=')
    fail_misused("--mock needs NAME=N, not '%s'", text);
  LIST_ADD(&mocks, text);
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

static void be_strict(struct command *command, const char *value) {
  bpf_option = "--strict";
  link_options.flags |= GRAFT_BPF_STRICT;
}

static void keep_link_layer(struct command *command, const char *value) {
  bpf_option = "--link-layer";
  request.run.flags |= GRAFT_BPF_RUN_LINK_LAYER;
}

static void print_afterwards(struct command *command, const char *value) {
  bpf_option = "--dump-maps";
  request.prints_state = true;
}

static void ask_for_list(struct command *command, const char *value) {
  bpf_option = "--list-programs";
  lists_programs = true;
}

static void check_options(struct command *command) {
  if (request.data_path && request.capture_path)
    fail_misused("--data gives one packet and --pcap many, so use only one of them");
  if ((request.data_path || request.capture_path) && request.argument_count)
    fail_misused("%s fills r1 and r2, so it cannot be used with --arg",
                 request.data_path ? "--data" : "--pcap");
  if (request.capture_output_path && !request.capture_path)
    fail_misused("--pcap-out writes what becomes of a capture's packets, so it needs --pcap");
  if (request.capture_output_path && !strcmp(request.capture_output_path, "-"))
    fail_misused("--pcap-out needs a file, since the verdicts go to standard output");
  if (request.clock && !strcmp(request.clock, "pcap") && !request.capture_path)
    fail_misused("--clock pcap takes its times from a capture, so it needs --pcap");
  if (request.expected && request.expected_path)
    fail_misused("use only one of --expect and --expect-file");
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

static uint64_t return_constant(graft_bpf_call *call, const uint64_t arguments[5], void *result) {
  return *(const uint64_t *)result;
}

static void add_mock_to_link(graft_link *link, const char *text) {
  const char *name = copy_text(text, strcspn(text, "="));
  uint64_t *result = allocate(1, sizeof *result);
  *result = parse_number("--mock", text + strlen(name) + 1);
  if (*name >= '0' && *name <= '9')
    graft_bpf_add_helper(link, (uint32_t)parse_number("--mock", name), return_constant, result);
  else if (graft_bpf_helper_number(name))
    graft_bpf_add_helper(link, graft_bpf_helper_number(name), return_constant, result);
  else
    graft_bpf_add_function(link, name, return_constant, result);
}

/* An archive may turn out to hold BPF, so every link gets the options, unless the library was built
 * without BPF. Such a library knows no helper. */
static void configure_link(struct command *command, graft_link *link) {
  if (!bpf_option && !graft_bpf_helper_number("map_lookup_elem"))
    return;
  link_options.print = print_trace;
  if (request.coverage_path)
    link_options.flags |= GRAFT_BPF_COVERAGE;
  graft_bpf_configure(link, &link_options);
  for (size_t i = 0; i < mocks.count; i++)
    add_mock_to_link(link, mocks.items[i]);
  if (kconfig_path)
    graft_bpf_add_kconfig(link, read_text_file(kconfig_path));
  if (btf_path) {
    size_t size = 0;
    const char *bytes = read_file(btf_path, &size);
    graft_bpf_set_target_btf(link, btf_path, bytes, size);
  }
}

static void report_unsupported(const graft_module *module) {
  graft_bpf_unsupported unsupported = {.size = sizeof unsupported};
  const char *lines = "";
  for (size_t i = 0; graft_bpf_get_unsupported(module, i, &unsupported); i++)
    lines = format_text("%s\n  %s", lines, printable(unsupported.description));
  if (*lines)
    report("warning: graft does not supply these, and a run traps if it reaches one:%s\n  --mock "
           "NAME=N makes a helper or a kfunc return N",
           lines);
}

static void list_programs(const graft_module *module) {
  const graft_bpf_program *program = NULL;
  graft_bpf_program_info info = {.size = sizeof info};
  int width = 32;
  for (size_t i = 0; (program = graft_bpf_program_at(module, i)); i++) {
    int length = (int)strnlen(printable(graft_bpf_program_name(program)), 80);
    width = length > width ? length : width;
  }
  printf("%-*s %-16s %12s  %s\n", width, "PROGRAM", "TYPE", "INSTRUCTIONS", "SECTION");
  for (size_t i = 0; (program = graft_bpf_program_at(module, i)); i++) {
    graft_bpf_program_get_info(program, &info);
    printf("%-*s %-16s %12zu  %s\n", width, printable(info.name), info.type_name,
           info.instruction_count, printable(info.section));
  }
}

static void describe_module(struct command *command) {
  if (graft_module_is_bpf(command->module))
    report_unsupported(command->module);
  else if (lists_programs || btf_path || kconfig_path || mocks.count)
    fail_misused("%s is for BPF that graft runs, and not for native code, -r or --base",
                 bpf_option);
  if (lists_programs)
    list_programs(command->module);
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
  if (lists_programs)
    exit_after_output();
  run_bpf(command->module, &request);
}

static const struct option_spec options[] = {
    {"--list-programs", NULL, NULL, VERB_RUN | VERB_LINK, ask_for_list,
     "list the programs, and run none"},
    {"--arg", NULL, "N", VERB_RUN, add_argument, "fill the next of r1 to r5"},
    {"--data", NULL, "FILE", VERB_RUN, set_data,
     "pass the file's address and size in r1 and r2,\nor as the packet of a network program"},
    {"--pcap", NULL, "FILE", VERB_RUN, set_capture,
     "run on each packet of a pcap or pcapng file,\nand print the verdicts"},
    {"--pcap-out", NULL, "FILE", VERB_RUN, set_capture_output,
     "write the packets as the program left them"},
    {"--link-layer", NULL, NULL, VERB_RUN, keep_link_layer,
     "show a socket program the Ethernet header too"},
    {"--expect", NULL, "VERDICTS", VERB_RUN, set_expected,
     "fail unless the verdicts are these, such as\nPASS,DROP; one stands for every packet"},
    {"--expect-file", NULL, "FILE", VERB_RUN, set_expected_path,
     "read the expected verdicts from a file"},
    {"--preset", NULL, "FILE", VERB_RUN, add_preset,
     "set maps, globals, the context and a traced task\nfrom JSON first"},
    {"--dump-json", NULL, "FILE", VERB_RUN, set_dump_path,
     "write maps, globals and the context afterwards,\nas JSON that --preset reads"},
    {"--dump-maps", NULL, NULL, VERB_RUN, print_afterwards,
     "print the maps and globals afterwards"},
    {"--seed", NULL, "N", VERB_RUN, set_seed, "make the random numbers repeat"},
    {"--clock", NULL, "NS", VERB_RUN, set_clock,
     "stop the clocks at NS nanoseconds, or with\n'pcap' at each packet's time"},
    {"--coverage", NULL, "FILE", VERB_RUN, set_coverage_path,
     "write line coverage in lcov's format"},
    {"--strict", NULL, NULL, ALL_VERBS, be_strict,
     "trap an overrun from one map value, global or\npacket into the next"},
    {"--btf", NULL, "FILE", ALL_VERBS, set_btf, "resolve CO-RE relocations against these types"},
    {"--kconfig", NULL, "FILE", ALL_VERBS, set_kconfig,
     "take __kconfig variables from a kernel's .config"},
    {"--mock", NULL, "NAME=N", ALL_VERBS, add_mock, "make a helper or a kfunc just return N"},
    {"--max-steps", NULL, "N", ALL_VERBS, set_max_steps, "trap after N instructions"},
    {"--interpret", NULL, NULL, ALL_VERBS, use_interpreter,
     "use the interpreter, not the compiler"},
    {0},
};

const struct feature bpf_feature = {.title = "BPF",
                                    .options = options,
                                    .configure = check_options,
                                    .prepare = configure_link,
                                    .linked = describe_module,
                                    .run = run};
