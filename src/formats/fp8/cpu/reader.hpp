#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<fp8::Codec> {
  using Codec = fp8::Codec;

 public:
  using Order = InOrder;
  static constexpr int kStepBytes = kStep;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& row)
      : codes_(q.codes_at<Codec>(row)),
        scales_(q.scale_at<Codec>(row)),
        stride_(q.scales.blocks.col_stride),
        log_cols_(q.scales.log_cols) {}

  const void* address(std::size_t col) const { return codes_ + col; }

  template <class Take>
  TW_AVX2_INLINE void read(std::size_t col, Take& take) const {
    // A code that is shifted into a float16 reads as a 256th of its value.
    const __m256 scale =
        _mm256_set1_ps(256 * scales_[static_cast<std::int64_t>(col >> log_cols_) * stride_]);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const auto* codes = reinterpret_cast<const __m128i*>(codes_ + col) + i;
      // The sign lands in the top two bits. The lower of them must be set only for a NaN, whose
      // seven ones carry into it.
      const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(codes)), 7);
      const __m256i carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x0080));
      const __m256i bits =
          _mm256_xor_si256(shifted, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)));
      take(2 * i, _mm256_cvtph_ps(_mm256_castsi256_si128(bits)) * scale);
      take(2 * i + 1, _mm256_cvtph_ps(_mm256_extracti128_si256(bits, 1)) * scale);
    }
  }

 private:
  const std::uint8_t* codes_;
  const float* scales_;
  std::int64_t stride_;
  int log_cols_;
};

}  // namespace tilewright::cpu::avx2
