// The kernel for a layer with a few tokens, or for the routes of a few tokens.
#pragma once

#include "grouped/plan/few_tokens_planner.hpp"

namespace tilewright::gpu::few_tokens {

/// Queues one kernel on the current device.
void run(const GroupedProblem& problem, const RouteGroups& routes, const FewTokensPlan& plan,
         void* stream);

/// The rows of a bank of matrices. Pitches are in bytes.
struct Bank {
  const std::byte* data = nullptr;
  std::int64_t matrix_pitch = 0;
  unsigned row_pitch = 0;

  TW_HOST_DEVICE const std::byte* row(unsigned index) const {
    return data + std::uint64_t{index} * row_pitch;
  }
};

/// One matrix, which may be absent. Pitches are in bytes.
struct Table {
  std::byte* data = nullptr;
  std::int64_t row_pitch = 0;
  std::int64_t col_pitch = 0;

  TW_HOST_DEVICE std::byte* at(unsigned row, unsigned col) const {
    return data + row * row_pitch + col * col_pitch;
  }
};

/// A CTA's rows are two halves of 8: the gate and up, or else neighbours in one matrix.
struct Weights {
  Bank codes[2];
  Bank scales[2];
  unsigned second_half;  ///< its first row, counted from the first half's
  int chunks;            ///< of 16 bytes, in a row of codes
  DType scale_dtype;
  std::uint8_t log_rows, log_cols;
  bool has_zero_points;
  Bank zero_points[2];
};

/// A kernel that lasts microseconds cannot afford the arithmetic of a GroupedProblem, nor a miss in
/// the constant cache for each of its lines. So the host works out all that it can.
struct Params {
  int steps;
  int stages;
  unsigned n;
  unsigned tile_cols;
  unsigned top_k;   ///< blockIdx.z counts this many routes, or rows of a layer
  int tile_tokens;  ///< at most
  int rows;         ///< routes, or the layer's
  unsigned matrices;
  bool gated;
  bool gathers;         ///< as in RouteGroups
  bool is_ready_early;  ///< the ids and the weights can be read before the previous kernel ends
  bool has_64_bit_ids;
  Activation activation;
  DType out_dtype;
  float limit;       ///< as in ExpertGate
  float factors[2];  ///< of each half
  Table ids;         ///< [routes, 1]; absent in a layer
  Bank x;
  Weights weights;
  Table matrix_factors[2];  ///< [matrices, 1]
  Table biases[2];          ///< [matrices, n]
  Table route_weights;      ///< if present, a token's routes are summed
  Table residual;
  Table out;
};

struct Launch {
  Params params;
  unsigned grid[3];
  unsigned splits;
  unsigned routes;  ///< of a CTA
  DType dtype;
  void* stream;
};

// Each instantiation has a file of its own.

void launch_dense(const Launch& launch);

template <QuantizedFormat kFormat>
void launch_quantized(const Launch& launch);

}  // namespace tilewright::gpu::few_tokens
