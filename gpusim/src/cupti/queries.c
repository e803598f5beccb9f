/* Questions that a tool may ask at any time, inside a callback too. */
#include "common/api_observer.h"

CUptiResult cuptiGetVersion(uint32_t *version) {
  if (!version) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

/* A null context means the thread's current one. */
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *device) {
  if (!device) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  if (!context && (cuCtxGetCurrent(&context) != CUDA_SUCCESS || !context)) {
    return CUPTI_ERROR_INVALID_CONTEXT;
  }
  *device = context->device;
  return CUPTI_SUCCESS;
}

static const char *result_name(CUptiResult result) {
  switch (result) {
  case CUPTI_SUCCESS:
    return "CUPTI_SUCCESS";
  case CUPTI_ERROR_INVALID_PARAMETER:
    return "CUPTI_ERROR_INVALID_PARAMETER";
  case CUPTI_ERROR_INVALID_CONTEXT:
    return "CUPTI_ERROR_INVALID_CONTEXT";
  case CUPTI_ERROR_MAX_LIMIT_REACHED:
    return "CUPTI_ERROR_MAX_LIMIT_REACHED";
  case CUPTI_ERROR_NOT_INITIALIZED:
    return "CUPTI_ERROR_NOT_INITIALIZED";
  case CUPTI_ERROR_QUEUE_EMPTY:
    return "CUPTI_ERROR_QUEUE_EMPTY";
  case CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
    return "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
  case CUPTI_ERROR_UNKNOWN:
    return "CUPTI_ERROR_UNKNOWN";
  default:
    return NULL;
  }
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  if (!text) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  *text = result_name(result);
  return *text ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}
