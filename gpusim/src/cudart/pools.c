/* The stream-ordered allocator. How much a real pool keeps is the driver's secret, so these pools
 * keep nothing: what is reserved equals what is used. */
#include "runtime.h"

#include <pthread.h>

struct CUmemPoolHandle_st {
  uint64_t used_bytes;
  uint64_t peak_bytes;
  uint64_t release_threshold;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUmemPoolHandle_st default_pools[MAX_DEVICES];

static void add_to_pool(int device, int64_t change) {
  cudaMemPool_t pool = &default_pools[device];
  pthread_mutex_lock(&lock);
  pool->used_bytes += change;
  if (pool->used_bytes > pool->peak_bytes) {
    pool->peak_bytes = pool->used_bytes;
  }
  pthread_mutex_unlock(&lock);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int ordinal) {
  RETURN_IF_ERROR(cuInit(0));
  CUdevice device;
  RETURN_IF_ERROR(cuDeviceGet(&device, ordinal));
  *pool = &default_pools[device];
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
  RETURN_IF_ERROR(ensure_context());
  *address = NULL;
  if (size == 0) {
    return cudaSuccess;
  }
  CUdevice device;
  RETURN_IF_ERROR(cuCtxGetDevice(&device));
  RETURN_IF_ERROR(cuMemAllocAsync((CUdeviceptr *)address, size, stream));
  add_to_pool(device, size);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
  RETURN_IF_ERROR(ensure_context());
  if (!address) {
    return cudaSuccess;
  }
  CUdeviceptr pointer = (CUdeviceptr)address;
  size_t size = 0;
  int device = 0;
  /* These fail only for a bad pointer, which the driver must still be shown. */
  cuMemGetAddressRange_v2(NULL, &size, pointer);
  cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer);
  RETURN_IF_ERROR(cuMemFreeAsync(pointer, stream));
  add_to_pool(device, -(int64_t)size);
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  pthread_mutex_lock(&lock);
  switch (attribute) {
  case cudaMemPoolAttrUsedMemCurrent:
  case cudaMemPoolAttrReservedMemCurrent:
    *(uint64_t *)value = pool->used_bytes;
    break;
  case cudaMemPoolAttrUsedMemHigh:
  case cudaMemPoolAttrReservedMemHigh:
    *(uint64_t *)value = pool->peak_bytes;
    break;
  case cudaMemPoolAttrReleaseThreshold:
    *(uint64_t *)value = pool->release_threshold;
    break;
  default: /* the reuse policies, which are all on */
    *(int *)value = 1;
  }
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  pthread_mutex_lock(&lock);
  if (attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh) {
    pool->peak_bytes = pool->used_bytes;
  } else if (attribute == cudaMemPoolAttrReleaseThreshold) {
    pool->release_threshold = *(uint64_t *)value;
  }
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}
