/* Ordinary, pitched and managed allocations, and questions about pointers. */
#include "driver.h"

#define PITCH_ALIGNMENT 512

CUresult allocate_in_context(CUdeviceptr *address, size_t size, RegionKind kind) {
  RETURN_IF_ERROR(check_context());
  RETURN_IF_ERROR(check_capture_modes());
  REQUIRE(address && (size > 0 || kind == REGION_HOST), CUDA_ERROR_INVALID_VALUE);
  CUcontext context = current_context();
  Region *region = arena_insert(
      (Region){.kind = kind, .device = context->device, .requested_size = size, .context = context},
      0);
  REQUIRE(region, CUDA_ERROR_OUT_OF_MEMORY);
  *address = region->start;
  return CUDA_SUCCESS;
}

static CUresult allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                 unsigned int element_size) {
  REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16),
          CUDA_ERROR_INVALID_VALUE);
  size_t row = round_up(width, PITCH_ALIGNMENT), size;
  REQUIRE(row >= width && !__builtin_mul_overflow(row, height, &size), CUDA_ERROR_OUT_OF_MEMORY);
  RETURN_IF_ERROR(allocate_in_context(address, size, REGION_PLAIN));
  *pitch = row;
  return CUDA_SUCCESS;
}

static CUresult allocate_managed(CUdeviceptr *address, size_t size, unsigned int flags) {
  REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, CUDA_ERROR_INVALID_VALUE);
  return allocate_in_context(address, size, REGION_MANAGED);
}

CUresult free_device(CUdeviceptr address) {
  if (address == 0) {
    return CUDA_SUCCESS;
  }
  Region *region = arena_find(address);
  REQUIRE(region && region->start == address, CUDA_ERROR_INVALID_VALUE);
  switch (region->kind) {
  case REGION_PLAIN:
  case REGION_MANAGED:
  case REGION_IMPORTED:
    arena_remove(region);
    return CUDA_SUCCESS;
  case REGION_POOLED:
    free_pooled(region);
    return CUDA_SUCCESS;
  case REGION_GRAPH:
    free_graph_allocation(region);
    return CUDA_SUCCESS;
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

static CUresult read_info(size_t *free_bytes, size_t *total_bytes) {
  RETURN_IF_ERROR(check_context());
  *free_bytes = device_free_bytes(current_context()->device);
  *total_bytes = device_capacity();
  return CUDA_SUCCESS;
}

static CUresult read_range(CUdeviceptr *start, size_t *size, Region *region) {
  REQUIRE(region, CUDA_ERROR_INVALID_VALUE);
  if (start) {
    *start = region->start;
  }
  if (size) {
    *size = region->requested_size;
  }
  return CUDA_SUCCESS;
}

static CUresult read_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  static const Region registered = {.kind = REGION_HOST};
  const Region *region = is_registered(address) ? &registered : arena_find(address);
  REQUIRE(region, CUDA_ERROR_INVALID_VALUE);
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(CUmemorytype *)value =
        region->kind == REGION_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    *(int *)value = region->device;
    return CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    *(CUdeviceptr *)value = address;
    return CUDA_SUCCESS;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    *(unsigned int *)value = region->kind == REGION_MANAGED;
    return CUDA_SUCCESS;
  default:
    return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
  return WITH_CALLBACKS(cuMemAlloc_v2, allocate_in_context(address, size, REGION_PLAIN), address,
                        size);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned int element_size) {
  return WITH_CALLBACKS(cuMemAllocPitch_v2,
                        allocate_pitched(address, pitch, width, height, element_size), address,
                        pitch, width, height, element_size);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned int flags) {
  return WITH_CALLBACKS(cuMemAllocManaged, allocate_managed(address, size, flags), address, size,
                        flags);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return WITH_CALLBACKS(cuMemFree_v2, UNSAFE_IN_CAPTURE(free_device(address)), address);
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  return LOCKED(read_info(free_bytes, total_bytes));
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  return LOCKED(read_range(start, size, arena_find(address)));
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  return LOCKED(read_attribute(value, attribute, address));
}
