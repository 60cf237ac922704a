// Gaussian elimination of a panel, in the registers of a CTA or of several.
//
// A thread holds whole rows. Every step shifts them left by one column, as part of the FMA that
// updates them. So the current column is always register 0, and the steps need not be unrolled.
#pragma once

#include <cstddef>

#include "device/ptx/shared.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/cuda/mailboxes.cuh"
#include "linalg/lu/cuda/pivot.cuh"

#if __CUDA_ARCH__ >= 900
#include "device/ptx/transfer.cuh"
#endif

namespace tilewright::gpu::lu {

inline constexpr int kMostWarps = 8;
inline constexpr int kLargestCluster = 16;

/// What holds a panel.
enum class Span : std::uint8_t { Cta, Cluster, Grid };

/// Shared memory. Steps take turns with what there is two of.
template <class T, bool kClustered>
struct Exchange {
  Pivot<T> of_warps[2][kMostWarps];
  Offer<T> own;
  Offer<T> of_ctas[2][kClustered ? kLargestCluster : 1];
  std::uint64_t arrived[2];
};

template <class T, int kRows, Span kSpan>
class Elimination {
 public:
  using Shared = Exchange<T, kSpan == Span::Cluster>;

  /// Between a warp's rows in shared memory, which are then free of bank conflicts either way.
  static constexpr int kPitch = kPanelWidth + 1;

  /// Row `slot` of this thread is `32 * slot` after its first, whose elements are at `entries`.
  TW_DEVICE Elimination(Shared& shared, T* entries, int first_row, int height, int ctas, int rank,
                        Mailbox<T>* mailboxes)
      : shared_(shared), entries_(entries), mailboxes_(mailboxes), ctas_(ctas), rank_(rank) {
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      const int row = first_row + 32 * slot;
      positions_.of[slot] = row < height ? row : positions_.kAbsent;
#pragma unroll
      for (int col = 0; col < kPanelWidth; ++col)
        rows_[slot][col] = entries[32 * slot * kPitch + col];
    }
  }

  /// Replaces the entries by the factors. There are at least `width` rows. Returns LAPACK's info.
  TW_DEVICE int run(int width) {
    search(0);
    run_from<kPanelWidth>(0, width);
    return info_;
  }

  /// Where a row ends up.
  TW_DEVICE int position(int slot) const { return positions_.of[slot] % positions_.kFinished; }

  /// In lane k, the position that step k chose.
  TW_DEVICE int pivot() const { return pivot_; }

 private:
  // The rows grow shorter, in phases of this many steps.
  static constexpr int kPhase = 8;

  struct alignas(16) Vector {
    static constexpr int kSize = 16 / sizeof(T);
    T values[kSize];
  };

  template <int kLive>
  TW_DEVICE void run_from(int k, int width) {
#pragma unroll 1
    for (; width - k > kLive - kPhase; ++k) {
      step<kLive>(k);
      search(k + 1);
    }
    if constexpr (kLive > kPhase) run_from<kLive - kPhase>(k, width);
  }

  TW_DEVICE void search(int k) {
    best_in_warp_ = positions_.search(rows_);
    if (lane_index() == 0) shared_.of_warps[k % 2][threadIdx.x / 32] = best_in_warp_;
  }

