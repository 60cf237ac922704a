#include "grouped/cuda/simt/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_quantized<GemmFamily::Fma, QuantizedFormat::Nvfp4>(const Launch&);

}  // namespace tilewright::gpu::grouped
