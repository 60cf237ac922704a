// The register-tiled FMA GEMM, for every dtype, stride and GPU.
#pragma once

#include "cuda/gemm/dispatch.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/simt/loader.cuh"
#include "cuda/launch.cuh"

namespace tilewright::gpu::simt {

struct Params {
  GemmProblem problem;
  DenseScheduler scheduler;
  Operand a;
  Operand upper_b;
  Operand lower_b;  ///< the source of the b tile's second half: `up` if gated, else b again
};

/// A thread owns runs of 4 rows spread over the tile, and a run of 4 columns in each half of it: so
/// its reads of shared memory are 16 bytes wide and free of conflicts, and in a gated product it
/// holds both sums of an output.
template <class T, int kTileIndex>
class Cta {
 public:
  using W = Wide<T>;
  static constexpr FmaTile kTile = kFmaTiles[kTileIndex];
  static constexpr int kThreads = kTile.threads();
  static constexpr int kResident = kTile.resident(sizeof(T));

  TW_DEVICE Cta(const Params& params, W* shared)
      : params_(params),
        shared_(shared),
        tile_(params.scheduler.tile(static_cast<int>(blockIdx.x))),
        first_row_(std::int64_t{tile_.m} * kM),
        first_col_(std::int64_t{tile_.n} * (params.problem.gated ? kN / 2 : kN)) {
    constexpr int kLanesN = kThreadsN < 8 ? kThreadsN : 8, kWarpsN = kThreadsN / kLanesN;
    const int warp = static_cast<int>(threadIdx.x / 32), lane = static_cast<int>(threadIdx.x % 32);
    row_ = (warp / kWarpsN * (32 / kLanesN) + lane / kLanesN) * kRun;
    col_ = (warp % kWarpsN * kLanesN + lane % kLanesN) * kRun;
  }

  TW_DEVICE void run() const {
    Sums sums = {};
    multiply(sums);
    finish(sums);
  }

 private:
  static constexpr int kRun = Operand::kRun;
  static constexpr int kM = kTile.m, kN = kTile.n, kK = kTile.k;
  static constexpr int kRows = kTile.thread_rows, kCols = FmaTile::kThreadCols;
  static constexpr int kThreadsN = kN / kCols, kRowSpread = kM / (kRows / kRun);
  static constexpr int kPitchA = kM + FmaTile::kPadding, kPitchB = kN + FmaTile::kPadding;
  static constexpr int kStage = kK * (kPitchA + kPitchB);
  using Sums = W[kRows][kCols];
  using Run = Packed<W, kRun>;

  /// A thread's operands for one k.
  struct Slice {
    Run a[kRows / kRun];
    Run b[2];
  };

  TW_DEVICE void load(Slice& slice, const W* stage, int k) const {
#pragma unroll
    for (int i = 0; i < kRows / kRun; ++i) {
      slice.a[i] = *reinterpret_cast<const Run*>(stage + k * kPitchA + i * kRowSpread + row_);
    }
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      slice.b[j] =
          *reinterpret_cast<const Run*>(stage + kK * kPitchA + k * kPitchB + j * (kN / 2) + col_);
    }
  }

