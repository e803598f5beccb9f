/* What the files of the stand-in libcudart share. It is a thin layer over the driver, and
 * every call has had its effect on memory when it returns. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/simulator.h"

/* `call` may be the runtime's or the driver's. */
#define RETURN_IF_ERROR(call)                                                                      \
  do {                                                                                             \
    cudaError_t status = remember(call);                                                           \
    if (status != cudaSuccess) {                                                                   \
      return status;                                                                               \
    }                                                                                              \
  } while (0)

/* Makes a driver call that needs a context. */
#define IN_CONTEXT(call) (ensure_context() ?: remember(call))

#pragma GCC visibility push(hidden)

/* Keeps a failure for cudaGetLastError, and gives it back. The driver's codes may be passed too:
 * those that gpusim uses have the same numbers in both APIs. */
cudaError_t remember(int code);

/* Initialises the driver on first use, and gives the thread a context if it has none. */
cudaError_t ensure_context(void);

bool is_capturing(cudaStream_t stream);

/* Carries out the kernel with this mangled name, if the host depends on its result. */
void emulate_kernel(const char *name, void **arguments, cudaStream_t stream);

#pragma GCC visibility pop
