// The FMA kernel's operand loader: any strides, through registers, into shared memory as [k][row].
#pragma once

#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/scheduler.cuh"

namespace tilewright::gpu::simt {

/// An operand [rows, k], read in runs of 4 along whichever axis is closer in memory.
struct Operand {
  static constexpr int kRun = 4;

  Matrix matrix;
  std::int64_t rows;
  Major major;
  bool packed;  ///< every run is one aligned load

  static Operand of(const Matrix& matrix, std::int64_t rows, std::int64_t k, int element_bytes) {
    const bool along_k = runs_along_rows(matrix, rows, k);
    const bool packed = along_k ? has_aligned_rows(matrix, rows, k, element_bytes)
                                : has_aligned_rows(matrix.transposed(), k, rows, element_bytes);
    return {matrix, rows, along_k ? Major::K : Major::Rows, packed};
  }
};

/// One thread's share of moving kRows rows, a k-block at a time. Rows past the edge repeat the last
/// one, which costs no test: their sums are never stored.
template <class T, int kRows, int kBlockK, int kThreads, int kPitch>
class DenseLoader {
 public:
  TW_DEVICE DenseLoader(const Operand& operand, const WorkTile& tile, std::int64_t first_row)
      : operand_(operand),
        last_row_(static_cast<int>(min(operand.rows - first_row, std::int64_t{kRows}) - 1)) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Place at = place(i);
      sources_[i] = element_at<const T>(operand.matrix,
                                        {tile.outer, tile.inner, first_row + min(at.row, last_row_),
                                         std::int64_t{tile.first_block} * kBlockK + at.k});
      // Opaque, or it would be worked out again for every block.
      places_[i] = (at.k * kPitch + at.row) * sizeof(Wide<T>);
      asm volatile("" : "+r"(places_[i]));
    }
  }

  /// Whether fetch_packed may be used for whole k-blocks.
  TW_DEVICE bool is_packed() const {
    return operand_.packed && (operand_.major == Major::K || last_row_ == kRows - 1);
  }

  TW_DEVICE void fetch_packed() {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (has_run()) runs_[i] = *reinterpret_cast<const Words<sizeof(Run)>*>(sources_[i]);
    }
  }

  /// Reads element by element, with zeros from `k_left` on.
  TW_DEVICE void fetch_elements(int k_left) {
    const bool along_k = operand_.major == Major::K;
    const std::int64_t stride = along_k ? operand_.matrix.col_stride : operand_.matrix.row_stride;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Place at = place(i);
      const int inside = along_k ? k_left - at.k : at.k < k_left ? last_row_ + 1 - at.row : 0;
      Run run;
#pragma unroll
      for (int e = 0; e < kRun; ++e) {
        run[e] = has_run() && e < inside ? sources_[i][e * stride] : T{};
      }
      runs_[i] = reinterpret<Words<sizeof(Run)>>(run);
    }
  }

  /// Writes what was fetched to `tile` [k][kPitch], and moves on a block.
  TW_DEVICE void commit(Wide<T>* tile) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      sources_[i] += kBlockK * operand_.matrix.col_stride;
      if (!has_run()) continue;
      const Run run = reinterpret<Run>(runs_[i]);
      Packed<Wide<T>, kRun> wide;
#pragma unroll
      for (int e = 0; e < kRun; ++e) wide[e] = static_cast<Wide<T>>(run[e]);
      auto* destination =
          reinterpret_cast<Wide<T>*>(reinterpret_cast<std::byte*>(tile) + places_[i]);
      if (operand_.major == Major::K) {
#pragma unroll
        for (int e = 0; e < kRun; ++e) destination[e * kPitch] = wide[e];
      } else {
        *reinterpret_cast<decltype(wide)*>(destination) = wide;
      }
    }
  }

 private:
  static constexpr int kRun = Operand::kRun;
  static constexpr int kAllRuns = kRows * kBlockK / kRun;
  static constexpr int kRuns = ceil_div(kAllRuns, kThreads);
  static_assert(kAllRuns < kThreads || kAllRuns % kThreads == 0);
  using Run = Packed<T, kRun>;

  struct Place {
    int row;
    int k;
  };

  static TW_DEVICE bool has_run() { return kAllRuns >= kThreads || threadIdx.x < kAllRuns; }

  // Along k, a warp takes two runs from each of 16 rows: its transposing stores then hit 32 banks.
  TW_DEVICE Place place(int run) const {
    const unsigned index = threadIdx.x + run * kThreads;
    if (operand_.major == Major::K) {
      return {static_cast<int>(index / 2 % kRows),
              static_cast<int>(index % 2 + index / (2 * kRows) * 2) * kRun};
    }
    return {static_cast<int>(index % (kRows / kRun)) * kRun,
            static_cast<int>(index / (kRows / kRun))};
  }

  const Operand& operand_;
  int last_row_;  ///< counted from the first; negative if they all lie past the edge
  const T* sources_[kRuns];
  unsigned places_[kRuns];  ///< in bytes, from the start of the tile
  Words<sizeof(Run)> runs_[kRuns];
};

}  // namespace tilewright::gpu::simt
