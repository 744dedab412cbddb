/* Reading `ar` archives: GNU, BSD and thin. */
#ifndef GRAFT_FORMAT_ARCHIVE_H
#define GRAFT_FORMAT_ARCHIVE_H

#include "graph/graph.h"

struct archive {
  graft_graph *graph;
  const char *name;
  struct bytes bytes;
  bool is_thin;
  uint64_t first_member; /* the offset after the index and the name table */
  struct bytes long_names;
  struct bytes index; /* no data if it has none */
  uint8_t index_word; /* 4 or 8 bytes */
  bool index_is_bsd;
};

struct archive_member {
  struct bytes name;    /* not NUL-terminated; in a thin archive, a path */
  struct bytes content; /* empty in a thin archive */
  uint64_t nested;      /* if not zero, the path is an archive and this the member's offset in it */
  uint64_t next;        /* the following member's offset */
};

struct archive_symbol {
  struct name name; /* as its member's format spells it */
  uint64_t member;  /* an offset for archive_member_at */
};

bool archive_has_magic(struct bytes bytes);
bool archive_open(struct archive *archive, graft_graph *graph, const char *name,
                  struct bytes bytes);
bool archive_member_at(const struct archive *archive, uint64_t offset,
                       struct archive_member *member);
/* Takes a member's size from a budget (see size_budget.h), and fails if that runs out. */
bool archive_count_member(const struct archive *archive, const struct archive_member *member,
                          uint64_t *budget);

/* The index, in its own order. NULL on failure. */
struct archive_symbol *archive_read_index(const struct archive *archive, uint32_t *count);

/* archive_read_index in two steps, for a caller that supplies the array. */
bool archive_count_symbols(const struct archive *archive, uint32_t *count);
bool archive_parse_index(const struct archive *archive, struct archive_symbol *symbols,
                         uint32_t count);

/* Whether any of the names has an @. */
bool archive_has_versions(const struct archive_symbol *symbols, uint32_t count);

#endif
