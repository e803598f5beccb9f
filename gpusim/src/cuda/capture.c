/* Capturing a stream into a graph. */
#include "driver.h"

static CUresult begin_capture(CUstream stream) {
  static unsigned long long last_capture_id;
  RETURN_IF_ERROR(check_stream(stream));
  REQUIRE(stream && stream != CU_STREAM_LEGACY, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!graph_being_captured(stream), CUDA_ERROR_ILLEGAL_STATE);
  CUgraph graph = allocate_zeroed(sizeof *graph);
  graph->capture_id = ++last_capture_id;
  graph->origin = stream;
  graph->capturing = true;
  join_capture(stream, graph);
  return CUDA_SUCCESS;
}

static CUresult end_capture(CUstream stream, CUgraph *captured) {
  RETURN_IF_ERROR(check_stream(stream));
  CUgraph graph = graph_being_captured(stream);
  REQUIRE(graph, CUDA_ERROR_ILLEGAL_STATE);
  REQUIRE(graph->origin == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  graph->capturing = false;
  if (captured) {
    *captured = graph;
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  RETURN_IF_ERROR(check_stream(stream));
  *status = graph_being_captured(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                         : CU_STREAM_CAPTURE_STATUS_NONE;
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
  return WITH_CALLBACKS(cuStreamBeginCapture_v2, begin_capture(stream), stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
  return WITH_CALLBACKS(cuStreamBeginCapture_v2_ptsz, begin_capture(per_thread(stream)), stream,
                        mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return WITH_CALLBACKS(cuStreamEndCapture, end_capture(stream, graph), stream, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
  return WITH_CALLBACKS(cuStreamEndCapture_ptsz, end_capture(per_thread(stream), graph), stream,
                        graph);
}
