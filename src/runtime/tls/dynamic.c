/* Dynamic areas.
 *
 * Each thread has a vector of block pointers, indexed by key. The thread alone reads it, with no
 * lock; every write is under the lock. Freeing an area clears its slot in every vector, so a key
 * can be used again at once and the fast path needs no generation count.
 *
 * No hook runs after a thread's last code: any pthread key's destructor may come after ours, and
 * may use thread-locals. So a thread that exits only marks its vector, and the next thread to start
 * or to exit frees it once the kernel says that its owner is gone.
 *
 * Vectors and blocks come from malloc, not from a session: a thread's first access has no way to
 * report that a limit was reached. */
#include "runtime/tls/tls.h"

#include "os/thread.h"

#include <errno.h>
#include <stdlib.h>

struct tls_vector {
  uint64_t capacity;
  struct list link;       /* in `running` or `exiting` */
  struct thread_id owner; /* set once it is exiting */
  uint8_t *blocks[];
};

_Static_assert(offsetof(struct tls_vector, capacity) == TLS_VECTOR_CAPACITY_OFFSET &&
                   offsetof(struct tls_vector, blocks) == TLS_VECTOR_BLOCKS_OFFSET,
               "the host's entry points read the vector");

struct dynamic_area {
  struct tls_image image;
  uint64_t module_id; /* the loader's, if the blocks are a library's */
  uint32_t next_free;
};

enum {
  /* Names no area: it is the key of a weak reference that nothing defines. */
  NO_KEY = 0,
  FIRST_CAPACITY = 16,
};

static struct {
  struct lock lock;
  struct list running, exiting;
  struct dynamic_area *areas;
  uint32_t count, capacity, first_free;
  pthread_key_t exit_key;
  atomic_bool has_exit_key;
} process = {.lock = LOCK_INITIALIZER};

static struct tls_vector empty_vector;

#ifndef GRAFT_NO_INITIAL_EXEC_TLS
__attribute__((tls_model("initial-exec")))
#endif
_Thread_local struct tls_vector *tls_thread_vector = &empty_vector;

struct tls_runtime tls_runtime(void) {
  return (struct tls_runtime){.static_descriptor = (uintptr_t)tls_static_descriptor,
                              .dynamic_descriptor = (uintptr_t)tls_dynamic_descriptor,
                              .tlv_thunk = (uintptr_t)tls_tlv_thunk};
}

static void init_process(void) {
  lock_enlist(&process.lock);
  list_init(&process.running);
  list_init(&process.exiting);
  process.count = NO_KEY + 1;
}

struct lock *tls_lock(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, init_process);
  return &process.lock;
}

/* ---- Blocks ---- */

/* calloc leaves a large block's pages untouched. What it returned is kept before the block. */
static uint8_t *block_new(const struct tls_image *image) {
  uint64_t alignment = max_u64(image->alignment, sizeof(void *));
  uint8_t *memory = calloc(1, image->size + alignment);
  if (!memory)
    return NULL;
  uint8_t *block = memory + (alignment - (uintptr_t)memory % alignment);
  memcpy(block - sizeof memory, (void *)&memory, sizeof memory);
  if (image->content.size)
    memcpy(block, image->content.data, image->content.size);
  return block;
}

static void drop_block(struct tls_vector *vector, uint64_t key) {
  if (key >= vector->capacity || !vector->blocks[key])
    return;
  if (!process.areas[key].module_id)
    free(((void **)vector->blocks[key])[-1]);
  vector->blocks[key] = NULL;
}

/* ---- Threads ---- */

static void free_dead_vectors(void) {
  for (struct list *link = process.exiting.next; link != &process.exiting;) {
    struct tls_vector *vector = CONTAINER_OF(link, struct tls_vector, link);
    link = link->next;
    if (!thread_is_gone(vector->owner))
      continue;
    for (uint64_t key = 0; key < vector->capacity; key++)
      drop_block(vector, key);
    list_remove(&vector->link);
    free(vector);
  }
}

static void on_thread_exit(void *unused) {
  (void)unused;
  struct tls_vector *vector = tls_thread_vector;
  lock_take(&process.lock);
  free_dead_vectors();
  vector->owner = thread_own_id();
  list_remove(&vector->link);
  list_insert_before(&process.exiting, &vector->link);
  lock_release(&process.lock);
}

