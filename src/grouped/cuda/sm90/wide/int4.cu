#include "grouped/cuda/sm90/wide/kernel.cuh"

namespace tilewright::gpu::grouped {

template void launch_wide<QuantizedFormat::Int4>(const Launch&);

}  // namespace tilewright::gpu::grouped
