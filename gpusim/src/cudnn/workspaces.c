/* Choosing algorithms and sizing workspaces. There is one algorithm, and its needs are invented. */
#include "descriptors.h"

static cudnnStatus_t give_workspace_size(size_t *size) {
  *size = workspace_bytes();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y, int requested,
    int *returned, cudnnConvolutionFwdAlgoPerf_t *results) {
  results[0] = (cudnnConvolutionFwdAlgoPerf_t){
      .algo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
      .memory = workspace_bytes(),
      .determinism = CUDNN_DETERMINISTIC,
  };
  *returned = 1;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnFindConvolutionForwardAlgorithmEx(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, const void *x_data, cudnnFilterDescriptor_t w,
    const void *w_data, cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    void *y_data, int requested, int *returned, cudnnConvolutionFwdAlgoPerf_t *results,
    void *workspace, size_t workspace_size) {
  return cudnnGetConvolutionForwardAlgorithm_v7(handle, x, w, convolution, y, requested, returned,
                                                results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t *size) {
  return give_workspace_size(size);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx, int requested,
    int *returned, cudnnConvolutionBwdDataAlgoPerf_t *results) {
  results[0] = (cudnnConvolutionBwdDataAlgoPerf_t){
      .algo = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
      .memory = workspace_bytes(),
      .determinism = CUDNN_DETERMINISTIC,
  };
  *returned = 1;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnFindConvolutionBackwardDataAlgorithmEx(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, const void *w_data, cudnnTensorDescriptor_t dy,
    const void *dy_data, cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx,
    void *dx_data, int requested, int *returned, cudnnConvolutionBwdDataAlgoPerf_t *results,
    void *workspace, size_t workspace_size) {
  return cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, w, dy, convolution, dx, requested,
                                                     returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t *size) {
  return give_workspace_size(size);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw, int requested,
    int *returned, cudnnConvolutionBwdFilterAlgoPerf_t *results) {
  results[0] = (cudnnConvolutionBwdFilterAlgoPerf_t){
      .algo = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
      .memory = workspace_bytes(),
      .determinism = CUDNN_DETERMINISTIC,
  };
  *returned = 1;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnFindConvolutionBackwardFilterAlgorithmEx(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, const void *x_data, cudnnTensorDescriptor_t dy,
    const void *dy_data, cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw,
    void *dw_data, int requested, int *returned, cudnnConvolutionBwdFilterAlgoPerf_t *results,
    void *workspace, size_t workspace_size) {
  return cudnnGetConvolutionBackwardFilterAlgorithm_v7(handle, x, dy, convolution, dw, requested,
                                                       returned, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t *size) {
  return give_workspace_size(size);
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations,
    cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t z, cudnnTensorDescriptor_t y,
    cudnnTensorDescriptor_t statistics, cudnnActivationDescriptor_t activation, size_t *size) {
  return give_workspace_size(size);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations,
    cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y, cudnnTensorDescriptor_t dy,
    cudnnTensorDescriptor_t dz, cudnnTensorDescriptor_t dx, cudnnTensorDescriptor_t statistics,
    cudnnActivationDescriptor_t activation, size_t *size) {
  return give_workspace_size(size);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t operations,
    cudnnActivationDescriptor_t activation, cudnnTensorDescriptor_t x, size_t *size) {
  return give_workspace_size(size);
}
