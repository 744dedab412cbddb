/* The backend whose output is one flat run of bytes, for addresses that the host chooses. */
#include "base/options.h"
#include "graph/describe.h"
#include "link/lower.h"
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

/* A link's state. */
struct image_target {
  graft_link *link;
  graft_image_options options;
  uint64_t page_size;
  struct image *image;
  graft_symbol descriptor_function, tlv_thunk; /* GRAFT_NONE until they are needed */
};

enum {
  DEFAULT_PAGE_BYTES = 4096,
  LARGEST_PAGE_BYTES = 1 << 30
};

static bool define_tls_get_addr(graft_graph *graph, graft_symbol symbol) {
  struct symbol start = {.kind = GRAFT_SYMBOL_ABSOLUTE, .flags = GRAFT_SYMBOL_THREAD_LOCAL};
  graft_symbol code = add_code(graph, SECTION_STUBS, &graph->arch->static_tls_code->get_address,
                               (graft_symbol[]){graph_add_local(graph, start)});
  if (code == GRAFT_NONE)
    return false;
  graph_define_at(graph, symbol, code);
  graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
  return true;
}

static bool import_symbol(void *context, graft_graph *graph, struct import *import) {
  const graft_image_options *options = &((struct image_target *)context)->options;
  if (import->is_defined || import->is_retry || (import->flags & GRAFT_SYMBOL_THREAD_LOCAL))
    return true;
  if (options->resolver)
    import->found =
        options->resolver(options->resolver_context, import->name.text, &import->address);
  if (!import->found && graph->arch->static_tls_code &&
      !strcmp(import->name.text, "__tls_get_addr"))
    return define_tls_get_addr(graph, import->symbol);
  return true;
}

/* Turns a descriptor's edge into two: the address of a function in the image, and the variable's
 * offset from the thread pointer, in the descriptor's last word. */
static bool make_descriptor_static(struct image_target *self, graft_graph *graph,
                                   struct edge_ref ref) {
  const struct static_tls_code *code = graph->arch->static_tls_code;
  struct edge edge = *edge_at(graph, ref);
  const struct edge_kind *kind = &graph->arch->edge_kinds[edge.kind];
  if (!code) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "an image has no function for the descriptor of the thread-local '%s'",
              graph_symbol_label(graph, edge.target));
    return error_hint(&graph->error, "compile it as ELF, with -ftls-model=local-exec");
  }
  bool is_tlv = kind->formula == FORMULA_TLV_DESCRIPTOR;
  graft_symbol *function = is_tlv ? &self->tlv_thunk : &self->descriptor_function;
  if (*function == GRAFT_NONE)
    *function = add_code(graph, SECTION_STUBS, is_tlv ? &code->tlv_thunk : &code->descriptor, NULL);
  if (*function == GRAFT_NONE)
    return false;
  *edge_at(graph, ref) = (struct edge){edge.offset, GRAFT_EDGE_POINTER64, *function, 0};
  edge.offset += kind->width - (uint32_t)sizeof(uint64_t);
  edge.kind = graph->arch->tls_kinds.tp_offset;
  return graph_add_edge(graph, ref.block, edge);
}

