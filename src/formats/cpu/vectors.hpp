// What the formats' AVX2 readers share. A `Reader` walks along one row from a multiple of kStep,
// and each `read(take)` decodes the next kStep values. It calls `take(half, quad, scales)` for each
// half of them, with the values of their codes in the order of `Reader::Order`. The block scales
// are kept apart, so that a product applies them once to a sum of four.
#pragma once

#include <immintrin.h>

#include <array>

#include "cpu/vectorize.hpp"
#include "formats/matrices.hpp"

namespace tilewright::cpu::avx2 {

#define TW_AVX2_INLINE TW_TARGET_AVX2 inline __attribute__((always_inline))

inline constexpr int kLanes = 8;
inline constexpr int kStep = 64;

using Quad = __m256[4];

/// Whether a Reader can walk these rows.
inline bool is_readable(const formats::QuantizedMatrices& q) {
  const auto is_dense = [&](const Matrix& blocks) {
    return blocks.data == nullptr || blocks.col_stride == 1 || q.scales.swizzled ||
           q.scales.per_row(q.k) == 1;
  };
  return q.packed.col_stride == 1 && q.k <= std::int64_t{1} << Scales::kWholeRow &&
         is_dense(q.scales.blocks) && is_dense(q.scales.zero_points) && has_avx2();
}

struct InOrder {
  static constexpr int col_of(int vector, int lane) { return kLanes * vector + lane; }
};

/// As `unpack_nibbles` leaves them. Putting them in order would cost as much as decoding them, so a
/// product reorders its other operand instead.
struct NibbleOrder {
  static constexpr int col_of(int vector, int lane) {
    return lane / 4 * 32 + vector / 4 * 16 + lane % 4 * 4 + vector % 4;
  }
};

/// The values of 16 codes, which must be exact in bfloat16, as the two bytes of each.
struct alignas(16) CodeTable {
  std::array<std::uint8_t, 16> low{}, high{};

  CodeTable() = default;

  template <class Codec>
  CodeTable(Codec, int zero_point) {
    for (unsigned code = 0; code < 16; ++code) {
      const auto bits = formats::bits_as<std::uint32_t>(Codec::value_of(code, zero_point));
      low[code] = bits >> 16;
      high[code] = bits >> 24;
    }
  }
};

/// A table for the first 32 values of a step, and one for the others.
struct CodeTables {
  __m256i low, high;

  TW_AVX2_INLINE CodeTables(const CodeTable& first, const CodeTable& second)
      : low(joined(first.low, second.low)), high(joined(first.high, second.high)) {}

 private:
  using Bytes = std::array<std::uint8_t, 16>;
  static TW_AVX2_INLINE __m256i joined(const Bytes& first, const Bytes& second) {
    return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(second.data()),
                               reinterpret_cast<const __m128i*>(first.data()));
  }
};

/// The value of each byte that a scale may be.
template <class Codec>
inline const std::array<float, 256> kScaleTable = [] {
  std::array<float, 256> table{};
  for (unsigned bits = 0; bits < table.size(); ++bits)
    table[bits] = Codec::scale_of(bits, DType::UInt8);
  return table;
}();

/// `first` in the lower four lanes, and `second` in the upper.
TW_AVX2_INLINE __m256 halves(const float& first, const float& second) {
  return _mm256_blend_ps(_mm256_broadcast_ss(&first), _mm256_broadcast_ss(&second), 0xF0);
}

/// Looks up 64 codes of four bits. The two halves of `even_scales` are for the first and the third
/// 16 values, and those of `odd_scales` for the second and the fourth.
template <class Take>
TW_AVX2_INLINE void unpack_nibbles(const std::uint8_t* codes, const CodeTables& tables,
                                   __m256 even_scales, __m256 odd_scales, Take& take) {
  const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes));
  const __m256i nibble = _mm256_set1_epi8(15), upper_half = _mm256_set1_epi32(-0x10000);
  Quad even, odd;
#pragma GCC unroll 2
  for (int odd_k = 0; odd_k < 2; ++odd_k) {
    const __m256i index =
        _mm256_and_si256(odd_k == 0 ? bytes : _mm256_srli_epi16(bytes, 4), nibble);
    const __m256i low = _mm256_shuffle_epi8(tables.low, index);
    const __m256i high = _mm256_shuffle_epi8(tables.high, index);
    const __m256i of_even = _mm256_unpacklo_epi8(low, high),
                  of_odd = _mm256_unpackhi_epi8(low, high);
    even[odd_k] = _mm256_castsi256_ps(_mm256_slli_epi32(of_even, 16));
    even[odd_k + 2] = _mm256_castsi256_ps(_mm256_and_si256(of_even, upper_half));
    odd[odd_k] = _mm256_castsi256_ps(_mm256_slli_epi32(of_odd, 16));
    odd[odd_k + 2] = _mm256_castsi256_ps(_mm256_and_si256(of_odd, upper_half));
  }
  take(0, even, even_scales);
  take(1, odd, odd_scales);
}

/// Each format specialises it in its own folder.
template <class Codec>
class Reader;

}  // namespace tilewright::cpu::avx2
