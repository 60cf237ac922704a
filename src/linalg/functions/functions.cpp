// Functions of matrices: a decomposition, a weight for each of its values, and a product.
//
// A decomposition takes all the scratch memory that an op may have. So it writes its vectors where
// the results will be, and they move out once it is over.
#include <cmath>

#include "core/text.hpp"
#include "linalg/functions/formulas.hpp"
#include "linalg/operands.hpp"
#include "linalg/products.hpp"
#include "linalg/steps.hpp"
#include "op/copy.hpp"
#include "tilewright/pointwise.hpp"

namespace tilewright {
namespace {

using namespace ops::linalg;
using namespace matrix_functions;
using ops::Call;
using ops::Staging;

double checked_amount(std::string_view op, std::string_view name, double value) {
  if (value >= 0 && std::isfinite(value)) return value;
  throw ValueError(
      concat(op, ": ", name, " is ", value, "; expected a finite number that is not negative"));
}

Cutoff cutoff_for(std::string_view op, const TensorView& a, const RankOptions& options) {
  const double absolute = checked_amount(op, "atol", options.atol.value_or(0));
  const auto longer_side = static_cast<double>(std::max(a.shape[-2], a.shape[-1]));
  const double usual = absolute > 0 ? 0 : epsilon_of(a.dtype) * longer_side;
  return {absolute, checked_amount(op, "rtol", options.rtol.value_or(usual))};
}

// A result in any layout, or else a stand-in that is clear of `a`.
const TensorView* apart_from(Staging& staging, const TensorView& result, const TensorView& a) {
  if (!ops::may_overlap(result, a)) return &result;
  return &staging.stand_in(result, result.dtype, ops::row_major(result.shape));
}

// Column-major matrices in the memory of the stack `host`, whose own are no smaller; or in scratch
// memory, if those have gaps.
TensorView lodged_in(Staging& staging, const TensorView& host, std::int64_t rows,
                     std::int64_t cols) {
  const TensorView first = narrowed(host, 0, 0, 1);
  const Dims shape{host.shape[0], rows, cols};
  if (!first.is_contiguous() && !first.transposed().is_contiguous()) {
    return allocate_matrices(staging, host.dtype, shape);
  }
  return {host.data, host.dtype, host.device, shape, {host.strides[0], 1, rows}};
}

const TensorView& copy_of(Staging& staging, const TensorView& vectors) {
  return staging.copy_in(vectors, ops::column_major(vectors.shape));
}

// The spectra of a stack of matrices, and the products that are made from them. last_kernel() stays
// that of the decomposition.
class Spectra {
 public:
  Spectra(const Call& call, const TensorView& a)
      : call_(call),
        staging_(call),
        a_(a),
        size_(shorter_side(a)),
        values_(allocate_columns(size_)) {}

  void find_eigenvalues(const TensorView* vectors) {
    diagonalize(call_, a_, values_, vectors);
    kernel_ = last_kernel().value_or(KernelInfo{});
  }

  void find_singular_values(const TensorView* u, const TensorView* v) {
    decompose_singular(call_, a_, u, values_, v);
    kernel_ = last_kernel().value_or(KernelInfo{});
    descends_ = true;
  }

  TensorView find_singular_values_and_u(const TensorView& v) {
    const TensorView u = decompose_singular(staging_, a_, values_, v);
    kernel_ = last_kernel().value_or(KernelInfo{});
    descends_ = true;
    return u;
  }

  void write_ranks(const TensorView& ranks, Cutoff cutoff) const {
    with_real_type(a_.dtype, [&]<class T>(T) {
      const Rank<T> formula{ascending<T>(values_), Matrices<std::int64_t>::of(&ranks),
                            static_cast<int>(size_), cutoff};
      call_.launch(Sweep{formula, a_.shape[0], 1, 1});
    });
  }

  // out = V (max(values, 0) + shift)^power V.T. `v` may lie in `out`.
  void write_power(const TensorView& v, double power, double shift, const TensorView& out) {
    const TensorView& root = weighted<PowerWeights>(v, power, shift);
    write_product(root, root, out, true);
  }

