#include "support/images.h"

#include <string.h>

struct image_result finish_image(graft_link *link) {
  struct image_result result = {.image.size = sizeof result.image};
  graft_module *module = graft_link_finish(link, &result.error);
  assert_true(!module || graft_image_get(module, &result.image));
  return result;
}

void assert_same_result(struct image_result usual, struct image_result reference, uint64_t base,
                        const char *error) {
  if (error) {
    assert_non_null(usual.error);
    assert_non_null(reference.error);
    assert_string_equal(graft_error_message(usual.error), graft_error_message(reference.error));
    assert_error(usual.error, graft_error_kind_of(reference.error), error);
    graft_error_free(reference.error);
  } else {
    assert_no_error(usual.error);
    assert_no_error(reference.error);
    assert_int_equal(usual.image.end, reference.image.end);
    assert_true(!memcmp(usual.image.bytes, reference.image.bytes, usual.image.end - base));
  }
}
