#include "grouped/cuda/sm90/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_dense<GemmFamily::Wgmma>(const Launch&);

}  // namespace tilewright::gpu::grouped
