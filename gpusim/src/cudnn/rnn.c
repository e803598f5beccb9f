/* Recurrent networks. PyTorch keeps their parameters in one buffer and asks cuDNN where each lies.
 * Here each direction of each layer holds its input matrices, its recurrent matrices, its biases
 * and its projection, in that order. */
#include "descriptors.h"

#include <stdbool.h>

static size_t element_size(cudnnRNNDescriptor_t rnn) {
  return rnn->type == CUDNN_DATA_DOUBLE ? 8 : rnn->type == CUDNN_DATA_FLOAT ? 4 : 2;
}

/* Offsets in the weight buffer, counted in elements. cuDNN calls one direction of a layer a
 * pseudo-layer. */
typedef struct {
  size_t input_size;
  size_t input_matrices;
  size_t recurrent_matrices;
  size_t biases;
  size_t projection;
  size_t end;
} PseudoLayer;

static PseudoLayer lay_out(cudnnRNNDescriptor_t rnn, size_t index) {
  size_t rows = rnn->gates * rnn->hidden_size;
  bool projects = rnn->output_size != rnn->hidden_size;
  PseudoLayer layer = {0};
  for (size_t i = 0; i <= index; i++) {
    layer.input_size = i < rnn->directions ? rnn->input_size : rnn->directions * rnn->output_size;
    layer.input_matrices = layer.end;
    layer.recurrent_matrices = layer.input_matrices + rows * layer.input_size;
    layer.biases = layer.recurrent_matrices + rows * rnn->output_size;
    layer.projection = layer.biases + 2 * rows;
    layer.end = layer.projection + (projects ? rnn->output_size * rnn->hidden_size : 0);
  }
  return layer;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t algorithm,
                                       cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias_mode,
                                       cudnnDirectionMode_t direction,
                                       cudnnRNNInputMode_t input_mode, cudnnDataType_t type,
                                       cudnnDataType_t math_precision, cudnnMathType_t math_type,
                                       int32_t input_size, int32_t hidden_size,
                                       int32_t projection_size, int32_t layers,
                                       cudnnDropoutDescriptor_t dropout, uint32_t flags) {
  *rnn = (struct cudnnRNNStruct){
      .type = type,
      .gates = cell == CUDNN_LSTM  ? 4
               : cell == CUDNN_GRU ? 3
                                   : 1,
      .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
      .layers = layers,
      .input_size = input_size,
      .hidden_size = hidden_size,
      .output_size = projection_size > 0 ? projection_size : hidden_size,
  };
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t data, cudnnDataType_t type,
                                        cudnnRNNDataLayout_t layout, int max_length, int batch_size,
                                        int vector_size, const int lengths[], void *padding) {
  data->tokens = (size_t)max_length * batch_size;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                         size_t *size) {
  *size = lay_out(rnn, rnn->layers * rnn->directions - 1).end * element_size(rnn);
  return CUDNN_STATUS_SUCCESS;
}

static void describe_matrix(cudnnTensorDescriptor_t tensor, cudnnDataType_t type, int rows,
                            int columns) {
  if (tensor) {
    *tensor = (struct cudnnTensorStruct){.type = type,
                                         .rank = 3,
                                         .sizes = {1, rows, columns},
                                         .strides = {rows * columns, columns, 1}};
  }
}

/* Matrices are numbered by gate: first those for the input, then the recurrent ones. The number
 * after those is the projection. */
cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                      int32_t pseudo_layer, size_t weights_size,
                                      const void *weights, int32_t matrix_id,
                                      cudnnTensorDescriptor_t matrix, void **matrix_address,
                                      cudnnTensorDescriptor_t bias, void **bias_address) {
  PseudoLayer layer = lay_out(rnn, pseudo_layer);
  size_t id = matrix_id;
  bool is_projection = id >= 2 * rnn->gates;
  size_t rows = is_projection ? rnn->output_size : rnn->hidden_size;
  size_t columns, offset;
  if (is_projection) {
    columns = rnn->hidden_size;
    offset = layer.projection;
  } else if (id < rnn->gates) {
    columns = layer.input_size;
    offset = layer.input_matrices + id * rows * columns;
  } else {
    columns = rnn->output_size;
    offset = layer.recurrent_matrices + (id - rnn->gates) * rows * columns;
  }

  describe_matrix(matrix, rnn->type, rows, columns);
  if (matrix_address) {
    *matrix_address = (char *)weights + offset * element_size(rnn);
  }
  describe_matrix(bias, rnn->type, is_projection ? 0 : rows, 1);
  if (bias_address) {
    size_t bias_offset = (layer.biases + id * rows) * element_size(rnn);
    *bias_address = is_projection ? NULL : (char *)weights + bias_offset;
  }
  return CUDNN_STATUS_SUCCESS;
}

/* Training keeps every gate of every token for the backward pass. The workspace is invented. */
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, cudnnRNNDescriptor_t rnn,
                                        cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t input,
                                        size_t *workspace_size, size_t *reserve_size) {
  size_t gate_values =
      input->tokens * rnn->layers * rnn->directions * rnn->gates * rnn->hidden_size;
  if (workspace_size) {
    *workspace_size = workspace_bytes();
  }
  if (reserve_size) {
    *reserve_size = mode == CUDNN_FWD_MODE_TRAINING ? gate_values * element_size(rnn) : 0;
  }
  return CUDNN_STATUS_SUCCESS;
}

/* Invented, but not zero: PyTorch takes an empty state to mean no dropout. */
cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *size) {
  *size = MiB;
  return CUDNN_STATUS_SUCCESS;
}
