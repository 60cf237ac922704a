// The FMA kernel's epilogue and its store paths.
#pragma once

#include "gemm/cuda/epilogue.cuh"
#include "gemm/plan/fma_tiles.hpp"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu::simt {

/// A thread owns groups of 4 rows spread over the tile, and a vector of 4 columns in each half of
/// it: so its reads of shared memory are 16 bytes wide and free of conflicts, and in a gated
/// product it holds both sums of an output.
template <int kTileIndex>
struct ThreadPlace {
  static constexpr FmaTile kTile = kFmaTiles[kTileIndex];
  static constexpr int kWidth = 4, kRows = kTile.thread_rows, kCols = FmaTile::kThreadCols;
  static constexpr int kThreadsN = kTile.n / kCols, kLanesN = std::min(kThreadsN, 8);

  int slice;  ///< of each k-block
  int row;    ///< its first, in the tile
  int col;

  TW_DEVICE ThreadPlace() {
    const unsigned thread = kSlices == 1 ? threadIdx.x : threadIdx.x % kSliceThreads;
    const int warp = static_cast<int>(thread / 32), lane = static_cast<int>(thread % 32);
    slice = kSlices == 1 ? 0 : static_cast<int>(threadIdx.x / kSliceThreads);
    row = (warp / kWarpsN * (32 / kLanesN) + lane / kLanesN) * kWidth;
    col = (warp % kWarpsN * kLanesN + lane % kLanesN) * kWidth;
  }

  /// How far its row `i` is below its first.
  static TW_DEVICE int below(int i) { return i / kWidth * kRowSpread + i % kWidth; }

 private:
  static constexpr int kSlices = kTile.slices, kSliceThreads = kTile.threads() / kSlices;
  static constexpr int kWarpsN = kThreadsN / kLanesN, kRowSpread = kTile.m / (kRows / kWidth);
};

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
template <class T, int kTileIndex, bool kUpdates>
class TileEpilogue {
 public:
  using W = Wide<T>;
  using Place = ThreadPlace<kTileIndex>;
  using Sums = W[Place::kRows][Place::kCols];

  TW_DEVICE TileEpilogue(const GemmProblem& problem, const Position& corner)
      : problem_(problem), corner_(corner) {}

  /// `shared` is the stages' memory.
  TW_DEVICE void finish(const Sums& sums, StorePath store_path, W* shared) const {
    if constexpr (kSlices > 1) {
      add_up_slices(sums, shared);
    } else if (store_path == StorePath::Vectors) {
      store_vectors(sums);
    } else if (kUpdates || store_path == StorePath::Coalesced) {
      store_coalesced(sums, shared);
    } else {
      finish_rows(sums);
    }
  }

 private:
  static constexpr FmaTile kTile = Place::kTile;
  static constexpr int kM = kTile.m, kN = kTile.n, kSlices = kTile.slices;
  static constexpr int kWidth = Place::kWidth, kRows = Place::kRows;
  static constexpr int kThreads = kTile.threads(), kTileVectors = kM * kN / kWidth;
  static_assert(kSlices == 1 || kSlices * kM * kN <= kTile.shared_elements());
  using Vector = Packed<W, kWidth>;

  static TW_DEVICE Vector vector_of(const Sums& sums, int i, int half) {
    const W* values = sums[i] + half * kWidth;
    return {values[0], values[1], values[2], values[3]};
  }

  TW_DEVICE W bias_at(const Position& at) const {
    const bool has_bias = problem_.epilogue.bias.data != nullptr && at.col < problem_.n;
    return has_bias ? W(*element_at<const T>(problem_.epilogue.bias, at)) : 0;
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

  // In straight-line code: the few warps of a large tile cannot hide the branches of finish_rows.
  TW_DEVICE void store_vectors(const Sums& sums) const {
    const std::int64_t rows_left = problem_.m - corner_.row - mine_.row;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Position at = position(mine_.row, mine_.col + half * kN / 2);
      if (at.col >= problem_.n) return;
      Vector bias;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) bias[e] = bias_at({at.outer, at.inner, 0, at.col + e});
      Vector c[kRows] = {};
      if constexpr (kUpdates) load_c(c, half);
      W* out = element_at<W>(problem_.out, at);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        Vector vector;
#pragma unroll
        for (int e = 0; e < kWidth; ++e) vector[e] = sums[i][half * kWidth + e] + bias[e];
        if constexpr (kUpdates) vector = updated(vector_of(sums, i, half), c[i]);
        if (Place::below(i) < rows_left) {
          store_aligned(out + Place::below(i) * problem_.out.row_stride, vector);
        }
      }
    }
  }

  // Misaligned vectors would write each sector four times. So a warp transposes them in `shared`,
  // and its lanes store neighbours.
  TW_DEVICE void store_coalesced(const Sums& sums, W* shared) const {
    constexpr int kWarpCols = Place::kLanesN * kWidth, kRowsApart = 32 / kWarpCols * kWidth;
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int row = __shfl_sync(~0U, mine_.row, 0) + lane / kWarpCols * kWidth;
    const int col = __shfl_sync(~0U, mine_.col, 0) + lane % kWarpCols;
    const std::int64_t pitch = problem_.out.row_stride;
    shared += threadIdx.x / 32 * 32 * kWidth;
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Position at = position(row, col + half * kN / 2);
      const int rows_left = at.col < problem_.n ? min(problem_.m - at.row, std::int64_t{kM}) : 0;
      const W bias = bias_at(at);
      Vector c[kRows] = {};
      if constexpr (kUpdates) load_c(c, half);
      W* out = element_at<W>(problem_.out, at);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Vector own = vector_of(sums, i, half);
        reinterpret_cast<Vector*>(shared)[lane] = kUpdates ? updated(own, c[i]) : own;
        __syncwarp();
#pragma unroll
        for (int e = 0; e < kWidth; ++e) {
          const int below = Place::below(i) + e * kRowsApart;
          const W value = shared[32 * e + lane] + bias;
          if (below < rows_left) out[below * pitch] = value;
        }
        __syncwarp();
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

  // Split-K within the CTA: the slices put their sums in `shared`, and every thread adds up some of
  // them in order.
  TW_DEVICE void add_up_slices(const Sums& sums, W* shared) const {
    Vector* const vectors = reinterpret_cast<Vector*>(shared);
    __syncthreads();  // they take the stages' place
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      const int row = mine_.slice * kM + mine_.row + Place::below(i / 2);
      vectors[(row * kN + mine_.col + i % 2 * kN / 2) / kWidth] = vector_of(sums, i / 2, i % 2);
    }
    __syncthreads();

    const auto total = [vectors](int index) {
      Vector sum = vectors[index];
#pragma unroll
      for (int slice = 1; slice < kSlices; ++slice) {
        const Vector part = vectors[slice * kTileVectors + index];
#pragma unroll
        for (int e = 0; e < kWidth; ++e) sum[e] += part[e];
      }
      return sum;
    };
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < kTileVectors; index += kThreads) {
      const int col = index * kWidth % kN;
      const Position at = position(index * kWidth / kN, col);
      if (at.row >= problem_.m || at.col >= problem_.n || (problem_.gated && col >= kN / 2))
        continue;
      Vector values = total(index);
      const Vector ups = problem_.gated ? total(index + kN / 2 / kWidth) : Vector{};
      finish_vector<T>(problem_, at, values.values, ups.values);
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
