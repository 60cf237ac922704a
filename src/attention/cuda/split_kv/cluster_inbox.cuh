// A cluster's splits are merged in the shared memory of its first CTA. Only Hopper has clusters.
#pragma once

#include "attention/cuda/split_kv/block.cuh"
#include "device/ptx/transfer.cuh"

namespace tilewright::gpu::split_kv {

template <int kHead>
struct ClusterInbox {
  using Part = Partial<kHead>;
  static constexpr int kRecordBytes = Part::kRecordFloats * sizeof(float);

  float* records;  ///< for each row and sender, and then a barrier
  int rows;
  int senders;

  /// Every thread of the cluster calls this first.
  TW_DEVICE void open() const {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == 0) {
      barrier().init(1);
      ptx::fence_barrier_init();
    }
    __syncwarp();
    ptx::sync_cluster();
    if (threadIdx.x == 0) barrier().arrive_expecting(rows * senders * kRecordBytes);
#endif
  }

  /// Unlike a barrier of the whole cluster, this needs no fence, and the sender need not wait.
  TW_DEVICE void send([[maybe_unused]] int sender, [[maybe_unused]] int row,
                      [[maybe_unused]] const Part& part) const {
#if __CUDA_ARCH__ >= 900
    const std::uint32_t record =
        ptx::shared_address(records) + (row * senders + sender) * kRecordBytes;
    ptx::send(0, record + part.column * sizeof(float), part.acc, barrier());
    if (part.column == 0) {
      ptx::send(0, record + kHead * sizeof(float), {part.row_max, part.row_sum, 0, 0}, barrier());
    }
#endif
  }

  /// For the first CTA.
  TW_DEVICE void receive(int row, Part& part) const {
    barrier().wait(0);
    part.merge(records + row * senders * Part::kRecordFloats, Part::kRecordFloats, senders);
  }

  TW_DEVICE ptx::Barrier barrier() const {
    return {ptx::shared_address(records) + rows * senders * kRecordBytes};
  }
};

}  // namespace tilewright::gpu::split_kv
