/* The pipeline: it reads the inputs, and then takes the steps that steps.h lists, in order. */
#include "format/archive.h"
#include "format/format.h"
#include "graph/describe.h"
#include "link/parallel/prefault.h"
#include "link/parallel/read_ahead.h"
#include "link/steps.h"
#include "link/stopwatch.h"

bool link_init(struct link *link, struct arena *arena, uint64_t flags) {
  link->flags = flags;
  link->dso_handle = GRAFT_NONE;
  VECTOR_START_IN(&link->inputs, link->first_input);
  link->lowering.reach.highest = UINT64_MAX;
  return graph_init(&link->graph, arena);
}

graft_symbol link_add_root(struct link *link, const char *name) {
  return graph_add_global(&link->graph, (struct symbol){name, .flags = GRAFT_SYMBOL_ROOT},
                          GRAFT_NONE);
}

/* Reserves the graph's arrays from the inputs' size, because growing one copies it. Reserving too
 * much is harmless: pages that are never written take no memory. */
__attribute__((noinline)) static bool reserve_for_inputs(graft_graph *graph, uint64_t bytes) {
  enum {
    BYTES_PER_EDGE = 72,
    BYTES_PER_SYMBOL = 384,
    BYTES_PER_BLOCK = 1100
  };
  return VECTOR_RESERVE(graph->arena, &graph->edges, bytes / BYTES_PER_EDGE) &&
         VECTOR_RESERVE(graph->arena, &graph->symbols, bytes / BYTES_PER_SYMBOL) &&
         VECTOR_RESERVE(graph->arena, &graph->blocks, bytes / BYTES_PER_BLOCK);
}

/* What a link does about its size never depends on its threads, so neither does its result. */
static bool prepare_for_size(struct link *link) {
  enum {
    SMALL = 256 << 10,
    LARGE = IS_FUZZING ? 4 << 10 : 24 << 20, /* below which reading ahead gains nothing */
    LARGEST_GUESS = 1 << 30,
    LARGEST_GUESS_FOR_HOST = 64 << 20, /* whose allocator may not hand out untouched pages */
  };
  graft_graph *graph = &link->graph;
  const struct heap *heap = graph->arena->heap;
  uint64_t bytes = 0;
  VECTOR_FOR_EACH (input, &link->inputs)
    bytes += input->open_when_reached ? 0 : input->bytes.size;
  graph->workers = UNLIKELY(bytes >= LARGE) ? link->allowed_workers : NULL;
  if (LIKELY(bytes < min_u64(SMALL, LARGE)) || link->has_sparse_inputs || heap->limit)
    return true;
  uint64_t guess = min_u64(bytes, heap->allocate ? LARGEST_GUESS_FOR_HOST : LARGEST_GUESS);
  if (link->inputs.count > 1 && !reserve_for_inputs(graph, guess))
    return false;
  graph->defers_edges = bytes >= LARGE && !link->divert_object;
  /* The names of one object are all new, so there is nothing to look up. */
  bool has_many = link->inputs.count > 1 || archive_has_magic(link->inputs.items[0].bytes);
  return !graph->defers_edges || !has_many || read_ahead(link, guess);
}

bool link_forbid_shortcuts(struct link *link) {
  graft_graph *graph = &link->graph;
  link->forbids_shortcuts = true;
  if (!GRAFT_FAST_PATHS || LIKELY(!graph->allows_shortcuts))
    return true;
  graph->allows_shortcuts = false;
  graph->plain_locals = 0;
  return convert_raw_relocations(graph) && format_split_whole_eh_frames(graph);
}

bool link_read_object(struct link *link, struct object object) {
  if (UNLIKELY(link->divert_object))
    return link->divert_object(link, object);
  if (!format_read_object(&link->graph, object))
    return false;
  if (UNLIKELY(link->prefault))
    prefault_note_object(link);
  return true;
}

static bool read_input(struct link *link, uint32_t position) {
  struct input *input = &link->inputs.items[position];
  if (input->library)
    return true;
  if (UNLIKELY(input->open_when_reached))
    return input->open_when_reached(link, input);
  if (!link_select_slice(link, input))
    return false;
  if (archive_has_magic(input->bytes))
    return search_archive(link, input, position);
  return link_read_object(
      link,
      (struct object){
          .name = input->name,
          .bytes = input->bytes,
          .pulled_for = GRAFT_NONE,
          .pulled_by = GRAFT_NONE,
          .names = UNLIKELY(input->early) ? read_ahead_names(input->early, input->bytes) : NULL,
          .has_host_abi = input->flags & GRAFT_INPUT_HOST_ABI,
      });
}

/* Opening a shared library runs its constructors, and no helper may be running then. So while one
 * is, this stops at such an input. */
static bool read_inputs(struct link *link) {
  while (link->inputs_read < link->inputs.count) {
    uint32_t i = link->inputs_read;
    if (UNLIKELY(link->prefault) && link->inputs.items[i].open_when_reached)
      return true;
    bool ends_group = link->inputs.items[i].flags & GRAFT_INPUT_ENDS_GROUP;
    if (UNLIKELY(!read_input(link, i)) ||
        (UNLIKELY(ends_group) && !search_archives_so_far(link, i + 1)))
      return false;
    link->inputs_read++;
  }
  return true;
}

/* Reading allocates, and <graft/threads.h> promises that no helper thread is running while graft
 * calls the host's allocator. */
