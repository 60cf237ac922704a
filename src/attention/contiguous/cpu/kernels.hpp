// The CPU's kernels for attention.
#pragma once

#include "attention/contiguous/problem.hpp"

namespace tilewright::cpu {

void run(const PromptAttention& problem);
void run(const StepAttention& problem);

}  // namespace tilewright::cpu
