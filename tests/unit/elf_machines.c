/* What the ELF reader assumes of each processor's tables. */
#include "support/support.h"

#include "format/elf/machine.h"

static void the_fast_path_converts_no_static_tls(void **state) {
  (void)state;
  for (const struct elf_machine *const *machine = elf_machines; *machine; machine++) {
    const struct edge_kind *kinds = (*machine)->arch->edge_kinds;
    unsigned first = (*machine)->first_static_tls_kind;
    if (!(*machine)->convert_plain_rela)
      continue;
    assert_true(kinds[first].traits & EDGE_STATIC_TLS);
    for (unsigned kind = 0; kind < first; kind++)
      assert_false(kinds[kind].traits & EDGE_STATIC_TLS);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_fast_path_converts_no_static_tls),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
