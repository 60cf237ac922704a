// The Ampere GEMM, which every later GPU runs too: a CTA per tile, mma.sync, and a multistage
// cp.async pipeline whose depth the planner takes from the device's shared memory.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/fragment_epilogue.cuh"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/sm80/loader.cuh"
#include "gemm/cuda/sm80/warp_tile.cuh"

namespace tilewright::gpu::sm80 {

struct Params {
  GemmProblem problem;
  DenseScheduler scheduler;
  Matrix lower_b;  ///< the source of the b tile's second half: `up` if gated, else b again
  Major a_major;
  Major b_major;
  StoreOrder order;
  int stages;
};

template <Arithmetic kArithmetic, int kTileIndex>
class Cta {
 public:
  using T = ElementOf<kArithmetic>;
  static constexpr MmaTile kTile = kMmaTiles[kTileIndex];
  static constexpr int kThreads = kTile.threads();
  static constexpr bool kIsFp64 = kArithmetic == Arithmetic::Fp64;
  static constexpr int kResident = kIsFp64 ? kTile.resident_in_fp64() : 1;

  TW_DEVICE Cta(const Params& params, std::byte* shared)
      : params_(params),
        shared_(shared),
        tile_(params.scheduler.tile(cta_index())),
        warp_(static_cast<int>(threadIdx.x / 32)),
        warp_row_(warp_ / kWarpsN * kRows),
        warp_col_(warp_ % kWarpsN * (params.problem.gated ? kCols / 2 : kCols)),
        tile_col_(tile_.n * (params.problem.gated ? kN / 2 : kN)) {}

  TW_DEVICE void run() const {
    const GemmProblem& problem = params_.problem;
    prefetch_c<T, kRows / 16, kCols>(problem, corner(), kBoxRows);
    Sums sums = {};
    if (problem.epilogue.bias.data != nullptr)
      start_from_bias<T>(problem, sums, corner(), kBoxRows);
    constexpr bool kTransposes = kIs16BitFloat<T> || kIsFp64;
    with_majors<kTransposes, kTransposes && kN / 2 % kBlockK == 0>(
        params_.a_major, params_.b_major, [&]<class Layout>(Layout) { multiply<Layout>(sums); });

    // The boxes take the stages' place. Float64 needs none.
    ptx::wait_copies<0>(0);
    if constexpr (!kIsFp64) __syncthreads();
    WarpBox box{shared_ + warp_ * kBoxBytes, problem, params_.order};
    finish_fragments<T>(problem, sums, Cta(params_, shared_).corner(), kBoxRows, box);
  }

 private:
  static constexpr int kM = kTile.m, kN = kTile.n, kWarpsN = kTile.warps_n;
  static constexpr int kRows = kTile.warp_rows(), kCols = kTile.warp_cols();
  static constexpr int kStageBytes = kTile.stage_bytes(), kBlockK = kSwizzleBytes / sizeof(T);
  static constexpr int kParts = kSteps - 1;  ///< of a stage: a, and the halves of b
  using Sums = Wide<T>[kRows / 16][kCols / 2];

  // Untraced, so that the epilogue works its tile out afresh: the main loop has no registers to
  // spare for it.
  static TW_DEVICE int cta_index() { return ptx::fresh_cta_index(); }

  TW_DEVICE Corner corner() const {
    return {tile_.out_outer, tile_.inner, tile_.m * kM + warp_row_, tile_col_ + warp_col_};
  }

