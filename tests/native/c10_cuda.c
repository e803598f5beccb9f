/* Stands for libc10_cuda.so, so that any CPython can drive the hook without PyTorch. */
#include <pthread.h>

#include "c10.h"

#define CUDA_0 1

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t live;
static char *next = (char *)4096;

/* A negative size frees. With `silent`, the total changes and nothing is reported. */
void *change(void *address, int64_t size, int silent) {
  pthread_mutex_lock(&lock);
  if (size > 0) {
    address = next;
    next += size;
  }
  live += size;
  if (!silent) report(address, size, live, 1L << 40, CUDA_0);
  pthread_mutex_unlock(&lock);
  return address;
}

void churn(long count) {
  while (count--) change(change(NULL, 512, 0), -512, 0);
}

/* For a forked child, in which the lock may be held for good. */
void report_unlocked(int size) { report(next, size, live + size, 1L << 40, CUDA_0); }
