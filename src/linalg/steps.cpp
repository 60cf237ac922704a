#include "linalg/steps.hpp"

#include "linalg/cpu/linalg.hpp"
#include "linalg/cpu/spectral.hpp"
#include "linalg/eigh/cuda/gpu.hpp"
#include "linalg/operands.hpp"
#include "linalg/qr/cuda/gpu.hpp"
#include "linalg/svd/cuda/gpu.hpp"
#include "linalg/triangular/cuda/gpu.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::linalg {
namespace {

TensorView as_vectors(TensorView columns) {
  columns.shape.pop_back();
  columns.strides.pop_back();
  return columns;
}

void fill_with_identity(const Call& call, const TensorView& square) {
  if (square.numel() == 0) return;
  fill(call, square, 0);
  TensorView diagonal = as_vectors(square);
  diagonal.strides[-1] += square.strides[-1];
  fill(call, diagonal, 1);
}

// How a step's kernels count rows and columns.
enum class GpuSides : std::uint8_t { In32Bits, In64Bits };

// A GPU's step records its own kernel, which depends on the plan.
template <std::size_t kViews, class OnCpu, class OnGpu>
void run_step(const Call& call, const TensorView* const (&views)[kViews], bool has_work,
              std::string_view lapack_routine, const OnCpu& on_cpu, const OnGpu& on_gpu,
              GpuSides sides = GpuSides::In32Bits) {
  if (!has_work) return call.record_no_kernel();
  const bool is_limited = sides == GpuSides::In32Bits || !call.device().is_cuda();
  for (const TensorView* view : views) {
    if (view != nullptr && is_limited) check_sides_fit(call, *view);
  }
  if (!call.device().is_cuda()) call.record(lapack_routine, Tier::Cpu, KernelType::CPU_BLAS);
  for_each_stack(views, [&](const auto& stacks) {
    call.dispatch([&] { on_cpu(stacks); }, [&] { on_gpu(stacks); });
  });
}

}  // namespace

void factor(const Call& call, const TensorView& a, const TensorView& h, const TensorView& tau,
            Precision precision) {
  run_step(
      call, {&a, &h, &tau}, a.numel() > 0, "lapack_geqrf",
      [&](const auto& of) { cpu::factor(of[0], of[1], of[2]); },
      [&](const auto& of) { gpu_qr::factor(call, of[0], of[1], as_vectors(of[2]), precision); });
}

void decompose(const Call& call, const TensorView& a, const TensorView* q, const TensorView& r,
               Precision precision) {
  run_step(
      call, {&a, q, &r}, (q != nullptr ? *q : r).numel() > 0, "lapack_geqrf",
      [&](const auto& of) { cpu::decompose(of[0], q ? &of[1] : nullptr, of[2]); },
      [&](const auto& of) {
        gpu_qr::decompose(call, of[0], q ? &of[1] : nullptr, of[2], precision);
      });
}

void form_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& q) {
  run_step(
      call, {&h, &tau, &q}, q.numel() > 0, "lapack_orgqr",
      [&](const auto& of) { cpu::form_q(of[0], of[1], of[2]); },
      [&](const auto& of) { gpu_qr::form_q(call, of[0], as_vectors(of[1]), of[2]); });
}

void apply_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& c,
             bool transpose) {
  run_step(
      call, {&h, &tau, &c}, c.numel() > 0 && tau.numel() > 0, "lapack_ormqr",
      [&](const auto& of) { cpu::apply_q(of[0], of[1], of[2], transpose); },
      [&](const auto& of) { gpu_qr::apply_q(call, of[0], as_vectors(of[1]), of[2], transpose); });
}

void substitute(const Call& call, const TensorView& r, const TensorView& b, const TensorView& x,
                bool upper, bool unitriangular) {
  run_step(
      call, {&r, &b, &x}, x.numel() > 0, "blas_trsm",
      [&](const auto& of) { cpu::substitute({of[0], of[1], of[2], upper, unitriangular}); },
      [&](const auto& of) {
        gpu_triangular::substitute(call, {of[0], of[1], of[2], upper, unitriangular});
      },
      GpuSides::In64Bits);
}

void diagonalize(const Call& call, const TensorView& a, const TensorView& values,
                 const TensorView* vectors) {
  run_step(
      call, {&a, &values, vectors}, a.numel() > 0, "lapack_syevd",
      [&](const auto& of) {
        cpu::diagonalize(call.op(), of[0], of[1], vectors ? &of[2] : nullptr);
      },
      [&](const auto& of) {
        gpu_eigh::diagonalize(call, of[0], of[1], vectors ? &of[2] : nullptr);
      });
}

void decompose_singular(const Call& call, const TensorView& a, const TensorView* u,
                        const TensorView& s, const TensorView* v) {
  const bool wide = a.shape[-2] < a.shape[-1];
  const TensorView tall = wide ? a.transposed() : a;
  if (wide) std::swap(u, v);
  run_step(
      call, {&tall, u, &s, v}, a.numel() > 0, "lapack_gesdd",
      [&](const auto& of) {
        cpu::decompose_singular(call.op(), of[0], u ? &of[1] : nullptr, of[2],
                                v ? &of[3] : nullptr);
      },
      [&](const auto& of) {
        gpu_svd::decompose(call, of[0], [&] { return of[1]; }, of[2], v ? &of[3] : nullptr);
      });
  if (a.numel() == 0 && u != nullptr) fill_with_identity(call, *u);
}

TensorView decompose_singular(Staging& holder, const TensorView& a, const TensorView& s,
                              const TensorView& v) {
  const Call& call = holder.call();
  const TensorView* u = nullptr;
  const auto left_vectors = [&] {
    if (u == nullptr) u = &allocate_matrices(holder, a.dtype, a.shape);
    return *u;
  };
  call.dispatch(
      [&] {
        left_vectors();
        decompose_singular(call, a, u, s, &v);
      },
      [&] { gpu_svd::decompose(call, a, left_vectors, s, &v); });
  return *u;
}

}  // namespace tilewright::ops::linalg
