// A consumer: a warpgroup with 64 queries of each tile.
//
// A step queues Q K^T for one tile of keys and P V for the tile before it, and then takes the
// softmax of the first while the second, and the other warpgroups' products, run. The steps do not
// pause between tiles of queries: the last P V of one is queued with the first Q K^T of the next.
#pragma once

#include "attention/cuda/sm90/layout.cuh"
#include "device/ptx/warpgroups.cuh"

namespace tilewright::gpu::sm90::flash {

/// A matrix in shared memory, for wgmma. Only the low word of its descriptor changes. That is
/// pinned, or every descriptor of a step would be hoisted out of the loop, into registers that are
/// needed.
class Operand {
 public:
  TW_DEVICE explicit Operand(std::uint32_t address)
      : low_(static_cast<std::uint32_t>(ptx::operand_descriptor(address))) {
    ptx::pin(low_);
  }

  TW_DEVICE std::uint64_t at(int bytes) const {
    return reinterpret<std::uint64_t>(
        uint2{low_ + bytes / 16, static_cast<std::uint32_t>(ptx::operand_descriptor(0) >> 32)});
  }

 private:
  std::uint32_t low_;
};

template <class T, class Shared>
class Consumer {
 public:
  /// `warp` counts from the first consumer's first warp.
  TW_DEVICE Consumer(const Params& params, int warp) : params_(params), warp_(warp) {}

  TW_DEVICE void run() {
    if (!take_work()) return;
    if (warp_ / 4 == Shared::kConsumers - 1) pass_turn();
    first_step();
    for (;;) {
#pragma unroll 1
      while (key_tiles_ > 0) step<false>({});
      const Work finished = work_;
      if (!take_work()) return last_step(finished);
      step<true>(finished);
    }
  }

 private:
  static constexpr int kHead = Shared::kHead, kKeys = Shared::kKeys;

  TW_DEVICE bool take_work() {
    Shared::queries().wait_full(++query_count_);
    work_ = Shared::work(query_count_);
    key_end_ = work_.key_end + (params_.problem.causal ? 16 * warp_ : 0);
    // The shuffle tells the compiler that a warp branches as one.
    key_tiles_ = __shfl_sync(~0U, work_.key_tiles, 0);
    if (key_tiles_ == 0) return false;
    Shared::keys().wait_full(key_count_);
    return true;
  }

  TW_DEVICE void first_step() {
    wait_for_turn();
    queue_scores();
    pass_turn();
    ptx::wgmma_wait<0>();
    take_softmax();
    round_weights();
  }

  // If it `kEndsWork`, its P V is the last of `finished`.
  template <bool kEndsWork>
  TW_DEVICE void step(const Work& finished) {
    wait_for_turn();
    queue_scores();
    queue_values();
    pass_turn();
    PerRow normalisers;
    if constexpr (kEndsWork) {
      normalisers = softmax_.normalisers(finished.sink);
      softmax_ = {};
    }
    ptx::wgmma_wait<1>();
    const PerRow rescale = take_softmax();
    ptx::wgmma_wait<0>();
    ptx::pin_registers(acc_);
    ptx::pin_registers(weights_);
    Shared::values().release(key_count_ - 2);
    round_weights();
    if constexpr (kEndsWork) {
      store(finished, normalisers);
    } else {
      scale_rows(acc_[0], rescale);
    }
  }

  TW_DEVICE void last_step(const Work& finished) {
    queue_values();
    const PerRow normalisers = softmax_.normalisers(finished.sink);
    ptx::wgmma_wait<0>();
    ptx::pin_registers(acc_);
    store(finished, normalisers);
  }

  // The warpgroups queue their products in turn, so that one's softmax falls under another's.
  TW_DEVICE void wait_for_turn() const { ptx::sync_named_barrier(1 + warp_ / 4, 256); }
  TW_DEVICE void pass_turn() const {
    ptx::arrive_at_named_barrier(1 + (warp_ / 4 + 1) % Shared::kConsumers, 256);
  }

