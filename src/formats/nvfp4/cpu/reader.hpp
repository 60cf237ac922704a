#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<nvfp4::Codec> {
  using Codec = nvfp4::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& at)
      : tables_(kCodes, kCodes),
        codes_(q.codes_at<Codec>(at)),
        scales_(q.scale_at<Codec>(at)),
        step_stride_(q.scales.swizzled ? swizzled_scale_offset(0, kScaleTileBlocks, 0)
                                       : kStep / nvfp4::kBlock) {}

  const void* address() const { return codes_; }

  template <class Take>
  TW_AVX2_INLINE void read(Take& take) {
    const auto& values = kScaleTable<Codec>;
    unpack_nibbles(codes_, tables_, halves(values[scales_[0]], values[scales_[2]]),
                   halves(values[scales_[1]], values[scales_[3]]), take);
    codes_ += kStepBytes;
    scales_ += step_stride_;
  }

 private:
  static inline const CodeTable kCodes{Codec{}, 0};

  CodeTables tables_;
  const std::uint8_t* codes_;
  const std::uint8_t* scales_;
  std::int64_t step_stride_;
};

}  // namespace tilewright::cpu::avx2
