/* Static areas.
 *
 * glibc leaves some room beside each thread's pointer for libraries that dlopen brings in later:
 * about 1,600 bytes, unless GLIBC_TUNABLES asks for more. An area is one such library, a stub whose
 * thread-locals are the area's image and whose one relocation asks for their fixed offset. glibc
 * then initialises the block of every thread, under the lock that thread creation takes.
 *
 * That room is a stack. Closing any library but the last loses its share for good, and so does
 * padding between libraries. So an area that is freed stays loaded, as a hole, until all after it
 * are gone, and each is sized to need no padding. glibc cannot be asked to initialise a hole again,
 * so one is reused only while the process has a single thread, whose block we can write. */
#include "os/clock.h"
#include "os/thread.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <libintl.h>
#include <stdlib.h>
#if __GLIBC_PREREQ(2, 32)
#include <sys/single_threaded.h>
#endif

enum {
  GRANULE = 16,
  MAX_HOLE_BYTES = 4096, /* a stub that may be reused holds its zeros too */
  SPARE_BYTES = 512,     /* what glibc also spares for libraries that merely prefer the room */
};

struct static_area {
  struct static_area *older;
  struct stub stub;
  int64_t tp_offset;
  uint64_t size;
  bool is_hole, can_be_reused;
};

static struct static_area *newest;
static _Atomic uint64_t total_bytes;
static uint32_t threads_in_loader;

/* ---- Taking turns ---- */

/* A library that is loaded while the newest is being closed would keep its room from being freed,
 * so threads take turns. The wait is bounded, because the caller may be a library's constructor and
 * hold the very lock that the other thread needs. Going out of turn can only lose room. Returns
 * with the lock held. */
static void take_turn(void) {
  enum {
    ATTEMPTS = 2000,
    PAUSE_NANOSECONDS = 20000
  };
  fork_block(); /* a child would inherit the count, but not the thread that lowers it */
  lock_take(tls_lock());
  for (int attempt = 0; threads_in_loader && attempt < ATTEMPTS; attempt++) {
    lock_release(tls_lock());
    clock_sleep(PAUSE_NANOSECONDS);
    lock_take(tls_lock());
  }
  threads_in_loader++;
}

static void end_turn(void) {
  threads_in_loader--;
  lock_release(tls_lock());
  fork_unblock();
}

/* ---- Stubs ---- */

bool tls_ran_out_of_room(const graft_error *error) {
  /* The loader has no other way to say so, and may say it in the user's language. */
  static const char words[] = "cannot allocate memory in static TLS block";
  const char *message = graft_error_message(error);
  return strstr(message, words) || strstr(message, dgettext("libc", words));
}

void tls_hint_at_room(graft_error **error, uint64_t size, uint64_t alignment) {
  uint64_t room = total_bytes + size + alignment + SPARE_BYTES;
  error_note_static_tls(error, room, alignment);
  error_hint(error,
             "or start the process with GLIBC_TUNABLES=glibc.rtld.optional_static_tls=%" PRIu64,
             room);
  if (strverscmp(gnu_get_libc_version(), "2.32") < 0)
    error_append(error, ", which needs glibc 2.32");
  if (alignment > host_processor.thread_pointer_alignment)
    error_hint(error, "and give the host itself a thread-local aligned to %" PRIu64, alignment);
}

bool tls_load_stub(const struct stub_plan *plan, struct stub *stub, graft_error **error) {
  graft_error *failure = NULL;
  if (stub_plan_load(plan, RTLD_NOW | (plan->tls.export_count ? RTLD_GLOBAL : 0), stub, &failure))
    return true;
  if (!tls_ran_out_of_room(failure))
    return error_move(error, failure);
  graft_error_free(failure);
  return error_set(error, GRAFT_ERROR_STATIC_TLS, "no room for static thread-locals");
}

static bool load_stub(struct tls_image image, struct static_area *area, graft_error **error) {
  struct stub_plan plan = {
      .relocations = &(struct stub_relocation){.type = host_processor.relocations.tls_tp_offset},
      .relocation_count = 1,
      .symbols = image.exports,
      .symbol_count = image.export_count,
      .tls = image,
      .tls_content_room = image.size <= MAX_HOLE_BYTES ? image.size : 0};
  if (!tls_load_stub(&plan, &area->stub, error))
    return false;
  area->tp_offset = (int64_t)area->stub.results[0].words[0];
  area->size = image.size;
  area->can_be_reused = image.size <= MAX_HOLE_BYTES && !image.export_count;
  return true;
}

