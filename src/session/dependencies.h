/* Which modules use which. Call these with the session's lock held. */
#ifndef GRAFT_SESSION_DEPENDENCIES_H
#define GRAFT_SESSION_DEPENDENCIES_H

#include "session/session.h"

/* The module's link has succeeded. */
void dependencies_commit(graft_module *module);

/* The module no longer stands in the way of unloading its providers. It still holds them. */
void dependencies_detach(graft_module *module);

/* Makes `heir`, which is in the session, the user of the modules that `module` uses. */
void dependencies_hand_over(graft_module *module, graft_module *heir);

/* For a module in the session that has one dependency at most: makes that `provider`, which may be
 * NULL. Sets *old if one has ended, to be passed to module_release_dependency. */
bool dependencies_replace(graft_module *module, graft_module *provider, struct dependency **old,
                          graft_error **error);

/* Drops the module's holds on the others of its group. The host must still hold them. */
void dependencies_drop_within_group(graft_module *module);

/* Fails if the module was bound to a link that has since been cancelled, or has failed. */
bool dependencies_check_not_cancelled(const graft_module *module, graft_error **error);

/* Fails unless every link that the module needs, however indirectly, has finished. */
bool dependencies_check_finished(graft_module *module, graft_error **error);

/* Appends the names of the module's dependants to an error. */
void dependants_describe(const graft_module *module, graft_error **error);

/* Chains `first` and all that depend on it, however indirectly, newest first. Pop them all before
 * another chain could include them. */
graft_module *dependants_chain(graft_module *first);

/* The same chain if the host has given up every module of it, and otherwise NULL. */
graft_module *unused_chain(graft_module *first);

graft_module *chain_pop(graft_module **chain);

#endif