  // out = left values^-1 right.T. Only `left` may lie in `out`.
  void write_inverse(const TensorView& left, const TensorView& right, Cutoff cutoff,
                     const TensorView& out) {
    write_product(weighted<InverseWeights>(left, cutoff), right, out, !descends_);
  }

 private:
  const TensorView& allocate_columns(std::int64_t rows) {
    return allocate_matrices(staging_, a_.dtype, {a_.shape[0], rows, 1});
  }

  template <class T>
  Matrices<T> ascending(const TensorView& columns) const {
    Matrices<T> view = Matrices<T>::of(&columns).from(0, descends_ ? size_ - 1 : 0);
    view.row_stride = descends_ ? -1 : 1;
    return view;
  }

  // A copy of `vectors`, each times its weight.
  template <template <class> class Formula, class... Options>
  const TensorView& weighted(const TensorView& vectors, Options... options) {
    const TensorView& result = allocate_matrices(staging_, a_.dtype, vectors.shape);
    exponents_ = &allocate_columns(1);
    Staging staging(call_);
    const TensorView& weights = allocate_matrices(staging, a_.dtype, values_.shape);
    with_real_type(a_.dtype, [&]<class T>(T) {
      const Weighing<T> weighing{ascending<T>(values_), ascending<T>(weights),
                                 Matrices<T>::of(exponents_), static_cast<int>(size_)};
      call_.launch(Sweep{Formula<T>{weighing, options...}, a_.shape[0], size_, 1});
    });
    mul(vectors, weights.transposed(), result, call_.stream());
    return result;
  }

  void write_product(const TensorView& left, const TensorView& right, const TensorView& out,
                     bool symmetric) const {
    multiply(call_, left, right.transposed(), out);
    const bool by_rows = std::abs(out.strides[2]) < std::abs(out.strides[1]);
    const TensorView columns = by_rows ? out.transposed() : out;
    with_real_type(a_.dtype, [&]<class T>(T) {
      const Rescale<T> formula{Matrices<T>::of(&columns), Matrices<T>::of(exponents_), symmetric};
      call_.launch(Sweep{formula, columns.shape[0], columns.shape[1], columns.shape[2]});
    });
    restore_last_kernel(kernel_);
  }

