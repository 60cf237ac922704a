#include <cmath>
#include <utility>

#include "core/text.hpp"
#include "op/checks.hpp"
#include "op/copy.hpp"
#include "pointwise/cpu/kernels.hpp"
#include "pointwise/cuda/kernels.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright {
namespace {

// With its rows along the last axis. A 0-d array is one row of one element.
TensorView as_rows(TensorView view, int axis) {
  if (view.rank() == 0) return TensorView::contiguous(view.data, view.dtype, {1}, view.device);
  std::swap(view.shape[axis], view.shape[-1]);
  std::swap(view.strides[axis], view.strides[-1]);
  return view;
}

bool has_gaps(const TensorView& rows) { return rows.shape[-1] > 1 && rows.strides[-1] != 1; }

LoopNest nest_of_rows(const TensorView& out, const TensorView& x) {
  Dims batch = out.shape;
  batch.pop_back();
  const LoopNest outer = LoopNest::over(batch, {&out.strides, &x.strides});
  LoopNest nest;
  nest.push_back({out.shape[-1], {1, 1}});
  for (int level = 0; level < outer.depth(); ++level) nest.push_back(outer[level]);
  return nest;
}

// The kernels take rows with no gaps. Others pass through scratch memory, by tiles where they can.
void run_rows(ops::Staging& staging, RowProblem problem, const TensorView& x,
              const TensorView& out) {
  const bool moves_x = has_gaps(x) || (ops::may_overlap(x, out) && !ops::same_elements(x, out));
  const bool moves_out = has_gaps(out);
  const TensorView* rows = nullptr;  // One buffer serves both, since the kernels work in place.
  if (moves_x || moves_out) {
    Dims order = out.strides;
    order[-1] = 0;
    const Dims strides = ops::packed_like(out, order);
    rows = moves_out ? &staging.stand_in(out, out.dtype, strides)
                     : &staging.allocate(out.dtype, out.shape, strides);
  }
  const TensorView& source = moves_x ? *rows : x;
  const TensorView& result = moves_out ? *rows : out;

  if (moves_x) ops::copy(staging.call(), x, source);
  problem.x = source.data;
  problem.out = result.data;
  problem.nest = nest_of_rows(result, source);
  staging.call().launch(problem);
  staging.finish();
}

// gamma or beta with no gaps, where writing `out` cannot change it.
const void* staged_weights(ops::Staging& staging, const TensorView& given, const TensorView& out) {
  if (!has_gaps(given) && !ops::may_overlap(given, out)) return given.data;
  return staging.copy_in(given, ops::row_major(given.shape)).data;
}

void check_eps(std::string_view op, double eps) {
  if (!std::isfinite(eps) || eps < 0) {
    throw ValueError(concat(op, ": eps is ", eps, "; expected a finite number >= 0"));
  }
}

}  // namespace

void layernorm(const TensorView& x, const TensorView& gamma, const TensorView& beta,
               const TensorView& out, double eps, StreamRef stream) {
  constexpr std::string_view kOp = "layernorm";
  ops::check_floating(kOp, {"x", x});
  ops::check_row_vector(kOp, {"x", x}, {"gamma", gamma});
  ops::check_row_vector(kOp, {"x", x}, {"beta", beta});
  ops::check_result(kOp, {"x", x}, {"out", out}, x.shape);
  check_eps(kOp, eps);
  const ops::Call call(kOp, "rowwise", x.device, stream);
  if (out.numel() == 0) return;
  ops::Staging staging(call);
  run_rows(staging,
           {.op = RowOp::LayerNorm,
            .dtype = x.dtype,
            .gamma = staged_weights(staging, gamma, out),
            .beta = staged_weights(staging, beta, out),
            .eps = eps},
           x, out);
}

void rmsnorm(const TensorView& x, const TensorView& weight, const TensorView& out,
             const RmsNormOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "rmsnorm";
  ops::check_floating(kOp, {"x", x});
  ops::check_row_vector(kOp, {"x", x}, {"weight", weight});
  ops::check_result(kOp, {"x", x}, {"out", out}, x.shape);
  check_eps(kOp, options.eps);
  if (!std::isfinite(options.weight_offset)) {
    throw ValueError(
        concat(kOp, ": weight_offset is ", options.weight_offset, "; expected a finite number"));
  }
  const std::optional<TensorView>& residual = options.residual;
  if (residual) ops::check_companion(kOp, {"x", x}, {"residual", *residual});
  if (residual && residual->shape != x.shape) {
    throw ValueError(concat(kOp, ": residual has shape ", residual->shape, "; expected ", x.shape));
  }
  const ops::Call call(kOp, "rowwise", x.device, stream);
  if (out.numel() == 0) return;

  // The kernels find the residual as they find out. Any other waits where the result will be.
  ops::Staging staging(call);
  const bool moves_residual =
      residual && (residual->strides != out.strides || has_gaps(out) ||
                   (ops::may_overlap(*residual, out) && !ops::same_elements(*residual, out)));
  const Dims packed = ops::row_major(out.shape);
  const TensorView& result = moves_residual ? staging.stand_in(out, out.dtype, packed) : out;
  if (moves_residual) ops::copy(call, *residual, result);
  run_rows(staging,
           {.op = RowOp::RmsNorm,
            .dtype = x.dtype,
            .gamma = staged_weights(staging, weight, result),
            .eps = options.eps,
            .gamma_offset = options.weight_offset,
            .residual = moves_residual ? result.data
                        : residual     ? residual->data
                                       : nullptr},
           x, result);
}

void softmax(const TensorView& x, const TensorView& out, std::int64_t axis, StreamRef stream) {
  constexpr std::string_view kOp = "softmax";
  ops::check_floating(kOp, {"x", x});
  const int along = ops::checked_axis(kOp, axis, x.shape, std::max(x.rank(), 1));
  ops::check_result(kOp, {"x", x}, {"out", out}, x.shape);
  const ops::Call call(kOp, "rowwise", x.device, stream);
  if (out.numel() == 0) return;
  ops::Staging staging(call);
  run_rows(staging, {RowOp::Softmax, x.dtype}, as_rows(x, along), as_rows(out, along));
}

}  // namespace tilewright
