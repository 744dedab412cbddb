/* The instruction decoder, against objdump on the system's libm, which has x87, SSE, AVX and FMA.
 */
#include "arch/x86_64/decode.h"
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>

/* A line is "address:<tab>bytes<tab>text". Returns how many bytes it has. */
static size_t parse_line(const char *line, uint8_t *bytes, const char **text) {
  const char *at = strchr(line, '\t');
  *text = at ? strchr(at + 1, '\t') : NULL;
  size_t count = 0;
  for (at = *text ? at + 1 : " "; *at != ' ' && at != *text; at += 3)
    bytes[count++] = (uint8_t)strtoul(at, NULL, 16);
  return count;
}

static void agrees_with_objdump(void **state) {
  (void)state;
  /* NOLINTNEXTLINE(bugprone-command-processor) */
  FILE *listing = popen("objdump -d --insn-width=16 $(gcc -print-file-name=libm.so.6)", "r");
  size_t checked = 0;
  for (char line[512]; fgets(line, sizeof line, listing);) {
    uint8_t bytes[16];
    const char *text;
    size_t size = parse_line(line, bytes, &text);
    /* objdump joins fwait to the instruction after it. */
    if (!size || (bytes[0] == 0x9b && size > 1) || bytes[0] == 0x8f)
      continue;
    struct instruction instruction;
    if (!x86_decode((struct bytes){bytes, size}, &instruction) || instruction.length != size)
      fail_msg("wrong length: %s", line);
    bool is_operand = instruction.is_relative && instruction.use <= USE_STORE;
    if (is_operand != (strstr(text, "(%rip)") != NULL))
      fail_msg("wrong operand: %s", line);
    if (x86_decode((struct bytes){bytes, size - 1}, &instruction))
      fail_msg("read past the end: %s", line);
    checked++;
  }
  assert_int_equal(pclose(listing), 0);
  assert_true(checked > 50000);
}

static void survives_nothing_but_prefixes(void **state) {
  (void)state;
  uint8_t prefixes[64];
  struct instruction instruction;
  memset(prefixes, 0x66, sizeof prefixes);
  assert_false(x86_decode((struct bytes){prefixes, sizeof prefixes}, &instruction));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(agrees_with_objdump),
      cmocka_unit_test(survives_nothing_but_prefixes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
