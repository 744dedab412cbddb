/* --coverage: a tracefile in lcov's format, which genhtml and most CI services read. */
#include "bpf/results.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct instruction {
  graft_bpf_coverage coverage;
  size_t index;
  bool starts_function; /* it is the first of its function that has a line */
};

typedef LIST(struct instruction) instruction_list;

static instruction_list list_instructions(const graft_module *module) {
  instruction_list all = {0};
  graft_bpf_coverage coverage = {.size = sizeof coverage};
  for (size_t i = 0; graft_bpf_get_coverage(module, i, &coverage); i++) {
    if (!coverage.file || !coverage.line)
      continue;
    bool is_first = !all.count || all.items[all.count - 1].coverage.function != coverage.function;
    LIST_ADD(&all, (struct instruction){coverage, i, is_first});
  }
  return all;
}

void check_line_records(const graft_module *module) {
  if (!list_instructions(module).count)
    fail("--coverage needs line records, and the program has none\n  compile it with clang -g");
}

static int compare_places(const void *left, const void *right) {
  const struct instruction *a = left, *b = right;
  int order = strcmp(a->coverage.file, b->coverage.file);
  if (!order)
    order = COMPARE(a->coverage.line, b->coverage.line);
  return order ? order : COMPARE(a->index, b->index);
}

static void write_functions(FILE *file, const struct instruction *first,
                            const struct instruction *end) {
  size_t found = 0, hit = 0;
  for (const struct instruction *at = first; at < end; at++)
    if (at->starts_function)
      fprintf(file, "FN:%" PRIu64 ",%s\n", at->coverage.line,
              printable(graft_bpf_program_name(at->coverage.function)));
  for (const struct instruction *at = first; at < end; at++) {
    if (!at->starts_function)
      continue;
    fprintf(file, "FNDA:%" PRIu64 ",%s\n", at->coverage.count,
            printable(graft_bpf_program_name(at->coverage.function)));
    found++;
    hit += at->coverage.count > 0;
  }
  fprintf(file, "FNF:%zu\nFNH:%zu\n", found, hit);
}

/* Each conditional jump has two outcomes: taken, and not. */
static void write_branches(FILE *file, const struct instruction *first,
                           const struct instruction *end) {
  size_t found = 0, hit = 0, in_line = 0;
  for (const struct instruction *at = first; at < end; at++) {
    const graft_bpf_coverage *jump = &at->coverage;
    if (at > first && at[-1].coverage.line != jump->line)
      in_line = 0;
    for (int outcome = 0; jump->is_branch && outcome < 2; outcome++) {
      uint64_t count = outcome ? jump->count - jump->taken : jump->taken;
      fprintf(file, "BRDA:%" PRIu64 ",0,%zu,%s\n", jump->line, in_line++,
              jump->count ? format_text("%" PRIu64, count) : "-");
      found++;
      hit += count > 0;
    }
  }
  fprintf(file, "BRF:%zu\nBRH:%zu\n", found, hit);
}

/* In one function a line ran as often as its busiest instruction. Its copies in other functions,
 * which inlining made, add to that. */
static void write_lines(FILE *file, const struct instruction *at, const struct instruction *end) {
  size_t found = 0, hit = 0;
  while (at < end) {
    uint64_t line = at->coverage.line, total = 0;
    while (at < end && at->coverage.line == line) {
      const graft_bpf_program *function = at->coverage.function;
      uint64_t most = 0;
      for (; at < end && at->coverage.line == line && at->coverage.function == function; at++)
        most = at->coverage.count > most ? at->coverage.count : most;
      total += most;
    }
    fprintf(file, "DA:%" PRIu64 ",%" PRIu64 "\n", line, total);
    found++;
    hit += total > 0;
  }
  fprintf(file, "LF:%zu\nLH:%zu\n", found, hit);
}

void write_coverage(const graft_module *module, const char *path) {
  instruction_list all = list_instructions(module);
  FILE *file = create_file(path);
  if (all.count)
    qsort(all.items, all.count, sizeof *all.items, compare_places);
  for (size_t first = 0, end = 0; first < all.count; first = end) {
    const char *source = all.items[first].coverage.file;
    while (end < all.count && !strcmp(all.items[end].coverage.file, source))
      end++;
    fprintf(file, "TN:\nSF:%s\n", printable(source));
    write_functions(file, all.items + first, all.items + end);
    write_branches(file, all.items + first, all.items + end);
    write_lines(file, all.items + first, all.items + end);
    fprintf(file, "end_of_record\n");
  }
  finish_file(file, path);
}
