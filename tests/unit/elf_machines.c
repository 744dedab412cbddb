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

static void raw_types_are_32_bit_deltas(void **state) {
  (void)state;
  for (const struct elf_machine *const *machine = elf_machines; *machine; machine++) {
    const uint8_t types[] = {(*machine)->call_type, (*machine)->delta_type};
    for (size_t i = 0; i < COUNT_OF(types) && (*machine)->call_type; i++) {
      assert_in_range(types[i], 1, RAW_TYPE_LIMIT - 1);
      const struct edge_kind *kind =
          &(*machine)->arch->edge_kinds[(*machine)->kind_of_type[types[i]]];
      assert_true(kind->formula == FORMULA_DELTA && kind->width == 4 && !kind->encoding);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_fast_path_converts_no_static_tls),
      cmocka_unit_test(raw_types_are_32_bit_deltas),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
