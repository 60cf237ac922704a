#include "cuda/gemm/sm90/light/kernel.cuh"

template void tilewright::gpu::sm90::launch_light<tilewright::Arithmetic::Bf16>(const GemmLaunch&);
