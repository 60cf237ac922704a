// One warp's product of 16 weight rows with two tokens, over a span of k, by mma.sync. In a step,
// lane 4g + c takes chunk c of four from rows g and g + 8, and the values of a token that go with
// it: an MMA does not care in which order it has k.
//
// Codes are copied two rounds ahead, into shared memory that is the warp's own. In registers they
// could not be: a wait for one load there is a wait for all. Tokens and scales are one round ahead.
#pragma once

#include "device/ptx/cp_async.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "grouped/cuda/few_tokens/scales.cuh"

namespace tilewright::gpu::few_tokens {

template <class Decoder>
class WarpProduct {
  using T = typename Decoder::Element;
  using Scaling = ScalingOf<Decoder>;
  static constexpr int kBits = Scaling::kBits;
  static constexpr int kBatches = 16 / kBits;  ///< pairs of MMAs in a step
  static constexpr int kRowBytes = kRound * FewTokensPlan::kStepBytes;

 public:
  /// For `steps` steps from `first` on, of the first matrix. One stage is enough for one round.
  TW_DEVICE WarpProduct(const Weights& weights, unsigned first_row, int first, int steps,
                        std::uint32_t stages)
      : span_{4 * first, min(4 * (first + steps), weights.chunks)},
        scaling_(weights, first_row, span_),
        stages_(stages) {
    // Each half of the warp copies a half of the rows, one at a time.
    const unsigned half = lane() / 16;
    const Bank& codes = weights.codes[half];
    codes_ = codes.row(first_row + half * weights.second_half) + 16 * (span_.first + lane() % 16);
    row_pitch_ = codes.row_pitch;
    matrix_pitch_ = codes.matrix_pitch;
  }

  TW_DEVICE void move_to(unsigned matrix) {
    codes_ += matrix * matrix_pitch_;
    scaling_.move_to(matrix);
  }

  /// Brings the first round as far as L2, which is safe while another kernel may still write it.
  TW_DEVICE void prefetch() const {
    scaling_.prefetch(span_);
    if (span_.first + lane() % 16 >= span_.end) return;
#pragma unroll
    for (int row = 0; row < 8; ++row) ptx::prefetch_to_l2(ptx::advanced(codes_, row, row_pitch_));
  }

  /// Asks for the first two rounds.
  TW_DEVICE void start() {
    copy_round(0, 0);
    scaling_.load(span_);
    copy_round(1, 1);
  }

  /// An MMA has 8 columns: the two tokens, for each step of a round. So x is loaded and permuted
  /// once for the round, and each step keeps only its own columns.
  static TW_DEVICE int token_of_lane() { return lane() / 4 % 2; }

  /// Asks for the first round of the lane's token.
  TW_DEVICE void start_token(const std::byte* token) {
    token_ = reinterpret_cast<const uint4*>(token) + (span_.own() + 4 * step_of_lane()) * kBatches;
    load_token();
  }

  /// Leaves every lane 4g + c with rows g and g + 8 by the two tokens.
  TW_DEVICE void finish(float (&sums)[4]) {
#pragma unroll 1
    for (unsigned stage = 0; span_.has_step(0); stage ^= 1) {
      const Span round = span_;
      Pairs token[kBatches];
#pragma unroll
      for (int j = 0; j < kBatches; ++j) {
        const Pairs pairs{loaded_[j].x, loaded_[j].y, loaded_[j].z, loaded_[j].w};
        token[j] = kBits == 4 ? interleave(pairs) : pairs;
      }
      if (!round.has_chunk(step_of_lane())) {
        for (Pairs& pairs : token) pairs = {};
      }
      scaling_.take();
      advance();
      if (span_.has_step(0)) {
        load_token();
        scaling_.load(span_);
      }

      ptx::wait_copies<1>(1);
      __syncwarp();
      if (scaling_.is_simple()) {
        multiply_round<true>(sums, round, stage, token);
      } else {
        multiply_round<false>(sums, round, stage, token);
      }
      __syncwarp();
      copy_round(1, stage);
    }
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(~0U, sum, distance);
    }
  }

 private:
  static TW_DEVICE int step_of_lane() { return lane() / 8; }

  TW_DEVICE void advance() {
    span_.first += 4 * kRound;
    codes_ += kRowBytes;
    token_ += 4 * kRound * kBatches;
    scaling_.advance();
  }

  // Odd rows have their steps swapped in pairs, so that two rows' steps lie in different banks.
  TW_DEVICE std::uint32_t address_of(unsigned stage, unsigned row, unsigned chunk) const {
    return stages_ + stage * FewTokensPlan::kStageBytes + row * kRowBytes +
           (chunk ^ row % 2 * 4) * 16;
  }

  // With zeros past the end.
  TW_DEVICE void copy_round(int later_rounds, unsigned stage) const {
    if (span_.has_step(later_rounds * kRound)) {
      const bool exists = span_.first + 4 * kRound * later_rounds + lane() % 16 < span_.end;
#pragma unroll
      for (int row = 0; row < 8; ++row) {
        ptx::copy_whole_async<16>(address_of(stage, row, lane() % 16) + lane() / 16 * 8 * kRowBytes,
                                  ptx::advanced(codes_, row, row_pitch_) + later_rounds * kRowBytes,
                                  exists);
      }
    }
    ptx::commit_copies();
  }

  TW_DEVICE void load_token() {
    if (!span_.has_chunk(step_of_lane())) return;
#pragma unroll
    for (int j = 0; j < kBatches; ++j) loaded_[j] = token_[j];
  }

  template <bool kSimple>
  TW_DEVICE void multiply_round(float (&sums)[4], Span round, unsigned stage,
                                const Pairs (&token)[kBatches]) const {
#pragma unroll
    for (int step = 0; step < kRound; ++step) {
      if (step > 0 && !round.has_step(step)) break;
      Pairs chunks[2];
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        const uint4 words =
            ptx::load_shared(address_of(stage, lane() / 4, step % 2 * 4 + lane() % 4) +
                             step / 2 * 128 + h * 8 * kRowBytes);
        chunks[h] = {words.x, words.y, words.z, words.w};
      }
      float partial[4] = {};
      scaling_.template multiply<kSimple>(
          partial, step, chunks, [&](const grouped::Fragments& fragments, int batch) {
            ptx::mma<T>(partial, fragments[0], token[batch].values);
            ptx::mma<T>(partial, fragments[1], token[batch].values + 2);
          });
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (lane() % 4 == step) sums[e] += partial[e];
      }
    }
  }

  Span span_;
  Scaling scaling_;
  std::uint32_t stages_;
  const std::byte* codes_;
  unsigned row_pitch_;
  std::int64_t matrix_pitch_;
  const uint4* token_ = nullptr;
  uint4 loaded_[kBatches] = {};
};

}  // namespace tilewright::gpu::few_tokens
