/* Memory pools. A pool's reserve grows in steps to cover what is in use, with no fragmentation, and
 * shrinks only at a synchronise or a trim. */
#include "driver.h"

#include <stdlib.h>

struct CUmemPoolHandle_st {
  CUdevice device;
  bool on_host; /* it keeps no reserve */
  bool is_default;
  CUmemAllocationHandleType handle_types;
  bool imported;
  bool destroyed; /* it lasts until its last allocation is freed */
  size_t max_size, release_threshold;
  size_t used, used_high, reserved, reserved_high;
  int reuse_disabled[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]; /* by attribute */
  CUmemoryPool next;
};

static CUmemoryPool pools, default_pools[MAX_DEVICES], chosen_pools[MAX_DEVICES];

static CUmemoryPool add_pool(CUdevice device) {
  CUmemoryPool pool = allocate_zeroed(sizeof *pool);
  pool->device = device;
  pool->next = pools;
  return pools = pool;
}

static CUmemoryPool default_in(CUmemoryPool *place, CUdevice device) {
  if (!*place) {
    *place = add_pool(device);
    (*place)->is_default = true;
  }
  return *place;
}

static CUresult check_pool(CUmemoryPool wanted) {
  CUmemoryPool pool = pools;
  while (pool && pool != wanted) {
    pool = pool->next;
  }
  return pool && !pool->destroyed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUmemoryPool default_pool(CUdevice device) {
  return default_in(&default_pools[device], device);
}

CUmemoryPool current_pool(CUdevice device) {
  return chosen_pools[device] ? chosen_pools[device] : default_pool(device);
}

static void shrink(CUmemoryPool pool, size_t keep) {
  shrink_reserve(pool->device, &pool->reserved, max_size(pool->used, keep));
}

static void free_if_finished(CUmemoryPool pool) {
  if (!pool->destroyed || pool->used > 0) {
    return;
  }
  shrink(pool, 0);
  CUmemoryPool *link = &pools;
  while (*link != pool) {
    link = &(*link)->next;
  }
  *link = pool->next;
  free(pool);
}

CUresult allocate_async(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
  RETURN_IF_ERROR(check_stream(stream));
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(address && !pool->imported, CUDA_ERROR_INVALID_VALUE);
  if (size == 0) {
    *address = 0;
    return CUDA_SUCCESS;
  }
  CUgraph graph = graph_being_captured(stream);
  if (graph) {
    REQUIRE(!pool->on_host, CUDA_ERROR_NOT_SUPPORTED);
    return add_allocation_node(graph, pool->device, size, address);
  }
  RETURN_IF_ERROR(check_capture_modes());
  REQUIRE(size <= device_capacity() && (!pool->max_size || pool->used + size <= pool->max_size),
          CUDA_ERROR_OUT_OF_MEMORY);
  REQUIRE(pool->on_host || grow_reserve(pool->device, &pool->reserved, pool->used + size),
          CUDA_ERROR_OUT_OF_MEMORY);
  Region *region = arena_insert(
      (Region){.kind = REGION_POOLED, .device = pool->device, .requested_size = size, .pool = pool},
      0);
  REQUIRE(region, CUDA_ERROR_OUT_OF_MEMORY);
  pool->used += size;
  pool->used_high = max_size(pool->used_high, pool->used);
  pool->reserved_high = max_size(pool->reserved_high, pool->reserved);
  *address = region->start;
  return CUDA_SUCCESS;
}

void free_pooled(Region *region) {
  CUmemoryPool pool = region->pool;
  pool->used -= region->requested_size;
  arena_remove(region);
  free_if_finished(pool);
}

void trim_pools_to_thresholds(CUdevice device) {
  for (CUmemoryPool pool = pools; pool; pool = pool->next) {
    if (pool->device == device) {
      shrink(pool, pool->release_threshold / RESERVE_STEP * RESERVE_STEP);
    }
  }
}

void add_pools_to_books(Books *books) {
  for (CUmemoryPool pool = pools; pool; pool = pool->next) {
    DeviceBooks *device = &books->devices[pool->device];
    device->pool_reserved += pool->reserved;
    *(pool->on_host ? &books->pinned : &device->stream_ordered) += pool->used;
  }
}

CUresult imported_pool_device(CUmemoryPool pool, CUdevice *device) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(pool->imported, CUDA_ERROR_INVALID_VALUE);
  *device = pool->device;
  return CUDA_SUCCESS;
}

