/* graft why: where a symbol is defined, what pulled its object in, and what keeps it alive. */
#include "command.h"
#include "inspect/label.h"

#include <dlfcn.h>
#include <stdio.h>

/* How a breadth-first search from the roots first came to a block. */
struct reason {
  bool is_reached;
  graft_block from;       /* GRAFT_NONE for a root */
  const graft_edge *edge; /* in `from`; NULL if `from` is the block's owner */
  graft_symbol root;      /* of a root, or GRAFT_NONE if the block is retained */
};

typedef LIST(graft_block) block_list;

struct search {
  const struct view *view;
  struct reason *reasons;
  block_list reached;            /* nearest first */
  block_list *owned;             /* by each block */
  block_list *unreached_members; /* of each section */
};

static void reach(struct search *search, graft_block block, struct reason reason) {
  if (search->reasons[block].is_reached)
    return;
  reason.is_reached = true;
  search->reasons[block] = reason;
  LIST_ADD(&search->reached, block);
}

static void reach_symbol(struct search *search, graft_symbol symbol, struct reason reason) {
  const graft_symbol_info *info = &search->view->symbols[symbol];
  if (info->kind == GRAFT_SYMBOL_DEFINED)
    reach(search, info->block, reason);
  if (info->kind != GRAFT_SYMBOL_BOUNDARY)
    return;
  for (block_list *members = &search->unreached_members[info->section]; members->count;)
    reach(search, members->items[--members->count], reason);
}

static void follow_references(struct search *search, size_t first) {
  for (size_t next = first; next < search->reached.count; next++) {
    graft_block from = search->reached.items[next];
    const struct view_block *block = &search->view->blocks[from];
    for (const graft_edge *edge = block->edges; edge < block->edges + block->info.edge_count;
         edge++)
      reach_symbol(search, edge->target, (struct reason){.from = from, .edge = edge});
    for (size_t i = 0; i < search->owned[from].count; i++)
      reach(search, search->owned[from].items[i], (struct reason){.from = from});
  }
}

/* Symbols go first: a chain from main explains more than one from a constructor table. */
static struct search search_from_roots(const struct view *view) {
  struct search search = {.view = view,
                          .reasons = allocate(view->block_count, sizeof(struct reason)),
                          .owned = allocate(view->block_count, sizeof(block_list)),
                          .unreached_members = allocate(view->section_count, sizeof(block_list))};
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *info = &view->blocks[i].info;
    if (is_live(view, i))
      LIST_ADD(info->owner == GRAFT_NONE ? &search.unreached_members[info->section]
                                         : &search.owned[info->owner],
               i);
  }
  for (graft_symbol i = 0; i < view->symbol_count; i++)
    if (view->symbols[i].flags & GRAFT_SYMBOL_ROOT)
      reach_symbol(&search, i, (struct reason){.from = GRAFT_NONE, .root = i});
  follow_references(&search, 0);

  size_t first_retained = search.reached.count;
  for (graft_block i = 0; i < view->block_count; i++)
    if ((view->blocks[i].info.flags & GRAFT_BLOCK_RETAINED) && is_live(view, i))
      reach(&search, i, (struct reason){.from = GRAFT_NONE, .root = GRAFT_NONE});
  follow_references(&search, first_retained);
  return search;
}

/* "app.o: .text+0x1c in 'main'" */
static const char *describe_place(const struct view *view, struct place place) {
  graft_symbol symbol = symbol_at(view, place);
  return format_text("%s: %s%s", object_label(view, view->blocks[place.block].info.object),
                     input_place_label(view, place),
                     symbol == GRAFT_NONE ? ""
                                          : format_text(" in '%s'", symbol_label(view, symbol, 0)));
}

static void print_reference(const struct view *view, graft_block from, const graft_edge *edge) {
  const graft_symbol_info *target = &view->symbols[edge->target];
  printf("    %s refers to '%s'\n", describe_place(view, (struct place){from, edge->offset}),
         target->name || target->kind != GRAFT_SYMBOL_DEFINED
             ? symbol_label(view, edge->target, 0)
             : place_label(view, edge_destination(view, from, edge)));
}

static void print_reason(const struct view *view, graft_block block, const struct reason *reason) {
  const char *name = describe_place(view, (struct place){block, 0});
  if (reason->edge)
    print_reference(view, reason->from, reason->edge);
  else if (reason->from != GRAFT_NONE)
    printf("    %s lives as long as %s\n", name,
           describe_place(view, (struct place){reason->from, 0}));
  else if (reason->root != GRAFT_NONE)
    printf("    '%s' is a root\n", symbol_label(view, reason->root, 0));
  else
    printf("    %s is always kept\n", name);
}

static void print_chain(const struct search *search, graft_block last) {
  block_list chain = {0};
  for (graft_block block = last; block != GRAFT_NONE; block = search->reasons[block].from)
    LIST_ADD(&chain, block);
  while (chain.count--) {
    graft_block block = chain.items[chain.count];
    print_reason(search->view, block, &search->reasons[block]);
  }
}

