// The FMA kernel's two main loops, one for each loader.
#pragma once

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/simt/async_loader.cuh"
#include "gemm/cuda/simt/register_loader.cuh"
#include "gemm/cuda/simt/register_tile.cuh"

namespace tilewright::gpu::simt {

/// One CTA's part of the product. The second half of its b tile comes from `up`, if it is gated.
struct TileWork {
  WorkTile tile;
  std::int64_t first_row;
  std::int64_t first_col;
  int k;  ///< how many columns of the operands it sums
};

/// A multistage pipeline of cp.async.
template <FmaTile kTile>
class AsyncLoop {
 public:
  using Multiplier = BlockMultiplier<float, kTile>;

  explicit AsyncLoop(const GemmProblem& problem)
      : a_(CopyPattern::of(problem.a, problem.m, problem.k)),
        b_(CopyPattern::of(problem.b, problem.n, problem.k)) {
    if (problem.gated && b_ != CopyPattern::of(problem.up, problem.n, problem.k)) {
      b_.kind = CopyPattern::Kind::Strided;
    }
  }

  TW_DEVICE void run(typename Multiplier::Sums& sums, const GemmProblem& problem,
                     const TileWork& work, float* shared) const {
    const std::uint32_t address = ptx::shared_address(shared);
    const auto start_at = [&](std::int64_t row) {
      return Position{work.tile.outer, work.tile.inner, row,
                      std::int64_t{work.tile.first_block} * kK};
    };
    AsyncLoader<kTile.m, kK, kThreads, Layout::kPitchA> a(a_, problem.a, problem.m,
                                                          start_at(work.first_row), address);
    // Each half of the CTA copies a half of b's tile.
    const int b_row = threadIdx.x < kThreads / 2 ? 0 : kTile.n / 2;
    AsyncLoader<kTile.n / 2, kK, kThreads / 2, Layout::kPitchB> b(
        b_, problem.gated && b_row > 0 ? problem.up : problem.b, problem.n,
        start_at(work.first_col + (problem.gated ? 0 : b_row)),
        address + (Layout::kStartOfB + b_row) * sizeof(float));
    const auto await_block = [] {
      ptx::wait_copies<kStages - 2>(kStages - 2);
      __syncthreads();
    };

    // The last block goes first: it alone may be cut short, so the main loop need not test for
    // that.
    const int last = work.tile.blocks - 1;
    wait_for_previous_kernel();
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      if (stage <= last) {
        const int block = stage == 0 ? last : stage - 1;
        a.fetch_part(stage * kStageBytes, block, work.k - block * kK);
        b.fetch_part(stage * kStageBytes, block, work.k - block * kK);
      }
      ptx::commit_copies();
    }
    a.advance(kStages - 2);
    b.advance(kStages - 2);
    await_block();

    Multiplier multiplier(shared);
    unsigned stage = 0, free_stage = kLastStage;
#pragma unroll 1
    for (int blocks = last + 1; blocks > 0; --blocks) {
      if (blocks >= kStages) a.fetch(free_stage), b.fetch(free_stage);
      ptx::commit_copies();
      multiplier.add_block(sums, stage, [&] {
        await_block();
        free_stage = stage;
        return stage = stage == kLastStage ? 0 : stage + kStageBytes;
      });
    }
  }

 private:
  using Layout = StageLayout<kTile>;
  static constexpr int kK = kTile.k, kThreads = kTile.threads(), kStages = kTile.stages;
  static constexpr unsigned kStageBytes = kTile.stage_elements() * sizeof(float);
  static constexpr unsigned kLastStage = (kStages - 1) * kStageBytes;

  CopyPattern a_, b_;
};

/// Double buffering: global loads run a block ahead, in registers.
template <class T, FmaTile kTile>
class RegisterLoop {
 public:
  using W = Wide<T>;
  using Multiplier = BlockMultiplier<W, kTile>;

  explicit RegisterLoop(const GemmProblem& problem)
      : a_(Operand::of(problem.a, problem.m, problem.k, sizeof(T))),
        upper_b_(Operand::of(problem.b, problem.n, problem.k, sizeof(T))),
        lower_b_(problem.gated ? Operand::of(problem.up, problem.n, problem.k, sizeof(T))
                               : upper_b_) {}

  TW_DEVICE void run(typename Multiplier::Sums& sums, const GemmProblem& problem,
                     const TileWork& work, W* shared) const {
    const WorkTile& tile = work.tile;
    RegisterLoader<T, kM, kK, kThreads, Layout::kPitchA> a(a_, tile, work.first_row);
    RegisterLoader<T, kN / 2, kK, kThreads, Layout::kPitchB> upper_b(upper_b_, tile,
                                                                     work.first_col);
    RegisterLoader<T, kN / 2, kK, kThreads, Layout::kPitchB> lower_b(
        lower_b_, tile, work.first_col + (problem.gated ? 0 : kN / 2));
    const auto each_loader = [&](auto&& body) { body(a), body(upper_b), body(lower_b); };
    const bool packed = a.is_packed() && upper_b.is_packed() && lower_b.is_packed();
    int k_left = work.k;
    // Prefetches go past L1, so those of many CTAs for the same cache line would queue up at L2.
    const auto is_first_to_read = [&](const Matrix& matrix) {
      return (tile.inner == 0 || matrix.inner_stride != 0) &&
             (tile.outer == 0 || matrix.outer_stride != 0);
    };
    const bool leads_a = tile.n == 0 && is_first_to_read(problem.a);
    const bool leads_b = tile.m == 0 && is_first_to_read(problem.b);
    const auto prefetch = [&](int blocks) {
      if (leads_a) a.prefetch(blocks, k_left);
      if (leads_b) upper_b.prefetch(blocks, k_left), lower_b.prefetch(blocks, k_left);
    };
    const auto fetch = [&] {
      if (packed && k_left >= kK) {
        each_loader([](auto& loader) { loader.fetch_packed(); });
      } else {
        each_loader([&](auto& loader) { loader.fetch(k_left); });
      }
      if constexpr (kBlocksAhead > 0) prefetch(kBlocksAhead);
      k_left -= kK;
    };
    const auto commit = [&](W* stage) {
      a.commit(stage);
      upper_b.commit(stage + Layout::kStartOfB);
      lower_b.commit(stage + Layout::kStartOfB + kN / 2);
      __syncthreads();
    };

#pragma unroll 1
    for (int block = 0; block < kBlocksAhead && block * kK < k_left; ++block) prefetch(block);
    wait_for_previous_kernel();
    fetch();
    commit(shared);
    Multiplier multiplier(shared);
    unsigned stage = 0;
#pragma unroll 1
    while (k_left > -kK) {
      fetch();
      multiplier.add_block(sums, stage, [&] {
        stage = kStageBytes - stage;
        commit(reinterpret_cast<W*>(reinterpret_cast<std::byte*>(shared) + stage));
        return stage;
      });
    }
  }

 private:
  using Layout = StageLayout<kTile>;
  static constexpr int kM = kTile.m, kN = kTile.n, kK = kTile.k, kThreads = kTile.threads();
  static constexpr unsigned kStageBytes = kTile.stage_elements() * sizeof(W);
  // A small tile is done with a block long before memory has brought the next.
  static constexpr int kBlocksAhead = kM * kN <= 4096 ? 4 : 0;

  Operand a_, upper_b_, lower_b_;
};

}  // namespace tilewright::gpu::simt