/* Managed memory never migrates here, so if it prefers no device, it takes the current one. */
static CUresult locate(CUmemLocation location, CUmemAllocationType type, CUdevice *device,
                       bool *on_host) {
  bool is_managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
  REQUIRE(is_managed || type == CU_MEM_ALLOCATION_TYPE_PINNED, CUDA_ERROR_INVALID_VALUE);
  *on_host = false;
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    *device = location.id;
    return check_device(*device);
  }
  REQUIRE(location.type == CU_MEM_LOCATION_TYPE_HOST ||
              location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
              (is_managed && location.type == CU_MEM_LOCATION_TYPE_NONE),
          CUDA_ERROR_INVALID_VALUE);
  *on_host = !is_managed;
  *device = is_managed && current_context() ? current_context()->device : 0;
  return CUDA_SUCCESS;
}

static CUresult create(CUmemoryPool *pool, const CUmemPoolProps *properties) {
  REQUIRE(pool && properties, CUDA_ERROR_INVALID_VALUE);
  CUdevice device;
  bool on_host;
  RETURN_IF_ERROR(locate(properties->location, properties->allocType, &device, &on_host));
  *pool = add_pool(device);
  (*pool)->on_host = on_host;
  (*pool)->handle_types = properties->handleTypes;
  (*pool)->max_size = properties->maxSize;
  return CUDA_SUCCESS;
}

static CUresult destroy(CUmemoryPool pool) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(!pool->is_default, CUDA_ERROR_INVALID_VALUE);
  if (chosen_pools[pool->device] == pool) {
    chosen_pools[pool->device] = NULL;
  }
  pool->destroyed = true;
  free_if_finished(pool);
  return CUDA_SUCCESS;
}

static CUresult trim(CUmemoryPool pool, size_t keep) {
  RETURN_IF_ERROR(check_pool(pool));
  shrink(pool, keep);
  return CUDA_SUCCESS;
}

static CUresult get_pool(CUmemoryPool *pool, CUdevice device, CUmemoryPool (*which)(CUdevice)) {
  RETURN_IF_ERROR(check_device(device));
  *pool = which(device);
  return CUDA_SUCCESS;
}

/* Only a device's pool of pinned memory can be replaced, so `which` is asked only for that. */
static CUresult get_pool_at(CUmemoryPool *pool, const CUmemLocation *location,
                            CUmemAllocationType type, CUmemoryPool (*which)(CUdevice)) {
  static CUmemoryPool host_pool, managed_pools[MAX_DEVICES];
  REQUIRE(pool && location, CUDA_ERROR_INVALID_VALUE);
  CUdevice device;
  bool on_host;
  RETURN_IF_ERROR(locate(*location, type, &device, &on_host));
  if (on_host) {
    *pool = default_in(&host_pool, device);
    host_pool->on_host = true;
  } else if (type == CU_MEM_ALLOCATION_TYPE_MANAGED) {
    *pool = default_in(&managed_pools[device], device);
  } else {
    *pool = which(device);
  }
  return CUDA_SUCCESS;
}

static CUresult choose_pool(CUdevice device, CUmemoryPool pool) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(pool->device == device && !pool->imported && !pool->on_host, CUDA_ERROR_INVALID_VALUE);
  chosen_pools[device] = pool;
  return CUDA_SUCCESS;
}