static bool may_prefault(const graft_graph *graph) {
  return graph->workers && graph->defers_edges && !graph->arena->heap->allocate;
}

bool link_read(struct link *link) {
  enum {
    FEWEST_EDGES_FOR_THREADS = 50000
  };
  link->graph.allows_coarse_blocks =
      !link->passes.count && !(link->flags & (GRAFT_LINK_GC_SECTIONS | GRAFT_LINK_RELOADABLE));
  if (!prepare_for_size(link))
    return false;
  link->graph.allows_shortcuts = link->graph.allows_coarse_blocks && !link->forbids_shortcuts &&
                                 !link->graph.defers_edges && !link->graph.workers;
  link->inputs_read = 0;
  if (may_prefault(&link->graph) && !read_with_prefault(link, read_inputs))
    return false;
  if (!read_inputs(link) || (UNLIKELY(link->search) && !search_archives_again(link)) ||
      (link->graph.defers_edges && !format_read_deferred_edges(&link->graph)))
    return false;
  if (UNLIKELY(link->read_ahead_buffer.data))
    read_ahead_end(link);
  /* Large archives may have supplied little. */
  if (LIKELY(link->graph.edges.count < FEWEST_EDGES_FOR_THREADS))
    link->graph.workers = NULL;
  link->graph.arch = arch_of(&link->graph);
  return true;
}

__attribute__((cold)) static bool refuse_stack_request(graft_graph *graph) {
  graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, graph->exec_stack_object,
                "asks for an executable stack");
  error_hint(&graph->error, "if it takes no nested function's address, assemble it with "
                            "-Wa,--noexecstack; or allow it with ");
  return error_append_part(&graph->error, GRAFT_PART_ALLOW_EXEC_STACK,
                           "GRAFT_LINK_ALLOW_EXEC_STACK");
}

static inline bool check_stack_request(struct link *link) {
  return LIKELY(link->graph.exec_stack_object == GRAFT_NONE) ||
         (link->flags & GRAFT_LINK_ALLOW_EXEC_STACK) || refuse_stack_request(&link->graph);
}

__attribute__((noinline)) static bool call_passes(struct link *link, graft_pass_point point) {
  graft_graph *graph = &link->graph;
  for (uint32_t i = 0; i < link->passes.count; i++) {
    struct pass pass = link->passes.items[i];
    if (pass.point == point && (!pass.run(graph, pass.context) || graph->error))
      return error_set(&graph->error, GRAFT_ERROR_PASS, "a pass failed the link");
  }
  return !graph->host_unwind_blocks.count || register_host_frames(graph);
}

static inline bool run_passes(struct link *link, graft_pass_point point) {
  link->graph.stage = (int)point;
  return LIKELY(!link->passes.count && !link->graph.host_unwind_blocks.count) ||
         call_passes(link, point);
}

static bool make_got_and_stubs(struct link *link) {
  link->lowering.describe_import = link->target->describe_import;
  return LIKELY(link->graph.arch->lower(&link->graph, &link->lowering)) &&
         check_for_undefined(link);
}

static bool allocate(struct link *link) {
  const struct target *target = link->target;
  link->layout.lowering = &link->lowering;
  link->layout.puts_stubs_last = target->puts_stubs_last;
  if (UNLIKELY(target->add_runtime) && !target->add_runtime(target->context, &link->graph))
    return false;
  if (!lay_out(&link->graph, &link->layout))
    return false;
  if (link->graph.arch->range_extension && !add_thunks(&link->graph, &link->layout))
    return false;
  return target->allocate(target->context, &link->graph, &link->layout) &&
         assign_addresses(&link->graph, &link->layout);
}

static bool relax(struct link *link) {
  return !link->graph.arch->relax || link->graph.arch->relax(&link->graph, &link->lowering);
}

bool link_resolve(struct link *link, struct target *target) {
  link->target = target;
  /* clang-format off */
  return TIMED(link, resolve_ns, resolve_symbols(link, true)) &&
         check_stack_request(link) &&
         TIMED(link, pass_ns, run_passes(link, GRAFT_PRE_PRUNE)) &&
         TIMED(link, resolve_ns, resolve_symbols(link, true)) && /* symbols that passes added */
         check_stack_request(link) &&                             /* members read for them */
         TIMED(link, prune_ns, prune(&link->graph, link->flags & GRAFT_LINK_GC_SECTIONS)) &&
         TIMED(link, pass_ns, run_passes(link, GRAFT_POST_PRUNE)) &&
         TIMED(link, resolve_ns, resolve_symbols(link, false));
  /* clang-format on */
}

bool link_place(struct link *link) {
  if (!TIMED(link, lower_ns, make_got_and_stubs(link)) || !TIMED(link, allocate_ns, allocate(link)))
    return false;
  link->graph.stage = GRAFT_POST_ALLOCATION;
  return true;
}

bool link_complete(struct link *link) {
  /* clang-format off */
  return TIMED(link, pass_ns, run_passes(link, GRAFT_POST_ALLOCATION)) &&
         TIMED(link, relax_ns, relax(link)) &&
         TIMED(link, pass_ns, run_passes(link, GRAFT_PRE_FIXUP)) &&
         TIMED(link, fixup_ns, emit(link)) &&
         TIMED(link, pass_ns, run_passes(link, GRAFT_POST_FIXUP));
  /* clang-format on */
}

bool link_run(struct link *link, struct target *target) {
  return LIKELY(link_resolve(link, target)) && LIKELY(link_place(link)) && link_complete(link);
}
