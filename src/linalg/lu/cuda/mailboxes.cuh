// How the CTAs of a cooperative launch agree on a pivot, through L2. Every 32 bits travel with the
// step's number, and a reader polls the data itself, so that no fence is needed.
#pragma once

#include <cstring>

#include "device/ptx/global.cuh"
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/cuda/pivot.cuh"

namespace tilewright::gpu::lu {

/// A CTA's best row.
template <class T>
struct Offer {
  alignas(16) Pivot<T> pivot;
  alignas(16) T row[kPanelWidth];
};

/// One CTA's, which starts as zeros. Steps take turns with the two halves: no CTA can be two steps
/// ahead of another, as it needs that one's offer in each.
template <class T>
struct Mailbox {
  std::uint64_t words[2][sizeof(Offer<T>) / 4];
};

inline constexpr std::uint32_t kMostPolls = 1U << 28;  // about a minute

static_assert(kMostGridCtas * sizeof(Mailbox<double>) <= kMailboxBytes);

/// One warp of each CTA posts its `offer` in step k, and replaces it by the best of all.
template <int kLive, class T>
TW_DEVICE void trade_offers(Offer<T>& offer, Mailbox<T>* boxes, int ctas, int rank, int k) {
  constexpr int kWords = 4 + kLive * sizeof(T) / 4, kPivotWords = 1 + sizeof(T) / 4;
  const int lane = lane_index();
  const std::uint32_t stamp = k + 1;
  auto* const own = reinterpret_cast<std::uint32_t*>(&offer);
#pragma unroll
  for (int i = lane; i < kWords; i += 32) {
    ptx::store_relaxed(&boxes[rank].words[k % 2][i], std::uint64_t{stamp} << 32 | own[i]);
  }

  // All the loads are in flight together.
  const auto receive = [&]<int kCount>(std::uint32_t (&words)[kCount], const auto& place) {
    for (std::uint32_t stale = 1, polls = 0; stale != 0; ++polls) {
      if (polls == kMostPolls) __trap();
      stale = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const std::uint64_t word = ptx::load_relaxed(place(i));
        words[i] = static_cast<std::uint32_t>(word);
        stale |= static_cast<std::uint32_t>(word >> 32) ^ stamp;
      }
    }
  };
  Pivot<T> best{0, ~0U};
  int winner = 0;
#pragma unroll 1
  for (int cta = lane; cta < ctas; cta += 32) {
    std::uint32_t words[kPivotWords];
    receive(words, [&](int i) { return &boxes[cta].words[k % 2][i]; });
    Pivot<T> pivot;
    memcpy(&pivot, words, sizeof words);
    const bool ties = pivot.magnitude == best.magnitude;
    if (ties ? pivot.tag < best.tag : pivot.magnitude > best.magnitude) best = pivot, winner = cta;
  }
  __syncwarp();
  winner =
      static_cast<int>(least(best.tag == tag_of_largest(best.magnitude, best.tag) ? winner : ~0U));

  std::uint32_t words[ceil_div(kWords, 32)];
  receive(words,
          [&](int i) { return &boxes[winner].words[k % 2][min(32 * i + lane, kWords - 1)]; });
#pragma unroll
  for (int i = 0; i < ceil_div(kWords, 32); ++i) {
    if (32 * i + lane < kWords) own[32 * i + lane] = words[i];
  }
}

}  // namespace tilewright::gpu::lu
