/* The driver's own account of its memory, to hold a tracer's ledger against. */
#include "driver.h"

static CUresult read_books(Books *books) {
  for (Region *region = arena_first(); region; region = region->next) {
    DeviceBooks *device = &books->devices[region->device];
    switch (region->kind) {
    case REGION_PLAIN:
      device->plain += region->requested_size;
      break;
    case REGION_MANAGED:
      device->managed += region->requested_size;
      break;
    case REGION_ARRAY:
    case REGION_MIPMAPPED:
      device->array += region->requested_size;
      break;
    case REGION_HOST:
      books->pinned += region->requested_size;
      break;
    default: /* a pool's, addresses only, or another's memory */
      break;
    }
  }
  books->pinned += registered_bytes();
  add_virtual_memory_to_books(books);
  add_pools_to_books(books);
  add_graphs_to_books(books);
  return CUDA_SUCCESS;
}

void gpusim_read_books(Books *books) {
  *books = (Books){0};
  LOCKED(read_books(books));
}
