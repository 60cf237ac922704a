// From a checked problem to its kernels.
#pragma once

#include "attention/problem.hpp"
#include "op/call.hpp"

namespace tilewright::attn {

/// Records the kernel, and runs it. The problem has at least one query.
void run(const ops::Call& call, const Problem& problem);

}  // namespace tilewright::attn
