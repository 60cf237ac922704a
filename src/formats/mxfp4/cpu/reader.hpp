#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<mxfp4::Codec> {
  using Codec = mxfp4::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& row)
      : tables_(kCodes, kCodes),
        codes_(q.codes_at<Codec>(row)),
        scales_(q.scale_at<Codec>(row)),
        stride_(q.scales.blocks.col_stride) {}

  const void* address(std::size_t col) const { return codes_ + col / 2; }

  template <class Take>
  TW_AVX2_INLINE void read(std::size_t col, Take& take) const {
    const std::uint8_t* bits = scales_ + static_cast<std::int64_t>(col / mxfp4::kBlock) * stride_;
    const __m256 scales = halves(kScaleTable<Codec>[bits[0]], kScaleTable<Codec>[bits[stride_]]);
    unpack_nibbles(codes_ + col / 2, tables_, scales, scales, take);
  }

 private:
  static inline const CodeTable kCodes{Codec{}, 0};

  CodeTables tables_;
  const std::uint8_t* codes_;
  const std::uint8_t* scales_;
  std::int64_t stride_;
};

}  // namespace tilewright::cpu::avx2
