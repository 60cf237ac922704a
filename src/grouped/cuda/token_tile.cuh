// A tile's tokens in a stage, and what a producer warp does to them once they have landed:
// quantized tokens are decoded, and k is permuted to the order in which quantized weights decode
// quickest.
#pragma once

#include "formats/nvfp4/cuda/decoder.cuh"
#include "grouped/cuda/loader.cuh"

namespace tilewright::gpu::grouped {

/// The one format that quantized tokens can have.
template <class T>
using TokenDecoder = Nvfp4Decoder<T>;
inline constexpr int kTokenScaleBlock = nvfp4::kBlock;

/// A k-block is kAtoms swizzle atoms, each a 128-byte row for every token of the tile's width. Rows
/// past the last token keep stale values. The producer warps of one split share the tokens, a few
/// in each pass. A lane has one segment of one token: four chunks of 16 bytes.
template <class T, int kAtoms>
class TokenTile {
 public:
  static constexpr int kSegments = 2 * kAtoms;
  static constexpr int kPassTokens = std::min(8, 32 / kSegments);

  /// Quantized tokens land as a chunk of codes for each segment, and then one of scales.
  static constexpr int kScalesChunk = kSegments;

  const unsigned lane = ptx::fresh_lane();
  const unsigned segment = lane / kPassTokens;  ///< kSegments or more in a lane that has none
  const int first_pass;                         ///< its first token
  const int first;                              ///< this lane's token
  const int step;

  TW_DEVICE TokenTile(int tokens, Role role)
      : first_pass(kPassTokens * role.row_block()),
        first(first_pass + lane % kPassTokens),
        step(kPassTokens * role.row_blocks()),
        tokens_(tokens) {}

  TW_DEVICE bool has_segment() const {
    return kSegments * kPassTokens == 32 || segment < kSegments;
  }
  TW_DEVICE int passes() const { return (tokens_ - first_pass + step - 1) >> (__ffs(step) - 1); }
  TW_DEVICE unsigned pitch() const {
    return round_up(unsigned(tokens_), kWidthStep) * kSwizzleBytes;
  }
  TW_DEVICE unsigned offset_of(unsigned token, unsigned chunk) const {
    return chunk / 8 * pitch() + token * kSwizzleBytes + (chunk ^ token) % 8 * 16;
  }

  /// Of a weight row's k-block, lane c of four holds quarter c, and batch b decodes its word b. So
  /// segment b is made of chunk b of each quarter: its chunk j has their pairs j.
  template <bool kInterleaved, bool kQuantized>
  TW_DEVICE void transform(std::byte* tile) const {
#pragma unroll 1
    for (unsigned pass = first_pass; pass < unsigned(tokens_); pass += step) {
      // Counted from a multiple of eight tokens, most offsets are the same in every pass.
      std::byte* rows = tile + pass / 8 * 8 * kSwizzleBytes;
      const unsigned token = pass % 8 / kPassTokens * kPassTokens + lane % kPassTokens;
      Pairs chunks[4];
      if (has_segment()) read<kInterleaved, kQuantized>(chunks, rows, token);
      __syncwarp();
      if (!has_segment()) continue;
      const unsigned offset = offset_of(token, 4 * segment);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        *reinterpret_cast<Pairs*>(rows + (offset ^ 16 * j)) =
            kInterleaved ? Pairs{chunks[0][j], chunks[1][j], chunks[2][j], chunks[3][j]}
                         : chunks[j];
      }
    }
  }

 private:
  static constexpr unsigned kWidthStep = GroupedGeometry{.atoms = kAtoms}.width_step();

  template <bool kInterleaved, bool kQuantized>
  TW_DEVICE void read(Pairs (&chunks)[4], const std::byte* rows, unsigned token) const {
    const auto chunk_of = [&](int i) {
      return kInterleaved ? i * kSegments + segment : 4 * segment + i;
    };
    if constexpr (kQuantized) {
      const auto* scales =
          reinterpret_cast<const std::uint8_t*>(rows + offset_of(token, kScalesChunk));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        using Decoder = TokenDecoder<T>;
        using Codes = typename Decoder::Codes;
        const auto pair =
            Decoder::scale(scales[chunk_of(i & 2) / 2] | scales[chunk_of(i | 1) / 2] << 8);
        const auto word = reinterpret_cast<const std::uint32_t*>(
            rows + offset_of(token, chunk_of(i) / 4))[chunk_of(i) % 4];
        if constexpr (kInterleaved) chunks[i] = Codes::interleaved(word);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if constexpr (!kInterleaved) chunks[i][j] = Codes::pair(word, Codes::selector(j));
          chunks[i][j] = multiply_pair(chunks[i][j], i % 2 == 0 ? pair.x : pair.y);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 words = *reinterpret_cast<const uint4*>(rows + offset_of(token, chunk_of(i)));
        chunks[i] = interleave({words.x, words.y, words.z, words.w});
      }
    }
  }

  int tokens_;
};

}  // namespace tilewright::gpu::grouped
