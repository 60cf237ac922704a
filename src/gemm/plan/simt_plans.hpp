// The plans of the simt tier's dense kernels.
#pragma once

#include "gemm/plan/candidates.hpp"

namespace tilewright::ops {

void list_fma(const Candidates& candidates);
void list_direct(const Candidates& candidates);

}  // namespace tilewright::ops
