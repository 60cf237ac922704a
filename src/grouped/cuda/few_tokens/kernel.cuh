// Grouped products with few tokens in each group. These last microseconds, and the persistent
// kernel would spend as long on starting its pipeline. So here small CTAs ask for all their weights
// at once, and many of them share an SM.
//
// threadIdx.y is a warp's share of k. threadIdx.z is its route, where a token's routes are summed.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/epilogue.cuh"
#include "grouped/cuda/few_tokens/launch.hpp"
#include "grouped/cuda/few_tokens/warp_product.cuh"
#include "grouped/cuda/gate.cuh"

namespace tilewright::gpu::few_tokens {

struct Params {
  int steps;
  int stages;         ///< of each warp. They lie after the sums of all warps.
  bool knows_groups;  ///< before the previous kernel has ended
  bool skips_empty_groups;
  Groups groups;
  RouteGroups routes;
  GroupedProduct product;
};

/// A warp's sums, by token and row. Where routes are summed, the second token's place is free.
using WarpSums = float[FewTokensPlan::kTokens][FewTokensPlan::kRows];

/// The number of the group that comes after `skipped` others with rows, or the count of groups.
TW_DEVICE int nonempty_group(const Groups& groups, int skipped) {
  constexpr int kInFlight = 4;
  const int count = static_cast<int>(groups.count), lane = static_cast<int>(threadIdx.x);
  for (int first = 0; first < count; first += 32 * kInFlight) {
    std::int64_t rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      rows[i] = groups.rows[min(first + 32 * i + lane, count - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool has_rows = first + 32 * i + lane < count && rows[i] > 0;
      const unsigned found = __ballot_sync(~0U, has_rows);
      if (skipped < __popc(found)) {
        const bool is_it = has_rows && __popc(found & ((1U << lane) - 1)) == skipped;
        return first + 32 * i + __ffs(__ballot_sync(~0U, is_it)) - 1;
      }
      skipped -= __popc(found);
    }
  }
  return count;
}

template <class Decoder>
class Tile {
 public:
  TW_DEVICE explicit Tile(const Params& params) : params_(params) {}

  TW_DEVICE int route() const { return route_; }

  /// The tokens from `first` on of group number `index`.
  TW_DEVICE void run(int index, const Group& group, int first) const {
    const int tokens = min(static_cast<int>(group.rows) - first, FewTokensPlan::kTokens);
    float sums[4] = {};
    if (tokens > 0) {
      multiply(sums, index, group, first, tokens);
    } else {
      wait_for_previous_kernel();
    }

    const unsigned token = threadIdx.x % 4 * 2, row = threadIdx.x / 4;
    WarpSums& own = of_warp(route_, split_);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (token < FewTokensPlan::kTokens) own[token + i % 2][row + i / 2 * 8] = sums[i];
    }
    if (params_.routes.are_summed()) return sum_routes(group);
    __syncthreads();
    store(group, first, tokens);
  }

 private:
  using T = typename Decoder::Element;

  TW_DEVICE const GroupedProduct& product() const { return params_.product; }
  TW_DEVICE const GemmProblem& gemm() const { return params_.product.gemm; }
  TW_DEVICE int log_cols() const { return gemm().gated ? 3 : 4; }
  TW_DEVICE int first_col() const { return static_cast<int>(blockIdx.x) << log_cols(); }

  static TW_DEVICE WarpSums& of_warp(unsigned route, unsigned split) {
    return ptx::dynamic_shared<WarpSums, 128>()[route * blockDim.y + split];
  }

  static TW_DEVICE float total(unsigned route, int token, int row) {
    float sum = 0;
#pragma unroll 4
    for (unsigned split = 0; split < blockDim.y; ++split) sum += of_warp(route, split)[token][row];
    return sum;
  }

  TW_DEVICE void multiply(float (&sums)[4], int index, const Group& group, int first,
                          int tokens) const {
    using Product = WarpProduct<Decoder>;
    const auto matrix = static_cast<unsigned>(group.matrix);
    auto* stages = reinterpret_cast<Stage*>(&of_warp(blockDim.z, 0));
    Product weights(product(), matrix, first_col(), split_ * params_.steps, params_.steps,
                    stages + (route_ * blockDim.y + split_) * params_.stages);
    const int token = Product::token_of_lane(tokens <= 2 ? 2 : 4);
    std::int64_t row = group.offset + first + min(token, tokens - 1);
    if (params_.knows_groups) {
      weights.prefetch();
      wait_for_previous_kernel();
    }
    if (product().source_rows != nullptr) row = product().source_rows[row];
    weights.start();

    if (params_.routes.gathers) row = static_cast<unsigned>(index) / params_.routes.top_k;
    const T* x = element_at<const T>(gemm().a, {0, 0, row, 0});
    const auto factor = [&](const Scales& scales) {
      return scales.factors == nullptr ? 1 : scales.factors[matrix * scales.factor_stride];
    };
    const Scales& lower = gemm().gated ? product().up : product().b;
    const float factors[] = {factor(product().a), factor(product().b), factor(lower)};
    if (split_ == 0) prefetch_epilogue(group, first);
    if (tokens <= 2) {
      weights.template finish<2>(sums, x);
    } else {
      weights.template finish<4>(sums, x);
    }
    const float token_scale = Decoder::kDeferredScale * (product().a.factor * factors[0]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] *= token_scale * ((i < 2 ? product().b : lower).factor * factors[1 + i / 2]);
    }
  }