/* A plugin with libgraft.a in it may be unloaded while threads that used it live on. */
__attribute__((destructor)) static void forget_thread_exits(void) {
  if (atomic_exchange(&process.has_exit_key, false))
    pthread_key_delete(process.exit_key);
}

static bool grow_vector(uint64_t key) {
  struct tls_vector *old = tls_thread_vector;
  uint64_t capacity = max_u64(FIRST_CAPACITY, 2 * key);
  struct tls_vector *vector = calloc(1, sizeof *vector + capacity * sizeof *vector->blocks);
  if (!vector)
    return false;
  memcpy(vector, old, sizeof *old + old->capacity * sizeof *old->blocks);
  vector->capacity = capacity;
  tls_thread_vector = vector;
  if (old == &empty_vector) {
    free_dead_vectors();
    list_insert_before(&process.running, &vector->link);
  } else {
    list_insert_before(&old->link, &vector->link);
    list_remove(&old->link);
    free(old);
  }
  return true;
}

/* The slow path of a thread's first access to an area. Like glibc's, it cannot fail and return. */
uint8_t *tls_make_block(uint64_t key) {
  if (key == NO_KEY)
    return NULL;
  int saved_errno = errno;

  lock_take(&process.lock);
  struct dynamic_area area = process.areas[key];
  bool must_watch_exit = tls_thread_vector == &empty_vector && process.has_exit_key;
  lock_release(&process.lock);

  uint8_t *block = area.module_id ? libc_tls_get_address(&(struct tls_index){area.module_id, 0})
                                  : block_new(&area.image);
  lock_take(&process.lock);
  if (!block || (key >= tls_thread_vector->capacity && !grow_vector(key)))
    abort();
  tls_thread_vector->blocks[key] = block;
  lock_release(&process.lock);

  if (must_watch_exit)
    pthread_setspecific(process.exit_key, &process);
  errno = saved_errno;
  return block;
}

/* ---- Areas ---- */

static bool prepare_for_areas(graft_error **error) {
  host_prepare_entry_points();
  if (process.has_exit_key)
    return true;
  errno = pthread_key_create(&process.exit_key, on_thread_exit);
  process.has_exit_key = errno == 0;
  return process.has_exit_key || error_from_errno(error, "cannot create a pthread key");
}

static uint32_t take_key(graft_error **error) {
  uint32_t key = process.first_free;
  if (key != NO_KEY) {
    process.first_free = process.areas[key].next_free;
    return key;
  }
  if (process.count >= process.capacity) {
    uint32_t capacity = max_u64(FIRST_CAPACITY, 2 * (uint64_t)process.capacity);
    void *areas = capacity ? reallocarray(process.areas, capacity, sizeof *process.areas) : NULL;
    if (!areas) {
      error_no_memory(error);
      return NO_KEY;
    }
    process.areas = areas;
    process.capacity = capacity;
  }
  return process.count++;
}

static bool add_area(struct dynamic_area dynamic, struct tls_area *area, graft_error **error) {
  lock_take(tls_lock());
  uint32_t key = prepare_for_areas(error) ? take_key(error) : NO_KEY;
  if (key != NO_KEY)
    process.areas[key] = dynamic;
  lock_release(&process.lock);
  *area = (struct tls_area){.key = key};
  return key != NO_KEY;
}

bool tls_dynamic_new(const struct tls_image *image, struct tls_area *area, graft_error **error) {
  return add_area((struct dynamic_area){.image = *image}, area, error);
}

bool tls_dynamic_of_library(uint64_t module_id, struct tls_area *area, graft_error **error) {
  return add_area((struct dynamic_area){.module_id = module_id}, area, error);
}

static void drop_blocks(struct list *vectors, uint64_t key) {
  for (struct list *link = vectors->next; link != vectors; link = link->next)
    drop_block(CONTAINER_OF(link, struct tls_vector, link), key);
}

void tls_dynamic_free(struct tls_area area) {
  lock_take(&process.lock);
  drop_blocks(&process.running, area.key);
  drop_blocks(&process.exiting, area.key);
  process.areas[area.key] = (struct dynamic_area){.next_free = process.first_free};
  process.first_free = area.key;
  lock_release(&process.lock);
}
