// What the producers and the consumers of Hopper's attention kernel share.
#pragma once

#include "attention/cuda/online_softmax.cuh"
#include "device/ptx/shared.cuh"
#include "device/ptx/tma.cuh"

namespace tilewright::gpu::sm90::flash {

/// TMA moves boxes of 64 rows by 64 columns. The rows of a box of keys are one page.
inline constexpr int kBox = 64, kLineBytes = 128, kBoxBytes = kBox * kLineBytes;
static_assert(kBox == attn::kPageKeys);

/// The order of the tiles of queries, which the CTAs take in waves, to and fro.
///
/// Heads come in sections whose keys fit in L2. Within one, the tiles are sorted by their count of
/// keys, up and down by turns and down in the last. So a CTA that gets more than its share in one
/// wave gets that much less in the next, and all end together with no counter to share.
struct Schedule {
  int tiles;  ///< of one head
  int heads;  ///< of all sequences
  int section_heads;

  struct Place {
    int head;
    int tile;
  };

  TW_HOST_DEVICE int items() const { return tiles * heads; }

  TW_DEVICE static int item_in(int wave) {
    return wave * gridDim.x + (wave % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }

  TW_DEVICE Place place_of(unsigned item) const {
    const unsigned section = item / (tiles * section_heads), first = section * section_heads;
    const unsigned width = min(section_heads, heads - first), rest = item - first * tiles;
    const bool descends = (heads - 1 - first) / section_heads % 2 == 0;
    const int rank = rest / width;
    return {static_cast<int>(first + rest % width), descends ? tiles - 1 - rank : rank};
  }
};

struct Params {
  CUtensorMap q, k, v;
  attn::Problem problem;
  Scoring scoring;
  Schedule schedule;
};

/// A tile of queries, as its producer describes it to the consumers.
struct alignas(16) Work {
  void* out;  ///< its first row
  int rows;
  float sink;
  int key_end;    ///< of its first query, counted from the latest tile of keys
  int key_tiles;  ///< 0 once there is no more work
};

/// A ring of stages, by the count of those that were filled before.
template <int kStages, int kStageBytes>
struct Ring {
  static constexpr int kBytes = kStages * kStageBytes;
  static constexpr int kBarrierBytes = 2 * kStages * ptx::Barrier::kBytes;

  std::uint32_t stages;
  std::uint32_t barriers;

  TW_DEVICE void init(int reading_warps) const {
    for (int stage = 0; stage < kStages; ++stage) {
      full(stage).init(1);
      empty(stage).init(reading_warps);
    }
  }

  TW_DEVICE std::uint32_t stage(unsigned count) const {
    return stages + count % kStages * kStageBytes;
  }
  TW_DEVICE ptx::Barrier full(unsigned count) const {
    return {barriers + count % kStages * ptx::Barrier::kBytes};
  }
  TW_DEVICE ptx::Barrier empty(unsigned count) const {
    return {full(count).address + kBarrierBytes / 2};
  }

  TW_DEVICE void wait_empty(unsigned count) const { empty(count).wait(count / kStages % 2 ^ 1); }
  TW_DEVICE void wait_full(unsigned count) const { full(count).wait(count / kStages % 2); }

  /// By each warp that reads it.
  TW_DEVICE void release(unsigned count) const {
    if (lane_index() == 0) empty(count).arrive();
  }
};

/// Shared memory. Boxes of queries and of values are ordered by their rows and then their columns,
/// and those of keys the other way round, since one wgmma reads all the rows of the keys.
template <int kHeadSize, int kConsumerCount>
struct Layout {
  static constexpr int kHead = kHeadSize, kConsumers = kConsumerCount;
  static constexpr int kThreads = 128 * (1 + kConsumers), kConsumerWarps = 4 * kConsumers;
  static constexpr int kQueries = kBox * kConsumers, kKeys = kHead <= 128 ? 128 : 64;
  static constexpr int kColumnBoxes = kHead / kBox;
  static constexpr int kQueryStages = kHead <= 128 ? 2 : 1, kKeyStages = kHead <= 64 ? 4 : 2;
  static constexpr int kQueryBytes = 2 * kQueries * kHead, kKeyBytes = 2 * kKeys * kHead;
  static constexpr int kStagingBytes = 16 * kLineBytes;  ///< of a warp's results

  using QueryRing = Ring<kQueryStages, kQueryBytes>;
  using KeyRing = Ring<kKeyStages, kKeyBytes>;

  static constexpr int kKeysAt = QueryRing::kBytes, kValuesAt = kKeysAt + KeyRing::kBytes;
  static constexpr int kStagingAt = kValuesAt + KeyRing::kBytes;
  static constexpr int kWorkAt = kStagingAt + kConsumerWarps * kStagingBytes;
  static constexpr int kBarriersAt = kWorkAt + kQueryStages * sizeof(Work);
  static constexpr int kKeyBarriersAt = kBarriersAt + QueryRing::kBarrierBytes;
  static constexpr int kLandedAt = kKeyBarriersAt + 2 * KeyRing::kBarrierBytes;
  static constexpr int kBytes = kLandedAt + ptx::Barrier::kBytes;

  TW_DEVICE static std::uint32_t at(int offset) {
    return ptx::shared_address(ptx::swizzled_shared) + offset;
  }

  TW_DEVICE static QueryRing queries() { return {at(0), at(kBarriersAt)}; }
  TW_DEVICE static KeyRing keys() { return {at(kKeysAt), at(kKeyBarriersAt)}; }
  TW_DEVICE static KeyRing values() {
    return {at(kValuesAt), at(kKeyBarriersAt + KeyRing::kBarrierBytes)};
  }

  /// For values that their producer must see before the consumers do.
  TW_DEVICE static ptx::Barrier landed() { return {at(kLandedAt)}; }

  /// It travels with its queries.
  TW_DEVICE static Work& work(unsigned count) {
    return reinterpret_cast<Work*>(ptx::swizzled_shared + kWorkAt)[count % kQueryStages];
  }
};

}  // namespace tilewright::gpu::sm90::flash
