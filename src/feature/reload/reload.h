/* Where the rest of the session meets hot reload. reload/program.h tells how that works. */
#ifndef GRAFT_FEATURE_RELOAD_RELOAD_H
#define GRAFT_FEATURE_RELOAD_RELOAD_H

#include "session/session.h"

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

/* The module that the host knows it as. */
graft_module *reload_root(const graft_module *module);

void *reload_lookup(const graft_module *module, const char *symbol);

/* Frees the later generations, once the module's destructors have run. */
void reload_destroy(graft_module *module);

#endif
