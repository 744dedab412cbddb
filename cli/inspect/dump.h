/* What `graft dump` has chosen to show, for its three formats to print on standard output. */
#ifndef GRAFT_CLI_INSPECT_DUMP_H
#define GRAFT_CLI_INSPECT_DUMP_H

#include "inspect/label.h"
#include "inspect/listing.h"

struct excerpt {
  struct range range;
  const struct view_block *block;
  const graft_edge *edges, *edges_end;
  const graft_symbol *symbols, *symbols_end;
  line_list lines; /* empty without --disassemble */
};

struct dump {
  const struct view *view;
  LIST(struct excerpt) excerpts; /* by section, block and offset */
  symbol_list others;            /* the symbols in no block that were asked for or referred to */
};

static inline const char *machine_name(const struct view *view) {
  if (view->machine == GRAFT_MACHINE_AARCH64)
    return "aarch64";
  return view->machine == GRAFT_MACHINE_BPF ? "bpf" : "x86-64";
}

void print_text(const struct dump *dump);
void print_json(const struct dump *dump);
void print_dot(const struct dump *dump);

#endif
