/* The backend whose output is one flat run of bytes, for addresses that the host chooses. */
#include "base/options.h"
#include "graph/describe.h"
#include "session/session.h"

#include <graft/image.h>
#include <inttypes.h>

extern const struct backend image_backend;

/* A module's state. */
struct image {
  graft_image layout;
  uint8_t *memory;
  size_t capacity;
};

struct image_target {
  const graft_image_options *options;
  struct image *image;
  struct heap *heap;
};

static bool import_from_resolver(void *context, graft_graph *graph, struct import *import) {
  (void)graph;
  const graft_image_options *options = ((struct image_target *)context)->options;
  if (options->resolver && !import->is_defined && !(import->flags & GRAFT_SYMBOL_THREAD_LOCAL))
    import->found =
        options->resolver(options->resolver_context, import->name.text, &import->address);
  return true;
}

/* Refuses what only graft's own runtime could make work. */
static bool check_self_sufficient(graft_graph *graph) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    const struct edge *edges = block_edges(graph, block);
    for (uint32_t i = 0; i < block->edge_count && !(block->flags & BLOCK_DEAD); i++) {
      const struct symbol *target = &graph->symbols.items[edges[i].target];
      if (block->section == SECTION_IFUNC_SLOTS)
        return graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, target->place, target->value,
                             "an image cannot have an ifunc, since nothing would run its resolver");
      enum edge_formula formula = graph->arch->edge_kinds[edges[i].kind].formula;
      if (formula == FORMULA_TLS_DESCRIPTOR || formula == FORMULA_TLV_DESCRIPTOR) {
        error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                  "an image has no function for the descriptor of the thread-local '%s'",
                  graph_symbol_label(graph, edges[i].target));
        return error_hint(&graph->error, "compile it as ELF, with -ftls-model=local-exec");
      }
    }
  }
  return true;
}

/* Returns where `size` bytes start, and moves *next past them. Sizes and alignments are far below
 * 2^63, so an address that wraps comes out below the base. */
static uint64_t take(uint64_t *next, uint64_t size, uint64_t alignment) {
  uint64_t start = align_up(*next, max_u64(alignment, 1));
  *next = start + size;
  return start;
}

static graft_image place_segments(struct segment *segments, uint64_t base) {
  struct segment *code = &segments[GRAFT_CODE];
  struct segment *constants = &segments[GRAFT_CONSTANTS];
  struct segment *thread = &segments[GRAFT_THREAD_DATA];
  struct segment *data = &segments[GRAFT_DATA];
  graft_image image = {.size = sizeof image, .base = base};
  image.thread_alignment = max_u64(thread->alignment, 1);
  image.thread_data_length = align_up(thread->size, image.thread_alignment);

  uint64_t next = base;
  code->address = take(&next, code->size, code->alignment);
  image.constants = take(&next, 0, next == base ? 1 : PAGE_BYTES);
  constants->address = take(&next, constants->size, constants->alignment);
  image.thread_data = take(&next, image.thread_data_length, image.thread_alignment);
  uint64_t constants_end = next;
  image.data = take(&next, 0, next == base ? 1 : PAGE_BYTES);
  data->address = take(&next, data->size, data->alignment);
  image.end = next;

  if (data->content_size)
    image.content_end = data->address + data->content_size;
  else
    image.content_end =
        constants_end > image.constants ? constants_end : code->address + code->size;
  return image;
}

static bool allocate_image(void *context, graft_graph *graph, struct layout *layout) {
  struct image_target *self = context;
  struct image *image = self->image;
  uint64_t base = self->options->base;
  if (!check_self_sufficient(graph))
    return false;
  image->layout = place_segments(layout->segments, base);
  if (image->layout.end < base) {
    error_set(&graph->error, GRAFT_ERROR_OUT_OF_REACH,
              "an image at 0x%" PRIx64 " would pass the end of the address space", base);
    return error_hint(&graph->error, "choose a lower base");
  }
  image->capacity = max_u64(image->layout.end - base, 1);
  image->memory = heap_alloc_zeroed(self->heap, image->capacity, &graph->error);
  if (!image->memory)
    return false;
  image->layout.bytes = image->memory;
  for (int i = 0; i < PROTECTION_COUNT; i++) {
    struct segment *segment = &layout->segments[i];
    uint64_t address = i == GRAFT_THREAD_DATA ? image->layout.thread_data : segment->address;
    segment->memory = image->memory + (address - base);
    segment->is_zeroed = true;
  }
  /* An executable's thread-locals are the first module's. */
  graph->own_tls = (struct tls_area){
      .key = 1, .tp_offset = -(int64_t)image->layout.thread_data_length, .is_static = true};
  return true;
}

static bool image_link(graft_link *link) {
  graft_error **error = &link->link.graph.error;
  VECTOR_FOR_EACH (input, &link->link.inputs) {
    if (input->library) {
      error_set(error, GRAFT_ERROR_UNSUPPORTED, "%s: an image cannot use a shared library",
                input->name);
      return error_hint(error, "link its archive, or give its symbols addresses");
    }
  }
  struct image_target self = {
      .options = *link_backend_state(link, &image_backend),
      .image = heap_alloc_zeroed(&link->session->heap, sizeof(struct image), error),
      .heap = &link->session->heap,
  };
  link->module->state = self.image;
  link->entry = GRAFT_NONE; /* it stays a root, but there is no pointer to it */
  struct target target = {&self, .import = import_from_resolver, .allocate = allocate_image};
  return self.image && link_run(&link->link, &target);
}

static void image_destroy(graft_module *module) {
  struct image *image = module->state;
  if (image)
    heap_free(&module->session->heap, image->memory, image->capacity);
  heap_free(&module->session->heap, image, sizeof *image);
}

const struct backend image_backend = {
    .link = image_link,
    .destroy = image_destroy,
};

bool graft_link_as_image(graft_link *link, const graft_image_options *options) {
  if (!link)
    return false;
  graft_error **error = &link->link.graph.error;
  if (link->module || (link->link.flags & (GRAFT_LINK_PUBLISH | GRAFT_LINK_AS_EXECUTABLE)))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "a link that is running, or is to be published or to be the executable, "
                     "cannot become an image");
  graft_image_options ours;
  if (!options_read(&ours, sizeof ours, options, "graft_image_options", error))
    return false;
  void *copy = arena_copy(&link->arena, &ours, sizeof ours);
  *link_backend_state(link, &image_backend) = copy;
  link->backend = &image_backend;
  return copy != NULL;
}

bool graft_image_get(const graft_module *module, graft_image *image) {
  if (module->backend != &image_backend)
    return false;
  options_write(image, &((const struct image *)module->state)->layout, sizeof *image);
  return true;
}

bool graft_image_lookup(const graft_module *module, const char *symbol, uint64_t *address) {
  const struct export *entry =
      module->backend == &image_backend ? exports_find(module->exports, name_of(symbol)) : NULL;
  if (entry)
    *address = entry->address;
  return entry != NULL;
}
