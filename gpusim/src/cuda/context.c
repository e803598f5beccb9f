/* Primary contexts, one for each device. Once made, they last as long as the process. */
#include "driver.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st contexts[MAX_DEVICES];
static _Atomic bool active[MAX_DEVICES];
static _Thread_local CUcontext current;

CUcontext current_context(void) {
  return current;
}

CUresult check_context(void) {
  RETURN_IF_ERROR(check_initialized());
  return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  pthread_mutex_lock(&lock);
  if (!active[device] && charge_device(device, setting("GPUSIM_CONTEXT_BYTES", 0))) {
    contexts[device].device = device;
    active[device] = true;
  }
  pthread_mutex_unlock(&lock);
  if (!active[device]) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return check_device(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *is_active) {
  RETURN_IF_ERROR(check_device(device));
  *flags = 0;
  *is_active = active[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  RETURN_IF_ERROR(check_initialized());
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  RETURN_IF_ERROR(check_initialized());
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  RETURN_IF_ERROR(check_context());
  *device = current->device;
  return CUDA_SUCCESS;
}
