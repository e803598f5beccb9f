/* Usage: random_calls SEED THREADS STEPS. Each thread takes STEPS random steps, of one or a few
 * driver calls each. Then the driver's books are printed as one line of JSON. */
#include "random_calls.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ITEMS 256
#define MAX_THREADS 64

static pthread_mutex_t items_lock = PTHREAD_MUTEX_INITIALIZER;
static Item items[MAX_ITEMS];
static size_t item_count;

/* No thread may use a context while it ends, so a reset takes this for writing. */
static pthread_rwlock_t primaries_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static CUcontext primaries[MAX_DEVICES];
static int device_count;

static uint64_t seed, steps;
static bool finishing;
static _Thread_local uint64_t state;
static _Thread_local bool in_own_context;

/* SplitMix64. */
uint64_t below(uint64_t limit) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) % limit;
}

bool succeeded(CUresult result, const char *call) {
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY) {
    fprintf(stderr, "random_calls: error %d from %s\n", result, call);
    exit(1);
  }
  return result == CUDA_SUCCESS;
}

void keep(Kind kind, uint64_t value, size_t size) {
  bool goes_with_context = kind != ORDERED && kind != HANDLE && kind != MAPPING && kind != POOL;
  if (finishing || (goes_with_context && in_own_context)) {
    return;
  }
  Item item = {kind, value, size, NULL};
  if (goes_with_context) {
    TRY(cuCtxGetCurrent(&item.context));
  }
  pthread_mutex_lock(&items_lock);
  bool fits = item_count < MAX_ITEMS;
  if (fits) {
    items[item_count++] = item;
  }
  pthread_mutex_unlock(&items_lock);
  if (!fits) {
    free_item(item);
  }
}

static void free_any(void) {
  pthread_mutex_lock(&items_lock);
  if (item_count == 0) {
    pthread_mutex_unlock(&items_lock);
    return;
  }
  Item *place = &items[below(item_count)], item = *place;
  *place = items[--item_count];
  pthread_mutex_unlock(&items_lock);
  if (item.context && item.kind != DEVICE) {
    TRY(cuCtxSetCurrent(item.context));
  }
  free_item(item);
}

static void give_reserves_back(CUdevice device) {
  CUmemoryPool pool;
  switch (below(4)) {
  case 0:
    pthread_rwlock_wrlock(&capture_lock);
    TRY(cuCtxSynchronize());
    pthread_rwlock_unlock(&capture_lock);
    break;
  case 1:
    EITHER(cuStreamSynchronize, cuStreamSynchronize_ptsz, NULL);
    break;
  case 2:
    TRY(cuDeviceGraphMemTrim(device));
    break;
  default:
    TRY(cuDeviceGetDefaultMemPool(&pool, device));
    TRY(cuMemPoolTrimTo(pool, below(64 * MiB)));
  }
}

static void destroy_a_full_context(CUdevice device) {
  CUcontext context;
  if (!TRY(below(2) ? cuCtxCreate_v2(&context, 0, device)
                    : cuCtxCreate_v4(&context, NULL, 0, device))) {
    return;
  }
  in_own_context = true;
  for (int i = 0; i < 6; i++) {
    actions[below(action_count)](device);
  }
  in_own_context = false;
  EITHER(cuCtxDestroy, cuCtxDestroy_v2, context);
}

static void restart_primary(CUdevice device) {
  pthread_rwlock_wrlock(&primaries_lock);
  if (below(2)) {
    EITHER(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, device);
  }
  EITHER(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, device);
  for (size_t i = item_count; i-- > 0;) {
    if (items[i].context == primaries[device]) {
      items[i] = items[--item_count];
    }
  }
  TRY(cuDevicePrimaryCtxRetain(&primaries[device], device));
  pthread_rwlock_unlock(&primaries_lock);
}

static void step(CUdevice device) {
  uint64_t choice = below(100);
  TRY(cuCtxSetCurrent(primaries[device]));
  if (choice < 40) {
    actions[below(action_count)](device);
  } else if (choice < 90) {
    free_any();
  } else if (choice < 94) {
    give_reserves_back(device);
  } else if (choice < 97) {
    allocate_too_much(device);
  } else if (choice < 98) {
    /* This release is not the last, so it frees nothing. */
    TRY(cuDevicePrimaryCtxRetain(&(CUcontext){NULL}, device));
    EITHER(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2, device);
  } else {
    destroy_a_full_context(device);
  }
}

static void *run_thread(void *index) {
  state = seed * (MAX_THREADS + 1) + (uintptr_t)index;
  for (uint64_t i = 0; i < steps; i++) {
    CUdevice device = below(device_count);
    if (below(500) == 0) {
      restart_primary(device);
    }
    pthread_rwlock_rdlock(&primaries_lock);
    step(device);
    pthread_rwlock_unlock(&primaries_lock);
  }
  return NULL;
}

static void leave_some_of_everything(void) {
  finishing = true;
  state = seed * (MAX_THREADS + 1) + MAX_THREADS;
  for (CUdevice device = 0; device < device_count; device++) {
    TRY(cuCtxSetCurrent(primaries[device]));
    for (size_t i = 0; i < action_count; i++) {
      actions[i](device);
    }
  }
}

static void print_books(void) {
  Books books;
  gpusim_read_books(&books);
  printf("{\"devices\":[");
  for (CUdevice device = 0; device < device_count; device++) {
    const DeviceBooks *its = &books.devices[device];
    printf("%s{\"device\":%d,\"plain\":%" PRIu64 ",\"managed\":%" PRIu64 ",\"array\":%" PRIu64
           ",\"virtual\":%" PRIu64 ",\"stream_ordered\":%" PRIu64 ",\"pool_reserved\":%" PRIu64
           ",\"graph_reserved\":%" PRIu64 "}",
           device ? "," : "", device, its->plain, its->managed, its->array, its->virtual_memory,
           its->stream_ordered, its->pool_reserved, its->graph_reserved);
  }
  printf("],\"pinned\":%" PRIu64 "}\n", books.pinned);
}

static bool parse(const char *text, uint64_t *number) {
  char *end;
  *number = strtoull(text, &end, 10);
  return *text >= '0' && *text <= '9' && !*end;
}

int main(int argc, char **argv) {
  uint64_t thread_count;
  if (argc != 4 || !parse(argv[1], &seed) || !parse(argv[2], &thread_count) ||
      !parse(argv[3], &steps) || thread_count > MAX_THREADS) {
    fprintf(stderr, "usage: random_calls SEED THREADS STEPS, with at most %d threads\n",
            MAX_THREADS);
    return 2;
  }
  TRY(cuInit(0));
  TRY(cuDeviceGetCount(&device_count));
  for (CUdevice device = 0; device < device_count; device++) {
    TRY(cuDevicePrimaryCtxRetain(&primaries[device], device));
  }
  pthread_t threads[MAX_THREADS];
  for (uintptr_t i = 0; i < thread_count; i++) {
    pthread_create(&threads[i], NULL, run_thread, (void *)i);
  }
  for (size_t i = 0; i < thread_count; i++) {
    pthread_join(threads[i], NULL);
  }
  leave_some_of_everything();
  print_books();
  return 0;
}
