// LU, as every tier sees it. Each view is a stack [batch, rows, cols] and is not empty. Results
// overlap nothing, and those that are matrices are column-major.
#pragma once

#include <optional>

#include "op/call.hpp"

namespace tilewright {

struct LuProblem {
  TensorView a;       ///< [batch, m, n]
  TensorView lu;      ///< On a GPU it may be row-major too, which takes little scratch memory.
  TensorView pivots;  ///< [batch, min(m, n), 1], with no gaps in a column
  TensorView info;    ///< [batch, 1, 1]
};

/// Solves a @ x = b, or a.T @ x = b, given the factors of a.
struct LuSolveProblem {
  TensorView lu;
  TensorView pivots;
  TensorView b;
  TensorView x;
  bool transposed;
};

/// Solves a @ x = b, and keeps no factors.
struct SolveProblem {
  TensorView a;
  std::optional<TensorView> b;  ///< None is the identity.
  TensorView x;
  TensorView info;
};

struct DeterminantProblem {
  TensorView a;
  TensorView value;  ///< [batch, 1, 1]. With a sign, it is the logarithm of the magnitude.
  std::optional<TensorView> sign;
};

namespace cpu {
void run(const LuProblem& problem);
void run(const LuSolveProblem& problem);
void run(const SolveProblem& problem);
void run(const DeterminantProblem& problem);
}  // namespace cpu

/// Each plans, records its kernel, and queues it.
namespace ops::gpu_lu {
void run(const Call& call, const LuProblem& problem);
void run(const Call& call, const LuSolveProblem& problem);
void run(const Call& call, const SolveProblem& problem);
void run(const Call& call, const DeterminantProblem& problem);
}  // namespace ops::gpu_lu

}  // namespace tilewright
