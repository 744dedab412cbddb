/* The rights of a module that is linked with GRAFT_LINK_AS_EXECUTABLE. Except where they say so,
 * these calls are for such a module only. */
#ifndef GRAFT_FEATURE_EXECUTABLE_EXECUTABLE_H
#define GRAFT_FEATURE_EXECUTABLE_EXECUTABLE_H

#include "runtime/tls/tls.h"
#include "session/session.h"

/* ---- Linking ---- */

/* Opens a shared library whose constructors wait for the program, and makes the link define what
 * the library needs. */
void *executable_open_library(graft_link *link, const char *name);

/* Runs the link against `target`, and keeps in the module what starting it will need. */
bool executable_link(graft_link *link, struct target *target);

/* Sets *is_shared if a library refers to the link's thread-locals, or one that is opened later
 * might. For the latter it lists them in the image. */
bool executable_share_thread_locals(graft_link *link, struct tls_image *image, bool *is_shared);

/* ---- Running ---- */

/* Moves adopted data in, and points the loaded libraries at the module, for good. */
bool executable_take_over(graft_module *module, graft_error **error);

void executable_construct_libraries(graft_module *module, int argc, char **argv);

/* Linked code calls this as dlopen. */
void *executable_dlopen(const char *name, int mode, graft_module **handle);

/* Given dlsym's answer for a library or RTLD_NEXT, what it would have been had nothing been
 * displaced. Any module. */
void *executable_displaced(const graft_module *module, void *library, const char *name,
                           void *address);

/* Accepts NULL. */
void executable_free(struct executable *executable);

#endif
