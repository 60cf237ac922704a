// Hopper's grouped kernel for many tokens. Decoding a weight costs the same however many tokens it
// then meets, so here a tile's four warpgroups are spread over two CTAs, where each has registers
// for over twice the tokens. The two share those by multicast. The weights' loaders and readers,
// the scheduler and the epilogue are those of grouped/cuda/kernel.cuh.
#pragma once

#include "device/dispatch.cuh"
#include "device/launch.cuh"
#include "device/ptx/wgmma_wide.cuh"
#include "formats/cuda/decoders.cuh"
#include "grouped/cuda/quantized_weights.cuh"
#include "grouped/cuda/sm90/wide/addends.cuh"
#include "grouped/cuda/sm90/wide/token_ring.cuh"

namespace tilewright::gpu::grouped {

/// All the scales must be simple for the weights' decoder.
template <class Weights>
class WideCta {
 public:
  TW_DEVICE WideCta(const Params& params, std::byte* shared)
      : params_(params),
        shared_(shared),
        memory_(params, shared),
        tokens_(ptx::shared_address(shared + WideGeometry::kBarriersAt),
                ptx::shared_address(weight_rows(params.stages, 0)),
                params.tiling.tokens * kSwizzleBytes, params.token_stages) {}

  TW_DEVICE void start(int warp) const {
    if (warp == 0 && ptx::elect_one()) weights_.init(kConsumers);
    if (warp == 1) tokens_.init(lane_index());
    if (warp < 2) ptx::fence_barrier_init();
    if (warp == 2) prefetch_maps(params_.maps[0], params_.loads[0]);
    __syncthreads();
    ptx::sync_cluster();
    wait_for_previous_kernel();
  }

  /// A warp for each consumer's weights, and one for the tokens. All four search the groups.
  TW_DEVICE void produce(int warp) {
    Scheduler<kBoxTokens, true> scheduler(params_.problem.groups, params_.tiling, memory_.window());
    for (unsigned count = 0;; ++count) {
      const Tile tile = scheduler.next(warp, count == 0);
      const TileSource source{params_.problem.products[tile.product],
                              params_.loads[tile.product],
                              params_.maps[tile.product],
                              tile,
                              role_of(warp),
                              weights_};
      if (warp == 0 && ptx::elect_one()) memory_.tile_info(count).write(tile, source.product);
      if (tile.tokens == 0) break;
      if (warp < kConsumers) load_weights(source, warp);
      if (warp == kConsumers) load_tokens(source);
    }
    if (warp < kConsumers) weights_.close();
    if (warp == kConsumers) tokens_.drain();
  }

  TW_DEVICE void consume(int warp) {
    for (unsigned count = 0;; ++count) {
      weights_.wait_full();
      const TileInfo& tile_info = memory_.tile_info(count);
      const Tile& tile = tile_info.tile;
      // The shuffle tells the compiler that a warp branches as one.
      const int tokens = __shfl_sync(~0U, tile.tokens, 0);
      if (tokens == 0) return;

      Sums sums = {};
      multiply(sums, tile, WideGeometry::width_index(tokens), warp);
      ptx::pin(warp);  // or what follows from it is hoisted, and takes registers
      finish(sums, tile_info, warp);
    }
  }

 private:
  using T = typename Weights::Element;
  using Reader = typename Weights::Reader;
  static constexpr int kValues = WideGeometry::kMostTokens / 2;
  using Sums = float[1][kValues];
  static constexpr int kConsumers = WideGeometry::kConsumers;
  static constexpr int kBoxTokens = TmaTokens<Weights::kAtoms>::kBoxTokens;

  static TW_DEVICE Role role_of(int consumer) {
    return {ptx::rank_in_cluster() * kConsumers + consumer, 0};
  }

  TW_DEVICE std::byte* weight_rows(int stage, int consumer) const {
    constexpr int kBytes = GroupedGeometry::kRows * decltype(memory_)::kGeometry.row_bytes;
    return shared_ + WideGeometry::kFixedBytes + (kConsumers * stage + consumer) * kBytes;
  }

  TW_DEVICE void load_weights(const TileSource& source, int consumer) {
    const typename Weights::TmaLoader loader(source);
    const int first = source.loads.first_block();
#pragma unroll 1
    for (int block = first; block < first + source.loads.blocks; ++block) {
      weights_.wait_empty();
      loader.load(weight_rows(weights_.stage(), consumer), block);
      weights_.commit_stores(weights_.stage());
      weights_.commit_copies();
    }
  }

