// Results that leave through shared memory and TMA, while the next tile is multiplied. Stores from
// registers would hold the tensor cores up until L2 had taken them.
#pragma once

#include "device/ptx/tma.cuh"
#include "grouped/cuda/epilogue.cuh"

namespace tilewright::gpu::grouped {

struct StagedOutput {
  static constexpr int kBoxTokens = GroupedGeometry::kEpilogueTokens;

  CUtensorMap map;
  int tokens;  ///< that a warpgroup's buffer holds: whole boxes, or 0 if TMA cannot store the
               ///< result
};

/// For a warpgroup whose path is StorePath::Direct: a row of its buffer is a token's 64 columns.
template <class T>
class StagedStore {
 public:
  TW_DEVICE StagedStore(const StagedOutput& output, std::byte* buffers, int warp)
      : output_(output), buffer_(buffers + warp / 4 * output.tokens * kSwizzleBytes), warp_(warp) {}

  /// Stores a tile's first tokens, and returns how many. A box must not reach into the next group.
  template <int kValues>
  TW_DEVICE int store(const Tile& tile, int first_col, const float (&sums)[kValues],
                      float scale) const {
    const int tokens = min(output_.tokens, __shfl_sync(~0U, tile.tokens, 0) & -kBoxTokens);
    if (tokens == 0) return 0;
    drain();
    sync_warpgroup();
    const int lane = ptx::fresh_lane(), byte = warp_ % 4 * 32 + lane / 4 * 4;
    std::byte* const rows[] = {buffer_ + ptx::swizzle(lane % 4 * 2, byte),
                               buffer_ + ptx::swizzle(lane % 4 * 2 + 1, byte)};
#pragma unroll
    for (int i = 0; i < kValues; i += 4) {
      if (2 * i % kBoxTokens == 0 && 2 * i >= tokens) break;
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        *reinterpret_cast<RoundedPair<T>*>(rows[e] + 2 * i * kSwizzleBytes) =
            round_pair<T>(sums[i + e] * scale, sums[i + 2 + e] * scale);
      }
    }
    ptx::fence_async_proxy();
    sync_warpgroup();
    if (ptx::elect_one()) {
#pragma unroll 1
      for (int token = warp_ % 4 * kBoxTokens; token < tokens; token += 4 * kBoxTokens) {
        ptx::store_box(output_.map, {first_col, static_cast<int>(tile.first_row) + token},
                       ptx::shared_address(buffer_) + token * kSwizzleBytes);
      }
    }
    __syncwarp();
    return tokens;
  }

  /// Waits until this warp's stores have read the buffer.
  static TW_DEVICE void drain() { ptx::wait_stores<0>(); }

 private:
  static constexpr int kBoxTokens = StagedOutput::kBoxTokens;

  TW_DEVICE void sync_warpgroup() const { ptx::sync_named_barrier(1 + warp_ / 4, 128); }

  const StagedOutput& output_;
  std::byte* buffer_;
  int warp_;
};

}  // namespace tilewright::gpu::grouped
