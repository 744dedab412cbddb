/* Verdicts by name, and --expect. */
#include "bpf/results.h"
#include "report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
  LOWEST_NAMED = -1, /* TC_ACT_UNSPEC */
  HIGHEST_NAMED = 255,
  MOST_REPORTED = 20,
};

static LIST(uint64_t) expected;
static size_t mismatches;

/* The kernel takes only the low half of a program's r0. */
static uint64_t verdict_of(const graft_bpf_program *program, uint64_t result) {
  graft_bpf_program_info info = {.size = sizeof info};
  graft_bpf_program_get_info(program, &info);
  return info.type == GRAFT_BPF_PROGRAM_FUNCTION ? result : (uint32_t)result;
}

const char *verdict_text(const graft_bpf_program *program, uint64_t result) {
  const char *name = graft_bpf_verdict_name(program, result);
  return name ? name : format_text("%" PRIu64, verdict_of(program, result));
}

void print_verdict(const graft_bpf_program *program, size_t packet, uint64_t result,
                   const graft_bpf_redirect *redirect) {
  const char *verdict = verdict_text(program, result);
  graft_bpf_map_info map = {.size = sizeof map};
  printf("packet %zu: %s", packet, verdict);
  if (redirect->kind && ends_with(verdict, "REDIRECT")) {
    printf(" to %" PRIu64, redirect->target);
    if (redirect->map) {
      graft_bpf_map_get_info(redirect->map, &map);
      printf(" through %s[%" PRIu32 "]", printable(map.name), redirect->key);
    }
  }
  printf("\n");
}

/* A name may lack its prefix, and be in either case. */
static uint64_t parse_verdict(const graft_bpf_program *program, const char *word,
                              const char *source) {
  char *end = NULL;
  errno = 0;
  uint64_t number = strtoull(word, &end, starts_with(word, "0x") ? 16 : 10);
  if (!*end && !errno)
    return verdict_of(program, number);
  const char *names = "";
  for (int64_t result = LOWEST_NAMED; result <= HIGHEST_NAMED; result++) {
    const char *name = graft_bpf_verdict_name(program, verdict_of(program, (uint64_t)result));
    if (!name || strstr(names, format_text(" %s,", name)))
      continue;
    const char *rest = name + strlen(name) - strnlen(word, strlen(name));
    if (!strcasecmp(rest, word) && (rest == name || rest[-1] == '_'))
      return verdict_of(program, (uint64_t)result);
    names = format_text("%s %s,", names, name);
  }
  fail_misused("%s: '%s' is not a verdict of '%s'\n  use%s%s a number", source, printable(word),
               printable(graft_bpf_program_name(program)), names, *names ? " or" : "");
}

/* A line is verdicts with commas or spaces between them, or one that print_verdict wrote. */
void expect_verdicts(const graft_bpf_program *program, const char *text, const char *source) {
  static const char separators[] = ", \t\r";
  size_t before = expected.count;
  char *lines = NULL, *words = NULL;
  for (char *line = strtok_r(copy_text(text, strlen(text)), "\n", &lines); line;
       line = strtok_r(NULL, "\n", &lines)) {
    line[strcspn(line, "#")] = '\0';
    char *colon = starts_with(line, "packet ") ? strchr(line, ':') : NULL;
    for (char *word = strtok_r(colon ? colon + 1 : line, separators, &words); word;
         word = colon ? NULL : strtok_r(NULL, separators, &words))
      LIST_ADD(&expected, parse_verdict(program, word, source));
  }
  if (expected.count == before)
    fail_misused("%s has no verdicts", source);
}

void check_verdict(const graft_bpf_program *program, size_t packet, uint64_t result) {
  size_t index = expected.count == 1 || !packet ? 0 : packet - 1;
  if (index >= expected.count || expected.items[index] == verdict_of(program, result) ||
      mismatches++ >= MOST_REPORTED)
    return;
  fflush(stdout);
  report("%sexpected %s, but got %s", packet ? format_text("packet %zu: ", packet) : "",
         verdict_text(program, expected.items[index]), verdict_text(program, result));
}

/* One verdict stands for every packet, but there must be one: an empty capture proves nothing. */
bool finish_verdicts(size_t count) {
  bool has_wrong_count =
      expected.count && expected.count != count && (expected.count > 1 || !count);
  fflush(stdout);
  if (has_wrong_count)
    report("the number of expected verdicts is %zu, and of packets %zu", expected.count, count);
  if (mismatches && count > 1)
    report("the verdict was wrong for %zu of %zu packets", mismatches, count);
  return !mismatches && !has_wrong_count;
}
