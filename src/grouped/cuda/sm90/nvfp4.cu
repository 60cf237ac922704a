#include "grouped/cuda/sm90/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_quantized<GemmFamily::Wgmma, QuantizedFormat::Nvfp4>(const Launch&);

}  // namespace tilewright::gpu::grouped
