/* Lazy objects and archives.
 *
 * The module that the host gets holds only a stub for each global function, and a copy of each
 * object. A first call links the function's object as a child module, which the host knows only as
 * part of that parent: the parent takes over its destructors and its dependencies.
 *
 * Objects call each other through the stubs, so linking one need not link those that it calls. A
 * variable cannot wait like that, so a child also gets the objects whose variables it uses. */
#ifndef GRAFT_FEATURE_LAZY_LAZY_H
#define GRAFT_FEATURE_LAZY_LAZY_H

#include "feature/lazy/slot.h"
#include "session/session.h"

#include <graft/lazy.h>

enum lazy_state {
  LAZY_WAITING,
  LAZY_LINKING,
  LAZY_LINKED,
};

struct lazy_object {
  struct object object; /* its name and bytes are copies */
  uint8_t state;        /* a lazy_state */
  graft_module *child;  /* set in the first object of each child */
};

/* One global name, of whichever objects define it. */
struct lazy_global {
  struct name_node node;
  struct lazy_module *lazy;
  uint32_t definer; /* the object whose definition a native link would choose */
  uint16_t flags;   /* that definition's; a common counts as weak */
  bool is_common;
  uint64_t size;

  /* Of a function. */
  uint64_t stub;
  struct slot *slot;

  /* The child that defines it, or NULL until one does. */
  graft_module *child;
  uint64_t address;
};

/* What may change is guarded by the one long lock of children.c. */
struct lazy_module {
  graft_module *parent;
  graft_lazy_options options;
  struct name_map names; /* of `globals` */

  size_t bytes; /* of the one allocation that holds this struct and all that it points at */
  struct lazy_object *objects;
  struct lazy_global *globals;
  void **libraries;
  struct fallback *fallbacks;
  uint32_t object_count, global_count, library_count, fallback_count;
};

/* The feature's state in the link of a parent or of a child. */
struct lazy_link {
  graft_lazy_options options;  /* a parent's */
  struct catalogue *catalogue; /* a parent's, while it reads its inputs */
  graft_symbol slots;          /* a parent's */
  struct lazy_module *lazy;
  bool is_child;
  VECTOR(uint32_t) objects; /* a child's */
};

extern const struct feature lazy_feature;

static inline struct lazy_link *lazy_link_of(const graft_link *link) {
  return feature_state(&link->features, &lazy_feature);
}

static inline struct lazy_global *lazy_find(const struct lazy_module *lazy, struct name name) {
  struct name_node *node = name_map_find(&lazy->names, name);
  return node ? CONTAINER_OF(node, struct lazy_global, node) : NULL;
}

static inline bool is_lazy_function(const struct lazy_global *global) {
  return global->flags & GRAFT_SYMBOL_FUNCTION;
}

/* catalogue.c. Copies the link's objects, and lists their globals. It takes them out of the link.
 */
struct lazy_module *lazy_catalogue(graft_link *link);
void lazy_free(struct lazy_module *lazy, struct heap *heap);

/* children.c. Makes sure that a child defines the global, and has run its constructors. */
bool lazy_link_global(struct lazy_global *global, graft_error **error);

/* children.c. The feature's hooks for a child's link. */
bool child_run(graft_link *link, struct lazy_link *state, struct target *target);
bool child_claim_import(graft_link *link, const struct lazy_module *lazy, struct import *import);
void child_commit(graft_link *link, struct lazy_link *state);
void child_end_link(struct lazy_link *state);

#endif
