/* The caller of a parallel loop offers it to helper threads, and then takes portions itself like
 * any of them. So the loop ends even if no helper ever comes.
 *
 * A helper may come after the loop and its link are gone, so it is not given the loop's address.
 * The loop is put in a door, which is a slot of a static table with a serial number. The helper
 * gets a ticket, which is the door's index and serial number, and works only if the number still
 * matches. */
#include "base/parallel.h"

#include "os/cancellation.h"
#include "os/thread.h"
#include "os/wait.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

struct loop {
  uint32_t count, step;
  portion_work *work;
  void *context;
  uint32_t piles;
  atomic_uint next_turn;
};

/* The parts of a door's state. A ticket is the state as it was opened, plus the door's index. */
enum {
  HELPER_BITS = 0x7f, /* how many helpers are inside */
  IS_OPEN = 0x80,
  SERIAL_STEP = 0x100, /* the remaining bits count the loops that have used the door */
  DOOR_COUNT = 32,     /* a loop that finds them all taken gets no help */
};

_Static_assert(MOST_THREADS <= (int)HELPER_BITS && DOOR_COUNT <= HELPER_BITS, "they share bits");

static struct door {
  struct loop *_Atomic loop; /* NULL if the door is free */
  atomic_uint state;
} doors[DOOR_COUNT];

/* The portions are dealt from as many piles as there are threads. So those in progress lie far
 * apart, and two threads seldom fault on one huge page, which both would then clear. */
static void take_portions(void *context) {
  struct loop *loop = context;
  uint32_t portions = portion_count(loop->count, loop->step);
  uint32_t pile_size = portion_count(portions, loop->piles);
  for (uint32_t turn; (turn = loop->next_turn++) < pile_size * loop->piles;) {
    uint32_t number = turn % loop->piles * pile_size + turn / loop->piles;
    if (number >= portions)
      continue;
    uint32_t first = number * loop->step;
    uint32_t end = first + (uint32_t)min_u64(loop->step, loop->count - first);
    loop->work(loop->context, (struct portion){number, first, end});
  }
}

static void help(void *argument) {
  unsigned ticket = (unsigned)(uintptr_t)argument;
  struct door *door = &doors[ticket & HELPER_BITS];
  unsigned state = door->state;
  do {
    if ((state ^ ticket) & ~HELPER_BITS)
      return;
  } while (!atomic_compare_exchange_weak(&door->state, &state, state + 1));
  take_portions(door->loop);
  if ((--door->state & (IS_OPEN | HELPER_BITS)) == 0)
    word_wake_all(&door->state);
}

static struct door *take_door(struct loop *loop) {
  for (struct door *door = doors; door < doors + DOOR_COUNT; door++)
    if (atomic_compare_exchange_strong(&door->loop, &(struct loop *){NULL}, loop))
      return door;
  return NULL;
}

static void close_door(struct door *door) {
  for (unsigned state = door->state -= IS_OPEN; state & HELPER_BITS; state = door->state)
    word_wait(&door->state, state);
  door->loop = NULL;
}

static void *help_as_thread(void *ticket) {
  help(ticket);
  return NULL;
}

/* Returns how many started. They inherit a full signal mask, and so get none of the host's. */
static unsigned start_threads(pthread_t *threads, unsigned count, void *ticket) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  unsigned started = 0;
  while (started < count && pthread_create(&threads[started], NULL, help_as_thread, ticket) == 0)
    started++;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

/* Offers the loop to that many helpers for as long as own(context) runs. */
static void offer_during(const struct workers *workers, unsigned helpers, struct loop *loop,
                         void (*own)(void *context), void *context) {
  struct door *door = helpers ? take_door(loop) : NULL;
  if (!door) {
    own(context);
    return;
  }
  int cancellation = cancellation_disable();
  void *ticket = (void *)(uintptr_t)((door->state += SERIAL_STEP + IS_OPEN) + (door - doors));
  pthread_t threads[MOST_THREADS];
  unsigned started = workers->submit ? 0 : start_threads(threads, helpers, ticket);
  while (workers->submit && helpers && workers->submit(workers->context, help, ticket))
    helpers--;
  own(context);
  close_door(door);
  while (started)
    pthread_join(threads[--started], NULL);
  cancellation_restore(cancellation);
}

void parallel_run(const struct workers *workers, uint32_t count, uint32_t step, portion_work *work,
                  void *context) {
  /* A helper costs about as much as a portion, so each must have two to do. */
  unsigned helpers = workers ? min_u64(workers->threads - 1, portion_count(count, step) / 4) : 0;
  struct loop loop = {count, step, work, context, helpers + 1, 0};
  offer_during(workers, helpers, &loop, take_portions, &loop);
}

void parallel_beside(const struct workers *workers, portion_work *work, void (*own)(void *context),
                     void *context) {
  offer_during(workers, 1, &(struct loop){1, 1, work, context, 1, 0}, own, context);
}

unsigned usable_processors(void) {
  cpu_set_t set;
  /* It fails only if there are more processors than the set holds. */
  return sched_getaffinity(0, sizeof set, &set) == 0 ? (unsigned)CPU_COUNT(&set) : CPU_SETSIZE;
}
