// The circular buffer of stages between the producers and the consumers. Each stage has a "full"
// and an "empty" mbarrier.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/cp_async.cuh"
#include "grouped/plan/plan.hpp"

namespace tilewright::gpu::grouped {

/// One warp's position in the pipeline, whose depth follows the device's shared memory.
class Pipeline {
 public:
  static constexpr int kBytes = 2 * GroupedGeometry::kMostStages * ptx::Barrier::kBytes;

  TW_DEVICE Pipeline(std::uint32_t barriers, int stages) : barriers_(barriers), stages_(stages) {}

  TW_DEVICE void init(int warpgroups) const {
#pragma unroll
    for (int stage = 0; stage < GroupedGeometry::kMostStages; ++stage) {
      full(stage).init(warpgroups * 32 * 2);  // both commits, by each lane
      empty(stage).init(4 * warpgroups);
    }
  }

  /// Every thread of the CTA calls it once, one of them after `init`.
  static TW_DEVICE void wait_for_init() { ptx::sync_named_barrier(0, GroupedGeometry::kThreads); }

  TW_DEVICE int stage() const { return stage_; }

  TW_DEVICE void wait_empty() const { empty(stage_).wait(parity_ ^ 1); }
  TW_DEVICE void wait_full() const { full(stage_).wait(parity_); }

  /// One producer thread: TMA will bring `bytes` more, and is to count them at the result.
  TW_DEVICE ptx::Barrier expect(int bytes) const {
    full(stage_).expect(bytes);
    return full(stage_);
  }

  /// Producer: the stage is not full before this warp's copies have landed. Moves on.
  TW_DEVICE void commit_copies() {
    ptx::arrive_after_copies(full(stage_).address);
    advance();
  }

  /// Producer: nor is a stage full before each lane says that its own stores are done.
  TW_DEVICE void commit_stores(int stage) const { full(stage).arrive(); }

  /// Producer: hands over a last stage, with nothing in it but word that there are no more tiles.
  TW_DEVICE void close() {
    wait_empty();
    commit_stores(stage_);
    commit_copies();
    ptx::commit_copies();
    ptx::wait_copies<0>(0);
  }

  /// Consumer: this warp has finished with the stage. Moves on.
  TW_DEVICE void release() {
    __syncwarp();
    if (ptx::elect_one()) empty(stage_).arrive();
    advance();
  }

 private:
  TW_DEVICE ptx::Barrier full(int stage) const {
    return {barriers_ + stage * ptx::Barrier::kBytes};
  }
  TW_DEVICE ptx::Barrier empty(int stage) const {
    return full(GroupedGeometry::kMostStages + stage);
  }

  TW_DEVICE void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

  std::uint32_t barriers_;
  int stages_;
  int stage_ = 0;
  std::uint32_t parity_ = 0;
};

}  // namespace tilewright::gpu::grouped
