/* cuda.h with every form of a function under its own name: plain, _v2 and _ptsz. Include it before
 * any other header of NVIDIA's. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL

/* cupti.h defines these structs again, so cuda.h's get other names. */
#define CUDA_MEMCPY2D_v1 UNUSED_CUDA_MEMCPY2D_v1
#define CUDA_MEMCPY2D_v1_st UNUSED_CUDA_MEMCPY2D_v1_st
#define CUDA_MEMCPY3D_v1 UNUSED_CUDA_MEMCPY3D_v1
#define CUDA_MEMCPY3D_v1_st UNUSED_CUDA_MEMCPY3D_v1_st
#define CUDA_ARRAY_DESCRIPTOR_v1 UNUSED_CUDA_ARRAY_DESCRIPTOR_v1
#define CUDA_ARRAY_DESCRIPTOR_v1_st UNUSED_CUDA_ARRAY_DESCRIPTOR_v1_st
#define CUDA_ARRAY3D_DESCRIPTOR_v1 UNUSED_CUDA_ARRAY3D_DESCRIPTOR_v1
#define CUDA_ARRAY3D_DESCRIPTOR_v1_st UNUSED_CUDA_ARRAY3D_DESCRIPTOR_v1_st
#include <cuda.h>
#undef CUDA_MEMCPY2D_v1
#undef CUDA_MEMCPY2D_v1_st
#undef CUDA_MEMCPY3D_v1
#undef CUDA_MEMCPY3D_v1_st
#undef CUDA_ARRAY_DESCRIPTOR_v1
#undef CUDA_ARRAY_DESCRIPTOR_v1_st
#undef CUDA_ARRAY3D_DESCRIPTOR_v1
#undef CUDA_ARRAY3D_DESCRIPTOR_v1_st
