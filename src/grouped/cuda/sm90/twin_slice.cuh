// Two slices of k in one cluster. The second CTA hands its sums to the first through shared memory,
// which saves the launch that would add them.
#pragma once

#include "device/ptx/transfer.cuh"
#include "grouped/cuda/params.cuh"

namespace tilewright::gpu::grouped {

/// A CTA has one tile, of at most 16 tokens, whose sums are with the four warps of split 0.
struct TwinSlice {
  static constexpr int kValues = GroupedGeometry::kEpilogueTokens / 2;
  static constexpr int kWarpBytes = 32 * kValues * sizeof(float);

  static TW_DEVICE void init(ptx::Barrier arrived) { arrived.init(4); }

  /// Every thread calls it once, one of them after `init`.
  static TW_DEVICE void announce(const Params& params) {
    if (params.loads[0].twin_blocks > 0) ptx::arrive_in_cluster();
  }

  /// Whether this warp now has the sums of all of k. It needs its epilogue buffer.
  static TW_DEVICE bool add_up(const Params& params, float* sums, float* buffer,
                               ptx::Barrier arrived) {
    if (params.loads[0].twin_blocks == 0) return true;
    ptx::wait_for_cluster();
    auto* vectors = reinterpret_cast<Packed<float, 4>*>(buffer) + ptx::fresh_lane();
    const bool is_first = blockIdx.x == 0;
    if (is_first) {
      if (ptx::elect_one()) arrived.arrive_expecting(kWarpBytes);
      arrived.wait(0);
    }
#pragma unroll
    for (int i = 0; i < kValues; i += 4, vectors += 32) {
      if (is_first) {
        const Packed<float, 4> theirs = *vectors;
#pragma unroll
        for (int e = 0; e < 4; ++e) sums[i + e] += theirs[e];
      } else {
        ptx::send(0, ptx::shared_address(vectors), {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]},
                  arrived);
      }
    }
    __syncwarp();
    return is_first;
  }
};

}  // namespace tilewright::gpu::grouped
