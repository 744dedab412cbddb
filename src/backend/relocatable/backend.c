/* The calls of <graft/relocatable.h>, and the target that the pipeline links for. */
#include "backend/relocatable/output.h"
#include "base/options.h"
#include "format/format.h"
#include "graph/describe.h"
#include "session/session.h"

#include <graft/relocatable.h>

extern const struct backend relocatable_backend;

/* A module's state. */
struct file {
  size_t size;
  uint8_t bytes[];
};

/* A root that is missing is an error. Anything else is left to libbpf or to a later link. */
static bool leave_undefined(void *context, graft_graph *graph, struct import *import) {
  (void)context;
  (void)graph;
  import->found = !import->is_defined && !(import->flags & GRAFT_SYMBOL_ROOT);
  return true;
}

/* Done before the pipeline resolves symbols, or it would define the kernel's _end and _etext. */
static void import_externs(graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (symbol->kind == GRAFT_SYMBOL_UNDEFINED &&
        !(symbol->flags & (GRAFT_SYMBOL_ROOT | SYMBOL_DISCARDED))) {
      symbol->kind = GRAFT_SYMBOL_IMPORTED;
      symbol->flags &= ~GRAFT_SYMBOL_THREAD_LOCAL;
    }
  }
}

/* The addresses only serve to measure distances within a section. */
static bool allocate_scratch(void *context, graft_graph *graph, struct layout *layout) {
  (void)context;
  if (layout->segments[GRAFT_THREAD_DATA].size)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "BPF has no thread-locals");
  for (int i = GRAFT_CODE; i <= GRAFT_DATA; i++) {
    struct segment *segment = &layout->segments[i];
    if (segment->size > UINT32_MAX || segment->content_size > INT32_MAX / 2)
      return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "the object would pass graft's limit of 1 GiB of code, constants or data, "
                       "or of 4 GiB with zero fill");
    segment->address = 0;
    segment->memory = arena_array(graph->arena, segment->content_size, 1, 0);
    segment->is_zeroed = true;
    if (!segment->memory)
      return false;
  }
  return true;
}

static bool before_pruning(graft_graph *graph, void *output) {
  (void)graph;
  return prepare_sections(output) && bpf_index_origins(&((struct output *)output)->types) &&
         rewrite_jump_tables(output);
}

static bool after_pruning(graft_graph *graph, void *context) {
  const struct output *output = context;
  VECTOR_FOR_EACH (refusal, &output->refusals) {
    if (graph->blocks.items[refusal->function].flags & BLOCK_DEAD)
      continue;
    graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, refusal->function, refusal->offset,
                  "its jump table cannot be written for a kernel: %s", refusal->why);
    return error_hint(&graph->error, "use a switch, or jump through a table of labels of the same "
                                     "function, as in goto *table[i]");
  }
  return true;
}

static bool find_references(struct output *output) {
  graft_graph *graph = output->graph;
  output->is_referenced = arena_array(graph->arena, graph->symbols.count, sizeof(bool), 0);
  if (!output->is_referenced)
    return false;
  VECTOR_FOR_EACH (block, &graph->blocks)
    for (uint32_t i = 0; i < block->edge_count && !(block->flags & BLOCK_DEAD); i++)
      output->is_referenced[block_edges(graph, block)[i].target] = true;
  return true;
}

/* Damaged or very odd inputs can each pass the reader and still add up to an object that it would
 * refuse, as when a new symbol splits a function from its jump table. Reading the output finds all
 * such cases, in about a hundredth of the link's time. */
static bool check_output(graft_graph *graph, struct bytes bytes) {
  graft_graph again = {0};
  struct bpf_types types;
  struct object object = {"the output", bytes, .pulled_for = GRAFT_NONE, .pulled_by = GRAFT_NONE};
  bool is_sound = graph_init(&again, graph->arena) && format_read_object(&again, object) &&
                  bpf_read_types(&types, &again);
  graph->arena->error = &graph->error;
  if (is_sound)
    return true;
  if (graft_error_kind_of(again.error) == GRAFT_ERROR_NO_MEMORY)
    return error_move(&graph->error, again.error);
  const char *message = graft_error_message(again.error);
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "the inputs do not make a sound object: %.*s",
            (int)strcspn(message, "\n"), message);
  graft_error_free(again.error);
  return error_hint(&graph->error, "graft dump -r shows which input each place comes from");
}

