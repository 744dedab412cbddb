/* The rights of a module that is linked with GRAFT_LINK_AS_EXECUTABLE. These calls are for such a
 * module only. */
#ifndef GRAFT_FEATURE_EXECUTABLE_EXECUTABLE_H
#define GRAFT_FEATURE_EXECUTABLE_EXECUTABLE_H

#include "runtime/tls/tls.h"
#include "session/session.h"

extern const struct feature executable_feature;

static inline struct executable *executable_in(const graft_module *module) {
  return feature_state(&module->features, &executable_feature);
}

void executable_construct_libraries(graft_module *module, int argc, char **argv);

/* Linked code calls this as dlopen. */
void *executable_dlopen(const char *name, int mode, graft_module **handle);

/* Corrects what dlsym returned for a library's handle or RTLD_NEXT. If that library's symbol has
 * been redirected to the program's definition, the result is the library's original one. */
void *executable_adjust_dlsym(const graft_module *module, void *library, const char *name,
                              void *address);

#endif
