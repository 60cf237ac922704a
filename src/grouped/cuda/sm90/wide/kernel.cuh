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
#include "grouped/cuda/sm90/wide/staged_store.cuh"
#include "grouped/cuda/sm90/wide/token_ring.cuh"

namespace tilewright::gpu::grouped {

template <class Weights, int kVariant>
class WideCta {
 public:
  TW_DEVICE WideCta(const Params& params, const StagedOutput& output, std::byte* shared)
      : params_(params),
        output_(output),
        shared_(shared),
        memory_(params, shared),
        tokens_(ptx::shared_address(shared + GroupedGeometry::kControlBytes),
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
    Scheduler<kBoxTokens, WideGeometry::kCluster> scheduler(params_.problem.groups, params_.tiling,
                                                            memory_.window());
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
      if (tokens == 0) return StagedStore<T>::drain();

      Sums sums = {};
      multiply(sums, tile, WideGeometry::width_index(tokens), warp);
      if (params_.experiment & 1) continue;
      ptx::pin(warp);
      finish(sums, tile_info, warp);
    }
  }

 private:
  using T = typename Weights::Element;
  static constexpr int kValues = WideGeometry::kMostTokens / 2;
  using Sums = float[1][kValues];
  static constexpr int kConsumers = WideGeometry::kConsumers;
  static constexpr int kBoxTokens = TmaTokens<Weights::kAtoms>::kBoxTokens;

  static TW_DEVICE Role role_of(int consumer) {
    return {ptx::rank_in_cluster() * kConsumers + consumer, 0};
  }