static bool check_inputs(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  const char *native = NULL;
  VECTOR_FOR_EACH (input, &link->link.inputs)
    native = input->library ? input->name : native;
  if (graph->objects.count && graph->arch != &arch_bpf)
    native = graph_object_name(graph, 0);
  if (native) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "%s: is native code, and graft writes a relocatable object (-r) only for BPF",
              native);
    return error_hint(&graph->error, "use ld -r, or compile with clang -target bpf");
  }
  if (graph->arch == &arch_bpf)
    return true;
  error_set(&graph->error, GRAFT_ERROR_USAGE, "%s: there is no BPF object to link", link->name);
  return error_hint(&graph->error, "an archive gives only the members that something needs: name "
                                   "a symbol with -u, or use --whole-archive");
}

static bool link_relocatable(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  const graft_relocatable_options *options = *link_backend_state(link, &relocatable_backend);
  struct output output = {
      .link = &link->link,
      .graph = graph,
      .has_entry = link->entry != GRAFT_NONE,
      .lowers_jump_tables = options->flags & GRAFT_RELOCATABLE_LOWER_JUMP_TABLES,
  };
  struct target target = {&output, .import = leave_undefined, .allocate = allocate_scratch};
  struct bytes bytes;
  link->entry = GRAFT_NONE; /* it stays a root, but there is no pointer to it */
  import_externs(graph);
  if (!check_inputs(link) || !bpf_read_types(&output.types, graph) ||
      !graft_link_add_pass(link, GRAFT_PRE_PRUNE, before_pruning, &output) ||
      !graft_link_add_pass(link, GRAFT_POST_PRUNE, after_pruning, &output) ||
      !link_run(&link->link, &target) || !find_references(&output) || !write_elf(&output, &bytes) ||
      !check_output(graph, bytes))
    return false;
  struct file *file = heap_alloc(&link->session->heap, sizeof *file + bytes.size, &graph->error);
  if (!file)
    return false;
  file->size = bytes.size;
  memcpy(file->bytes, bytes.data, bytes.size);
  link->module->state = file;
  return true;
}

static void destroy(graft_module *module) {
  struct file *file = module->state;
  if (file)
    heap_free(&module->session->heap, file, sizeof *file + file->size);
}

const struct backend relocatable_backend = {.link = link_relocatable, .destroy = destroy};

bool graft_link_as_relocatable(graft_link *link, const graft_relocatable_options *options) {
  const uint64_t needs_process =
      GRAFT_LINK_PUBLISH | GRAFT_LINK_AS_EXECUTABLE | GRAFT_LINK_RELOADABLE;
  if (!link)
    return false;
  graft_error **error = &link->link.graph.error;
  if (link->module || (link->link.flags & needs_process) ||
      (link->backend && link->backend != &relocatable_backend))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "a link that is running, or is to be an image, published, reloaded or the "
                     "executable, cannot become a relocatable object");
  graft_relocatable_options ours;
  if (!options_read(&ours, sizeof ours, options, "graft_relocatable_options", error) ||
      !options_check_flags(ours.flags, GRAFT_RELOCATABLE_LOWER_JUMP_TABLES,
                           "graft_relocatable_flag", error))
    return false;
  void *copy = arena_copy(&link->arena, &ours, sizeof ours);
  *link_backend_state(link, &relocatable_backend) = copy;
  link->backend = &relocatable_backend;
  link->link.has_sparse_inputs = true; /* BTF comes only with -g */
  return copy != NULL;
}

const void *graft_relocatable_bytes(const graft_module *module, size_t *size) {
  const struct file *file =
      module && module->backend == &relocatable_backend ? module->state : NULL;
  if (size)
    *size = file ? file->size : 0;
  return file ? file->bytes : NULL;
}
