/* Usage: rules NAME. Each rule checks behaviour that cuda.h documents, and says what differs. */
#include "common/all_forms.h"

#include <cuda_runtime_api.h>
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/simulator.h"

#define EQUAL(actual, expected) check((uint64_t)(actual), (uint64_t)(expected), #actual, __LINE__)
#define OK(call) EQUAL(call, 0)

static void check(uint64_t actual, uint64_t expected, const char *text, int line) {
  if (actual != expected) {
    fprintf(stderr, "rules.c:%d: %s is %lu, not %lu\n", line, text, actual, expected);
    exit(1);
  }
}

static Books books(void) {
  Books all;
  gpusim_read_books(&all);
  return all;
}

static DeviceBooks device(void) {
  return books().devices[0];
}

static size_t taken(void) {
  size_t free_bytes, total;
  OK(cudaMemGetInfo(&free_bytes, &total));
  return total - free_bytes;
}

static void rule_pools(void) {
  void *address;
  cudaMemPool_t pool, current;
  OK(cudaMemPoolCreate(&pool,
                       &(struct cudaMemPoolProps){.allocType = cudaMemAllocationTypePinned,
                                                  .location.type = cudaMemLocationTypeDevice}));
  OK(cudaDeviceSetMemPool(0, pool));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){64 * MiB}));
  OK(cudaMallocAsync(&address, 70 * MiB, NULL));
  EQUAL(device().stream_ordered, 70 * MiB);
  OK(cudaFree(address));
  EQUAL(taken(), 96 * MiB);
  OK(cudaDeviceSynchronize());
  EQUAL(taken(), 64 * MiB);
  OK(cudaMemPoolTrimTo(pool, 0));
  EQUAL(taken(), 0);
  OK(cudaMallocAsync(&address, 1, NULL));
  OK(cudaMemPoolDestroy(pool));
  EQUAL(device().pool_reserved, 32 * MiB);
  OK(cudaFreeAsync(address, NULL));
  EQUAL(taken(), 0);
  OK(cudaDeviceGetMemPool(&current, 0));
  EQUAL(cudaMemPoolDestroy(current), cudaErrorInvalidValue);
}

static void rule_graphs(void) {
  void *ordinary, *address;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStream_t stream = cudaStreamPerThread;
  OK(cudaMalloc(&ordinary, 2 * MiB));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMallocAsync(&address, 40 * MiB, stream));
  OK(cuMemFreeAsync_ptsz((CUdeviceptr)address, NULL));
  OK(cudaMallocAsync(&address, 30 * MiB, stream));
  EQUAL(cudaFreeAsync(ordinary, stream), cudaErrorInvalidValue);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaFree(ordinary));
  OK(cudaGraphInstantiate(&executable, graph, 0));
  OK(cudaGraphDestroy(graph));
  EQUAL(taken(), 0);
  OK(cudaGraphLaunch(executable, stream));
  EQUAL(device().graph_reserved, 64 * MiB);
  EQUAL(device().stream_ordered, 0);
  EQUAL(cudaGraphLaunch(executable, stream), cudaErrorInvalidValue);
  OK(cudaGraphExecDestroy(executable));
  OK(cudaDeviceGraphMemTrim(0));
  EQUAL(taken(), 32 * MiB);
  OK(cudaFree(address));
  OK(cudaDeviceGraphMemTrim(0));
  EQUAL(taken(), 0);
}

static void *read_pool_in_mode(void *mode) {
  cudaMemPool_t pool;
  OK(cudaThreadExchangeStreamCaptureMode(mode));
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  intptr_t error = cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &(uint64_t){0});
  OK(cuThreadExchangeStreamCaptureMode(mode));
  return (void *)error;
}

static intptr_t on_another_thread(void *(*work)(void *), void *argument) {
  pthread_t thread;
  void *result;
  OK(pthread_create(&thread, NULL, work, argument));
  OK(pthread_join(thread, &result));
  return (intptr_t)result;
}

