#include "core/text.hpp"
#include "linalg/lu/kernels.hpp"

namespace tilewright::ops::gpu_lu {
namespace {

void refuse(const Call& call) { throw ValueError(concat(call.op(), ": it runs only on the CPU")); }

}  // namespace

void run(const Call& call, const LuProblem&) { refuse(call); }
void run(const Call& call, const LuSolveProblem&) { refuse(call); }
void run(const Call& call, const SolveProblem&) { refuse(call); }
void run(const Call& call, const DeterminantProblem&) { refuse(call); }

}  // namespace tilewright::ops::gpu_lu
