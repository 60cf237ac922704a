// How matvec reads weights of each format. A chunk is 16 bytes of one row, with its scales.
//
// Any order of k will do for mma if both operands follow it. So a lane multiplies whole
// chunks, and x is put in whatever order they decode in.
#pragma once

#include "decoder/matvec_problem.hpp"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "device/vector.cuh"
#include "formats/fp8/cuda/decoder.cuh"
#include "formats/int4/cuda/decoder.cuh"
#include "formats/mxfp4/cuda/decoder.cuh"
#include "formats/nvfp4/cuda/decoder.cuh"

namespace tilewright::gpu::sm80 {

/// Four lanes span half of a step of one row.
inline constexpr int kHalfStepChunks = 4;

/// A lane's share of half a step: a chunk of row lane / 4, and one of the row 8 below.
template <class Stored>
struct Chunks {
  Pairs codes[2];
  Stored scales[2];
  std::uint8_t zero_points[2];
};

/// A lane's x, in vectors of 8 values. Loading the columns of B past the last token would only take
/// L1's time, so those lanes keep zeros.
struct LaneX {
  bool has_token;
  std::uint32_t chunk = 0;  ///< its address in shared memory
  Pairs latest[2] = {};

  TW_DEVICE const Pairs& operator[](int vector) {
    ptx::load_shared_if(has_token, latest[vector % 2].values, chunk + vector * kVectorBytes);
    return latest[vector % 2];
  }
};

/// sums += the two rows' 8 values times x.
template <class T>
TW_DEVICE void multiply(float (&sums)[4], const Pairs& upper, const Pairs& lower, const Pairs& x) {
  ptx::mma<T>(sums, {upper[0], lower[0], upper[1], lower[1]}, x.values);
  ptx::mma<T>(sums, {upper[2], lower[2], upper[3], lower[3]}, x.values + 2);
}

template <class T>
struct DenseChunks {
  using Element = T;
  using Stored = std::uint8_t;  // none
  static constexpr int kValues = 8;
  static constexpr int kScaleBytes = 0;
  static constexpr bool kIsInt4 = false;
  static constexpr float kDeferredScale = 1;

  static TW_DEVICE unsigned scale_offset(const Scales& /*scheme*/, unsigned /*chunk*/) { return 0; }
  static TW_DEVICE Pairs in_order(const Pairs& x) { return x; }

  static TW_DEVICE void accumulate(float (&sums)[4], const Chunks<Stored>& chunks, LaneX& x,
                                   const Scales& /*scheme*/) {
    multiply<T>(sums, chunks.codes[0], chunks.codes[1], x[0]);
  }
};

/// The four lanes of a row are in one block, so its scale can wait for their sum.
template <class T>
struct Fp8Chunks {
  using Element = T;
  using Stored = float;
  static constexpr int kValues = 16;
  static constexpr int kScaleBytes = 4;
  static constexpr bool kIsInt4 = false;
  static constexpr float kDeferredScale = 1;

  /// In bytes, from the row's first scale.
  static TW_DEVICE unsigned scale_offset(const Scales& scheme, unsigned chunk) {
    return (chunk * kValues >> scheme.log_cols) * sizeof(Stored);
  }
  static TW_DEVICE Pairs in_order(const Pairs& x) { return x; }

  static TW_DEVICE void accumulate(float (&sums)[4], const Chunks<Stored>& chunks, LaneX& x,
                                   const Scales& /*scheme*/) {
    float unscaled[4] = {};
#pragma unroll
    for (int vector = 0; vector < 2; ++vector) {
      Pairs rows[2];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t word = chunks.codes[i / 4][2 * vector + i % 4 / 2];
        rows[i / 4][i % 4] = reinterpret<std::uint32_t>(E4m3Codes<T>::pair(word >> i % 2 * 16));
      }
      multiply<T>(unscaled, rows[0], rows[1], x[vector]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] += chunks.scales[i / 2] * unscaled[i];
  }
};

/// Any format of four bits whose decoder applies its own scales.
template <class Decoder>
struct NibbleChunks {
  static_assert(!Decoder::kScalesSums);
  using Element = typename Decoder::Element;
  static constexpr bool kIsInt4 = Decoder::kFormat == QuantizedFormat::Int4;
  static constexpr int kValues = 32;
  static constexpr int kScaleBytes = kIsInt4 ? 2 : 1;
  static constexpr float kDeferredScale = Decoder::kDeferredScale;

  using Stored = typename Decoder::Stored;

  static TW_DEVICE unsigned scale_offset(const Scales& scheme, unsigned chunk) {
    return (kIsInt4 ? chunk * kValues >> scheme.log_cols : chunk) * sizeof(Stored);
  }
  static TW_DEVICE Pairs in_order(const Pairs& x) { return interleave(x); }

  static TW_DEVICE void accumulate(float (&sums)[4], const Chunks<Stored>& chunks, LaneX& x,
                                   const Scales& scheme) {
    const Scale scales[2] = {scale_of(chunks, 0), scale_of(chunks, 1)};
    Decoder::are_simple(scheme, scales) ? decode_and_add<true>(sums, chunks, scales, x)
                                        : decode_and_add<false>(sums, chunks, scales, x);
  }

 private:
  using Scale = typename Decoder::Scale;

  static TW_DEVICE Scale scale_of(const Chunks<Stored>& chunks, int row) {
    if constexpr (kIsInt4) {
      return Decoder::scale(chunks.scales[row], chunks.zero_points[row]);
    } else {
      return Decoder::scale(chunks.scales[row]);
    }
  }

  template <bool kSimple>
  static TW_DEVICE void decode_and_add(float (&sums)[4], const Chunks<Stored>& chunks,
                                       const Scale (&scales)[2], LaneX& x) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      Pairs rows[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        rows[row] = Decoder::Codes::interleaved(chunks.codes[row][word]);
#pragma unroll
        for (std::uint32_t& pair : rows[row].values) {
          pair = Decoder::template times<kSimple>(pair, scales[row], word);
        }
      }
      multiply<Element>(sums, rows[0], rows[1], x[word]);
    }
  }
};

}  // namespace tilewright::gpu::sm80