/* Grows the image, so that glibc needs no padding to align it. Only variant II needs that: in
 * variant I, glibc takes the padding back with the block. */
static bool absorb_padding(struct tls_image *image, graft_error **error) {
  uint64_t used = 0;
  if (image->alignment > GRANULE && host_processor.tls_variant == TLS_VARIANT_II) {
    struct static_area probe = {0};
    if (!load_stub((struct tls_image){.size = GRANULE, .alignment = GRANULE}, &probe, error))
      return false;
    library_close(probe.stub.library);
    used = (uint64_t)-probe.tp_offset - GRANULE;
  }
  image->alignment = max_u64(image->alignment, GRANULE);
  image->size = align_up(used + max_u64(image->size, 1), image->alignment) - used;
  return true;
}

static uint64_t module_id_of(void *library) {
  size_t id = 0;
  dlinfo(library, RTLD_DI_TLS_MODID, &id);
  return id;
}

static struct static_area *load_area(struct tls_image image, graft_error **error) {
  struct static_area *area = calloc(1, sizeof *area);
  if (!area) {
    error_no_memory(error);
    return NULL;
  }
  if (!absorb_padding(&image, error) || !load_stub(image, area, error)) {
    free(area);
    return NULL;
  }
  /* Until a thread asks glibc 2.36 for the newest library's variables, it takes a slow path to
   * those of every other. */
  libc_tls_get_address(&(struct tls_index){.key = module_id_of(area->stub.library)});
  return area;
}

/* ---- Holes ---- */

static bool is_only_thread(void) {
#if __GLIBC_PREREQ(2, 32)
  if (__libc_single_threaded)
    return true;
#endif
  return thread_is_alone();
}

static struct static_area *smallest_hole(const struct tls_image *image) {
  struct static_area *best = NULL;
  for (struct static_area *area = newest; area; area = area->older)
    if (area->is_hole && area->size >= image->size && area->can_be_reused &&
        (uint64_t)area->tp_offset % image->alignment == 0 && (!best || area->size <= best->size))
      best = area;
  return best;
}

static uint8_t *own_block(const struct static_area *area) {
  return (uint8_t *)host_thread_pointer() + area->tp_offset;
}

static struct static_area *reuse_hole(const struct tls_image *image) {
  struct static_area *area = smallest_hole(image);
  /* The thread pointer itself may be less aligned than the image. */
  if (!area || image->export_count || image->alignment > host_processor.thread_pointer_alignment ||
      !is_only_thread())
    return NULL;
  memset(area->stub.tls_content, 0, area->size);
  if (image->content.size)
    memcpy(area->stub.tls_content, image->content.data, image->content.size);
  memcpy(own_block(area), area->stub.tls_content, area->size);
  area->is_hole = false;
  return area;
}

/* ---- Areas ---- */

/* The link that leads to the area at `tp_offset`, or to where it belongs. Newer areas are farther
 * from the thread pointer. */
static struct static_area **place_of(int64_t tp_offset) {
  struct static_area **place = &newest;
  while (*place && llabs((*place)->tp_offset) > llabs(tp_offset))
    place = &(*place)->older;
  return place;
}

bool tls_static_new(const struct tls_image *image, struct tls_area *result, graft_error **error) {
  take_turn();
  struct static_area *area = reuse_hole(image);
  if (!area) {
    lock_release(tls_lock());
    area = load_area(*image, error);
    lock_take(tls_lock());
    if (area) {
      struct static_area **place = place_of(area->tp_offset);
      area->older = *place;
      *place = area;
      total_bytes += area->size;
    }
  }
  if (area)
    *result = tls_area_at(area->tp_offset);
  end_turn();
  return area != NULL;
}

bool tls_static_can_spare(const struct tls_image *image) {
  return total_bytes + align_up(image->size, image->alignment) <= SPARE_BYTES &&
         image->alignment <= host_processor.thread_pointer_alignment;
}

uint64_t tls_static_module_id(struct tls_area area) {
  lock_take(tls_lock());
  void *library = (*place_of(area.tp_offset))->stub.library;
  lock_release(tls_lock());
  return module_id_of(library);
}

void tls_static_free(struct tls_area area) {
  take_turn();
  (*place_of(area.tp_offset))->is_hole = true;
  while (newest && newest->is_hole) {
    struct static_area *hole = newest;
    newest = hole->older;
    total_bytes -= hole->size;
    lock_release(tls_lock());
    library_close(hole->stub.library);
    free(hole);
    lock_take(tls_lock());
  }
  end_turn();
}
