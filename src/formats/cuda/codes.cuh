// Codes to 16-bit floats in registers: what the formats' decoders are made of.
//
// A format's decoder, in its cuda/decoder.cuh, works on chunks: 16 bytes of a row's codes. It has
//
//   Codes           one of the classes below, which spreads codes to pairs of 16-bit values
//   Stored, Scale   a chunk's scales as they lie in memory, and as `scale` converts them to a word
//   are_simple      whether the warp's scales allow the shorter form of `times`
//   times           a pair from word `index` of the chunk, times its scale
//   kScalesSums     the scale is a float32 that multiplies partial sums, and `times` leaves it out
//   kDeferredScale  a power of two that is left for the epilogue
#pragma once

#include <cuda_fp8.h>

#include "device/element.cuh"
#include "device/ptx/bits.cuh"
#include "formats/scales.hpp"

namespace tilewright::gpu {

template <class T>
using PairOf = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;

/// Eight 16-bit values, in pairs.
using Pairs = Packed<std::uint32_t, 4>;

/// From values 0 to 7 in order to the pairs (0, 4), (1, 5), (2, 6), (3, 7).
TW_DEVICE Pairs interleave(const Pairs& in) {
  return {__byte_perm(in[0], in[2], 0x5410), __byte_perm(in[0], in[2], 0x7632),
          __byte_perm(in[1], in[3], 0x5410), __byte_perm(in[1], in[3], 0x7632)};
}

/// Both values of a pair times `factor`.
template <class T>
TW_DEVICE std::uint32_t multiply_pair(std::uint32_t bits, T factor) {
  const PairOf<T> product =
      __hmul2_rn(reinterpret_cast<const PairOf<T>&>(bits), PairOf<T>(factor, factor));
  return reinterpret_cast<const std::uint32_t&>(product);
}

TW_DEVICE __half2 widen_e4m3(std::uint16_t bytes) {
#if __CUDA_ARCH__ >= 890
  return __nv_cvt_fp8x2_to_halfraw2(bytes, __NV_E4M3);
#else
  // The toolkit's stand-in has loops. A carry out of all ones completes the exponent of a NaN.
  const std::uint32_t spread = __byte_perm(bytes, 0, 0x1404), size = spread >> 1 & 0x3F803F80;
  const std::uint32_t bits = (spread & 0x80008000) | size | ((size + 0x00800080) & 0x40004000);
  return reinterpret_cast<const __half2&>(bits) * __float2half2_rn(256);
#endif
}

/// Both 16-bit types hold every E4M3 value.
template <class T>
struct E4m3Codes {
  static TW_DEVICE PairOf<T> pair(std::uint16_t bytes) {
    if constexpr (std::is_same_v<T, Half>) {
      return widen_e4m3(bytes);
    } else {
      return __float22bfloat162_rn(__half22float2(widen_e4m3(bytes)));
    }
  }
};

/// A code's three low bits, put where the exponent meets the mantissa, read as its value divided by
/// kShortfall; 0.5 becomes a subnormal, just as it is one in E2M1.
template <class T>
class E2m1Codes {
  static constexpr bool kIsHalf = std::is_same_v<T, Half>;

 public:
  static constexpr float kShortfall = kIsHalf ? 0x1p14F : 0x1p126F;

  /// The eight codes of `word`, in 11 instructions. Each half of the word makes that half of every
  /// pair, so they come out as `interleave` has them.
  static TW_DEVICE Pairs interleaved(std::uint32_t word) {
    // One selection opens the gap below the signs of two codes in each half: the top one, which is
    // then in place, and the one kSecond bits lower. Written with masks, the compiler would fold
    // the later ones into it, at the cost of more instructions.
    constexpr int kGap = kIsHalf ? 3 : 6, kSecond = kIsHalf ? 8 : 4, kOthers = 12 - kSecond;
    constexpr std::uint32_t kSigns = 0x80008000 | 0x80008000 >> kSecond;
    const std::uint32_t upper = ptx::select_bits(kSigns, word, word >> kGap);
    const std::uint32_t lower = ptx::select_bits(kSigns, word << kOthers, word << (kOthers - kGap));

    constexpr std::uint32_t kTopCode = 0x80008000 | 0x70007000 >> kGap;
    Pairs pairs;
    pairs[0] = lower << kSecond & kTopCode;
    pairs[3 - kOthers / 4] = lower & kTopCode;
    pairs[3 - kSecond / 4] = upper << kSecond & kTopCode;
    pairs[3] = upper & kTopCode;
    return pairs;
  }

  /// What `pair` needs to pick byte `index` of a word.
  static TW_DEVICE std::uint32_t selector(int index) {
    return (kIsHalf ? 0x4440 : 0x4040) + (kIsHalf ? 0x0001 : 0x0101) * index;
  }

  /// The two codes in one byte of `word`, in four instructions (float16: five).
  static TW_DEVICE std::uint32_t pair(std::uint32_t word, std::uint32_t selector) {
    const std::uint32_t bits = ptx::permute_bytes(word, 0, selector);
    // The multiplication shifts each code into place, and the addition's carry takes its sign on to
    // the top of the half.
    if constexpr (kIsHalf) {
      return ((bits * 0x1001 & 0x000F000F) * 0x200 + 0x70007000) & 0x8E008E00;
    } else {
      // The halves need different shifts, so both get both. The spare copies are masked off, and
      // the upper one supplies the sign.
      return ((bits & 0x00F0000F) * 0x44 + 0x60007E00) & 0x81C081C0;
    }
  }
};

/// Unsigned nibbles, as the low bits of the power of two from which floats are 1 apart. It has the
/// functions of E2m1Codes.
template <class T>
struct NibbleCodes {
  static constexpr std::uint32_t kOffsetBits = std::is_same_v<T, Half> ? 0x6400 : 0x4300;

  static TW_DEVICE Pairs interleaved(std::uint32_t word) {
    return {lowest(word), lowest(word >> 4), lowest(word >> 8), lowest(word >> 12)};
  }

  static TW_DEVICE std::uint32_t selector(int index) { return 0x4440 + index; }

  static TW_DEVICE std::uint32_t pair(std::uint32_t word, std::uint32_t selector) {
    return lowest(ptx::permute_bytes(word, 0, selector) * 0x1001);
  }

 private:
  static TW_DEVICE std::uint32_t lowest(std::uint32_t halves) {
    return ptx::select_bits(0x000F000F, halves, kOffsetBits * 0x10001);
  }
};

}  // namespace tilewright::gpu
