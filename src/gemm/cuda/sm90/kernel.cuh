// Hopper's main GEMM: one persistent, warp-specialised CTA per SM, in which a producer thread or
// two for each operand feed a ring of stages by TMA, and up to three consumer warpgroups multiply
// and store. The producers run ahead into the next tile while the consumers are in their epilogue.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/operand_prefetch.cuh"
#include "gemm/cuda/sm90/cluster_reduction.cuh"
#include "gemm/cuda/sm90/epilogue.cuh"
#include "gemm/cuda/sm90/loader.cuh"
#include "gemm/cuda/sm90/main_loop.cuh"

namespace tilewright::gpu::sm90 {

struct Params {
  OperandPrefetch prefetch;
  DenseLoader<1> a;
  DenseLoader<2> b;
  Output output;
  GemmProblem problem;
  DenseScheduler scheduler;
  int multicast_ctas;  ///< CTAs of a cluster that share an operand by multicast
  int cluster_k;       ///< or that split one tile's K
  RegisterStore register_store;
};

/// One CTA's state and its two roles.
template <Arithmetic kArithmetic, int kTileIndex>
class Cta {
 public:
  using T = ElementOf<kArithmetic>;
  static constexpr WgmmaTile kTile = kWgmmaTiles[kTileIndex];
  static constexpr int kThreads = kTile.threads();
  static constexpr int kConsumers = kTile.consumers;

  TW_DEVICE Cta(const Params& params, std::byte* shared)
      : params_(params),
        shared_(shared),
        stages_(ptx::shared_address(shared)),
        pipeline_(stages_ + kBarriersAt, params.multicast_ctas),
        rank_(ptx::rank_in_cluster()),
        first_item_(ptx::cluster_index()),
        item_step_(ptx::cluster_count()) {}

  /// For one thread of each of the first four warps.
  TW_DEVICE void produce(int warp) {
    if (warp < 2) {
      produce_side<kM, kTransposesA ? kBlockK : kSwizzleElements>(params_.a, &WorkTile::m, 0, warp);
    } else {
      produce_side<kN, kSwizzleElements>(params_.b, &WorkTile::n, kM * kSwizzleBytes, warp - 2);
    }
  }

  /// What the consumers do while the producers find their first tile. Here and in `consume`, `warp`
  /// counts from the first consumer's first warp.
  TW_DEVICE void prepare(int warp) const {
    params_.prefetch.fetch((warp * gridDim.x + blockIdx.x) * 32 + lane_index());
    if (ptx::elect_one()) {
      if (warp == 0) init_barriers();
      if (warp == 1 && params_.output.by_tma) ptx::prefetch_map(params_.output.maps[0]);
    }
    __syncwarp();
    start();
  }

  TW_DEVICE void consume(int warp) {
    const GemmProblem& problem = params_.problem;
    const int consumer = warp / 4;
    const int first_row = kPingPong ? 0 : consumer * kRows;
    const Operands operands{ptx::operand_descriptor(stages_ + first_row * kSwizzleBytes),
                            ptx::operand_descriptor(stages_ + kM * kSwizzleBytes)};
    WarpBoxes<kBoxes> boxes(shared_ + kBoxesAt + warp * kBoxes * kBoxBytes, problem,
                            params_.output);
    PingPongBarrier ping_pong(stages_ + kPingPongAt, consumer);

    bool mine = !kPingPong || consumer == 0;
    for (int item = first_item_; item < params_.scheduler.items();
         item += item_step_, mine ^= kPingPong) {
      const WorkTile tile = params_.scheduler.tile(item, rank_);
      if (!mine) {
        pipeline_.skip(tile.blocks);
        continue;
      }
      const Corner corner{tile.out_outer, tile.inner, tile.m * kM + first_row + warp % 4 * kBoxRows,
                          tile.n * params_.b.source_rows};
      prefetch_c<T, kRowBlocks, kN>(problem, corner, kWgmmaM);

      float sums[kRowBlocks][kN / 2] = {};
      const bool is_whole = !kSplitsK || params_.cluster_k == 1;
      if (problem.epilogue.bias.data != nullptr && is_whole)
        start_from_bias<T>(problem, sums, corner, kWgmmaM);
      if constexpr (kArithmetic == Arithmetic::Tf32x3) {
        multiply_and_promote<kStageBytes>(sums, pipeline_, operands, tile.blocks);
      } else if (kTransposesA && params_.a.major == Major::MN) {
        if constexpr (kTransposesA) {
          multiply_through_registers<kStageBytes>(sums, pipeline_, stages_, warp * kBoxRows,
                                                  operands.b, tile.blocks);
        }
      } else {
        ptx::pin_registers(sums);
        if (kPingPong) ping_pong.wait();
        const auto pass_turn = [&] {
          if (kPingPong) ping_pong.pass();
        };
        with_majors<kIs16BitFloat<T>, kIs16BitFloat<T> && kN >= kSwizzleElements>(
            params_.a.major, params_.b.major, [&]<class Layout>(Layout) {
              multiply_blocks<kArithmetic, Layout, kStageBytes>(sums, pipeline_, operands,
                                                                tile.blocks, true, pass_turn);
            });
      }
      if constexpr (kSplitsK) {
        if (!is_whole) return finish_in_cluster(sums[0], corner, warp);
      }
      finish_tile<kArithmetic>(problem, params_.output, sums, corner, boxes);
    }
    boxes.drain();
  }

