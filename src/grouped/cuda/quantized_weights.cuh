// Quantized weights, which a consumer warp decodes from shared memory into its MMA fragments. They
// are read as checkpoints store them, in one of three ways.
#pragma once

#include "grouped/cuda/dense_weights.cuh"
#include "grouped/cuda/scale_rows.cuh"
#include "grouped/cuda/scale_windows.cuh"

namespace tilewright::gpu::grouped {

/// 4-bit codes. Each of a row's four lanes takes a quarter of the k-block, a word for each batch,
/// and TokenTile puts the tokens in the order that results.
template <class Decoder, class BlockScales, int kAtoms>
class InterleavedReader {
 public:
  TW_DEVICE explicit InterleavedReader(const WarpRows& rows, unsigned lane = ptx::fresh_lane())
      : offset_(ValueLayout<std::uint8_t, kPitch>::offset_of(rows.stage_row(lane),
                                                             lane % 4 * kAtoms / 2)),
        scales_(rows, lane, lane % 4 * kAtoms / 2) {}

  template <int kUnrolled, int kWidth, bool kSimple, class Use, class ScaleSums>
  TW_DEVICE void for_each_batch(const std::byte* rows, unsigned block, Use&& use,
                                ScaleSums&& /*scale_sums*/) const {
    static_assert(!Decoder::kScalesSums, "a batch would mix blocks");
    // A read takes as many words as the registers beside the sums can hold.
    constexpr int kWords = std::min(kWidth <= 80 ? 4 : kWidth <= 96 ? 2 : 1, kUnrolled);
    typename Decoder::Scale scales[2];
#pragma unroll(kUnrolled / kWords)
    for (unsigned first = 0; first < 2 * kAtoms; first += kWords) {
      Packed<std::uint32_t, kWords> words[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const std::byte* codes = rows + (offset_ ^ first / 4 * 16) + h * kHalfRows * kPitch;
        words[h] = *reinterpret_cast<const Packed<std::uint32_t, kWords>*>(codes + first % 4 * 4);
      }
      if (first % (4 * BlockScales::kChunksPerScale) == 0) {
        scales_.read(scales, rows, block, first / 4);
      }
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        Fragments fragments;
        decode_interleaved<Decoder, kSimple>(fragments, {words[0][i], words[1][i]}, (first + i) % 4,
                                             scales);
        use(first + i, fragments);
      }
    }
  }

 private:
  static constexpr int kPitch = 32 * kAtoms;

  int offset_;
  typename BlockScales::Reader scales_;
};

/// 4-bit codes, where permuting many tokens would cost wgmma more than it saves, or a batch must
/// lie in one block. The four lanes of a row read the same words, and each decodes its own byte.
template <class Decoder, class BlockScales>
class OrderedReader {
 public:
  /// The widest sums leave registers for one batch of fragments. Its two k-steps then take turns:
  /// each is decoded while the other's MMA runs.
  static constexpr bool goes_by_steps(int width) { return width == 128; }

  TW_DEVICE explicit OrderedReader(const WarpRows& rows)
      : offset_(ValueLayout<std::uint8_t, kPitch>::offset_of(rows.stage_row(lane_), 0)),
        scales_(rows, lane_, lane_ % 4) {}

  template <int kUnrolled, int kWidth, bool kSimple, class Use, class ScaleSums>
  TW_DEVICE void for_each_batch(const std::byte* rows, unsigned block, Use&& use,
                                ScaleSums&& scale_sums) const {
    // Wider sums leave no registers for reading ahead.
    constexpr bool kAhead = kWidth <= 96 && kSimple && !Decoder::kScalesSums;
    const std::uint32_t selector = Decoder::Codes::selector(lane_ % 4);

    // The lanes of a row convert the scales of one chunk each.
    typename Decoder::Scale own[2], scales[2] = {};
    scales_.read(own, rows, block, 0);
    Pairs chunks[2];
    const auto read = [&](unsigned batch) { read_batch(chunks, scales, rows, own, batch); };
    if (kAhead) read(0);
#pragma unroll(Decoder::kScalesSums ? 1 : kUnrolled)
    for (unsigned batch = 0; batch < kBatches; ++batch) {
      if (!kAhead) read(batch);
      Fragments fragments;
      decode_in_order<Decoder, kSimple>(fragments, chunks, selector, scales);
      if (kAhead && batch + 1 < kBatches) read(batch + 1);  // before the wait for the tensor cores
      use(batch, fragments);
      if constexpr (Decoder::kScalesSums) {
        scale_sums({__shfl_sync(~0U, own[0], batch, 4), __shfl_sync(~0U, own[1], batch, 4)});
      }
    }
  }

