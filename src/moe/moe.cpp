// Sort the routes by expert, run the gated and the down product on groups of them, and sum.
#include "tilewright/moe.hpp"

#include <cmath>
#include <utility>

#include "core/choices.hpp"
#include "core/text.hpp"
#include "formats/nvfp4/problem.hpp"
#include "grouped/cuda/gpu.hpp"
#include "grouped/operands.hpp"
#include "grouped/run.hpp"
#include "moe/cpu/routing.hpp"
#include "moe/cuda/kernels.hpp"
#include "tilewright/copy.hpp"

namespace tilewright {
namespace {

using ops::Input;

constexpr std::string_view kOp = "moe";

struct Layer {
  Input x;
  Input gate;
  Input up;
  Input down;

  Layer(const TensorView& tokens, const Operand& w_gate, const Operand& w_up, const Operand& w_down)
      : x(kOp, "x", tokens),
        gate(kOp, "w_gate", w_gate),
        up(kOp, "w_up", w_up),
        down(kOp, "w_down", w_down) {
    ops::check_together(kOp, {&x, &gate, &up, &down});
    if (tokens.rank() != 2) {
      throw ValueError(concat("moe: x has shape ", x.shape(), "; expected [T, H]"));
    }
    if (gate.shape().size() != 3 || gate.shape()[2] != x.shape()[1]) {
      throw ValueError(concat("moe: w_gate has shape ", gate.shape(), "; expected (E, I, ",
                              x.shape()[1], ") for x of shape ", x.shape()));
    }
    ops::check_sizes(kOp, "w_gate", gate.shape());
    ops::check_gated_weights(kOp, gate, up);
    if (const Dims expected{experts(), width(), inner_width()}; down.shape() != expected) {
      throw ValueError(concat("moe: w_down has shape ", down.shape(), "; expected ", expected,
                              " for w_gate of shape ", gate.shape()));
    }
  }

  std::int64_t experts() const { return gate.shape()[0]; }
  std::int64_t inner_width() const { return gate.shape()[1]; }
  std::int64_t width() const { return gate.shape()[2]; }
  DType dtype() const { return x.values().dtype; }
};

void check_routing(const Input& x, const TensorView& ids, const TensorView& weights) {
  ops::check_indices(kOp, x.argument(), {"expert_ids", ids});
  if (ids.rank() != 2 || ids.shape[0] != x.shape()[0]) {
    throw ValueError(concat("moe: expert_ids has shape ", ids.shape, "; expected (", x.shape()[0],
                            ", top_k) for x of shape ", x.shape()));
  }
  ops::check_sizes(kOp, "expert_ids, flattened,", {ids.numel()});
  ops::check_dtype(kOp, {"expert_weights", weights}, DType::Float32);
  ops::check_same_device(kOp, x.argument(), {"expert_weights", weights});
  if (weights.shape != ids.shape) {
    throw ValueError(concat("moe: expert_weights has shape ", weights.shape, "; expected ",
                            ids.shape, ", the shape of expert_ids"));
  }
}

bool is_fp8(const Input& weight) { return weight.format() == QuantizedFormat::Fp8; }

void check_can_quantize(const Layer& layer) {
  ops::check_multiplies_quantized(kOp, layer.x.argument());
  if (is_fp8(layer.gate) && is_fp8(layer.down)) return;
  if (layer.width() % nvfp4::kBlock == 0 && layer.inner_width() % nvfp4::kBlock == 0) return;
  throw ValueError(concat("moe: w_gate has shape ", layer.gate.shape(), "; quantize_activations ",
                          "expects its last two sizes to be multiples of 16"));
}

void check_options(const Layer& layer, const MoeOptions& options) {
  check_activation(kOp, options.activation);
  if (options.quantize_activations) check_can_quantize(layer);
  const auto check_bias = [&](std::string_view name, const auto& bias, std::int64_t width) {
    if (!bias) return;
    ops::check_companion(kOp, layer.x.argument(), {name, *bias});
    if (const Dims expected{layer.experts(), width}; bias->shape != expected) {
      throw ValueError(concat("moe: ", name, " has shape ", bias->shape, "; expected ", expected,
                              " for w_gate of shape ", layer.gate.shape()));
    }
  };
  check_bias("gate_bias", options.gate_bias, layer.inner_width());
  check_bias("up_bias", options.up_bias, layer.inner_width());
  check_bias("down_bias", options.down_bias, layer.width());
  if (options.residual)
    ops::check_companion(kOp, layer.x.argument(), {"residual", *options.residual});
  if (!options.swiglu_limit) return;
  if (!(*options.swiglu_limit > 0)) {
    throw ValueError(
        concat("moe: swiglu_limit is ", *options.swiglu_limit, "; expected a positive number"));
  }
  if (options.activation != Activation::Silu) {
    throw ValueError("moe: swiglu_limit is given with another activation; expected \"silu\"");
  }
}

Matrix matrix_if_any(const std::optional<TensorView>& view) {
  return view ? ops::matrix_of(*view) : Matrix{};
}

// It is for activations in the weight's own format, which only these two can have.
const GlobalScale* input_scale_of(const Input& weight) {
  const bool applies = weight.format() == QuantizedFormat::Nvfp4 || is_fp8(weight);
  return applies && weight.quantized()->input_scale ? &*weight.quantized()->input_scale : nullptr;
}

// Without a sort, an expert's weights are read again for each further token that chose it. That is
// worth it while they take less time than two launches.
bool can_skip_sort(const Layer& layer, const Routes& routes) {
  constexpr double kMostRereadBytes = 40e6;
  const auto experts = static_cast<double>(routes.experts);
  const double share = std::min(static_cast<double>(routes.top_k) / experts, 1.0);
  const double chosen = experts * (1 - std::pow(1 - share, routes.tokens));
  const TensorView& gate = layer.gate.values();
  const double expert_bytes =
      3.0 * static_cast<double>(gate.numel() * size_of(gate.dtype)) / experts;
  return (static_cast<double>(routes.count()) - chosen) * expert_bytes <= kMostRereadBytes;
}

// The routes of one call as groups of rows, and the products on them.
class Experts {
 public:
  Experts(const Routes& routes, const MoeOptions& options, ops::Staging& staging)
      : routes_(routes), options_(options), staging_(staging) {}

