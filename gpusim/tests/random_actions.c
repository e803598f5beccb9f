/* The valid sequences of calls that random_calls chooses from. */
#include "random_calls.h"

#include <stdlib.h>
#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

pthread_rwlock_t capture_lock = PTHREAD_RWLOCK_INITIALIZER;

static size_t any_size(void) {
  return 1 + below(below(2) ? 4 * KiB : 4 * MiB);
}

static CUmemPoolProps pool_on(CUdevice device) {
  return (CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

static void plain(CUdevice device) {
  CUdeviceptr address;
  if (TRY(cuMemAlloc_v2(&address, any_size()))) {
    keep(DEVICE, address, 0);
  }
}

static void pitched(CUdevice device) {
  CUdeviceptr address;
  size_t pitch;
  if (TRY(cuMemAllocPitch_v2(&address, &pitch, 1 + below(3000), 1 + below(300), 4))) {
    keep(DEVICE, address, 0);
  }
}

static void managed(CUdevice device) {
  CUdeviceptr address;
  if (TRY(cuMemAllocManaged(&address, any_size(), CU_MEM_ATTACH_GLOBAL))) {
    keep(DEVICE, address, 0);
  }
}

static void pinned(CUdevice device) {
  void *address;
  if (TRY(below(2) ? cuMemHostAlloc(&address, any_size(), 0)
                   : cuMemAllocHost_v2(&address, any_size()))) {
    keep(HOST, (uintptr_t)address, 0);
  }
}

static void registered(CUdevice device) {
  size_t size = 1 + below(64 * KiB);
  void *address = malloc(size);
  if (EITHER(cuMemHostRegister, cuMemHostRegister_v2, address, size, 0)) {
    keep(REGISTERED, (uintptr_t)address, 0);
  }
}

static void arrays(CUdevice device) {
  static const CUarray_format formats[] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_HALF,
                                           CU_AD_FORMAT_SIGNED_INT32, CU_AD_FORMAT_FLOAT};
  CUDA_ARRAY3D_DESCRIPTOR shape = {
      1 + below(100), below(100), 0, formats[below(ARRAY_LENGTH(formats))], 1 << below(3), 0};
  shape.Depth = shape.Height ? below(8) : 0;
  CUDA_ARRAY_DESCRIPTOR flat = {shape.Width, shape.Height, shape.Format, shape.NumChannels};
  CUarray array;
  CUmipmappedArray mipmapped;
  if (TRY(below(2) ? cuArrayCreate_v2(&array, &flat) : cuArray3DCreate_v2(&array, &shape))) {
    keep(ARRAY, (uintptr_t)array, 0);
  }
  if (TRY(cuMipmappedArrayCreate(&mipmapped, &shape, 1 + below(9)))) {
    keep(MIPMAPPED, (uintptr_t)mipmapped, 0);
  }
}

static void ipc(CUdevice device) {
  uint64_t id = 1 + below(3);
  CUipcMemHandle handle;
  CUdeviceptr address;
  gpusim_foreign_ipc_handle(&handle, id, id * MiB);
  if (EITHER(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2, &address, handle,
             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)) {
    keep(IPC, address, 0);
  }
}

static void ordered(CUdevice device) {
  CUdeviceptr address;
  if (EITHER(cuMemAllocAsync, cuMemAllocAsync_ptsz, &address, any_size(), NULL)) {
    keep(ORDERED, address, 0);
  }
}

static void import_from(CUmemoryPool pool, CUdeviceptr address) {
  int file;
  CUmemoryPool imported;
  CUmemPoolPtrExportData data;
  TRY(cuMemPoolExportToShareableHandle(&file, pool, DESCRIPTOR, 0));
  TRY(cuMemPoolImportFromShareableHandle(&imported, (void *)(intptr_t)file, DESCRIPTOR, 0));
  close(file);
  TRY(cuMemPoolExportPointer(&data, address));
  TRY(cuMemPoolImportPointer(&address, imported, &data));
  free_item((Item){.kind = ORDERED, .value = address});
  TRY(cuMemPoolDestroy(imported));
}

static void own_pool(CUdevice device) {
  CUmemPoolProps properties = pool_on(device);
  properties.handleTypes = DESCRIPTOR;
  CUmemoryPool pool;
  CUdeviceptr address;
  TRY(cuMemPoolCreate(&pool, &properties));
  TRY(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                            &(cuuint64_t){below(2) ? 0 : UINT64_MAX}));
  if (below(4) == 0) {
    TRY(cuDeviceSetMemPool(device, pool));
  }
  if (EITHER(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz, &address, any_size(), pool,
             NULL)) {
    if (below(4) == 0) {
      import_from(pool, address);
    }
    keep(ORDERED, address, 0);
  }
  keep(POOL, (uintptr_t)pool, 0);
}

