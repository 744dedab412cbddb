/* A JIT compiles before it links, and so each link finds that its own code and data have left the
 * processor's caches. Met one at a time, those thousand misses take ten times as long as the link's
 * instructions. Asked for together, they overlap. */
#include "session/prefetch.h"

/* The linker script of cmake/HotCode.cmake defines these. Without it they are NULL. */
extern const uint8_t hot_code_start[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_code_end[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_constants_start[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_constants_end[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_tables_start[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_tables_end[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_variables_start[] __attribute__((weak, visibility("hidden")));
extern const uint8_t hot_variables_end[] __attribute__((weak, visibility("hidden")));

/* These are real loads, because a processor drops most of a long row of prefetch instructions.
 * touch_bytes will not do: AddressSanitizer would report the gaps between the tables. */
__attribute__((no_sanitize_address)) static void touch(const void *start, const void *end) {
  for (uintptr_t at = (uintptr_t)start; at < (uintptr_t)end; at += CACHE_LINE_BYTES)
    (void)*(const volatile uint8_t *)at;
}

void prefetch_for_link(graft_session *session) {
  /* The short ranges come first, so that they arrive while this reads the code. Other threads may
   * be writing the session and the variables, so those get prefetches and not loads. */
  prefetch_all((struct bytes){(const uint8_t *)session, offsetof(graft_session, heap.shards)});
  prefetch_all((struct bytes){hot_variables_start,
                              (uintptr_t)hot_variables_end - (uintptr_t)hot_variables_start});
  touch(hot_tables_start, hot_tables_end);
  touch(hot_constants_start, hot_constants_end);
  touch(hot_code_start, hot_code_end);
  /* Each of these is on a page of its own, and finding a page costs more than reading from it. */
  session_lock(session);
  for (size_t i = 0; i < COUNT_OF(session->hints); i++)
    __builtin_prefetch(session->hints[i]);
  session_unlock(session);
}

void prefetch_remember(graft_module *module) {
  graft_session *session = module->session;
  session_lock(session);
  session->hints[MEMORY_HINT_COUNT] = module;
  memory_hint_at_next(&module->allocation, session->hints);
  session_unlock(session);
}
