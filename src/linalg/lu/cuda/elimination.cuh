// Gaussian elimination with row pivoting in the registers of a CTA, or of a cluster.
//
// A thread holds whole rows, which never move: it tracks the position that LAPACK would give each.
// Every step shifts the rows left by one column, as part of the FMA that updates them. So the
// current column is always register 0, and the steps need not be unrolled. Each warp offers its
// best row before the one barrier of a step, and every warp then picks the best offer for itself.
#pragma once

#include <cstddef>
#include <cstring>

#include "device/ptx/shared.cuh"
#include "linalg/lu/cuda/pivot.cuh"

#if __CUDA_ARCH__ >= 900
#include "device/ptx/transfer.cuh"
#endif

namespace tilewright::gpu::lu {

inline constexpr int kMostWarps = 8;
inline constexpr int kLargestCluster = 16;

/// 16 bytes of shared memory.
template <class Value>
TW_DEVICE Value load_vector(std::uint32_t address) {
  const uint4 bits = ptx::load_shared(address);
  Value value;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

/// The 16 bytes that start with `first`.
template <class Value>
TW_DEVICE void store_vector(std::uint32_t address, const Value& first) {
  uint4 bits;
  memcpy(&bits, &first, sizeof bits);
  ptx::store_shared(address, bits);
}

template <class T, int kWidth>
struct Offer {
  struct alignas(16) Key {
    Magnitude<T> magnitude;
    std::uint32_t position;
  };

  Key key;
  T row[kWidth];
};

/// Shared memory. Steps take turns with two sets of offers.
template <class T, int kWidth, bool kClustered>
struct Exchange {
  Offer<T, kWidth> of_warps[2][kMostWarps];
  Offer<T, kWidth> of_ctas[kClustered ? 2 : 1][kClustered ? kLargestCluster : 1];
  std::uint64_t arrived[2];
};

template <class T, int kWidth, int kRows, bool kClustered = false>
class Elimination {
 public:
  using Shared = Exchange<T, kWidth, kClustered>;

  /// Between a warp's rows in shared memory, which are then free of bank conflicts either way.
  static constexpr int kPitch = kWidth + 1;

  /// Row `slot` of this thread is `32 * slot` after its first, whose elements are at `entries`.
  TW_DEVICE Elimination(Shared& shared, T* entries, int first_row, int height, int ctas = 1,
                        int rank = 0)
      : shared_(__shfl_sync(kAllLanes, ptx::shared_address(&shared), 0)),
        entries_(entries),
        ctas_(ctas),
        rank_(rank) {
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      positions_[slot] = first_row + 32 * slot < height ? first_row + 32 * slot : kAbsent;
#pragma unroll
      for (int col = 0; col < kWidth; ++col) rows_[slot][col] = entries[32 * slot * kPitch + col];
    }
  }

  /// Replaces the entries by the factors. There are at least `width` rows. Returns LAPACK's info.
  TW_DEVICE int run(int width) {
    offer<kWidth>(0);
    run_from<kWidth>(0, width);
    return info_;
  }

  /// Where a row ends up, or a negative number if there is no such row.
  TW_DEVICE int position(int slot) const {
    return positions_[slot] == kAbsent ? -1 : positions_[slot] & ~kFinished;
  }

  /// For a row that ends up at position k < width: the position that it left in step k.
  TW_DEVICE int pivot(int slot) const { return pivots_[slot]; }

 private:
  using Candidate = Offer<T, kWidth>;
  using Key = typename Candidate::Key;
  static constexpr int kInVector = 16 / sizeof(T);

  // Both make a position negative, and as an unsigned number larger than any other.
  static constexpr int kFinished = 1 << 31, kAbsent = -1;
  static constexpr std::uint32_t kNoPosition = 1 << 24;

  // The rows grow shorter, in phases of this many steps.
  static constexpr int kPhase = kWidth <= 64 ? 8 : 16;

  template <int kLive>
  TW_DEVICE void run_from(int k, int width) {
#pragma unroll 1
    for (; width - k > kLive - kPhase; ++k) {
      eliminate<kLive>(k);
      offer<kLive>(k + 1);
    }
    if constexpr (kLive > kPhase) run_from<kLive - kPhase>(k, width);
  }

  template <int kLive>
  TW_DEVICE void offer(int k) {
    Magnitude<T> magnitudes[kRows], best = 0;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      magnitudes[slot] = positions_[slot] >= 0 ? magnitude_of(rows_[slot][0]) : 0;
      best = magnitudes[slot] > best ? magnitudes[slot] : best;
    }
    best = largest(best);
    std::uint32_t first = kNoPosition;
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      if (magnitudes[slot] == best)
        first = min(first, static_cast<std::uint32_t>(positions_[slot]));
    }
    offered_ = first = least(first);