  // Back and forth, so that each FMA shares an operand with the last and takes it from the register
  // file's reuse cache.
  static TW_DEVICE void accumulate(Sums& sums, const Slice& slice) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int step = 0; step < kCols; ++step) {
        const int j = i % 2 == 0 ? step : kCols - 1 - step;
        sums[i][j] = fma(slice.a[i / kRun][i % kRun], slice.b[j / kRun][j % kRun], sums[i][j]);
      }
    }
  }

  // Two stages in shared memory and two slices in registers: global loads run a block ahead, and
  // shared loads one k ahead.
  TW_DEVICE void multiply(Sums& sums) const {
    DenseLoader<T, kM, kK, kThreads, kPitchA> a(params_.a, tile_, first_row_);
    DenseLoader<T, kN / 2, kK, kThreads, kPitchB> upper_b(params_.upper_b, tile_, first_col_);
    DenseLoader<T, kN / 2, kK, kThreads, kPitchB> lower_b(
        params_.lower_b, tile_, first_col_ + (params_.problem.gated ? 0 : kN / 2));
    const auto each_loader = [&](auto&& body) { body(a), body(upper_b), body(lower_b); };
    const bool packed = a.is_packed() && upper_b.is_packed() && lower_b.is_packed();
    int k_left = static_cast<int>(min(params_.problem.k - std::int64_t{tile_.first_block} * kK,
                                      std::int64_t{tile_.blocks} * kK));
    const auto fetch = [&] {
      if (packed && k_left >= kK) {
        each_loader([](auto& loader) { loader.fetch_packed(); });
      } else {
        each_loader([&](auto& loader) { loader.fetch_elements(k_left); });
      }
      k_left -= kK;
    };
    const auto commit = [&](W* stage) {
      a.commit(stage);
      upper_b.commit(stage + kK * kPitchA);
      lower_b.commit(stage + kK * kPitchA + kN / 2);
      __syncthreads();
    };

    int stage = 0;
    Slice slices[2];
    fetch();
    commit(shared_);
    load(slices[0], shared_, 0);
#pragma unroll 1
    while (k_left > -kK) {
      fetch();
#pragma unroll
      for (int k = 0; k < kK; ++k) {
        if (k == kK - 1) {
          stage = kStage - stage;
          commit(shared_ + stage);
        }
        load(slices[(k + 1) % 2], shared_ + stage, (k + 1) % kK);
        accumulate(sums, slices[k % 2]);
      }
    }
  }

  TW_DEVICE void finish(const Sums& sums) const {
    const GemmProblem& problem = params_.problem;
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      Position at{tile_.out_outer, tile_.inner,
                  first_row_ + row_ + i / kRun * kRowSpread + i % kRun, first_col_ + col_};
      if (at.row >= problem.m) break;
      W row[kCols];
      select_run(row, sums, i);
      W values[] = {row[0], row[1], row[2], row[3]};
      const W second[] = {row[4], row[5], row[6], row[7]};
#pragma unroll 1
      for (int half = problem.gated; half < 2 && at.col < problem.n; ++half, at.col += kN / 2) {
        finish_run<T>(problem, at, values, second);
#pragma unroll
        for (int e = 0; e < kRun; ++e) values[e] = second[e];
      }
    }
  }

  const Params& params_;
  W* shared_;
  WorkTile tile_;
  std::int64_t first_row_;
  std::int64_t first_col_;
  int row_;  ///< this thread's first, in the tile
  int col_;
};

template <class T, int kTileIndex>
__global__ void __launch_bounds__(Cta<T, kTileIndex>::kThreads, Cta<T, kTileIndex>::kResident)
    gemm_kernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(16) std::byte shared[];
  const Cta<T, kTileIndex> cta(params, reinterpret_cast<Wide<T>*>(shared));
  wait_for_previous_kernel();
  cta.run();
}

template <DType kDType>
void launch_tiled(const GemmLaunch& request) {
  using T = ElementType<kDType>;
  const GemmProblem& problem = request.problem;
  const auto operand = [&](const Matrix& matrix, std::int64_t rows) {
    return Operand::of(matrix, rows, problem.k, sizeof(T));
  };
  with_constant<kFmaTiles.size()>(request.plan.tile, [&]<int kIndex>(Constant<kIndex>) {
    constexpr FmaTile kTile = kFmaTiles[kIndex];
    if constexpr (kTile.fits(sizeof(T))) {
      const Params params{problem,
                          DenseScheduler(problem, request.plan, kTile.k,
                                         request.target.sm_count * kTile.resident(sizeof(T))),
                          operand(problem.a, problem.m), operand(problem.b, problem.n),
                          operand(problem.gated ? problem.up : problem.b, problem.n)};
      launch<gemm_kernel<T, kIndex>>({static_cast<unsigned>(params.scheduler.items()),
                                      kTile.threads(), request.plan.shared_bytes},
                                     request.stream, params);
    }
  });
}

}  // namespace tilewright::gpu::simt