  const std::int32_t* route_rows() const { return sort_.route_rows; }

  /// activation(x @ gate.T) * (x @ up.T), with a row for each route.
  TensorView expand(const Layer& layer) {
    TensorView hidden = allocate(layer.dtype(), layer.inner_width());
    if (hidden.numel() == 0) return hidden;
    GroupedProduct product = product_into(hidden, layer.x, layer.gate);
    ops::set_up(product, layer.up);
    product.gemm.epilogue.activation = options_.activation;
    product.gate = {matrix_if_any(options_.gate_bias), matrix_if_any(options_.up_bias),
                    layer.dtype(), options_.swiglu_limit.value_or(0)};
    if (can_skip_sort(layer, routes_) && try_routes(product, {.gathers = true})) {
      ids_were_awaited_ = true;
      return hidden;
    }

    if (routes_.tokens > 1) sort();
    const GlobalScale *scale = input_scale_of(layer.gate), *other = input_scale_of(layer.up);
    if (scale == nullptr) std::swap(scale, other);
    if (options_.quantize_activations && is_fp8(layer.gate)) {
      quantize_to_fp8(product, routes_.top_k, scale, other);
      run(product, nullptr, nullptr);
      return hidden;
    }
    if (options_.quantize_activations && scale == nullptr) {
      const std::int64_t tokens = layer.x.shape()[0];
      const Matrix rounded = ops::matrix_of(staging_.allocate(layer.dtype(), layer.x.shape()));
      round_input(product.gemm, {tokens, tokens, 1, tokens}, rounded);
    }
    product.source_rows = sort_.row_tokens;
    if (product.source_rows == nullptr) product.gemm.a.row_stride = 0;
    run(product, scale, other);
    return hidden;
  }

  /// The down product and `sum` in one kernel, if the routes were few enough to stay unsorted.
  bool try_to_finish(const TensorView& hidden, const Input& down, const CombineProblem& sum) {
    if (!ids_were_awaited_ || sum.out_dtype == DType::Float64) return false;
    GroupedProduct product = product_into(hidden, {kOp, "hidden", hidden}, down);
    product.gemm.out = sum.out;
    product.gemm.out_dtype = sum.out_dtype;
    product.gemm.epilogue.c = sum.residual;
    return try_routes(product, {.is_ready_early = true, .weights = sum.weights, .bias = sum.bias});
  }

  /// It may overwrite `hidden`.
  TensorView contract(const TensorView& hidden, const Input& down) {
    TensorView results = allocate(hidden.dtype, down.shape()[1]);
    GroupedProduct product = product_into(results, {kOp, "hidden", hidden}, down);
    const GlobalScale* scale = input_scale_of(down);
    if (options_.quantize_activations && is_fp8(down)) {
      quantize_to_fp8(product, 0, std::exchange(scale, nullptr), nullptr);
    } else if (options_.quantize_activations && scale == nullptr) {
      round_input(product.gemm, each_route_, product.gemm.a);
    }
    run(product, scale, nullptr);
    return results;
  }

