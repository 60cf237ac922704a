// All that a planner may know about where an op will run.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tilewright/device.hpp"

namespace tilewright {

/// The most CTAs in a cluster that every GPU with clusters allows.
inline constexpr int kPortableCluster = 8;

struct Target {
  int sm_version = 0;
  int sm_count = 0;  ///< the SMs that this call may use
  std::int64_t shared_mem_per_block = 0;
  std::int64_t l2_cache_size = 0;
  Tier tier = Tier::Cpu;  ///< the best that the device, the build and the caller's cap all allow

  static Target of(const DeviceCapabilities& device) {
    return {device.sm_version, device.sm_count, device.shared_mem_per_block, device.l2_cache_size,
            device.tier};
  }

  /// The tiers above Sm80 each belong to one architecture, so none of them falls to another.
  bool allows(Tier candidate) const {
    return candidate == tier ||
           (candidate != Tier::Cpu && candidate < tier && candidate <= Tier::Sm80);
  }

  /// Other GPUs have float64 tensor cores that are no quicker than their few FMA units.
  bool has_fp64_mma() const {
    return allows(Tier::Sm80) && (sm_version == 80 || sm_version == 90 || sm_version == 100);
  }

  /// A cluster must fit in one of up to eight GPCs, and nothing here says from which of them a
  /// share of the device has its SMs.
  int largest_cluster(int most = kPortableCluster) const {
    if (!allows(Tier::Sm90)) return 1;
    const auto together = static_cast<unsigned>(sm_count + 7) / 8;
    return std::clamp(static_cast<int>(std::bit_floor(together)), 1, most);
  }

  /// How many clusters run at once, with a CTA to an SM. Most GPCs have 16 SMs or a few more, some
  /// have fewer, and what one leaves over is lost.
  int clusters_at_once(int size) const {
    return size <= 2 ? sm_count / size : std::max(1, 16 / size * sm_count * 5 / 88);
  }

  /// With the best GPU tier that it allows and that is no later than `cap`.
  Target capped(Tier cap) const {
    Target result = *this;
    if (cap < tier) result.tier = allows(cap) ? cap : Tier::Sm80;
    return result;
  }

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tilewright
