#include "engine/old/decoder.hpp"

#include <cstring>

namespace tilewright::llm {
namespace {

using ops::kSamplingWords;

std::size_t state_words(std::size_t sequences) { return kSamplingWords + 3 * sequences; }

}  // namespace

Decoder::Decoder(const Model& model, int sequences, int capacity)
    : model_(model),
      sequences_(sequences),
      cache_(model, sequences, capacity),
      logits_(sequences * ops::logits_pitch(model.sizes.vocabulary) * sizeof(float), model.device,
              model.stream),
      state_(model, state_words(sequences), model.stream),
      history_(model, static_cast<std::size_t>(sequences) * capacity, model.stream),
      reading_(model.device) {}

bool Decoder::is_up_to_date() const {
  return graph_ == nullptr ||
         captured_for_ == ops::KernelChoice::current(model_.device, model_.dtype);
}

ops::SequenceState Decoder::sequence_state() const {
  const auto array = [&](int index) {
    return state_.view(kSamplingWords + index * sequences_, {sequences_});
  };
  return {.sampling = state_.view(0, {kSamplingWords}),
          .ids = array(0),
          .positions = array(1),
          .counts = array(2),
          .history = history_.view(0, {capacity(), sequences_})};
}

TensorView Decoder::logits(std::int64_t first, std::int64_t count) const {
  const std::int64_t vocabulary = model_.sizes.vocabulary;
  const std::int64_t pitch = ops::logits_pitch(vocabulary);
  return {logits_.data() + first * pitch * sizeof(float),
          DType::Float32,
          model_.device,
          {count, vocabulary},
          {pitch, 1}};
}

void Decoder::start(std::span<const TokenIds> prompts, const Sampling& sampling) {
  std::vector<std::int32_t> state(state_words(sequences_));
  std::memcpy(state.data(), &sampling, sizeof sampling);
  std::int32_t* position = &state[kSamplingWords + sequences_];
  for (const TokenIds& prompt : prompts) *position++ = static_cast<int>(prompt.size()) - 1;
  state_.write(state, model_.stream);
}

void Decoder::read(std::span<const TokenIds> prompts, int first) {
  const std::int64_t count = std::ssize(prompts);
  Prompts(model_, prompts).last_logits(cache_, first, logits(first, count));
  if (first + count < sequences_) return;
  ops::sample(logits(0, sequences_), sequence_state(), model_.stream);
}

void Decoder::run_step(StreamRef stream) const {
  const ops::SequenceState state = sequence_state();
  step_logits(model_, state.ids, state.positions, cache_, logits(0, sequences_), stream);
  ops::sample(logits(0, sequences_), state, stream);
}

void Decoder::try_capture() {
  captured_for_ = ops::KernelChoice::current(model_.device, model_.dtype);
  auto graph = std::make_unique<Graph>(model_.device);
  try {
    run_step(graph->begin_capture());
    graph->end_capture();
  } catch (const CudaError&) {
    // Another library spoils a capture by waiting for the whole device. Any other fault will show
    // again when the step runs by itself.
    return;
  }
  graph_ = std::move(graph);
}

void Decoder::step() {
  if (model_.device.is_cuda() && graph_ == nullptr) try_capture();
  graph_ != nullptr ? graph_->replay(model_.stream) : run_step(model_.stream);
}

std::vector<std::int32_t> Decoder::chosen(std::int64_t first_step, std::int64_t count) const {
  return history_.read(first_step * sequences_, count * sequences_, reading_);
}

}  // namespace tilewright::llm
