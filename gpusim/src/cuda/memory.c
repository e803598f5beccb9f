/* Ordinary, stream-ordered and pinned allocations. */
#include "driver.h"

#include <unistd.h>

/* The real driver packs small allocations together, so they must not cost a granule each. */
static size_t step_for(size_t size) {
  return size <= GRANULARITY / 2 ? (size_t)sysconf(_SC_PAGESIZE) : GRANULARITY;
}

static CUresult allocate_device(CUdeviceptr *address, size_t size) {
  RETURN_IF_ERROR(check_context());
  if (!address || size == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Region region = {.kind = REGION_DEVICE,
                   .device = current_context()->device,
                   .requested_size = size,
                   .size = round_up(size, step_for(size))};
  if (size > device_capacity() || !charge_device(region.device, region.size)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (!arena_insert(&region, step_for(size))) {
    refund_device(region.device, region.size);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address = region.start;
  return CUDA_SUCCESS;
}

static CUresult free_device(CUdeviceptr address) {
  RETURN_IF_ERROR(check_initialized());
  if (address == 0) {
    return CUDA_SUCCESS;
  }
  Region region;
  if (!arena_remove(address, REGION_DEVICE, &region)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  refund_device(region.device, region.size);
  return CUDA_SUCCESS;
}

static CUresult allocate_host(void **address, size_t size) {
  RETURN_IF_ERROR(check_context());
  Region region = {.kind = REGION_HOST,
                   .device = current_context()->device,
                   .requested_size = size,
                   .size = round_up(size ? size : 1, GRANULARITY)};
  if (!arena_insert(&region, GRANULARITY)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address = (void *)region.start;
  return CUDA_SUCCESS;
}

static CUresult free_host(void *address) {
  RETURN_IF_ERROR(check_initialized());
  Region region;
  return arena_remove((CUdeviceptr)address, REGION_HOST, &region) ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  return WITH_CALLBACKS(cuMemAlloc_v2, allocate_device(address, size), address, size);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return WITH_CALLBACKS(cuMemFree_v2, free_device(address), address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
  return WITH_CALLBACKS(cuMemAllocAsync, allocate_device(address, size), address, size, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return WITH_CALLBACKS(cuMemFreeAsync, free_device(address), address, stream);
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags) {
  return WITH_CALLBACKS(cuMemHostAlloc, allocate_host(address, size), address, size, flags);
}

CUresult cuMemFreeHost(void *address) {
  return WITH_CALLBACKS(cuMemFreeHost, free_host(address), address);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  RETURN_IF_ERROR(check_context());
  *free_bytes = device_free_bytes(current_context()->device);
  *total_bytes = device_capacity();
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  RETURN_IF_ERROR(check_initialized());
  Region region;
  if (!arena_find(address, &region)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (start) {
    *start = region.start;
  }
  if (size) {
    *size = region.requested_size;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  RETURN_IF_ERROR(check_initialized());
  Region region;
  if (!arena_find(address, &region)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(CUmemorytype *)value = region.kind == REGION_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    *(int *)value = region.device;
    return CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    *(CUdeviceptr *)value = address;
    return CUDA_SUCCESS;
  default:
    return CUDA_ERROR_NOT_SUPPORTED;
  }
}
