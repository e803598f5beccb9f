/* Which devices there are, and how much of each one's memory is taken. */
#include "driver.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  int installed_index; /* its number before CUDA_VISIBLE_DEVICES renumbers it */
  atomic_size_t used_bytes;
} Device;

static Device devices[MAX_DEVICES];
static int device_count;
static size_t capacity;

/* As in CUDA, the list ends at the first entry that names no device. */
static void select_visible_devices(const char *list, int installed) {
  while (device_count < installed) {
    char *end;
    long index = strtol(list, &end, 10);
    if (end == list || index < 0 || index >= installed) {
      return;
    }
    devices[device_count++].installed_index = index;
    list = *end == ',' ? end + 1 : end;
  }
}

CUresult discover_devices(void) {
  capacity = setting("GPUSIM_MEMORY_BYTES", 40 * GiB);
  int installed = installed_device_count();
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible) {
    select_visible_devices(visible, installed);
  } else {
    for (; device_count < installed; device_count++) {
      devices[device_count].installed_index = device_count;
    }
  }
  return device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult check_device(CUdevice device) {
  RETURN_IF_ERROR(check_initialized());
  return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

size_t device_capacity(void) {
  return capacity;
}

size_t device_free_bytes(CUdevice device) {
  return capacity - devices[device].used_bytes;
}

bool charge_device(CUdevice device, size_t size) {
  size_t used = devices[device].used_bytes;
  do {
    if (size > capacity - used) {
      return false;
    }
  } while (!atomic_compare_exchange_weak(&devices[device].used_bytes, &used, used + size));
  return true;
}

void refund_device(CUdevice device, size_t size) {
  devices[device].used_bytes -= size;
}

CUresult cuDeviceGetCount(int *count) {
  RETURN_IF_ERROR(check_initialized());
  *count = device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  RETURN_IF_ERROR(check_device(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  if (length <= 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  snprintf(name, length, "gpusim simulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  *uuid = (CUuuid){.bytes = "gpusim"};
  uuid->bytes[sizeof uuid->bytes - 1] = devices[device].installed_index + 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  *bytes = capacity;
  return CUDA_SUCCESS;
}

/* An A100's figures. What is not listed is zero, which for a feature means that it is absent. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 8,
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = 0,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1410000,
    [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1215000,
    [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 5120,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 40 * MiB,
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 108,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 * KiB,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 163 * KiB,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 164 * KiB,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  if (attribute >= CU_DEVICE_ATTRIBUTE_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? devices[device].installed_index + 1
                                                       : attributes[attribute];
  return CUDA_SUCCESS;
}
