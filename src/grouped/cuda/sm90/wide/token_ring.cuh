// The ring of tokens that the two CTAs of a cluster share. A stage is one swizzle atom of k.
#pragma once

#include "device/ptx/barrier.cuh"
#include "grouped/plan/plan.hpp"

namespace tilewright::gpu::grouped {

/// One warp's position in it. A multicast overwrites a stage in both CTAs, so it is empty once the
/// consumers of both have released it.
class TokenRing {
 public:
  TW_DEVICE TokenRing(std::uint32_t barriers, std::uint32_t first_stage, int stage_bytes,
                      int stages)
      : barriers_(barriers),
        first_stage_(first_stage),
        stage_bytes_(stage_bytes),
        stages_(stages) {}

  /// By a warp.
  TW_DEVICE void init(int lane) const {
    if (lane >= stages_) return;
    full(lane).init(1);
    empty(lane).init(GroupedGeometry::kWarps);
  }

  TW_DEVICE std::uint32_t address() const { return first_stage_ + stage_ * stage_bytes_; }

  TW_DEVICE void advance() {
    previous_ = stage_;
    if (++stage_ == stages_) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  /// Producer: waits for the stage to be free, and returns the barrier for the loads that fill it.
  TW_DEVICE ptx::Barrier begin_fill(int bytes) const {
    empty(stage_).wait(parity_ ^ 1);
    full(stage_).arrive_expecting(bytes);
    return full(stage_);
  }

  /// Producer: keeps this CTA's barriers alive until the other will no longer arrive at them.
  TW_DEVICE void drain() {
#pragma unroll 1
    for (int i = 0; i < stages_; ++i, advance()) empty(stage_).wait(parity_ ^ 1);
  }

  TW_DEVICE void wait_full() const { full(stage_).wait(parity_); }

  /// Consumer: this warp has finished with the stage before the current one, if `it_has`.
  TW_DEVICE void release_previous(int lane, bool it_has = true) const {
    if (it_has && lane < WideGeometry::kCluster) empty(previous_).arrive_at(lane);
  }

 private:
  TW_DEVICE ptx::Barrier full(int stage) const {
    return {barriers_ + 2 * stage * ptx::Barrier::kBytes};
  }
  TW_DEVICE ptx::Barrier empty(int stage) const {
    return {full(stage).address + ptx::Barrier::kBytes};
  }

  std::uint32_t barriers_;
  std::uint32_t first_stage_;
  int stage_bytes_;
  int stages_;
  int stage_ = 0;
  int previous_ = 0;
  std::uint32_t parity_ = 0;
};

}  // namespace tilewright::gpu::grouped
