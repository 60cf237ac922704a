// The public op: its checks, and the staging of operands that the kernels cannot use in place.
#include "tilewright/attention.hpp"

#include <cmath>

#include "attention/run.hpp"
#include "core/text.hpp"
#include "op/checks.hpp"
#include "op/copy.hpp"

namespace tilewright {
namespace {

using ops::Argument;

constexpr std::string_view kOp = "attention";

// Kernels count in 32 bits, and round counts up to whole tiles.
constexpr std::int64_t kMostCount = 1 << 30;

void check_heads(const TensorView& q, const TensorView& k, const TensorView& v) {
  ops::check_floating(kOp, {"q", q});
  ops::check_companion(kOp, {"q", q}, {"k", k});
  ops::check_companion(kOp, {"q", q}, {"v", v});
  const auto refuse = [&](const auto&... expected) {
    throw ValueError(concat(kOp, ": q, k and v have shapes ", q.shape, ", ", k.shape, " and ",
                            v.shape, "; expected ", expected...));
  };
  if (q.rank() != 4 || k.rank() != 4 || k.shape != v.shape || q.shape[0] != k.shape[0] ||
      q.shape[3] != k.shape[3]) {
    refuse("[B, Hq, T, D], [B, Hkv, S, D] and [B, Hkv, S, D]");
  }
  if (q.shape[1] > 0 && (k.shape[1] == 0 || q.shape[1] % k.shape[1] != 0)) {
    refuse("q's heads to be a multiple of k's");
  }
  if (q.shape[3] > attn::kLargestHead) {
    refuse("a head size of at most ", attn::kLargestHead);
  }
  const auto size = [&](int axis) { return static_cast<double>(q.shape[axis]); };
  if (size(0) * size(1) * size(2) > kMostCount || k.shape[2] > kMostCount) {
    refuse("at most ", kMostCount, " queries in all, and as many keys in a sequence");
  }
}

void check_vector(const TensorView& q, Argument vector, std::int64_t length, const char* one_for) {
  ops::check_same_device(kOp, {"q", q}, vector);
  if (vector.view.shape != Dims{length}) {
    throw ValueError(concat(kOp, ": ", vector.name, " has shape ", vector.view.shape, "; expected ",
                            Dims{length}, ", one for each ", one_for));
  }
}

void check_counts(const TensorView& q, Argument counts) {
  ops::check_view(kOp, counts);
  if (counts.view.dtype != DType::Int32 && counts.view.dtype != DType::Int64) {
    throw TypeError(concat(kOp, ": ", counts.name, " is ", name_of(counts.view.dtype),
                           "; expected int32 or int64"));
  }
  check_vector(q, counts, q.shape[0], "sequence");
}

void check_options(const TensorView& q, const AttentionOptions& options) {
  if (options.scale && !std::isfinite(*options.scale)) {
    throw ValueError(concat(kOp, ": scale is ", *options.scale, "; expected a finite number"));
  }
  if (options.window && *options.window < 1) {
    throw ValueError(concat(kOp, ": window is ", *options.window, "; expected at least 1"));
  }
  if (options.softcap && (!std::isfinite(*options.softcap) || *options.softcap <= 0)) {
    throw ValueError(
        concat(kOp, ": softcap is ", *options.softcap, "; expected a finite number above 0"));
  }
  if (options.sinks) {
    ops::check_floating(kOp, {"sinks", *options.sinks});
    check_vector(q, {"sinks", *options.sinks}, q.shape[1], "head of q");
  }
  if (options.kv_lengths) check_counts(q, {"kv_lengths", *options.kv_lengths});
  if (options.kv_starts) check_counts(q, {"kv_starts", *options.kv_starts});
}

Matrix matrix_of(const TensorView& heads) {
  const auto stride = [&](int axis) { return heads.shape[axis] > 1 ? heads.strides[axis] : 0; };
  return {heads.data, stride(2), heads.shape[3] > 1 ? heads.strides[3] : 1, stride(0), stride(1)};
}

// The operands as the kernels need them.
class Operands {
 public:
  Operands(const ops::Call& call, const TensorView& out) : staging_(call), out_(out) {}

