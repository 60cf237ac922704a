#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<fp8::Codec> {
  using Codec = fp8::Codec;

 public:
  using Order = InOrder;
  static constexpr int kStepBytes = kStep;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& at)
      : codes_(q.codes_at<Codec>(at)),
        scales_(q.scale_at<Codec>({at.matrix, at.row, 0})),
        col_(at.col),
        log_cols_(q.scales.log_cols) {}

  const void* address() const { return codes_; }

  template <class Take>
  TW_AVX2_INLINE void read(Take& take) {
    // A code that is shifted into a float16 reads as a 256th of its value.
    const __m256 scale = _mm256_set1_ps(256 * scales_[col_ >> log_cols_]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half, codes_ += kStep / 2) {
      const __m256i first = as_float16(codes_), second = as_float16(codes_ + 16);
      const Quad quad{_mm256_cvtph_ps(_mm256_castsi256_si128(first)),
                      _mm256_cvtph_ps(_mm256_extracti128_si256(first, 1)),
                      _mm256_cvtph_ps(_mm256_castsi256_si128(second)),
                      _mm256_cvtph_ps(_mm256_extracti128_si256(second, 1))};
      take(half, quad, scale);
    }
    col_ += kStep;
  }

 private:
  // The sign lands in the top two bits. The lower of them must be set only for a NaN, whose seven
  // ones carry into it.
  static TW_AVX2_INLINE __m256i as_float16(const std::uint8_t* codes) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(codes));
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7);
    const __m256i carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x0080));
    return _mm256_xor_si256(shifted, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)));
  }

  const std::uint8_t* codes_;
  const float* scales_;
  std::int64_t col_;
  int log_cols_;
};

}  // namespace tilewright::cpu::avx2
