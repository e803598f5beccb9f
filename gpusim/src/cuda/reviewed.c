/* Driver functions that need no state. */
#include "driver.h"

static CUresult not_supported(void) {
  RETURN_IF_ERROR(check_initialized());
  return CUDA_ERROR_NOT_SUPPORTED;
}

/* No kernel runs, so there is nothing to configure or to wait for. */
REVIEWED(cuFuncSetAttribute, check_initialized())
REVIEWED(cuFuncSetCacheConfig, check_initialized())
REVIEWED(cuLaunchCooperativeKernel, check_initialized())
REVIEWED(cuLaunchKernel, check_initialized())
REVIEWED(cuModuleUnload, check_initialized())
REVIEWED(cuCtxSynchronize, check_context())
REVIEWED(cuStreamSynchronize, check_context())

/* Mapped memory is always accessible. */
REVIEWED(cuMemSetAccess, check_initialized())

/* Device memory is private to its process. */
REVIEWED(cuMemExportToShareableHandle, not_supported())
REVIEWED(cuMemGetAllocationPropertiesFromHandle, not_supported())
REVIEWED(cuMemImportFromShareableHandle, not_supported())
REVIEWED(cuMemRetainAllocationHandle, not_supported())