 private:
  static constexpr int kM = kTile.m, kN = kTile.n, kBoxes = kTile.boxes;
  static constexpr bool kPingPong = kTile.ping_pong, kSplitsK = kTile.splits_k_in_cluster();
  static constexpr int kRows = kTile.consumer_rows(), kRowBlocks = kRows / kWgmmaM;
  static constexpr bool kTransposesA = !kIs16BitFloat<T> && kTile.reads_mn_major_a(kArithmetic);
  static constexpr int kBlockK = kSwizzleBytes / sizeof(T);
  static constexpr int kStages = kTile.stages(), kStageBytes = kTile.stage_bytes();

  // Shared memory: the stages, the warps' boxes, the barriers.
  static constexpr int kBoxesAt = kStages * kStageBytes;
  static constexpr int kBarriersAt = kBoxesAt + kTile.box_bytes();
  static constexpr int kPingPongAt = kBarriersAt + Pipeline<kStages>::kBytes;
  static constexpr int kBuffersFreeAt = kPingPongAt + PingPongBarrier::kBytes;
  static constexpr int kArrivedAt = kBuffersFreeAt + ptx::Barrier::kBytes;
  static_assert(kArrivedAt + ptx::Barrier::kBytes <= kTile.shared_bytes());

  // With split-K in a cluster a CTA has just one tile, so its reduction buffer then takes the
  // stages' place.
  TW_DEVICE ClusterReduction<4 * kConsumers, kN / 8> cluster_reduction(int warp) const {
    static_assert(!kSplitsK || reduction_buffer_bytes(kM, kN) <= kBoxesAt);
    return {stages_, {stages_ + kArrivedAt}, params_.cluster_k, warp};
  }

  TW_DEVICE ptx::Barrier buffers_free() const { return {stages_ + kBuffersFreeAt}; }

  TW_DEVICE void init_barriers() const {
    pipeline_.init(params_.a.producers + params_.b.producers, kPingPong ? 4 : 4 * kConsumers);
    if (kPingPong) PingPongBarrier(stages_ + kPingPongAt, 0).init();
    if (kSplitsK && params_.cluster_k > 1) {
      buffers_free().init(4 * kConsumers * params_.cluster_k);
      cluster_reduction(0).init();
    }
    ptx::fence_barrier_init();
  }

  // Waits until the barriers and the operands are ready. Threads that have left do not count.
  TW_DEVICE void start() const {
    if (params_.multicast_ctas > 1 || params_.cluster_k > 1) {
      ptx::sync_cluster();
    } else {
      ptx::sync_cta();
    }
    wait_for_previous_kernel();
  }

  TW_DEVICE void finish_in_cluster(const float (&sums)[kN / 2], Corner corner, int warp) const {
    if (lane_index() < params_.cluster_k) buffers_free().arrive_at(lane_index());
    buffers_free().wait(0);
    cluster_reduction(warp).add_up(sums, [&](int its_warp, int index, float4 fragment) {
      params_.register_store.template finish<T>(
          params_.problem,
          {corner.outer, corner.inner, corner.row + (its_warp - warp) * kBoxRows,
           corner.col + 8 * index},
          fragment);
    });
  }

