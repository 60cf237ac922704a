// The GPU's kernels for attention. Each call queues its work on a stream of the current device.
#pragma once

#include "attention/contiguous/problem.hpp"
#include "core/target.hpp"

namespace tilewright::gpu {

void run(const PromptAttention& problem, void* stream);
void run(const StepAttention& problem, const Target& target, void* stream);

namespace sm80 {

bool supports(const PromptAttention& problem);
void run(const PromptAttention& problem, void* stream);

}  // namespace sm80
}  // namespace tilewright::gpu
