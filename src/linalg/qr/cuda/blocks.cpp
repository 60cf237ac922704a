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

constexpr std::int64_t kBlock = 128;

// A product adds its terms in order. Where they round alike, longer sums would miss QR's gates.
constexpr std::int64_t kTriangleRun = 16;
constexpr std::int64_t kWeightsRun = 64;

// The room for the runs' sums, in entries for each row of a matrix.
constexpr std::int64_t kPartsPerRow = 1024;

// Of the matrices that are updated. With fewer, a block's launches take longer than its products.
constexpr std::int64_t kLeastEntries = std::int64_t{1} << 22;

constexpr std::int64_t kSpareEntries = std::int64_t{4} << 20;

// The first whole runs of rows, as one more batch axis.
TensorView in_runs(TensorView stack, std::int64_t run) {
  stack.shape = {stack.shape[0], stack.shape[1] / run, run, stack.shape[2]};
  stack.strides = {stack.strides[0], run * stack.strides[1], stack.strides[1], stack.strides[2]};
  return stack;
}

// left.T @ right, column-major, in `holder`. Each `run` of rows is summed by itself.
TensorView inner_products(Staging& holder, const TensorView& left, const TensorView& right,
                          std::int64_t run) {
  const Call& call = holder.call();
  const std::int64_t batch = left.shape[0], rows = left.shape[1], cols = right.shape[2];
  const std::int64_t runs = rows / run, rest = rows % run, slice = kPartsPerRow * run / kBlock;
  const TensorView& total = holder.allocate(left.dtype, {batch, cols, left.shape[2]});
  if (runs > 0) {
    Staging staging(call);
    const TensorView& room =
        staging.allocate(left.dtype, {batch, runs, std::min(slice, cols), left.shape[2]});
    for (std::int64_t first = 0; first < cols; first += slice) {
      const std::int64_t width = std::min(slice, cols - first);
      const TensorView parts = narrowed(room, 2, 0, width);
      linalg::multiply(call, in_runs(narrowed(right, 2, first, width), run).transposed(),
                       in_runs(left, run), parts);
      sum(parts, narrowed(total, 1, first, width), {.axes = Dims{1}}, call.stream());
    }
  }
  if (rest > 0) {
    linalg::multiply(call, narrowed(right, 1, rows - rest, rest).transposed(),
                     narrowed(left, 1, rows - rest, rest), total, {.beta = runs > 0 ? 1.0 : 0.0});
  }
  return total.transposed();
}

// Applies the block of reflectors that starts at `first`. Before that, its columns of `identity`
// become those of the identity.
void apply_block(const Call& call, const TensorView& h, const TensorView& tau, std::int64_t first,
                 const TensorView& c, bool transpose, const TensorView* identity = nullptr) {
  const std::int64_t batch = h.shape[0], rows = h.shape[1] - first;
  const std::int64_t count = std::min(kBlock, tau.shape[1] - first);
  Staging staging(call);
  const TensorView& v = allocate_matrices(staging, h.dtype, {batch, rows, count});
  const TensorView& scaled = allocate_matrices(staging, h.dtype, v.shape);
  using Stack = Matrices<double>;
  unpack({batch, static_cast<int>(h.shape[1]), static_cast<int>(count), static_cast<int>(first),
          Stack::of(&h).from(0, 0, first), Stack::of(&tau).from(0, first), Stack::of(&v),
          Stack::of(&scaled), Stack::of(identity).from(0, 0, first)},
         call.stream().handle);

  const TensorView reached = narrowed(c, 1, first, rows);
  const TensorView triangle = inner_products(staging, scaled, v, kTriangleRun);
  const TensorView weights = inner_products(staging, scaled, reached, kWeightsRun);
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
  const std::int64_t scratch = batch * (kBlock * (2 * rows + cols + kBlock) + kPartsPerRow * rows);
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
    const std::int64_t count = std::min(kBlock, reflectors - first);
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