static void default_pool_elsewhere(CUdevice device) {
  int devices;
  TRY(cuDeviceGetCount(&devices));
  CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, below(devices)};
  CUmemAllocationType type =
      below(2) ? CU_MEM_ALLOCATION_TYPE_PINNED : CU_MEM_ALLOCATION_TYPE_MANAGED;
  if (below(3) == 0) {
    location = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST, 0};
  }
  CUmemoryPool pool;
  CUdeviceptr address;
  /* Another thread could destroy a device's current pool at any moment. */
  bool can_be_replaced =
      location.type == CU_MEM_LOCATION_TYPE_DEVICE && type == CU_MEM_ALLOCATION_TYPE_PINNED;
  TRY((can_be_replaced || below(2) ? cuMemGetDefaultMemPool : cuMemGetMemPool)(&pool, &location,
                                                                               type));
  if (TRY(cuMemAllocFromPoolAsync(&address, any_size(), pool, NULL))) {
    keep(ORDERED, address, 0);
  }
}

static void virtual_at(CUmemLocation location) {
  bool shared = location.type == CU_MEM_LOCATION_TYPE_DEVICE && below(3) == 0;
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .requestedHandleTypes = shared ? DESCRIPTOR : 0,
                                    .location = location};
  size_t size = (1 + below(3)) * 2 * MiB;
  CUmemGenericAllocationHandle handle, another;
  if (!TRY(cuMemCreate(&handle, size, &properties, 0))) {
    return;
  }
  if (shared) {
    int file;
    TRY(cuMemExportToShareableHandle(&file, handle, DESCRIPTOR, 0));
    TRY(cuMemImportFromShareableHandle(&another, (void *)(intptr_t)file, DESCRIPTOR));
    close(file);
    keep(HANDLE, another, 0);
  }
  size_t copies = below(3);
  if (copies > 0) {
    CUdeviceptr start;
    TRY(cuMemAddressReserve(&start, copies * size, 0, 0, 0));
    for (size_t copy = 0; copy < copies; copy++) {
      TRY(cuMemMap(start + copy * size, size, 0, handle, 0));
    }
    if (below(3) == 0) {
      TRY(cuMemRetainAllocationHandle(&another, (void *)(start + below(copies * size))));
      keep(HANDLE, another, 0);
    }
    keep(MAPPING, start, copies * size);
  }
  keep(HANDLE, handle, 0);
}

static void virtual_on_device(CUdevice device) {
  virtual_at((CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device});
}

static void virtual_on_host(CUdevice device) {
  virtual_at((CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, 0});
}

static void launch_once(CUgraph graph, CUdeviceptr survivor) {
  CUgraphExec executable;
  TRY(cuGraphInstantiateWithFlags(&executable, graph, 0));
  bool launched = EITHER(cuGraphLaunch, cuGraphLaunch_ptsz, executable, NULL);
  TRY(cuGraphExecDestroy(executable));
  TRY(cuGraphDestroy(graph));
  if (launched) {
    keep(ORDERED, survivor, 0);
  }
}

