// The plans for products with a vector.
#pragma once

#include "gemm/plan/candidates.hpp"

namespace tilewright::ops {

void list_gemv(const Candidates& candidates);

}  // namespace tilewright::ops
