// Dense weights. Each kind of weights names its loaders, and has a Reader with which a consumer
// warp makes the MMA fragments of its 16 rows.
#pragma once

#include "grouped/cuda/decode.cuh"
#include "grouped/cuda/tma_loader.cuh"

namespace tilewright::gpu::grouped {

template <class T>
struct DenseWeights {
  using Element = T;
  static constexpr std::optional<QuantizedFormat> kFormat{};
  static constexpr bool kQuantized = false, kScalesSums = false;
  static constexpr bool kInterleaved = false;  ///< whether the tokens' k must be permuted
  static constexpr bool kTakesQuantizedTokens = kIs16BitFloat<T>;
  static constexpr int kAtoms = 1, kPitch = kSwizzleBytes;
  static constexpr float kDeferredScale = 1;
  using TmaLoader = TmaValues<kPitch>;
  using AlignedLoader = AlignedValues<T, kPitch>;
  using GeneralLoader = GeneralValues<T, kPitch>;

  static TW_DEVICE bool is_simple(const Scales& /*scheme*/, const std::byte* /*rows*/) {
    return true;
  }

  static constexpr bool goes_by_steps(int /*width*/) { return false; }

  class Reader {
   public:
    TW_DEVICE explicit Reader(const WarpRows& rows)
        : by_columns_(kIs16BitFloat<T> && rows.loads.weights == Access::Columns) {
      const int warp = rows.warp;
      const int half = lane_index() / 8 % 2, k_half = lane_index() / 16, i = lane_index() % 8;
      offset_ = by_columns_ ? ptx::swizzle(8 * k_half + i, 32 * warp + 16 * half)
                            : ptx::swizzle(half * kHalfRows + 8 * warp + i, 16 * k_half);
    }

    /// Calls `use(batch, fragments)` on each batch of a k-block. If the weights have kScalesSums,
    /// it calls `scale_sums` with the scales of the lane's two rows at the end of each block of
    /// them.
    template <int kUnrolled, int kWidth, bool kSimple, class Use, class ScaleSums>
    TW_DEVICE void for_each_batch(const std::byte* rows, int /*block*/, Use&& use,
                                  ScaleSums&& /*scale_sums*/) const {
      const std::uint32_t address = ptx::shared_address(rows) + offset_;
#pragma unroll kUnrolled
      for (int first = 0; first < kSwizzleBytes / 32; first += kSteps) {
        Fragments fragments;
        if (by_columns_) {
          ptx::load_matrices<true>(fragments[0], address + 16 * first * kSwizzleBytes);
          ptx::load_matrices<true>(fragments[1], address + 16 * (first + 1) * kSwizzleBytes);
        } else {
          ptx::load_matrices<false>(fragments[0], address ^ 32 * first);
          ptx::load_matrices<false>(fragments[1], address ^ 32 * (first + 1));
        }
        use(first / kSteps, fragments);
      }
    }

   private:
    bool by_columns_;
    int offset_;
  };
};

}  // namespace tilewright::gpu::grouped
