// The kernels that do a whole projection for the few rows of a decoding step. Each takes only
// operands of just its own form, and leaves all others, the faulty ones among them, to the public
// ops, which check them.
#pragma once

#include "decoder/ops.hpp"

namespace tilewright::ops {

/// Whether it has done ops::project.
bool try_fused(const TensorView& x, std::span<const LinearWeights> layers, const TensorView& out,
               const ProjectOptions& options, StreamRef stream);

/// Whether it has done ops::mix_experts.
bool try_fused(const TensorView& x, const ExpertWeights& experts, const TensorView& out,
               const ProjectOptions& options, StreamRef stream);

}  // namespace tilewright::ops