static void end_capture(cudaStream_t stream, bool is_invalidated) {
  enum cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  OK(cudaStreamIsCapturing(stream, &status));
  EQUAL(status,
        is_invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive);
  EQUAL(cudaStreamEndCapture(stream, &graph),
        is_invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
  EQUAL(graph == NULL, is_invalidated);
}

static void rule_capture_modes(void) {
  /* By the capture's mode, then the calling thread's: global, thread-local, relaxed. */
  static const bool on_own_thread[3][3] = {{1, 1, 0}, {1, 1, 0}, {0, 0, 0}};
  static const bool on_other_thread[3][3] = {{1, 0, 0}, {0, 0, 0}, {0, 0, 0}};
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  for (int capture = 0; capture < 3; capture++) {
    for (int caller = 0; caller < 3; caller++) {
      bool prohibited = on_own_thread[capture][caller];
      OK(cudaStreamBeginCapture(stream, capture));
      EQUAL(read_pool_in_mode(&(int){caller}), prohibited * cudaErrorStreamCaptureUnsupported);
      end_capture(stream, prohibited);

      prohibited = on_other_thread[capture][caller];
      OK(cudaStreamBeginCapture(stream, capture));
      EQUAL(on_another_thread(read_pool_in_mode, &(int){caller}),
            prohibited * cudaErrorStreamCaptureUnsupported);
      end_capture(stream, prohibited);
    }
  }
}

static void *end_capture_here(void *stream) {
  return (void *)(intptr_t)cudaStreamEndCapture(stream, &(cudaGraph_t){0});
}

static void rule_prohibited_calls(void) {
  cudaStream_t stream, other;
  cudaEvent_t event;
  void *address, *unused;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  OK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  OK(cudaEventCreate(&event));
  OK(cudaMalloc(&address, 1));
#define INVALIDATES(mode, call, error)                                                             \
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureMode##mode));                                 \
  EQUAL(call, cudaError##error);                                                                   \
  end_capture(stream, true)
  INVALIDATES(Global, cudaMalloc(&unused, 1), StreamCaptureUnsupported);
  INVALIDATES(Global, cudaMallocHost(&unused, 1), StreamCaptureUnsupported);
  INVALIDATES(Global, cudaMallocAsync(&unused, 1, other), StreamCaptureUnsupported);
  INVALIDATES(Global, cudaFree(address), StreamCaptureUnsupported);
  INVALIDATES(Global, cudaStreamSynchronize(other), StreamCaptureUnsupported);
  INVALIDATES(Global, cudaEventQuery(event), StreamCaptureUnsupported);
  INVALIDATES(Relaxed, cudaStreamSynchronize(stream), StreamCaptureUnsupported);
  INVALIDATES(Relaxed, cudaDeviceSynchronize(), StreamCaptureUnsupported);
  INVALIDATES(Relaxed, cudaEventRecord(event, stream) ?: cudaEventQuery(event), CapturedEvent);
  EQUAL(device().plain, 1);

  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  OK(on_another_thread(end_capture_here, stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  EQUAL(on_another_thread(end_capture_here, stream), cudaErrorStreamCaptureWrongThread);
}

static int notices;
static uint64_t plain_at_notice;

static void notice(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                   const void *data) {
  notices++;
  plain_at_notice = device().plain;
}

static void listen_to(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  CUpti_SubscriberHandle subscriber;
  OK(cuptiSubscribe(&subscriber, notice, NULL));
  OK(cuptiEnableCallback(1, subscriber, domain, id));
}

static void rule_contexts(void) {
  static char buffer[100];
  void *address;
  size_t pitch;
  CUcontext other;
  CUmipmappedArray array;
  listen_to(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  OK(cudaMallocPitch(&address, &pitch, 100, 3));
  OK(cudaMallocManaged(&address, 5, cudaMemAttachGlobal));
  OK(cudaMallocAsync(&address, 7, NULL));
  OK(cudaMallocHost(&address, 11));
  OK(cudaHostRegister(buffer, sizeof buffer, 0));
  EQUAL(cudaHostRegister(buffer + 1, 1, 0), cudaErrorHostMemoryAlreadyRegistered);
  OK(cuMipmappedArrayCreate(&array, &(CUDA_ARRAY3D_DESCRIPTOR){4, 2, 0, CU_AD_FORMAT_HALF, 2, 0},
                            9));
  OK(cuCtxCreate_v2(&other, 0, 0));
  OK(cudaMalloc(&address, 13));
  OK(cuCtxDestroy_v2(other));
  EQUAL(plain_at_notice, 3 * pitch + 13);
  EQUAL(device().plain, 3 * pitch);
  EQUAL(device().managed, 5);
  EQUAL(device().array, (8 + 2 + 1) * 4);
  EQUAL(books().pinned, 111);
  OK(cudaDeviceReset());
  EQUAL(notices, 2);
  EQUAL(device().plain + device().managed + device().array + books().pinned, 0);
  EQUAL(device().stream_ordered, 7);
  EQUAL(cuMemAlloc_v2((CUdeviceptr *)&address, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  OK(cudaMalloc(&address, 1));
  OK(cuDevicePrimaryCtxRelease(0));
  EQUAL(device().plain, 0);
  EQUAL(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);
}

static void rule_references(void) {
  CUmemGenericAllocationHandle handle, retained;
  CUdeviceptr start, again;
  CUipcMemHandle ipc;
  OK(cudaSetDevice(0));
  OK(cuMemCreate(&handle, 2 * MiB,
                 &(CUmemAllocationProp){.location.type = CU_MEM_LOCATION_TYPE_HOST}, 0));
  OK(cuMemAddressReserve(&start, 2 * MiB, 0, 0, 0));
  OK(cuMemMap(start, 2 * MiB, 0, handle, 0));
  OK(cuMemRelease(handle));
  OK(cuMemRetainAllocationHandle(&retained, (void *)(start + 9)));
  EQUAL(retained, handle);
  OK(cuMemUnmap(start, 2 * MiB));
  EQUAL(books().pinned, 2 * MiB);
  OK(cuMemRelease(handle));
  EQUAL(books().pinned, 0);
  gpusim_foreign_ipc_handle(&ipc, 1, MiB);
  OK(cuIpcOpenMemHandle(&start, ipc, 0));
  OK(cuIpcOpenMemHandle_v2(&again, ipc, 0));
  EQUAL(again, start);
  EQUAL(taken(), 0);
  OK(cuIpcCloseMemHandle(start));
  OK(cuIpcCloseMemHandle(start));
  EQUAL(cuIpcCloseMemHandle(start), CUDA_ERROR_INVALID_VALUE);
}

static void *look_up(const char *symbol, int version, int flags) {
  void *function;
  OK(cuGetProcAddress_v2(symbol, &function, version, flags, NULL));
  return function;
}

static void rule_lookup(void) {
  int per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EQUAL(look_up("cuMemAlloc", 13000, per_thread), cuMemAlloc_v2);
  EQUAL(look_up("cuDevicePrimaryCtxReset", 7000, 0), cuDevicePrimaryCtxReset);
  EQUAL(look_up("cuDevicePrimaryCtxReset", 11000, 0), cuDevicePrimaryCtxReset_v2);
  EQUAL(look_up("cuCtxCreate", 12000, 0), cuCtxCreate_v3);
  EQUAL(look_up("cuMemAllocAsync", 11020, 0), cuMemAllocAsync);
  EQUAL(look_up("cuMemAllocAsync", 11020, per_thread), cuMemAllocAsync_ptsz);
  EQUAL(look_up("cuMemAllocAsync", 11010, 0), NULL);
  EQUAL(look_up("cuNothing", 13000, 0), NULL);
}

static void rule_fatal_error(void) {
  listen_to(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
  gpusim_fail_cupti();
  gpusim_fail_cupti();
  EQUAL(notices, 1);
}

/* The calls that cudarc makes to move a buffer there and back. */
static void rule_driver_alone(void) {
  CUcontext context;
  CUstream stream;
  CUevent event;
  CUdeviceptr address;
  char text[4] = "";
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuMemAllocAsync(&address, sizeof text, stream));
  OK(cuMemcpyHtoDAsync_v2(address, "abc", sizeof text, stream));
  OK(cuMemsetD8Async(address, 'x', 1, stream));
  OK(cuEventRecord(event, stream));
  OK(cuStreamWaitEvent(NULL, event, 0));
  OK(cuMemcpyDtoHAsync_v2(text, address, sizeof text, NULL));
  OK(cuMemFreeAsync(address, stream));
  OK(cuEventSynchronize(event));
  OK(strcmp(text, "xbc"));
  EQUAL(device().pool_reserved, 0);
  OK(cuEventDestroy_v2(event));
  OK(cuStreamDestroy_v2(stream));
  OK(cuDevicePrimaryCtxRelease_v2(0));
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*check)(void);
  } rules[] = {
      {"contexts", rule_contexts},
      {"driver_alone", rule_driver_alone},
      {"fatal_error", rule_fatal_error},
      {"graphs", rule_graphs},
      {"lookup", rule_lookup},
      {"pools", rule_pools},
      {"references", rule_references},
      {"capture_modes", rule_capture_modes},
      {"prohibited_calls", rule_prohibited_calls},
  };
  for (size_t i = 0; argc == 2 && i < ARRAY_LENGTH(rules); i++) {
    if (strcmp(argv[1], rules[i].name) == 0) {
      rules[i].check();
      return 0;
    }
  }
  fputs("usage: rules NAME\n", stderr);
  return 2;
}
