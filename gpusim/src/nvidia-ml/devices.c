/* NVML, as far as PyTorch uses it: to count devices without initialising CUDA, and to list other
 * processes when memory runs out. No wheel has nvml.h, so the types are declared here. */
#include <cuda.h>
#include <stdio.h>

#include "common/common.h"

typedef enum {
  NVML_SUCCESS = 0,
  NVML_ERROR_INVALID_ARGUMENT = 2,
  NVML_ERROR_NOT_SUPPORTED = 3,
} nvmlReturn_t;

typedef struct Device {
  char unused;
} *nvmlDevice_t;

static struct Device devices[MAX_DEVICES];

nvmlReturn_t nvmlInit(void) {
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
  return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_SUCCESS ? "Success" : "Not supported by gpusim";
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
  *version = CUDA_VERSION;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
  *count = installed_device_count();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
  if (index >= (unsigned int)installed_device_count()) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  *device = &devices[index];
  return NVML_SUCCESS;
}

/* The driver puts each device on the bus after its index. */
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *device) {
  unsigned int bus;
  if (sscanf(bus_id, "%*x:%x", &bus) != 1) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  return nvmlDeviceGetHandleByIndex_v2(bus - 1, device);
}

/* Processes do not share a simulated device, so none is listed. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned int *count,
                                                  void *processes) {
  *count = 0;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, void *info) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned int link,
                                                 int *type) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned int link,
                                                 void *pci) {
  return NVML_ERROR_NOT_SUPPORTED;
}
