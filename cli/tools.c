/* Debuggers and profilers. */
#include "command.h"

static void enable_gdb(struct command *command, const char *value) {
  command->session_options.flags |= GRAFT_SESSION_GDB;
}

static void enable_perf_map(struct command *command, const char *value) {
  command->session_options.flags |= GRAFT_SESSION_PERF_MAP;
}

static void enable_jitdump(struct command *command, const char *value) {
  command->session_options.flags |= GRAFT_SESSION_JITDUMP;
}

static const struct option_spec options[] = {
    {"--gdb", NULL, NULL, VERB_RUN, enable_gdb,
     "show the program to GDB: gdb --args graft run ..."},
    {"--perf-map", NULL, NULL, VERB_RUN, enable_perf_map,
     "name functions for perf, in /tmp/perf-PID.map"},
    {"--jitdump", NULL, NULL, VERB_RUN, enable_jitdump,
     "write names and code for 'perf inject --jit'"},
    {0},
};

const struct feature tools_feature = {.title = "Debugging and profiling", .options = options};