 private:
  void sort() {
    const std::int64_t count = routes_.count(), experts = routes_.experts;
    auto* memory =
        static_cast<std::int32_t*>(staging_.allocate(DType::Int32, {2 * experts + 2 * count}).data);
    sort_ = {.routes = routes_,
             .rows = memory,
             .offsets = memory + experts,
             .row_tokens = memory + 2 * experts,
             .route_rows = memory + 2 * experts + count};
    groups_ = {experts, experts, count, count, {}, {sort_.rows}, {sort_.offsets}};
    each_route_.offsets = {sort_.route_rows};
    staging_.call().launch(sort_);
  }

  // A row for each route.
  TensorView allocate(DType dtype, std::int64_t width) {
    TensorView rows =
        staging_.allocate(dtype, {routes_.count(), round_up(width, CombineProblem::kRowAlignment)});
    rows.shape[1] = width;
    return rows;
  }

  GroupedProduct product_into(const TensorView& out, const Input& x, const Input& weights) const {
    GroupedProduct product = ops::product_of(x, weights, out.dtype);
    product.gemm.m = routes_.count();
    ops::set_out(product, out);
    return product;
  }

  bool try_routes(const GroupedProduct& product, RouteGroups routes) const {
    const ops::Call& call = staging_.call();
    routes.top_k = static_cast<int>(routes_.top_k);
    return !options_.quantize_activations && call.try_on_gpu([&] {
      return ops::try_routes_on_gpu(call, {each_route_, {product}}, routes);
    });
  }

  void run(GroupedProduct product, const GlobalScale* scale, const GlobalScale* other_scale) {
    if (options_.quantize_activations && scale != nullptr) {
      quantize_input(product, *scale, other_scale);
    }
    if (product.gate.is_set() && !staging_.call().device().is_cuda()) return gate_on_cpu(product);
    ops::run_grouped(staging_.call(), {groups_, {product}});
  }

  // As a pair of plain products that are not rounded.
  void gate_on_cpu(const GroupedProduct& gated) {
    GroupedProblem pair{groups_, {gated, gated}, 2};
    pair.products[1].gemm.b = gated.gemm.up;
    pair.products[1].b = gated.up;
    for (GroupedProduct& product : pair.products) {
      product.gemm.gated = false;
      product.gemm.epilogue = {};
      ops::set_out(product, allocate(compute_dtype(gated.gemm.dtype), gated.gemm.n));
    }
    ops::run_grouped(staging_.call(), pair);
    cpu::run(GateProblem{groups_, gated.gate, options_.activation, pair.products[0].gemm.out,
                         pair.products[1].gemm.out, gated.gemm.out, gated.gemm.n});
  }

  // With no calibrated scale, each row has its own: one found across rows would let a large token
  // flush the others to zero. A product takes one global scale a group, so the rows stay dense.
  void round_input(GemmProblem& gemm, const Groups& rows, const Matrix& rounded) const {
    staging_.call().launch(
        nvfp4::RoundRowsProblem{rows, gemm.k / nvfp4::kBlock, gemm.dtype, gemm.a, rounded});
    gemm.a = rounded;
  }

  void quantize_input(GroupedProduct& product, const GlobalScale& scale,
                      const GlobalScale* other_scale) {
    GemmProblem& gemm = product.gemm;
    const auto bytes = [&](std::int64_t per_row) {
      return ops::matrix_of(staging_.allocate(DType::UInt8, {groups_.capacity, per_row}));
    };
    nvfp4::QuantizeProblem problem{{.groups = groups_,
                                    .blocks = gemm.k / nvfp4::kBlock,
                                    .dtype = gemm.dtype,
                                    .dense = gemm.a,
                                    .packed = bytes(gemm.k / 2),
                                    .scales = {bytes(gemm.k / nvfp4::kBlock)},
                                    .source_rows = product.source_rows}};
    problem.chosen =
        static_cast<float*>(staging_.allocate(DType::Float32, {groups_.matrices}).data);
    ops::set_global_scale(problem.rows.scales, scale);
    if (other_scale != nullptr) {
      problem.at_least = {};
      ops::set_global_scale(problem.at_least, *other_scale);
    }
    staging_.call().launch(problem);

    gemm.a = problem.rows.packed;
    product.a = {.blocks = problem.rows.scales.blocks,
                 .format = QuantizedFormat::Nvfp4,
                 .factors = problem.chosen,
                 .factor_stride = 1};
    product.source_rows = nullptr;
    if (product.b.quantized()) gemm.dtype = DType::BFloat16;
  }