  // Fragments are loaded a step ahead, so a block's last step hides the barrier. Each of the others
  // hides a part of the copies into the stage that the barrier before it freed.
  template <class Layout>
  TW_DEVICE void multiply(Sums& sums) const {
    const GemmProblem& problem = params_.problem;
    const int n = static_cast<int>(problem.n);
    DenseLoader<T, Layout::a, kM, kThreads> a(problem.a, tile_, tile_.m * kM,
                                              static_cast<int>(problem.m));
    DenseLoader<T, Layout::b, kN / 2, kThreads> upper_b(problem.b, tile_, tile_col_, n);
    DenseLoader<T, Layout::b, kN / 2, kThreads> lower_b(
        params_.lower_b, tile_, tile_col_ + (problem.gated ? 0 : kN / 2), n);
    const auto fill_part = [&](int part, std::uint32_t stage, auto&& load) {
      if (part == 0) load(a, stage);
      if (part == 1) load(upper_b, stage + kM * kSwizzleBytes);
      if (part == 2) load(lower_b, stage + (kM + kN / 2) * kSwizzleBytes);
      if (part == kParts - 1) ptx::commit_copies();
    };
    int blocks_left = tile_.blocks - 1;
    const auto load_next = [&](auto& loader, std::uint32_t to) {
      loader.load_next(to, blocks_left > 0);
    };
    const auto wait_for_oldest = [&] {
      ptx::wait_copies<MmaTile::kMaxStages - 2>(params_.stages - 2);
      __syncthreads();
    };

    // The last block goes first: it alone may be ragged, and such copies take many instructions.
    const std::uint32_t first_stage = ptx::shared_address(shared_);
    const std::uint32_t last_stage = first_stage + (params_.stages - 1) * kStageBytes;
    const int last_k = static_cast<int>(problem.k) - (tile_.first_block + blocks_left) * kBlockK;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      fill_part(part, first_stage, [&](auto& loader, std::uint32_t to) {
        loader.load_ragged(to, blocks_left, last_k);
      });
    }
    std::uint32_t filling = first_stage + kStageBytes;
#pragma unroll 1
    for (; filling < last_stage; filling += kStageBytes, --blocks_left) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) fill_part(part, filling, load_next);
    }
    wait_for_oldest();

    const WarpReaders<T, Layout> readers{
        warp_row_, {kM + warp_col_, kM + warp_col_ + (problem.gated ? kN / 2 : kCols / 2)}};
    std::uint32_t stage = first_stage;
    Fragments<kArithmetic, kRows, kCols> fragments[2];
    const auto load_step = [&](int step) { fragments[step % 2].load(readers, stage, step); };
    load_step(0);

#pragma unroll 1
    for (int block = 0; block < tile_.blocks; ++block, --blocks_left) {
      // Tensor cores truncate as they accumulate: 3xTF32 adds up each block apart (Ootomo and
      // Yokota, 2022).
      Sums of_block = {};
      Sums& target = kArithmetic == Arithmetic::Tf32x3 ? of_block : sums;
#pragma unroll
      for (int step = 0; step < kParts; ++step) {
        load_step(step + 1);
        fill_part(step, filling, load_next);
        fragments[step % 2].multiply_into(target);
      }
      wait_for_oldest();
      filling = stage;
      stage = stage == last_stage ? first_stage : stage + kStageBytes;
      load_step(0);
      fragments[1].multiply_into(target);

      if constexpr (kArithmetic == Arithmetic::Tf32x3) {
#pragma unroll
        for (int i = 0; i < kRows / 16; ++i) {
#pragma unroll
          for (int j = 0; j < kCols / 2; ++j) sums[i][j] += of_block[i][j];
        }
      }
    }
  }

  const Params& params_;
  std::byte* shared_;
  WorkTile tile_;
  int warp_;
  int warp_row_;
  int warp_col_;  ///< in the result, where a gated tile is half as wide
  int tile_col_;
};

template <Arithmetic kArithmetic, int kTileIndex>
__global__ void __launch_bounds__(Cta<kArithmetic, kTileIndex>::kThreads,
                                  Cta<kArithmetic, kTileIndex>::kResident)
    gemm_kernel(const __grid_constant__ Params params) {
  auto* const shared = ptx::dynamic_shared<std::byte, 128>();
  const Cta<kArithmetic, kTileIndex> cta(params, shared);
  wait_for_previous_kernel();
  cta.run();
}

template <Arithmetic kArithmetic>
void launch_tiled(const GemmLaunch& request) {
  const GemmProblem& problem = request.problem;
  const GemmPlan& plan = request.plan;
  const Params params{problem,
                      DenseScheduler(problem, plan, kSwizzleBytes / sizeof(ElementOf<kArithmetic>),
                                     request.target.sm_count),
                      problem.gated ? problem.up : problem.b,
                      plan.a.major,
                      plan.b.major,
                      store_order(problem),
                      plan.stages};
  with_constant<kMmaTiles.size()>(plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    constexpr MmaTile kTile = kMmaTiles[kIndex];
    if constexpr (kTile.fits(kArithmetic)) {
      launch<gemm_kernel<kArithmetic, kIndex>>(
          {static_cast<unsigned>(params.scheduler.items()), kTile.threads(), plan.shared_bytes},
          request.stream, params);
    }
  });
}

}  // namespace tilewright::gpu::sm80
