#include "grouped/cuda/simt/multiplier.cuh"

namespace tilewright::gpu::grouped {

template void launch_quantized<GemmFamily::Fma, QuantizedFormat::Fp8>(const Launch&);

}  // namespace tilewright::gpu::grouped
