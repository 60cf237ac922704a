#include "op/checks.hpp"

#include <cmath>

#include "attention/paged.hpp"
#include "core/choices.hpp"
#include "core/text.hpp"
#include "decoder/ops.hpp"
#include "engine/model.hpp"

namespace tilewright::engine {
namespace {

// Far beyond any real model, and small enough that kernels can count within a row in 32 bits.
constexpr std::int64_t kLargestSize = 1 << 22;
constexpr std::int64_t kMostPositions = 1 << 26;

template <class Value>
void require(bool holds, std::string_view op, std::string_view name, Value value,
             std::string_view expected) {
  if (!holds) throw ValueError(concat(op, ": ", name, " is ", value, "; expected ", expected));
}

// It also adds up the sizes of what it has seen.
class WeightChecker {
 public:
  WeightChecker(std::string_view op, const DecoderWeights& weights)
      : op_(op), weights_(weights), first_{"embedding", weights.embedding} {}

  Sizes model() {
    const TensorView& embedding = weights_.embedding;
    if (embedding.dtype != DType::Float32 && !is_half(embedding.dtype)) {
      throw TypeError(concat(op_, ": the dtype is ", embedding.dtype,
                             "; expected float32, float16 or bfloat16"));
    }
    const int vocabulary = sizes_.vocabulary = side("embedding", embedding.shape, 2, 0);
    const int width = sizes_.width = side("embedding", embedding.shape, 2, 1);
    heads();
    count("positions", weights_.positions, kMostPositions);
    positive("embedding_scale", weights_.embedding_scale);
    positive("logit_softcap", weights_.logit_softcap.value_or(1));

    dense("embedding", embedding, {vocabulary, width});
    if (weights_.position_embedding) {
      dense("position_embedding", *weights_.position_embedding, {weights_.positions, width});
    }
    norm("final_norm", weights_.final_norm, width);
    linear("head", weights_.head, {vocabulary, width});
    const auto* head = std::get_if<TensorView>(&weights_.head.weight);
    if (head != nullptr && head->data == embedding.data) sizes_.weight_bytes -= bytes_of(embedding);
    needs_rows_of(width);
    for (std::size_t index = 0; index < weights_.layers.size(); ++index) {
      layer(concat("layers[", index, "]."), weights_.layers[index]);
    }
    return sizes_;
  }

  void count(std::string_view name, std::int64_t value, std::int64_t most) const {
    require(value >= 1 && value <= most, op_, name, value, concat("1 to ", most));
  }

 private:
  void heads() {
    count("heads", weights_.heads, kLargestSize);
    count("kv_heads", weights_.kv_heads, kLargestSize);
    count("head_size", weights_.head_size, kLargestSize / weights_.heads);
    require(weights_.heads % weights_.kv_heads == 0, op_, "kv_heads", weights_.kv_heads,
            concat("a divisor of the ", weights_.heads, " heads"));
    if (const std::int64_t largest = ops::largest_paged_head(first_.view.device);
        weights_.head_size > largest) {
      throw ValueError(concat(op_, ": a head has ", weights_.head_size, " values; expected ",
                              largest, " at most on a GPU"));
    }
    sizes_.q_width = static_cast<int>(weights_.heads * weights_.head_size);
    sizes_.kv_width = static_cast<int>(weights_.kv_heads * weights_.head_size);
  }

  void layer(const std::string& name, const DecoderLayer& layer) {
    norm(name + "attention_norm", layer.attention_norm, sizes_.width);
    attention(name + "attention.", layer.attention);
    rms_norm(name + "post_attention_norm", layer.post_attention_norm, sizes_.width);
    norm(name + "mlp_norm", layer.mlp_norm, sizes_.width);
    std::visit([&](const auto& weights) { mlp(name + "mlp.", weights); }, layer.mlp);
    rms_norm(name + "post_mlp_norm", layer.post_mlp_norm, sizes_.width);
  }