static void print_pulls(const struct view *view, graft_object object) {
  symbol_list members = {0};
  while (object != GRAFT_NONE && view->objects[object].pulled_for != GRAFT_NONE &&
         members.count < view->object_count) {
    LIST_ADD(&members, object);
    object = view->objects[object].pulled_by;
  }
  if (members.count)
    printf("  pulled in because\n");
  while (members.count--) {
    const graft_object_info *member = &view->objects[members.items[members.count]];
    printf("    %s needs '%s', from %s\n",
           member->pulled_by == GRAFT_NONE ? "the command line"
                                           : object_label(view, member->pulled_by),
           symbol_label(view, member->pulled_for, 0), printable(member->name));
  }
}

static const graft_edge *edge_to(const struct view *view, graft_block from, graft_symbol symbol) {
  const struct view_block *block = &view->blocks[from];
  for (uint32_t i = 0; i < block->info.edge_count; i++)
    if (block->edges[i].target == symbol)
      return &block->edges[i];
  return NULL;
}

/* For a symbol that no chain from a root leads to. */
static void print_referrers(const struct view *view, graft_symbol symbol) {
  enum {
    MAX_SHOWN = 10
  };
  size_t count = 0;
  for (graft_block from = 0; from < view->block_count; from++) {
    const graft_edge *edge = edge_to(view, from, symbol);
    if (edge && count++ < MAX_SHOWN)
      print_reference(view, from, edge);
  }
  if (count > MAX_SHOWN)
    printf("    and so do %zu more blocks\n", count - MAX_SHOWN);
}

static void explain_defined(const struct search *search, graft_symbol symbol) {
  const struct view *view = search->view;
  struct place place = place_of(view, symbol, 0);
  graft_object object = view->blocks[place.block].info.object;
  printf("is defined in %s, at %s\n", object_label(view, object), input_place_label(view, place));
  print_pulls(view, object);

  const struct reason *reason = &search->reasons[place.block];
  if (!reason->is_reached) {
    if (is_live(view, place.block))
      printf("  no root needs it: --gc-sections would drop it%s\n",
             view->machine == GRAFT_MACHINE_BPF ? "" : ", unless a shared library needs it");
    else
      printf("  dropped, because no root needs it\n");
    print_referrers(view, symbol);
    return;
  }
  printf("  kept because\n");
  print_chain(search, place.block);
  graft_symbol found = reason->from == GRAFT_NONE ? reason->root : GRAFT_NONE;
  if (reason->edge)
    found = view->symbols[reason->edge->target].name
                ? reason->edge->target
                : symbol_at(view, edge_destination(view, reason->from, reason->edge));
  if (found != symbol)
    printf("    '%s' is in the same section, %s\n", symbol_label(view, symbol, 0),
           block_label(view, place.block));
}

static const char *describe_outside(const struct command *command, const graft_symbol_info *info) {
  Dl_info library;
  if (info->kind == GRAFT_SYMBOL_UNDEFINED)
    return info->flags & GRAFT_SYMBOL_WEAK ? "is undefined and weak" : "is undefined";
  if (info->kind == GRAFT_SYMBOL_BOUNDARY)
    return "is the bound of a section";
  if (info->kind == GRAFT_SYMBOL_ABSOLUTE)
    return format_text("is absolute, with the value %#llx", (unsigned long long)info->address);
  if (!command->is_foreign && dladdr((void *)(uintptr_t)info->address, &library))
    return format_text("is imported from %s", printable(library.dli_fname));
  return "is imported";
}

static void explain_outside(const struct search *search, graft_symbol symbol) {
  printf("  needed because\n");
  if (search->view->symbols[symbol].flags & GRAFT_SYMBOL_ROOT)
    printf("    '%s' is a root\n", symbol_label(search->view, symbol, 0));
  for (size_t i = 0; i < search->reached.count; i++) {
    graft_block from = search->reached.items[i];
    const graft_edge *edge = edge_to(search->view, from, symbol);
    if (edge) {
      print_chain(search, from);
      print_reference(search->view, from, edge);
      return;
    }
  }
  print_referrers(search->view, symbol);
}

static bool explain(graft_graph *graph, void *context) {
  const struct command *command = context;
  const struct view *view = view_graph(graph, GRAFT_POST_PRUNE);
  symbol_list symbols = require_symbols(view, command->subject);
  struct search search = search_from_roots(view);
  for (size_t i = 0; i < symbols.count; i++) {
    graft_symbol symbol = symbols.items[i];
    printf("'%s' ", symbol_label(view, symbol, 0));
    if (view->symbols[symbol].kind == GRAFT_SYMBOL_DEFINED) {
      explain_defined(&search, symbol);
    } else {
      puts(describe_outside(command, &view->symbols[symbol]));
      explain_outside(&search, symbol);
    }
  }
  exit_after_output();
}

static void add_pass(struct command *command, graft_link *link) {
  if (command->verb == VERB_WHY)
    graft_link_add_pass(link, GRAFT_POST_PRUNE, explain, command);
}

const struct feature why_feature = {.prepare = add_pass};
