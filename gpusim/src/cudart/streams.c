/* Streams and events, which are the driver's. */
#include "runtime.h"

/* "Not ready" is an answer and no failure, so cudaGetLastError does not get it. */
static cudaError_t answer(CUresult result) {
  return result == CUDA_ERROR_NOT_READY ? cudaErrorNotReady : remember(result);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  RETURN_IF_ERROR(ensure_context());
  return answer(cuStreamQuery(stream));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  RETURN_IF_ERROR(ensure_context());
  return answer(cuEventQuery(event));
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return remember(cuStreamDestroy_v2(stream));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return remember(cuEventDestroy_v2(event));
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

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  return IN_CONTEXT(cuCtxGetStreamPriorityRange(least, greatest));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned int flags, int priority) {
  return IN_CONTEXT(cuStreamCreateWithPriority(stream, flags, priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned int flags) {
  return IN_CONTEXT(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
  return IN_CONTEXT(cuStreamCreate(stream, CU_STREAM_DEFAULT));
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) {
  return IN_CONTEXT(cuStreamGetPriority(stream, priority));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return IN_CONTEXT(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
  return IN_CONTEXT(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaDeviceSynchronize(void) {
  return IN_CONTEXT(cuCtxSynchronize());
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
  return IN_CONTEXT(cuEventCreate(event, flags));
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  return IN_CONTEXT(cuEventCreate(event, CU_EVENT_DEFAULT));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags) {
  return IN_CONTEXT(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return IN_CONTEXT(cuEventRecord(event, stream));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return IN_CONTEXT(cuEventSynchronize(event));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return IN_CONTEXT(cuEventElapsedTime_v2(milliseconds, start, end));
}
