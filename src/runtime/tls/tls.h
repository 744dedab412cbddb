/* Thread-local storage for linked code. Safe from any thread.
 *
 * An area is the thread-locals of one module or shared library; each thread has its own block of
 * it. Code names an area by its key, and there are two kinds:
 *
 * - A static area lies at the same offset from every thread's pointer, which initial-exec and
 *   local-exec code requires. Its key is that offset, with the top bit set. Only the C library can
 *   hand out such space, and it has little: see glibc/static_tls.c.
 * - A dynamic area's key is a small index into a vector of blocks that each thread fills on first
 *   use: see dynamic.c. There can be any number, of any size. */
#ifndef GRAFT_RUNTIME_TLS_TLS_H
#define GRAFT_RUNTIME_TLS_TLS_H

#include "base/arena.h"
#include "base/error.h"
#include "base/placement.h"
#include "os/host.h"
#include "os/lock.h"

#define MAX_TLS_BYTES ((uint64_t)1 << 30)
#define TLS_STATIC_KEY ((uint64_t)1 << 63)

struct stub;
struct stub_plan;
struct stub_symbol;

/* What a new block looks like: `content`, and then zeros. */
struct tls_image {
  struct bytes content;
  uint64_t size;
  uint64_t alignment;

  /* Variables that a static area puts in the loader's global scope. */
  const struct stub_symbol *exports;
  uint32_t export_count;
};

/* tls_get_address for a shared library's variable, with the loader's module id as the key. */
void *libc_tls_get_address(const struct tls_index *index) __asm__("__tls_get_addr");

struct tls_runtime tls_runtime(void);

/* Guards all that the process knows of its areas. */
struct lock *tls_lock(void);

static inline struct tls_area tls_area_at(int64_t tp_offset) {
  return (struct tls_area){
      .key = (uint64_t)tp_offset | TLS_STATIC_KEY, .tp_offset = tp_offset, .is_static = true};
}

/* ---- Dynamic areas ---- */

/* The image's content is borrowed until the area is freed. */
bool tls_dynamic_new(const struct tls_image *image, struct tls_area *area, graft_error **error);

/* An area whose blocks are those that libc keeps for the library with this module id. */
bool tls_dynamic_of_library(uint64_t module_id, struct tls_area *area, graft_error **error);

/* Frees every thread's block. */
void tls_dynamic_free(struct tls_area area);

/* ---- Static areas ---- */

/* Gives every thread, running or future, a copy of the image. If the process has no room, it fails
 * with a GRAFT_ERROR_STATIC_TLS whose message the caller should replace. */
bool tls_static_new(const struct tls_image *image, struct tls_area *area, graft_error **error);

/* Whether an area that could be dynamic may be static, without starving those that must be. */
bool tls_static_can_spare(const struct tls_image *image);

/* The id under which glibc knows the area, for shared libraries that refer to it. */
uint64_t tls_static_module_id(struct tls_area area);

void tls_static_free(struct tls_area area);

/* Whether the loader refused a library for lack of static room. */
bool tls_ran_out_of_room(const graft_error *error);

/* Adds the remedy of asking for more, as the last hint of an error. */
void tls_hint_at_room(graft_error **error, uint64_t size, uint64_t alignment);

/* As stub_plan_load, but fails like tls_static_new if the stub asks for too much static room. */
bool tls_load_stub(const struct stub_plan *plan, struct stub *stub, graft_error **error);

/* ---- Variables of shared libraries ---- */

struct tls_foreign {
  void *stub; /* keeps the defining library loaded; NULL if the variable was not found */
  struct tls_area area;
  uint64_t offset;
  struct tls_image image;
};

struct tls_request {
  const char *name;
  bool needs_static;
  void *const *libraries; /* dlopen handles to search after the process */
  uint32_t library_count;
};

/* Whether any loaded object defines a thread-local of that name. */
bool tls_foreign_exists(const char *name);

/* Fails like tls_static_new if the variable must be static and cannot be. It then sets
 * variable->image to the size of the library's area. */
bool tls_foreign_find(const struct tls_request *request, struct arena *arena,
                      struct tls_foreign *variable);
void tls_foreign_free(const struct tls_foreign *variable);

#endif
