/* The stream-ordered allocator. Its structs and attributes are the same in both APIs. */
#include "runtime.h"

_Static_assert(sizeof(struct cudaMemPoolProps) == sizeof(CUmemPoolProps), "one layout");

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
  *address = NULL;
  return IN_CONTEXT(size ? cuMemAllocAsync((CUdeviceptr *)address, size, stream) : CUDA_SUCCESS);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
  RETURN_IF_ERROR(cuInit(0));
  return remember(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  return remember(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
                                    void *value) {
  return remember(cuMemPoolSetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t keep) {
  return remember(cuMemPoolTrimTo(pool, keep));
}

cudaError_t cudaMallocFromPoolAsync(void **address, size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return IN_CONTEXT(cuMemAllocFromPoolAsync((CUdeviceptr *)address, size, pool, stream));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
  return IN_CONTEXT(address ? cuMemFreeAsync((CUdeviceptr)address, stream) : CUDA_SUCCESS);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) {
  return IN_CONTEXT(cuDeviceGetMemPool(pool, device));
}

cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  return IN_CONTEXT(cuDeviceSetMemPool(device, pool));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
  return IN_CONTEXT(cuMemPoolCreate(pool, (const CUmemPoolProps *)properties));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return IN_CONTEXT(cuMemPoolDestroy(pool));
}
