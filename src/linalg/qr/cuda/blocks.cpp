// With U = V diag(tau), a block of reflectors turns C into C - V Z, where Z solves the unit
// triangle of U.T V for U.T C: the UT transform (Joffrain and others, 2006), with no division by
// tau.
#include "linalg/qr/cuda/blocks.hpp"

#include "linalg/operands.hpp"
#include "linalg/products.hpp"
#include "linalg/qr/cuda/gpu.hpp"
#include "linalg/steps.hpp"
#include "op/copy.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright::ops::gpu_qr {
namespace {

using linalg::allocate_matrices;
using linalg::narrowed;
using Stack = Matrices<double>;

// The rows whose products one CTA adds up. Where terms round alike, longer sums would miss QR's
// gates, and the triangle's errors count most.
constexpr int kShortPart = 128, kLongPart = 512;

// Of the matrices that are updated. With fewer, a block's launches take longer than its products.
constexpr std::int64_t kLeastEntries = std::int64_t{1} << 22;

constexpr std::int64_t kSpareEntries = std::int64_t{4} << 20;

// diag(tau) v.T @ c, column-major, in `holder`.
TensorView projected(Staging& holder, const TensorView& v, const TensorView& tau,
                     const TensorView& c, int part_rows) {
  const Call& call = holder.call();
  const std::int64_t batch = v.shape[0], rows = v.shape[1], count = v.shape[2], cols = c.shape[2];
  Projection problem{
      batch,     static_cast<int>(rows), static_cast<int>(count), static_cast<int>(cols),
      part_rows, Stack::of(&v),          Stack::of(&tau),         Stack::of(&c)};
  while (problem.part_rows > kShortPart / 2 && 2 * problem.ctas() <= call.target().sm_count) {
    problem.part_rows /= 2;
  }
  const TensorView& total = holder.allocate(v.dtype, {batch, cols, count});
  Staging staging(call);
  const std::int64_t terms = ceil_div(rows, problem.part_rows);
  const TensorView& parts =
      terms > 1 ? staging.allocate(v.dtype, {batch, terms, cols, count}) : total;
  problem.parts = static_cast<double*>(parts.data);
  project(problem, call.stream().handle);
  if (terms > 1) sum(parts, total, {.axes = Dims{1}}, call.stream());
  return total.transposed();
}

// Applies the block of reflectors that starts at `first`. Before that, its columns of `identity`
// become those of the identity.
void apply_block(const Call& call, const TensorView& h, const TensorView& tau, std::int64_t first,
                 const TensorView& c, bool transpose, const TensorView* identity = nullptr) {
  const std::int64_t batch = h.shape[0], rows = h.shape[1] - first;
  const std::int64_t count = std::min<std::int64_t>(kBlock, tau.shape[1] - first);
  Staging staging(call);
  const TensorView& v = allocate_matrices(staging, h.dtype, {batch, rows, count});
  unpack({batch, static_cast<int>(h.shape[1]), static_cast<int>(count), static_cast<int>(first),
          Stack::of(&h).from(0, 0, first), Stack::of(&v), Stack::of(identity).from(0, 0, first)},
         call.stream().handle);

  const TensorView reached = narrowed(c, 1, first, rows), scales = narrowed(tau, 1, first, count);
  const TensorView triangle = projected(staging, v, scales, v, kShortPart);
  const TensorView weights = projected(staging, v, scales, reached, kLongPart);
  linalg::substitute(call, triangle, weights, weights, !transpose, true);
  // Transposed, since the product stores rows more quickly.
  linalg::multiply(call, weights.transposed(), v.transposed(), reached.transposed(),
                   {.alpha = -1, .beta = 1});
}

TensorView columns_from(const TensorView& stack, std::int64_t first) {
  return narrowed(stack, 2, first, stack.shape[2] - first);
}

void record(const Call& call) { call.record("qr_products", Tier::Sm80, KernelType::FP64_MMA); }

}  // namespace

bool suits_blocks(const Call& call, const TensorView& c, std::int64_t reflectors) {
  if (c.dtype != DType::Float64 || !call.target().has_fp64_mma()) return false;
  const std::int64_t batch = c.shape[0], rows = c.shape[1], cols = c.shape[2];
  const std::int64_t scratch =
      batch * kBlock *
      (rows + cols + kBlock + std::max(rows + kShortPart, ceil_div(rows, kLongPart) * cols));
  return std::min(reflectors, cols) >= 2 * kBlock && c.numel() >= kLeastEntries &&
         scratch <= c.numel() + kSpareEntries;
}

bool factors_in_blocks(const Call& call, const TensorView& a) {
  return suits_blocks(call, a, linalg::shorter_side(a)) && a.numel() >= 2 * kLeastEntries;
}

void factor_in_blocks(const Call& call, const TensorView& a, const TensorView& h,
                      const TensorView& tau) {
  if (a.data != h.data) copy(call, a, h);
  const std::int64_t rows = h.shape[1], reflectors = tau.shape[1];
  for (std::int64_t first = 0; first < reflectors; first += kBlock) {
    const std::int64_t count = std::min<std::int64_t>(kBlock, reflectors - first);
    const TensorView block = narrowed(narrowed(h, 1, first, rows - first), 2, first, count);
    factor(call, block, block, narrowed(tau, 1, first, count), Precision::Fp32);
    if (first + count < h.shape[2])
      apply_block(call, h, tau, first, columns_from(h, first + count), true);
  }
  record(call);
}

void form_q_in_blocks(const Call& call, const TensorView& h, const TensorView& tau,
                      const TensorView& q) {
  const std::int64_t reflectors = tau.shape[1], others = q.shape[2] - reflectors;
  if (others > 0) {
    fill(call, columns_from(q, reflectors), 0);
    TensorView diagonal = narrowed(columns_from(q, reflectors), 1, reflectors, 1);
    diagonal.strides[2] += diagonal.strides[1];
    fill(call, diagonal, 1);
  }
  for (std::int64_t first = (reflectors - 1) / kBlock * kBlock; first >= 0; first -= kBlock) {
    apply_block(call, h, tau, first, columns_from(q, first), false, &q);
  }
  record(call);
}

void apply_q_in_blocks(const Call& call, const TensorView& h, const TensorView& tau,
                       const TensorView& c, bool transpose) {
  const std::int64_t blocks = ceil_div(tau.shape[1], kBlock);
  for (std::int64_t step = 0; step < blocks; ++step) {
    apply_block(call, h, tau, (transpose ? step : blocks - 1 - step) * kBlock, c, transpose);
  }
  record(call);
}

}  // namespace tilewright::ops::gpu_qr
