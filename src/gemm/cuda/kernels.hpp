// The launchers behind gpu::gemm.
#pragma once

#include "core/target.hpp"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu {

/// One main kernel's work, with the plan's swap and staging already applied to `problem`. If K is
/// split, `problem.out` holds the partial sums, with the split as the slow part of its outer axis.
struct GemmLaunch {
  const GemmProblem& problem;
  const GemmPlan& plan;
  const Target& target;
  void* stream;
};

/// A batch of matrices [rows, cols] to copy to where `has_aligned_rows` holds.
struct StagingCopy {
  Matrix source;
  Matrix destination;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t outer_batch;
  std::int64_t inner_batch;
  DType dtype;        ///< float32, float16 or bfloat16
  bool split_tf32;    ///< write each value as a high and a low part (see kTf32x3Block)
  bool follows_copy;  ///< the kernel before it is another copy for the same product
};

void launch_staging(const StagingCopy& copy, void* stream);

/// Adds the partial sums in the order of their splits, and finishes `problem` with them.
void launch_split_reduction(const GemmProblem& problem, const Matrix& partials, int splits,
                            void* stream);

// Each template is instantiated once for each argument, in a file of its own.
namespace simt {
void launch_direct(const GemmLaunch& launch);
void launch_gemv(const GemmLaunch& launch);
template <DType kDType>
void launch_tiled(const GemmLaunch& launch);
}  // namespace simt

namespace sm80 {
void launch_direct(const GemmLaunch& launch);
template <Arithmetic kArithmetic>
void launch_tiled(const GemmLaunch& launch);
}  // namespace sm80

namespace sm90 {
template <Arithmetic kArithmetic>
void launch_tiled(const GemmLaunch& launch);
template <Arithmetic kArithmetic>
void launch_nonpersistent(const GemmLaunch& launch);
}  // namespace sm90

namespace sm100 {
template <Arithmetic kArithmetic>
void launch_tiled(const GemmLaunch& launch);
}

}  // namespace tilewright::gpu
