// The dense operand loader: rows of a tile, a k-block at a time, by cp.async.
#pragma once

#include "device/ptx/cp_async.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/scheduler.cuh"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu::sm80 {

/// One thread's share of copying kRows rows into shared memory, swizzled as TMA would. What
/// lies outside the matrix arrives as zeros. A copy is 16 bytes, or one float64: its MMAs leave
/// time for twice the copies, and then no alignment is needed.
template <class T, Major kMajor, int kRows, int kThreads>
class DenseLoader {
 public:
  TW_DEVICE DenseLoader(const Matrix& matrix, const WorkTile& tile, int first_row, int rows)
      : pitch_(kMajor == Major::K ? matrix.row_stride : matrix.col_stride),
        rows_left_(rows - first_row - (kMajor == Major::K ? smem_row() : along())),
        source_(static_cast<const T*>(matrix.data) + matrix.offset(tile.outer, tile.inner, 0, 0) +
                along() + smem_row() * pitch_ +
                (kMajor == Major::K ? first_row * pitch_ + tile.first_block * kBlockK
                                    : first_row + tile.first_block * kBlockK * pitch_)) {}

  /// Starts on the block that is `blocks` ahead, of which only the first `k_left` columns may
  /// exist.
  TW_DEVICE void load_ragged(std::uint32_t destination, int blocks, int k_left) const {
    for_each_copy(destination, source_ + blocks * block_step(),
                  [&](std::uint32_t to, const T* from, int row, int k) {
                    copy_part(to, from,
                              kMajor == Major::K
                                  ? (row < rows_left_ ? bytes_of(k_left - along()) : 0)
                                  : (k + smem_row() < k_left ? bytes_of(rows_left_ - row) : 0));
                  });
  }

  /// Starts on the next block, which is whole if it `exists`.
  TW_DEVICE void load_next(std::uint32_t destination, bool exists) {
    if (!exists) rows_left_ = 0;
    for_each_copy(destination, source_, [&](std::uint32_t to, const T* from, int row, int) {
      if constexpr (kMajor == Major::K) {
        ptx::copy_whole_async<kCopyBytes>(to, from, row < rows_left_);
      } else {
        copy_part(to, from, bytes_of(rows_left_ - row));
      }
    });
    source_ += block_step();
  }

 private:
  static constexpr int kBlockK = kSwizzleBytes / sizeof(T);
  static constexpr int kCopyBytes = std::is_same_v<T, double> ? 8 : 16;
  static constexpr int kPerCopy = kCopyBytes / sizeof(T);
  static constexpr int kThreadsPerRow = kSwizzleBytes / kCopyBytes;
  static constexpr int kSmemRowsPerPass = kThreads / kThreadsPerRow;
  static_assert(kRows % kSmemRowsPerPass == 0 && kSmemRowsPerPass % 8 == 0);

  static TW_DEVICE int smem_row() { return static_cast<int>(threadIdx.x / kThreadsPerRow); }
  static TW_DEVICE int along() { return static_cast<int>(threadIdx.x % kThreadsPerRow) * kPerCopy; }
  static TW_DEVICE int bytes_of(int elements_left) {
    return max(0, min(elements_left, kPerCopy)) * int{sizeof(T)};
  }

  static TW_DEVICE void copy_part(std::uint32_t to, const T* from, int bytes) {
    if constexpr (kPerCopy == 1) {
      ptx::copy_whole_async<kCopyBytes>(to, from, bytes > 0);
    } else {
      ptx::copy_async(to, from, bytes);
    }
  }

  TW_DEVICE std::int64_t block_step() const {
    return kMajor == Major::K ? kBlockK : kBlockK * pitch_;
  }

  // Calls `copy(to, from, row, k)`, where `row` and `k` count from this thread's first copy.
  template <class Copy>
  TW_DEVICE void for_each_copy(std::uint32_t destination, const T* source, Copy&& copy) const {
    destination += ptx::swizzle(smem_row(), along() * int{sizeof(T)});
    const T* from = source;
#pragma unroll
    for (int first = 0; first < kRows; first += kSmemRowsPerPass) {
      const int k = kMajor == Major::K ? 0 : first % kBlockK;
      const int row = kMajor == Major::K ? first : first - k;
      if (kMajor == Major::MN && k == 0) from = source + row;
      copy(destination + first * kSwizzleBytes, from, row, k);
      // Opaque, or each copy's offset would be kept in registers that the sums need.
      ptx::advance(from, kSmemRowsPerPass * pitch_ * sizeof(T));
    }
  }

  std::int64_t pitch_;
  int rows_left_;
  const T* source_;
};

}  // namespace tilewright::gpu::sm80
