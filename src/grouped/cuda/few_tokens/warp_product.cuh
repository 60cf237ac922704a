// One warp's product of 16 weight rows with up to 4 tokens, over a span of k, by mma.sync. In a
// step, lane 4g + c takes chunk c of four from rows g and g + 8, and the values of a token that go
// with it: an MMA does not care in which order it has k.
//
// Codes are copied two rounds ahead, into shared memory that is the lane's own. In registers they
// could not be: a wait for one load there is a wait for all. Tokens and scales are one round ahead.
#pragma once

#include "device/ptx/cp_async.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "grouped/cuda/few_tokens/scales.cuh"

namespace tilewright::gpu::few_tokens {

/// A warp's codes of one round, by step, half and lane.
using Stage = uint4[kRound][2][32];

template <class Decoder>
class WarpProduct {
  using T = typename Decoder::Element;
  using Scaling = ScalingOf<Decoder>;
  static constexpr int kBits = Scaling::kBits;
  static constexpr int kBatches = 16 / kBits;  ///< pairs of MMAs in a step

 public:
  /// For `steps` steps from `first` on. The halves are the gate and up of 8 columns of the result
  /// from `first_col` on, or else two lots of 8. One stage is enough for one round.
  TW_DEVICE WarpProduct(const GroupedProduct& product, unsigned matrix, int first_col, int first,
                        int steps, Stage* stages)
      : span_{4 * first,
              min(4 * (first + steps),
                  static_cast<int>(static_cast<unsigned>(product.gemm.k) / (8 * kBatches)))},
        scaling_(product.b),
        stages_(ptx::shared_address(stages) + 16 * lane()) {
    const GemmProblem& gemm = product.gemm;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const bool is_up = h == 1 && gemm.gated;
      const unsigned row =
          min(first_col + lane() / 4 + (gemm.gated ? 0 : 8 * h), static_cast<int>(gemm.n) - 1);
      using Unit = std::conditional_t<kBits == 16, T, std::byte>;
      codes_[h] = row_of<Pairs, Unit>(is_up ? gemm.up : gemm.b, matrix, row) + span_.own();
      scaling_.aim(h, is_up ? product.up : product.b, matrix, row, span_);
    }
  }

  /// Brings the first round as far as L2, which is safe while another kernel may still write it.
  TW_DEVICE void prefetch() const {
#pragma unroll
    for (int i = 0; i < 2 * kRound; ++i) {
      if (span_.has_chunk(i / 2)) ptx::prefetch_to_l2(codes_[i % 2] + i / 2 * 4);
    }
    scaling_.prefetch(span_);
  }

  /// Asks for the first round.
  TW_DEVICE void start() {
    scaling_.load(span_);
    copy_round(0, 0);
  }

  /// The token whose row of x a lane must give to `finish`.
  static TW_DEVICE int token_of_lane(int width) { return lane() / 4 & (width - 1); }

  /// Leaves rows g and g + 8 by tokens 2c and 2c + 1 in the sums, as an MMA does.
  ///
  /// An MMA has 8 columns, and the spare ones hold the same tokens for further steps. So x is
  /// loaded and permuted once for several steps, each of which keeps only its own columns.
  template <int kWidth>
  TW_DEVICE void finish(float (&sums)[4], const T* token) {
    constexpr int kSharing = 8 / kWidth;
    const int ahead = lane() / 4 / kWidth, kept_step = lane() % 4 * 2 / kWidth;
    const uint4* x = reinterpret_cast<const uint4*>(token) + (span_.own() + 4 * ahead) * kBatches;
    uint4 loaded[kRound / kSharing][kBatches] = {};
    const auto load_tokens = [&] {
#pragma unroll
      for (int i = 0; i < kRound; i += kSharing) {
#pragma unroll
        for (int j = 0; j < kBatches; ++j) {
          if (span_.has_chunk(i + ahead)) loaded[i / kSharing][j] = x[4 * i * kBatches + j];
        }
      }
    };
    load_tokens();
    copy_round(1, 1);

#pragma unroll 1
    for (unsigned stage = 0; span_.has_step(0); stage ^= 1) {
      const Span round = span_;
      Pairs tokens[kRound / kSharing][kBatches];
#pragma unroll
      for (int i = 0; i < kRound; i += kSharing) {
        take_tokens(tokens[i / kSharing], loaded[i / kSharing], round.has_chunk(i + ahead));
      }
      scaling_.take();
      advance();
      x += 4 * kRound * kBatches;
      load_tokens();
      scaling_.load(span_);

      ptx::wait_copies<1>(1);
#pragma unroll
      for (int i = 0; i < kRound; ++i) {
        if (i > 0 && !round.has_step(i)) break;
        float partial[4] = {};
        multiply_step(partial, stage, i, tokens[i / kSharing]);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          if (kept_step == i % kSharing) sums[e] += partial[e];
        }
      }
      copy_round(1, stage);
    }
#pragma unroll
    for (int distance = kWidth / 2; distance < 4; distance *= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(~0U, sum, distance);
    }
  }

 private:
  TW_DEVICE void advance() {
    span_.first += 4 * kRound;
    codes_[0] += 4 * kRound;
    codes_[1] += 4 * kRound;
    scaling_.advance();
  }

  TW_DEVICE std::uint32_t address_of(unsigned stage, int step, int half) const {
    return stages_ + stage * sizeof(Stage) + (2 * step + half) * 32 * 16;
  }

  // With zeros past the end.
  TW_DEVICE void copy_round(int later_rounds, unsigned stage) const {
    if (span_.has_step(later_rounds * kRound)) {
#pragma unroll
      for (int i = 0; i < 2 * kRound; ++i) {
        const int step = later_rounds * kRound + i % kRound, half = i / kRound;
        ptx::copy_whole_async<16>(address_of(stage, i % kRound, half), codes_[half] + 4 * step,
                                  span_.has_chunk(step));
      }
    }
    ptx::commit_copies();
  }

  static TW_DEVICE void take_tokens(Pairs (&tokens)[kBatches], const uint4 (&loaded)[kBatches],
                                    bool inside) {
#pragma unroll
    for (int j = 0; j < kBatches; ++j) {
      const Pairs pairs{loaded[j].x, loaded[j].y, loaded[j].z, loaded[j].w};
      tokens[j] = !inside ? Pairs{} : kBits == 4 ? interleave(pairs) : pairs;
    }
  }

  TW_DEVICE void multiply_step(float (&sums)[4], unsigned stage, int step,
                               const Pairs (&tokens)[kBatches]) const {
    Pairs chunks[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const uint4 words = ptx::load_shared(address_of(stage, step, h));
      chunks[h] = {words.x, words.y, words.z, words.w};
    }
    scaling_.multiply(sums, step, chunks, [&](const grouped::Fragments& fragments, int batch) {
      ptx::mma<T>(sums, fragments[0], tokens[batch].values);
      ptx::mma<T>(sums, fragments[1], tokens[batch].values + 2);
    });
  }

  Span span_;
  Scaling scaling_;
  std::uint32_t stages_;
  const Pairs* codes_[2];  ///< past the edge, the last row again
};

}  // namespace tilewright::gpu::few_tokens
