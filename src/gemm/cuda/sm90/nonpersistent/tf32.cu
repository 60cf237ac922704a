#include "gemm/cuda/sm90/nonpersistent/kernel.cuh"

template void tilewright::gpu::sm90::launch_nonpersistent<tilewright::Arithmetic::Tf32>(
    const GemmLaunch&);
