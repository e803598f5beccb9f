/* Finding functions by name, and error texts by number. Both work before cuInit. */
#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* Each form of each function, with the CUDA version that brought it, from cudaTypedefs.h. */
static const struct {
  const char *symbol;
  int version;
} forms[] = {
#include "forms.inc"
};

static void *find_export(const char *symbol, int form, const char *suffix) {
  char name[128];
  if (form > 1) {
    snprintf(name, sizeof name, "%s_v%d%s", symbol, form, suffix);
  } else {
    snprintf(name, sizeof name, "%s%s", symbol, suffix);
  }
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void *function = dlsym(driver, name);
  dlclose(driver);
  return function;
}

CUresult cuGetProcAddress_v2(const char *symbol, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *query_result) {
  REQUIRE(symbol && function && version <= CUDA_VERSION, CUDA_ERROR_INVALID_VALUE);
  int known = 0, form = 0;
  for (size_t i = 0; i < ARRAY_LENGTH(forms); i++) {
    if (strcmp(forms[i].symbol, symbol) == 0) {
      known++;
      form += forms[i].version <= version;
    }
  }
  *function = NULL;
  if (form > 0 && flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    *function = find_export(symbol, form, "_ptsz");
  }
  if (form > 0 && !*function) {
    *function = find_export(symbol, form, "");
  }
  if (query_result) {
    *query_result = *function        ? CU_GET_PROC_ADDRESS_SUCCESS
                    : known && !form ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                     : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags) {
  RETURN_IF_ERROR(cuGetProcAddress_v2(symbol, function, version, flags, NULL));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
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
    {CUDA_ERROR_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    {CUDA_ERROR_ILLEGAL_STATE, "CUDA_ERROR_ILLEGAL_STATE",
     "the operation cannot be performed in the present state"},
    {CUDA_ERROR_NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {CUDA_ERROR_NOT_READY, "CUDA_ERROR_NOT_READY", "device not ready"},
    {CUDA_ERROR_CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "context is destroyed"},
    {CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
     "the memory is already registered"},
    {CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "the memory is not registered"},
    {CUDA_ERROR_OPERATING_SYSTEM, "CUDA_ERROR_OPERATING_SYSTEM", "OS call failed"},
    {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "operation not permitted when stream is capturing"},
    {CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
     "the capture began in another stream"},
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
