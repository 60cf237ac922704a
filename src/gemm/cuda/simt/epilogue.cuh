// The epilogue of the FMA tiles in which one thread holds the whole sum of a result.
#pragma once

#include "gemm/cuda/epilogue.cuh"
#include "gemm/cuda/simt/register_tile.cuh"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu::simt {

/// The first two are in straight-line code, for the epilogues that fma_unrolls names.
enum class StorePath : std::uint8_t { Vectors, Coalesced, General };

inline StorePath store_path_of(const GemmProblem& problem) {
  const int bytes = size_of(problem.out_dtype);
  if (!fma_unrolls(problem.steps(), problem.dtype, problem.out_dtype) ||
      problem.epilogue.bias.row_stride != 0 || problem.out.col_stride != 1) {
    return StorePath::General;
  }
  return problem.n % 4 == 0 && has_aligned_rows(problem.out, problem.m, problem.n, bytes)
             ? StorePath::Vectors
             : StorePath::Coalesced;
}

/// Finishes the tile at `corner`. With kUpdates the straight-line paths do kUpdateSteps instead of
/// the bias, and are the only ones.
template <class T, FmaTile kTile, bool kUpdates>
class TileEpilogue {
 public:
  using W = Wide<T>;
  using Place = ThreadPlace<kTile>;
  using Sums = W[Place::kRows][Place::kCols];

  TW_DEVICE TileEpilogue(const GemmProblem& problem, const Position& corner)
      : problem_(problem), corner_(corner) {}

  /// `shared` is the stages' memory.
  TW_DEVICE void finish(const Sums& sums, StorePath store_path, W* shared) const {
    if (store_path == StorePath::Vectors) {
      store_vectors(sums);
    } else if (kUpdates || store_path == StorePath::Coalesced) {
      store_coalesced(sums, shared);
    } else {
      finish_rows(sums);
    }
  }

 private:
  static constexpr int kM = kTile.m, kN = kTile.n;
  static constexpr int kWidth = Place::kWidth, kRows = Place::kRows;
  using Vector = Packed<W, kWidth>;

  TW_DEVICE W bias_at(const Position& at) const {
    return at.col < problem_.n ? W(*element_at<const T>(problem_.epilogue.bias, at)) : 0;
  }