  // Or the epilogue would wait for memory all over again.
  TW_DEVICE void prefetch_epilogue(const Group& group, int first) const {
    const auto ask_for = [&](const Matrix& matrix, std::int64_t row) {
      if (matrix.data == nullptr) return;
      ptx::prefetch_to_l2(element_at<const T>(matrix, {0, 0, row, first_col()}));
    };
    ask_for(gemm().epilogue.bias, 0);
    ask_for(gemm().epilogue.c, params_.routes.are_summed() ? blockIdx.y : group.offset + first);
    ask_for(product().gate.gate_bias, group.matrix);
    ask_for(product().gate.up_bias, group.matrix);
    ask_for(params_.routes.bias, group.matrix);
  }

  TW_DEVICE void store(const Group& group, int first, int tokens) const {
#pragma unroll 1
    for (int i = threadIdx.y * 32 + threadIdx.x; i < tokens << log_cols(); i += 32 * blockDim.y) {
      const int token = i >> log_cols(), row = i - (token << log_cols()), col = first_col() + row;
      if (col >= gemm().n) continue;
      float value = total(0, token, row), up = gemm().gated ? total(0, token, row + 8) : 0;
      if (product().gate.is_set()) apply_gate(product().gate, group.matrix, col, value, up);
      finish<T>(gemm(), {0, 0, group.offset + first + token, col}, value, up);
    }
  }

  // With the roundings of a product that is stored, and then summed by a kernel of its own.
  TW_DEVICE void sum_routes(const Group& group) const {
    const RouteGroups& routes = params_.routes;
    const int row = static_cast<int>(threadIdx.x), col = first_col() + row;
    const bool finishes = threadIdx.y == 0 && row < FewTokensPlan::kRows && col < gemm().n;
    float weight = 0, bias = 0;
    if (finishes && group.rows > 0) {
      weight = *element_at<const float>(routes.weights, {0, 0, blockIdx.y, threadIdx.z});
      if (routes.bias.data != nullptr)
        bias = *element_at<const T>(routes.bias, {0, 0, group.matrix, col});
    }
    __syncthreads();
    if (finishes) {
      const float rounded = static_cast<T>(total(threadIdx.z, 0, row));
      of_warp(threadIdx.z, 0)[1][row] = weight * (rounded + bias);
    }
    __syncthreads();
    if (!finishes || threadIdx.z > 0) return;
    float sum = 0;
#pragma unroll 4
    for (unsigned route = 0; route < blockDim.z; ++route) sum += of_warp(route, 0)[1][row];
    finish<T>(gemm(), {0, 0, blockIdx.y, col}, sum, 0);
  }

  const Params& params_;

  // The shuffles tell the compiler that a warp branches as one.
  int split_ = __shfl_sync(~0U, threadIdx.y, 0);
  int route_ = __shfl_sync(~0U, threadIdx.z, 0);
};

template <class Decoder>
__global__ void __launch_bounds__(32 * FewTokensPlan::kMostWarps, 1)
    few_tokens_kernel(const __grid_constant__ Params params) {
  const Groups& groups = params.groups;
  const Tile<Decoder> tile(params);
  int slot = static_cast<int>(blockIdx.y * blockDim.z) + tile.route();
  if (!params.knows_groups) wait_for_previous_kernel();

  // Both loops run once, unless groups share rows or one has more tokens than was likely.
#pragma unroll 1
  for (;; slot += static_cast<int>(gridDim.y)) {
    const int index = params.skips_empty_groups ? nonempty_group(groups, slot) : slot;
    if (index >= groups.count) return;
    const Group group = groups[index];
    const int rows = params.routes.are_summed() ? 1 : static_cast<int>(group.rows);
#pragma unroll 1
    for (int first = FewTokensPlan::kTokens * blockIdx.z; first < rows;) {
      tile.run(index, group, first);
      if ((first += FewTokensPlan::kTokens * gridDim.z) < rows) __syncthreads();
    }
    if (!params.skips_empty_groups) return;
    __syncthreads();
  }
}

template <class Decoder>
void launch_with(const Launch& request) {
  const auto& [problem, routes, plan, target, stream] = request;
  const Groups& groups = problem.groups;
  const GemmProblem& gemm = problem.products[0].gemm;
  const dim3 block(32, plan.splits, routes.are_summed() ? routes.top_k : 1);
  const dim3 grid(ceil_div(gemm.n << int{gemm.gated}, FewTokensPlan::kRows), plan.slots,
                  plan.token_tiles);
  const unsigned warps = block.y * block.z;
  const bool has_no_table = groups.indices.data == nullptr && groups.rows.data == nullptr &&
                            groups.offsets.data == nullptr;
  const Params params{.steps = plan.steps,
                      .stages = plan.stages,
                      .knows_groups = target.sm_version >= 90 &&
                                      (has_no_table || routes.ids_are_ready) &&
                                      !std::getenv("TW_LATE"),
                      .skips_empty_groups = grid.y * block.z < groups.count,
                      .groups = groups,
                      .routes = routes,
                      .product = problem.products[0]};
  launch<few_tokens_kernel<Decoder>>(
      {grid, block, warps * (sizeof(WarpSums) + plan.stages * sizeof(Stage))}, stream, params);
}

template <QuantizedFormat kFormat>
void launch_quantized(const Launch& request) {
  if constexpr (kFormat != QuantizedFormat::Mxfp4) {  // see the planner
    if (request.problem.products[0].gemm.dtype == DType::Float16) {
      return launch_with<DecoderOf<kFormat, Half>>(request);
    }
  }
  launch_with<DecoderOf<kFormat, BFloat16>>(request);
}

}  // namespace tilewright::gpu::few_tokens
