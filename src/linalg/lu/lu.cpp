// LU factorisation, and what is built on it.
#include "tilewright/lu.hpp"

#include "core/text.hpp"
#include "linalg/info.hpp"
#include "linalg/lu/kernels.hpp"
#include "linalg/matrices.hpp"
#include "linalg/sides.hpp"
#include "op/copy.hpp"

namespace tilewright {
namespace {

using namespace ops::linalg;

constexpr std::string_view kFactor = "lu_factor", kFactorEx = "lu_factor_ex", kLuSolve = "lu_solve",
                           kSolve = "solve", kSolveEx = "solve_ex", kInv = "inv", kInvEx = "inv_ex",
                           kDet = "det", kSlogdet = "slogdet";

std::string describe_failure(int pivot) {
  return concat("is singular: pivot ", pivot, " of its LU factorisation is exactly zero");
}

// Checks.

void check_int32(std::string_view op, const TensorView& pivots) {
  if (pivots.dtype == DType::Int32) return;
  throw TypeError(concat(op, ": pivots has dtype ", pivots.dtype, "; expected int32"));
}

Dims pivots_shape(const TensorView& a) { return appended(batch_of(a), {shorter_side(a)}); }

void check_factors(std::string_view op, const TensorView& a, const TensorView& lu,
                   const TensorView& pivots) {
  check_matrices(op, {"a", a});
  ops::check_result(op, {"a", a}, {"lu", lu}, a.shape);
  check_int32(op, pivots);
  ops::check_output(op, {"a", a}, {"pivots", pivots}, pivots_shape(a));
  ops::check_apart(op, {"pivots", pivots}, {"lu", lu});
}

// On the CPU, where reading them costs no wait.
void check_pivot_values(const TensorView& pivots) {
  const TensorView columns = as_columns(pivots);
  const std::int64_t n = pivots.shape[-1];
  for_each_stack({&columns}, [&](const auto& of) {
    const auto values = Matrices<int>::of(&of[0]);
    for (std::int64_t i = 0; i < of[0].shape[0] * n; ++i) {
      const int pivot = values.from(i / n)(i % n);
      if (pivot >= 1 && pivot <= n) continue;
      throw ValueError(concat(kLuSolve, ": pivots holds ", pivot, "; expected rows from 1 to ", n));
    }
  });
}

Sides sides_of(bool holds_vectors, bool left) {
  if (holds_vectors) return Sides::Vectors;
  return left ? Sides::Columns : Sides::Rows;
}

Sides sides_of(const TensorView& a, const TensorView& b, const SolveOptions& options) {
  return sides_of(b.rank() == 1 || b.shape == pivots_shape(a), options.left);
}

Dims checked_solve_shape(std::string_view op, const TensorView& a, const TensorView& b,
                         const SolveOptions& options) {
  check_square(op, {"a", a});
  return solution_shape(op, {"a", a}, b, sides_of(a, b, options));
}

// Steps. Their results may overlap the inputs, and are complete after staging.finish().

template <class Problem>
void run(const ops::Call& call, std::string_view lapack_routine, const Problem& problem) {
  call.dispatch(
      [&] {
        call.record(lapack_routine, Tier::Cpu, KernelType::CPU_BLAS);
        cpu::run(problem);
      },
      [&] { ops::gpu_lu::run(call, problem); });
}

// A result with one number for each matrix.
TensorView staged_numbers(ops::Staging& staging, const TensorView& numbers,
                          std::initializer_list<const TensorView*> inputs) {
  return staged_result(staging, info_as_matrices(numbers), inputs);
}

// Its results are ready for a kernel.
void factor_into(const ops::Call& call, const TensorView& a, const TensorView& lu,
                 const TensorView& pivots, const TensorView& info) {
  if (a.numel() == 0) {
    call.record_no_kernel();
    return ops::fill(call, info, 0);
  }
  check_sides_fit(call, a);
  for_each_stack({&a, &lu, &pivots, &info}, [&](const auto& of) {
    run(call, "lapack_getrf", LuProblem{of[0], of[1], of[2], of[3]});
  });
}

void factor(ops::Staging& staging, const TensorView& a, const TensorView& lu,
            const TensorView& pivots, const TensorView& info) {
  factor_into(staging.call(), a, staged_result(staging, lu, {&a}),
              staged_result(staging, as_columns(pivots), {&a}),
              staged_numbers(staging, info, {&a}));
}

// `b` and `x` hold columns, and `x` is ready for a kernel.
void solve_factored(const ops::Call& call, const TensorView& lu, const TensorView& pivots,
                    const TensorView& b, const TensorView& x, bool transposed) {
  if (x.numel() == 0) return call.record_no_kernel();
  check_sides_fit(call, x);
  const Dims batch = batch_of(x);
  const TensorView factors = over_batch(lu, batch), swaps = over_batch(as_columns(pivots), batch),
                   sides = over_batch(b, batch);
  for_each_stack({&x, &factors, &swaps, &sides}, [&](const auto& of) {
    run(call, "lapack_getrs", LuSolveProblem{of[1], of[2], of[3], of[0], transposed});
  });
}

// `info` overlaps nothing.
void solve_systems(ops::Staging& staging, const TensorView& a, const TensorView& b,
                   const TensorView& out, const TensorView& info, const SolveOptions& options) {
  const ops::Call& call = staging.call();
  const Sides sides = sides_of(a, b, options);
  const TensorView x = staged_result(staging, in_columns(out, sides), {&a, &b});
  const bool is_one_to_one = x.numel() > 0 && x.numel() == info.numel() * x.shape[-2] * x.shape[-1];
  if (!is_one_to_one || !options.left) {
    // A GPU would factor large column-major matrices in a second copy.
    const bool by_rows =
        call.device().is_cuda() && a.shape[-1] * a.shape[-1] > (64 << 10) / size_of(a.dtype);
    const TensorView& lu =
        by_rows ? staging.allocate(a.dtype, a.shape) : allocate_matrices(staging, a.dtype, a.shape);
    const TensorView& pivots = staging.allocate(DType::Int32, pivots_shape(a));
    factor_into(call, a, lu, as_columns(pivots), info_as_matrices(info));
    return solve_factored(call, lu, pivots, in_columns(b, sides), x, !options.left);
  }
  check_sides_fit(call, x);
  const Dims batch = batch_of(x);
  const TensorView matrices = over_batch(a, batch),
                   infos = over_batch(info_as_matrices(info), batch),
                   columns = over_batch(in_columns(b, sides), batch);
  for_each_stack({&matrices, &columns, &x, &infos}, [&](const auto& of) {
    run(call, "lapack_gesv", SolveProblem{of[0], of[1], of[2], of[3]});
  });
}

void invert(ops::Staging& staging, const TensorView& a, const TensorView& out,
            const TensorView& info) {
  const ops::Call& call = staging.call();
  if (a.numel() == 0) {
    call.record_no_kernel();
    return ops::fill(call, info, 0);
  }
  check_sides_fit(call, a);
  const TensorView x = staged_result(staging, out, {&a});
  const TensorView codes = staged_numbers(staging, info, {&a});
  for_each_stack({&a, &x, &codes}, [&](const auto& of) {
    run(call, "lapack_gesv", SolveProblem{of[0], std::nullopt, of[1], of[2]});
  });
}

// `sign` may be null.
void find_determinants(const ops::Call& call, const TensorView& a, const TensorView& value,
                       const TensorView* sign) {
  if (a.numel() == 0) {
    call.record_no_kernel();
    ops::fill(call, sign != nullptr ? *sign : value, 1);
    if (sign != nullptr) ops::fill(call, value, 0);
    return;
  }
  check_sides_fit(call, a);
  ops::Staging staging(call);
  const TensorView values = staged_numbers(staging, value, {&a});
  const TensorView signs = sign != nullptr ? staged_numbers(staging, *sign, {&a}) : values;
  for_each_stack({&a, &values, &signs}, [&](const auto& of) {
    run(call, "lapack_getrf",
        DeterminantProblem{of[0], of[1], sign != nullptr ? std::optional(of[2]) : std::nullopt});
  });
  staging.finish();
}

}  // namespace

Dims lu_pivots_shape(const TensorView& a) {
  check_matrices(kFactor, {"a", a});
  return pivots_shape(a);
}

void lu_factor(const TensorView& a, const TensorView& lu, const TensorView& pivots,
               StreamRef stream) {
  check_factors(kFactor, a, lu, pivots);

  const ops::Call call(kFactor, a.device, stream);
  ops::Staging staging(call);
  const TensorView& info = staging.allocate(DType::Int32, batch_of(a));
  factor(staging, a, lu, pivots, info);
  staging.finish();
  raise_or_fill_with_nan(call, "a", info, {lu}, describe_failure);
}

void lu_factor_ex(const TensorView& a, const TensorView& lu, const TensorView& pivots,
                  const TensorView& info, StreamRef stream) {
  check_factors(kFactorEx, a, lu, pivots);
  check_info(kFactorEx, {"a", a}, info);
  ops::check_apart(kFactorEx, {"info", info}, {"lu", lu});
  ops::check_apart(kFactorEx, {"info", info}, {"pivots", pivots});

  const ops::Call call(kFactorEx, a.device, stream);
  ops::Staging staging(call);
  factor(staging, a, lu, pivots, info);
  staging.finish();
}

Dims lu_solve_shape(const TensorView& lu, const TensorView& pivots, const TensorView& b,
                    const LuSolveOptions& options) {
  check_square(kLuSolve, {"LU", lu});
  check_int32(kLuSolve, pivots);
  ops::check_view(kLuSolve, {"pivots", pivots});
  ops::check_same_device(kLuSolve, {"LU", lu}, {"pivots", pivots});
  if (pivots.shape != pivots_shape(lu)) {
    throw ValueError(concat(kLuSolve, ": pivots has shape ", pivots.shape, " but LU has shape ",
                            lu.shape, "; expected ", pivots_shape(lu)));
  }
  return solution_shape(kLuSolve, {"LU", lu}, b, sides_of(b.rank() == 1, options.left));
}

void lu_solve(const TensorView& lu, const TensorView& pivots, const TensorView& b,
              const TensorView& out, const LuSolveOptions& options, StreamRef stream) {
  ops::check_result(kLuSolve, {"LU", lu}, {"out", out}, lu_solve_shape(lu, pivots, b, options));
  if (!lu.device.is_cuda() && pivots.numel() > 0) check_pivot_values(pivots);

  // x @ a = b is a.T @ x.T = b.T.
  const ops::Call call(kLuSolve, lu.device, stream);
  ops::Staging staging(call);
  const Sides sides = sides_of(b.rank() == 1, options.left);
  solve_factored(call, lu, pivots, in_columns(b, sides),
                 staged_result(staging, in_columns(out, sides), {&lu, &pivots, &b}),
                 options.adjoint == options.left);
  staging.finish();
}

Dims solve_shape(const TensorView& a, const TensorView& b, const SolveOptions& options) {
  return checked_solve_shape(kSolve, a, b, options);
}

void solve(const TensorView& a, const TensorView& b, const TensorView& out,
           const SolveOptions& options, StreamRef stream) {
  ops::check_result(kSolve, {"a", a}, {"out", out}, solve_shape(a, b, options));

  const ops::Call call(kSolve, a.device, stream);
  ops::Staging staging(call);
  const TensorView& info = staging.allocate(DType::Int32, batch_of(a));
  solve_systems(staging, a, b, out, info, options);
  staging.finish();
  raise_or_fill_with_nan(call, "a", info, {in_columns(out, sides_of(a, b, options))},
                         describe_failure);
}

Dims solve_ex_shape(const TensorView& a, const TensorView& b, const SolveOptions& options) {
  return checked_solve_shape(kSolveEx, a, b, options);
}

void solve_ex(const TensorView& a, const TensorView& b, const TensorView& out,
              const TensorView& info, const SolveOptions& options, StreamRef stream) {
  ops::check_result(kSolveEx, {"a", a}, {"out", out}, solve_ex_shape(a, b, options));
  check_info(kSolveEx, {"a", a}, info);
  ops::check_apart(kSolveEx, {"info", info}, {"out", out});

  const ops::Call call(kSolveEx, a.device, stream);
  ops::Staging staging(call);
  const bool overlaps = ops::may_overlap(info, a) || ops::may_overlap(info, b);
  solve_systems(staging, a, b, out,
                overlaps ? staging.stand_in(info, info.dtype, ops::row_major(info.shape)) : info,
                options);
  staging.finish();
}

void inv(const TensorView& a, const TensorView& out, StreamRef stream) {
  check_square(kInv, {"a", a});
  ops::check_result(kInv, {"a", a}, {"out", out}, a.shape);

  const ops::Call call(kInv, a.device, stream);
  ops::Staging staging(call);
  const TensorView& info = staging.allocate(DType::Int32, batch_of(a));
  invert(staging, a, out, info);
  staging.finish();
  raise_or_fill_with_nan(call, "a", info, {out}, describe_failure);
}

void inv_ex(const TensorView& a, const TensorView& out, const TensorView& info, StreamRef stream) {
  check_square(kInvEx, {"a", a});
  ops::check_result(kInvEx, {"a", a}, {"out", out}, a.shape);
  check_info(kInvEx, {"a", a}, info);
  ops::check_apart(kInvEx, {"info", info}, {"out", out});

  const ops::Call call(kInvEx, a.device, stream);
  ops::Staging staging(call);
  invert(staging, a, out, info);
  staging.finish();
}

void det(const TensorView& a, const TensorView& out, StreamRef stream) {
  check_square(kDet, {"a", a});
  ops::check_result(kDet, {"a", a}, {"out", out}, batch_of(a));
  find_determinants({kDet, a.device, stream}, a, out, nullptr);
}

void slogdet(const TensorView& a, const TensorView& sign, const TensorView& logabsdet,
             StreamRef stream) {
  check_square(kSlogdet, {"a", a});
  ops::check_result(kSlogdet, {"a", a}, {"sign", sign}, batch_of(a));
  ops::check_result(kSlogdet, {"a", a}, {"logabsdet", logabsdet}, batch_of(a));
  ops::check_apart(kSlogdet, {"sign", sign}, {"logabsdet", logabsdet});
  find_determinants({kSlogdet, a.device, stream}, a, logabsdet, &sign);
}

}  // namespace tilewright
