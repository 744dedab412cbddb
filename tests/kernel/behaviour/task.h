/* The task that runs the programs, on either machine. */
#ifndef GRAFT_TESTS_KERNEL_BEHAVIOUR_TASK_H
#define GRAFT_TESTS_KERNEL_BEHAVIOUR_TASK_H

#define TASK_NAME "a-name-that-is-cut-short"
#define TASK_MEMORY 0x7e0000000000 /* two pages, with nothing after them */

enum {
  TASK_UID = 1234,
  TASK_GID = 5678,
  PAGE_BYTES = 4096,
  TASK_BYTES = 2 * PAGE_BYTES,
};

#endif
