// Runs the batcher's steps on the device. It keeps a GPU a few steps ahead of the tokens that it
// has read, so the GPU never waits for the host.
#pragma once

#include <map>

#include "decoder/kernel_choice.hpp"
#include "engine/batcher.hpp"
#include "engine/forward.hpp"
#include "runtime/kernel_graph.hpp"

namespace tilewright::engine {

/// For one thread at a time, inside a Model::Scope. It takes no device memory until it runs.
class Runner {
 public:
  explicit Runner(const Model& model);

  Batcher& batcher() { return batcher_; }

  /// Queues steps, and delivers the tokens of the oldest. Errors go to the sequences.
  void advance() noexcept;

  /// If no sequence is left, gives back what need not be kept for the next.
  void tidy() noexcept;

 private:
  // What all steps share on the device.
  struct Lasting {
    explicit Lasting(const Model& model);

    Buffer memory;
    TensorView latest;
    TensorView chosen;
    Stream reading;              // so that reading a step's tokens does not wait for later steps
    std::deque<Event> finished;  // for each line of `chosen`
  };

  struct QueuedStep {
    std::vector<SequencePtr> sampled;
    int line;
  };

  // A step of decodes alone.
  struct Replay {
    Buffer frame;
    std::vector<std::int32_t> words;  // what the frame will hold after the queued steps
    std::optional<runtime::KernelGraph> graph;
    std::int64_t last_use = 0;
  };

  // A bit for each token of the sequence in a slot.
  struct SeenTokens {
    Buffer bits;
    std::int64_t admission = 0;
  };

  void follow_kernel_choice();
  void queue_steps();
  void queue(const Step& step, int line);
  void replay(const FrameShape& shape, std::vector<std::int32_t> words);
  void run(const Frame& frame, StreamRef stream) const;
  std::vector<std::int32_t> frame_of(const Step& step, const FrameShape& shape, int line);
  std::uint32_t* seen_tokens(const Sequence& sequence);
  void deliver_oldest();

  int grow_cache(const Growth& growth);
  void drop_graphs();

  const Model& model_;
  const int least_pages_;
  KvCache cache_;
  Batcher batcher_;
  std::optional<Lasting> lasting_;
  std::map<int, SeenTokens> seen_;
  std::deque<QueuedStep> queued_;
  std::int64_t steps_ = 0;
  ops::KernelChoice kernel_choice_;
  runtime::GraphMemory graph_memory_;
  std::map<FrameShape, Replay> replays_;
};

}  // namespace tilewright::engine
