/* The stand-in libnccl.so.2 joins the ranks of one machine through a shared file. Unlike the real
 * one it blocks: a collective returns when every rank has made it. */
#pragma once

#include <nccl.h>

#include "common/common.h"

#define MAX_RANKS MAX_DEVICES
#define SLOT_SIZE MiB

typedef struct {
  char slots[MAX_RANKS][SLOT_SIZE]; /* each rank writes its own */
  _Atomic long arrivals;            /* at all barriers so far */
} SharedFile;

struct ncclComm {
  SharedFile *shared; /* NULL when all ranks are in this process, where waiting would deadlock */
  int rank_count;
  int rank;
  long expected_arrivals;
};

#define RETURN_IF_ERROR(call)                                                                      \
  do {                                                                                             \
    ncclResult_t status = (call);                                                                  \
    if (status != ncclSuccess) {                                                                   \
      return status;                                                                               \
    }                                                                                              \
  } while (0)

__attribute__((visibility("hidden"))) ncclResult_t wait_for_all_ranks(ncclComm_t comm);
