/* The last error of each thread, and the texts of errors. */
#include "runtime.h"

static _Thread_local cudaError_t last_error;

cudaError_t remember(int code) {
  if (code != cudaSuccess) {
    last_error = code;
  }
  return code;
}

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaPeekAtLastError(void) {
  return last_error;
}

typedef struct {
  cudaError_t code;
  const char *name;
  const char *text;
} Error;

static const Error errors[] = {
    {cudaSuccess, "cudaSuccess", "no error"},
    {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
    {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
    {cudaErrorInitializationError, "cudaErrorInitializationError", "initialization error"},
    {cudaErrorNoDevice, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {cudaErrorIllegalState, "cudaErrorIllegalState",
     "the operation cannot be performed in the present state"},
    {cudaErrorNotSupported, "cudaErrorNotSupported", "operation not supported by gpusim"},
    {cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported",
     "operation not permitted when stream is capturing"},
    {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
     "an earlier error invalidated the capture"},
};

static const Error *find_error(cudaError_t code) {
  static const Error unknown = {cudaErrorUnknown, "cudaErrorUnknown", "unknown error"};
  for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
    if (errors[i].code == code) {
      return &errors[i];
    }
  }
  return &unknown;
}

const char *cudaGetErrorName(cudaError_t code) {
  return find_error(code)->name;
}

const char *cudaGetErrorString(cudaError_t code) {
  return find_error(code)->text;
}
