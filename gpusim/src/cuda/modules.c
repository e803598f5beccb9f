/* Kernels that are compiled at run time. None of them runs, so one handle stands for all. */
#include "driver.h"

static char placeholder;

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  RETURN_IF_ERROR(check_context());
  *module = (CUmodule)&placeholder;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int option_count,
                            CUjit_option *options, void **option_values) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  RETURN_IF_ERROR(check_initialized());
  *function = (CUfunction)&placeholder;
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function,
                                                     int block_size, size_t shared_bytes) {
  RETURN_IF_ERROR(check_initialized());
  *blocks = 2;
  return CUDA_SUCCESS;
}
