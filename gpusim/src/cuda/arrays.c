/* Arrays and mipmapped arrays. A handle is the address of the memory, which nothing reads. */
#include "driver.h"

/* Far above any card's limit, and low enough that no size overflows. */
#define MAX_ELEMENTS ((size_t)1 << 56)

/* Zero for the packed and compressed formats, which are not simulated. */
static size_t channel_size(CUarray_format format) {
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT8:
  case CU_AD_FORMAT_SIGNED_INT8:
    return 1;
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF:
    return 2;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT:
    return 4;
  default:
    return 0;
  }
}

static size_t count_elements(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels) {
  /* The depth of these counts layers or faces, which every level has. */
  bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
  size_t longest = max_size(shape->Width, max_size(shape->Height, shape->Depth)), total = 0;
  for (unsigned int level = 0; level < max_size(levels, 1) && longest >> level; level++) {
    total += max_size(shape->Width >> level, 1) * max_size(shape->Height >> level, 1) *
             max_size(layered ? shape->Depth : shape->Depth >> level, 1);
  }
  return total;
}

static CUresult create(void *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels,
                       RegionKind kind) {
  REQUIRE(handle && shape && shape->Width > 0, CUDA_ERROR_INVALID_VALUE);
  unsigned int channels = shape->NumChannels;
  REQUIRE(channels == 1 || channels == 2 || channels == 4, CUDA_ERROR_INVALID_VALUE);
  REQUIRE((double)shape->Width * max_size(shape->Height, 1) * max_size(shape->Depth, 1) <
              MAX_ELEMENTS,
          CUDA_ERROR_INVALID_VALUE);
  REQUIRE(channel_size(shape->Format), CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(!(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)),
          CUDA_ERROR_NOT_SUPPORTED);
  size_t size = count_elements(shape, levels) * channels * channel_size(shape->Format);
  CUdeviceptr start;
  RETURN_IF_ERROR(allocate_in_context(&start, size, kind));
  *(void **)handle = (void *)start;
  return CUDA_SUCCESS;
}

static CUresult create_flat(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
  REQUIRE(flat, CUDA_ERROR_INVALID_VALUE);
  CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                   flat->Format, flat->NumChannels, 0};
  return create(array, &shape, 1, REGION_ARRAY);
}

static CUresult destroy(void *handle, RegionKind kind) {
  return arena_free((CUdeviceptr)handle, kind) ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
  return WITH_CALLBACKS(cuArrayCreate_v2, create_flat(array, shape), array, shape);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  return WITH_CALLBACKS(cuArray3DCreate_v2, create(array, shape, 1, REGION_ARRAY), array, shape);
}

CUresult cuArrayDestroy(CUarray array) {
  return WITH_CALLBACKS(cuArrayDestroy, UNSAFE_IN_CAPTURE(destroy(array, REGION_ARRAY)), array);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned int levels) {
  return WITH_CALLBACKS(cuMipmappedArrayCreate, create(array, shape, levels, REGION_MIPMAPPED),
                        array, shape, levels);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  return WITH_CALLBACKS(cuMipmappedArrayDestroy,
                        UNSAFE_IN_CAPTURE(destroy(array, REGION_MIPMAPPED)), array);
}
