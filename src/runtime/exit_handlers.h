/* The atexit handlers and static destructors of modules. Safe from any thread.
 *
 * glibc keeps all handlers on one stack. It searches the whole stack to run one module's, and uses
 * a slot again only once every slot above it is free, so a host that loads and unloads for months
 * would grow and slow down without end. The handlers are therefore kept here, and glibc gets hooks
 * that run whichever are left at exit. */
#ifndef GRAFT_RUNTIME_EXIT_HANDLERS_H
#define GRAFT_RUNTIME_EXIT_HANDLERS_H

#include <stdbool.h>

/* One module's. All zeros is an empty stack. */
struct exit_handlers {
  struct exit_handler *newest;
};

/* False if there is no memory. */
bool exit_handlers_add(struct exit_handlers *handlers, void (*run)(void *), void *argument);

/* Runs them, newest first, and those that they add. */
void exit_handlers_run(struct exit_handlers *handlers);

/* glibc's. The handle names a library, whose handlers __cxa_finalize runs ahead of exit. */
int __cxa_atexit(void (*handler)(void *), void *argument, void *dso_handle);
void __cxa_finalize(void *dso_handle);

#endif
