// The engine behind tw.llm.GPT2Model.
#include "tilewright/gpt2.hpp"

#include <nanobind/stl/vector.h>

#include <chrono>

#include "module.hpp"
#include "tilewright/context.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

using Storages = std::vector<std::shared_ptr<Storage>>;

// Views the tw.Array weights of tw.llm's layers, and collects their memory.
class WeightReader {
 public:
  explicit WeightReader(Storages& storages) : storages_(storages) {}

  Gpt2Weights model(nb::handle parts) {
    Gpt2Weights weights{dense(parts.attr("wte")),
                        dense(parts.attr("wpe")),
                        {},
                        norm(parts.attr("ln_f")),
                        linear(parts.attr("lm_head"))};
    for (const nb::handle block : parts.attr("blocks")) {
      weights.blocks.push_back({norm(block.attr("ln_1")), linear(block.attr("c_attn")),
                                linear(block.attr("c_proj")), norm(block.attr("ln_2")),
                                linear(block.attr("mlp_fc")), linear(block.attr("mlp_proj")),
                                nb::cast<double>(block.attr("attention_scale"))});
    }
    return weights;
  }

 private:
  TensorView dense(nb::handle object) {
    const auto& array = nb::cast<const Array&>(object);
    storages_.push_back(array.storage);
    array.storage->use(Access::Read);
    return array.view;
  }

  NormWeights norm(nb::handle layer) {
    return {dense(layer.attr("weight")), dense(layer.attr("bias"))};
  }

  LinearWeights linear(nb::handle layer) {
    const nb::object weight = layer.attr("weight"), bias = layer.attr("bias");
    LinearWeights read;
    if (nb::isinstance<Array>(weight)) {
      read.weight = dense(weight);
    } else {
      read.weight = QuantizedView{dense(weight.attr("packed")), dense(weight.attr("scales")),
                                  nb::cast<float>(weight.attr("global_scale"))};
    }
    if (!bias.is_none()) read.bias = dense(bias);
    return read;
  }

  Storages& storages_;
};

TokenIds ids_argument(std::string_view op, nb::handle ids) {
  TokenIds read;
  for (const nb::handle id : ids) read.push_back(integer_argument({op, "an id"}, id));
  return read;
}

// A model, and the arrays that it reads.
class ArrayGpt2 {
 public:
  ArrayGpt2(nb::handle parts, std::int64_t heads, double eps, nb::handle activation) {
    Gpt2Weights weights = WeightReader(storages_).model(parts);
    weights.heads = heads;
    weights.norm_eps = eps;
    weights.activation = parse_activation(text_argument({"GPT2Model", "activation"}, activation));
    device_ = weights.token_embedding.device;
    model_.emplace(std::move(weights));
    // So that the memory outlasts whatever is queued on the model's stream.
    const StreamScope on_its_stream(device_, model_->stream());
    for (const auto& storage : storages_) storage->use(Access::Read);
  }

  const Gpt2& model() const { return *model_; }

  Array logits(nb::handle prompt) const {
    refuse_during_capture("logits");
    const TokenIds ids = ids_argument("logits", prompt);
    const Dims shape = model_->logits_shape(ids);
    const ContextScope in_its_context(model_->context());
    const StreamScope on_its_stream(device_, model_->stream());
    Array out = empty_array(shape, DType::Float32, device_);
    const GilRelease released;
    model_->logits(ids, out.view);
    return out;
  }

 private:
  Storages storages_;
  Device device_;
  std::optional<Gpt2> model_;
};

void start_generation(Generation* self, const ArrayGpt2& model, nb::handle prompts,
                      nb::handle max_new_tokens, nb::handle temperature, nb::handle top_k,
                      nb::handle top_p, std::uint64_t seed, TokenIds stop_ids, bool streaming) {
  const std::string_view op = streaming ? "stream" : "generate";
  GenerateOptions options{
      .max_new_tokens = integer_argument({op, "max_new_tokens"}, max_new_tokens),
      .temperature = number_argument({op, "temperature"}, temperature),
      .seed = seed,
      .stop_ids = std::move(stop_ids),
      .streaming = streaming};
  if (!top_k.is_none()) options.top_k = integer_argument({op, "top_k"}, top_k);
  if (!top_p.is_none()) options.top_p = number_argument({op, "top_p"}, top_p);
  std::vector<TokenIds> ids;
  for (const nb::handle prompt : prompts) ids.push_back(ids_argument(op, prompt));
  new (self) Generation(model.model(), std::move(ids), std::move(options));
}

void advance_for(Generation& generation, double seconds) {
  using Clock = std::chrono::steady_clock;
  refuse_during_capture("generate");
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  const GilRelease released;
  do {
    generation.advance();
  } while (!generation.done() && Clock::now() < deadline);
}

}  // namespace

void bind_gpt2(nb::module_& module) {
  nb::class_<ArrayGpt2>(module, "_Gpt2")
      .def(nb::init<nb::handle, std::int64_t, double, nb::handle>(), "weights"_a, "heads"_a,
           "eps"_a, "activation"_a)
      .def("logits", &ArrayGpt2::logits, "ids"_a);

  nb::class_<Generation>(module, "_Generation")
      .def("__init__", start_generation, nb::keep_alive<1, 2>(), "model"_a, "prompts"_a,
           "max_new_tokens"_a.none(), "temperature"_a.none(), "top_k"_a.none(), "top_p"_a.none(),
           "seed"_a, "stop_ids"_a, "streaming"_a)
      .def_prop_ro("done", &Generation::done)
      .def("advance", advance_for, "seconds"_a,
           "Advances once, and then again until that time is up.")
      .def(
          "tokens",
          [](const Generation& self, std::size_t sequence, std::size_t first) {
            const TokenIds& all = self.tokens().at(sequence);
            return TokenIds(all.begin() + std::min(first, all.size()), all.end());
          },
          "sequence"_a, "first"_a = 0);
}

}  // namespace tilewright::python
