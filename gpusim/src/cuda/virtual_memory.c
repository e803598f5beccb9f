/* Virtual memory management, which PyTorch's expandable segments use. Contents belong to the
 * mapping and not to the handle, so two mappings of one handle do not alias. */
#include "driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* What a handle points to. It goes only after the release and every unmap. */
typedef struct {
  CUdevice device;
  size_t size;
  atomic_int references;
} Physical;

typedef struct Mapping {
  CUdeviceptr start;
  Physical *physical;
  struct Mapping *next;
} Mapping;

static pthread_mutex_t mappings_lock = PTHREAD_MUTEX_INITIALIZER;
static Mapping *mappings;

static bool is_whole_granules(size_t size) {
  return size > 0 && size % GRANULARITY == 0;
}

static CUresult check_reserved(CUdeviceptr start, size_t size) {
  RETURN_IF_ERROR(check_initialized());
  Region region;
  bool reserved = is_whole_granules(size) && start % GRANULARITY == 0 &&
                  arena_find(start, &region) && region.kind == REGION_RESERVED &&
                  size <= region.start + region.size - start;
  return reserved ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult reserve_addresses(CUdeviceptr *start, size_t size, size_t alignment) {
  RETURN_IF_ERROR(check_initialized());
  if (size == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Region region = {.kind = REGION_RESERVED,
                   .device = current_context() ? current_context()->device : 0,
                   .requested_size = size,
                   .size = round_up(size, GRANULARITY)};
  if (!arena_insert(&region, alignment > GRANULARITY ? alignment : GRANULARITY)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *start = region.start;
  return CUDA_SUCCESS;
}

static CUresult free_addresses(CUdeviceptr start) {
  RETURN_IF_ERROR(check_initialized());
  Region region;
  return arena_remove(start, REGION_RESERVED, &region) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult create_physical(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties) {
  CUdevice device = properties->location.id;
  RETURN_IF_ERROR(check_device(device));
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (!is_whole_granules(size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (!charge_device(device, size)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  Physical *physical = allocate_zeroed(sizeof *physical);
  *physical = (Physical){.device = device, .size = size, .references = 1};
  *handle = (uintptr_t)physical;
  return CUDA_SUCCESS;
}

static CUresult release_physical(Physical *physical) {
  RETURN_IF_ERROR(check_initialized());
  if (!physical) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (--physical->references == 0) {
    refund_device(physical->device, physical->size);
    free(physical);
  }
  return CUDA_SUCCESS;
}

static CUresult map_physical(CUdeviceptr start, size_t size, Physical *physical) {
  RETURN_IF_ERROR(check_reserved(start, size));
  if (!physical || size > physical->size) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  physical->references++;
  arena_reset_pages(start, size, PROT_READ | PROT_WRITE);
  Mapping *mapping = allocate_zeroed(sizeof *mapping);
  pthread_mutex_lock(&mappings_lock);
  *mapping = (Mapping){start, physical, mappings};
  mappings = mapping;
  pthread_mutex_unlock(&mappings_lock);
  return CUDA_SUCCESS;
}

/* One range may cover several mappings. */
static CUresult unmap_range(CUdeviceptr start, size_t size) {
  RETURN_IF_ERROR(check_reserved(start, size));
  arena_reset_pages(start, size, PROT_NONE);
  pthread_mutex_lock(&mappings_lock);
  for (Mapping **link = &mappings; *link;) {
    Mapping *mapping = *link;
    if (mapping->start - start < size) {
      *link = mapping->next;
      release_physical(mapping->physical);
      free(mapping);
    } else {
      link = &mapping->next;
    }
  }
  pthread_mutex_unlock(&mappings_lock);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return WITH_CALLBACKS(cuMemAddressReserve, reserve_addresses(start, size, alignment), start, size,
                        alignment, hint, flags);
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
  return WITH_CALLBACKS(cuMemAddressFree, free_addresses(start), start, size);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  return WITH_CALLBACKS(cuMemCreate, create_physical(handle, size, properties), handle, size,
                        properties, flags);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return WITH_CALLBACKS(cuMemRelease, release_physical((Physical *)handle), handle);
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return WITH_CALLBACKS(cuMemMap, map_physical(start, size, (Physical *)handle), start, size,
                        offset, handle, flags);
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  return WITH_CALLBACKS(cuMemUnmap, unmap_range(start, size), start, size);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  RETURN_IF_ERROR(check_initialized());
  *granularity = GRANULARITY;
  return CUDA_SUCCESS;
}
