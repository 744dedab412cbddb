/* Functions whose body can be replaced while threads call them, and code that is compiled or linked
 * only when it is first called.
 *
 * Callers get the address of a stub. Once the function has a body, the stub costs one indirect
 * jump. Until then it enters graft, which keeps errno and every register that can hold an argument.
 *
 * If no body can be had, the call goes to the host's `on_failure` function instead, with the same
 * arguments and none of graft's frames on the stack. So that may return a value, throw, longjmp or
 * exit. The function stays lazy, and its next call tries again.
 *
 * A first call takes locks and allocates, so it must not come from a signal handler. The callbacks
 * here may call graft, but must return: they may not throw or longjmp. */
#ifndef GRAFT_LAZY_H
#define GRAFT_LAZY_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Redirectable functions ---- */

typedef struct graft_function graft_function;

typedef struct graft_function_options {
  size_t size;
  uint64_t flags;   /* zero, GRAFT_LINK_PUBLISH or GRAFT_LINK_OVERRIDE */
  const char *name; /* that its module exports it by; may be NULL if it is not published */
  const void *body; /* NULL makes it lazy */

  /* Returns the body of a lazy function, or NULL if there is none. It runs on the first thread to
   * call the function, while any others wait. If it calls the function itself, that call fails. */
  const void *(*compile)(void *context, graft_function *function);
  void *context;
  const void *on_failure; /* required with `compile` */
} graft_function_options;

/* The function lives in a small module of its own, and ends when that is unloaded. Any thread. */
GRAFT_API graft_function *graft_function_new(graft_session *session,
                                             const graft_function_options *options,
                                             graft_error **error);
GRAFT_API graft_module *graft_function_module(const graft_function *function);

/* What to call. It never changes. Any thread. */
GRAFT_API void *graft_function_address(const graft_function *function);

/* The present body, or NULL while the function is lazy. Any thread. */
GRAFT_API void *graft_function_body(const graft_function *function);

/* Sends later calls to `body`. NULL makes a function that has a `compile` lazy again. Any thread.
 *
 * If the body lies in one of the session's modules, the function's module depends on that one until
 * it is redirected again. Threads that are inside the old body stay there, so only the host can
 * know when its module is safe to unload, or to give up with graft_unload_when_unused. */
GRAFT_API bool graft_function_redirect(graft_function *function, const void *body,
                                       graft_error **error);

/* ---- Lazy objects and archives ---- */

typedef struct graft_lazy_options {
  size_t size;
  const void *on_failure; /* required */

  /* May be NULL. Told why `symbol` could not be linked, on the thread that needed it, before
   * `on_failure` runs. graft frees the error afterwards. */
  void (*report)(void *context, const char *symbol, const graft_error *error);
  void *context;
} graft_lazy_options;

/* Makes graft_link_finish only copy the link's objects and archive members, and read their symbols.
 * The module exports what they all define. Each is linked, and its constructors run, when one of
 * its functions is first called, or when a link or graft_lookup first asks for one of its
 * variables. Its imports are looked up then. Pointers to its functions compare equal everywhere.
 *
 * Only one thread of the process links lazily at a time. So, as with dlopen, a constructor must not
 * wait for another thread that makes a first call.
 *
 * The link may have shared libraries, fallbacks, and the flags GRAFT_LINK_PUBLISH,
 * GRAFT_LINK_OVERRIDE and GRAFT_LINK_ALLOW_EXEC_STACK, but nothing else. Returns false as
 * graft_link_add does. */
GRAFT_API bool graft_link_make_lazy(graft_link *link, const graft_lazy_options *options);

/* Links what a lazy module needs for `symbol` now, so that a failure comes back as an error and not
 * through `on_failure`. Any thread. */
GRAFT_API bool graft_lazy_link_now(graft_module *module, const char *symbol, graft_error **error);

#ifdef __cplusplus
}
#endif

#endif
