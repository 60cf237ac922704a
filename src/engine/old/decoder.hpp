// A batch of sequences that grow together. Their tokens, positions and sampling options all live
// on the device, so a step needs nothing from the host, and one graph serves every step of every
// generation of that size.
#pragma once

#include "decoder/kernel_choice.hpp"
#include "decoder/ops.hpp"
#include "engine/old/forward.hpp"

namespace tilewright::llm {

/// Use it inside a Model::Scope.
class Decoder {
 public:
  Decoder(const Model& model, int sequences, int capacity);

  int sequences() const { return sequences_; }
  int capacity() const { return cache_.capacity(); }

  /// Whether its graph holds the kernels that this thread would choose now.
  bool is_up_to_date() const;

  /// Forgets all earlier sequences.
  void start(std::span<const TokenIds> prompts, const Sampling& sampling);

  /// Reads the prompts from `first` on. After the last, it chooses everyone's first token.
  void read(std::span<const TokenIds> prompts, int first);

  /// Queues one more token for each sequence.
  void step();

  /// The tokens [count, sequences] of steps that have finished. It does not wait for later ones.
  std::vector<std::int32_t> chosen(std::int64_t first_step, std::int64_t count) const;

 private:
  ops::SequenceState sequence_state() const;
  TensorView logits(std::int64_t first, std::int64_t count) const;
  void run_step(StreamRef stream) const;
  void try_capture();

  const Model& model_;
  int sequences_;
  Cache cache_;
  Buffer logits_;
  Integers state_;  // the Sampling, then the ids, the positions and the counts
  Integers history_;
  Stream reading_;
  std::unique_ptr<Graph> graph_;
  ops::KernelChoice captured_for_;
};

}  // namespace tilewright::llm
