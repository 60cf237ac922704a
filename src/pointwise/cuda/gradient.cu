// The backward pass through an activation or a gate: a thread takes one vector of each array.
#include "device/launch.cuh"
#include "device/vector.cuh"
#include "pointwise/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kGradientThreads = 256;

template <class T>
__global__ void __launch_bounds__(kGradientThreads)
    gradient_kernel(const __grid_constant__ GradientProblem problem) {
  constexpr int kWidth = kVectorWidth<T>;
  const std::int64_t first = (std::int64_t{blockIdx.x} * kGradientThreads + threadIdx.x) * kWidth;
  const Mask<kWidth> mask(first, problem.count);
  wait_for_previous_kernel();
  if (!mask.any()) return;

  // An input that is absent is masked out entirely, and so reads as ones.
  const auto read = [&](const void* input) {
    return load(static_cast<const T*>(input) + first, 1, input == nullptr ? Mask<kWidth>{} : mask,
                T(1.0F));
  };
  const Words<kVectorBytes> loaded[] = {read(problem.grad), read(problem.gate), read(problem.up)};
  auto grad = widen<T>(loaded[0]), gate = widen<T>(loaded[1]), up = widen<T>(loaded[2]);
  differentiate(problem.activation, grad.values, gate.values, up.values, kWidth);

  const auto write = [&](void* result, const Packed<Wide<T>, kWidth>& values) {
    if (result != nullptr) store(static_cast<T*>(result) + first, 1, mask, narrow<T>(values));
  };
  write(problem.grad_gate, gate);
  write(problem.grad_up, up);
  write(problem.hidden, grad);
}

}  // namespace

void run(const GradientProblem& problem, void* stream) {
  with_floating_type(problem.dtype, [&]<class T>(T) {
    const auto blocks = ceil_div(problem.count, kGradientThreads * kVectorWidth<T>);
    launch<gradient_kernel<T>>({grid_size(blocks), kGradientThreads}, stream, problem);
  });
}

}  // namespace tilewright::gpu