  // A store from one lane costs as much as one from all, so only the CTA's best row is written.
  template <int kLive>
  TW_DEVICE void offer(int position) {
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      if (positions_.of[slot] != position) continue;
#pragma unroll
      for (int col = 0; col < kLive; col += Vector::kSize) {
        Vector vector;
#pragma unroll
        for (int i = 0; i < Vector::kSize; ++i) vector.values[i] = rows_[slot][col + i];
        reinterpret_cast<Vector&>(shared_.own.row[col]) = vector;
      }
    }
  }

  // Trades offers with the other CTAs. None can be two steps ahead of another, as it needs that
  // one's offer in each.
  template <int kLive>
  TW_DEVICE const Offer<T>& best_in_cluster([[maybe_unused]] int k, [[maybe_unused]] bool sends) {
#if __CUDA_ARCH__ >= 900
    constexpr int kParts = 1 + kLive / Vector::kSize, kLanes = kParts <= 16 ? 16 : 32;
    const Offer<T>* const offers = shared_.of_ctas[k % 2];
    const ptx::Barrier arrived{ptx::shared_address(&shared_.arrived[k % 2])};
    if (sends) {
      if (lane_index() == 0) {
        shared_.own.pivot = best_in_warp_;
        arrived.arrive_expecting(ctas_ * kParts * 16);
      }
      __syncwarp();
      const int part = lane_index() % kLanes;
      if (part < kParts) {
        const Quad<float> bits = reinterpret_cast<const Quad<float>*>(&shared_.own)[part];
#pragma unroll 1
        for (int to = lane_index() / kLanes; to < ctas_; to += 32 / kLanes) {
          ptx::send(to, ptx::shared_address(offers + rank_) + 16 * part, bits.values, arrived);
        }
      }
    }
    arrived.wait(k / 2 % 2);
    const int index = min(lane_index(), ctas_ - 1);
    const Pivot<T> pivot = offers[index].pivot;
    return offers[tag_of_largest(pivot.magnitude, pivot.tag * 32 + index) % 32];
#else
    return shared_.own;
#endif
  }

  template <int kLive>
  TW_DEVICE void step(int k) {
    __syncthreads();
    const int warp = min(lane_index(), static_cast<int>(blockDim.x / 32) - 1);
    Pivot<T> pivot = shared_.of_warps[k % 2][warp];
    const Magnitude<T> best = largest(pivot.magnitude);
    const std::uint32_t tag = least(pivot.magnitude == best ? pivot.tag * 32 + warp : ~0U);
    pivot = {best, tag / 32};
    const bool has_best = tag % 32 == threadIdx.x / 32;
    if (has_best && pivot.position() < positions_.kFinished) offer<kLive>(pivot.position());

    const Offer<T>* chosen = &shared_.own;
    if constexpr (kSpan == Span::Cluster) chosen = &best_in_cluster<kLive>(k, has_best);
    if constexpr (kSpan == Span::Grid) {
      if (has_best) {
        if (lane_index() == 0) shared_.own.pivot = pivot;
        __syncwarp();
        trade_offers<kLive>(shared_.own, mailboxes_, ctas_, rank_, k);
      }
      __syncthreads();
    }
    if constexpr (kSpan != Span::Cta) pivot = chosen->pivot;
    if (lane_index() == k) pivot_ = pivot.position();
    if (info_ == 0 && pivot.is_zero()) info_ = k + 1;
    positions_.swap(k, pivot.position());
    const Divisor<T> divisor = pivot.divisor();
    T multipliers[kRows];
#pragma unroll
    for (int slot = 0; slot < kRows; ++slot) {
      const T entry = rows_[slot][0], quotient = divisor.divide(entry);
      multipliers[slot] = positions_.waits(slot) ? quotient : 0;
      entries_[32 * slot * kPitch + k] = positions_.waits(slot) ? quotient : entry;
    }
    if constexpr (kSpan == Span::Cta) __syncthreads();

#pragma unroll
    for (int first = 0; first < kLive; first += Vector::kSize) {
      const Vector above = reinterpret_cast<const Vector&>(chosen->row[first]);
#pragma unroll
      for (int col = max(first, 1); col < first + Vector::kSize; ++col) {
#pragma unroll
        for (int slot = 0; slot < kRows; ++slot) {
          rows_[slot][col - 1] =
              fma(-multipliers[slot], above.values[col - first], rows_[slot][col]);
        }
      }
    }
  }

  Shared& shared_;
  T* entries_;
  Mailbox<T>* mailboxes_;
  int ctas_, rank_;
  T rows_[kRows][kPanelWidth];
  Positions<kRows> positions_;
  Pivot<T> best_in_warp_;
  int pivot_ = 0, info_ = 0;
};

}  // namespace tilewright::gpu::lu
