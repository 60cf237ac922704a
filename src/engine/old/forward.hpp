// The forward pass, over whole prompts or over one more token of each sequence.
#pragma once

#include "attention/attention.hpp"
#include "engine/old/model.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::llm {

/// A model's numbers on its device.
class Integers {
 public:
  Integers(const Model& model, std::size_t count, StreamRef stream)
      : memory_(count * sizeof(std::int32_t), model.device, stream) {}

  TensorView view(std::int64_t first, const Dims& shape) const {
    return TensorView::contiguous(memory_.data() + first * sizeof(std::int32_t), DType::Int32,
                                  shape, memory_.device());
  }

  // Both wait for the stream.
  void write(std::span<const std::int32_t> values, StreamRef stream) const;
  std::vector<std::int32_t> read(std::int64_t first, std::int64_t count, StreamRef stream) const;

 private:
  Buffer memory_;
};

/// Every block's keys and values for a batch of sequences.
class Cache {
 public:
  Cache(const Model& model, int sequences, int capacity);

  int capacity() const { return capacity_; }

  /// One block's, for the sequences [first, first + count).
  ops::KvCacheView of(std::size_t block, std::int64_t first, std::int64_t count) const;

 private:
  const Model& model_;
  int sequences_;
  int capacity_;
  std::int64_t sequence_bytes_;  // of one block's keys
  Buffer memory_;
};

/// Prompts, packed end to end on the model's device.
class Prompts {
 public:
  Prompts(const Model& model, std::span<const TokenIds> prompts);

  /// out [rows, vocabulary] gets every token's logits.
  void all_logits(const TensorView& out) const;

  /// Fills the cache from `first_sequence` on. out [prompts, vocabulary] gets the logits of each
  /// prompt's last token.
  void last_logits(const Cache& cache, int first_sequence, const TensorView& out) const;

 private:
  // Where each array starts in integers_, which begins with the ids.
  int positions() const { return rows_; }
  int last_rows() const { return positions() + rows_; }
  int starts() const { return last_rows() + count_; }

  Buffer run_blocks(const Cache* cache, int first_sequence) const;

  const Model& model_;
  int count_;
  int rows_;
  int longest_;
  Integers integers_;
};

/// Appends `ids` to the cache at `positions`. out [sequences, vocabulary] gets their logits.
void step_logits(const Model& model, const TensorView& ids, const TensorView& positions,
                 const Cache& cache, const TensorView& out, StreamRef stream);

}  // namespace tilewright::llm