  template <int kSideRows, int kSpan, class Loader>
  TW_DEVICE void produce_side(const Loader& loader, int WorkTile::* index, int offset,
                              int producer) {
    if (producer >= loader.producers) return;
    loader.prefetch_map(producer);
    for (int item = first_item_; item < params_.scheduler.items(); item += item_step_) {
      const WorkTile tile = params_.scheduler.tile(item, rank_);
      const typename Loader::template TileLoads<kSideRows, kSpan> loads(loader, tile, tile.*index,
                                                                        rank_, producer);
      if (item == first_item_) start();  // only now, to overlap the above with `prepare`
      const int end = (tile.first_block + tile.blocks) * kBlockK;
#pragma unroll 1
      for (int k = tile.first_block * kBlockK; k < end; k += kBlockK, pipeline_.advance()) {
        const ptx::Barrier full = pipeline_.begin_fill(loads.bytes());
        loads.load(stages_ + pipeline_.stage() * kStageBytes + offset, k, full);
      }
    }
    pipeline_.drain();
  }

  const Params& params_;
  std::byte* shared_;
  std::uint32_t stages_;
  Pipeline<kStages> pipeline_;
  int rank_;
  int first_item_;
  int item_step_;
};

template <Arithmetic kArithmetic, int kTileIndex>
__global__ void __launch_bounds__(Cta<kArithmetic, kTileIndex>::kThreads, 1)
    gemm_kernel(const __grid_constant__ Params params) {
  using Roles = Cta<kArithmetic, kTileIndex>;
  Roles cta(params, ptx::swizzled_shared);

  // The shuffle tells the compiler that a warp branches as one.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);

  // The warpgroups start with equal shares of the registers. The producers hand over most of
  // theirs.
  if (warp < 4) {
    if constexpr (Roles::kConsumers > 1) ptx::shrink_registers<24>();
    if (ptx::elect_one()) cta.produce(warp);
  } else {
    cta.prepare(warp - 4);
    if constexpr (Roles::kConsumers > 1) ptx::grow_registers<480 / Roles::kConsumers>();
    cta.consume(warp - 4);
  }
}

inline Params make_params(const GemmLaunch& launch, const DenseScheduler& scheduler,
                          unsigned ctas) {
  const GemmProblem& problem = launch.problem;
  const GemmPlan& plan = launch.plan;
  const int cluster_cols = plan.cluster_n * plan.tile_n / (problem.gated ? 2 : 1);
  const Side<1> a{{problem.a},
                  problem.m,
                  plan.a.major,
                  plan.tile_m,
                  {plan.cluster_n, plan.cluster_m},
                  problem.n <= cluster_cols};
  const Side<2> b{{problem.b, problem.up},
                  problem.n,
                  plan.b.major,
                  plan.tile_n,
                  {plan.cluster_m, 1},
                  problem.m <= plan.cluster_m * plan.tile_m};
  return {OperandPrefetch(launch, ctas * 128 * kWgmmaTiles[plan.tile].consumers),
          make_loader(a, launch),
          make_loader(b, launch),
          make_output(launch),
          problem,
          scheduler,
          plan.cluster_m * plan.cluster_n,
          plan.cluster_k,
          RegisterStore(launch)};
}

template <Arithmetic kArithmetic>
void launch_tiled(const GemmLaunch& request) {
  constexpr int kBlockK = kArithmetic == Arithmetic::Tf32x3
                              ? kTf32x3Block
                              : kSwizzleBytes / sizeof(ElementOf<kArithmetic>);
  const GemmPlan& plan = request.plan;
  const DenseScheduler scheduler(request.problem, plan, kBlockK, request.target.sm_count);
  const unsigned cluster = plan.cluster_size();
  // The fewest clusters that need no more waves: the others would only compete for L2.
  const int waves = plan.cluster_k > 1
                        ? 1
                        : ceil_div(scheduler.items(), request.target.clusters_at_once(cluster));
  const unsigned ctas = ceil_div(scheduler.items(), waves) * cluster;
  const Params params = make_params(request, scheduler, ctas);
  with_constant<kWgmmaTiles.size()>(request.plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    constexpr WgmmaTile kTile = kWgmmaTiles[kIndex];
    if constexpr (kTile.fits(kArithmetic)) {
      launch<gemm_kernel<kArithmetic, kIndex>>(
          {ctas, kTile.threads(), kTile.shared_bytes(), cluster}, request.stream, params);
    }
  });
}

}  // namespace tilewright::gpu::sm90
