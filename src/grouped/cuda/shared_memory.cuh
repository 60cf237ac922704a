// A CTA's shared memory: the pipeline's barriers, the queue of tiles, a window of groups, the
// consumer warps' epilogue buffers, and then the stages.
#pragma once

#include "grouped/cuda/loader.cuh"

namespace tilewright::gpu::grouped {

/// What the consumers are told of a tile.
struct TileInfo {
  Tile tile;
  float factors[3];  ///< the matrix's entry in the `factors` of a, b and up, or 1

  /// For one producer thread. The factors are copied, and land with the tile's first stage.
  TW_DEVICE void write(const Tile& next, const GroupedProduct& product) {
    tile = next;
    float* factor = factors;
    for (const Scales* scales : {&product.a, &product.b, &product.up}) {
      if (scales->factors == nullptr) {
        *factor = 1;
      } else {
        ptx::copy_whole_async<4>(ptx::shared_address(factor),
                                 scales->factors + next.matrix * scales->factor_stride, true);
      }
      ++factor;
    }
  }

  /// Of the sums of b, or of up. `deferred` undoes the power of two that decoding left in them.
  TW_DEVICE float scale(const GroupedProduct& product, float deferred, bool of_up = false) const {
    return deferred * (product.a.factor * factors[0]) *
           ((of_up ? product.up : product.b).factor * factors[1 + of_up]);
  }
};

template <GemmFamily kFamily, class Weights>
class SharedMemory {
 public:
  static constexpr auto kGeometry = GroupedGeometry::of(
      kFamily, Weights::kAtoms, sizeof(typename Weights::Element), Weights::kFormat);

  TW_DEVICE SharedMemory(const Params& params, std::byte* base) : params_(params), base_(base) {}

  /// At its first stage.
  TW_DEVICE Pipeline pipeline() const {
    return {ptx::shared_address(control().barriers), params_.stages};
  }
  TW_DEVICE ptx::Barrier twin_barrier() const {
    return {ptx::shared_address(control().twin_barrier)};
  }
  TW_DEVICE GroupWindow& window() const { return control().window; }
  TW_DEVICE TileInfo& tile_info(unsigned count) const {
    return control().tiles[count % kTileSlots];
  }
  TW_DEVICE std::byte* epilogue_buffers() const { return base_ + GroupedGeometry::kControlBytes; }

  TW_DEVICE std::byte* weight_rows(int stage, Role role) const {
    return start_of(stage) + role.warpgroup * GroupedGeometry::kRows * kRowBytes;
  }
  TW_DEVICE std::byte* token_tile(int stage, Role role) const {
    return start_of(stage) + kTokensAt +
           (role.split() * Weights::kAtoms * kSwizzleBytes << params_.tiling.log_tokens);
  }

 private:
  static constexpr int kFixedBytes = kGeometry.fixed_bytes();
  static constexpr int kTokensAt = kGeometry.tokens_at(), kRowBytes = kGeometry.row_bytes;

  // The producers are at most one tile for each stage, and the one that waits for a stage, ahead of
  // the one whose epilogue still reads its slot.
  static constexpr int kTileSlots = GroupedGeometry::kMostStages + 2;

  struct Control {
    std::byte barriers[Pipeline::kBytes];
    std::byte twin_barrier[ptx::Barrier::kBytes];
    TileInfo tiles[kTileSlots];
    GroupWindow window;
  };
  static_assert(sizeof(Control) <= GroupedGeometry::kControlBytes);

  TW_DEVICE Control& control() const { return *reinterpret_cast<Control*>(base_); }
  TW_DEVICE std::byte* start_of(int stage) const {
    return base_ + kFixedBytes + stage * params_.stage_bytes;
  }

  const Params& params_;
  std::byte* base_;
};

}  // namespace tilewright::gpu::grouped
