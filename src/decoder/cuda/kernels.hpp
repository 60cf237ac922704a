// The GPU's kernels for a transformer decoder. Each call queues its work on a stream of the
// current device.
#pragma once

#include "core/target.hpp"
#include "decoder/matvec_plan.hpp"
#include "decoder/problem.hpp"

namespace tilewright::gpu {

void run(const EmbedProblem& problem, void* stream);
void run(const RouteProblem& problem, void* stream);
void run(const SoftcapProblem& problem, void* stream);
void run(const ChooseProblem& problem, void* stream);

namespace sm80 {

bool supports(const FewRowsProblem& problem);
void run(const FewRowsProblem& problem, const Target& target, void* stream);

void run(const MatvecProblem& problem, const MatvecPlan& plan, void* stream);

}  // namespace sm80
}  // namespace tilewright::gpu
