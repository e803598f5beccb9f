/* Usage: scenarios NAME. Each scenario makes CUDA calls and prints what it saw, for
 * tests/test_gpusim.py to judge. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/common.h"

void **__cudaRegisterFatBinary(void *fat_binary);

static size_t free_mib(void) {
  size_t free_bytes, total_bytes;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  return free_bytes / MiB;
}

static void initialization(void) {
  int count;
  CUdeviceptr address;
  __cudaRegisterFatBinary(NULL);
  printf("before count=%d alloc=%d\n", cuDeviceGetCount(&count), cuMemAlloc_v2(&address, 1));
  cudaGetDeviceCount(&count);
  cuInit(0);
  printf("after count=%d alloc=%d\n", cuDeviceGetCount(&count), cuMemAlloc_v2(&address, 1));
  fflush(stdout);
  if (fork() == 0) {
    _exit(cudaFree(NULL));
  }
  int status;
  wait(&status);
  printf("forked free=%d\n", WEXITSTATUS(status));
}

static void devices(void) {
  int count;
  cudaError_t result = cudaGetDeviceCount(&count);
  printf("count=%d result=%d\n", count, result);
  for (int device = 0; device < count; device++) {
    struct cudaDeviceProp properties;
    char name[64];
    size_t total;
    CUuuid uuid;
    cudaGetDeviceProperties(&properties, device);
    cuDeviceGetName(name, sizeof name, device);
    cuDeviceTotalMem_v2(&total, device);
    cuDeviceGetUuid_v2(&uuid, device);
    printf("%s|%s|%zu|%zu|%d\n", properties.name, name, properties.totalGlobalMem, total,
           uuid.bytes[15]);
  }
}

/* For two devices of 8 MiB. */
static void capacity(void) {
  void *first, *second;
  printf("fits=%d\n", cudaMalloc(&first, 5 * MiB));
  printf("free_mib=%zu\n", free_mib());
  printf("too_big=%d\n", cudaMalloc(&second, 3 * MiB));
  printf("absurd=%d\n", cudaMalloc(&second, SIZE_MAX));
  printf("last_error=%d\n", cudaGetLastError());
  printf("cleared=%d\n", cudaGetLastError());
  cudaSetDevice(1);
  printf("other_device=%d\n", cudaMalloc(&second, 8 * MiB));
  cudaFree(first);
  cudaSetDevice(0);
  printf("freed_mib=%zu\n", free_mib());
  printf("third_device=%d\n", cudaSetDevice(2));
}

/* For two devices of 8 MiB. */
static void allocations(void) {
  void *address, *unused;
  cudaSetDevice(1);
  cudaMalloc(&address, 1000);
  cudaMalloc(&unused, GiB);
  cudaFree(address);
  cuMemFree_v2((CUdeviceptr)address);
  printf("address=%p\n", address);
}

/* For a device of 8 MiB. */
static void virtual_memory(void) {
  CUmemAllocationProp properties = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  CUmemGenericAllocationHandle handle;
  CUdeviceptr start;
  cuInit(0);
  cuMemAddressReserve(&start, 64 * MiB, 0, 0, 0);
  cuMemCreate(&handle, 2 * MiB, &properties, 0);
  cuMemMap(start, 2 * MiB, 0, handle, 0);
  cuMemRelease(handle);
  printf("released_mib=%zu\n", free_mib());
  cuMemUnmap(start, 2 * MiB);
  printf("unmapped_mib=%zu\n", free_mib());
  cuMemAddressFree(start, 64 * MiB);
}

static void count_callback(void *counter, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                           const void *details) {
  ++*(_Atomic int *)counter;
}

static void *allocate_and_free(void *unused) {
  void *address;
  cudaMalloc(&address, MiB);
  cudaFree(address);
  return NULL;
}

static void subscribers(void) {
  _Atomic int first_count = 0, second_count = 0;
  CUpti_SubscriberHandle first, second;
  printf("first=%d\n", cuptiSubscribe(&first, count_callback, &first_count));
  printf("second=%d\n", cuptiSubscribe(&second, count_callback, &second_count));
  allocate_and_free(NULL);
  printf("none_enabled=%d\n", first_count);
  cuptiEnableCallback(1, first, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2);
  allocate_and_free(NULL);
  printf("free_enabled=%d\n", first_count);
  printf("unknown_id=%d\n", cuptiEnableCallback(1, first, CUPTI_CB_DOMAIN_DRIVER_API, 100000));
  printf("unsubscribe=%d\n", cuptiUnsubscribe(first));
  printf("second_again=%d\n", cuptiSubscribe(&second, count_callback, &second_count));
  printf("stale_handle=%d\n", cuptiUnsubscribe(first));

  cuptiEnableDomain(1, second, CUPTI_CB_DOMAIN_DRIVER_API);
  pthread_t threads[8];
  for (size_t i = 0; i < ARRAY_LENGTH(threads); i++) {
    pthread_create(&threads[i], NULL, allocate_and_free, NULL);
  }
  for (size_t i = 0; i < ARRAY_LENGTH(threads); i++) {
    pthread_join(threads[i], NULL);
  }
  printf("first_total=%d\nsecond_total=%d\n", first_count, second_count);
}

static void hold(void) {
  void *address;
  printf("result=%d\n", cudaMalloc(&address, 4 * MiB));
  fflush(stdout);
  getchar();
}

static void unreviewed(void) {
  cuMulticastCreate(NULL, NULL);
}

static void runaway(void) {
  void *address;
  cudaMalloc(&address, 64 * MiB);
  cudaMemset(address, 1, 64 * MiB);
  sleep(10);
}

int main(int argc, char **argv) {
  static const struct {
    const char *name;
    void (*run)(void);
  } scenarios[] = {
      {"allocations", allocations},
      {"capacity", capacity},
      {"devices", devices},
      {"hold", hold},
      {"initialization", initialization},
      {"runaway", runaway},
      {"subscribers", subscribers},
      {"unreviewed", unreviewed},
      {"virtual_memory", virtual_memory},
  };
  for (size_t i = 0; argc == 2 && i < ARRAY_LENGTH(scenarios); i++) {
    if (strcmp(argv[1], scenarios[i].name) == 0) {
      scenarios[i].run();
      return 0;
    }
  }
  fputs("usage: scenarios NAME\n", stderr);
  return 2;
}