  /// Calls `use(step, fragment)` on each k-step of a k-block whose scales are simple.
  template <class Use>
  TW_DEVICE void for_each_step(const std::byte* rows, unsigned block, Use&& use) const {
    const std::uint32_t selector = Decoder::Codes::selector(lane_ % 4);
    typename Decoder::Scale own[2];
    scales_.read(own, rows, block, 0);
#pragma unroll
    for (unsigned batch = 0; batch < kBatches; ++batch) {
      const typename Decoder::Scale scales[] = {scale_of(own[0], batch), scale_of(own[1], batch)};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        std::uint32_t fragment[1][4];
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          const uint2 words = reinterpret_cast<const uint2*>(rows + (offset_ ^ batch * 16) +
                                                             h * kHalfRows * kPitch)[step];
          const auto decode = [&](std::uint32_t word) {
            return Decoder::template times<true>(Decoder::Codes::pair(word, selector), scales[h],
                                                 2 * step);
          };
          fragment[0][h] = decode(words.x);
          fragment[0][h + 2] = decode(words.y);
        }
        use(kSteps * batch + step, fragment);
      }
    }
  }

 private:
  static constexpr int kPitch = 64;
  static constexpr unsigned kBatches = kPitch / 16;

  static TW_DEVICE typename Decoder::Scale scale_of(typename Decoder::Scale own, unsigned batch) {
    return BlockScales::kChunksPerScale >= kBatches ? own : __shfl_sync(~0U, own, batch, 4);
  }

  using ScalePair = typename Decoder::Scale[2];

  TW_DEVICE void read_batch(Pairs (&chunks)[2], ScalePair& scales, const std::byte* rows,
                            const ScalePair& own, unsigned batch) const {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const uint4 words =
          *reinterpret_cast<const uint4*>(rows + (offset_ ^ batch * 16) + h * kHalfRows * kPitch);
      chunks[h] = {words.x, words.y, words.z, words.w};
      if (!Decoder::kScalesSums) scales[h] = scale_of(own[h], batch);
    }
  }

  unsigned lane_ = ptx::fresh_lane();
  int offset_;
  typename BlockScales::Reader scales_;
};

/// 8-bit codes, two at a time. A k-block lies under one scale.
template <class Decoder, class BlockScales, int kAtoms>
class ByteReader {
 public:
  TW_DEVICE explicit ByteReader(const WarpRows& rows, unsigned lane = ptx::fresh_lane())
      : offset_(ValueLayout<std::uint8_t, kPitch>::offset_of(rows.stage_row(lane), 0) +
                lane % 4 * 2),
        scales_(rows, lane, 0) {}

  template <int kUnrolled, int kWidth, bool kSimple, class Use, class ScaleSums>
  TW_DEVICE void for_each_batch(const std::byte* rows, unsigned block, Use&& use,
                                ScaleSums&& scale_sums) const {
#pragma unroll kUnrolled
    for (unsigned batch = 0; batch < 2 * kAtoms; ++batch) {
      Fragments fragments;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int h = i / 4, j = i % 4;
        const std::byte* codes =
            rows + (offset_ ^ (2 * batch + j / 2) * 16) + j % 2 * 8 + h * kHalfRows * kPitch;
        const auto pair = Decoder::Codes::pair(*reinterpret_cast<const std::uint16_t*>(codes));
        pair_of(fragments, h, j) = reinterpret_cast<const std::uint32_t&>(pair);
      }
      use(batch, fragments);
    }
    float scales[2];
    scales_.read(scales, rows, block, 0);
    scale_sums(scales);
  }

 private:
  static constexpr int kPitch = 64 * kAtoms;

  int offset_;
  typename BlockScales::Reader scales_;
};

template <class FormatDecoder, int kBlockAtoms, bool kPermutesTokens>
struct QuantizedWeights {
  using Decoder = FormatDecoder;
  using Element = typename Decoder::Element;
  static constexpr std::optional kFormat = Decoder::kFormat;
  static constexpr int kBits = info_of(Decoder::kFormat).bits;
  static constexpr bool kIsNvfp4 = Decoder::kFormat == QuantizedFormat::Nvfp4;
  static constexpr bool kQuantized = true, kInterleaved = kPermutesTokens;
  static constexpr bool kTakesQuantizedTokens = kIsNvfp4 && kInterleaved;
  static constexpr bool kScalesSums = Decoder::kScalesSums,
                        kHasZeroPoints = kReadsZeroPoints<Decoder>;
  static constexpr int kAtoms = kBlockAtoms, kPitch = 8 * kBits * kAtoms;
  static constexpr float kDeferredScale = Decoder::kDeferredScale;

  using BlockScales =
      std::conditional_t<kIsNvfp4, ScaleRows<Decoder, kAtoms>, ScaleWindows<Decoder, kAtoms>>;
  using TmaLoader = Both<TmaValues<kPitch>, typename BlockScales::AlignedLoader>;
  using AlignedLoader = Both<AlignedValues<std::uint8_t, kPitch>,
                             std::conditional_t<info_of(Decoder::kFormat).has_zero_points,
                                                Forgetful<typename BlockScales::AlignedLoader>,
                                                typename BlockScales::AlignedLoader>>;
  using GeneralLoader =
      Both<GeneralValues<std::uint8_t, kPitch>, typename BlockScales::GeneralLoader>;
  using Reader = std::conditional_t<
      kBits == 8, ByteReader<Decoder, BlockScales, kAtoms>,
      std::conditional_t<kInterleaved, InterleavedReader<Decoder, BlockScales, kAtoms>,
                         OrderedReader<Decoder, BlockScales>>>;

  static constexpr bool goes_by_steps(int width) {
    return kBits == 4 && !kInterleaved && OrderedReader<Decoder, BlockScales>::goes_by_steps(width);
  }

  /// Whether a stage can take the decoder's shorter form. A warpgroup's warps all agree.
  static TW_DEVICE bool is_simple(const Scales& scheme, const std::byte* rows) {
    if constexpr (kIsNvfp4 || kScalesSums) {
      return true;
    } else {
      return are_all_simple<Decoder>(scheme, BlockScales::gather_bits(rows));
    }
  }
};

}  // namespace tilewright::gpu::grouped
