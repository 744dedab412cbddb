/* Links for addresses that are not this process's: for another process, an emulator or a device.
 *
 *   base                  a page boundary                  a page boundary
 *   | code ...            | constants, thread data ...     | data ... zero fill |
 *
 * Nothing comes from the process, the session or a shared library, and no code runs. A fallback
 * is used only if it is an archive. Constructors are left to whoever loads the image, between
 * __init_array_start and __init_array_end. */
#ifndef GRAFT_IMAGE_H
#define GRAFT_IMAGE_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_image_options {
  size_t size;
  uint64_t base; /* the address of the image's first byte */

  /* Stores the address of a symbol that the inputs lack, or returns false. May be NULL. */
  bool (*resolver)(void *context, const char *symbol, uint64_t *address);
  void *resolver_context;
} graft_image_options;

/* Makes the link's module an image. graft_lookup and graft_module_entry give NULL for it, since it
 * has no pointers, and it cannot be published. Returns false as graft_link_add does. */
GRAFT_API bool graft_link_as_image(graft_link *link, const graft_image_options *options);

/* After graft_link_as_image: the constants and the data will start at multiples of `page_size`, so
 * that whoever loads the image can protect each on its own. It is a power of two, up to 1 GiB. The
 * default is 4,096. Returns false as graft_link_add does. */
GRAFT_API bool graft_link_set_image_page_size(graft_link *link, uint64_t page_size);

typedef struct graft_image {
  size_t size;
  const uint8_t *bytes; /* from `base` to `end`; they live as long as the module */
  uint64_t base;
  uint64_t constants;   /* where the code ends, rounded up to a page; `base` if there is none */
  uint64_t data;        /* where the constants end, likewise */
  uint64_t content_end; /* from here on there are only zeros, which a file can leave out */
  uint64_t end;

  /* Each thread needs a copy of these bytes, as in an executable. The copy starts at the thread
   * pointer plus thread_pointer_offset: on x86-64 it ends at the pointer, and on AArch64 it follows
   * a control block of 16 bytes. The pointer must be a multiple of thread_alignment. */
  uint64_t thread_data;
  uint64_t thread_data_length;
  uint64_t thread_alignment;
  int64_t thread_pointer_offset;
} graft_image;

/* Fills as much of `image` as image->size allows; false if the module is no image. Any thread. */
GRAFT_API bool graft_image_get(const graft_module *module, graft_image *image);

/* Stores the address of a symbol that an image exports, or returns false. For a thread-local, it is
 * the offset in the thread data. Any thread. */
GRAFT_API bool graft_image_lookup(const graft_module *module, const char *symbol,
                                  uint64_t *address);

#ifdef __cplusplus
}
#endif

#endif