  TW_DEVICE void queue_scores() {
    const Operand queries(Shared::queries().stage(query_count_) +
                          warp_ / 4 * Shared::kColumnBoxes * kBoxBytes);
    const Operand keys(Shared::keys().stage(key_count_));
    ptx::pin_registers(acc_);
    ptx::pin_registers(weights_);
    ptx::wgmma_fence();
#pragma unroll
    for (int column = 0; column < kHead; column += 16) {
      const int box = column / kBox, within = column % kBox * 2;
      ptx::wgmma<T, false, false>(scores_[0], queries.at(box * kBoxBytes + within),
                                  keys.at(box * kKeys * kLineBytes + within), column > 0);
    }
    ptx::wgmma_commit();
  }

  TW_DEVICE void queue_values() {
    const Operand values(Shared::values().stage(key_count_ - 1));
    Shared::values().wait_full(key_count_ - 1);
    ptx::wgmma_fence();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const int offset = key / kBox * Shared::kColumnBoxes * kBoxBytes + key % kBox * kLineBytes;
      ptx::wgmma_transposed<T>(acc_[0], weights_[key / 16], values.at(offset));
    }
    ptx::wgmma_commit();
  }

  // Once the scores have arrived. It moves on to the tile of keys before this one.
  TW_DEVICE PerRow take_softmax() {
    ptx::pin_registers(scores_);
    Shared::keys().release(key_count_++);
    if (--key_tiles_ == 0) Shared::queries().release(query_count_);
    params_.scoring.template shape<true>(scores_[0]);
    mask_scores(scores_[0], params_.problem, key_end_);
    key_end_ += kKeys;
    const PerRow rescale = softmax_.add(scores_[0], params_.scoring.factor);
    ptx::pin_registers(scores_);
    // Here, as the branch also stops ptxas from hoisting the wait for P V above the softmax.
    if (key_tiles_ > 0) Shared::keys().wait_full(key_count_);
    return rescale;
  }

  TW_DEVICE void round_weights() {
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) round_fragment<T>(weights_[i], scores_[0] + 8 * i);
    ptx::pin_registers(weights_);
  }

  // Through the warp's own shared memory, so that each store fills whole lines. It clears acc_.
  TW_DEVICE void store(const Work& work, PerRow normalisers) {
    const std::uint32_t staging = Shared::at(Shared::kStagingAt) + warp_ * Shared::kStagingBytes;
    const int lane = static_cast<int>(ptx::fresh_lane());
    const int row = 16 * warp_ + lane / 8, column = lane % 8 * 8;
    const std::int64_t stride = params_.problem.out.row_stride;
    T* const out = static_cast<T*>(work.out) + row * stride + column;
    scale_rows(acc_[0], normalisers);
#pragma unroll
    for (int first = 0; first < kHead; first += kBox) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        std::uint32_t fragment[4];
        round_fragment<T>(fragment, acc_[0] + first / 2 + 8 * i);
        ptx::store_matrices(staging + ptx::swizzle(lane % 16, 32 * i + lane / 16 * 16), fragment);
      }
      __syncwarp();
      uint4 lines[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        lines[i] = ptx::load_shared(staging + ptx::swizzle(4 * i + lane / 8, 2 * column));
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        ptx::store_vector_if(row + 4 * i < work.rows && first + column < params_.problem.head_size,
                             out + 4 * i * stride + first, lines[i]);
      }
    }
#pragma unroll
    for (float& value : acc_[0]) value = 0;
  }

  const Params& params_;
  int warp_;
  unsigned query_count_ = ~0U;  // the stages in use, as a Ring counts them
  unsigned key_count_ = 0;
  Work work_;
  int key_tiles_;  // that are left
  int key_end_;    // of the warp's first query, counted from the next tile of keys
  OnlineSoftmax softmax_;
  float scores_[1][kKeys / 2] = {};
  std::uint32_t weights_[kKeys / 16][4] = {};
  float acc_[1][kHead / 2] = {};
};

}  // namespace tilewright::gpu::sm90::flash