  const Call& call_;
  Staging staging_;
  const TensorView& a_;
  std::int64_t size_;
  const TensorView& values_;
  const TensorView* exponents_ = nullptr;
  bool descends_ = false;
  KernelInfo kernel_;
};

// From here to the ops, views are stacks that are not empty.

void find_polar(const Call& call, const TensorView& a, const TensorView& out, const TensorView& h) {
  Staging staging(call);
  const TensorView u = lodged_in(staging, out, a.shape[1], shorter_side(a));
  const TensorView v = lodged_in(staging, h, a.shape[2], shorter_side(a));
  Spectra spectra(call, a);
  spectra.find_singular_values(&u, &v);
  {
    Staging moved(call);
    multiply(call, copy_of(moved, u), v.transposed(), out);
  }
  spectra.write_power(v, 1, 0, h);
}

void find_power(const Call& call, const TensorView& a, double power, double shift,
                const TensorView& out) {
  Staging staging(call);
  const TensorView v = lodged_in(staging, out, a.shape[1], a.shape[2]);
  Spectra spectra(call, a);
  spectra.find_eigenvalues(&v);
  spectra.write_power(v, power, shift, out);
}

void invert_symmetric(const Call& call, const TensorView& a, Cutoff cutoff, const TensorView& out) {
  Staging staging(call);
  const TensorView v = lodged_in(staging, out, a.shape[1], a.shape[2]);
  Spectra spectra(call, a);
  spectra.find_eigenvalues(&v);
  spectra.write_inverse(v, copy_of(staging, v), cutoff, out);
}

void invert(const Call& call, const TensorView& a, Cutoff cutoff, const TensorView& out) {
  if (a.shape[1] < a.shape[2]) return invert(call, a.transposed(), cutoff, out.transposed());
  Staging staging(call);
  const TensorView v = lodged_in(staging, out, a.shape[2], a.shape[2]);
  Spectra spectra(call, a);
  const TensorView u = spectra.find_singular_values_and_u(v);
  spectra.write_inverse(v, u, cutoff, out);
}

void check_rank_operand(std::string_view op, const TensorView& a, const RankOptions& options) {
  (options.hermitian ? check_square : check_matrices)(op, {"a", a});
}

}  // namespace

Dims polar_h_shape(const TensorView& a) {
  check_matrices("polar", {"a", a});
  return appended(batch_of(a), {a.shape[-1], a.shape[-1]});
}

void polar(const TensorView& a, const TensorView& u, const TensorView& h, StreamRef stream) {
  constexpr std::string_view kOp = "polar";
  ops::check_result(kOp, {"a", a}, {"h", h}, polar_h_shape(a));
  ops::check_result(kOp, {"a", a}, {"u", u}, a.shape);
  ops::check_distinct(kOp, {"h", h}, {"u", u});

  const Call call(kOp, a.device, stream);
  if (a.numel() == 0) {
    call.record_no_kernel();
    return ops::fill(call, h, 0);
  }
  check_sides_fit(call, a);
  Staging staging(call);
  for_each_stack({&a, apart_from(staging, u, a), apart_from(staging, h, a)},
                 [&](const auto& of) { find_polar(call, of[0], of[1], of[2]); });
  staging.finish();
}

Dims spd_power_shape(const TensorView& a) {
  check_square("spd_power", {"a", a});
  return a.shape;
}

void spd_power(const TensorView& a, double p, const TensorView& out, double shift,
               StreamRef stream) {
  constexpr std::string_view kOp = "spd_power";
  ops::check_result(kOp, {"a", a}, {"out", out}, spd_power_shape(a));
  if (!std::isfinite(p)) throw ValueError(concat(kOp, ": p is ", p, "; expected a finite number"));
  checked_amount(kOp, "shift", shift);

  const Call call(kOp, a.device, stream);
  if (a.numel() == 0) return call.record_no_kernel();
  check_sides_fit(call, a);
  Staging staging(call);
  for_each_stack({&a, apart_from(staging, out, a)},
                 [&](const auto& of) { find_power(call, of[0], p, shift, of[1]); });
  staging.finish();
}

Dims pinv_shape(const TensorView& a, const RankOptions& options) {
  check_rank_operand("pinv", a, options);
  return a.transposed().shape;
}

void pinv(const TensorView& a, const TensorView& out, const RankOptions& options,
          StreamRef stream) {
  constexpr std::string_view kOp = "pinv";
  ops::check_result(kOp, {"a", a}, {"out", out}, pinv_shape(a, options));
  const Cutoff cutoff = cutoff_for(kOp, a, options);

  const Call call(kOp, a.device, stream);
  if (a.numel() == 0) return call.record_no_kernel();
  check_sides_fit(call, a);
  Staging staging(call);
  for_each_stack({&a, apart_from(staging, out, a)}, [&](const auto& of) {
    (options.hermitian ? invert_symmetric : invert)(call, of[0], cutoff, of[1]);
  });
  staging.finish();
}

Dims matrix_rank_shape(const TensorView& a, const RankOptions& options) {
  check_rank_operand("matrix_rank", a, options);
  return batch_of(a);
}

void matrix_rank(const TensorView& a, const TensorView& out, const RankOptions& options,
                 StreamRef stream) {
  constexpr std::string_view kOp = "matrix_rank";
  ops::check_output(kOp, {"a", a}, {"out", out}, matrix_rank_shape(a, options));
  if (out.dtype != DType::Int64) {
    throw TypeError(concat(kOp, ": out has dtype ", out.dtype, "; expected int64"));
  }
  const Cutoff cutoff = cutoff_for(kOp, a, options);

  const Call call(kOp, a.device, stream);
  if (a.numel() == 0) {
    call.record_no_kernel();
    return ops::fill(call, out, 0);
  }
  check_sides_fit(call, a);
  Staging staging(call);
  const TensorView ranks = as_columns(as_columns(*apart_from(staging, out, a)));
  for_each_stack({&a, &ranks}, [&](const auto& of) {
    Spectra spectra(call, of[0]);
    if (options.hermitian) {
      spectra.find_eigenvalues(nullptr);
    } else {
      spectra.find_singular_values(nullptr, nullptr);
    }
    spectra.write_ranks(of[1], cutoff);
  });
  staging.finish();
}

}  // namespace tilewright
