/* Making, asking about and ending communicators. */
#include "communicator.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define TIMEOUT_SECONDS 60
#define POLL_MICROSECONDS 50

ncclResult_t wait_for_all_ranks(ncclComm_t comm) {
  comm->shared->arrivals++;
  comm->expected_arrivals += comm->rank_count;
  time_t deadline = time(NULL) + TIMEOUT_SECONDS;
  while (comm->shared->arrivals < comm->expected_arrivals) {
    if (time(NULL) > deadline) {
      fprintf(stderr, "gpusim: NCCL rank %d waited %d s for a peer\n", comm->rank, TIMEOUT_SECONDS);
      return ncclRemoteError;
    }
    usleep(POLL_MICROSECONDS);
  }
  return ncclSuccess;
}

/* The id is the path of the shared file. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  *id = (ncclUniqueId){"/tmp/gpusim-nccl-XXXXXX"};
  int file = mkstemp(id->internal);
  if (file < 0) {
    return ncclSystemError;
  }
  int failed = ftruncate(file, sizeof(SharedFile));
  close(file);
  return failed ? ncclSystemError : ncclSuccess;
}

static ncclComm_t new_communicator(SharedFile *shared, int rank_count, int rank) {
  ncclComm_t comm = allocate_zeroed(sizeof *comm);
  *comm = (struct ncclComm){.shared = shared, .rank_count = rank_count, .rank = rank};
  return comm;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int rank_count, ncclUniqueId id, int rank) {
  if (rank < 0 || rank >= rank_count || rank_count > MAX_RANKS) {
    return ncclInvalidArgument;
  }
  int file = open(id.internal, O_RDWR | O_CLOEXEC);
  if (file < 0) {
    return ncclSystemError;
  }
  SharedFile *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (shared == MAP_FAILED) {
    return ncclSystemError;
  }
  *comm = new_communicator(shared, rank_count, rank);
  ncclResult_t result = wait_for_all_ranks(*comm);
  if (rank == 0) {
    unlink(id.internal);
  }
  return result;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int rank_count, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return ncclCommInitRank(comm, rank_count, id, rank);
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int rank_count, const int *devices) {
  for (int rank = 0; rank < rank_count; rank++) {
    comms[rank] = new_communicator(NULL, rank_count, rank);
  }
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm && comm->shared) {
    munmap(comm->shared, sizeof *comm->shared);
  }
  free(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int *rank_count) {
  *rank_count = comm->rank_count;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  *error = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommRegister(const ncclComm_t comm, void *buffer, size_t size, void **handle) {
  *handle = buffer;
  return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  switch (result) {
  case ncclSuccess:
    return "no error";
  case ncclSystemError:
    return "gpusim cannot use its shared file in /tmp";
  case ncclRemoteError:
    return "a peer is gone";
  default:
    return "not supported by gpusim";
  }
}

const char *ncclGetLastError(ncclComm_t comm) {
  return "";
}
