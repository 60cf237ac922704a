#include "grouped/cuda/few_tokens/kernel.cuh"

namespace tilewright::gpu::few_tokens {

template void launch_quantized<QuantizedFormat::Mxfp4>(const Launch&);

}  // namespace tilewright::gpu::few_tokens
