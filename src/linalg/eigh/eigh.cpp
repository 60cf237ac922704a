// The eigenvalues and eigenvectors of symmetric matrices.
#include "core/choices.hpp"
#include "core/text.hpp"
#include "linalg/operands.hpp"
#include "linalg/steps.hpp"

namespace tilewright {
namespace {

using namespace ops::linalg;

void solve(std::string_view op, const TensorView& a, const TensorView& values,
           const TensorView* vectors, Triangle triangle, StreamRef stream) {
  check_choice(op, "triangle", triangle, Triangle::Upper);
  ops::check_result(op, {"a", a}, {"values", values}, eigenvalues_shape(a, op));
  if (vectors != nullptr) {
    ops::check_result(op, {"a", a}, {"vectors", *vectors}, a.shape);
    ops::check_distinct(op, {"vectors", *vectors}, {"values", values});
  }

  const ops::Call call(op, a.device, stream);
  ops::Staging staging(call);
  const TensorView w = staged_result(staging, as_columns(values), {&a});
  const TensorView q = vectors ? staged_result(staging, *vectors, {&a, &values}) : TensorView{};
  diagonalize(call, triangle == Triangle::Upper ? a.transposed() : a, w, vectors ? &q : nullptr);
  staging.finish();
}

}  // namespace

Triangle parse_triangle(std::string_view name, std::string_view op) {
  if (name == "L" || name == "l") return Triangle::Lower;
  if (name == "U" || name == "u") return Triangle::Upper;
  throw ValueError(concat(op, ": UPLO is '", name, "'; expected 'L' or 'U'"));
}

Dims eigenvalues_shape(const TensorView& a, std::string_view op) {
  check_square(op, {"a", a});
  return appended(batch_of(a), {a.shape[-1]});
}

void eigh(const TensorView& a, const TensorView& values, const TensorView& vectors,
          Triangle triangle, StreamRef stream) {
  solve("eigh", a, values, &vectors, triangle, stream);
}

void eigvalsh(const TensorView& a, const TensorView& values, Triangle triangle, StreamRef stream) {
  solve("eigvalsh", a, values, nullptr, triangle, stream);
}

}  // namespace tilewright
