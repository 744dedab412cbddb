/* --stats: where a link's time and memory went, on standard error. */
#include "command.h"

#include <inttypes.h>
#include <time.h>
#include <unistd.h>

static bool is_wanted;
static uint64_t start_ns;
static graft_link_stats link_stats = {.size = sizeof link_stats};

static struct {
  uint64_t objects, blocks, dropped_blocks, symbols, edges;
  uint64_t bytes[GRAFT_THREAD_DATA + 1];
} totals;

static uint64_t now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static bool count_graph(graft_graph *graph, void *context) {
  totals.objects = graft_graph_object_count(graph);
  totals.symbols = graft_graph_symbol_count(graph);
  graft_block_info block = {.size = sizeof block};
  for (graft_block i = 0; graft_graph_get_block(graph, i, &block); i++) {
    bool live = block.flags & GRAFT_BLOCK_LIVE;
    totals.blocks += live && block.length;
    totals.dropped_blocks += !live && block.length;
    totals.edges += live ? block.edge_count : 0;
  }
  graft_section_info section = {.size = sizeof section};
  for (graft_section i = 0; graft_graph_get_section(graph, i, &section); i++)
    totals.bytes[section.protection] += section.length;
  return true;
}

static void start_clock(struct command *command) {
  if (is_wanted)
    start_ns = now_ns();
}

static void record(struct command *command, graft_link *link) {
  if (!is_wanted)
    return;
  graft_link_record_stats(link, &link_stats);
  graft_link_add_pass(link, GRAFT_POST_FIXUP, count_graph, NULL);
}

struct row {
  const char *name;
  uint64_t value;
};

static void print_time(struct row row) {
  dprintf(STDERR_FILENO, "  %-24s %8" PRIu64 ".%03" PRIu64 "\n", row.name, row.value / 1000000,
          row.value / 1000 % 1000);
}

static void print_times(uint64_t total) {
  const struct row phases[] = {
      {"read", link_stats.read_ns},
      {"resolve", link_stats.resolve_ns},
      {"prune", link_stats.prune_ns},
      {"GOT and stubs", link_stats.lower_ns},
      {"allocate", link_stats.allocate_ns},
      {"relax", link_stats.relax_ns},
      {"copy and fix up", link_stats.fixup_ns},
      {"protect and register", link_stats.finish_ns},
      {"passes", link_stats.pass_ns},
  };
  uint64_t rest = total;
  for (size_t i = 0; i < COUNT_OF(phases); i++)
    rest -= phases[i].value;
  dprintf(STDERR_FILENO, "Time in milliseconds\n");
  print_time((struct row){"open and close inputs", rest});
  for (size_t i = 0; i < COUNT_OF(phases); i++)
    print_time(phases[i]);
  print_time((struct row){"total", total});
}

static void print_counts(const char *title, const struct row *rows) {
  dprintf(STDERR_FILENO, "%s\n", title);
  for (; rows->name; rows++)
    dprintf(STDERR_FILENO, "  %-24s %12" PRIu64 "\n", rows->name, rows->value);
}

static void print_stats(struct command *command) {
  if (!is_wanted)
    return;
  print_times(now_ns() - start_ns);
  graft_session_stats session = {.size = sizeof session};
  graft_session_get_stats(command->session, &session);
  print_counts("Memory in bytes", (struct row[]){{"code", totals.bytes[GRAFT_CODE]},
                                                 {"constants", totals.bytes[GRAFT_CONSTANTS]},
                                                 {"data", totals.bytes[GRAFT_DATA]},
                                                 {"thread data", totals.bytes[GRAFT_THREAD_DATA]},
                                                 {"peak, with scratch", session.peak_bytes},
                                                 {0}});
  print_counts("Graph", (struct row[]){{"objects", totals.objects},
                                       {"live blocks", totals.blocks},
                                       {"dropped blocks", totals.dropped_blocks},
                                       {"symbols", totals.symbols},
                                       {"live edges", totals.edges},
                                       {"GOT slots made", link_stats.got_slots},
                                       {"stubs made", link_stats.stubs},
                                       {"GOT loads relaxed", link_stats.relaxed_loads},
                                       {"branches past stubs", link_stats.bypassed_stubs},
                                       {0}});
}

static void want_stats(struct command *command, const char *value) {
  is_wanted = true;
}

static const struct option_spec options[] = {
    {"--stats", NULL, NULL, VERB_RUN | VERB_LINK, want_stats,
     "print time by phase, memory, stubs and relaxations"},
    {0},
};

const struct feature stats_feature = {
    .options = options, .configure = start_clock, .prepare = record, .linked = print_stats};
