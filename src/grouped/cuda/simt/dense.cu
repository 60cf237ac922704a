#include "grouped/cuda/simt/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_dense<GemmFamily::Fma>(const Launch&);

}  // namespace tilewright::gpu::grouped