  // Rows have blocks if the weights do, and no scale was calibrated.
  void quantize_to_fp8(GroupedProduct& product, std::int64_t top_k, const GlobalScale* scale,
                       const GlobalScale* other_scale) {
    GemmProblem& gemm = product.gemm;
    if (gemm.k == 0) return;  // the down product of experts of no width
    const bool in_blocks = scale == nullptr && product.b.log_cols != Scales::kWholeRow;
    Scales scales{.format = QuantizedFormat::Fp8,
                  .dtype = DType::Float32,
                  .log_cols = in_blocks ? product.b.log_cols : std::uint8_t{Scales::kWholeRow}};
    scales.blocks = ops::matrix_of(
        staging_.allocate(DType::Float32, {routes_.count(), scales.per_row(gemm.k)}));
    if (!in_blocks) scales.blocks.col_stride = 0;
    QuantizeRoutesProblem problem{.routes = each_route_,
                                  .top_k = top_k,
                                  .dense = gemm.a,
                                  .dtype = gemm.dtype,
                                  .width = gemm.k,
                                  .codes = ops::matrix_of(staging_.allocate(
                                      DType::UInt8, {routes_.count(), round_up(gemm.k, 16)})),
                                  .scales = scales.blocks,
                                  .in_blocks = in_blocks,
                                  .is_given = scale != nullptr};
    if (scale != nullptr) {
      ops::set_global_scale(problem.given[0], *scale);
      ops::set_global_scale(problem.given[1], other_scale != nullptr ? *other_scale : *scale);
    }
    staging_.call().launch(problem);
    gemm.a = problem.codes;
    gemm.dtype = DType::BFloat16;
    product.a = scales;
  }

  const Routes& routes_;
  const MoeOptions& options_;
  ops::Staging& staging_;
  SortProblem sort_{};
  Groups each_route_{routes_.count(), routes_.experts, 1, routes_.count(),
                     routes_.ids};  // one row each
  Groups groups_ = each_route_;
  bool ids_were_awaited_ = false;  // by a gated product on unsorted routes
};

}  // namespace

Dims moe_shape(const TensorView& x, const Operand& w_gate, const Operand& w_up,
               const Operand& w_down, const TensorView& expert_ids,
               const TensorView& expert_weights) {
  check_routing(Layer(x, w_gate, w_up, w_down).x, expert_ids, expert_weights);
  return x.shape;
}

void moe(const TensorView& x, const Operand& w_gate, const Operand& w_up, const Operand& w_down,
         const TensorView& expert_ids, const TensorView& expert_weights, const TensorView& out,
         const MoeOptions& options, StreamRef stream) {
  const Layer layer(x, w_gate, w_up, w_down);
  check_routing(layer.x, expert_ids, expert_weights);
  ops::check_output(kOp, {"x", x}, {"out", out}, x.shape);
  ops::check_floating(kOp, {"out", out});
  check_options(layer, options);
  std::optional<TensorView> residual;
  if (options.residual) residual = ops::broadcast_to(kOp, {"residual", *options.residual}, x.shape);

  const ops::Call call(kOp, out.device, stream);
  // Experts of width 0 still have their biases.
  const bool adds_nothing = expert_ids.numel() == 0 || layer.experts() == 0 ||
                            (layer.inner_width() == 0 && !options.down_bias);
  if (out.numel() == 0 || adds_nothing) {
    return residual ? copy(*residual, out, stream) : fill(out, 0, stream);
  }
  ops::Staging staging(call);
  const Routes routes{x.shape[0], expert_ids.shape[1], layer.experts(),
                      ops::indices_of(staging.read_flat(expert_ids, 0))};
  Experts experts(routes, options, staging);
  const TensorView hidden = experts.expand(layer);

  const auto overlaps = [&](const std::optional<TensorView>& input) {
    return input && ops::may_overlap(*input, out);
  };
  const bool in_place = !overlaps(expert_ids) && !overlaps(expert_weights) &&
                        !overlaps(options.down_bias) && !layer.down.may_overlap(out) &&
                        (!overlaps(residual) || ops::same_elements(*residual, out));
  CombineProblem sum{.routes = routes,
                     .route_rows = experts.route_rows(),
                     .weights = ops::matrix_of(expert_weights),
                     .bias = matrix_if_any(options.down_bias),
                     .residual = matrix_if_any(residual),
                     .out = ops::matrix_of(staging.write_flat(out, 1, in_place)),
                     .width = layer.width(),
                     .dtype = layer.dtype(),
                     .out_dtype = out.dtype};
  if (!experts.try_to_finish(hidden, layer.down, sum)) {
    sum.results = ops::matrix_of(experts.contract(hidden, layer.down));
    call.launch(sum);
  }
  staging.finish();
}

}  // namespace tilewright
