#include "base/name.h"

#include "support/support.h"

#include <sys/mman.h>
#include <unistd.h>

/* A literal has no byte after it, and may be the first or the last thing in its input. */
static void hashing_reads_only_the_name(void **state) {
  (void)state;
  size_t page = (size_t)getpagesize();
  char *pages = mmap(NULL, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(pages != MAP_FAILED);
  char *start = pages + page;
  assert_int_equal(mprotect(start, page, PROT_READ | PROT_WRITE), 0);
  memset(start, 'x', page);
  for (size_t length = 0; length < 80; length++)
    assert_int_equal(name_sized(start, length).hash,
                     name_sized(start + page - length, length).hash);
  munmap(pages, 3 * page);
}

static void every_byte_counts(void **state) {
  (void)state;
  char text[80] = "";
  for (size_t length = 1; length < sizeof text; length++) {
    for (size_t at = 0; at < length; at++) {
      uint32_t before = name_hash(text, length, 1);
      text[at]++;
      assert_int_not_equal(name_hash(text, length, 1), before);
    }
  }
}

/* Generated names differ in a few digits, anywhere in them. Tables go by the hash's low bits. */
static void numbered_names_spread_evenly(void **state) {
  enum {
    NAMES = 10000,
    BUCKETS = 16384,
    MOST_PAIRS = 3500 /* that share a bucket; random hashes give 3,050, give or take 55 */
  };
  (void)state;
  for (size_t length = 4; length < 50; length++) {
    for (size_t at = 0; at + 4 <= length; at++) {
      uint8_t counts[BUCKETS] = {0};
      unsigned pairs = 0;
      char text[50];
      memset(text, 'x', sizeof text);
      for (unsigned number = 0; number < NAMES; number++) {
        for (unsigned digit = 0, rest = number; digit < 4; digit++, rest /= 10)
          text[at + digit] = (char)('0' + rest % 10);
        pairs += counts[name_hash(text, length, 0x7f1234567890) % BUCKETS]++;
      }
      assert_in_range(pairs, 0, MOST_PAIRS);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hashing_reads_only_the_name),
      cmocka_unit_test(every_byte_counts),
      cmocka_unit_test(numbered_names_spread_evenly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
