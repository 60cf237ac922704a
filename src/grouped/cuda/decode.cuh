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

/// Whether the decoder's shorter form takes all the scales whose bits were gathered by "or", in any
/// lane of the warp.
template <class Decoder>
TW_DEVICE bool are_all_simple(const Scales& scheme, unsigned bits) {
  const auto scale = Decoder::scale(static_cast<typename Decoder::Stored>(bits));
  return Decoder::are_simple(scheme, {scale, scale});
}

/// Word `index` of a chunk of 4-bit codes in each row. k comes out as `interleave` has it.
template <class Decoder, bool kSimple>
TW_DEVICE void decode_interleaved(Fragments& fragments, const std::uint32_t (&words)[2], int index,
                                  const typename Decoder::Scale (&scales)[2]) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const Pairs pairs = Decoder::Codes::interleaved(words[h]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      pair_of(fragments, h, j) = Decoder::template times<kSimple>(pairs[j], scales[h], index);
    }
  }
}

/// One byte of each word of a chunk of 4-bit codes in each row. k keeps its order.
template <class Decoder, bool kSimple>
TW_DEVICE void decode_in_order(Fragments& fragments, const Pairs (&chunks)[2],
                               std::uint32_t selector, const typename Decoder::Scale (&scales)[2]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int h = i / 4, j = i % 4;
    const std::uint32_t pair = Decoder::Codes::pair(chunks[h][j], selector);
    pair_of(fragments, h, j) = Decoder::template times<kSimple>(pair, scales[h], j);
  }
}

}  // namespace tilewright::gpu::grouped
