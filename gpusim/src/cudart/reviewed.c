/* Runtime functions that need no state. */
#include "runtime.h"

/* The wheels lack cuda_profiler_api.h. */
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

/* These matter only to kernels, and none runs. */
REVIEWED(cudaDeviceEnablePeerAccess, ensure_context())
REVIEWED(cudaFuncSetAttribute, ensure_context())
REVIEWED(cudaGraphLaunch, ensure_context())
REVIEWED(cudaHostRegister, ensure_context())
REVIEWED(cudaHostUnregister, ensure_context())
REVIEWED(cudaMemcpyToSymbol, ensure_context())
REVIEWED(cudaMemPoolSetAccess, ensure_context())
REVIEWED(cudaProfilerStart, ensure_context())
REVIEWED(cudaProfilerStop, ensure_context())

/* Graphs and pools hold nothing that could be given back. */
REVIEWED(cudaGraphDestroy, cudaSuccess)
REVIEWED(cudaGraphExecDestroy, cudaSuccess)
REVIEWED(cudaMemPoolTrimTo, cudaSuccess)

/* Device memory is private to its process, and no device code is loaded. */
REVIEWED(cudaGetSymbolAddress, remember(cudaErrorNotSupported))
REVIEWED(cudaGraphDebugDotPrint, remember(cudaErrorNotSupported))
REVIEWED(cudaIpcCloseMemHandle, remember(cudaErrorNotSupported))
REVIEWED(cudaIpcGetEventHandle, remember(cudaErrorNotSupported))
REVIEWED(cudaIpcGetMemHandle, remember(cudaErrorNotSupported))
REVIEWED(cudaIpcOpenEventHandle, remember(cudaErrorNotSupported))
REVIEWED(cudaIpcOpenMemHandle, remember(cudaErrorNotSupported))
