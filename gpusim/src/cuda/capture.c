/* Capturing a stream into a graph, and the calls that a capture prohibits. */
#include "driver.h"

/* Guards the list. It may be taken with or without the driver's lock. */
static pthread_mutex_t captures_lock = PTHREAD_MUTEX_INITIALIZER;
static CUgraph captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult invalidate_capture(CUgraph graph, CUresult error) {
  graph->invalidated = true;
  return error;
}

/* The rules that cuda.h gives for cuThreadExchangeStreamCaptureMode. */
static bool prohibits_this_thread(CUgraph capture) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
    return false;
  }
  if (pthread_equal(capture->thread, pthread_self())) {
    return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  }
  return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

/* `awaited` is the device that the call waits for, or CU_DEVICE_INVALID. */
static CUresult check_captures(CUdevice awaited) {
  CUresult result = CUDA_SUCCESS;
  pthread_mutex_lock(&captures_lock);
  for (CUgraph capture = captures; capture; capture = capture->next_capture) {
    if (capture->device == awaited || prohibits_this_thread(capture)) {
      result = invalidate_capture(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
  }
  pthread_mutex_unlock(&captures_lock);
  return result;
}

CUresult check_capture_modes(void) {
  return check_captures(CU_DEVICE_INVALID);
}

CUresult check_no_capture(CUdevice device) {
  return check_captures(device);
}

static bool is_mode(CUstreamCaptureMode mode) {
  return mode <= CU_STREAM_CAPTURE_MODE_RELAXED;
}

static CUresult exchange_mode(CUstreamCaptureMode *mode) {
  REQUIRE(mode && is_mode(*mode), CUDA_ERROR_INVALID_VALUE);
  CUstreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

/* Without a graph, it makes one. */
static CUresult begin_capture(CUstream stream, CUgraph graph, CUstreamCaptureMode mode) {
  static unsigned long long last_capture_id;
  RETURN_IF_ERROR(check_stream(stream));
  REQUIRE(is_mode(mode), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(stream && stream != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!graph_being_captured(stream) && !(graph && graph->capturing), CUDA_ERROR_ILLEGAL_STATE);
  graph = graph ? graph : allocate_zeroed(sizeof *graph);
  graph->capture_id = ++last_capture_id;
  graph->origin = stream;
  graph->device = stream_device(stream);
  graph->mode = mode;
  graph->thread = pthread_self();
  graph->invalidated = false;
  graph->capturing = true;
  join_capture(stream, graph);
  pthread_mutex_lock(&captures_lock);
  graph->next_capture = captures;
  captures = graph;
  pthread_mutex_unlock(&captures_lock);
  return CUDA_SUCCESS;
}

static CUresult begin_capture_to(CUstream stream, CUgraph graph, CUstreamCaptureMode mode) {
  RETURN_IF_ERROR(check_graph(graph));
  return begin_capture(stream, graph, mode);
}

static void unlist(CUgraph graph) {
  pthread_mutex_lock(&captures_lock);
  CUgraph *link = &captures;
  while (*link != graph) {
    link = &(*link)->next_capture;
  }
  *link = graph->next_capture;
  pthread_mutex_unlock(&captures_lock);
}

static CUresult end_capture(CUstream stream, CUgraph *captured) {
  RETURN_IF_ERROR(check_stream(stream));
  CUgraph graph = graph_being_captured(stream);
  REQUIRE(graph, CUDA_ERROR_ILLEGAL_STATE);
  REQUIRE(graph->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  REQUIRE(graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              pthread_equal(graph->thread, pthread_self()),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  unlist(graph);
  graph->capturing = false;
  join_capture(stream, NULL);
  if (captured) {
    *captured = graph->invalidated ? NULL : graph;
  }
  return graph->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  RETURN_IF_ERROR(check_stream(stream));
  CUgraph graph = graph_being_captured(stream);
  *status = !graph               ? CU_STREAM_CAPTURE_STATUS_NONE
            : graph->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                 : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies,
                                   const CUgraphEdgeData **edges, size_t *dependency_count) {
  RETURN_IF_ERROR(cuStreamIsCapturing(stream, status));
  CUgraph captured = graph_being_captured(stream);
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
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
  return WITH_CALLBACKS(cuStreamBeginCapture_v2, begin_capture(stream, NULL, mode), stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  return WITH_CALLBACKS(cuStreamBeginCapture_v2_ptsz, begin_capture(per_thread(stream), NULL, mode),
                        stream, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return WITH_CALLBACKS(cuStreamEndCapture, end_capture(stream, graph), stream, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
  return WITH_CALLBACKS(cuStreamEndCapture_ptsz, end_capture(per_thread(stream), graph), stream,
                        graph);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph,
                                     const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                                     size_t count, CUstreamCaptureMode mode) {
  return WITH_CALLBACKS(cuStreamBeginCaptureToGraph, begin_capture_to(stream, graph, mode), stream,
                        graph, dependencies, edges, count, mode);
}

CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph,
                                          const CUgraphNode *dependencies,
                                          const CUgraphEdgeData *edges, size_t count,
                                          CUstreamCaptureMode mode) {
  return WITH_CALLBACKS(cuStreamBeginCaptureToGraph_ptsz,
                        begin_capture_to(per_thread(stream), graph, mode), stream, graph,
                        dependencies, edges, count, mode);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return WITH_CALLBACKS(cuThreadExchangeStreamCaptureMode, exchange_mode(mode), mode);
}
