/* Pinned host memory: allocated by the driver, or the program's own and registered. */
#include "driver.h"

#include <stdlib.h>

typedef struct Registration {
  CUdeviceptr start;
  size_t size;
  CUcontext context;
  struct Registration *next;
} Registration;

static Registration *registrations;

/* The link to a registration that overlaps the range, or the null link at the end. */
static Registration **find_overlap(CUdeviceptr start, size_t size) {
  Registration **link = &registrations;
  while (*link && ((*link)->start >= start + size || start >= (*link)->start + (*link)->size)) {
    link = &(*link)->next;
  }
  return link;
}

static void remove_registration(Registration **link) {
  Registration *registration = *link;
  *link = registration->next;
  free(registration);
}

bool is_registered(CUdeviceptr address) {
  return *find_overlap(address, 1) != NULL;
}

void unregister_all(CUcontext context) {
  for (Registration **link = &registrations; *link;) {
    if ((*link)->context == context) {
      remove_registration(link);
    } else {
      link = &(*link)->next;
    }
  }
}

size_t registered_bytes(void) {
  size_t total = 0;
  for (Registration *each = registrations; each; each = each->next) {
    total += each->size;
  }
  return total;
}

static CUresult register_host(void *address, size_t size) {
  RETURN_IF_ERROR(check_context());
  CUdeviceptr start = (CUdeviceptr)address;
  REQUIRE(address && size > 0 && !arena_find(start), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(size <= HOST_CAPACITY, CUDA_ERROR_OUT_OF_MEMORY);
  Registration **link = find_overlap(start, size);
  REQUIRE(!*link, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  *link = allocate_zeroed(sizeof **link);
  **link = (Registration){start, size, current_context(), NULL};
  return CUDA_SUCCESS;
}

static CUresult unregister_host(void *address) {
  Registration **link = find_overlap((CUdeviceptr)address, 1);
  REQUIRE(*link, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  REQUIRE((*link)->start == (CUdeviceptr)address, CUDA_ERROR_INVALID_VALUE);
  remove_registration(link);
  return CUDA_SUCCESS;
}

static CUresult allocate_host(void **address, size_t size) {
  REQUIRE(address, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(size <= HOST_CAPACITY, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr start;
  RETURN_IF_ERROR(allocate_in_context(&start, size, REGION_HOST));
  *address = (void *)start;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags) {
  return WITH_CALLBACKS(cuMemHostAlloc, allocate_host(address, size), address, size, flags);
}

CUresult cuMemAllocHost(void **address, unsigned int size) {
  return WITH_CALLBACKS(cuMemAllocHost, allocate_host(address, size), address, size);
}

CUresult cuMemAllocHost_v2(void **address, size_t size) {
  return WITH_CALLBACKS(cuMemAllocHost_v2, allocate_host(address, size), address, size);
}

CUresult cuMemFreeHost(void *address) {
  return WITH_CALLBACKS(cuMemFreeHost,
                        UNSAFE_IN_CAPTURE(arena_free((CUdeviceptr)address, REGION_HOST)), address);
}

CUresult cuMemHostRegister(void *address, size_t size, unsigned int flags) {
  return WITH_CALLBACKS(cuMemHostRegister, UNSAFE_IN_CAPTURE(register_host(address, size)), address,
                        size, flags);
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned int flags) {
  return WITH_CALLBACKS(cuMemHostRegister_v2, UNSAFE_IN_CAPTURE(register_host(address, size)),
                        address, size, flags);
}

CUresult cuMemHostUnregister(void *address) {
  return WITH_CALLBACKS(cuMemHostUnregister, UNSAFE_IN_CAPTURE(unregister_host(address)), address);
}
