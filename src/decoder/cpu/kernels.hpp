// The CPU's kernels for a transformer decoder.
#pragma once

#include "decoder/problem.hpp"

namespace tilewright::cpu {

void run(const EmbedProblem& problem);
void run(const RouteProblem& problem);
void run(const SoftcapProblem& problem);
void run(const ChooseProblem& problem);

}  // namespace tilewright::cpu
