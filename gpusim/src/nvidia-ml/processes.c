/* Who uses a device, and how much. Each simulated process says so itself (common/usage.h). */
#include "nvml.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/usage.h"

#define NO_MIG_INSTANCE 0xffffffff
#define VALUE_NOT_AVAILABLE UINT64_MAX

static bool read_usage(int pid, Usage *usage) {
  static const char wanted[] = "/memfd:" USAGE_FILE_NAME;
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/fd", pid);
  DIR *files = opendir(path);
  if (!files) {
    return false;
  }
  bool found = false;
  for (struct dirent *entry; !found && (entry = readdir(files));) {
    char target[sizeof wanted] = "";
    if (readlinkat(dirfd(files), entry->d_name, target, sizeof target - 1) < 0 ||
        strcmp(target, wanted) != 0) {
      continue;
    }
    int file = openat(dirfd(files), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file >= 0) {
      found = pread(file, usage, sizeof *usage, 0) == sizeof *usage && usage->pid == (uint64_t)pid;
      close(file);
    }
  }
  closedir(files);
  return found;
}

/* Gives the next simulated process, and closes `processes` after the last. */
static bool next_usage(DIR *processes, Usage *usage) {
  if (!processes) {
    return false;
  }
  for (struct dirent *entry; (entry = readdir(processes));) {
    int pid = atoi(entry->d_name);
    if (pid > 0 && read_usage(pid, usage)) {
      return true;
    }
  }
  closedir(processes);
  return false;
}

static int parent_of(int pid) {
  char text[128];
  snprintf(text, sizeof text, "/proc/%d/status", pid);
  FILE *status = fopen(text, "re");
  int parent = 0;
  if (status) {
    while (fgets(text, sizeof text, status) && sscanf(text, "PPid: %d", &parent) != 1) {
    }
    fclose(status);
  }
  return parent;
}

static bool is_self_or_descendant(int pid) {
  while (pid > 0 && pid != getpid()) {
    pid = parent_of(pid);
  }
  return pid > 0;
}

/* Each job may simulate another machine. A caller outside gpusim/run sees that of a process that it
 * started, or else the largest. */
static Usage find_machine(void) {
  Usage machine = {0}, own = {0}, usage;
  for (DIR *processes = opendir("/proc"); next_usage(processes, &usage);) {
    machine.capacity = max_size(machine.capacity, usage.capacity);
    machine.installed_devices = max_size(machine.installed_devices, usage.installed_devices);
    if (!own.pid && is_self_or_descendant(usage.pid)) {
      own = usage;
    }
  }
  return own.pid ? own : machine;
}

int count_devices(void) {
  if (getenv("GPUSIM_DEVICES")) {
    return installed_device_count();
  }
  return min_size(max_size(find_machine().installed_devices, 1), MAX_DEVICES);
}

static size_t capacity(void) {
  size_t found = getenv("GPUSIM_DEVICES") ? 0 : find_machine().capacity;
  return setting("GPUSIM_MEMORY_BYTES", found ? found : DEFAULT_CAPACITY);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  int index = index_of(device);
  if (index < 0 || !memory) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  size_t total = capacity(), used = 0;
  Usage usage;
  for (DIR *processes = opendir("/proc"); next_usage(processes, &usage);) {
    used += usage.devices[index].used_bytes;
  }
  /* Each process has the whole capacity, so together they can take more. */
  used = min_size(used, total);
  *memory = (nvmlMemory_t){total, total - used, used};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  if (memory && memory->version != (sizeof *memory | 2 << 24)) {
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  }
  nvmlMemory_t plain;
  if (!memory || nvmlDeviceGetMemoryInfo(device, &plain) != NVML_SUCCESS) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  *memory = (nvmlMemory_v2_t){memory->version, plain.total, 0, plain.free, plain.used};
  return NVML_SUCCESS;
}

/* The first form of the struct is the start of the second. MPS's clients have a list of their own.
 */
static nvmlReturn_t list_processes(nvmlDevice_t device, bool of_mps, unsigned int *count,
                                   void *list, size_t item_size) {
  int index = index_of(device);
  if (index < 0 || !count || (*count > 0 && !list)) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  /* The answer for a whole card under MIG takes a privilege that a container lacks. */
  if (platform() == PLATFORM_MIG && !is_instance(device)) {
    return NVML_ERROR_NO_PERMISSION;
  }
  unsigned int room = *count, instance = is_instance(device) ? 0 : NO_MIG_INSTANCE;
  *count = 0;
  if (of_mps != (platform() == PLATFORM_MPS)) {
    return NVML_SUCCESS;
  }
  Usage usage;
  for (DIR *processes = opendir("/proc"); next_usage(processes, &usage);) {
    nvmlProcessInfo_v2_t item = {usage.pid, usage.devices[index].used_bytes, instance, instance};
    if (usage.devices[index].contexts == 0 && item.usedGpuMemory == 0) {
      continue;
    }
    if (platform() == PLATFORM_WSL) {
      item.usedGpuMemory = VALUE_NOT_AVAILABLE;
    }
    if (*count < room) {
      memcpy((char *)list + *count * item_size, &item, item_size);
    }
    ++*count;
  }
  return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned int *count,
                                                  nvmlProcessInfo_v1_t *list) {
  return list_processes(device, false, count, list, sizeof *list);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned int *count,
                                                     nvmlProcessInfo_v2_t *list) {
  return list_processes(device, false, count, list, sizeof *list);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
                                                     nvmlProcessInfo_v2_t *list) {
  return list_processes(device, false, count, list, sizeof *list);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
                                                        nvmlProcessInfo_v2_t *list) {
  return list_processes(device, true, count, list, sizeof *list);
}