/* Supplies what graft's own runtime would, or refuses the link. */
static bool add_runtime(void *context, graft_graph *graph) {
  struct image_target *self = context;
  if (!graph->has_ifuncs && !self->link->link.lowering.has_tls_edges)
    return true;
  for (struct edge_ref ref = {0, 0}; ref.block < graph->blocks.count; ref.block++) {
    const struct block block = graph->blocks.items[ref.block];
    for (ref.index = 0; ref.index < block.edge_count && !(block.flags & BLOCK_DEAD); ref.index++) {
      const struct edge *edge = edge_at(graph, ref);
      const struct symbol *target = &graph->symbols.items[edge->target];
      if (block.section == SECTION_IFUNC_SLOTS)
        return graph_fail_at(graph, GRAFT_ERROR_UNSUPPORTED, target->place, target->value,
                             "an image cannot have an ifunc, since nothing would run its resolver");
      enum edge_formula formula = graph->arch->edge_kinds[edge->kind].formula;
      if ((formula == FORMULA_TLS_DESCRIPTOR || formula == FORMULA_TLV_DESCRIPTOR) &&
          !make_descriptor_static(self, graph, ref))
        return false;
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

static graft_image place_segments(struct segment *segments, uint64_t base, uint64_t page_size) {
  struct segment *code = &segments[GRAFT_CODE];
  struct segment *constants = &segments[GRAFT_CONSTANTS];
  struct segment *thread = &segments[GRAFT_THREAD_DATA];
  struct segment *data = &segments[GRAFT_DATA];
  graft_image image = {.size = sizeof image, .base = base};
  image.thread_alignment = max_u64(thread->alignment, 1);
  image.thread_data_length = align_up(thread->size, image.thread_alignment);

  uint64_t next = base;
  code->address = take(&next, code->size, code->alignment);
  image.constants = take(&next, 0, next == base ? 1 : page_size);
  constants->address = take(&next, constants->size, constants->alignment);
  image.thread_data = take(&next, image.thread_data_length, image.thread_alignment);
  uint64_t constants_end = next;
  image.data = take(&next, 0, next == base ? 1 : page_size);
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
  uint64_t base = self->options.base;
  image->layout = place_segments(layout->segments, base, self->page_size);
  if (image->layout.end < base) {
    error_set(&graph->error, GRAFT_ERROR_OUT_OF_REACH,
              "an image at 0x%" PRIx64 " would pass the end of the address space", base);
    return error_hint(&graph->error, "choose a lower base");
  }
  image->capacity = max_u64(image->layout.end - base, 1);
  image->memory = heap_alloc_zeroed(&self->link->session->heap, image->capacity, &graph->error);
  if (!image->memory)
    return false;
  image->layout.bytes = image->memory;
  for (int i = 0; i < PROTECTION_COUNT; i++) {
    struct segment *segment = &layout->segments[i];
    uint64_t address = i == GRAFT_THREAD_DATA ? image->layout.thread_data : segment->address;
    segment->memory = image->memory + (address - base);
    segment->is_zeroed = true;
  }
  /* The thread-locals are laid out as an executable's, whose module id is 1. */
  uint64_t reserved = graph->arch->thread_control_block_bytes;
  image->layout.thread_pointer_offset =
      reserved ? (int64_t)align_up(reserved, image->layout.thread_alignment)
               : -(int64_t)image->layout.thread_data_length;
  graph->own_tls = (struct tls_area){
      .key = 1, .tp_offset = image->layout.thread_pointer_offset, .is_static = true};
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
  struct image_target *self = *link_backend_state(link, &image_backend);
  self->image = heap_alloc_zeroed(&link->session->heap, sizeof(struct image), error);
  link->module->state = self->image;
  link->entry = GRAFT_NONE; /* it stays a root, but there is no pointer to it */
  struct target target = {
      .context = self,
      .import = import_symbol,
      .add_runtime = add_runtime,
      .allocate = allocate_image,
      .puts_stubs_last = true,
  };
  return self->image && link_run(&link->link, &target);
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
  struct image_target self = {link, .page_size = DEFAULT_PAGE_BYTES,
                              .descriptor_function = GRAFT_NONE, .tlv_thunk = GRAFT_NONE};
  if (!options_read(&self.options, sizeof self.options, options, "graft_image_options", error))
    return false;
  void *copy = arena_copy(&link->arena, &self, sizeof self);
  *link_backend_state(link, &image_backend) = copy;
  link->backend = &image_backend;
  return copy != NULL;
}

bool graft_link_set_image_page_size(graft_link *link, uint64_t page_size) {
  if (!link)
    return false;
  graft_error **error = &link->link.graph.error;
  if (link->backend != &image_backend || link->module)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "a page size needs a link that has been made an image, and is not running");
  if (!is_power_of_two(page_size) || page_size > LARGEST_PAGE_BYTES)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "an image's page size must be a power of two, up to 1 GiB, and not %" PRIu64,
                     page_size);
  ((struct image_target *)*link_backend_state(link, &image_backend))->page_size = page_size;
  return !*error;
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
