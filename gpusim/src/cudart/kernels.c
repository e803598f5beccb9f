/* The few kernels that must do something, because the host acts on what they write. They are
 * recognised by their mangled names; GPUSIM_LOG_KERNELS=1 prints those. */
#include "runtime.h"

#include <string.h>

/* Larger tensors are data and not flags. Filling them would only make their pages resident. */
#define MAX_FILL_BYTES (64 * KiB)

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The size of the type that a mangled name starts with, or 0 for any other type. */
static size_t size_of_mangled_type(const char *type) {
  static const struct {
    const char *prefix;
    size_t size;
  } types[] = {
      {"b", sizeof(bool)},    {"a", sizeof(int8_t)},   {"h", sizeof(uint8_t)},
      {"s", sizeof(int16_t)}, {"i", sizeof(int32_t)},  {"j", sizeof(uint32_t)},
      {"l", sizeof(int64_t)}, {"m", sizeof(uint64_t)}, {"f", sizeof(float)},
      {"d", sizeof(double)},  {"N3c104Half", 2},       {"N3c108BFloat16", 2},
  };
  for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
    if (starts_with(type, types[i].prefix)) {
      return types[i].size;
    }
  }
  return 0;
}

/* PyTorch's contiguous fill(int count, T value, T *output). Without it GradScaler reads a stale
 * found_inf, and silently skips every step. */
static void fill(size_t element_size, void **arguments) {
  size_t size = *(int *)arguments[0] * element_size;
  char *output = *(char **)arguments[2];
  if (size <= MAX_FILL_BYTES) {
    for (size_t offset = 0; offset < size; offset += element_size) {
      memcpy(output + offset, arguments[1], element_size);
    }
  }
}

static bool is_allocated(const void *address) {
  return cuMemGetAddressRange_v2(NULL, NULL, (CUdeviceptr)address) == CUDA_SUCCESS;
}

/* The start of ReduceOp<long, ...> in PyTorch's ATen/native/cuda/Reduce.cuh. */
typedef struct {
  char operations;
  int64_t identity;
  int element_size;
  int input_count;
  int output_count;
  int launch_shape[13];
  uint32_t input_offset_calculator[101];
  uint32_t output_offset_calculator[126];
  const int64_t *input;
  int64_t *output;
} IntegerReduction;

/* The sum of one integer, by which broadcast_object_list sizes its buffer. Lightning needs that
 * under NCCL. The checks also keep a PyTorch with another layout from being written to. */
static void sum_single_integer(const IntegerReduction *sum) {
  if (sum->element_size == sizeof(int64_t) && sum->input_count == 1 && sum->output_count == 1 &&
      is_allocated(sum->input) && is_allocated(sum->output)) {
    *sum->output = *sum->input;
  }
}

/* A single integer plus a scalar, by which broadcast_object_list slices its buffer. The arguments
 * are the count, the functor and the array {output, input}. */
static void add_to_single_integer(void **arguments) {
  const struct {
    int64_t scalar;
    int64_t factor;
  } *functor = arguments[1];
  int64_t **tensors = arguments[2];
  if (*(int *)arguments[0] == 1) {
    *tensors[0] = *tensors[1] + functor->factor * functor->scalar;
  }
}

/* A stale count would size later allocations. cub's outputs may be any iterator, so only one that
 * proves to be a device pointer is written through. */
static void zero_count(void *argument, size_t size) {
  void *output = *(void **)argument;
  if (is_allocated(output)) {
    memset(output, 0, size);
  }
}

void emulate_kernel(const char *name, void **arguments, cudaStream_t stream) {
  static const char fill_functor[] = "11FillFunctorI";
  const char *functor = strstr(name, fill_functor);
  bool is_contiguous =
      strstr(name, "vectorized_elementwise_kernel") || strstr(name, "unrolled_elementwise_kernel");
  if (is_contiguous && functor) {
    fill(size_of_mangled_type(functor + strlen(fill_functor)), arguments);
  } else if (is_contiguous && strstr(name, "21CUDAFunctorOnSelf_addIlE") &&
             !strstr(name, "WithCast")) {
    add_to_single_integer(arguments);
  } else if (strstr(name, "13reduce_kernelI") && strstr(name, "11sum_functorIlllE")) {
    sum_single_integer(arguments[0]);
  } else if (strstr(name, "DeviceReduceSingleTileKernel")) {
    /* The count of nonzero(), and so of masked_select() and of indexing by a mask. */
    zero_count(arguments[1], sizeof(int32_t));
  } else if (strstr(name, "DeviceCompactInitKernel")) {
    /* The count of unique(). "Pl" is the mangled `long *` that ends the template's arguments. */
    zero_count(arguments[2], strstr(name, "PlEEv") ? sizeof(int64_t) : sizeof(int32_t));
  } else if (strstr(name, "11spin_kernelEl")) {
    /* torch.cuda._sleep(cycles). */
    gpusim_keep_busy(stream, *(int64_t *)arguments[0]);
  }
}
