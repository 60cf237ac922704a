// LU. Results are laid out as the kernels write them, so none is copied.
#include "tilewright/lu.hpp"

#include "entry.hpp"

namespace tilewright::entries {
namespace {

// These three take any `a`, and leave it to the op to refuse one that holds no matrices.

const TensorView& matrices_like(OpCall& call, const TensorView& a) {
  return call.result(a.shape, a.dtype, a.rank() < 2 ? Layout::RowMajor : Layout::ColumnMajor);
}

Dims batch_of(const TensorView& a) {
  return {a.shape.begin(), a.shape.begin() + std::max(a.rank() - 2, 0)};
}

Dims pivots_shape(const TensorView& a) {
  Dims shape = batch_of(a);
  if (a.rank() >= 2) shape.push_back(std::min(a.shape[-2], a.shape[-1]));
  return shape;
}

Layout solution_layout(bool holds_vectors, bool left) {
  return left && !holds_vectors ? Layout::ColumnMajor : Layout::RowMajor;
}

Layout solution_layout(const TensorView& a, const TensorView& b, const SolveOptions& options) {
  return solution_layout(b.rank() == 1 || b.shape == pivots_shape(a), options.left);
}

void lu_factor_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& lu = matrices_like(call, a);
  const TensorView& pivots = call.result(lu_pivots_shape(a), DType::Int32);
  call.run([&](StreamRef stream) { lu_factor(a, lu, pivots, stream); });
}

void lu_factor_ex_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& lu = matrices_like(call, a);
  const TensorView& pivots = call.result(pivots_shape(a), DType::Int32);
  const TensorView& info = call.result(batch_of(a), DType::Int32);
  call.run([&](StreamRef stream) { lu_factor_ex(a, lu, pivots, info, stream); });
}

void lu_solve_entry(OpCall& call) {
  const TensorView& lu = call.input("LU");
  const TensorView& pivots = call.input("pivots");
  const TensorView& b = call.input("b");
  const LuSolveOptions options{call.flag("left"), call.flag("adjoint")};
  const TensorView& x = call.result(lu_solve_shape(lu, pivots, b, options), lu.dtype,
                                    solution_layout(b.rank() == 1, options.left));
  call.run([&](StreamRef stream) { lu_solve(lu, pivots, b, x, options, stream); });
}

void solve_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& b = call.input("b");
  const SolveOptions options{call.flag("left")};
  const TensorView& x =
      call.result(solve_shape(a, b, options), a.dtype, solution_layout(a, b, options));
  call.run([&](StreamRef stream) { solve(a, b, x, options, stream); });
}

void solve_ex_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& b = call.input("b");
  const SolveOptions options{call.flag("left")};
  const TensorView& x =
      call.result(solve_ex_shape(a, b, options), a.dtype, solution_layout(a, b, options));
  const TensorView& info = call.result(batch_of(a), DType::Int32);
  call.run([&](StreamRef stream) { solve_ex(a, b, x, info, options, stream); });
}

void inv_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& out = matrices_like(call, a);
  call.run([&](StreamRef stream) { inv(a, out, stream); });
}

void inv_ex_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& out = matrices_like(call, a);
  const TensorView& info = call.result(batch_of(a), DType::Int32);
  call.run([&](StreamRef stream) { inv_ex(a, out, info, stream); });
}

void det_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& out = call.result(batch_of(a), a.dtype);
  call.run([&](StreamRef stream) { det(a, out, stream); });
}

void slogdet_entry(OpCall& call) {
  const TensorView& a = call.input("a");
  const TensorView& sign = call.result(batch_of(a), a.dtype);
  const TensorView& logabsdet = call.result(batch_of(a), a.dtype);
  call.run([&](StreamRef stream) { slogdet(a, sign, logabsdet, stream); });
}

constexpr Entry kEntries[] = {
    {"lu_factor", lu_factor_entry}, {"lu_factor_ex", lu_factor_ex_entry},
    {"lu_solve", lu_solve_entry},   {"solve", solve_entry},
    {"solve_ex", solve_ex_entry},   {"inv", inv_entry},
    {"inv_ex", inv_ex_entry},       {"det", det_entry},
    {"slogdet", slogdet_entry},
};

}  // namespace

std::span<const Entry> lu() { return kEntries; }

}  // namespace tilewright::entries