  // This thread's c in one half of the tile. It is all loaded before any of it is stored: c may be
  // the result, so a load that followed a store would wait for it.
  TW_DEVICE void load_c(Vector (&terms)[kRows], int half) const {
    const Matrix& c = problem_.epilogue.c;
    const Position at = position(mine_.row, mine_.col + half * kN / 2);
    if (c.data == nullptr || at.row >= problem_.m || at.col >= problem_.n) return;
    // Past an edge the last row or column will do, since those sums are never stored.
    const auto last_row = static_cast<int>(min(problem_.m - at.row, std::int64_t{kM})) - 1;
    const auto last_col = static_cast<int>(min(problem_.n - at.col, std::int64_t{kWidth})) - 1;
    const T* first = element_at<const T>(c, at);
    const auto row = [&](int i) { return first + min(Place::below(i), last_row) * c.row_stride; };
    if (last_col == kWidth - 1 && c.col_stride == 1 && is_aligned_for<Vector>(first) &&
        is_aligned_for<Vector>(first + c.row_stride)) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) terms[i] = *reinterpret_cast<const Vector*>(row(i));
    } else {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int e = 0; e < kWidth; ++e) terms[i][e] = row(i)[min(e, last_col) * c.col_stride];
      }
    }
  }

  TW_DEVICE Vector updated(Vector values, const Vector& c) const {
    scale(problem_.epilogue, values.values);
#pragma unroll
    for (int e = 0; e < kWidth; ++e)
      values[e] = fma(problem_.epilogue.beta.as<W>(), c[e], values[e]);
    return values;
  }

  // This thread's results in one half of the tile.
  TW_DEVICE void finish_half(Vector (&results)[kRows], const Sums& sums, int half) const {
    Vector bias = {}, c[kRows] = {};
    if constexpr (kUpdates) {
      load_c(c, half);
    } else if (problem_.epilogue.bias.data != nullptr) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e)
        bias[e] = bias_at(position(0, mine_.col + half * kN / 2 + e));
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) results[i][e] = sums[i][half * kWidth + e] + bias[e];
      if constexpr (kUpdates) results[i] = updated(results[i], c[i]);
    }
  }

  // In straight-line code: the few warps of a large tile cannot hide the branches of finish_rows.
  TW_DEVICE void store_vectors(const Sums& sums) const {
    const std::int64_t rows_left = problem_.m - corner_.row - mine_.row;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Position at = position(mine_.row, mine_.col + half * kN / 2);
      if (at.col >= problem_.n) return;
      Vector results[kRows];
      finish_half(results, sums, half);
      W* out = element_at<W>(problem_.out, at);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        if (Place::below(i) < rows_left) {
          store_aligned(out + Place::below(i) * problem_.out.row_stride, results[i]);
        }
      }
    }
  }

  // Memory is slow to take a part of a sector, and misaligned vectors would write nothing else. So
  // the results pass through `shared`, a band of rows at a time. A warp then stores a row in whole
  // cache lines, but for its two ends.
  TW_DEVICE void store_coalesced(const Sums& sums, W* shared) const {
    constexpr int kBands = kRows / kWidth, kBandRows = kM / kBands;
    constexpr int kPitch = kN + FmaTile::kPadding, kWarps = kTile.threads() / 32;
    static_assert(kBandRows * kPitch <= kTile.shared_elements());
    Vector results[2][kRows];
#pragma unroll
    for (int half = 0; half < 2; ++half) finish_half(results[half], sums, half);

    const int lane = static_cast<int>(threadIdx.x % 32), warp = static_cast<int>(threadIdx.x / 32);
    const auto rows = static_cast<int>(min(problem_.m - corner_.row, std::int64_t{kM}));
    const auto cols = static_cast<unsigned>(min(problem_.n - corner_.col, std::int64_t{kN}));
    W* out = element_at<W>(problem_.out, position(warp, 0));
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < 2 * kWidth; ++i) {
        *reinterpret_cast<Vector*>(shared + (mine_.row + i / 2) * kPitch + mine_.col +
                                   i % 2 * kN / 2) = results[i % 2][band * kWidth + i / 2];
      }
      __syncthreads();
#pragma unroll 4
      for (int row = warp; row < warp + kBandRows;
           row += kWarps, out += kWarps * problem_.out.row_stride) {
        const unsigned inside = band * kBandRows + row < rows ? cols : 0;
        const int first =
            lane - static_cast<int>(reinterpret_cast<std::uintptr_t>(out) / sizeof(W) % 32);
        const W* const from = shared + row * kPitch + first;
        W* const to = out + first;
#pragma unroll
        for (int col = 0; col <= kN; col += 32) {
          if (static_cast<unsigned>(first + col) < inside) to[col] = from[col];
        }
      }
    }
  }

  TW_DEVICE void finish_rows(const Sums& sums) const {
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      Position at = position(mine_.row + Place::below(i), mine_.col);
      if (at.row >= problem_.m) break;
      W row[Place::kCols];
      select_vector(row, sums, i);
      W values[] = {row[0], row[1], row[2], row[3]};
      const W second[] = {row[4], row[5], row[6], row[7]};
#pragma unroll 1
      for (int half = problem_.gated; half < 2 && at.col < problem_.n; ++half, at.col += kN / 2) {
        finish_vector<T>(problem_, at, values, second);
#pragma unroll
        for (int e = 0; e < kWidth; ++e) values[e] = second[e];
      }
    }
  }

  TW_DEVICE Position position(int row, int col) const {
    return {corner_.outer, corner_.inner, corner_.row + row, corner_.col + col};
  }

  const GemmProblem& problem_;
  Position corner_;
  Place mine_;
};

}  // namespace tilewright::gpu::simt
