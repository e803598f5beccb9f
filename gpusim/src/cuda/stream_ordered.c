/* Stream-ordered allocations, which come from a pool, or become graph nodes during capture. */
#include "driver.h"

static CUresult allocate(CUdeviceptr *address, size_t size, CUstream stream) {
  RETURN_IF_ERROR(check_stream(stream));
  return allocate_async(address, size, current_pool(stream_device(stream)), stream);
}

static CUresult free_async(CUdeviceptr address, CUstream stream) {
  RETURN_IF_ERROR(check_stream(stream));
  CUgraph graph = graph_being_captured(stream);
  return graph ? add_free_node(graph, address) : UNSAFE_IN_CAPTURE(free_device(address));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
  return WITH_CALLBACKS(cuMemAllocAsync, allocate(address, size, stream), address, size, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
  return WITH_CALLBACKS(cuMemAllocAsync_ptsz, allocate(address, size, per_thread(stream)), address,
                        size, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
  return WITH_CALLBACKS(cuMemAllocFromPoolAsync, allocate_async(address, size, pool, stream),
                        address, size, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                      CUstream stream) {
  return WITH_CALLBACKS(cuMemAllocFromPoolAsync_ptsz,
                        allocate_async(address, size, pool, per_thread(stream)), address, size,
                        pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return WITH_CALLBACKS(cuMemFreeAsync, free_async(address, stream), address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
  return WITH_CALLBACKS(cuMemFreeAsync_ptsz, free_async(address, per_thread(stream)), address,
                        stream);
}
