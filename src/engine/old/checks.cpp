#include "op/checks.hpp"

#include <cmath>

#include "attention/attention.hpp"
#include "core/text.hpp"
#include "engine/old/model.hpp"

namespace tilewright::llm {
namespace {

constexpr std::string_view kOp = "GPT2Model";

// Far beyond any real model, and small enough that kernels can count within a row in 32 bits.
constexpr std::int64_t kLargestSize = 1 << 22;

class WeightChecker {
 public:
  explicit WeightChecker(const TensorView& embedding) : first_{"token_embedding", embedding} {}

  void dense(const std::string& name, const TensorView& view, const Dims& shape) const {
    ops::check_same_dtype(kOp, first_, {name, view});
    ops::check_dense(kOp, first_, {name, view}, view.dtype, shape);
  }

  void norm(const std::string& name, const NormWeights& norm, int width) const {
    dense(name + ".weight", norm.weight, {width});
    dense(name + ".bias", norm.bias, {width});
  }

  void linear(const std::string& name, const LinearWeights& layer, int out, int in) const {
    if (layer.bias) dense(name + ".bias", *layer.bias, {out});
    const auto* quantized = std::get_if<QuantizedView>(&layer.weight);
    if (quantized == nullptr) {
      return dense(name + ".weight", std::get<TensorView>(layer.weight), {out, in});
    }
    check_shape(name + ".weight", dequantize_shape(*quantized, kOp, name), {out, in});
    ops::check_same_device(kOp, first_, {name, quantized->packed});
    if (first_.view.device.is_cuda() && first_.view.dtype == DType::Float32) {
      throw TypeError(concat(kOp, ": the dtype is float32, but ", name,
                             " is NVFP4, which on a GPU needs float16 or bfloat16"));
    }
  }

 private:
  static void check_shape(const std::string& name, const Dims& given, const Dims& expected) {
    if (given == expected) return;
    throw ValueError(concat(kOp, ": ", name, " has shape ", given, "; expected ", expected));
  }

  ops::Argument first_;
};

int matrix_side(std::string_view name, const TensorView& matrix, int axis) {
  if (matrix.rank() == 2 && matrix.shape[axis] >= 1 && matrix.shape[axis] <= kLargestSize) {
    return static_cast<int>(matrix.shape[axis]);
  }
  throw ValueError(concat(kOp, ": ", name, " has shape ", matrix.shape,
                          "; expected a matrix with sides from 1 to ", kLargestSize));
}

void check_heads(const Gpt2Weights& weights, int width) {
  if (weights.heads < 1 || width % weights.heads != 0) {
    throw ValueError(concat(kOp, ": there are ", weights.heads,
                            " heads; expected a divisor of the width, ", width));
  }
  const std::int64_t size = width / weights.heads;
  const std::int64_t largest = ops::largest_head_size(weights.token_embedding.device);
  if (size > largest) {
    throw ValueError(concat(kOp, ": a head has ", size, " values (n_embd / n_head); expected ",
                            largest, " at most on a GPU"));
  }
}

}  // namespace

Sizes checked_sizes(const Gpt2Weights& weights) {
  const TensorView& embedding = weights.token_embedding;
  if (embedding.dtype != DType::Float32 && !is_half(embedding.dtype)) {
    throw TypeError(
        concat(kOp, ": the dtype is ", embedding.dtype, "; expected float32, float16 or bfloat16"));
  }
  const int vocabulary = matrix_side("token_embedding", embedding, 0);
  const int width = matrix_side("token_embedding", embedding, 1);
  const int positions = matrix_side("position_embedding", weights.position_embedding, 0);
  check_heads(weights, width);
  if (!std::isfinite(weights.norm_eps) || weights.norm_eps < 0) {
    throw ValueError(
        concat(kOp, ": norm_eps is ", weights.norm_eps, "; expected a finite number >= 0"));
  }

  const WeightChecker check(embedding);
  check.dense("token_embedding", embedding, {vocabulary, width});
  check.dense("position_embedding", weights.position_embedding, {positions, width});
  check.norm("final_norm", weights.final_norm, width);
  check.linear("head", weights.head, vocabulary, width);
  int widest = 3 * width;
  for (const Gpt2Block& block : weights.blocks) {
    const std::string name = concat("blocks[", &block - weights.blocks.data(), "].");
    const int inner = matrix_side(name + "mlp_up.weight", rows_of(block.mlp_up), 0);
    widest = std::max(widest, inner);
    check.norm(name + "attention_norm", block.attention_norm, width);
    check.linear(name + "qkv", block.qkv, 3 * width, width);
    check.linear(name + "attention_out", block.attention_out, width, width);
    check.norm(name + "mlp_norm", block.mlp_norm, width);
    check.linear(name + "mlp_up", block.mlp_up, inner, width);
    check.linear(name + "mlp_down", block.mlp_down, width, inner);
    if (!std::isfinite(block.attention_scale) || block.attention_scale <= 0) {
      throw ValueError(concat(kOp, ": ", name, "attention_scale is ", block.attention_scale,
                              "; expected a finite number above 0"));
    }
  }
  return {vocabulary, positions, width, static_cast<int>(weights.heads), widest};
}

void check_ids(std::string_view op, std::string_view name, std::span<const std::int64_t> ids,
               std::int64_t new_tokens, const Sizes& sizes) {
  const std::int64_t length = std::ssize(ids);
  if (length == 0) throw ValueError(concat(op, ": ", name, " is empty; expected one id or more"));
  if (length > sizes.positions) {
    throw ValueError(concat(op, ": ", name, " is too long, at ", length, " tokens; expected ",
                            sizes.positions, " at most, the model's n_positions"));
  }
  if (new_tokens > sizes.positions - length) {
    throw ValueError(concat(op, ": ", name, " is too long, at ", length,
                            " tokens, for max_new_tokens=", new_tokens,
                            "; the model's n_positions, ", sizes.positions, ", leaves room for ",
                            sizes.positions - length));
  }
  for (std::int64_t index = 0; index < length; ++index) {
    if (ids[index] >= 0 && ids[index] < sizes.vocabulary) continue;
    throw ValueError(concat(op, ": ", name, " has id ", ids[index], " at position ", index,
                            ", which is out of range; expected 0 to ", sizes.vocabulary - 1,
                            " for a vocabulary of ", sizes.vocabulary));
  }
}

void check_options(std::string_view op, const GenerateOptions& options) {
  const auto require = [&](bool holds, const char* name, auto value, const char* expected) {
    if (!holds) throw ValueError(concat(op, ": ", name, " is ", value, "; expected ", expected));
  };
  const std::int64_t top_k = options.top_k.value_or(1);
  const double top_p = options.top_p.value_or(1);
  require(options.max_new_tokens >= 0, "max_new_tokens", options.max_new_tokens, "0 or more");
  require(std::isfinite(options.temperature) && options.temperature >= 0, "temperature",
          options.temperature, "a finite number >= 0");
  require(top_k >= 1, "top_k", top_k, "1 or more");
  require(top_p > 0 && top_p <= 1, "top_p", top_p, "a number above 0, and 1 at most");
}

}  // namespace tilewright::llm
