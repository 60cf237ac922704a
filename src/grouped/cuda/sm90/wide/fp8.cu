#include "grouped/cuda/sm90/wide/kernel.cuh"

namespace tilewright::gpu::grouped {

template void launch_wide<QuantizedFormat::Fp8>(const Launch&);

}  // namespace tilewright::gpu::grouped
