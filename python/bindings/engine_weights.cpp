#include "engine_weights.hpp"

#include "quantized.hpp"

namespace tilewright::python {
namespace {

class WeightReader {
 public:
  WeightReader(std::string_view op, Storages& storages) : op_(op), storages_(storages) {}

  DecoderWeights decoder(nb::handle of) const {
    DecoderWeights weights{
        .embedding = dense(of, "embedding"),
        .embedding_scale = number(of, "embedding_scale"),
        .position_embedding = optional(&WeightReader::dense, of, "position_embedding"),
        .final_norm = norm(of, "final_norm"),
        .head = linear(of, "head"),
        .logit_softcap = optional(&WeightReader::number, of, "logit_softcap"),
        .positions = integer(of, "positions"),
        .heads = integer(of, "heads"),
        .kv_heads = integer(of, "kv_heads"),
        .head_size = integer(of, "head_size")};
    for (const nb::handle layer : of.attr("layers")) {
      weights.layers.push_back({norm(layer, "attention_norm"), attention(layer.attr("attention")),
                                norm(layer, "mlp_norm"), mlp(layer.attr("mlp")),
                                optional(&WeightReader::norm, layer, "post_attention_norm"),
                                optional(&WeightReader::norm, layer, "post_mlp_norm")});
    }
    return weights;
  }

 private:
  AttentionWeights attention(nb::handle of) const {
    AttentionWeights weights{.qkv = {},
                             .out = linear(of, "out"),
                             .scale = number(of, "scale"),
                             .window = optional(&WeightReader::integer, of, "window"),
                             .softcap = optional(&WeightReader::number, of, "softcap"),
                             .sinks = optional(&WeightReader::dense, of, "sinks"),
                             .q_norm = optional(&WeightReader::norm, of, "q_norm"),
                             .k_norm = optional(&WeightReader::norm, of, "k_norm")};
    for (const nb::handle part : of.attr("qkv")) weights.qkv.push_back(as_linear(part));
    if (const nb::object rope = of.attr("rope"); !rope.is_none()) {
      weights.rope = {dense(rope, "inverse_frequencies"), number(rope, "factor")};
    }
    return weights;
  }

  std::variant<MlpWeights, ExpertWeights> mlp(nb::handle of) const {
    const Activation activation =
        parse_activation(text_argument({op_, "activation"}, of.attr("activation")), op_);
    if (!nb::hasattr(of, "router")) {
      return MlpWeights{optional(&WeightReader::linear, of, "gate"), linear(of, "up"),
                        linear(of, "down"), activation};
    }
    return ExpertWeights{.router = linear(of, "router"),
                         .top_k = integer(of, "top_k"),
                         .renormalize = flag(of, "renormalize"),
                         .gate = linear(of, "gate"),
                         .up = linear(of, "up"),
                         .down = linear(of, "down"),
                         .activation = activation,
                         .swiglu_limit = optional(&WeightReader::number, of, "swiglu_limit")};
  }

  LinearWeights as_linear(nb::handle layer) const {
    const nb::object weight = layer.attr("weight");
    return {is_quantized(weight) ? tilewright::Operand(quantized(weight)) : dense(layer, "weight"),
            optional(&WeightReader::dense, layer, "bias"), flag(layer, "fp8_input")};
  }

  QuantizedView quantized(nb::handle of) const {
    const bool is_one_number = !nb::isinstance<Array>(of.attr("global_scale"));
    return {.packed = dense(of, "packed"),
            .scales = dense(of, "scales"),
            .global_scale = is_one_number
                                ? GlobalScale(static_cast<float>(number(of, "global_scale")))
                                : dense(of, "global_scale"),
            .format = parse_format(text_argument({op_, "format"}, of.attr("format")), op_),
            .block = block_argument(op_, of.attr("block")),
            .zero_points = optional(&WeightReader::dense, of, "zero_points")};
  }

  // Each of these reads one attribute.

  LinearWeights linear(nb::handle of, const char* name) const { return as_linear(of.attr(name)); }

  Norm norm(nb::handle of, const char* name) const {
    const nb::object layer = of.attr(name);
    return {dense(layer, "weight"), optional(&WeightReader::dense, layer, "bias"),
            number(layer, "eps"), number(layer, "weight_offset")};
  }

  TensorView dense(nb::handle of, const char* name) const {
    const nb::object object = of.attr(name);
    if (!nb::isinstance<Array>(object)) {
      throw TypeError(
          message(Name{op_, name}, " is a ", class_name(object), "; expected a tw.Array"));
    }
    const auto& array = nb::cast<const Array&>(object);
    storages_.push_back(array.storage);
    array.storage->use(Access::Read);
    return array.view;
  }

  double number(nb::handle of, const char* name) const {
    return number_argument({op_, name}, of.attr(name));
  }
  std::int64_t integer(nb::handle of, const char* name) const {
    return integer_argument({op_, name}, of.attr(name));
  }
  bool flag(nb::handle of, const char* name) const {
    return flag_argument({op_, name}, of.attr(name));
  }

  template <class Value>
  std::optional<Value> optional(Value (WeightReader::*read)(nb::handle, const char*) const,
                                nb::handle of, const char* name) const {
    if (of.attr(name).is_none()) return std::nullopt;
    return (this->*read)(of, name);
  }

  std::string_view op_;
  Storages& storages_;
};

}  // namespace

DecoderWeights decoder_weights(std::string_view op, nb::handle decoder, Storages& storages) {
  return WeightReader(op, storages).decoder(decoder);
}

}  // namespace tilewright::python
