// Least squares by QR. A matrix whose R is too ill-conditioned for that is flagged, on its device,
// and solved again by a slower method that finds its rank.
#include <cmath>

#include "core/text.hpp"
#include "linalg/lstsq/kernels.hpp"
#include "linalg/sides.hpp"
#include "linalg/steps.hpp"
#include "op/copy.hpp"

namespace tilewright {
namespace {

using namespace ops::linalg;
using namespace least_squares;

constexpr std::string_view kLstsq = "lstsq";

Sides lstsq_sides(const TensorView& a, const TensorView& b) {
  const bool vectors = b.rank() == 1 || b.shape == appended(batch_of(a), {a.shape[-2]});
  return vectors ? Sides::Vectors : Sides::Columns;
}

// The largest condition number at which QR's solution stands. Its inverse covers the cutoff of the
// slower method and QR's own errors, which on the CPU grow with the length of a column. Small
// matrices are cheap to solve again, so they are flagged sooner.
double condition_limit(const TensorView& a, const LstsqOptions& options) {
  const auto [shorter, longer] =
      std::minmax<double>({static_cast<double>(a.shape[-2]), static_cast<double>(a.shape[-1])});
  const double drift = a.device.is_cuda() ? 0 : longer / 8;
  const double errors = (128 + drift + 8192 / shorter) * epsilon_of(a.dtype);
  return 1 / (errors +
              options.rcond.value_or(2 * epsilon_of(DType::Float64) * longer * std::sqrt(shorter)));
}

TensorView top_rows(const TensorView& view, std::int64_t count) {
  return narrowed(view, -2, 0, count);
}

// With a = Q R: x = R^-1 Q.T b.
void solve_tall(ops::Staging& staging, const TensorView& h, const TensorView& tau,
                const TensorView& b, const TensorView& x) {
  const ops::Call& call = staging.call();
  const std::int64_t n = h.shape[-1];
  const TensorView& rotated = staging.copy_in(b, ops::column_major(b.shape));
  apply_q(call, h, tau, rotated, true);
  substitute(call, top_rows(h, n), top_rows(rotated, n), x, true);
}

// With a.T = Q R: x = Q R^-T b, which has no part in a's null space.
void solve_wide(ops::Staging& staging, const TensorView& h, const TensorView& tau,
                const TensorView& b, const TensorView& x) {
  const ops::Call& call = staging.call();
  const std::int64_t m = h.shape[-1];
  ops::fill(call, narrowed(x, -2, m, x.shape[-2] - m), 0);
  substitute(call, top_rows(h, m).transposed(), b, top_rows(x, m), false);
  apply_q(call, h, tau, x, false);
}

void flag(ops::Staging& staging, const TensorView& r, const TensorView& flags, bool by_column,
          double limit) {
  const ops::Call& call = staging.call();
  if (call.device().is_cuda() && r.shape[-1] <= SmallFlags::kMostRows) {
    return for_each_stack({&r, &flags}, [&](const auto& of) {
      call.dispatch(
          [] {},
          [&] { gpu::run(SmallFlags{of[0], of[1], by_column, limit}, call.stream().handle); });
    });
  }
  const TensorView& solved = allocate_matrices(staging, r.dtype, r.shape);
  for_each_stack({&r, &solved},
                 [&](const auto& of) { call.launch(Scales{of[0], of[1], by_column}); });
  substitute(call, r.transposed(), solved, solved, false);
  for_each_stack({&solved, &flags},
                 [&](const auto& of) { call.launch(Flags{of[0], of[1], limit}); });
}

// Returns the flags, over the batch of x.
TensorView solve_by_qr(ops::Staging& kept, const TensorView& a, const TensorView& b,
                       const TensorView& x, const LstsqOptions& options) {
  const ops::Call& call = kept.call();
  const Dims batch = batch_of(x);
  const double limit = condition_limit(a, options);
  if (call.device().is_cuda() && !options.rcond && is_small_fit(a, b)) {
    const TensorView& flags = allocate_matrices(kept, a.dtype, appended(batch, {1, 1}));
    const TensorView repeated = over_batch(a, batch);
    call.record("lstsq_small", Tier::Simt, fma_type(a.dtype));
    for_each_stack({&repeated, &b, &x, &flags}, [&](const auto& of) {
      call.dispatch(
          [] {},
          [&] { gpu::run(SmallFit{{of[0], of[1], of[2], of[3]}, limit}, call.stream().handle); });
    });
    return flags;
  }

  // Before broadcasting, so that a matrix is factored once however many sides share it.
  const TensorView& flags = allocate_matrices(kept, a.dtype, appended(batch_of(a), {1, 1}));
  ops::Staging staging(call);
  const bool wide = a.shape[-2] < a.shape[-1];
  const TensorView tall = wide ? a.transposed() : a;
  const std::int64_t k = tall.shape[-1];
  // A lone side is factored as one more column, which then holds Q.T b.
  const bool appends = !wide && b.shape[-1] == 1 && batch == batch_of(a);
  const std::int64_t rows = tall.shape[-2], cols = k + appends;
  const TensorView& h = allocate_matrices(staging, a.dtype, appended(batch_of(a), {rows, cols}));
  const TensorView& tau =
      allocate_matrices(staging, a.dtype, appended(batch_of(a), {std::min(rows, cols), 1}));
  const TensorView r = top_rows(narrowed(h, -1, 0, k), k), last = narrowed(h, -1, cols - 1, 1);
  check_sides_fit(call, a);
  if (appends) {
    ops::copy(call, a, narrowed(h, -1, 0, k));
    ops::copy(call, b, last);
  }
  factor(call, appends ? h : tall, h, tau, Precision::Fp32);
  const KernelInfo kernel = last_kernel().value_or(KernelInfo{});

  if (appends) {
    substitute(call, r, top_rows(last, k), x, true);
  } else {
    (wide ? solve_wide : solve_tall)(staging, over_batch(h, batch), over_batch(tau, batch), b, x);
  }
  flag(staging, r, flags, !options.rcond, limit);
  restore_last_kernel(kernel);
  return over_batch(flags, batch);
}

}  // namespace

Dims lstsq_shape(const TensorView& a, const TensorView& b) {
  check_matrices(kLstsq, {"a", a});
  return solution_shape(kLstsq, {"a", a}, b, lstsq_sides(a, b));
}

void lstsq(const TensorView& a, const TensorView& b, const TensorView& out, StreamRef stream) {
  lstsq(a, b, out, {}, stream);
}

void lstsq(const TensorView& a, const TensorView& b, const TensorView& out,
           const LstsqOptions& options, StreamRef stream) {
  ops::check_result(kLstsq, {"a", a}, {"out", out}, lstsq_shape(a, b));
  if (options.rcond && (*options.rcond < 0 || !std::isfinite(*options.rcond))) {
    throw ValueError(concat(kLstsq, ": rcond is ", *options.rcond,
                            "; expected a finite number that is not negative, or none"));
  }

  const ops::Call call(kLstsq, a.device, stream);
  if (a.numel() == 0 || out.numel() == 0) {
    call.record_no_kernel();
    return ops::fill(call, out, 0);
  }
  ops::Staging staging(call);
  const Sides sides = lstsq_sides(a, b);
  const TensorView x = staged_result(staging, in_columns(out, sides), {&a, &b});
  const TensorView columns = over_batch(in_columns(b, sides), batch_of(x));
  const TensorView flags = solve_by_qr(staging, a, columns, x, options);

  const TensorView repeated = over_batch(a, batch_of(x));
  for_each_stack({&repeated, &columns, &x, &flags}, [&](const auto& of) {
    const Refit refit{{of[0], of[1], of[2], of[3]}, options.rcond.value_or(-1)};
    call.dispatch([&] { cpu::run(refit); }, [&] { gpu::run(refit, call); });
  });
  staging.finish();
}

}  // namespace tilewright
