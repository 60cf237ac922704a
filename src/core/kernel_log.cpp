#include "core/kernel_log.hpp"

#include <atomic>
#include <cstdio>

#include "core/environment.hpp"
#include "core/names.hpp"
#include "core/text.hpp"

namespace tilewright {
namespace {

constexpr std::string_view kTypeNames[] = {
    "FP32_FMA", "TF32_MMA", "FP16_MMA",  "BF16_MMA", "TILED_SMEM", "L2_NAIVE", "TF32X3_MMA",
    "FP64_FMA", "CPU_BLAS", "POINTWISE", "FP4_MMA",  "FP64_MMA",   "FP8_MMA"};

thread_local std::optional<KernelInfo> last;

// A tier leaves this list, and changes in docs/hardware.md, once it has passed on real hardware.
void announce_if_untried(Tier tier) {
  static std::atomic_flag sm100_announced, sm120_announced;
  if (tier != Tier::Sm100 && tier != Tier::Sm120) return;
  if ((tier == Tier::Sm100 ? sm100_announced : sm120_announced).test_and_set()) return;
  const auto line = concat("tilewright: tier ", name_of(tier),
                           " is compiled, but has not yet been run on real hardware. `tilewright "
                           "selftest` checks it on this GPU; TILEWRIGHT_TIER=sm80 turns it off.\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace

std::string_view name_of(KernelType type) { return name_in(kTypeNames, type); }

void record_kernel(std::string_view op, std::string_view kernel, Tier tier, KernelType type) {
  if (environment_switch("TILEWRIGHT_LOG")) {
    // One write, so that the lines of two threads do not mix.
    const auto line = concat("tilewright: ", op, " -> ", kernel, " (tier ", name_of(tier), ", ",
                             name_of(type), ")\n");
    std::fputs(line.c_str(), stderr);
  }
  announce_if_untried(tier);
  KernelInfo& info = last ? *last : last.emplace();
  info.name.assign(kernel);  // reuses its storage
  info.tier = tier;
  info.type = type;
}

void restore_last_kernel(const KernelInfo& kernel) { last = kernel; }

std::optional<KernelInfo> last_kernel() { return last; }

}  // namespace tilewright
