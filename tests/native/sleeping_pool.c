// A pluggable allocator like that of vLLM's sleep mode: its segments keep their addresses and give up their memory.
#include <cuda.h>
#include <stdlib.h>

typedef struct {
  CUdeviceptr address;
  size_t size;
  CUmemGenericAllocationHandle handle;
} Segment;

static Segment segments[64];
static int count;

static void map(Segment *segment) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  if (cuMemCreate(&segment->handle, segment->size, &properties, 0) ||
      cuMemMap(segment->address, segment->size, 0, segment->handle, 0))
    abort();
}

void *pool_allocate(size_t size, int device, void *stream) {
  Segment *segment = &segments[count++];
  segment->size = size;
  if (cuMemAddressReserve(&segment->address, size, 0, 0, 0)) abort();
  map(segment);
  return (void *)segment->address;
}

// The job ends with its pool in use.
void pool_free(void *address, size_t size, int device, void *stream) {}

void pool_sleep(void) {
  for (int index = 0; index < count; index++)
    if (cuMemUnmap(segments[index].address, segments[index].size) || cuMemRelease(segments[index].handle)) abort();
}

void pool_wake_up(void) {
  for (int index = 0; index < count; index++) map(&segments[index]);
}
