// The singular value decomposition.
#include "core/choices.hpp"
#include "linalg/operands.hpp"
#include "linalg/steps.hpp"

namespace tilewright {

using namespace ops::linalg;

SvdShapes svd_shapes(const TensorView& a, SvdMode mode) {
  check_matrices("svd", {"a", a});
  check_choice("svd", "mode", mode, SvdMode::Full);
  const Dims batch = batch_of(a);
  const std::int64_t m = a.shape[-2];
  const std::int64_t n = a.shape[-1];
  const std::int64_t k = shorter_side(a);
  const bool full = mode == SvdMode::Full;
  return {appended(batch, {m, full ? m : k}), appended(batch, {k}),
          appended(batch, {full ? n : k, n})};
}

void svd(const TensorView& a, const TensorView& u, const TensorView& s, const TensorView& vh,
         SvdMode mode, StreamRef stream) {
  constexpr std::string_view kOp = "svd";
  const SvdShapes shapes = svd_shapes(a, mode);
  ops::check_result(kOp, {"a", a}, {"u", u}, shapes.u);
  ops::check_result(kOp, {"a", a}, {"s", s}, shapes.s);
  ops::check_result(kOp, {"a", a}, {"vh", vh}, shapes.vh);
  ops::check_distinct(kOp, {"s", s}, {"u", u});
  ops::check_distinct(kOp, {"vh", vh}, {"u", u});
  ops::check_distinct(kOp, {"vh", vh}, {"s", s});

  const ops::Call call(kOp, a.device, stream);
  ops::Staging staging(call);
  const TensorView values = staged_result(staging, as_columns(s), {&a});
  const TensorView left = staged_result(staging, u, {&a, &s});
  const TensorView right = staged_result(staging, vh.transposed(), {&a, &s, &u});
  decompose_singular(call, a, &left, values, &right);
  staging.finish();
}

Dims svdvals_shape(const TensorView& a) {
  check_matrices("svdvals", {"a", a});
  return appended(batch_of(a), {shorter_side(a)});
}

void svdvals(const TensorView& a, const TensorView& s, StreamRef stream) {
  constexpr std::string_view kOp = "svdvals";
  ops::check_result(kOp, {"a", a}, {"s", s}, svdvals_shape(a));

  const ops::Call call(kOp, a.device, stream);
  ops::Staging staging(call);
  decompose_singular(call, a, nullptr, staged_result(staging, as_columns(s), {&a}), nullptr);
  staging.finish();
}

}  // namespace tilewright
