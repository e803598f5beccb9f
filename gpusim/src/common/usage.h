/* What the driver tells NVML in any process. It lies in a memfd, which NVML finds through /proc,
 * and which goes with its process however that ends. */
#pragma once

#include <stdint.h>

#include "common/common.h"

#define USAGE_FILE_NAME "gpusim-usage"

typedef struct {
  uint64_t pid; /* a forked child holds its parent's file too */
  uint64_t capacity;
  uint64_t installed_devices;
  struct {
    uint64_t used_bytes;
    uint64_t contexts;
  } devices[MAX_DEVICES]; /* by installed index */
} Usage;
