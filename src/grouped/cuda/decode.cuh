// From the codes of a lane's two weight rows to the MMA's register operand.
#pragma once

#include "formats/cuda/codes.cuh"

namespace tilewright::gpu::grouped {

/// MMAs are issued in batches of two k-steps, which are 32 bytes of each token.
inline constexpr int kSteps = 2;

/// The register operand of a batch. In each step, lane 4g + c has rows g and g + 8 at byte 4c, then
/// both at byte 16 + 4c.
using Fragments = std::uint32_t[kSteps][4];

/// The j-th of the four pairs that a lane has of row g (half 0) or row g + 8.
TW_DEVICE std::uint32_t& pair_of(Fragments& fragments, int half, int j) {
  return fragments[j / 2][j % 2 * 2 + half];
}

/// Multiplies each pair j, which came from word `index_of(j)` of its chunk, by its scale.
template <class Decoder, class IndexOf>
TW_DEVICE void scale_fragments(Fragments& fragments, const typename Decoder::Scale (&scales)[2],
                               bool simple, IndexOf index_of) {
  const auto scale_all = [&]<bool kSimple>(std::bool_constant<kSimple>) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      std::uint32_t& pair = pair_of(fragments, i / 4, i % 4);
      pair = Decoder::template times<kSimple>(pair, scales[i / 4], index_of(i % 4));
    }
  };
  if (simple) {
    scale_all(std::true_type{});
  } else {
    scale_all(std::false_type{});
  }
}

/// Word `index` of a chunk of 4-bit codes in each row. k comes out as `interleave` has it.
template <class Decoder>
TW_DEVICE void decode_interleaved(Fragments& fragments, const std::uint32_t (&words)[2], int index,
                                  const typename Decoder::Scale (&scales)[2], bool simple) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const Pairs pairs = Decoder::Codes::interleaved(words[h]);
#pragma unroll
    for (int j = 0; j < 4; ++j) pair_of(fragments, h, j) = pairs[j];
  }
  scale_fragments<Decoder>(fragments, scales, simple, [index](int) { return index; });
}

/// One byte of each word of a chunk of 4-bit codes in each row. k keeps its order.
template <class Decoder>
TW_DEVICE void decode_in_order(Fragments& fragments, const Pairs (&chunks)[2],
                               std::uint32_t selector, const typename Decoder::Scale (&scales)[2],
                               bool simple) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    pair_of(fragments, i / 4, i % 4) = Decoder::Codes::pair(chunks[i / 4][i % 4], selector);
  }
  scale_fragments<Decoder>(fragments, scales, simple, [](int j) { return j; });
}

}  // namespace tilewright::gpu::grouped
