#include "grouped/cuda/sm80/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_quantized<GemmFamily::Mma, QuantizedFormat::Int4>(const Launch&);

}  // namespace tilewright::gpu::grouped
