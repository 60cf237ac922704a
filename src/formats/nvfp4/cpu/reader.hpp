#pragma once

#include "formats/cpu/vectors.hpp"

namespace tilewright::cpu::avx2 {

template <>
class Reader<nvfp4::Codec> {
  using Codec = nvfp4::Codec;

 public:
  using Order = NibbleOrder;
  static constexpr int kStepBytes = kStep / 2;

  TW_AVX2_INLINE Reader(const formats::QuantizedMatrices& q, const formats::Place& row)
      : tables_(kCodes, kCodes),
        codes_(q.codes_at<Codec>(row)),
        scales_(q.scale_at<Codec>(row)),
        stride_(q.scales.swizzled ? 1 : q.scales.blocks.col_stride),
        step_stride_(q.scales.swizzled ? swizzled_scale_offset(0, kScaleTileBlocks, 0)
                                       : 4 * stride_) {}

  const void* address(std::size_t col) const { return codes_ + col / 2; }

  template <class Take>
  TW_AVX2_INLINE void read(std::size_t col, Take& take) const {
    const std::uint8_t* bits = scales_ + static_cast<std::int64_t>(col / kStep) * step_stride_;
    const auto& values = kScaleTable<Codec>;
    unpack_nibbles(codes_ + col / 2, tables_, halves(values[bits[0]], values[bits[2 * stride_]]),
                   halves(values[bits[stride_]], values[bits[3 * stride_]]), take);
  }

 private:
  static inline const CodeTable kCodes{Codec{}, 0};

  CodeTables tables_;
  const std::uint8_t* codes_;
  const std::uint8_t* scales_;
  std::int64_t stride_;
  std::int64_t step_stride_;
};

}  // namespace tilewright::cpu::avx2
