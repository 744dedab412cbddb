/* The helper keeps a little ahead of the graph's three large arrays. With the time that is left it
 * faults in pages for the output, as many as the blocks so far will fill. Those have no address
 * yet, so they are mapped anywhere, and the target moves them into place. */
#include "link/parallel/prefault.h"

#include "base/prefault.h"

enum {
  BLOCKS,
  SYMBOLS,
  EDGES,
  OUTPUT,
  RANGE_COUNT
};

struct prefault {
  struct growing_range ranges[RANGE_COUNT];
  struct link *link;
  bool (*read)(struct link *link);
  bool is_read;
};

#define RANGE_OF(vector)                                                                           \
  {(uint8_t *)(vector)->items, (vector)->capacity * sizeof *(vector)->items, 0, 0}

static void read_now(void *context) {
  struct prefault *prefault = context;
  prefault->is_read = prefault->read(prefault->link);
}

bool read_with_prefault(struct link *link, bool (*read)(struct link *link)) {
  graft_graph *graph = &link->graph;
  struct prefault prefault = {
      {RANGE_OF(&graph->blocks), RANGE_OF(&graph->symbols), RANGE_OF(&graph->edges)},
      link,
      read,
      false};
  struct growing_range *output = &prefault.ranges[OUTPUT];
  if (link->takes_spare_pages && !(link->flags & GRAFT_LINK_GC_SECTIONS)) {
    size_t size = 0;
    VECTOR_FOR_EACH (input, &link->inputs)
      size += input->bytes.size;
    size = align_up(size / 2, HUGE_PAGE_BYTES);
    output->start = heap_map_huge_pages(size);
    output->size = output->start ? size : 0;
  }
  link->prefault = &prefault;
  prefault_during(graph->workers, prefault.ranges, RANGE_COUNT, read_now, &prefault);
  link->prefault = NULL;
  link->spare_pages = (struct spare_pages){output->start, output->done};
  if (output->done < output->size)
    heap_unmap_huge_pages(output->start + output->done, output->size - output->done);
  return prefault.is_read;
}

void prefault_note_object(struct link *link) {
  enum {
    LEAD = HUGE_PAGE_BYTES
  };
  const graft_graph *graph = &link->graph;
  struct growing_range *ranges = link->prefault->ranges;
  size_t content = 0;
  for (graft_block i = graph->objects.items[graph->objects.count - 1].first_block;
       i < graph->blocks.count; i++)
    content += graph->blocks.items[i].content ? graph->blocks.items[i].size : 0;
  ranges[BLOCKS].wanted = graph->blocks.count * sizeof(struct block) + LEAD;
  ranges[SYMBOLS].wanted = graph->symbols.count * sizeof(struct symbol) + LEAD;
  ranges[EDGES].wanted = graph->edges.count * sizeof(struct edge) + LEAD;
  ranges[OUTPUT].wanted += content;
}
