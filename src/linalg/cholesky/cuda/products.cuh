// The update of a tile in registers, C -= A B.T, from finished tiles. Each arithmetic packs those
// in its own way, as consecutive slices of columns, and sums a slice apart from C.
#pragma once

#include <cuda_fp16.h>

#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/cholesky/cuda/tile.cuh"

namespace tilewright::gpu::cholesky {

inline constexpr int kSliceBytes = 8192;
template <class T>
inline constexpr int kSlices = kTile * kTile * sizeof(T) / kSliceBytes;  ///< in a tile
inline constexpr int kOwned = kTile * kTile / kTileThreads;  ///< the entries of C in a thread

/// Where a row lies in a swizzled column: four neighbouring columns have it in different banks.
TW_DEVICE int swizzled_row(int row, int col) { return row ^ col % 4 * 4; }

/// A tile without its padding.
template <bool kSwizzled = false, class T>
TW_DEVICE void pack_plain(Tile<T>& tile, T* packed) {
  constexpr int kColsAtOnce = kTileThreads * 4 / kTile;
  const int row = threadIdx.x * 4 % kTile, col = threadIdx.x * 4 / kTile;
  T* const to = packed + threadIdx.x * 4;
#pragma unroll
  for (int step = 0; step < kTile; step += kColsAtOnce) {
    store_quad(to + step * kTile,
               quad_at(tile(kSwizzled ? swizzled_row(row, col) : row, col + step)));
  }
}

/// A thread has 4 rows of 8 columns.
template <class T>
struct FmaProducts {
  using Real = T;

  static TW_DEVICE int first_row() { return threadIdx.x % 16 * 4; }
  static TW_DEVICE int first_col() { return threadIdx.x / 16 * 8; }
  /// Counted from those.
  static TW_DEVICE int row(int entry) { return entry % 4; }
  static TW_DEVICE int col(int entry) { return entry / 4; }

  static TW_DEVICE void pack(Tile<T>& tile, T* packed) { pack_plain(tile, packed); }

  static TW_DEVICE void subtract(T (&c)[kOwned], std::byte* a, std::byte* b) {
    constexpr int kDepth = kSliceBytes / (kTile * sizeof(T));
    T* const left = reinterpret_cast<T*>(a) + first_row();
    T* const right = reinterpret_cast<T*>(b) + first_col();
    Quad<T> sums[8] = {};
#pragma unroll 8
    for (int k = 0; k < kDepth; ++k) {
      const Quad<T> entries = quad_at(left[k * kTile]);
      const Quad<T> weights[2] = {quad_at(right[k * kTile]), quad_at(right[k * kTile + 4])};
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j].add_scaled(entries, weights[j / 4][j % 4]);
    }
#pragma unroll
    for (int entry = 0; entry < kOwned; ++entry) c[entry] -= sums[entry / 4][entry % 4];
  }
};

/// A warp has 32 x 32 of C. One load brings two neighbouring rows: as the two halves of an mma's a,
/// or as b for two mmas, of the even columns of C and of the odd.
struct Fp64MmaProducts {
  using Real = double;

  static TW_DEVICE int first_row() { return threadIdx.x / 32 % 2 * 32 + threadIdx.x % 32 / 4 * 2; }
  static TW_DEVICE int first_col() { return threadIdx.x / 64 * 32 + threadIdx.x % 4 * 4; }
  static TW_DEVICE int row(int entry) { return entry / 16 * 16 + entry / 2 % 2; }
  static TW_DEVICE int col(int entry) { return entry / 8 % 2 * 16 + entry % 2 * 2 + entry / 4 % 2; }

  static TW_DEVICE void pack(Tile<double>& tile, double* packed) { pack_plain<true>(tile, packed); }

  static TW_DEVICE void subtract(double (&c)[kOwned], std::byte* a, std::byte* b) {
    constexpr int kDepth = kSliceBytes / (kTile * sizeof(double));
    const int warp = threadIdx.x / 32, member = threadIdx.x % 4;
    const int place = member * kTile + swizzled_row(lane_index() / 4 * 2, member);
    const auto pair_at = [&](std::byte* slice, int row, int k) {
      return reinterpret_cast<double2&>(reinterpret_cast<double*>(slice)[place + k * kTile + row]);
    };
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      double sums[16] = {};
#pragma unroll
      for (int k = 0; k < kDepth; k += 4) {
        const double2 rows = pair_at(a, warp % 2 * 32 + 16 * m, k);
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          const double2 cols = pair_at(b, warp / 2 * 32 + 16 * n, k);
          ptx::mma(sums + 8 * n, rows.x, rows.y, cols.x);
          ptx::mma(sums + 8 * n + 4, rows.x, rows.y, cols.y);
        }
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) c[16 * m + i] -= sums[i];
    }
  }
};