  // The CTAs take boxes in turns. The last may reach into the next group.
  TW_DEVICE void load_tokens(const TileSource& source) {
    const Tile& tile = source.tile;
    const int first = Weights::kAtoms * source.loads.first_block();
    const int end = first + Weights::kAtoms * source.loads.blocks;
#pragma unroll 1
    for (int atom = first; atom < end; ++atom, tokens_.advance()) {
      if (ptx::elect_one()) {
        const ptx::Barrier full =
            tokens_.begin_fill(round_up(tile.tokens, kBoxTokens) * kSwizzleBytes);
#pragma unroll 1
        for (int token = kBoxTokens * ptx::rank_in_cluster(); token < tile.tokens;
             token += kBoxTokens * WideGeometry::kCluster) {
          ptx::multicast_box(tokens_.address() + token * kSwizzleBytes, source.maps.tokens,
                             {atom * kSwizzleElements, static_cast<int>(tile.first_row) + token},
                             full, ptx::box_policy(false), 0b11);
        }
      }
      __syncwarp();
    }
  }

  // The tensor cores have a batch in hand while the next is decoded, from block to block.
  TW_DEVICE void multiply(Sums& sums, const Tile& tile, int width_index, int warp) {
    const LoadPlan& loads = params_.loads[tile.product];
    const Reader reader({params_.problem.products[0].b, params_.problem.products[tile.product],
                         loads, tile, role_of(warp / 4), warp % 4});
    const int first = loads.first_block(), end = first + loads.blocks;
    float row_scales[] = {1, 1};
    const auto keep_scales = [&](const float (&scales)[2]) {
      row_scales[0] = scales[0], row_scales[1] = scales[1];
    };
    int block = first;
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
#pragma unroll 1
    do {
      weights_.wait_full();
      // Only two warps share a scheduler, so a branch for each batch would idle the tensor cores.
      // With a loop for each width, ptxas makes every wgmma wait for the one before.
      with_constant<WideGeometry::kWidthCount>(width_index, [&]<int kIndex>(Constant<kIndex>) {
        reader.template for_each_batch<2 * Weights::kAtoms, 0, true>(
            weight_rows(weights_.stage(), warp / 4), block,
            [&](unsigned batch, Fragments& fragments) {
              multiply_batch<WideGeometry::width(kIndex)>(sums, fragments, batch, block == first);
            },
            keep_scales);
      });
      weights_.release();
    } while (++block < end);
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
    tokens_.release_previous(lane_);
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[0][i] *= row_scales[i / 2 % 2];
  }

  // It returns once the batch before has ended.
  template <int kWidth>
  TW_DEVICE void multiply_batch(Sums& sums, Fragments& fragments, unsigned batch,
                                bool starts_tile) {
    const bool starts_atom = batch % 2 == 0;
    if (starts_atom) tokens_.wait_full();
    const std::uint64_t tokens = ptx::operand_descriptor(tokens_.address());
    ptx::pin_registers(fragments);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::wide_wgmma_from_registers<T, kWidth / 2>(sums[0], fragments[step],
                                                    tokens + 2 * (batch % 2 * kSteps + step));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    starts_atom ? tokens_.release_previous(lane_, batch > 0 || !starts_tile) : tokens_.advance();
  }

  TW_DEVICE void finish(Sums& sums, const TileInfo& tile_info, int warp) const {
    const Tile& tile = tile_info.tile;
    const GroupedProduct& product = params_.problem.products[tile.product];
    const StorePath path = params_.store_paths[tile.product];
    const Role role = role_of(warp / 4);
    float scale = tile_info.scale(product, Weights::kDeferredScale);
    if (path == StorePath::DirectAdding) {
      add_addends<T>(product.gemm, tile, role.first_col(tile, false) + warp % 4 * 16, sums[0],
                     scale);
      scale = 1;
    }
    Epilogue<T>(memory_.epilogue_buffers(), warp, role)
        .finish_tile(product, tile_info, path == StorePath::DirectAdding ? StorePath::Direct : path,
                     sums, scale, Weights::kDeferredScale);
  }

  const Params& params_;
  std::byte* shared_;
  SharedMemory<GemmFamily::Wgmma, Weights> memory_;
  Pipeline weights_ = memory_.pipeline();
  TokenRing tokens_;
  int lane_ = ptx::fresh_lane();
};

template <class Weights>
__global__ void __launch_bounds__(WideGeometry::kThreads, 1)
    wide_grouped_kernel(const __grid_constant__ Params params) {
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  WideCta<Weights> cta(params, ptx::swizzled_shared);
  cta.start(warp);
  if (warp >= 4 * WideGeometry::kConsumers) {
    ptx::shrink_registers<56>();
    cta.produce(warp % 4);
  } else {
    ptx::grow_registers<224>();
    cta.consume(warp);
  }
}

}  // namespace tilewright::gpu::grouped
