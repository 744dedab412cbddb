/* For tests that link the same inputs as an image in two ways, and compare the results. */
#ifndef GRAFT_TESTS_IMAGES_H
#define GRAFT_TESTS_IMAGES_H

#include "support/support.h"

#include <graft/image.h>

#define X86_ASSEMBLER BY_HOST("gcc", "clang-22 -target x86_64-linux") " -x assembler"

struct image_result {
  graft_image image;
  graft_error *error;
};

/* Finishes the link of an image, which may fail. */
struct image_result finish_image(graft_link *link);

/* Requires the same bytes from `base` on. If `error` is not NULL, it requires instead that both
 * links failed with the same message, which contains `error`. */
void assert_same_result(struct image_result usual, struct image_result reference, uint64_t base,
                        const char *error);

#endif
