// How a warp loads the scales of its rows, and makes a step's product with them. `load` asks for
// those of a round, and `take` makes them the current ones. `multiply` calls `use(fragments,
// batch)` for each batch of MMAs, which add to `sums`.
#pragma once

#include "device/ptx/cache.cuh"
#include "formats/cuda/decoders.cuh"
#include "grouped/cuda/decode.cuh"
#include "grouped/cuda/few_tokens/launch.hpp"

namespace tilewright::gpu::few_tokens {

inline constexpr int kRound = FewTokensPlan::kRoundSteps;

TW_DEVICE int lane() { return static_cast<int>(threadIdx.x % 32); }

/// The chunks of a row that a warp has still to multiply. Steps count from `first`.
struct Span {
  int first;
  int end;

  TW_DEVICE int own() const { return first + lane() % 4; }
  TW_DEVICE bool has_step(int step) const { return first + 4 * step < end; }
  TW_DEVICE bool has_chunk(int step) const { return own() + 4 * step < end; }
};

/// A lane's row in each half of a pair of banks.
template <class E>
struct RowPair {
  const Bank (&banks)[2];
  const E* rows[2];

  TW_DEVICE RowPair(const Bank (&pair)[2], const Weights& weights, unsigned first_row,
                    int first_col, unsigned log_rows = 0)
      : banks(pair) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const unsigned row = first_row + h * weights.second_half + lane() / 4;
      rows[h] = reinterpret_cast<const E*>(banks[h].row(row >> log_rows)) + first_col;
    }
  }

  TW_DEVICE void move_to(unsigned matrix) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      rows[h] = reinterpret_cast<const E*>(reinterpret_cast<const std::byte*>(rows[h]) +
                                           matrix * banks[h].matrix_pitch);
    }
  }
};

/// Dense weights, which are their own decoder.
template <class T>
struct NoScales {
  using Element = T;
  static constexpr int kBits = 16;
  static constexpr float kDeferredScale = 1;

  TW_DEVICE NoScales(const Weights& /*weights*/, unsigned /*first_row*/, Span /*span*/) {}
  TW_DEVICE void move_to(unsigned /*matrix*/) {}
  TW_DEVICE void prefetch(Span /*span*/) const {}
  TW_DEVICE void load(Span /*span*/) {}
  TW_DEVICE void take() {}
  TW_DEVICE void advance() {}
  static TW_DEVICE bool is_simple() { return true; }

  template <bool kSimple, class Use>
  TW_DEVICE void multiply(float (& /*sums*/)[4], int /*step*/, const Pairs (&chunks)[2],
                          Use&& use) const {
    grouped::Fragments fragments;
#pragma unroll
    for (int i = 0; i < 8; ++i) grouped::pair_of(fragments, i / 4, i % 4) = chunks[i / 4][i % 4];
    use(fragments, 0);
  }
};

/// NVFP4 and MXFP4: each chunk has scales of its own, which multiply its values.
template <class Decoder>
class ChunkScales {
 public:
  static constexpr int kBits = 4;

  TW_DEVICE ChunkScales(const Weights& weights, unsigned first_row, Span span)
      : source_(weights.scales, weights, first_row, span.own()) {}

  TW_DEVICE void move_to(unsigned matrix) { source_.move_to(matrix); }

  TW_DEVICE void prefetch(Span span) const {
    if (!span.has_chunk(0)) return;
    for (const Stored* row : source_.rows) ptx::prefetch_to_l2(row);
  }

  TW_DEVICE void load(Span span) {
#pragma unroll
    for (int i = 0; i < 2 * kRound; ++i) {
      if (span.has_chunk(i / 2)) stored_[i / 2][i % 2] = source_.rows[i % 2][i / 2 * 4];
    }
  }

  TW_DEVICE void take() {
    unsigned all = 0;
#pragma unroll
    for (int i = 0; i < 2 * kRound; ++i) {
      scales_[i / 2][i % 2] = Decoder::scale(stored_[i / 2][i % 2]);
      all |= stored_[i / 2][i % 2];
    }
    is_simple_ = grouped::are_all_simple<Decoder>({}, all);
  }

  TW_DEVICE void advance() {
    for (const Stored*& row : source_.rows) row += 4 * kRound;
  }

  TW_DEVICE bool is_simple() const { return is_simple_; }

