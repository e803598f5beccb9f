/* The address space of all devices: one private mapping, handed out first fit. PyTorch's allocator
 * breaks ties by address, so an order that is the same on every run makes its figures the same. */
#include "driver.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* An expandable segment reserves more than a whole device, and there is one for each stream. */
#define ARENA_SIZE (16384 * GiB)
#define MAPPING_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef struct Node {
  Region region;
  struct Node *next;
} Node;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUdeviceptr arena_start;
static Node *regions; /* in order of address */

static void *map_or_abort(void *address, size_t size, int protection, int flags) {
  void *mapping = mmap(address, size, protection, flags, -1, 0);
  if (mapping == MAP_FAILED) {
    perror("gpusim: cannot map device memory (is ulimit -v set?)");
    abort();
  }
  return mapping;
}

void arena_reset_pages(CUdeviceptr start, size_t size, int protection) {
  map_or_abort((void *)start, size, protection, MAPPING_FLAGS | MAP_FIXED);
}

static void open_arena(void) {
  void *mapping = map_or_abort(NULL, ARENA_SIZE + GRANULARITY, PROT_NONE, MAPPING_FLAGS);
  arena_start = round_up((uintptr_t)mapping, GRANULARITY);
  start_watchdog();
}

bool arena_insert(Region *region, size_t alignment) {
  if (region->requested_size > ARENA_SIZE) {
    return false;
  }
  pthread_mutex_lock(&lock);
  if (!arena_start) {
    open_arena();
  }
  CUdeviceptr start = round_up(arena_start, alignment);
  Node **link = &regions;
  for (; *link && (*link)->region.start < start + region->size; link = &(*link)->next) {
    start = round_up((*link)->region.start + (*link)->region.size, alignment);
  }
  bool fits = start + region->size <= arena_start + ARENA_SIZE;
  if (fits) {
    region->start = start;
    Node *node = allocate_zeroed(sizeof *node);
    *node = (Node){*region, *link};
    *link = node;
    if (region->kind != REGION_RESERVED) {
      arena_reset_pages(start, region->size, PROT_READ | PROT_WRITE);
    }
  }
  pthread_mutex_unlock(&lock);
  return fits;
}

bool arena_remove(CUdeviceptr start, RegionKind kind, Region *removed) {
  pthread_mutex_lock(&lock);
  Node **link = &regions;
  while (*link && (*link)->region.start != start) {
    link = &(*link)->next;
  }
  Node *node = *link;
  bool found = node && node->region.kind == kind;
  if (found) {
    *removed = node->region;
    *link = node->next;
    arena_reset_pages(start, removed->size, PROT_NONE);
    free(node);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

bool arena_find(CUdeviceptr address, Region *found) {
  pthread_mutex_lock(&lock);
  Node *node = regions;
  while (node && address - node->region.start >= node->region.size) {
    node = node->next;
  }
  if (node) {
    *found = node->region;
  }
  pthread_mutex_unlock(&lock);
  return node != NULL;
}
