/* Streams, events and graph capture. A stream holds no work, only the time at which it will be idle
 * and the capture that it belongs to. Both spread from stream to stream through events. */
#include "runtime.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#define NANOSECONDS_PER_SECOND 1000000000

/* Nanoseconds of CLOCK_MONOTONIC. Zero is long past. */
typedef _Atomic int64_t Deadline;

/* A graph is its capture, and holds no work. It is never freed, as streams may still point to it.
 */
struct CUgraph_st {
  unsigned long long capture_id;
  _Atomic bool capturing;
};

struct CUstream_st {
  int priority;
  int device;
  Deadline idle_at;
  cudaGraph_t graph;
};

struct CUevent_st {
  Deadline ready_at;
  cudaGraph_t graph;
};

static Deadline default_stream_idle_at[MAX_DEVICES];
static Deadline device_idle_at[MAX_DEVICES];

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static void postpone(Deadline *deadline, int64_t time) {
  int64_t seen = *deadline;
  while (seen < time && !atomic_compare_exchange_weak(deadline, &seen, time)) {
  }
}

static cudaError_t wait_until(int64_t time) {
  RETURN_IF_ERROR(ensure_context());
  struct timespec end = {time / NANOSECONDS_PER_SECOND, time % NANOSECONDS_PER_SECOND};
  while (now() < time && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) {
  }
  return cudaSuccess;
}

/* "Not ready" is an answer and no failure, so cudaGetLastError does not get it. */
static cudaError_t query(int64_t time) {
  RETURN_IF_ERROR(ensure_context());
  return now() < time ? cudaErrorNotReady : cudaSuccess;
}

static int current_device(void) {
  int device = 0;
  cudaGetDevice(&device);
  return device;
}

static bool is_default_stream(cudaStream_t stream) {
  return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

static int device_of(cudaStream_t stream) {
  return is_default_stream(stream) ? current_device() : stream->device;
}

static Deadline *idle_at(cudaStream_t stream) {
  return is_default_stream(stream) ? &default_stream_idle_at[current_device()] : &stream->idle_at;
}

static void keep_busy_until(cudaStream_t stream, int64_t time) {
  postpone(idle_at(stream), time);
  postpone(&device_idle_at[device_of(stream)], time);
}

void keep_busy(cudaStream_t stream, int64_t cycles) {
  int kilohertz;
  if (cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, device_of(stream)) != cudaSuccess) {
    return;
  }
  Deadline start = now();
  postpone(&start, *idle_at(stream));
  double end = start + cycles * 1e6 / kilohertz;
  keep_busy_until(stream, end < (double)INT64_MAX ? (int64_t)end : INT64_MAX);
}

static cudaGraph_t graph_being_captured(cudaStream_t stream) {
  cudaGraph_t graph = is_default_stream(stream) ? NULL : stream->graph;
  return graph && graph->capturing ? graph : NULL;
}

bool is_capturing(cudaStream_t stream) {
  return graph_being_captured(stream) != NULL;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  if (least) {
    *least = 0;
  }
  if (greatest) {
    *greatest = -5;
  }
  return ensure_context();
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned int flags, int priority) {
  RETURN_IF_ERROR(ensure_context());
  *stream = allocate_zeroed(sizeof **stream);
  (*stream)->priority = priority;
  (*stream)->device = current_device();
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
  return cudaStreamCreateWithPriority(stream, cudaStreamDefault, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (is_default_stream(stream)) {
    return remember(cudaErrorInvalidValue);
  }
  free(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
  *priority = is_default_stream(stream) ? 0 : stream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (is_capturing(stream)) {
    return remember(cudaErrorStreamCaptureUnsupported);
  }
  return wait_until(*idle_at(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return query(*idle_at(stream));
}

cudaError_t cudaDeviceSynchronize(void) {
  return wait_until(device_idle_at[current_device()]);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
  if (!is_capturing(stream)) {
    function(data);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void *data,
                                  unsigned int flags) {
  callback(stream, cudaSuccess, data);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
  RETURN_IF_ERROR(ensure_context());
  *event = allocate_zeroed(sizeof **event);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags) {
  event->graph = graph_being_captured(stream);
  event->ready_at = event->graph ? 0 : *idle_at(stream);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event ? query(event->ready_at) : remember(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event ? wait_until(event->ready_at) : remember(cudaErrorInvalidResourceHandle);
}

/* Not zero, because programs divide by it. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 0.001f;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
  if (!is_default_stream(stream) && event && event->graph && event->graph->capturing) {
    stream->graph = event->graph;
  }
  if (event && !is_capturing(stream)) {
    keep_busy_until(stream, event->ready_at);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  static _Atomic unsigned long long last_capture_id;
  if (is_default_stream(stream)) {
    return remember(cudaErrorStreamCaptureUnsupported);
  }
  if (is_capturing(stream)) {
    return remember(cudaErrorIllegalState);
  }
  cudaGraph_t graph = allocate_zeroed(sizeof *graph);
  graph->capture_id = ++last_capture_id;
  graph->capturing = true;
  stream->graph = graph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = graph_being_captured(stream);
  if (!*graph) {
    return remember(cudaErrorIllegalState);
  }
  (*graph)->capturing = false;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  *status = is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *dependency_count) {
  cudaGraph_t captured = graph_being_captured(stream);
  if (id) {
    *id = captured ? captured->capture_id : 0;
  }
  if (graph) {
    *graph = captured;
  }
  if (dependencies) {
    *dependencies = NULL;
  }
  if (edges) {
    *edges = NULL;
  }
  if (dependency_count) {
    *dependency_count = 0;
  }
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
  static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
  enum cudaStreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return cudaSuccess;
}

/* One node, because PyTorch warns about a graph with none. */
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  if (nodes && *count > 0) {
    nodes[0] = (cudaGraphNode_t)graph;
  }
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGraphNodeGetDependencies(cudaGraphNode_t node, cudaGraphNode_t *dependencies,
                                         cudaGraphEdgeData *edges, size_t *count) {
  *count = 0;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  *executable = (cudaGraphExec_t)graph;
  return cudaSuccess;
}
