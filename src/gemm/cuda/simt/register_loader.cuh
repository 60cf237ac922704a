// The FMA kernel's loader of all but float32: any strides, through registers, where 16-bit values
// are widened, into shared memory as [k][row].
#pragma once

#include "device/element.cuh"
#include "device/matrix.cuh"
#include "device/ptx/cache.cuh"
#include "device/ptx/opaque.cuh"
#include "gemm/cuda/scheduler.cuh"

namespace tilewright::gpu::simt {

/// An operand [rows, k], read in vectors of 4. A load costs L1 a cycle for each cache line that it
/// touches, so the lanes always lie along the axis that is closer in memory. A packed vector does
/// too, and any other lies across them.
struct Operand {
  static constexpr int kWidth = 4;

  Matrix matrix;
  std::int64_t rows;
  std::int64_t vector_stride;
  bool vectors_along_k;
  bool packed;  ///< every vector is one aligned load

  static Operand of(const Matrix& matrix, std::int64_t rows, std::int64_t k, int element_bytes) {
    const bool lanes_along_k = runs_along_rows(matrix, rows, k);
    const bool packed = lanes_along_k
                            ? has_aligned_rows(matrix, rows, k, element_bytes)
                            : has_aligned_rows(matrix.transposed(), k, rows, element_bytes);
    const bool along_k = lanes_along_k == packed;
    return {matrix, rows, along_k ? matrix.col_stride : matrix.row_stride, along_k, packed};
  }
};

/// One thread's share of moving kRows rows, a k-block at a time. Rows past the edge repeat the last
/// ones, which costs no test: their sums are never stored.
template <class T, int kRows, int kBlockK, int kThreads, int kPitch>
class RegisterLoader {
 public:
  TW_DEVICE RegisterLoader(const Operand& operand, const WorkTile& tile, std::int64_t first_row)
      : operand_(operand) {
    const int rows = static_cast<int>(min(operand.rows - first_row, std::int64_t{kRows}));
    const int last_start = operand.vectors_along_k ? rows - 1 : (rows - 1) & -kWidth;
    packed_ = operand.packed && (operand.vectors_along_k || rows % kWidth == 0);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const Place at = place(i);
      const int row = min(at.row, last_start);
      sources_[i] =
          element_at<const T>(operand.matrix, {tile.outer, tile.inner, first_row + row,
                                               std::int64_t{tile.first_block} * kBlockK + at.k});
      places_[i] = (at.k * kPitch + at.row) * sizeof(Wide<T>);
      reaches_[i] = (rows - row) * kBlockK + at.k % kBlockK;
      // Opaque, or they would be worked out again for every block.
      ptx::pin(places_[i], reaches_[i]);
    }
  }

  /// Whether fetch_packed may be used for whole k-blocks.
  TW_DEVICE bool is_packed() const { return packed_; }

  /// Asks L2 for the block that is `blocks` ahead.
  TW_DEVICE void prefetch(int blocks, int k_left) const {
    const int e = operand_.packed ? 0 : static_cast<int>(threadIdx.x % kWidth);
    const std::int64_t offset =
        blocks * kBlockK * operand_.matrix.col_stride + e * operand_.vector_stride;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (e < inside(i, k_left - blocks * kBlockK)) ptx::prefetch_to_l2(sources_[i] + offset);
    }
  }

  TW_DEVICE void fetch_packed() {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (has_vector()) vectors_[i] = *reinterpret_cast<const Words<sizeof(Vector)>*>(sources_[i]);
    }
  }

  /// Reads any block, with zeros from `k_left` on.
  TW_DEVICE void fetch(int k_left) {
    if (packed_ && k_left >= kBlockK) return fetch_packed();
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int count = inside(i, k_left);
      const T* source = sources_[i];
      Vector vector;
#pragma unroll
      for (int e = 0; e < kWidth; ++e, source += operand_.vector_stride) {
        vector[e] = e < count ? *source : T{};
      }
      vectors_[i] = reinterpret<Words<sizeof(Vector)>>(vector);
    }
  }

  /// Writes what was fetched to `tile` [k][kPitch], and moves on a block.
  TW_DEVICE void commit(Wide<T>* tile) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      sources_[i] += kBlockK * operand_.matrix.col_stride;
      if (!has_vector()) continue;
      const Vector vector = reinterpret<Vector>(vectors_[i]);
      Packed<Wide<T>, kWidth> wide;
#pragma unroll
      for (int e = 0; e < kWidth; ++e) wide[e] = static_cast<Wide<T>>(vector[e]);
      auto* destination =
          reinterpret_cast<Wide<T>*>(reinterpret_cast<std::byte*>(tile) + places_[i]);
      if (operand_.vectors_along_k) {
#pragma unroll
        for (int e = 0; e < kWidth; ++e) destination[e * kPitch] = wide[e];
      } else {
        *reinterpret_cast<decltype(wide)*>(destination) = wide;
      }
    }
  }

 private:
  static constexpr int kWidth = Operand::kWidth;
  static constexpr int kAllVectors = kRows * kBlockK / kWidth;
  static constexpr int kVectors = ceil_div(kAllVectors, kThreads);
  static_assert(kAllVectors < kThreads || kAllVectors % kThreads == 0);
  using Vector = Packed<T, kWidth>;

  struct Place {
    int row;
    int k;
  };

  static TW_DEVICE bool has_vector() {
    return kAllVectors >= kThreads || threadIdx.x < kAllVectors;
  }

  TW_DEVICE Place place(int vector) const {
    const int index = static_cast<int>(threadIdx.x) + vector * kThreads;
    __builtin_assume(index >= 0);
    if (!operand_.packed) {
      return operand_.vectors_along_k ? Place{index % kRows, index / kRows * kWidth}
                                      : Place{index / kBlockK * kWidth, index % kBlockK};
    }
    // Along k, a warp takes two vectors from each of 16 rows: its transposing stores then hit 32
    // banks.
    return operand_.vectors_along_k
               ? Place{index / 2 % kRows, (index % 2 + index / (2 * kRows) * 2) * kWidth}
               : Place{index % (kRows / kWidth) * kWidth, index / (kRows / kWidth)};
  }

  // At least how many elements of a vector exist, in a block with `k_left` columns.
  TW_DEVICE int inside(int vector, int k_left) const {
    const int columns = has_vector() ? k_left - static_cast<int>(reaches_[vector] % kBlockK) : 0;
    return operand_.vectors_along_k || columns <= 0 ? columns
                                                    : static_cast<int>(reaches_[vector] / kBlockK);
  }

  const Operand& operand_;
  bool packed_;
  const T* sources_[kVectors];
  unsigned places_[kVectors];   ///< in bytes, from the start of the tile
  unsigned reaches_[kVectors];  ///< the rows from a vector's first to the edge, times kBlockK, plus
                                ///< its k
  Words<sizeof(Vector)> vectors_[kVectors];
};

}  // namespace tilewright::gpu::simt
