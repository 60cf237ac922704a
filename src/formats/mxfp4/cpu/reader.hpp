#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<mxfp4::Codec> {
  using Codec = mxfp4::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& at)
      : tables_(kCodes, kCodes), codes_(q.codes_at<Codec>(at)), scales_(q.scale_at<Codec>(at)) {}

  const void* address() const { return codes_; }

  template <class Take>
  TW_AVX2_INLINE void read(Take& take) {
    const __m256 scales = halves(kScaleTable<Codec>[scales_[0]], kScaleTable<Codec>[scales_[1]]);
    unpack_nibbles(codes_, tables_, scales, scales, take);
    codes_ += kStepBytes;
    scales_ += kStep / mxfp4::kBlock;
  }

 private:
  static inline const CodeTable kCodes{Codec{}, 0};

  CodeTables tables_;
  const std::uint8_t* codes_;
  const std::uint8_t* scales_;
};

}  // namespace tilewright::cpu::avx2