static void captured_graph(CUdevice device) {
  CUgraph graph;
  CUdeviceptr outside, temporary, survivor;
  CUstream stream;
  TRY(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  pthread_rwlock_rdlock(&capture_lock);
  /* A global capture would prohibit the other threads' calls. */
  CUstreamCaptureMode mode =
      below(2) ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  if (below(2)) {
    EITHER(cuStreamBeginCapture_v2, cuStreamBeginCapture_v2_ptsz, stream, mode);
  } else {
    TRY(cuGraphCreate(&graph, 0));
    EITHER(cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph_ptsz, stream, graph, NULL, NULL,
           0, mode);
  }
  CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  TRY(cuThreadExchangeStreamCaptureMode(&own_mode));
  bool has_outside = EITHER(cuMemAllocAsync, cuMemAllocAsync_ptsz, &outside, any_size(), NULL);
  TRY(cuThreadExchangeStreamCaptureMode(&own_mode));
  EITHER(cuMemAllocAsync, cuMemAllocAsync_ptsz, &temporary, any_size(), stream);
  EITHER(cuMemAllocAsync, cuMemAllocAsync_ptsz, &survivor, any_size(), stream);
  EITHER(cuMemFreeAsync, cuMemFreeAsync_ptsz, temporary, stream);
  EITHER(cuStreamEndCapture, cuStreamEndCapture_ptsz, stream, &graph);
  pthread_rwlock_unlock(&capture_lock);
  TRY(cuStreamDestroy_v2(stream));
  launch_once(graph, survivor);
  if (has_outside) {
    keep(ORDERED, outside, 0);
  }
}

static void built_graph(CUdevice device) {
  CUgraph graph;
  CUgraphNode first, second;
  CUDA_MEM_ALLOC_NODE_PARAMS wanted = {.poolProps = pool_on(device), .bytesize = any_size()};
  TRY(cuGraphCreate(&graph, 0));
  TRY(cuGraphAddMemAllocNode(&first, graph, NULL, 0, &wanted));
  TRY(cuGraphAddMemFreeNode(&second, graph, &first, 1, wanted.dptr));
  CUgraphNodeParams last = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                            .alloc = {.poolProps = pool_on(device), .bytesize = any_size()}};
  TRY(below(2) ? cuGraphAddNode(&first, graph, &second, 1, &last)
               : cuGraphAddNode_v2(&first, graph, &second, NULL, 1, &last));
  launch_once(graph, last.alloc.dptr);
}

Action *const actions[] = {plain,
                           pitched,
                           managed,
                           pinned,
                           registered,
                           arrays,
                           ipc,
                           ordered,
                           own_pool,
                           virtual_on_device,
                           virtual_on_host,
                           captured_graph,
                           built_graph,
                           default_pool_elsewhere};
const size_t action_count = ARRAY_LENGTH(actions);

void allocate_too_much(CUdevice device) {
  const size_t size = 4096 * GiB;
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUdeviceptr address;
  void *host;
  switch (below(5)) {
  case 0:
    TRY(cuMemAlloc_v2(&address, size));
    break;
  case 1:
    TRY(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    break;
  case 2:
    TRY(cuMemAllocAsync(&address, size, NULL));
    break;
  case 3:
    TRY(cuMemCreate(&address, size, &properties, 0));
    break;
  default:
    TRY(cuMemHostAlloc(&host, size, 0));
  }
}

void free_item(Item item) {
  void *pointer = (void *)item.value;
  switch (item.kind) {
  case DEVICE:
    TRY(cuMemFree_v2(item.value));
    break;
  case ORDERED:
    below(4) == 0 ? TRY(cuMemFree_v2(item.value))
                  : EITHER(cuMemFreeAsync, cuMemFreeAsync_ptsz, item.value, NULL);
    break;
  case HOST:
    TRY(cuMemFreeHost(pointer));
    break;
  case REGISTERED:
    TRY(cuMemHostUnregister(pointer));
    free(pointer);
    break;
  case ARRAY:
    TRY(cuArrayDestroy(pointer));
    break;
  case MIPMAPPED:
    TRY(cuMipmappedArrayDestroy(pointer));
    break;
  case IPC:
    TRY(cuIpcCloseMemHandle(item.value));
    break;
  case HANDLE:
    TRY(cuMemRelease(item.value));
    break;
  case MAPPING:
    TRY(cuMemUnmap(item.value, item.size));
    TRY(cuMemAddressFree(item.value, item.size));
    break;
  case POOL:
    TRY(cuMemPoolDestroy(pointer));
  }
}
