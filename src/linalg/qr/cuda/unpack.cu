// A CTA for each column of a block of reflectors.
#include "device/launch.cuh"
#include "linalg/qr/cuda/blocks.hpp"

namespace tilewright::ops::gpu_qr {
namespace {

constexpr int kUnpackThreads = 512;

__global__ void __launch_bounds__(kUnpackThreads) unpack_kernel(const Unpacking in) {
  const unsigned matrix = blockIdx.x / in.cols;
  const int col = static_cast<int>(blockIdx.x % in.cols), diagonal = in.first + col;
  gpu::wait_for_previous_kernel();
  for (std::int64_t row = threadIdx.x; row < in.rows; row += kUnpackThreads) {
    if (row >= in.first) {
      const double entry = row > diagonal ? in.h.from(matrix)(row, col) : row == diagonal;
      in.v.from(matrix)(row - in.first, col) = entry;
    }
    if (in.identity.data != nullptr) in.identity.from(matrix)(row, col) = row == diagonal;
  }
}

}  // namespace

void unpack(const Unpacking& problem, void* stream) {
  gpu::launch<unpack_kernel>({static_cast<unsigned>(problem.batch * problem.cols), kUnpackThreads},
                             stream, problem);
}

}  // namespace tilewright::ops::gpu_qr
