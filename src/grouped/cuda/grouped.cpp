#include "grouped/cuda/grouped.hpp"

#include "formats/dispatch.hpp"
#include "tilewright/error.hpp"

namespace tilewright::gpu::grouped {
namespace {

template <GemmFamily kFamily>
void launch_family(const Launch& launch) {
  if (!launch.plan.weight_format) return launch_dense<kFamily>(launch);
  with_format(*launch.plan.weight_format,
              [&](auto format) { launch_quantized<kFamily, decltype(format)::value>(launch); });
}

}  // namespace

void run(const Launch& launch) {
  switch (launch.plan.family) {
    case GemmFamily::Fma:
      return launch_family<GemmFamily::Fma>(launch);
    case GemmFamily::Mma:
      return launch_family<GemmFamily::Mma>(launch);
#ifdef TILEWRIGHT_WITH_SM90
    case GemmFamily::Wgmma:
      return launch.plan.is_wide() ? launch_wide(launch) : launch_family<GemmFamily::Wgmma>(launch);
#endif
    default:
      throw Error("the planned kernel is not in this build");
  }
}

}  // namespace tilewright::gpu::grouped