    const std::uint32_t own = offers_of_warps(k) + threadIdx.x / 32 * sizeof(Candidate);
    if (lane_index() == 0) store_vector(own, Key{best, first});
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      if (positions_[slot] != first) continue;
#pragma unroll
      for (int col = 0; col < kLive; col += kInVector) {
        store_vector(own + sizeof(Key) + col * sizeof(T), rows_[slot][col]);
      }
    }
  }

  TW_DEVICE std::uint32_t offers_of_warps(int k) const {
    return shared_ + offsetof(Shared, of_warps) + k % 2 * sizeof(Shared::of_warps[0]);
  }

  struct Choice {
    std::uint32_t offer;
    int position;
  };

  static TW_DEVICE Choice best_of(std::uint32_t offers, int count) {
    const int index = min(lane_index(), count - 1);
    const auto key = load_vector<Key>(offers + index * sizeof(Candidate));
    const std::uint32_t tag = tag_of_largest(key.magnitude, key.position * 32 + index);
    return {offers + tag % 32 * std::uint32_t{sizeof(Candidate)}, static_cast<int>(tag / 32)};
  }

  template <int kLive>
  TW_DEVICE Choice choose(int k) {
    const int warps = blockDim.x / 32;
    const std::uint32_t offers = offers_of_warps(k);
    __syncthreads();
    if (!kClustered && warps == 1) return {offers, static_cast<int>(offered_)};
    const Choice choice = best_of(offers, warps);
#if __CUDA_ARCH__ >= 900
    // No CTA can be two steps ahead of another, as it needs that one's offer in each.
    if constexpr (kClustered) {
      constexpr int kBytes = sizeof(Key) + kLive * sizeof(T);
      const std::uint32_t inbox =
          shared_ + offsetof(Shared, of_ctas) + k % 2 * sizeof(Shared::of_ctas[0]);
      const ptx::Barrier arrived{shared_ + std::uint32_t{offsetof(Shared, arrived)} + k % 2 * 8};
      if (lane_index() < kBytes / 16) {
        const auto part = load_vector<Quad<float>>(choice.offer + 16 * lane_index());
#pragma unroll 1
        for (int to = threadIdx.x / 32; to < ctas_; to += warps) {
          ptx::send(to, inbox + rank_ * sizeof(Candidate) + 16 * lane_index(), part.values,
                    arrived);
        }
      }
      if (threadIdx.x == 0) arrived.arrive_expecting(ctas_ * kBytes);
      arrived.wait(k / 2 % 2);
      return best_of(inbox, ctas_);
    }
#endif
    return choice;
  }

  template <int kLive>
  TW_DEVICE void eliminate(int k) {
    const auto [chosen, position] = choose<kLive>(k);
    struct Vector {
      T values[kInVector];
    } above = load_vector<Vector>(chosen + sizeof(Key));
    const T pivot = above.values[0];
    const Divisor<T> divisor = divisor_for(pivot);
    if (info_ == 0 && pivot == 0) info_ = k + 1;

    T finished[kRows], multipliers[kRows];
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      int& own = positions_[slot];
      if (own == position) pivots_[slot] = position;
      own = own == position ? k | kFinished : own == k ? position : own;
      multipliers[slot] = own >= 0 ? divisor.divide(rows_[slot][0]) : 0;
      finished[slot] = own >= 0 ? multipliers[slot] : rows_[slot][0];
    }
#pragma unroll
    for (int col = 1; col < kLive; ++col) {
      if (col % kInVector == 0) above = load_vector<Vector>(chosen + sizeof(Key) + col * sizeof(T));
#pragma unroll
      for (int slot = 0; slot < kRows; ++slot) {
        rows_[slot][col - 1] =
            fma(-multipliers[slot], above.values[col % kInVector], rows_[slot][col]);
      }
    }
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) entries_[32 * slot * kPitch + k] = finished[slot];
  }

  std::uint32_t shared_;  // as a pointer, the compiler would work it out again in each step
  T* entries_;
  int ctas_, rank_;
  T rows_[kRows][kWidth];
  int positions_[kRows], pivots_[kRows] = {};
  std::uint32_t offered_;
  int info_ = 0;
};

}  // namespace tilewright::gpu::lu
