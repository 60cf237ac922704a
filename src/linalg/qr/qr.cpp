// The factorization, and the ops that take its compact form.
#include "core/choices.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "gemm/product.hpp"
#include "linalg/operands.hpp"
#include "linalg/steps.hpp"
#include "op/copy.hpp"

namespace tilewright {
namespace {

using namespace ops::linalg;

constexpr std::string_view kModeNames[] = {"reduced", "complete", "r"};

// Unlike a product's, the default does not follow the environment.
Precision qr_precision(std::string_view op, const QrOptions& options, DType dtype) {
  if (options.precision == Precision::Default) return Precision::Fp32;
  const bool tf32 = ops::resolve_precision(op, options.precision, dtype) == Precision::Tf32;
  return tf32 ? Precision::Tf32 : Precision::Fp32;
}

void check_reflectors(std::string_view op, const TensorView& h, const TensorView& tau) {
  check_matrices(op, {"h", h});
  ops::check_same_device(op, {"h", h}, {"tau", tau});
  ops::check_same_dtype(op, {"h", h}, {"tau", tau});
  ops::check_view(op, {"tau", tau});
  if (tau.rank() != h.rank() - 1 || batch_of(as_columns(tau)) != batch_of(h) ||
      tau.shape[-1] > shorter_side(h)) {
    throw ValueError(concat(op, ": tau has shape ", tau.shape, " but h has shape ", h.shape,
                            "; expected ", appended(batch_of(h), {shorter_side(h)}),
                            ", or fewer reflectors along the last axis"));
  }
}

}  // namespace

Dims geqrf_tau_shape(const TensorView& a) {
  check_matrices("geqrf", {"a", a});
  return appended(batch_of(a), {shorter_side(a)});
}

void geqrf(const TensorView& a, const TensorView& h, const TensorView& tau,
           const QrOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "geqrf";
  ops::check_result(kOp, {"a", a}, {"tau", tau}, geqrf_tau_shape(a));
  ops::check_result(kOp, {"a", a}, {"h", h}, a.shape);
  ops::check_distinct(kOp, {"tau", tau}, {"h", h});
  const Precision precision = qr_precision(kOp, options, a.dtype);

  const ops::Call call(kOp, a.device, stream);
  ops::Staging staging(call);
  const TensorView factors = staged_result(staging, h, {ops::same_elements(a, h) ? nullptr : &a});
  const TensorView scales = staged_result(staging, as_columns(tau), {&a, &h});
  factor(call, a, factors, scales, precision);
  staging.finish();
}

QrMode parse_qr_mode(std::string_view name) {
  if (const auto mode = find_name<QrMode>(kModeNames, name)) return *mode;
  throw ValueError(concat("qr: mode is '", name, "'; expected 'reduced', 'complete' or 'r'"));
}

QrShapes qr_shapes(const TensorView& a, QrMode mode) {
  check_matrices("qr", {"a", a});
  check_choice("qr", "mode", mode, QrMode::R);
  const std::int64_t inner = mode == QrMode::Complete ? a.shape[-2] : shorter_side(a);
  return {mode == QrMode::R ? Dims{0} : appended(batch_of(a), {a.shape[-2], inner}),
          appended(batch_of(a), {inner, a.shape[-1]})};
}

void qr(const TensorView& a, const TensorView& q, const TensorView& r, QrMode mode,
        const QrOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "qr";
  const QrShapes shapes = qr_shapes(a, mode);
  if (mode != QrMode::R) ops::check_result(kOp, {"a", a}, {"q", q}, shapes.q);
  ops::check_result(kOp, {"a", a}, {"r", r}, shapes.r);
  if (mode != QrMode::R) ops::check_distinct(kOp, {"r", r}, {"q", q});
  const Precision precision = qr_precision(kOp, options, a.dtype);

  const ops::Call call(kOp, a.device, stream);
  ops::Staging staging(call);
  const TensorView triangle = staged_result(staging, r, {&a});
  if (mode == QrMode::R) {
    decompose(call, a, nullptr, triangle, precision);
  } else {
    const TensorView basis = staged_result(staging, q, {&a, &r});
    decompose(call, a, &basis, triangle, precision);
  }
  staging.finish();
}

Dims householder_product_shape(const TensorView& h, const TensorView& tau) {
  check_reflectors("householder_product", h, tau);
  return appended(batch_of(h), {h.shape[-2], shorter_side(h)});
}

void householder_product(const TensorView& h, const TensorView& tau, const TensorView& out,
                         StreamRef stream) {
  constexpr std::string_view kOp = "householder_product";
  ops::check_result(kOp, {"h", h}, {"out", out}, householder_product_shape(h, tau));

  const ops::Call call(kOp, h.device, stream);
  ops::Staging staging(call);
  const TensorView q = staged_result(staging, out, {&h, &tau});
  form_q(call, h, as_columns(tau), q);
  staging.finish();
}

Dims ormqr_shape(const TensorView& h, const TensorView& tau, const TensorView& c,
                 const OrmqrOptions& options) {
  constexpr std::string_view kOp = "ormqr";
  check_reflectors(kOp, h, tau);
  ops::check_same_device(kOp, {"h", h}, {"c", c});
  ops::check_same_dtype(kOp, {"h", h}, {"c", c});
  check_matrices(kOp, {"c", c});
  if (c.shape[options.left ? -2 : -1] != h.shape[-2]) {
    throw ValueError(concat(
        kOp, ": c has shape ", c.shape, " but h has shape ", h.shape, "; expected ", h.shape[-2],
        options.left ? " rows, for Q on its left" : " columns, for Q on its right"));
  }
  return appended(common_batch(kOp, {"h", h}, {"c", c}), {c.shape[-2], c.shape[-1]});
}

void ormqr(const TensorView& h, const TensorView& tau, const TensorView& c, const TensorView& out,
           const OrmqrOptions& options, StreamRef stream) {
  constexpr std::string_view kOp = "ormqr";
  ops::check_result(kOp, {"h", h}, {"out", out}, ormqr_shape(h, tau, c, options));

  // c @ Q is the transpose of Q.T @ c.T.
  const ops::Call call(kOp, h.device, stream);
  ops::Staging staging(call);
  const TensorView product =
      staged_result(staging, options.left ? out : out.transposed(), {&h, &tau});
  const Dims batch = batch_of(out);
  ops::copy(call, over_batch(options.left ? c : c.transposed(), batch), product);
  apply_q(call, over_batch(h, batch), over_batch(as_columns(tau), batch), product,
          options.transpose == options.left);
  staging.finish();
}

}  // namespace tilewright