  void attention(const std::string& name, const AttentionWeights& weights) {
    const std::int64_t head_size = weights_.head_size;
    const std::int64_t all = sizes_.q_width + 2 * std::int64_t{sizes_.kv_width};
    count(concat("the length of ", name, "qkv"), std::ssize(weights.qkv), 3);
    std::int64_t left = all;
    for (const LinearWeights& part : weights.qkv) {
      const std::string part_name = concat(name, "qkv[", &part - weights.qkv.data(), "]");
      const bool is_last = &part == &weights.qkv.back();
      const std::int64_t rows = is_last ? left : side(part_name, shape_of(part), 2, 0);
      linear(part_name, part, {rows, sizes_.width});
      left -= rows;
    }
    linear(name + "out", weights.out, {sizes_.width, sizes_.q_width});
    positive(name + "scale", weights.scale);
    positive(name + "softcap", weights.softcap.value_or(1));
    require(weights.window.value_or(1) >= 1, op_, name + "window", weights.window.value_or(1),
            "1 or more");
    if (weights.sinks) dense(name + "sinks", *weights.sinks, {weights_.heads});

    rms_norm(name + "q_norm", weights.q_norm, head_size);
    rms_norm(name + "k_norm", weights.k_norm, head_size);
    const auto settings = [](const std::optional<Norm>& norm) {
      return norm ? std::pair(norm->eps, norm->weight_offset) : std::pair(-1.0, 0.0);
    };
    if (settings(weights.q_norm) != settings(weights.k_norm)) {
      throw ValueError(
          concat(op_, ": ", name, "q_norm and k_norm differ in more than their weights"));
    }
    if (weights.rope) {
      require(head_size % 2 == 0, op_, "head_size", head_size, "an even number, for RoPE");
      positive(name + "rope.factor", weights.rope->factor);
      ops::check_dense(op_, first_,
                       {name + "rope.inverse_frequencies", weights.rope->inverse_frequencies},
                       DType::Float32, {head_size / 2});
    }
    needs_rows_of(all + sizes_.q_width);
  }

  void mlp(const std::string& name, const MlpWeights& weights) {
    check_activation(op_, weights.activation, name + "activation");
    const int inner = side(name + "up.weight", shape_of(weights.up), 2, 0);
    if (weights.gate) linear(name + "gate", *weights.gate, {inner, sizes_.width});
    linear(name + "up", weights.up, {inner, sizes_.width});
    linear(name + "down", weights.down, {sizes_.width, inner});
    needs_rows_of(inner + inner / 2);  // with room for a copy in FP8
  }

  void mlp(const std::string& name, const ExpertWeights& weights) {
    check_activation(op_, weights.activation, name + "activation");
    const int experts = side(name + "up.weight", shape_of(weights.up), 3, 0);
    const int inner = side(name + "up.weight", shape_of(weights.up), 3, 1);
    ops::check_routing(op_, name + "router", experts, weights.top_k);
    positive(name + "swiglu_limit", weights.swiglu_limit.value_or(1));
    if (weights.swiglu_limit && weights.activation != Activation::Silu) {
      throw ValueError(concat(op_, ": ", name, "swiglu_limit needs the activation silu"));
    }
    linear(name + "router", weights.router, {experts, sizes_.width});
    linear(name + "gate", weights.gate, {experts, inner, sizes_.width});
    linear(name + "up", weights.up, {experts, inner, sizes_.width});
    linear(name + "down", weights.down, {experts, sizes_.width, inner});
    ops::check_expert_formats(op_, name, weights);
    needs_rows_of(weights.top_k * (inner + sizes_.width) + 2 * experts);
  }

  void linear(const std::string& name, const LinearWeights& layer, const Dims& shape) {
    if (layer.bias) dense(name + ".bias", *layer.bias, {shape.begin(), shape.end() - 1});
    const auto* quantized = std::get_if<QuantizedView>(&layer.weight);
    if (quantized == nullptr)
      return dense(name + ".weight", std::get<TensorView>(layer.weight), shape);

    if (const Dims given = dequantize_shape(*quantized, op_, name); given != shape) {
      throw ValueError(concat(op_, ": ", name, ".weight has shape ", given, "; expected ", shape));
    }
    ops::check_same_device(op_, first_, {name, quantized->packed});
    if (first_.view.device.is_cuda() && first_.view.dtype == DType::Float32) {
      throw TypeError(concat(op_, ": the dtype is float32, but ", name,
                             " is quantized, which on a GPU needs float16 or bfloat16"));
    }
    sizes_.weight_bytes += bytes_of(quantized->packed) + bytes_of(quantized->scales);
  }

  void norm(const std::string& name, const Norm& norm, std::int64_t width) {
    dense(name + ".weight", norm.weight, {width});
    if (norm.bias) dense(name + ".bias", *norm.bias, {width});
    require(std::isfinite(norm.eps) && norm.eps >= 0, op_, name + ".eps", norm.eps,
            "a finite number >= 0");
    require(norm.bias ? norm.weight_offset == 0 : std::isfinite(norm.weight_offset), op_,
            name + ".weight_offset", norm.weight_offset, "a finite number, and 0 beside a bias");
  }

  void rms_norm(const std::string& name, const std::optional<Norm>& given, std::int64_t width) {
    if (!given) return;
    if (given->bias) throw ValueError(concat(op_, ": ", name, " has a bias; expected an RMSNorm"));
    norm(name, *given, width);
  }

