/* Finding functions by name, and error texts by number. Both work before cuInit. */
#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>

/* The newest form of a function is given, whatever version was asked for. */
CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *query_result) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  char newer_symbol[128];
  snprintf(newer_symbol, sizeof newer_symbol, "%s_v2", symbol);
  *function = dlsym(driver, newer_symbol);
  if (!*function) {
    *function = dlsym(driver, symbol);
  }
  dlclose(driver);
  if (query_result) {
    *query_result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

typedef struct {
  CUresult code;
  const char *name;
  const char *text;
} Error;

static const Error errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported by gpusim"},
};

static const Error *find_error(CUresult code) {
  for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
    if (errors[i].code == code) {
      return &errors[i];
    }
  }
  return NULL;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
  const Error *error = find_error(code);
  *name = error ? error->name : NULL;
  return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
  const Error *error = find_error(code);
  *text = error ? error->text : NULL;
  return error ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
