// Estimates by which the planner compares plans.
#pragma once

#include "core/target.hpp"
#include "gemm/plan/shape.hpp"

namespace tilewright::ops {

/// The CTAs that a plan has work for, those that only fill up a cluster included. Here and below,
/// `shape` is as the kernel sees it: after the plan's swap.
std::int64_t count_ctas(const GemmPlan& plan, const GemmShape& shape);

/// SM clock cycles for a GPU's plan, with its staging and reduction.
double estimate_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target);

// The rest is what the model's two files share.

inline constexpr double kMemoryBytesPerSm = 21;  // in a cycle, with every SM drawing on it

/// The larger of two times that overlap, but never perfectly.
double overlap(double first, double second);

/// For reading the operands and writing the result once.
double memory_cycles(const GemmShape& shape, const Target& target);

/// For the plan's copies of its operands.
double staging_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target);

inline double rows_inside(std::int64_t rows, int tile_rows) {
  return static_cast<double>(std::min<std::int64_t>(rows, tile_rows));
}

double fma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target);
double gemv_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target);
double direct_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target);

}  // namespace tilewright::ops