  TW_DEVICE std::byte* weight_rows(int stage, int consumer) const {
    constexpr int kBytes = GroupedGeometry::kRows * decltype(memory_)::kGeometry.row_bytes;
    return shared_ + WideGeometry::kControlBytes + (kConsumers * stage + consumer) * kBytes;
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

  // It returns once the batch before has ended. Only this depends on the tile's width.
  template <int kCount>
  TW_DEVICE void issue(Sums& sums, std::uint32_t (&fragments)[kCount][4], int first_step,
                       int width_index) const {
    const std::uint64_t tokens = ptx::operand_descriptor(tokens_.address()) + 2 * first_step;
    ptx::pin_registers(fragments);
    const auto issue_as = [&]<int kIndex>(Constant<kIndex>) {
      ptx::wgmma_fence();
#pragma unroll
      for (int step = 0; step < kCount; ++step) {
        ptx::wide_wgmma_from_registers<T, WideGeometry::width(kIndex) / 2>(sums[0], fragments[step],
                                                                           tokens + 2 * step);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
    };
    if constexpr (kVariant > 0) {
      issue_as(Constant<6>{});
    } else {
      bisect<0, WideGeometry::kWidthCount>(width_index, issue_as);
    }
  }

  template <int kFirst, int kEnd, class Body>
  static TW_DEVICE void bisect(int index, const Body& body) {
    constexpr int kMiddle = (kFirst + kEnd) / 2;
    if constexpr (kMiddle == kFirst) {
      body(Constant<kFirst>{});
    } else if (index < kMiddle) {
      bisect<kFirst, kMiddle>(index, body);
    } else {
      bisect<kMiddle, kEnd>(index, body);
    }
  }

  // The tensor cores always have a batch in hand while the next is decoded, from block to block.
  TW_DEVICE void multiply(Sums& sums, const Tile& tile, int width_index, int warp) {
    const LoadPlan& loads = params_.loads[tile.product];
    const Scales& scheme = params_.problem.products[0].b;
    const typename Weights::Reader reader(
        {scheme, params_.problem.products[tile.product], loads, tile, role_of(warp / 4), warp % 4});
    const int lane = lane_index(), first = loads.first_block(), end = first + loads.blocks;
    float row_scales[] = {1, 1};
    int block = first;
    std::uint32_t atom[4][4];
    const auto multiply_batch = [&](unsigned batch, Fragments& fragments) {
      if constexpr (kVariant == 2) {
#pragma unroll
        for (int i = 0; i < 8; ++i) atom[batch % 2 * 2 + i / 4][i % 4] = fragments[i / 4][i % 4];
        if (batch % 2 == 0) return;
        tokens_.wait_full();
        issue(sums, atom, 0, width_index);
        tokens_.release_previous(lane, batch > 1 || block > first);
        tokens_.advance();
        return;
      }
      if (batch % 2 == 0) tokens_.wait_full();
      issue(sums, fragments, batch % 2 * kSteps, width_index);
      if (batch % 2 == 0) tokens_.release_previous(lane, batch > 0 || block > first);
      if (batch % 2 == 1) tokens_.advance();
    };
    constexpr int kUnrolled = kVariant > 0 ? 4 : 2;
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
#pragma unroll 1
    do {
      weights_.wait_full();
      const std::byte* rows = weight_rows(weights_.stage(), warp / 4);
      if constexpr (Weights::kScalesSums) {
        reader.template for_each_batch<kUnrolled, 0, true>(
            rows, block, multiply_batch, [&](const float (&scales)[2]) {
              row_scales[0] = scales[0], row_scales[1] = scales[1];
            });
      } else {
        reader.template for_each_batch_of_any_scales<kUnrolled>(scheme, rows, block,
                                                                multiply_batch);
      }
      weights_.release();
    } while (++block < end);
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
    tokens_.release_previous(lane);
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[0][i] *= row_scales[i / 2 % 2];
  }

  TW_DEVICE void finish(Sums& sums, const TileInfo& tile_info, int warp) const {
    const Tile& tile = tile_info.tile;
    const GroupedProduct& product = params_.problem.products[tile.product];
    const Role role = role_of(warp / 4);
    std::byte* const buffers = weight_rows(params_.stages, 0) +
                               params_.token_stages * params_.tiling.tokens * kSwizzleBytes;
    const int stored = StagedStore<T>(output_, buffers, warp)
                           .store(tile, role.first_col(tile, false), sums[0],
                                  tile_info.scale(product, Weights::kDeferredScale));
    Epilogue<T>(buffers, warp, role)
        .finish_tile(product, tile_info, params_.store_paths[tile.product], sums,
                     Weights::kDeferredScale, stored);
  }

  const Params& params_;
  const StagedOutput& output_;
  std::byte* shared_;
  SharedMemory<GemmFamily::Wgmma, Weights> memory_;
  Pipeline weights_ = memory_.pipeline();
  TokenRing tokens_;
};

template <class Weights, int kVariant>
__global__ void __launch_bounds__(WideGeometry::kThreads, 1)
    wide_grouped_kernel(const __grid_constant__ Params params,
                        const __grid_constant__ StagedOutput output) {
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  WideCta<Weights, kVariant> cta(params, output, ptx::swizzled_shared);
  cta.start(warp);
  if (warp >= 4 * WideGeometry::kConsumers) {
    ptx::shrink_registers<56>();
    cta.produce(warp % 4);
  } else {
    ptx::grow_registers<224>();
    cta.consume(warp);
  }
}

inline StagedOutput stage_output(const Launch& request, const Params& params) {
  const GemmProblem& gemm = request.problem.products[0].gemm;
  const int tokens = request.plan.staged_tokens;
  if (tokens == 0 || params.store_paths[0] != StorePath::Direct) return {};
  return {sm90::make_tensor_map(gemm.out, sm90::MapElement::Bits16, request.problem.groups.capacity,
                                gemm.n, 1, 1, StagedOutput::kBoxTokens),
          tokens};
}

template <class Decoder, int kVariant = 0>
void launch_wide_with(const Launch& request) {
  using Weights = QuantizedWeights<Decoder, WideGeometry::kAtoms, false>;
  Params params = make_params(request, SharedMemory<GemmFamily::Wgmma, Weights>::kGeometry);
  map_operands<Weights>(params);
  constexpr unsigned kCluster = WideGeometry::kCluster;
  const unsigned clusters = count_ctas(request, params, request.target.sm_count / kCluster);
  launch<wide_grouped_kernel<Weights, kVariant>>(
      {dim3(clusters * kCluster, request.plan.slices), WideGeometry::kThreads,
       request.plan.shared_bytes, kCluster},
      request.stream, params, stage_output(request, params));
}

template <QuantizedFormat kFormat>
void launch_wide(const Launch& request) {
  if constexpr (kFormat == QuantizedFormat::Nvfp4) {
    using Decoder = DecoderOf<kFormat, BFloat16>;
    if (experiment() >> 8 == 2) return launch_wide_with<Decoder, 2>(request);
    if (experiment() >> 8 == 1) return launch_wide_with<Decoder, 1>(request);
  }
  launch_wide_with<DecoderOf<kFormat, BFloat16>>(request);
}

}  // namespace tilewright::gpu::grouped
