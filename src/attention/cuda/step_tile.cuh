// What the step kernels share: a tile of the KV cache in registers, and a warp's softmax over it.
// A group of kLanes lanes spans a key, and kGroups groups take turns along the cache.
#pragma once

#include "attention/cuda/warp_merge.cuh"
#include "device/vector.cuh"

namespace tilewright::gpu::step {

constexpr int kVector = attn::ShortStepPlan::kVector;
using Floats = Packed<float, kVector>;

/// kVector neighbouring elements of a head, as they were loaded.
template <class T>
using HeadVector = Words<kVector * sizeof(T)>;

/// From L2, since before wait_for_previous_kernel() L1 may hold what an earlier step saw.
template <class T>
TW_DEVICE HeadVector<T> load_cached(const T* first) {
  Packed<uint4, sizeof(HeadVector<T>) / sizeof(uint4)> vectors;
#pragma unroll
  for (uint4& vector : vectors.values) {
    vector = __ldcg(reinterpret_cast<const uint4*>(first));
    first += kVectorWidth<T>;
  }
  return reinterpret<HeadVector<T>>(vectors);
}

/// Pinned, or the whole tile would be widened ahead of the branches that use it, and spill.
template <class T>
TW_DEVICE Floats widened(HeadVector<T> vector) {
#pragma unroll
  for (std::uint32_t& word : vector.values) ptx::pin(word);
  const auto x = reinterpret<Packed<T, kVector>>(vector);
  return {x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]};
}

/// Over the lanes that differ only in the bits from kFrom up to, but without, kTo.
template <int kFrom, int kTo>
TW_DEVICE float sum_lanes(float value) {
#pragma unroll
  for (int distance = kFrom; distance < kTo; distance *= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

/// A lane's part of the keys and values at kDepth positions, kGroups apart, the latest first.
template <class T>
struct KvTile {
  static constexpr int kDepth = attn::ShortStepPlan::depth(sizeof(T));
  HeadVector<T> keys[kDepth], values[kDepth];
};

/// One warp's online softmax, and its unnormalised output. A lone tile needs no rescaling.
template <class T, int kLanes, int kGroups, bool kHasOneTile>
class OnlineSoftmax {
 public:
  /// All the groups' tiles together hold `seen` keys, or are full.
  TW_DEVICE void add(const Floats& query, const KvTile<T>& tile, int seen, int group) {
    constexpr int kDepth = KvTile<T>::kDepth;
    if (seen <= kDepth / 4 * kGroups) {
      add_first<kDepth / 4>(query, tile, seen - group);
    } else if (seen <= kDepth / 2 * kGroups) {
      add_first<kDepth / 2>(query, tile, seen - group);
    } else {
      add_first<kDepth>(query, tile, seen - group);
    }
  }

  template <class Merge>
  TW_DEVICE void send_to(Merge& merge, int thread) const {
    Floats of_warp;
#pragma unroll
    for (int e = 0; e < kVector; ++e) of_warp[e] = sum_lanes<kLanes, kWarpSize>(acc_[e]);
    merge.contribute(thread / kWarpSize, thread % kWarpSize, of_warp, row_max_,
                     sum_lanes<kLanes, kWarpSize>(row_sum_));
  }

 private:
  template <int kUsed>
  TW_DEVICE void add_first(const Floats& query, const KvTile<T>& tile, int seen) {
    float scores[kUsed] = {}, new_max = row_max_;
#pragma unroll
    for (int i = 0; i < kUsed; ++i) {
      const Floats key = widened<T>(tile.keys[i]);
#pragma unroll
      for (int e = 0; e < kVector; ++e) scores[i] += query[e] * key[e];
      scores[i] = sum_lanes<1, kLanes>(scores[i]);
      if (i * kGroups >= seen) scores[i] = -INFINITY;
      new_max = fmaxf(new_max, scores[i]);
    }
#pragma unroll
    for (int distance = kLanes; distance < kWarpSize; distance *= 2) {
      new_max = fmaxf(new_max, __shfl_xor_sync(~0U, new_max, distance));
    }
    if constexpr (!kHasOneTile) {
      const float rescale = power_of_two(row_max_ - new_max);
      row_sum_ *= rescale;
#pragma unroll
      for (float& part : acc_.values) part *= rescale;
    }
    row_max_ = new_max;
#pragma unroll
    for (int i = 0; i < kUsed; ++i) {
      const float weight = power_of_two(scores[i] - row_max_);
      const Floats value = widened<T>(tile.values[i]);
      row_sum_ += weight;
#pragma unroll
      for (int e = 0; e < kVector; ++e) acc_[e] += weight * value[e];
    }
  }

  float row_max_ = kNoScore;
  float row_sum_ = 0;
  Floats acc_{};
};

}  // namespace tilewright::gpu::step
