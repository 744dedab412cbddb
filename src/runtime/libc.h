/* What differs between C libraries. runtime/glibc and runtime/musl each implement this. */
#ifndef GRAFT_RUNTIME_LIBC_H
#define GRAFT_RUNTIME_LIBC_H

/* The loader's record of the executable or shared library that holds `address`, or NULL. */
const struct link_map *libc_library_at(const void *address);

#endif
