/* Stands for libc10.so: the function that gpuleak hooks. It counts its calls. */
#include "c10.h"

long reports_received;

void report(void *address, int64_t size, size_t live, size_t reserved, uint16_t device) {
  __atomic_add_fetch(&reports_received, 1, __ATOMIC_RELAXED);
}
