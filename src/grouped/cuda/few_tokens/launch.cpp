#include "grouped/cuda/few_tokens/launch.hpp"

#include "formats/dispatch.hpp"

namespace tilewright::gpu::few_tokens {
namespace {

Bank bank_of(const Matrix& matrix, int element_bytes) {
  return {static_cast<const std::byte*>(matrix.data), matrix.outer_stride * element_bytes,
          static_cast<unsigned>(matrix.row_stride * element_bytes)};
}

Table table_of(const Matrix& matrix, DType dtype) {
  return {static_cast<std::byte*>(matrix.data), matrix.row_stride * size_of(dtype),
          matrix.col_stride * size_of(dtype)};
}

Weights weights_of(const GroupedProduct& product) {
  const GemmProblem& gemm = product.gemm;
  const Scales& first = product.b;
  const Scales& second = gemm.gated ? product.up : first;
  const int unit = first.quantized() ? 1 : size_of(gemm.dtype);
  const int bits = first.quantized() ? info_of(first.format).bits : 16;
  return {.codes = {bank_of(gemm.b, unit), bank_of(gemm.gated ? gemm.up : gemm.b, unit)},
          .scales = {bank_of(first.blocks, size_of(first.dtype)),
                     bank_of(second.blocks, size_of(first.dtype))},
          .second_half = gemm.gated ? 0U : FewTokensPlan::kRows / 2,
          .chunks = static_cast<int>(gemm.k * bits / 128),
          .scale_dtype = first.dtype,
          .log_rows = first.log_rows,
          .log_cols = first.log_cols,
          .has_zero_points = first.has_zero_points(),
          .zero_points = {bank_of(first.zero_points, 1), bank_of(second.zero_points, 1)}};
}

void set_epilogue(Params& params, const GroupedProduct& product, const RouteGroups& routes) {
  const GemmProblem& gemm = product.gemm;
  params.activation = gemm.epilogue.activation;
  params.out_dtype = gemm.out_dtype;
  params.limit = product.gate.limit;
  for (const int half : {0, 1}) {
    const bool is_up = gemm.gated && half == 1;
    const Scales& scales = is_up ? product.up : product.b;
    params.factors[half] = product.a.factor * scales.factor;
    params.matrix_factors[half] =
        table_of({const_cast<float*>(scales.factors), scales.factor_stride}, DType::Float32);
    const Matrix& bias = is_up              ? product.gate.up_bias
                         : gemm.gated       ? product.gate.gate_bias
                         : routes.top_k > 0 ? routes.bias
                                            : gemm.epilogue.bias;
    params.biases[half] = table_of(bias, gemm.dtype);
  }
  params.route_weights = table_of(routes.weights, DType::Float32);
  params.residual = table_of(gemm.epilogue.c, gemm.dtype);
  params.out = table_of(gemm.out, gemm.out_dtype);
}

}  // namespace

void run(const GroupedProblem& problem, const RouteGroups& routes, const FewTokensPlan& plan,
         void* stream) {
  const GroupedProduct& product = problem.products[0];
  const GemmProblem& gemm = product.gemm;
  const IndexVector& ids = problem.groups.indices;
  const bool is_layer = routes.top_k == 0;

  Params params{};
  params.steps = plan.steps;
  params.stages = plan.stages;
  params.n = gemm.n;
  params.tile_cols = FewTokensPlan::kRows / (gemm.gated ? 2 : 1);
  params.top_k = is_layer ? FewTokensPlan::kTokens : routes.top_k;
  params.tile_tokens = is_layer ? FewTokensPlan::kTokens : 1;
  params.rows = static_cast<int>(gemm.m);
  params.matrices = problem.groups.matrices;
  params.gated = gemm.gated;
  params.gathers = routes.gathers;
  params.is_ready_early = routes.is_ready_early;
  params.has_64_bit_ids = ids.dtype == DType::Int64;
  params.ids = table_of({const_cast<void*>(ids.data), ids.stride}, ids.dtype);
  params.x = bank_of(gemm.a, size_of(gemm.dtype));
  params.weights = weights_of(product);
  set_epilogue(params, product, routes);
  const unsigned ctas = ceil_div(params.n, params.tile_cols);

  const unsigned together = routes.are_summed() ? params.top_k : 1;
  const auto tokens = static_cast<unsigned>(ceil_div(gemm.m, params.top_k));
  const Launch launch{params,
                      {ctas, is_layer ? 1 : params.top_k / together, tokens},
                      static_cast<unsigned>(plan.splits),
                      together,
                      gemm.dtype,
                      stream};
  if (!product.b.quantized()) return launch_dense(launch);
  with_format(product.b.format,
              [&](auto format) { launch_quantized<decltype(format)::value>(launch); });
}

}  // namespace tilewright::gpu::few_tokens
