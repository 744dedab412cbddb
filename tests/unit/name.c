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
  for (size_t length = 0; length < 40; length++)
    assert_int_equal(name_sized(start, length).hash,
                     name_sized(start + page - length, length).hash);
  munmap(pages, 3 * page);
}

static void every_byte_counts(void **state) {
  (void)state;
  char text[40] = "";
  for (size_t length = 1; length < sizeof text; length++) {
    for (size_t at = 0; at < length; at++) {
      uint32_t before = name_hash(text, length, 1);
      text[at]++;
      assert_int_not_equal(name_hash(text, length, 1), before);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hashing_reads_only_the_name),
      cmocka_unit_test(every_byte_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
