/* How much of each device this process takes. */
#include "driver.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/usage.h"

static Usage unpublished;
static Usage *usage = &unpublished;

/* If this fails, the process runs all the same, and NVML does not list it. */
void publish_usage(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof *usage) {
    return;
  }
  int descriptor = memfd_create(USAGE_FILE_NAME, MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, sizeof *usage) != 0) {
    return;
  }
  Usage *shared = mmap(NULL, sizeof *usage, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (shared != MAP_FAILED) {
    *shared = (Usage){.pid = getpid(),
                      .capacity = device_capacity(),
                      .installed_devices = installed_device_count()};
    usage = shared;
  }
}

size_t device_free_bytes(CUdevice device) {
  return device_capacity() - usage->devices[installed_index(device)].used_bytes;
}

bool charge_device(CUdevice device, size_t size) {
  if (size > device_free_bytes(device)) {
    return false;
  }
  usage->devices[installed_index(device)].used_bytes += size;
  return true;
}

void refund_device(CUdevice device, size_t size) {
  usage->devices[installed_index(device)].used_bytes -= size;
}

void count_context(CUdevice device, int change) {
  usage->devices[installed_index(device)].contexts += change;
}

bool grow_reserve(CUdevice device, size_t *reserved, size_t needed) {
  size_t wanted = max_size(*reserved, round_up(needed, RESERVE_STEP));
  if (!charge_device(device, wanted - *reserved)) {
    return false;
  }
  *reserved = wanted;
  return true;
}

void shrink_reserve(CUdevice device, size_t *reserved, size_t needed) {
  size_t wanted = needed < *reserved ? round_up(needed, RESERVE_STEP) : *reserved;
  refund_device(device, *reserved - wanted);
  *reserved = wanted;
}
