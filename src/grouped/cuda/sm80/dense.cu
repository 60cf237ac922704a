#include "grouped/cuda/sm80/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_dense<GemmFamily::Mma>(const Launch&);

}  // namespace tilewright::gpu::grouped
