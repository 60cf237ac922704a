#pragma once

#include <utility>

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<int4bit::Codec> {
  using Codec = int4bit::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& at)
      : tables_(kCodes[formats::kSymmetricZero], kCodes[formats::kSymmetricZero]),
        codes_(q.codes_at<Codec>(at)),
        scales_(q.scale_at<Codec>(at)),
        zeros_(q.scales.has_zero_points() ? q.zero_point_at(at) : nullptr),
        side_(std::int64_t{1} << q.scales.log_cols),
        skipped_(at.col & (side_ - 1)),
        is_float16_(q.scales.dtype == DType::Float16) {}

  const void* address() const { return codes_; }

  template <class Take>
  TW_AVX2_INLINE void read(Take& take) {
    if (left_ <= 0) enter_blocks();
    unpack_nibbles(codes_, tables_, scale_values_, scale_values_, take);
    codes_ += kStepBytes;
    left_ -= kStep;
  }

 private:
  // One block, or two if each is half of a step.
  TW_AVX2_INLINE void enter_blocks() {
    const int last = side_ < kStep ? 1 : 0;
    const __m128i bits =
        _mm_unpacklo_epi64(_mm_set1_epi16(static_cast<std::int16_t>(scales_[0])),
                           _mm_set1_epi16(static_cast<std::int16_t>(scales_[last])));
    scale_values_ = is_float16_
                        ? _mm256_cvtph_ps(bits)
                        : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    scales_ += last + 1;
    if (zeros_ != nullptr) {
      tables_ = {kCodes[zeros_[0]], kCodes[zeros_[last]]};
      zeros_ += last + 1;
    }
    left_ = side_ - std::exchange(skipped_, 0);
  }

  /// For each byte that a zero point may be.
  static inline const std::array<CodeTable, 256> kCodes = [] {
    std::array<CodeTable, 256> tables;
    for (int zero = 0; zero < 256; ++zero) tables[zero] = {Codec{}, zero};
    return tables;
  }();

  CodeTables tables_;
  __m256 scale_values_{};
  const std::uint8_t* codes_;
  const std::uint16_t* scales_;
  const std::uint8_t* zeros_;
  std::int64_t side_;
  std::int64_t skipped_;   // of the first block
  std::int64_t left_ = 0;  // of the current one
  bool is_float16_;
};

}  // namespace tilewright::cpu::avx2
