// Loading mma.sync's operand fragments from swizzled shared memory.
#pragma once

#include "device/operand_layout.hpp"
#include "device/ptx/shared.cuh"

namespace tilewright::gpu::sm80 {

/// 16 rows by one step of 32 bytes along k, as four 8x8 matrices.
using Fragment = std::uint32_t[4];

/// Reads the fragments of up to 64 rows, which start at a multiple of their number. mma.sync wants
/// a's matrices in the order of rows then k, and b's in the order of k then rows.
template <Major kMajor, bool kIsB>
class FragmentReader {
 public:
  /// `first_row` counts from the start of a stage.
  TW_DEVICE FragmentReader(int first_row) {
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int row_half = kIsB ? lane / 16 : lane / 8 % 2;
    const int k_half = kIsB ? lane / 8 % 2 : lane / 16;
    const int in_smem_row = first_row & (kSwizzleElements - 1);
    place_ = kMajor == Major::K
                 ? first_row * kSwizzleBytes + ptx::swizzle(8 * row_half + lane % 8, 16 * k_half)
                 : (first_row - in_smem_row) * kSwizzleBytes +
                       ptx::swizzle(8 * k_half + lane % 8, 2 * in_smem_row + 16 * row_half);
  }

  /// A move along a 128-byte row flips bits of the swizzled address, and 16 rows do not change the
  /// swizzle. So one register serves every fragment.
  TW_DEVICE void load(Fragment& fragment, std::uint32_t stage, int index, int step) const {
    const int along = kMajor == Major::K ? step : index, down = kMajor == Major::K ? index : step;
    ptx::load_matrices<kMajor == Major::MN>(
        fragment, ((stage + place_) ^ 32 * along) + 16 * down * kSwizzleBytes);
  }

 private:
  int place_;
};

/// Reads float64 fragments of 8 rows: one element for each lane. The rows start at a multiple of
/// 16, or of 8 if there is one fragment.
///
/// Any order of k will do if a and b share it. In this one, the 16 lanes that are served together
/// meet no bank conflict in either major.
template <Major kMajor>
class DoubleReader {
 public:
  TW_DEVICE DoubleReader(int first_row) {
    const int member = static_cast<int>(threadIdx.x % 4);
    const int row = first_row + static_cast<int>(threadIdx.x % 32 / 4);
    const int k = member / 2 * 8 + member * 2 + member % 2;
    place_ = kMajor == Major::K ? ptx::swizzle(row, 8 * k)
                                : ptx::swizzle(row / 16 * 16 + k, row % 16 * 8);
  }

  /// A step flips bits 1 and 2 of k.
  TW_DEVICE double load(std::uint32_t stage, int index, int step) const {
    const int flipped = kMajor == Major::K ? 16 * step : ptx::swizzle(2 * step, index % 2 * 64);
    const int down = kMajor == Major::K ? 8 * index : index / 2 * 16;
    return ptx::load_shared_double(stage + (place_ ^ flipped) + down * kSwizzleBytes);
  }

 private:
  int place_;
};

}  // namespace tilewright::gpu::sm80
