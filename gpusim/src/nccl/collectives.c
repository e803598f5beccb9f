/* Collectives. They move real bytes, since ranks agree on sizes, flags and pickles through them. */
#include "communicator.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Larger reductions are gradients, which nobody looks at. */
#define MAX_REDUCED_ELEMENTS 65536

static size_t element_size(ncclDataType_t type) {
  switch (type) {
  case ncclInt64:
  case ncclUint64:
  case ncclFloat64:
    return 8;
  case ncclInt32:
  case ncclUint32:
  case ncclFloat32:
    return 4;
  case ncclFloat16:
  case ncclBfloat16:
    return 2;
  default:
    return 1;
  }
}

/* Copies `size` bytes from the `source` of rank `sender` to every `destination` that is not NULL.
 */
static ncclResult_t send_from(ncclComm_t comm, int sender, const char *source, char *destination,
                              size_t size) {
  for (size_t offset = 0; comm->shared && offset < size; offset += SLOT_SIZE) {
    char *slot = comm->shared->slots[sender];
    size_t length = min_size(size - offset, SLOT_SIZE);
    if (comm->rank == sender) {
      copy_sparsely(slot, source + offset, length);
    }
    RETURN_IF_ERROR(wait_for_all_ranks(comm));
    if (destination) {
      copy_sparsely(destination + offset, slot, length);
    }
    RETURN_IF_ERROR(wait_for_all_ranks(comm));
  }
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void *source, void *destination, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return send_from(comm, root, source, destination, count * element_size(type));
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *source, void *destination, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  size_t size = count * element_size(type);
  for (int sender = 0; sender < comm->rank_count; sender++) {
    RETURN_IF_ERROR(send_from(comm, sender, source, (char *)destination + sender * size, size));
  }
  return ncclSuccess;
}

ncclResult_t ncclAlltoAll(const void *source, void *destination, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  size_t size = count * element_size(type);
  for (int sender = 0; sender < comm->rank_count; sender++) {
    for (int receiver = 0; receiver < comm->rank_count; receiver++) {
      char *part = receiver == comm->rank ? (char *)destination + sender * size : NULL;
      RETURN_IF_ERROR(send_from(comm, sender, (const char *)source + receiver * size, part, size));
    }
  }
  return ncclSuccess;
}

/* A long double holds every value of the reducible types exactly. */
typedef long double Number;

static bool is_reducible(ncclDataType_t type) {
  return type == ncclUint8 || type == ncclInt32 || type == ncclInt64 || type == ncclFloat32 ||
         type == ncclFloat64;
}

static Number load(const void *array, size_t index, ncclDataType_t type) {
  switch (type) {
  case ncclUint8:
    return ((const uint8_t *)array)[index];
  case ncclInt32:
    return ((const int32_t *)array)[index];
  case ncclInt64:
    return ((const int64_t *)array)[index];
  case ncclFloat32:
    return ((const float *)array)[index];
  default:
    return ((const double *)array)[index];
  }
}

static void store(void *array, size_t index, ncclDataType_t type, Number value) {
  switch (type) {
  case ncclUint8:
    ((uint8_t *)array)[index] = (int64_t)value;
    break;
  case ncclInt32:
    ((int32_t *)array)[index] = (int64_t)value;
    break;
  case ncclInt64:
    ((int64_t *)array)[index] = value;
    break;
  case ncclFloat32:
    ((float *)array)[index] = value;
    break;
  default:
    ((double *)array)[index] = value;
  }
}

static Number combine(Number a, Number b, ncclRedOp_t operation) {
  switch (operation) {
  case ncclMax:
    return a > b ? a : b;
  case ncclMin:
    return a < b ? a : b;
  case ncclProd:
    return a * b;
  default:
    return a + b;
  }
}

/* Reduces `count` elements over all ranks into every `destination` that is not NULL. */
static ncclResult_t reduce(ncclComm_t comm, const void *source, void *destination, size_t count,
                           ncclDataType_t type, ncclRedOp_t operation) {
  if (!comm->shared) {
    return ncclSuccess;
  }
  if (count > MAX_REDUCED_ELEMENTS || !is_reducible(type)) {
    return wait_for_all_ranks(comm);
  }
  memcpy(comm->shared->slots[comm->rank], source, count * element_size(type));
  RETURN_IF_ERROR(wait_for_all_ranks(comm));
  for (size_t i = 0; destination && i < count; i++) {
    Number value = load(comm->shared->slots[0], i, type);
    for (int rank = 1; rank < comm->rank_count; rank++) {
      value = combine(value, load(comm->shared->slots[rank], i, type), operation);
    }
    store(destination, i, type, operation == ncclAvg ? value / comm->rank_count : value);
  }
  return wait_for_all_ranks(comm);
}

ncclResult_t ncclAllReduce(const void *source, void *destination, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm, source, destination, count, type, operation);
}

ncclResult_t ncclReduce(const void *source, void *destination, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm, source, comm->rank == root ? destination : NULL, count, type, operation);
}

ncclResult_t ncclReduceScatter(const void *source, void *destination, size_t count,
                               ncclDataType_t type, ncclRedOp_t operation, ncclComm_t comm,
                               cudaStream_t stream) {
  for (int root = 0; root < comm->rank_count; root++) {
    const char *part = (const char *)source + root * count * element_size(type);
    RETURN_IF_ERROR(ncclReduce(part, destination, count, type, operation, root, comm, stream));
  }
  return ncclSuccess;
}