/// Split-fp16 products. Row i of L is no longer than the root of a[i, i], which the scales have put
/// just under 2^15. So two halves hold each entry to 22 bits, or to 2^-39 of its row.
///
/// A row of a slice is 32 high halves and then 32 low ones, swizzled as wgmma reads them. A warp
/// has 32 x 32 of C.
struct SplitHalfProducts {
  using Real = float;

  static TW_DEVICE int offset_of(int row, int part, int octet) {
    return ptx::swizzle(row, part * 64 + octet * 16);
  }

  /// This lane's four sums of a 16 x 8 fragment, in a tile of sums that waits in global memory.
  static TW_DEVICE float* fragment(float* tile, int row, int col) {
    return tile + ((row * 8 + col) * 32 + lane_index()) * 4;
  }

  static TW_DEVICE void subtract_sums(float (&c)[kOwned], float* tile) {
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int i = 0; i < kOwned / 4; ++i) {
      const Quad<float> sums = quad_at(*fragment(tile, warp % 2 * 2 + i / 4, warp / 2 * 4 + i % 4));
#pragma unroll
      for (int j = 0; j < 4; ++j) c[4 * i + j] -= sums[j];
    }
  }

  static TW_DEVICE int first_row() { return threadIdx.x / 32 % 2 * 32 + threadIdx.x % 32 / 4; }
  static TW_DEVICE int first_col() { return threadIdx.x / 64 * 32 + threadIdx.x % 4 * 2; }
  static TW_DEVICE int row(int entry) { return entry / 16 * 16 + entry / 2 % 2 * 8; }
  static TW_DEVICE int col(int entry) { return entry / 4 % 4 * 8 + entry % 2; }

  static TW_DEVICE void pack(Tile<float>& tile, float* packed) {
    const int warp = threadIdx.x / 32, octet = lane_index() / 8;
    const int top = warp % 2 * 32 + lane_index() % 8 * 4;
    std::byte* const slice = reinterpret_cast<std::byte*>(packed) + warp / 2 * kSliceBytes;
    Quad<float> columns[8];
#pragma unroll
    for (int k = 0; k < 8; ++k) columns[k] = quad_at(tile(top, warp / 2 * 32 + octet * 8 + k));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      std::uint32_t parts[2][4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const float x = columns[2 * pair][i], y = columns[2 * pair + 1][i];
        const __half2 high = __floats2half2_rn(x, y);
        const __half2 low = __floats2half2_rn(x - __low2float(high), y - __high2float(high));
        memcpy(&parts[0][pair], &high, 4);
        memcpy(&parts[1][pair], &low, 4);
      }
#pragma unroll
      for (int part = 0; part < 2; ++part) {
        __stwb(reinterpret_cast<uint4*>(slice + offset_of(top + i, part, octet)),
               {parts[part][0], parts[part][1], parts[part][2], parts[part][3]});
      }
    }
  }

  static TW_DEVICE void subtract(float (&c)[kOwned], std::byte* a, std::byte* b) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const std::uint32_t left = ptx::shared_address(a) + warp % 2 * 32 * 128;
    const std::uint32_t right = ptx::shared_address(b) + warp / 2 * 32 * 128;
    std::uint32_t rows[2][2][2][4];  // [16 rows][part][16 columns]
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int m = i / 4, part = i / 2 % 2, k = i % 2;
      ptx::load_matrices<false>(
          rows[m][part][k], left + m * 16 * 128 + offset_of(lane % 16, part, 2 * k + lane / 16));
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      std::uint32_t high[4], low[4];
      ptx::load_matrices<false>(high, right + n * 8 * 128 + offset_of(lane % 8, 0, lane / 8));
      ptx::load_matrices<false>(low, right + n * 8 * 128 + offset_of(lane % 8, 1, lane / 8));
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        // An mma truncates, so the small terms go first, and the sum joins C with rounding.
        float sums[4] = {};
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          ptx::mma<Half>(sums, rows[m][1][k], high + 2 * k);
          ptx::mma<Half>(sums, rows[m][0][k], low + 2 * k);
        }
        ptx::mma<Half>(sums, rows[m][0][0], high);
        ptx::mma<Half>(sums, rows[m][0][1], high + 2);
#pragma unroll
        for (int i = 0; i < 4; ++i) c[m * 16 + n * 4 + i] -= sums[i];
      }
    }
  }
};

}  // namespace tilewright::gpu::cholesky
