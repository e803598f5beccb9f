/* Which devices there are, and what they are like. */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each device's number before CUDA_VISIBLE_DEVICES renumbers it. */
static int installed_indexes[MAX_DEVICES];
static int device_count;
static size_t capacity;

/* An entry is an index, or the start of exactly one UUID. Negative if it names no device. */
static int find_installed(const char *entry, int installed) {
  bool is_instance = platform() == PLATFORM_MIG && strncmp(entry, "MIG-", 4) == 0;
  if (!is_instance && strncmp(entry, "GPU-", 4) != 0) {
    char *end;
    long index = strtol(entry, &end, 10);
    return end != entry && index >= 0 && index < installed ? index : -1;
  }
  int found = -1, matches = 0;
  for (int index = 0; index < installed; index++) {
    char uuid[UUID_TEXT_SIZE];
    device_uuid_text(index, is_instance, uuid);
    if (strncmp(entry, uuid, strcspn(entry, ",")) == 0) {
      found = index;
      matches++;
    }
  }
  return matches == 1 ? found : -1;
}

/* As in CUDA, the list ends at the first entry that names no device. */
static void select_visible_devices(const char *list, int installed) {
  while (device_count < installed) {
    int index = find_installed(list, installed);
    if (index < 0) {
      return;
    }
    installed_indexes[device_count++] = index;
    list += strcspn(list, ",");
    list += *list == ',';
  }
}

CUresult discover_devices(void) {
  capacity = setting("GPUSIM_MEMORY_BYTES", DEFAULT_CAPACITY);
  int installed = installed_device_count();
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible) {
    select_visible_devices(visible, installed);
  } else {
    for (; device_count < installed; device_count++) {
      installed_indexes[device_count] = device_count;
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

int installed_index(CUdevice device) {
  return installed_indexes[device];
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
  snprintf(name, length, DEVICE_NAME);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  device_uuid(installed_index(device), platform() == PLATFORM_MIG, uuid->bytes);
  return CUDA_SUCCESS;
}

/* Under MIG, the first form names the whole card. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  device_uuid(installed_index(device), false, uuid->bytes);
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
    [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
};

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  RETURN_IF_ERROR(check_device(device));
  if (attribute >= CU_DEVICE_ATTRIBUTE_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ? installed_index(device) + 1
                                                       : attributes[attribute];
  return CUDA_SUCCESS;
}
