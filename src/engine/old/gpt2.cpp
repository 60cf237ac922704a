#include "tilewright/gpt2.hpp"

#include "core/portable.hpp"
#include "core/text.hpp"
#include "engine/old/decoder.hpp"
#include "op/checks.hpp"

namespace tilewright {
namespace llm {
namespace {

// Caches grow in steps of this many tokens, so that similar requests share one.
constexpr int kCapacityStep = 32;

// A cache is kept between calls if it holds no more than this many sequences of full length.
constexpr int kKeptSequences = 4;

std::unique_ptr<Stream> stream_in_place_of_default(Device device) {
  if (!device.is_cuda() || current_stream(device).handle != nullptr) return nullptr;
  return std::make_unique<Stream>(device);
}

}  // namespace

Model::Model(Gpt2Weights its_weights)
    : weights(std::move(its_weights)),
      sizes(checked_sizes(weights)),
      device(weights.token_embedding.device),
      dtype(weights.token_embedding.dtype),
      context(current_context()),
      own_stream(stream_in_place_of_default(device)),
      stream(own_stream ? own_stream->handle() : current_stream(device).handle,
             current_stream(device).scratch) {
  order_after(device, stream, current_stream(device));
}

Model::~Model() = default;

std::unique_ptr<Decoder> Model::lend_decoder(int sequences, int length) {
  std::unique_ptr<Decoder> spare;
  {
    const std::lock_guard lock(spare_mutex_);
    spare.swap(spare_);
  }
  // A larger cache would serve, but might get other kernels: results would depend on past calls.
  const int capacity = std::min(round_up(length, kCapacityStep), sizes.positions);
  if (spare && spare->sequences() == sequences && spare->capacity() == capacity &&
      spare->is_up_to_date()) {
    return spare;
  }
  spare.reset();  // first, so that the two never count against a budget together
  return std::make_unique<Decoder>(*this, sequences, capacity);
}

void Model::take_back(std::unique_ptr<Decoder> decoder) noexcept {
  const std::int64_t tokens = std::int64_t{decoder->sequences()} * decoder->capacity();
  if (tokens > kKeptSequences * sizes.positions) return;
  const std::lock_guard lock(spare_mutex_);
  spare_.swap(decoder);
}

}  // namespace llm

Gpt2::Gpt2(Gpt2Weights weights) : model_(std::make_shared<llm::Model>(std::move(weights))) {}

const std::shared_ptr<Context>& Gpt2::context() const { return model_->context; }

StreamRef Gpt2::stream() const { return model_->stream; }

Dims Gpt2::logits_shape(std::span<const std::int64_t> ids) const {
  llm::check_ids("logits", "the prompt", ids, 0, model_->sizes);
  return {std::ssize(ids), model_->sizes.vocabulary};
}

void Gpt2::logits(std::span<const std::int64_t> ids, const TensorView& out) const {
  ops::check_output("logits", {"the model", model_->weights.token_embedding}, {"out", out},
                    logits_shape(ids));
  if (out.dtype != DType::Float32) {
    throw TypeError(concat("logits: out has dtype ", out.dtype, "; expected float32"));
  }
  if (!out.is_contiguous()) {
    throw ValueError(concat("logits: out has strides ", out.strides, "; expected no gaps"));
  }
  const llm::Model::Scope scope(*model_);
  const TokenIds prompt(ids.begin(), ids.end());
  llm::Prompts(*model_, {&prompt, 1}).all_logits(out);
}

std::vector<TokenIds> Gpt2::generate(const std::vector<TokenIds>& prompts,
                                     const GenerateOptions& options) const {
  Generation generation(*this, prompts, options);
  while (!generation.done()) generation.advance();
  return generation.tokens();
}

}  // namespace tilewright
