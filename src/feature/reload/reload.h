/* The hooks of hot reload. reload/program.h tells how that works. */
#ifndef GRAFT_FEATURE_RELOAD_RELOAD_H
#define GRAFT_FEATURE_RELOAD_RELOAD_H

#include "session/session.h"

extern const struct feature reload_feature;

static inline struct plan *plan_of(const graft_link *link) {
  return feature_state(&link->features, &reload_feature);
}

/* NULL unless the module is reloadable, or a reload made it. */
static inline struct generation *generation_of(const graft_module *module) {
  return feature_state(&module->features, &reload_feature);
}

/* ---- For a link with GRAFT_LINK_RELOADABLE, which a reload has too ---- */

/* Call it once the link has its module, and before it reads its inputs. */
bool reload_prepare(graft_link *link);

/* Returns true if the running program decides this import, whether or not it has the symbol. */
bool reload_import(graft_link *link, struct import *import);

/* In place of module_commit. After a reload, link->module is the module that was reloaded. */
bool reload_commit(graft_link *link);

/* Frees what the link has not handed over. */
void reload_end(graft_link *link);

/* ---- For a module that has a generation ---- */

void *reload_lookup(const graft_module *module, const char *symbol);

/* Frees the later generations, once the module's destructors have run. */
void reload_destroy(graft_module *module);

#endif
