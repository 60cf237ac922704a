// The epilogue of the FMA tiles whose K is split among slices of the CTA, and perhaps among the
// CTAs of a cluster too.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/cluster.cuh"
#include "gemm/cuda/simt/epilogue.cuh"

namespace tilewright::gpu::simt {

/// The slices put their sums in shared memory. Each thread then adds up some vectors of them in
/// order, with its lanes along the result's contiguous axis.
template <class T, FmaTile kTile>
class SlicedEpilogue {
 public:
  using W = Wide<T>;
  using Place = ThreadPlace<kTile>;
  using Sums = W[Place::kRows][Place::kCols];

  /// `shared` is the stages' memory.
  TW_DEVICE SlicedEpilogue(const GemmProblem& problem, const Position& corner, W* shared)
      : problem_(problem),
        corner_(corner),
        shared_(shared),
        rows_(static_cast<int>(min(problem.m - corner.row, std::int64_t{kM}))),
        cols_(static_cast<int>(
            min(problem.n - corner.col, std::int64_t{problem.gated ? kN / 2 : kN}))) {}

  /// `keeps_sums` is whether the sums are the results. The CTA has that rank among `ctas`.
  TW_DEVICE void finish(const Sums& sums, StorePath path, bool keeps_sums, int rank,
                        int ctas) const {
    const Place mine;
    __syncthreads();  // the sums take the stages' place
#pragma unroll
    for (int i = 0; i < 2 * Place::kRows; ++i) {
      *vector_at(mine.slice * kM + mine.row + Place::below(i / 2), mine.col + i % 2 * kN / 2) =
          Place::vector_of(sums, i / 2, i % 2);
    }
    __syncthreads();
    // A small product waits longer for its instructions than it takes to run them, so the commonest
    // case has a short loop of its own.
    if (__builtin_expect(keeps_sums && ctas == 1, 1)) {
      return each_vector(0, 1, cols_, [&](int row, int col) {
        store(row, col, sum_of_slices(row, col), path == StorePath::Vectors);
      });
    }

    if (ctas > 1) share_with_cluster();
    const auto total = [&](int row, int col) {
      return ctas > 1 ? sum_of_cluster(row, col, ctas) : sum_of_slices(row, col);
    };
    each_vector(rank, ctas, cols_, [&](int row, int col) {
      Vector values = total(row, col);
      if (keeps_sums) return store(row, col, values, path == StorePath::Vectors);
      const Vector ups = problem_.gated ? total(row, col + kN / 2) : Vector{};
      finish_vector<T>(problem_,
                       {corner_.outer, corner_.inner, corner_.row + row, corner_.col + col},
                       values.values, ups.values);
    });
    if constexpr (kClusters) {
      if (ctas > 1) ptx::sync_cluster();  // others may still be reading this CTA's sums
    }
  }

 private:
  static constexpr int kM = kTile.m, kN = kTile.n, kWidth = Place::kWidth;
  static constexpr bool kClusters = ptx::kHasClusters && kTile.splits_k_in_cluster();
  using Vector = Packed<W, kWidth>;

  /// The rows of each slice follow those of the last.
  TW_DEVICE Vector* vector_at(int row, int col) const {
    return reinterpret_cast<Vector*>(shared_ + row * (kN + FmaTile::kPadding) + col);
  }

  /// Calls `body(row, col)` for this thread's vectors, if `ctas` CTAs share them.
  template <class Body>
  TW_DEVICE void each_vector(int rank, int ctas, int cols, Body&& body) const {
    constexpr int kAcross = kN / kWidth;
    const bool along_rows = problem_.out.col_stride == 1;
#pragma unroll 1
    for (unsigned index = (threadIdx.x / 32 * ctas + rank) * 32 + threadIdx.x % 32;
         index < kM * kAcross; index += ctas * kTile.threads()) {
      const int row = along_rows ? index / kAcross : index % kM;
      const int col = (along_rows ? index % kAcross : index / kM) * kWidth;
      if (row < rows_ && col < cols) body(row, col);
    }
  }

  TW_DEVICE void store(int row, int col, const Vector& values, bool is_aligned) const {
    const Matrix& out = problem_.out;
    W* const first = element_at<W>(out, corner_) + out.offset(0, 0, row, col);
    if (is_aligned) return store_aligned(first, values);
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      if (col + e < cols_) first[e * out.col_stride] = values[e];
    }
  }

  template <int kCount>
  static TW_DEVICE Vector sum_of(const Vector (&parts)[kCount]) {
    Vector sum = parts[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) sum[e] += parts[i][e];
    }
    return sum;
  }

  TW_DEVICE Vector sum_of_slices(int row, int col) const {
    Vector parts[kTile.slices];
#pragma unroll
    for (int slice = 0; slice < kTile.slices; ++slice)
      parts[slice] = *vector_at(slice * kM + row, col);
    return sum_of(parts);
  }

  /// Leaves the CTA's sums in its first slice, where the others can then read them.
  TW_DEVICE void share_with_cluster() const {
    if constexpr (kClusters) {
      each_vector(0, 1, problem_.gated ? kN : cols_,
                  [&](int row, int col) { *vector_at(row, col) = sum_of_slices(row, col); });
      ptx::publish_to_cluster();
    }
  }

  TW_DEVICE Vector sum_of_cluster(int row, int col, int ctas) const {
    Vector parts[kPortableCluster] = {};
    if constexpr (kClusters) {
#pragma unroll
      for (int rank = 0; rank < kPortableCluster; ++rank) {
        if (rank < ctas) parts[rank] = *ptx::pointer_in_cta(vector_at(row, col), rank);
      }
    }
    return sum_of(parts);
  }

  const GemmProblem& problem_;
  Position corner_;
  W* shared_;
  int rows_;  ///< inside the result
  int cols_;
};

}  // namespace tilewright::gpu::simt
