/* cuBLASLt. Nothing is computed, so descriptors hold nothing. */
#include <cublasLt.h>

#include "common/common.h"

static cublasLtMatmulDescOpaque_t any_operation;
static cublasLtMatrixLayoutOpaque_t any_layout;
static cublasLtMatmulPreferenceOpaque_t any_preference;

size_t cublasLtGetVersion(void) {
  return CUBLAS_VER_MAJOR * 10000 + CUBLAS_VER_MINOR * 100 + CUBLAS_VER_PATCH;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
  *operation = &any_operation;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns,
                                          int64_t leading_dimension) {
  *layout = &any_layout;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  *preference = &any_preference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *returned) {
  results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
  *returned = 1;
  return CUBLAS_STATUS_SUCCESS;
}

REVIEWED(cublasLtMatmul, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatmulDescDestroy, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatmulDescSetAttribute, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatmulPreferenceDestroy, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatmulPreferenceSetAttribute, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatrixLayoutDestroy, CUBLAS_STATUS_SUCCESS)
REVIEWED(cublasLtMatrixLayoutSetAttribute, CUBLAS_STATUS_SUCCESS)
