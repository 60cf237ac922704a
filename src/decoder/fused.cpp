#include "decoder/fused.hpp"

#include <limits>

#include "decoder/cuda/kernels.hpp"
#include "formats/operand.hpp"
#include "op/call.hpp"

namespace tilewright::ops {
namespace {

// Smaller layers wait on latency more than on memory, and suit few_rows.
constexpr std::int64_t kLeastStreamedWeights = 8 << 20;

// Each token reads its experts by itself, so more tokens are better sorted by expert.
constexpr int kMostRoutedRows = 4;

bool fits(const TensorView& view, const TensorView& x, const Dims& shape) {
  return view.data != nullptr && view.dtype == x.dtype && view.device == x.device &&
         view.shape == shape && view.strides.size() == shape.size() && view.is_contiguous();
}

bool has_few_rows(const TensorView& x, int most_rows) {
  return x.device.is_cuda() && is_half(x.dtype) && x.rank() == 2 && x.shape[0] <= most_rows &&
         x.numel() > 0 && x.shape[1] <= std::numeric_limits<int>::max() && fits(x, x, x.shape);
}

// `bank` is the leading axes: none, or the experts.
std::optional<MatvecWeights> weights_of(const LinearWeights& layer, const TensorView& x,
                                        Dims bank) {
  const Input weight("linear", "weight", layer.weight);
  const TensorView& values = weight.values();
  if (weight.shape().size() != bank.size() + 2) return {};
  const std::int64_t n = weight.shape()[-2];
  bank.push_back(n);
  if (n < 1 || n > 1 << 24 || (layer.bias && !fits(*layer.bias, x, bank))) return {};
  bank.push_back(x.shape[1]);
  if (weight.shape() != bank || values.device != x.device || !values.is_contiguous()) return {};
  if (weight.quantized() == nullptr && values.dtype != x.dtype) return {};
  return MatvecWeights{static_cast<const std::uint8_t*>(values.data), weight.scales(),
                       layer.bias ? layer.bias->data : nullptr, static_cast<int>(n)};
}

// Nothing unless one kernel can read all of `layers` and apply the norm.
std::optional<MatvecProblem> matvec_of(MatvecKind kind, const TensorView& x,
                                       std::span<const LinearWeights* const> layers,
                                       const ProjectOptions& options, const Dims& bank = {}) {
  const Norm* norm = options.norm;
  if (norm && (!fits(norm->weight, x, {x.shape[1]}) || !(norm->eps >= 0))) return {};
  MatvecProblem problem{.kind = kind,
                        .dtype = x.dtype,
                        .m = static_cast<int>(x.shape[0]),
                        .k = static_cast<int>(x.shape[1]),
                        .x = x.data,
                        .gamma = norm ? norm->weight.data : nullptr,
                        .gamma_offset = norm ? static_cast<float>(norm->weight_offset) : 0,
                        .eps = norm ? static_cast<float>(norm->eps) : 0,
                        .activation = options.activation,
                        .adds_to_out = options.adds_to_out,
                        .prefetches = options.prefetches,
                        .paces = options.paces};
  const MatvecWeights& first = problem.weights[0];
  for (const LinearWeights* layer : layers) {
    const auto weights = weights_of(*layer, x, bank);
    if (!weights) return {};
    problem.weights[problem.parts++] = *weights;
    if (!have_one_scheme(first.scales, weights->scales)) return {};
    if (problem.is_gated() && weights->n != first.n) return {};
  }
  return problem;
}

bool set_out(MatvecProblem& problem, const TensorView& x, const TensorView& out) {
  std::int64_t n = 0;
  for (int part = 0; part < (problem.is_gated() ? 1 : problem.parts); ++part) {
    n += problem.weights[part].n;
  }
  check_output("linear", {"x", x}, {"out", out}, {problem.m, n});
  problem.wide_out = out.dtype == DType::Float32 && !problem.adds_to_out;
  problem.out = out.data;
  problem.out_pitch = out.strides[0];
  return (out.dtype == x.dtype || problem.wide_out) && out.strides[1] == 1 && !may_overlap(x, out);
}

// The same work for few_rows, if that can do it. It alone has a layernorm.
std::optional<FewRowsProblem> as_few_rows(const MatvecProblem& matvec, const TensorView& x,
                                          const Norm* norm) {
  const auto& [codes, scales, bias, n] = matvec.weights[0];
  const bool is_nvfp4 = format_of(scales) == QuantizedFormat::Nvfp4 && scales.factors == nullptr &&
                        scales.blocks.col_stride == 1 &&
                        scales.blocks.row_stride == scales.per_row(matvec.k);
  if (matvec.parts != 1 || (scales.quantized() && !is_nvfp4)) return {};
  if (norm ? !(norm->bias && fits(*norm->bias, x, {matvec.k}))
           : std::int64_t{n} * matvec.k >= kLeastStreamedWeights) {
    return {};
  }
  return FewRowsProblem{.dtype = matvec.dtype,
                        .m = matvec.m,
                        .n = n,
                        .k = matvec.k,
                        .x = matvec.x,
                        .gamma = matvec.gamma,
                        .beta = norm ? norm->bias->data : nullptr,
                        .eps = matvec.eps,
                        .weight = codes,
                        .scales = static_cast<const std::uint8_t*>(scales.blocks.data),
                        .global_scale = scales.factor,
                        .bias = bias,
                        .activation = matvec.activation,
                        .adds_to_out = matvec.adds_to_out,
                        .wide_out = matvec.wide_out,
                        .prefetches = matvec.prefetches,
                        .out = matvec.out,
                        .out_pitch = matvec.out_pitch};
}

bool is_layernorm(const Norm* norm) { return norm != nullptr && norm->bias.has_value(); }

}  // namespace

bool try_fused(const TensorView& x, std::span<const LinearWeights> layers, const TensorView& out,
               const ProjectOptions& options, StreamRef stream) {
  if (!has_few_rows(x, FewRowsProblem::kMostRows)) return false;
  std::vector<const LinearWeights*> parts;
  if (options.gate != nullptr) parts.push_back(options.gate);
  for (const LinearWeights& layer : layers) parts.push_back(&layer);
  if (parts.size() > MatvecProblem::kMostParts) return false;
  auto matvec = matvec_of(options.gate ? MatvecKind::Gated : MatvecKind::Plain, x, parts, options);
  if (!matvec || !set_out(*matvec, x, out)) return false;
  const auto few_rows = as_few_rows(*matvec, x, options.norm);

  const Call call("linear", x.device, stream);
  return call.target().allows(Tier::Sm80) && call.try_on_gpu([&] {
    if (few_rows && gpu::sm80::supports(*few_rows)) {
      call.record("few_rows", Tier::Sm80, half_mma_type(x.dtype));
      gpu::sm80::run(*few_rows, call.target(), stream.handle);
      return true;
    }
    const auto plan = plan_matvec(*matvec, call.target());
    if (!plan || is_layernorm(options.norm)) return false;
    call.record("matvec", Tier::Sm80, half_mma_type(x.dtype));
    gpu::sm80::run(*matvec, *plan, stream.handle);
    return true;
  });
}

bool try_fused(const TensorView& x, const ExpertWeights& experts, const TensorView& out,
               const ProjectOptions& options, StreamRef stream) {
  if (!has_few_rows(x, kMostRoutedRows) || is_layernorm(options.norm) || !fits(out, x, x.shape)) {
    return false;
  }
  const ProjectOptions first{.norm = options.norm, .prefetches = options.prefetches};
  const ProjectOptions last{.adds_to_out = options.adds_to_out, .prefetches = options.prefetches};
  auto router = matvec_of(MatvecKind::Plain, x, std::array{&experts.router}, first);
  if (!router) return false;
  const int count = router->weights[0].n, top_k = static_cast<int>(experts.top_k);
  auto expand =
      matvec_of(MatvecKind::Expand, x, std::array{&experts.gate, &experts.up}, first, {count});
  if (!expand) return false;

  const Call call("moe", x.device, stream);
  const std::int64_t m = x.shape[0], inner = expand->weights[0].n;
  const Buffer logits = call.scratch(m * count * sizeof(float));
  const Buffer hidden = call.scratch(m * top_k * inner * size_of(x.dtype));
  auto contract = matvec_of(MatvecKind::Contract,
                            TensorView::contiguous(hidden.data(), x.dtype, {m, inner}, x.device),
                            std::array{&experts.down}, last, {count});
  if (!contract || contract->weights[0].n != x.shape[1]) return false;

  router->wide_out = true;
  router->out = logits.data(), router->out_pitch = count;
  expand->out = hidden.data(), expand->out_pitch = top_k * inner;
  contract->out = out.data, contract->out_pitch = x.shape[1];
  expand->activation = experts.activation;
  expand->swiglu_limit = static_cast<float>(experts.swiglu_limit.value_or(0));
  expand->route = contract->route = {.tokens = static_cast<int>(m),
                                     .experts = count,
                                     .top_k = top_k,
                                     .renormalize = experts.renormalize,
                                     .logits = static_cast<const float*>(router->out)};
  return call.target().allows(Tier::Sm80) && call.try_on_gpu([&] {
    const std::array phases{&*router, &*expand, &*contract};
    std::vector<MatvecPlan> plans;
    for (const MatvecProblem* phase : phases) {
      const auto plan = plan_matvec(*phase, call.target());
      if (!plan) return false;
      plans.push_back(*plan);
    }
    call.record("matvec", Tier::Sm80, half_mma_type(x.dtype));
    for (std::size_t i = 0; i < phases.size(); ++i)
      gpu::sm80::run(*phases[i], plans[i], stream.handle);
    return true;
  });
}

}  // namespace tilewright::ops
