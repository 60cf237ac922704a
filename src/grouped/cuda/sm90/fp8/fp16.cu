#include "grouped/cuda/sm90/fp8/kernel.cuh"

template void tilewright::gpu::fp8_mma::launch_product<tilewright::DType::Float16>(const Launch&);
