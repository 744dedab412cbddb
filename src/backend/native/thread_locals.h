/* A native module's thread-locals: its own area, and those that it uses. */
#ifndef GRAFT_BACKEND_NATIVE_THREAD_LOCALS_H
#define GRAFT_BACKEND_NATIVE_THREAD_LOCALS_H

#include "session/session.h"

/* Binds the import of a thread-local: to a published module's, the process's or a library's. */
bool thread_locals_import(graft_link *link, struct import *import);

/* The same from the process alone, whatever the session's flags. */
bool thread_locals_import_from_process(graft_link *link, struct import *import);

/* Fails if the link needs the symbol at a fixed offset, and the provider's area has none. */
bool thread_locals_check_area(graft_link *link, graft_symbol symbol, struct tls_area area,
                              const char *provider);

/* Provides the working memory of the thread data, which becomes the area's image. */
bool thread_locals_allocate(graft_link *link, struct layout *layout);

/* Makes the area from that image, once it is fixed up. See struct target. */
bool thread_locals_place(void *context, graft_graph *graph);

/* Fails if a pass has since changed an image that the threads have already copied. */
bool thread_locals_check_image(graft_link *link);

/* All zeros if the module has none. */
struct tls_area thread_locals_area(const graft_module *module);

/* The calling thread's address for an offset in the module's area. */
void *thread_locals_address(const graft_module *module, uint64_t offset);

void thread_locals_free(graft_module *module);

/* Forgets what the session has learnt of the process's thread-locals. */
void thread_locals_forget(graft_session *session);

#endif
