// The SVD from the polar decomposition A = X H (Nakatsukasa and Higham, 2013), which is all QR and
// products. QDWH finds X, and the eigenpairs of H = X.T A are the singular values and V.
//
// U is then the Q of A V. Its columns descend in length, so what R has above its diagonal is only
// rounding errors, and U is orthonormal at any rank.
#include "linalg/svd/cuda/gpu.hpp"

#include <cmath>

#include "linalg/cuda/peaks.hpp"
#include "linalg/eigh/cuda/gpu.hpp"
#include "linalg/operands.hpp"
#include "linalg/products.hpp"
#include "linalg/steps.hpp"
#include "linalg/svd/cuda/kernels.hpp"
#include "linalg/svd/plan.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright::ops::gpu_svd {
namespace {

using namespace linalg;
using namespace singular;

// Each temporary lives in the innermost Staging that can hold it, which keeps the scratch memory to
// six times the input.
class Decomposer {
 public:
  Decomposer(const Call& call, const TensorView& a)
      : call_(call), kept_(call), a_(a), n_(a.shape[2]), factors_(allocate(kept_, 1, 1)) {
    // A broadcast operand that is too large to copy is refused before it is read.
    Staging(call).allocate(a.dtype, a.shape);
    gpu::find_peaks(call, a, gpu::Entries::All, factors_);
    gpu::run(ScaleFactors{factors_}, call.stream().handle);
  }

  void decompose(const LeftVectors& left_vectors, const TensorView& s, const TensorView* v) {
    {
      Staging staging(call_);
      gpu_eigh::diagonalize(call_, negated_modulus(staging), s, v);
    }
    if (v == nullptr) return gpu::run(SingularValues{s, factors_, {}}, call_.stream().handle);

    const TensorView& rotated = allocate(kept_, a_.shape[1], n_);
    {
      Staging staging(call_);
      multiply(call_, scaled(staging), *v, rotated);
    }
    const TensorView& r = allocate(kept_, n_, n_);
    const TensorView u = left_vectors();
    linalg::decompose(call_, rotated, &u, r, Precision::Fp32);
    gpu::run(SingularValues{s, factors_, r}, call_.stream().handle);
    const TensorView signs{
        r.data, r.dtype, r.device, {r.shape[0], 1, n_}, {r.strides[0], 0, n_ + 1}};
    const TensorView leading = narrowed(u, 2, 0, n_);
    mul(leading, signs, leading, call_.stream());
  }

 private:
  const TensorView& allocate(Staging& staging, std::int64_t rows, std::int64_t cols) const {
    return allocate_matrices(staging, a_.dtype, {a_.shape[0], rows, cols});
  }

  const TensorView& scaled(Staging& staging) const {
    const TensorView& copy = allocate(staging, a_.shape[1], n_);
    mul(a_, factors_, copy, call_.stream());
    return copy;
  }

  // -H, whose ascending eigenvalues are in the order of the singular values.
  const TensorView& negated_modulus(Staging& out) const {
    // The R of a tall matrix has the same H.
    Staging staging(call_);
    const TensorView* r = nullptr;
    if (4 * a_.shape[1] >= 5 * n_) {
      r = &allocate(staging, n_, n_);
      Staging inner(call_);
      linalg::decompose(call_, scaled(inner), nullptr, *r, Precision::Fp32);
    }
    const auto core = [&](Staging& holder) { return r != nullptr ? *r : scaled(holder); };

    const std::vector<Weights> steps = plan_qdwh(static_cast<int>(n_), epsilon_of(a_.dtype));
    const std::int64_t rows = r != nullptr ? n_ : a_.shape[1];
    // QR's updates are quicker on whole vectors.
    const TensorView& stack = allocate(staging, n_ <= 32 ? rows + n_ : round_up(rows + n_, 4), n_);
    {
      Staging inner(call_);
      gpu::run(FirstStack{core(inner), stack, std::sqrt(steps.front().c)}, call_.stream().handle);
    }
    iterate(stack, rows, steps);

    const TensorView& h = allocate(out, n_, n_);
    multiply(call_, narrowed(stack, 1, 0, rows).transposed(), core(staging), h, {.alpha = -1});
    return h;
  }

  // With [sqrt(c) X; I] = [Q1; Q2] R, the next X is (b / c) X + (a - b / c) Q1 Q2.T / sqrt(c).
  void iterate(const TensorView& stack, std::int64_t rows,
               const std::vector<Weights>& steps) const {
    Staging staging(call_);
    const TensorView& q = allocate(staging, stack.shape[1], n_);
    const TensorView& no_r = allocate(staging, 0, n_);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      const auto [a, b, c] = steps[step];
      const double gain = std::sqrt((step + 1 < steps.size() ? steps[step + 1].c : 1) / c);
      linalg::decompose(call_, stack, &q, no_r, Precision::Fp32);
      multiply(call_, narrowed(q, 1, 0, rows), narrowed(q, 1, rows, n_).transposed(),
               narrowed(stack, 1, 0, rows), {.alpha = gain * (a - b / c), .beta = gain * b / c});
    }
  }

  const Call& call_;
  Staging kept_;
  const TensorView& a_;
  std::int64_t n_;
  const TensorView& factors_;
};

}  // namespace

void decompose(const Call& call, const TensorView& a, const LeftVectors& u, const TensorView& s,
               const TensorView* v) {
  // Padding and scalars weigh more on small matrices, so a large batch of them goes in two parts.
  const std::int64_t batch = a.shape[0];
  const bool is_crowded = a.shape[2] <= 64 && a.numel() * size_of(a.dtype) > std::int64_t{16} << 20;
  const std::int64_t slice = is_crowded ? ceil_div(batch, 2) : batch;
  for (std::int64_t first = 0; first < batch; first += slice) {
    const auto part = [&](const TensorView& view) {
      return narrowed(view, 0, first, std::min(slice, batch - first));
    };
    const TensorView a_part = part(a), v_part = v != nullptr ? part(*v) : TensorView{};
    Decomposer(call, a_part).decompose([&] { return part(u()); }, part(s), v ? &v_part : nullptr);
  }
  call.record("svd_qdwh", Tier::Simt, fma_type(a.dtype));
}

}  // namespace tilewright::ops::gpu_svd