  template <bool kSimple, class Use>
  TW_DEVICE void multiply(float (& /*sums*/)[4], int step, const Pairs (&chunks)[2],
                          Use&& use) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      grouped::Fragments fragments;
      grouped::decode_interleaved<Decoder, kSimple>(fragments, {chunks[0][j], chunks[1][j]}, j,
                                                    scales_[step]);
      use(fragments, j);
    }
  }

 private:
  using Stored = typename Decoder::Stored;

  RowPair<Stored> source_;
  unsigned stored_[kRound][2] = {};  ///< in whole registers, so that loading one waits for nothing
  typename Decoder::Scale scales_[kRound][2];
  bool is_simple_ = true;
};

/// FP8, and INT4 in blocks of 128 or more: a step lies under one scale, which multiplies its sums.
/// Lane c of a row loads that of step c.
template <class Decoder>
class StepScales {
 public:
  static constexpr int kBits = info_of(Decoder::kFormat).bits;

  TW_DEVICE StepScales(const Weights& weights, unsigned first_row, Span /*span*/)
      : weights_(weights),
        source_(weights.scales, weights, first_row, 0, weights.log_rows),
        zero_source_(weights.zero_points, weights, first_row, 0) {}

  TW_DEVICE void move_to(unsigned matrix) {
    source_.move_to(matrix);
    zero_source_.move_to(matrix);
  }

  TW_DEVICE void prefetch(Span span) const {
    for (const Stored* row : source_.rows) ptx::prefetch_to_l2(row + block_of(span.first));
  }

  TW_DEVICE void load(Span span) {
    if (!span.has_step(lane() % 4)) return;
    const unsigned block = block_of(span.first + 4 * (lane() % 4));
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      stored_[h] = source_.rows[h][block];
      if (kBits == 4 && weights_.has_zero_points) zeros_[h] = zero_source_.rows[h][block];
    }
  }

  TW_DEVICE void take() {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      if constexpr (kBits == 4) {
        own_[h] = Decoder::scale(stored_[h], zeros_[h]);
      } else {
        own_[h] = stored_[h];
      }
    }
  }

  TW_DEVICE void advance() {}
  static TW_DEVICE bool is_simple() { return true; }

  template <bool kSimple, class Use>
  TW_DEVICE void multiply(float (&sums)[4], int step, const Pairs (&chunks)[2], Use&& use) const {
    const Scale scales[] = {__shfl_sync(~0U, own_[0], step, 4), __shfl_sync(~0U, own_[1], step, 4)};
#pragma unroll
    for (int j = 0; j < 16 / kBits; ++j) {
      grouped::Fragments fragments;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        grouped::pair_of(fragments, i / 4, i % 4) =
            pair(chunks[i / 4], 4 * j + i % 4, scales[i / 4]);
      }
      use(fragments, j);
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      if constexpr (kBits == 4) {
        sums[e] *= Decoder::factor(scales[e / 2], weights_.scale_dtype);
      } else {
        sums[e] *= scales[e / 2];
      }
    }
  }

 private:
  using Stored = typename Decoder::Stored;
  using Scale = typename Decoder::Scale;

  static TW_DEVICE std::uint32_t pair(const Pairs& chunk, int index, Scale scale) {
    if constexpr (kBits == 4) {
      return Decoder::less_zero(Decoder::Codes::interleaved(chunk[index / 4])[index % 4], scale);
    } else {
      const auto values = Decoder::Codes::pair(chunk[index / 2] >> index % 2 * 16);
      return reinterpret_cast<const std::uint32_t&>(values);
    }
  }

  TW_DEVICE unsigned block_of(unsigned chunk) const {
    return chunk * (128 / kBits) >> weights_.log_cols;
  }

  const Weights& weights_;
  RowPair<Stored> source_;
  RowPair<std::uint8_t> zero_source_;
  Scale stored_[2] = {}, own_[2] = {};  ///< for the next round, and for this one
  unsigned zeros_[2] = {formats::kSymmetricZero, formats::kSymmetricZero};
};

template <class Decoder>
auto scaling_of() {
  if constexpr (!requires { Decoder::kFormat; }) {
    return std::type_identity<Decoder>{};
  } else if constexpr (info_of(Decoder::kFormat).block_shape_count == 1) {
    return std::type_identity<ChunkScales<Decoder>>{};
  } else {
    return std::type_identity<StepScales<Decoder>>{};
  }
}

template <class Decoder>
using ScalingOf = typename decltype(scaling_of<Decoder>())::type;

}  // namespace tilewright::gpu::few_tokens
