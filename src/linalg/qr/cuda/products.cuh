// The two products of an update, on one warp's strips: W = V.T C, and C -= V W.
//
// C is in registers, a patch to a lane. V is in shared memory.
#pragma once

#include <cuda_bf16.h>

#include "device/ptx/mma.cuh"
#include "device/ptx/tf32.cuh"
#include "linalg/qr/cuda/patch.cuh"

namespace tilewright::householder {

/// A strip of V in shared memory, column by column.
template <class T>
struct alignas(16) Strip {
  T values[kWidth * kStripRows];

  /// Every other pair of columns has its halves exchanged, so that neither product has conflicts.
  TW_DEVICE T& operator()(int row, int col) {
    return values[col * kStripRows + (row ^ (col & 2) * 4)];
  }
};

/// Which of a warp's strips a panel reaches.
struct StripRange {
  int begin, end;

  TW_DEVICE bool has(int strip) const { return strip >= begin && strip < end; }
};

template <class T>
struct FmaProducts {
  template <int kStrips>
  static TW_DEVICE void project(Square<T>& w, Strip<T>* v, Patch<T> (&c)[kStrips],
                                StripRange range) {
#pragma unroll 2
    for (int k = 0; k < kWidth; ++k) {
      Quad<T> dots{};
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        if (!range.has(s)) continue;
        const Quad<T> entries = quad_at(v[s](patch_row(), k));
#pragma unroll
        for (int i = 0; i < 16; ++i)
          dots[i % 4] = fma(c[s][i % 4][i / 4], entries[i / 4], dots[i % 4]);
      }
      w[k][lane_index()] = sum_columns(dots);
    }
  }

  Square<T>& w;

  TW_DEVICE explicit FmaProducts(Square<T>& weights) : w(weights) {}

  TW_DEVICE void subtract(Patch<T>& c, Strip<T>& v) const {
    Patch<T> sums = {};  // apart from c, which is then rounded once
#pragma unroll 4
    for (int k = 0; k < kWidth; ++k) {
      const Quad<T> entries = quad_at(v(patch_row(), k)), weights = quad_at(w[k][patch_col()]);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[j].add_scaled(entries, weights[j]);
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) c[j].add_scaled(sums[j], -1);
  }
};

/// The registers of one mma operand, as a TF32 part and what that leaves.
template <Products kProducts, int kCount>
struct Operand {
  std::uint32_t high[kCount], low[kCount];

  Operand() = default;

  template <class... Floats>
  TW_DEVICE explicit Operand(Floats... floats) {
    const float values[kCount] = {floats...};
    float rests[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      // `b` is V, which is far from overflow, and so rounds in two instructions. The rest has one
      // bit more than an mma reads.
      high[i] = kCount == 4 ? __float_as_uint(gpu::ptx::tf32_high_part(values[i]))
                            : (__float_as_uint(values[i]) + 0x1000) & 0xFFFFE000;
      rests[i] = values[i] - __uint_as_float(high[i]);
      low[i] = __float_as_uint(rests[i]);
    }
    if constexpr (kProducts == Products::Tf32) {
      // A bfloat16 mma is twice as deep: a is (rest, value) and b is (value, rest).
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const __nv_bfloat162 pair = kCount == 4 ? __floats2bfloat162_rn(rests[i], values[i])
                                                : __floats2bfloat162_rn(values[i], rests[i]);
        low[i] = reinterpret_cast<const std::uint32_t&>(pair);
      }
    }
  }
};

/// Both products are transposed, so that a patch is at once an mma's `a` and its accumulator:
/// columns 2 m and 2 m + 1 of the patches are the 16 rows of mma m. An mma truncates its sums, so
/// they start from zero and are added to the totals with rounding.
template <Products kProducts>
struct MmaProducts {
  using A = Operand<kProducts, 4>;
  using B = Operand<kProducts, 2>;

  static TW_DEVICE void add_corrections(float* sums, const A& a, const B& b) {
    if constexpr (kProducts == Products::Tf32) {
      gpu::ptx::mma<gpu::BFloat16>(sums, a.low, b.low);
    } else {
      gpu::ptx::mma<float>(sums, a.low, b.high);
      gpu::ptx::mma<float>(sums, a.high, b.low);
    }
  }

