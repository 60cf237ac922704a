// Products with a few tokens. These last microseconds, and the persistent kernel would spend as
// long on starting its pipeline. So here small CTAs ask for all their weights at once, and many of
// them share an SM. All that can be worked out before the previous kernel ends is.
//
// blockIdx.x is the tile of columns, blockIdx.z the token, and threadIdx.y a warp's share of k. The
// token's choice of an expert is blockIdx.y, or threadIdx.z where its routes are summed.
#pragma once

#include "device/launch.cuh"
#include "grouped/cuda/few_tokens/epilogue.cuh"
#include "grouped/cuda/few_tokens/warp_product.cuh"

namespace tilewright::gpu::few_tokens {

/// The expert of a route, or a number that is out of range.
TW_DEVICE unsigned read_id(const std::byte* id, bool has_64_bits) {
  const auto* words = reinterpret_cast<const unsigned*>(id);
  const unsigned low = words[0], high = has_64_bits ? words[1] : 0;
  return high == 0 ? low : ~0U;
}

template <class Decoder>
__global__ void __launch_bounds__(32 * FewTokensPlan::kMostWarps, 1)
    few_tokens_kernel(const __grid_constant__ Params params) {
  // The shuffle tells the compiler that a warp branches as one.
  const unsigned place = __shfl_sync(~0U, threadIdx.y | threadIdx.z << 16, 0);
  const unsigned split = place & 0xFFFF, choice = blockIdx.y + (place >> 16);
  const unsigned warp = (place >> 16) * blockDim.y + split;
  const unsigned route = blockIdx.z * params.top_k + choice;
  const int tokens = min(params.tile_tokens, params.rows - static_cast<int>(route));

  // The last tile moves back to end at the edge, so that all its rows exist.
  const unsigned first_col = min(blockIdx.x * params.tile_cols, params.n - params.tile_cols);
  auto* all_sums = ptx::dynamic_shared<WarpSums, 128>();
  const std::uint32_t stages = ptx::shared_address(all_sums + blockDim.y * blockDim.z);
  WarpProduct<Decoder> product(params.weights, first_col, split * params.steps, params.steps,
                               stages + warp * params.stages * FewTokensPlan::kStageBytes);
  const std::byte* token =
      params.x.row(params.gathers ? blockIdx.z : route + min(product.token_of_lane(), tokens - 1));
  const std::byte* id = params.ids.at(route, 0);
  const bool is_layer = params.ids.data == nullptr;
  if (is_layer) product.prefetch();
  Epilogue<typename Decoder::Element> epilogue(params, first_col, route, choice, tokens);
  ptx::pin(token);
  ptx::pin(id);

  if (!params.is_ready_early) wait_for_previous_kernel();
  const unsigned matrix = is_layer ? 0 : read_id(id, params.has_64_bit_ids);
  const bool takes_part = matrix < params.matrices;
  if (takes_part) {
    product.move_to(matrix);
    product.start();
  }
  if (params.is_ready_early) wait_for_previous_kernel();

  float sums[4] = {};
  if (takes_part) product.start_token(token);
  if (split == 0) epilogue.load(takes_part, matrix);
  if (takes_part) product.finish(sums);
  epilogue.finish(sums, Decoder::kDeferredScale, all_sums + warp, split == 0, takes_part);
}

template <class Decoder>
void launch_with(const Launch& request) {
  const auto& [x, y, z] = request.grid;
  const std::size_t warp_bytes =
      sizeof(WarpSums) + request.params.stages * FewTokensPlan::kStageBytes;
  launch<few_tokens_kernel<Decoder>>({{x, y, z},
                                      {32, request.splits, request.routes},
                                      request.splits * request.routes * warp_bytes},
                                     request.stream, request.params);
}

template <QuantizedFormat kFormat>
void launch_quantized(const Launch& request) {
  if constexpr (kFormat != QuantizedFormat::Mxfp4) {  // see the planner
    if (request.dtype == DType::Float16) return launch_with<DecoderOf<kFormat, Half>>(request);
  }
  launch_with<DecoderOf<kFormat, BFloat16>>(request);
}

}  // namespace tilewright::gpu::few_tokens
