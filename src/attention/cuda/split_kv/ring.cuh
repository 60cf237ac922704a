// A warp's own ring of stages, which it fills by cp.async. No other warp waits for it.
#pragma once

#include "attention/cuda/split_kv/block.cuh"
#include "device/ptx/cp_async_policy.cuh"
#include "device/ptx/shared.cuh"

namespace tilewright::gpu::split_kv {

/// A stage holds a chunk's keys and then its values, in padded rows.
template <class T, int kHead>
struct Stage {
  static constexpr int kPitch = Plan::row_bytes(kHead, sizeof(T));
  static constexpr int kValuesAt = Plan::kChunk * kPitch, kBytes = 2 * kValuesAt;
  static constexpr int kVectors = kHead / kVectorWidth<T>;  ///< of a row
};

/// The chunks that one warp takes: from `latest` backwards, `step` apart.
struct Chunks {
  int latest;
  int step;
  int count;

  TW_DEVICE int first_key(int i) const { return (latest - i * step) * Plan::kChunk; }
};

template <class T, int kHead>
class Ring {
 public:
  /// Starts to fill every stage. Keys outside `stored` are not read, and arrive as zeros.
  TW_DEVICE Ring(std::byte* memory, const Plan& plan, const RowBlock& block, Chunks chunks,
                 attn::KeyRange stored)
      : memory_(memory),
        stages_(plan.stages),
        policy_(ptx::cache_policy(plan.streams)),
        block_(block),
        chunks_(chunks),
        stored_(stored) {
#pragma unroll 1
    for (int stage = 0; stage < stages_; ++stage) fill(stage);
  }

  /// Waits for the next chunk.
  TW_DEVICE std::byte* acquire() const {
    ptx::wait_copies<Plan::kMostStages - 1>(stages_ - 1);
    __syncwarp();
    return memory_ + stage_ * Layout::kBytes;
  }

  TW_DEVICE void release() {
    __syncwarp();
    fill(stage_);
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
  }

 private:
  using Layout = Stage<T, kHead>;

  TW_DEVICE void fill(int stage) {
    if (filled_ < chunks_.count) {
      // Each lane looks up one chunk's page, so that few copies wait for the table.
      if (const int ahead = filled_ + lane_index();
          filled_ % kWarpSize == 0 && ahead < chunks_.count) {
        outer_ = block_.problem.outer_of(block_.sequence, chunks_.first_key(ahead));
      }
      const int outer = __shfl_sync(~0U, outer_, filled_ % kWarpSize);
      const std::uint32_t to = ptx::shared_address(memory_) + stage * Layout::kBytes;
      copy(to, block_.problem.k, outer, chunks_.first_key(filled_));
      copy(to + Layout::kValuesAt, block_.problem.v, outer, chunks_.first_key(filled_));
      ++filled_;
    }
    ptx::commit_copies();
  }

  TW_DEVICE void copy(std::uint32_t to, const Matrix& matrix, int outer, int first_key) const {
    constexpr int kLanes = std::min(Layout::kVectors, kWarpSize), kRowStep = kWarpSize / kLanes;
    const attn::Problem& problem = block_.problem;
    const int row = lane_index() / kLanes, key = first_key + row;
    const unsigned into = key - stored_.begin, stored = stored_.end - stored_.begin;
#pragma unroll
    for (int part = 0; part < Layout::kVectors / kLanes; ++part) {
      const int column = (part * kLanes + lane_index() % kLanes) * kVectorWidth<T>;
      const int bytes = min(max(problem.head_size - column, 0), kVectorWidth<T>) * int{sizeof(T)};
      const T* from =
          attn::row_at<T>(matrix, outer, block_.kv_head, problem.row_of(block_.sequence, key)) +
          column;
#pragma unroll
      for (int i = 0; i < Plan::kChunk; i += kRowStep, from += kRowStep * matrix.row_stride) {
        ptx::copy_async(to + (row + i) * Layout::kPitch + column * sizeof(T), from,
                        into + i < stored ? bytes : 0, policy_);
      }
    }
  }

  std::byte* memory_;
  int stages_;
  std::uint64_t policy_;
  const RowBlock& block_;
  Chunks chunks_;
  attn::KeyRange stored_;
  int stage_ = 0;
  int filled_ = 0;
  int outer_ = 0;
};

}  // namespace tilewright::gpu::split_kv
