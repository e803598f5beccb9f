/* The address space of all devices: one private mapping, handed out first fit. PyTorch's allocator
 * breaks ties by address, so an order that is the same on every run makes its figures the same. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* An expandable segment reserves more than a whole device, and there is one for each stream. */
#define ARENA_SIZE (16384 * GiB)
#define MAPPING_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static CUdeviceptr arena_start;
static Region *regions; /* in order of address */
static uint64_t last_serial;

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

static bool takes_device_memory(RegionKind kind) {
  return kind == REGION_PLAIN || kind == REGION_MANAGED || kind == REGION_ARRAY ||
         kind == REGION_MIPMAPPED;
}

/* The real driver packs small allocations together, so they must not cost a granule each. */
static size_t step_for(const Region *region) {
  bool packed = region->requested_size <= GRANULARITY / 2 && region->kind != REGION_HOST &&
                region->kind != REGION_RESERVED;
  return packed ? (size_t)sysconf(_SC_PAGESIZE) : GRANULARITY;
}

Region *arena_insert(Region wanted, size_t alignment) {
  if (wanted.requested_size > ARENA_SIZE || alignment > ARENA_SIZE) {
    return NULL;
  }
  if (!arena_start) {
    open_arena();
  }
  alignment = max_size(alignment, step_for(&wanted));
  wanted.size = round_up(max_size(wanted.requested_size, 1), step_for(&wanted));
  wanted.charged = takes_device_memory(wanted.kind) ? wanted.size : 0;
  wanted.start = round_up(arena_start, alignment);
  Region **link = &regions;
  for (; *link && (*link)->start < wanted.start + wanted.size; link = &(*link)->next) {
    wanted.start = round_up((*link)->start + (*link)->size, alignment);
  }
  if (wanted.start + wanted.size > arena_start + ARENA_SIZE ||
      !charge_device(wanted.device, wanted.charged)) {
    return NULL;
  }
  if (wanted.kind != REGION_RESERVED) {
    arena_reset_pages(wanted.start, wanted.size, PROT_READ | PROT_WRITE);
  }
  wanted.serial = ++last_serial;
  wanted.next = *link;
  *link = allocate_zeroed(sizeof wanted);
  **link = wanted;
  return *link;
}

void arena_remove(Region *region) {
  Region **link = &regions;
  while (*link != region) {
    link = &(*link)->next;
  }
  *link = region->next;
  arena_reset_pages(region->start, region->size, PROT_NONE);
  refund_device(region->device, region->charged);
  free(region);
}

Region *arena_first(void) {
  return regions;
}

Region *arena_find(CUdeviceptr address) {
  Region *region = regions;
  while (region && address - region->start >= region->size) {
    region = region->next;
  }
  return region;
}

Region *arena_at(CUdeviceptr start, RegionKind kind) {
  Region *region = arena_find(start);
  return region && region->start == start && region->kind == kind ? region : NULL;
}

CUresult arena_free(CUdeviceptr start, RegionKind kind) {
  Region *region = arena_at(start, kind);
  REQUIRE(region, CUDA_ERROR_INVALID_VALUE);
  arena_remove(region);
  return CUDA_SUCCESS;
}
