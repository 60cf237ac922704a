#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<int4bit::Codec> {
  using Codec = int4bit::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& row)
      : codes_(q.codes_at<Codec>(row)),
        scales_(q.scale_at<Codec>(row)),
        zeros_(q.scales.has_zero_points() ? q.zero_point_at(row) : &kSymmetric),
        scale_stride_(q.scales.blocks.col_stride),
        zero_stride_(q.scales.zero_points.col_stride),
        log_cols_(q.scales.log_cols),
        is_float16_(q.scales.dtype == DType::Float16) {}

  const void* address(std::size_t col) const { return codes_ + col / 2; }

  template <class Take>
  TW_AVX2_INLINE void read(std::size_t col, Take& take) const {
    const auto first = static_cast<std::int64_t>(col >> log_cols_);
    const std::int64_t second = first + (log_cols_ == 5 ? 1 : 0);
    const __m128i bits = _mm_unpacklo_epi64(broadcast(first), broadcast(second));
    const __m256 scales =
        is_float16_ ? _mm256_cvtph_ps(bits)
                    : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    const CodeTables tables(kCodes[zeros_[first * zero_stride_]],
                            kCodes[zeros_[second * zero_stride_]]);
    unpack_nibbles(codes_ + col / 2, tables, scales, scales, take);
  }

 private:
  TW_AVX2_INLINE __m128i broadcast(std::int64_t block) const {
    return _mm_set1_epi16(static_cast<std::int16_t>(scales_[block * scale_stride_]));
  }

  static constexpr std::uint8_t kSymmetric = formats::kSymmetricZero;

  /// For each byte that a zero point may be.
  static inline const std::array<CodeTable, 256> kCodes = [] {
    std::array<CodeTable, 256> tables;
    for (int zero = 0; zero < 256; ++zero) tables[zero] = {Codec{}, zero};
    return tables;
  }();

  const std::uint8_t* codes_;
  const std::uint16_t* scales_;
  const std::uint8_t* zeros_;
  std::int64_t scale_stride_;
  std::int64_t zero_stride_;
  int log_cols_;
  bool is_float16_;
};

}  // namespace tilewright::cpu::avx2
