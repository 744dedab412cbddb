/* A circular, doubly linked list whose links live inside its items. */
#ifndef GRAFT_BASE_LIST_H
#define GRAFT_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct list {
  struct list *previous, *next;
};

#define CONTAINER_OF(pointer, type, member)                                                        \
  ((type *)(void *)((char *)(pointer) - offsetof(type, member)))

static inline void list_init(struct list *head) {
  head->previous = head->next = head;
}

static inline bool list_is_empty(const struct list *head) {
  return head->next == head;
}

/* Before the head is at the end. */
static inline void list_insert_before(struct list *place, struct list *item) {
  item->previous = place->previous;
  item->next = place;
  place->previous->next = item;
  place->previous = item;
}

static inline void list_remove(struct list *item) {
  item->previous->next = item->next;
  item->next->previous = item->previous;
  list_init(item);
}

#endif
