// Gaussian elimination with row pivoting in the registers of a CTA, or of a cluster.
//
// A thread holds whole rows, which never move: it tracks the position that LAPACK would give each.
// Every step shifts the rows left by one column, as part of the FMA that updates them. So the
// current column is always register 0, and the steps need not be unrolled. Each warp offers its
// best row before the one barrier of a step, and every warp then picks the best offer for itself.
#pragma once

#include "device/ptx/shared.cuh"
#include "linalg/lu/cuda/pivot.cuh"

#if __CUDA_ARCH__ >= 900
#include "device/ptx/transfer.cuh"
#endif

namespace tilewright::gpu::lu {

inline constexpr int kMostWarps = 8;
inline constexpr int kLargestCluster = 16;

template <class T, int kWidth>
struct Offer {
  struct alignas(16) Key {
    Magnitude<T> magnitude;
    std::uint32_t position;
  };

  Key key;
  Quad<T> row[kWidth / 4];
};

/// Shared memory. Steps take turns with two sets of offers.
template <class T, int kWidth, bool kClustered>
struct Exchange {
  Offer<T, kWidth> of_warps[2][kMostWarps];
  Offer<T, kWidth> of_ctas[kClustered ? 2 : 1][kClustered ? kLargestCluster : 1];
  std::uint64_t arrived[2];
  int pivots[kWidth];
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
      : shared_(shared), entries_(entries), ctas_(ctas), rank_(rank) {
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      positions_[slot] = first_row + 32 * slot < height ? first_row + 32 * slot : kAbsent;
#pragma unroll
      for (int col = 0; col < kWidth; ++col) rows_[slot][col] = entries[32 * slot * kPitch + col];
    }
  }

  /// Replaces the entries by the factors, and fills `shared.pivots` from 0. There are at least
  /// `width` rows. Returns LAPACK's info.
  TW_DEVICE int run(int width) {
    offer<kWidth>(0);
    run_from<kWidth>(0, width);
    return info_;
  }

  /// Where a row ends up, or a negative number if there is no such row.
  TW_DEVICE int position(int slot) const {
    return positions_[slot] == kAbsent ? -1 : positions_[slot] & ~kFinished;
  }

 private:
  using Candidate = Offer<T, kWidth>;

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
    first = least(first);

    Candidate& own = shared_.of_warps[k % 2][threadIdx.x / 32];
    if (lane_index() == 0) own.key = {best, first};
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      if (positions_[slot] != first) continue;
#pragma unroll
      for (int quad = 0; quad < kLive / 4; ++quad) {
        const T* const four = rows_[slot] + 4 * quad;
        own.row[quad] = {four[0], four[1], four[2], four[3]};
      }
    }
  }

  struct Choice {
    const Candidate* offer;
    int position;
  };

  static TW_DEVICE Choice best_of(const Candidate* offers, int count) {
    const int index = min(lane_index(), count - 1);
    const typename Candidate::Key key = offers[index].key;
    const std::uint32_t tag = tag_of_largest(key.magnitude, key.position * 32 + index);
    return {offers + tag % 32, static_cast<int>(tag / 32)};
  }

  template <int kLive>
  TW_DEVICE Choice choose(int k) {
    const int warps = blockDim.x / 32;
    const Candidate* const offers = shared_.of_warps[k % 2];
    __syncthreads();
    if (!kClustered && warps == 1) return {offers, static_cast<int>(offers->key.position)};
    const Choice choice = best_of(offers, warps);
#if __CUDA_ARCH__ >= 900
    // No CTA can be two steps ahead of another, as it needs that one's offer in each.
    if constexpr (kClustered) {
      constexpr int kBytes = sizeof(typename Candidate::Key) + kLive * sizeof(T);
      const ptx::Barrier arrived{ptx::shared_address(&shared_.arrived[k % 2])};
      if (lane_index() < kBytes / 16) {
        const Quad<float> part = reinterpret_cast<const Quad<float>*>(choice.offer)[lane_index()];
        const std::uint32_t place = ptx::shared_address(&shared_.of_ctas[k % 2][rank_]);
        for (int to = threadIdx.x / 32; to < ctas_; to += warps) {
          ptx::send(to, place + 16 * lane_index(), part.values, arrived);
        }
      }
      if (threadIdx.x == 0) arrived.arrive_expecting(ctas_ * kBytes);
      arrived.wait(k / 2 % 2);
      return best_of(shared_.of_ctas[k % 2], ctas_);
    }
#endif
    return choice;
  }

  template <int kLive>
  TW_DEVICE void eliminate(int k) {
    const auto [chosen, position] = choose<kLive>(k);
    const T pivot = chosen->row[0][0];
    const Divisor<T> divisor = divisor_for(pivot);
    if (threadIdx.x == 0) shared_.pivots[k] = position;
    if (info_ == 0 && pivot == 0) info_ = k + 1;

    T multipliers[kRows];
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      int& own = positions_[slot];
      own = own == position ? k | kFinished : own == k ? position : own;
      multipliers[slot] = own >= 0 ? divisor.divide(rows_[slot][0]) : 0;
      entries_[32 * slot * kPitch + k] = own >= 0 ? multipliers[slot] : rows_[slot][0];
    }
#pragma unroll
    for (int quad = 0; quad < kLive / 4; ++quad) {
      const Quad<T> above = chosen->row[quad];
#pragma unroll
      for (int col = max(4 * quad, 1); col < 4 * quad + 4; ++col) {
#pragma unroll
        for (int slot = 0; slot < kRows; ++slot) {
          rows_[slot][col - 1] = fma(-multipliers[slot], above[col % 4], rows_[slot][col]);
        }
      }
    }
  }

  Shared& shared_;
  T* entries_;
  int ctas_, rank_;
  T rows_[kRows][kWidth];
  int positions_[kRows];
  int info_ = 0;
};

}  // namespace tilewright::gpu::lu
