/* What the files of the stand-in libcuda.so.1 share. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/api_observer.h"
#include "common/common.h"

/* The unit in which the real driver takes device memory. */
#define GRANULARITY (2 * MiB)

#define RETURN_IF_ERROR(call)                                                                      \
  do {                                                                                             \
    CUresult status = (call);                                                                      \
    if (status != CUDA_SUCCESS) {                                                                  \
      return status;                                                                               \
    }                                                                                              \
  } while (0)

/* Evaluates `work` between the entry and exit callbacks of `function`, and gives its result. The
 * remaining arguments are the function's own, which fill CUPTI's `function_params` struct. */
#define WITH_CALLBACKS(function, work, ...)                                                        \
  ({                                                                                               \
    function##_params params = {__VA_ARGS__};                                                      \
    ApiCall call = {                                                                               \
        .id = CUPTI_DRIVER_TRACE_CBID_##function, .name = #function, .params = &params};           \
    notify_observer(&call, CUPTI_API_ENTER);                                                       \
    call.result = (work);                                                                          \
    notify_observer(&call, CUPTI_API_EXIT);                                                        \
    call.result;                                                                                   \
  })

#pragma GCC visibility push(hidden)

/* init.c */
CUresult check_initialized(void);

/* observer.c */
void notify_observer(ApiCall *call, CUpti_ApiCallbackSite site);

/* device.c */
CUresult discover_devices(void);
CUresult check_device(CUdevice device);
size_t device_capacity(void);
size_t device_free_bytes(CUdevice device);
bool charge_device(CUdevice device, size_t size);
void refund_device(CUdevice device, size_t size);

/* context.c */
CUcontext current_context(void);
CUresult check_context(void);

/* arena.c */
typedef enum { REGION_DEVICE, REGION_HOST, REGION_RESERVED } RegionKind;

typedef struct {
  RegionKind kind;
  CUdevice device;
  CUdeviceptr start;
  size_t requested_size;
  size_t size; /* rounded up */
} Region;

/* Chooses `region->start`. False when the arena is full. */
bool arena_insert(Region *region, size_t alignment);
/* False unless a region of that kind starts exactly at `start`. */
bool arena_remove(CUdeviceptr start, RegionKind kind, Region *removed);
bool arena_find(CUdeviceptr address, Region *found);
/* Replaces a range by zeroed pages, with the given mmap protection. */
void arena_reset_pages(CUdeviceptr start, size_t size, int protection);

/* watchdog.c */
void start_watchdog(void);

#pragma GCC visibility pop
