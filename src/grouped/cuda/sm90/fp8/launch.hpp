// FP8 tokens times FP8 weights, on wgmma.
#pragma once

#include "grouped/plan/fp8_planner.hpp"

namespace tilewright::gpu::fp8_mma {

/// If K is split, `product.gemm.out` holds the partial sums, with the split as its outer axis.
struct Launch {
  const GroupedProduct& product;
  const Groups& groups;
  const Fp8Plan& plan;
  const Target& target;
  void* stream;
};

/// kDType is that of the bias and the residual.
template <DType kDType>
void launch_product(const Launch& launch);

}  // namespace tilewright::gpu::fp8_mma