  void dense(const std::string& name, const TensorView& view, const Dims& shape) {
    ops::check_same_dtype(op_, first_, {name, view});
    ops::check_dense(op_, first_, {name, view}, view.dtype, shape);
    sizes_.weight_bytes += bytes_of(view);
  }

  int side(std::string_view name, const Dims& shape, int rank, int axis) const {
    if (shape.size() == rank && shape[axis] >= 1 && shape[axis] <= kLargestSize) {
      return static_cast<int>(shape[axis]);
    }
    throw ValueError(concat(op_, ": ", name, " has shape ", shape, "; expected ",
                            rank == 2 ? "a matrix" : "a bank of matrices", " with sides from 1 to ",
                            kLargestSize));
  }

  void positive(std::string_view name, double value) const {
    require(std::isfinite(value) && value > 0, op_, name, value, "a finite number above 0");
  }

  // Beside the residual stream, its norm, and a branch's result.
  void needs_rows_of(std::int64_t values) {
    const std::int64_t bytes = (values + 3 * sizes_.width) * size_of(first_.view.dtype);
    sizes_.row_bytes = std::max(sizes_.row_bytes, bytes);
  }

  static std::int64_t bytes_of(const TensorView& view) {
    return view.numel() * size_of(view.dtype);
  }

  std::string_view op_;
  const DecoderWeights& weights_;
  ops::Argument first_;
  Sizes sizes_;
};

}  // namespace

Dims shape_of(const LinearWeights& layer) {
  const auto* quantized = std::get_if<QuantizedView>(&layer.weight);
  return quantized != nullptr ? dequantize_shape(*quantized)
                              : std::get<TensorView>(layer.weight).shape;
}

Sizes checked_sizes(const DecoderWeights& weights, const EngineOptions& options) {
  WeightChecker check(options.name, weights);
  check.count("cache_tokens", options.cache_tokens.value_or(1), std::int64_t{1} << 32);
  check.count("max_batch", options.max_batch, 1 << 12);
  check.count("step_tokens", options.step_tokens.value_or(1), 1 << 16);
  return check.model();
}

void check_ids(std::string_view op, std::string_view name, std::span<const std::int64_t> ids,
               std::int64_t new_tokens, const Model& model) {
  const std::int64_t length = std::ssize(ids), vocabulary = model.sizes.vocabulary;
  if (length == 0) throw ValueError(concat(op, ": ", name, " is empty; expected one id or more"));
  const auto check_length = [&](std::int64_t most, std::string_view limit) {
    if (length > most) {
      throw ValueError(concat(op, ": ", name, " is too long, at ", length, " tokens; expected ",
                              most, " at most, the model's ", limit));
    }
    if (new_tokens > most - length) {
      throw ValueError(concat(op, ": ", name, " is too long, at ", length,
                              " tokens, for max_new_tokens=", new_tokens, "; the model's ", limit,
                              ", ", most, ", leaves room for ", most - length));
    }
  };
  check_length(model.weights.positions,
               model.weights.position_embedding ? "n_positions" : "context length");
  if (new_tokens > 0 && model.options.cache_tokens)
    check_length(*model.options.cache_tokens, "cache_tokens");
  for (std::int64_t index = 0; index < length; ++index) {
    if (ids[index] >= 0 && ids[index] < vocabulary) continue;
    throw ValueError(concat(op, ": ", name, " has id ", ids[index], " at position ", index,
                            ", which is out of range; expected 0 to ", vocabulary - 1,
                            " for a vocabulary of ", vocabulary));
  }
}

void check_options(std::string_view op, const GenerateOptions& options) {
  const std::int64_t top_k = options.top_k.value_or(1);
  const double top_p = options.top_p.value_or(1), min_p = options.min_p.value_or(0);
  const double penalty = options.repetition_penalty.value_or(1);
  require(options.max_new_tokens >= 0, op, "max_new_tokens", options.max_new_tokens, "0 or more");
  require(std::isfinite(options.temperature) && options.temperature >= 0, op, "temperature",
          options.temperature, "a finite number >= 0");
  require(top_k >= 1, op, "top_k", top_k, "1 or more");
  require(top_p > 0 && top_p <= 1, op, "top_p", top_p, "a number above 0, and 1 at most");
  require(min_p >= 0 && min_p <= 1, op, "min_p", min_p, "a number from 0 to 1");
  require(std::isfinite(penalty) && penalty > 0, op, "repetition_penalty", penalty,
          "a finite number above 0");
}

}  // namespace tilewright::engine