  Matrix input(const TensorView& heads) {
    if (heads.numel() == 0 || is_usable(heads)) return matrix_of(read(heads));
    Dims padded = heads.shape;
    padded[3] = round_up(padded[3], ops::kVectorAlignment / size_of(heads.dtype));
    TensorView copy = staging_.allocate(heads.dtype, padded);
    copy.shape = heads.shape;
    ops::copy(staging_.call(), heads, copy);
    return matrix_of(copy);
  }

  const void* vector(const std::optional<TensorView>& given, DType dtype) {
    if (!given) return nullptr;
    if (given->dtype == dtype && given->is_contiguous()) return read(*given).data;
    const TensorView& copy = staging_.allocate(dtype, given->shape);
    ops::copy(staging_.call(), *given, copy);
    return copy.data;
  }

  const std::int32_t* counts(const std::optional<TensorView>& given) {
    if (given && given->dtype == DType::Int64) {  // an integer would wrap round; a float saturates
      const TensorView wide = staging_.allocate(DType::Float64, given->shape);
      ops::copy(staging_.call(), *given, wide);
      return counts(wide);
    }
    return static_cast<const std::int32_t*>(vector(given, DType::Int32));
  }

  /// After all the inputs.
  Matrix output() {
    const bool is_whole = out_.is_contiguous() && out_.shape[3] % 8 != 0;  // No copy is better.
    if (!overlaps_ && (is_usable(out_) || is_whole)) return matrix_of(out_);
    return matrix_of(staging_.stand_in(out_, out_.dtype, ops::row_major(out_.shape)));
  }

  void finish() const { staging_.finish(); }

 private:
  static bool is_usable(const TensorView& heads) {
    const Matrix matrix = matrix_of(heads);
    if (!heads.device.is_cuda()) return matrix.col_stride == 1;
    return has_aligned_rows(matrix, heads.shape[2], heads.shape[3], size_of(heads.dtype));
  }

  TensorView read(const TensorView& in_place) {
    overlaps_ = overlaps_ || ops::may_overlap(in_place, out_);
    return in_place;
  }

  ops::Staging staging_;
  const TensorView& out_;
  bool overlaps_ = false;
};

}  // namespace

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options, StreamRef stream) {
  check_heads(q, k, v);
  check_options(q, options);
  ops::check_result(kOp, {"q", q}, {"out", out}, q.shape);
  const ops::Call call(kOp, q.device, stream);
  if (out.numel() == 0) return call.record_no_kernel();

  Operands operands(call, out);
  const bool has_wide_sinks = options.sinks && options.sinks->dtype != q.dtype;
  const bool has_window = options.window && *options.window < k.shape[2];
  attn::Problem problem{
      .dtype = q.dtype,
      .sequences = static_cast<int>(q.shape[0]),
      .heads = static_cast<int>(q.shape[1]),
      .kv_heads = static_cast<int>(k.shape[1]),
      .head_size = static_cast<int>(q.shape[3]),
      .most_queries = static_cast<int>(q.shape[2]),
      .most_keys = static_cast<int>(k.shape[2]),
      .q = operands.input(q),
      .k = operands.input(k),
      .v = operands.input(v),
      .kv_starts = operands.counts(options.kv_starts),
      .kv_lengths = operands.counts(options.kv_lengths),
      .causal = options.causal || options.window,
      .window = has_window ? static_cast<int>(*options.window) : attn::kNoWindow,
      .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape[3]))),
      .softcap = options.softcap.value_or(0),
      .sinks = operands.vector(options.sinks, has_wide_sinks ? compute_dtype(q.dtype) : q.dtype),
      .has_wide_sinks = has_wide_sinks};
  problem.out = operands.output();
  attn::run(call, problem);
  operands.finish();
}

}  // namespace tilewright
