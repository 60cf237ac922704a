// A bias and a residual, added where the sums lie. The general epilogue waits for one load at a
// time, which would take as long as half of a wide tile's MMAs.
#pragma once

#include "grouped/cuda/epilogue.cuh"

namespace tilewright::gpu::grouped {

/// Scales a warp's sums and adds them, if `adds_pairs(gemm)`. A lane has the columns of
/// StorePath::Direct.
template <class T, int kValues>
TW_DEVICE void add_addends(const GemmProblem& gemm, const Tile& tile, int first_col,
                           float (&sums)[kValues], float scale) {
  constexpr int kInFlight = kValues / 6;  // as registers allow
  const int lane = ptx::fresh_lane(), token = lane % 4 * 2, col = first_col + lane / 4 * 2;
  const int tokens = tile.tokens, left = col < gemm.n ? tokens - token : 0;
#pragma unroll
  for (float& sum : sums) sum *= scale;
#pragma unroll 1
  for (int is_c = 0; is_c < 2; ++is_c) {
    const Matrix& addend = is_c ? gemm.epilogue.c : gemm.epilogue.bias;
    if (addend.data == nullptr) continue;
    const float factor = is_c ? gemm.epilogue.beta.as<float>() : 1;
    const auto* source = reinterpret_cast<const std::uint32_t*>(
        element_at<const T>(addend, {0, 0, tile.first_row + token, col}));
    const std::int64_t pitch = addend.row_stride * std::int64_t{sizeof(T)};
#pragma unroll
    for (int done = 0; done < kValues / 2; done += kInFlight) {
      if (4 * done >= tokens) break;
      std::uint32_t words[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int row = (done + i) / 2 * 8 + i % 2;
        words[i] = row < left ? *source : 0;
        ptx::advance(source, i % 2 == 0 ? pitch : 7 * pitch);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const auto pair = reinterpret<Packed<T, 2>>(words[i]);
        float* own = sums + (done + i) / 2 * 4 + i % 2;
        own[0] = fmaf(factor, static_cast<float>(pair[0]), own[0]);
        own[2] = fmaf(factor, static_cast<float>(pair[1]), own[2]);
      }
    }
  }
}

}  // namespace tilewright::gpu::grouped
