#include "gemm/cuda/sm80/kernel.cuh"

template void tilewright::gpu::sm80::launch_tiled<tilewright::Arithmetic::Fp64>(const GemmLaunch&);
