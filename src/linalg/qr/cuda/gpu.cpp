#include "linalg/qr/cuda/gpu.hpp"

#include <algorithm>

#include "linalg/operands.hpp"
#include "linalg/qr/cuda/blocks.hpp"
#include "linalg/qr/cuda/qr.hpp"
#include "linalg/qr/planner.hpp"
#include "op/staging.hpp"

namespace tilewright::ops::gpu_qr {
namespace {

// Plans, and calls `queue(T{}, plan, scratch)` unless there is nothing to write.
template <class Queue>
void run(const Call& call, const QrShape& shape, Queue queue) {
  const int cols = shape.job == QrJob::Multiply ? shape.q_cols : std::max(shape.cols, shape.q_cols);
  if (shape.batch == 0 || shape.rows == 0 || cols == 0) return call.record_no_kernel();
  const householder::Plan plan = plan_qr(shape, call.target());
  call.record(describe(plan, shape));
  const Buffer scratch = call.scratch(plan.scratch_bytes());
  with_real_type(shape.dtype, [&](auto zero) { queue(zero, plan, scratch.data()); });
}

struct Results {
  const TensorView* h = nullptr;
  const TensorView* tau = nullptr;
  const TensorView* q = nullptr;
  const TensorView* r = nullptr;
};

void factorise(const Call& call, const TensorView& a, const Results& out, Precision precision) {
  const QrShape shape{out.h != nullptr ? QrJob::Factor : QrJob::Decompose,
                      a.dtype,
                      a.shape[0],
                      static_cast<int>(a.shape[1]),
                      static_cast<int>(a.shape[2]),
                      out.q != nullptr ? static_cast<int>(out.q->shape[2]) : 0,
                      precision == Precision::Tf32};
  const int r_rows = out.r != nullptr ? static_cast<int>(out.r->shape[1]) : 0;
  run(call, shape, [&]<class T>(T, const householder::Plan& plan, void* scratch) {
    householder::factorise<T>(
        {shape.batch, shape.rows, shape.cols, shape.q_cols, r_rows, Matrices<T>::of(&a),
         Matrices<T>::of(out.h), Matrices<T>::of(out.tau), Matrices<T>::of(out.q),
         Matrices<T>::of(out.r)},
        plan, scratch, call.stream().handle);
  });
}

// A null `source` is the identity.
void multiply(const Call& call, const TensorView& h, const TensorView& tau,
              const TensorView* source, const TensorView& c, bool transpose) {
  const QrShape shape{QrJob::Multiply,
                      c.dtype,
                      c.shape[0],
                      static_cast<int>(c.shape[1]),
                      static_cast<int>(tau.shape[1]),
                      static_cast<int>(c.shape[2])};
  run(call, shape, [&]<class T>(T, const householder::Plan& plan, void* scratch) {
    householder::multiply<T>({shape.batch,
                              shape.rows,
                              shape.q_cols,
                              shape.cols,
                              Matrices<T>::of(&h),
                              {},
                              Matrices<T>::of(source),
                              Matrices<T>::of(&c),
                              transpose},
                             Matrices<T>::of(&tau), plan, scratch, call.stream().handle);
  });
}

// The factors lie in Q until it is formed from them, or in R if `a` is wide.
void decompose_with_blocks(const Call& call, const TensorView& a, const TensorView& q,
                           const TensorView& r) {
  Staging staging(call);
  const TensorView& tau = staging.allocate(a.dtype, {a.shape[0], std::min(a.shape[1], a.shape[2])});
  const bool lie_in_q = q.shape[2] >= a.shape[2];
  const TensorView h = lie_in_q ? linalg::narrowed(q, 2, 0, a.shape[2]) : r;
  const auto extract_r = [&] {
    if (r.numel() == 0) return;
    householder::Kernels<double>::extract(
        {r.shape[0], static_cast<int>(r.shape[1]), static_cast<int>(r.shape[2]),
         Matrices<double>::of(&h), Matrices<double>::of(&r), true},
        call.stream().handle);
  };
  factor(call, a, h, tau, Precision::Fp32);
  if (lie_in_q) extract_r();
  form_q_in_blocks(call, h, tau, q);
  if (!lie_in_q) extract_r();
}

}  // namespace

void factor(const Call& call, const TensorView& a, const TensorView& h, const TensorView& tau,
            Precision precision) {
  if (factors_in_blocks(call, a)) return factor_in_blocks(call, a, h, tau);
  factorise(call, a, {.h = &h, .tau = &tau}, precision);
}

void decompose(const Call& call, const TensorView& a, const TensorView* q, const TensorView& r,
               Precision precision) {
  if (q != nullptr && suits_blocks(call, *q, std::min(a.shape[1], a.shape[2]))) {
    return decompose_with_blocks(call, a, *q, r);
  }
  factorise(call, a, {.q = q, .r = &r}, precision);
}

void form_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& q) {
  if (suits_blocks(call, q, tau.shape[1])) return form_q_in_blocks(call, h, tau, q);
  multiply(call, h, tau, nullptr, q, false);
}

void apply_q(const Call& call, const TensorView& h, const TensorView& tau, const TensorView& c,
             bool transpose) {
  if (suits_blocks(call, c, tau.shape[1])) return apply_q_in_blocks(call, h, tau, c, transpose);
  multiply(call, h, tau, &c, c, transpose);
}

}  // namespace tilewright::ops::gpu_qr
