// A producer warp: it finds the CTA's tiles, and fills its share of each stage. It runs ahead of
// the consumers, into the next tile.
#pragma once

#include "device/ptx/opaque.cuh"
#include "grouped/cuda/dense_weights.cuh"
#include "grouped/cuda/shared_memory.cuh"
#include "grouped/cuda/token_loader.cuh"

namespace tilewright::gpu::grouped {

template <GemmFamily kFamily, class Weights>
class Producer {
 public:
  TW_DEVICE Producer(const Params& params, std::byte* shared, int warp)
      : params_(params), memory_(params, shared), role_{warp, params.log_splits} {}

  /// Whether a tile of that width may get its tokens by cp.async, and commit them with no fence.
  template <int kWidth>
  static TW_DEVICE bool leaves_fence_to_consumers(const LoadPlan& loads) {
    constexpr bool kHasManyTokens = kWidth - kGeometry.width_step() >= kMostCopiedTokens;
    return !Weights::kInterleaved && !(kHasManyTokens && loads.tma_tokens);
  }

  TW_DEVICE void run() {
    Scheduler<kGeometry.width_step()> scheduler(params_.problem.groups, params_.tiling,
                                                memory_.window());
    for (unsigned count = 0;; ++count) {
      ptx::pin(role_.warpgroup, role_.log_splits);  // or what follows from them is hoisted
      const Tile tile = scheduler.next(role_.warpgroup, count == 0);
      const TileSource source{params_.problem.products[tile.product],
                              params_.loads[tile.product],
                              params_.maps[tile.product],
                              tile,
                              role_,
                              pipeline_};
      if constexpr (kPrefersTma) {
        if (tile.tokens > 0 && source.loads.tma_weights)
          TmaValues<Weights::kPitch>(source).prefetch();
      }
      if (count == 0) Pipeline::wait_for_init();
      if (role_.warpgroup == kTileInfoWriter && ptx::elect_one()) {
        memory_.tile_info(count).write(tile, source.product);
      }
      if (tile.tokens == 0) break;
      load_tile(source);
    }
    finish(unfinished_, 0);
    pipeline_.close();
  }

 private:
  using T = typename Weights::Element;
  static constexpr auto kGeometry = SharedMemory<kFamily, Weights>::kGeometry;
  static constexpr int kAtoms = Weights::kAtoms;
  static constexpr int kTileInfoWriter =
      GroupedGeometry::kWarpgroups - 1;  ///< loads the fewest tokens

  // Dense weights come from memory a tenth sooner by cp.async, so they take TMA only in tiles that
  // the tensor cores limit.
  static constexpr bool kHasTma = kFamily == GemmFamily::Wgmma;
  static constexpr bool kPrefersTma = kHasTma && Weights::kQuantized;
  static constexpr int kMostCopiedTokens = kPrefersTma ? 8 : 96;

  using AlignedWeights =
      std::conditional_t<kPrefersTma, typename Weights::TmaLoader, typename Weights::AlignedLoader>;
  using Tokens = TokenLoaders<T, kGeometry.max_tokens, kAtoms>;

  /// A stage whose tokens have been asked for, but not yet transformed and committed.
  struct Unfinished {
    int stage = 0;
    int tokens = 0;  ///< 0 if there is no such stage
    bool quantized = false;
  };

  // Whatever a single warp does for a stage delays the loads. So aligned operands have loops of
  // their own, with their addresses worked out once for the tile.
  TW_DEVICE void load_tile(const TileSource& source) {
    const LoadPlan& loads = source.loads;
    if constexpr (kHasTma && !Weights::kInterleaved) {
      if (loads.tma_tokens && source.tile.tokens > kMostCopiedTokens) {
        return load_stages<typename Weights::TmaLoader, TmaTokens<kAtoms>>(source);
      }
    }
    const bool aligned_weights = kPrefersTma ? loads.tma_weights : loads.is_aligned();
    if (loads.tokens == Access::Chunks && !source.product.a.quantized()) {
      return aligned_weights
                 ? load_stages<AlignedWeights, typename Tokens::Aligned>(source)
                 : load_stages<typename Weights::GeneralLoader, typename Tokens::Aligned>(source);
    }
    if constexpr (Weights::kInterleaved && Weights::kTakesQuantizedTokens) {
      if (loads.tokens == Access::Chunks && aligned_weights) {
        return load_stages<AlignedWeights, typename Tokens::Quantized>(source);
      }
    }
    load_stages<typename Weights::GeneralLoader, typename Tokens::General>(source);
  }

  template <class WeightLoader, class TokenLoader>
  TW_DEVICE void load_stages(const TileSource& source) {
    const TokenLoader tokens(source);
    const WeightLoader weights(source);
    constexpr bool kDenseCopies = std::is_same_v<TokenLoader, typename Tokens::Aligned> ||
                                  std::is_same_v<TokenLoader, TmaTokens<kAtoms>>;
    const bool quantized = !kDenseCopies && source.product.a.quantized();
    const int first = source.loads.first_block(), end = first + source.loads.blocks;
#pragma unroll 1
    for (int block = first + role_.split(); block < end; block += role_.splits()) {
      if constexpr (kAtoms == GroupedGeometry::kDeepAtoms) {
        // The loader of zero points takes the registers that would hold hoisted addresses.
        if constexpr (Weights::kHasZeroPoints) ptx::pin(role_.warpgroup, role_.log_splits);
      }
      pipeline_.wait_empty();
      const Unfinished current{pipeline_.stage(), source.tile.tokens, quantized};
      tokens.load(memory_.token_tile(current.stage, role_), block);
      ptx::commit_copies();  // copies land in order, and weights come from further away
      weights.load(memory_.weight_rows(current.stage, role_), block);
      pipeline_.commit_copies();
      if constexpr (kDenseCopies && !Weights::kInterleaved) {
        pipeline_.commit_stores(current.stage);  // they need no transform
        finish(unfinished_, 1);                  // one left by a pair's other product
        unfinished_ = {};
      } else {
        // A stage is finished while the next is in flight, unless the consumers would then wait.
        const bool lags = params_.stages > 2;
        finish(lags ? unfinished_ : current, lags);
        if (lags) unfinished_ = current;
      }
    }
  }

  TW_DEVICE void finish(Unfinished unfinished, int later_stages) const {
    if (unfinished.tokens == 0) return;
    ptx::wait_copies<1>(later_stages);
    __syncwarp();
    const TokenTile<T, kAtoms> tokens(unfinished.tokens, role_);
    std::byte* memory = memory_.token_tile(unfinished.stage, role_);
    if constexpr (Weights::kTakesQuantizedTokens) {
      if (unfinished.quantized) tokens.template transform<Weights::kInterleaved, true>(memory);
    }
    if constexpr (Weights::kInterleaved) {
      if (!unfinished.quantized) tokens.template transform<true, false>(memory);
    }
    // wgmma reads through the async proxy. For stages that skip `finish`, the consumers fence.
    if constexpr (kFamily == GemmFamily::Wgmma) ptx::fence_async_proxy();
    pipeline_.commit_stores(unfinished.stage);
  }

  const Params& params_;
  SharedMemory<kFamily, Weights> memory_;
  Role role_;
  Pipeline pipeline_ = memory_.pipeline();
  Unfinished unfinished_;
};

}  // namespace tilewright::gpu::grouped