static bool is_reuse_policy(CUmemPool_attribute attribute) {
  return attribute > 0 && attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

static CUresult get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(value && attribute > 0 && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH,
          CUDA_ERROR_INVALID_VALUE);
  const cuuint64_t figures[] = {
      [CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = pool->release_threshold,
      [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = pool->reserved,
      [CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = pool->reserved_high,
      [CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = pool->used,
      [CU_MEMPOOL_ATTR_USED_MEM_HIGH] = pool->used_high,
  };
  if (is_reuse_policy(attribute)) {
    *(int *)value = !pool->reuse_disabled[attribute];
  } else {
    *(cuuint64_t *)value = figures[attribute];
  }
  return CUDA_SUCCESS;
}

static CUresult set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(value, CUDA_ERROR_INVALID_VALUE);
  if (is_reuse_policy(attribute)) {
    pool->reuse_disabled[attribute] = !*(int *)value;
  } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->release_threshold = *(cuuint64_t *)value;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && *(cuuint64_t *)value == 0) {
    pool->reserved_high = pool->reserved;
  } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && *(cuuint64_t *)value == 0) {
    pool->used_high = pool->used;
  } else {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

static CUresult export_pool(int *descriptor, CUmemoryPool pool, CUmemAllocationHandleType type) {
  RETURN_IF_ERROR(check_pool(pool));
  REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(pool->handle_types & type, CUDA_ERROR_INVALID_VALUE);
  return export_description(descriptor, &(int){installed_index(pool->device)}, sizeof(int));
}

static CUresult import_pool(CUmemoryPool *pool, void *descriptor) {
  int index;
  RETURN_IF_ERROR(import_description(descriptor, &index, sizeof index));
  CUdevice device = 0;
  while (check_device(device) == CUDA_SUCCESS && installed_index(device) != index) {
    device++;
  }
  RETURN_IF_ERROR(check_device(device));
  *pool = add_pool(device);
  (*pool)->imported = true;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
  return WITH_CALLBACKS(cuMemPoolCreate, UNSAFE_IN_CAPTURE(create(pool, properties)), pool,
                        properties);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return WITH_CALLBACKS(cuMemPoolDestroy, UNSAFE_IN_CAPTURE(destroy(pool)), pool);
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
  return WITH_CALLBACKS(cuMemPoolTrimTo, UNSAFE_IN_CAPTURE(trim(pool, keep)), pool, keep);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
  return WITH_CALLBACKS(cuDeviceGetDefaultMemPool, get_pool(pool, device, default_pool), pool,
                        device);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
  return WITH_CALLBACKS(cuDeviceGetMemPool, get_pool(pool, device, current_pool), pool, device);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool, CUmemLocation *location,
                                CUmemAllocationType type) {
  return WITH_CALLBACKS(cuMemGetDefaultMemPool, get_pool_at(pool, location, type, default_pool),
                        pool, location, type);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type) {
  return WITH_CALLBACKS(cuMemGetMemPool, get_pool_at(pool, location, type, current_pool), pool,
                        location, type);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  return WITH_CALLBACKS(cuDeviceSetMemPool, choose_pool(device, pool), device, pool);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  return WITH_CALLBACKS(cuMemPoolGetAttribute,
                        UNSAFE_IN_CAPTURE(get_attribute(pool, attribute, value)), pool, attribute,
                        value);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  return WITH_CALLBACKS(cuMemPoolSetAttribute,
                        UNSAFE_IN_CAPTURE(set_attribute(pool, attribute, value)), pool, attribute,
                        value);
}

CUresult cuMemPoolExportToShareableHandle(void *shareable, CUmemoryPool pool,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
  return WITH_CALLBACKS(cuMemPoolExportToShareableHandle, export_pool(shareable, pool, type),
                        shareable, pool, type, flags);
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *shareable,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
  return WITH_CALLBACKS(cuMemPoolImportFromShareableHandle, import_pool(pool, shareable), pool,
                        shareable, type, flags);
}