  template <int kStrips>
  static TW_DEVICE void project(Square<float>& w, Strip<float>* v, Patch<float> (&c)[kStrips],
                                StripRange range) {
    const int lane = lane_index();
    Quad<float> totals[4][2] = {};  // of reflector 8 n + 2 (lane % 4) + i
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if (!range.has(s)) continue;
      A a[2][2];  // of rows 2 h and 2 h + 1
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Quad<float>&left = c[s][i / 2 * 2], &right = c[s][i / 2 * 2 + 1];
        const int r = i % 2 * 2;
        a[i / 2][i % 2] = A(left[r], right[r], left[r + 1], right[r + 1]);
      }
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const Quad<float> entries = quad_at(v[s](patch_row(), 8 * n + lane / 4));
        const B b[2] = {B(entries[0], entries[1]), B(entries[2], entries[3])};
#pragma unroll
        for (int m = 0; m < 2; ++m) {
          float sums[4] = {};
          add_corrections(sums, a[m][0], b[0]);
          add_corrections(sums, a[m][1], b[1]);
          gpu::ptx::mma<float>(sums, a[m][0].high, b[0].high);
          gpu::ptx::mma<float>(sums, a[m][1].high, b[1].high);
#pragma unroll
          for (int i = 0; i < 4; ++i) totals[n][i % 2][2 * m + i / 2] += sums[i];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      quad_at(w[i / 2 * 8 + lane % 4 * 2 + i % 2][patch_col()]) = totals[i / 2][i % 2];
    }
  }

  A weights[4][2];  // of reflectors 8 k on, for mma m

  TW_DEVICE explicit MmaProducts(Square<float>& w) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const Quad<float> first = quad_at(w[8 * k + lane_index() % 4][patch_col()]);
      const Quad<float> second = quad_at(w[8 * k + lane_index() % 4 + 4][patch_col()]);
      weights[k][0] = A(first[0], first[1], second[0], second[1]);
      weights[k][1] = A(first[2], first[3], second[2], second[3]);
    }
  }

  TW_DEVICE void subtract(Patch<float>& c, Strip<float>& v) const {
    const int row = lane_index() / 4 * 2, col = lane_index() % 4;
    float sums[2][2][4] = {};  // for mma m, of the even rows and of the odd
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const auto first = reinterpret_cast<float2&>(v(row, 8 * k + col));
      const auto second = reinterpret_cast<float2&>(v(row, 8 * k + col + 4));
      const B b[2] = {B(first.x, second.x), B(first.y, second.y)};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        add_corrections(sums[i / 2][i % 2], weights[k][i / 2], b[i % 2]);
        gpu::ptx::mma<float>(sums[i / 2][i % 2], weights[k][i / 2].high, b[i % 2].high);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int j = i / 4, r = i % 4;
      c[j][r] -= sums[j / 2][r % 2][j % 2 * 2 + r / 2];
    }
  }
};

/// The same layout in float64, where an mma is 4 deep and rounds as FMAs do.
struct Fp64MmaProducts {
  template <int kStrips>
  static TW_DEVICE void project(Square<double>& w, Strip<double>* v, Patch<double> (&c)[kStrips],
                                StripRange range) {
    const int lane = lane_index();
#pragma unroll 1
    for (int first = 0; first < kWidth; first += 8) {
      double sums[2][4] = {};  // for mma m
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        if (!range.has(s)) continue;
        const Quad<double> entries = quad_at(v[s](patch_row(), first + lane / 4));
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int r = i / 2, m = i % 2;
          gpu::ptx::mma(sums[m], c[s][2 * m][r], c[s][2 * m + 1][r], entries[r]);
        }
      }
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        quad_at(w[first + lane % 4 * 2 + e][patch_col()]) = {sums[0][e], sums[0][2 + e], sums[1][e],
                                                             sums[1][2 + e]};
      }
    }
  }

  Square<double>& w;

  TW_DEVICE explicit Fp64MmaProducts(Square<double>& weights) : w(weights) {}

  TW_DEVICE void subtract(Patch<double>& c, Strip<double>& v) const {
    double sums[2][2][4] = {};  // for mma m, of the even rows and of the odd
#pragma unroll 4
    for (int first = 0; first < kWidth; first += 4) {
      const int k = first + lane_index() % 4;
      const Quad<double> weights = quad_at(w[k][patch_col()]);
      const auto rows = reinterpret_cast<double2&>(v(lane_index() / 4 * 2, k));
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        gpu::ptx::mma(sums[m][0], weights[2 * m], weights[2 * m + 1], rows.x);
        gpu::ptx::mma(sums[m][1], weights[2 * m], weights[2 * m + 1], rows.y);
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int j = i / 4, r = i % 4;
      c[j][r] -= sums[j / 2][r % 2][j % 2 * 2 + r / 2];
    }
  }
};

}  // namespace tilewright::householder
