#include "grouped/run.hpp"

#include <utility>

#include "formats/matrices.hpp"
#include "grouped/cpu/grouped.hpp"
#include "grouped/cuda/gpu.hpp"
#include "op/copy.hpp"

namespace tilewright::ops {
namespace {

bool kernels_decode_tokens(const GroupedProduct& product) {
  const auto tokens = format_of(product.a), weights = format_of(product.b);
  if (tokens == QuantizedFormat::Nvfp4) return !weights || weights == tokens;
  return !tokens;
}

// Makes the tokens dense, in scratch memory that it returns. Their global scale stays where it is.
// So do FP8's block scales, beside FP8 weights: the kernel applies them to its sums, with no
// rounding.
Buffer dequantize_tokens(const Call& call, GroupedProduct& product, std::int64_t rows) {
  GemmProblem& gemm = product.gemm;
  const std::int64_t bytes = round_up(rows * gemm.k * size_of(gemm.dtype), 16);
  Buffer memory = call.scratch(bytes + sizeof(float));
  const Scales rest{.factor = product.a.factor,
                    .factors = product.a.factors,
                    .factor_stride = product.a.factor_stride};
  formats::DequantizeProblem problem{
      {1, rows, {gemm.a, product.a, gemm.k}, {memory.data(), gemm.k, 1}, gemm.dtype}};
  problem.quantized.scales.factor = 1;
  problem.quantized.scales.factors = nullptr;
  if (product.a.format == QuantizedFormat::Fp8 && format_of(product.b) == QuantizedFormat::Fp8) {
    void* one = static_cast<std::byte*>(memory.data()) + bytes;
    fill(call, TensorView::contiguous(one, DType::Float32, {1}, call.device()), 1);
    product.token_scales = std::exchange(problem.quantized.scales.blocks, Matrix{one});
  }
  if (gemm.k > 0) call.launch(problem);
  gemm.a = problem.dense;
  product.a = rest;
  return memory;
}

}  // namespace

void run_grouped(const Call& call, const GroupedProblem& problem, std::span<std::byte> workspace) {
  const auto on_cpu = [&] {
    std::string kernel = "openblas_grouped";
    if (const auto format = format_of(problem.products[0].b))
      kernel.append("_").append(name_of(*format));
    call.record(kernel, Tier::Cpu, KernelType::CPU_BLAS);
    cpu::grouped(problem);
  };
  call.dispatch(on_cpu, [&] {
    if (try_fp8_on_gpu(call, problem)) return;
    GroupedProblem readable = problem;
    Buffer tokens[2];
    for (int side = 0; side < problem.product_count; ++side) {
      if (kernels_decode_tokens(problem.products[side])) continue;
      tokens[side] = dequantize_tokens(call, readable.products[side], problem.groups.capacity);
    }
    run_grouped_on_gpu(call, readable, workspace);
  });
}

}  // namespace tilewright::ops
