// The log-sum-exp merge of flash-decoding. It joins the partial results that warps have made
// over different keys: those of one block, or on Hopper of a cluster of kBlocks, through
// distributed shared memory.
#pragma once

#include "attention/cuda/scoring.cuh"
#include "device/ptx/barrier.cuh"
#include "device/ptx/shared.cuh"
#include "device/ptx/transfer.cuh"

namespace tilewright::gpu {

/// Lives in shared memory. Only that of the cluster's first block is used.
template <int kBlocks, int kWarps, int kColumns>
class SoftmaxMerge {
 public:
  static constexpr int kVector = attn::ShortStepPlan::kVector;
  using Vector = Packed<float, kVector>;

  /// Every thread calls this first.
  TW_DEVICE void prepare() {
#if __CUDA_ARCH__ >= 900
    if constexpr (kBlocks > 1) {
      if (threadIdx.x == 0) {
        barrier().init(1);
        ptx::fence_barrier_init();
      }
      __syncwarp();
      ptx::sync_cluster();
      if (threadIdx.x == 0) barrier().arrive_expecting(sizeof acc_ + sizeof stats_);
    }
#endif
  }

  /// Every thread calls this. A warp's first lanes have its unnormalised output, a vector each.
  /// `row_sum` is the sum of its weights, which are relative to 2^row_max.
  TW_DEVICE void contribute(int warp, int lane, const Vector& acc, float row_max, float row_sum) {
    if (lane < kColumns / kVector) {
#pragma unroll
      for (int e = 0; e < kVector; e += 2) {
        send(acc_[warp][lane * kVector + e], {acc[e], acc[e + 1]});
      }
    }
    if (lane == 0) send(stats_[warp].x, {row_max, row_sum});
    if constexpr (kBlocks == 1) __syncthreads();
  }

  /// For the first block, at least one of whose threads must ask.
  TW_DEVICE float result(int column, float sink = -INFINITY) const {
    if constexpr (kBlocks > 1) barrier().wait(0);
    float row_max = -INFINITY, output = 0, row_sum = 0;
#pragma unroll
    for (const float2& stat : stats_) row_max = fmaxf(row_max, stat.x);
#pragma unroll
    for (int warp = 0; warp < kBlocks * kWarps; ++warp) {
      const float rescale = power_of_two(stats_[warp].x - row_max);
      output += rescale * acc_[warp][column];
      row_sum += rescale * stats_[warp].y;
    }
    return output * normaliser(row_max, row_sum, sink);
  }

 private:
  TW_DEVICE ptx::Barrier barrier() const { return {ptx::shared_address(&barrier_)}; }

  TW_DEVICE void send(float& to, float2 pair) {
    if constexpr (kBlocks == 1) {
      reinterpret_cast<float2&>(to) = pair;
    } else {
#if __CUDA_ARCH__ >= 900
      // Unlike a barrier of the whole cluster, this needs no fence, and the sender need not wait.
      ptx::send_to_first_cta(ptx::shared_address(&to), pair, barrier());
#endif
    }
  }

  alignas(16) float acc_[kBlocks * kWarps][kColumns];
  alignas(16) float2 stats_[kBlocks * kWarps];  // each warp's row_max and row_sum
  std::uint64_t barrier_;
};

}  // namespace tilewright::gpu
