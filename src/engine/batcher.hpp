// Continuous batching: which tokens of which sequences go into each forward pass. It knows nothing
// of devices or threads.
//
// A step is planned before the tokens of the steps ahead of it are known. So a sequence's length
// counts tokens that are still `unread`, and a few steps may run in vain after it has stopped. They
// do no harm: whoever gets its pages next is queued behind them.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <utility>

#include "decoder/ops.hpp"
#include "engine/pages.hpp"
#include "tilewright/engine.hpp"

namespace tilewright::engine {

struct Sequence {
  std::string_view op;  ///< for error messages, with the name
  std::string name;
  std::vector<std::int32_t> tokens;  ///< the prompt, then the new tokens that have been read
  int prompt_length = 0;
  int final_length = 0;  ///< unless it stops sooner
  std::vector<std::int32_t> stop_ids;
  Sampling sampling;
  std::atomic<bool> cancelled = false;  ///< the one field that any thread may set

  FinishReason finish = FinishReason::None;
  std::exception_ptr error;
  int unread = 0;  ///< tokens that queued steps will choose

  // While it runs.
  std::int64_t admission = 0;  ///< differs each time that any sequence starts to run
  int slot = -1;               ///< below max_batch, and its own
  int computed = 0;            ///< positions whose keys and values are cached, or queued to be
  std::vector<int> pages;
  int offered_pages = 0;
  PrefixId prefix = kEmptyPrefix;  ///< of those

  int length() const { return static_cast<int>(tokens.size()) + unread; }
  int to_compute() const { return length() < final_length ? length() - computed : 0; }
};

using SequencePtr = std::shared_ptr<Sequence>;

/// The rows of one sequence in a step.
struct Chunk {
  SequencePtr sequence;
  int first;  ///< position
  int rows;
  bool samples;  ///< whether it reaches the sequence's end, and so gives it a token

  bool is_decode() const { return samples && rows == 1; }
};

/// The decodes come first.
using Step = std::vector<Chunk>;

int rows_in(const Step& step);

struct BatcherLimits {
  int page_size = 16;
  int max_batch = 256;
  int step_tokens = 2048;
  bool share_prefixes = true;
};

/// Sizes for the whole cache, in pages.
struct Growth {
  int least;
  int wanted;
  bool is_vital;  ///< no sequence can run with less than `least`
};

class Batcher {
 public:
  /// `grow` enlarges the cache if it can, and returns its capacity. It throws MemoryError if it
  /// cannot make a growth that is vital.
  Batcher(const BatcherLimits& limits, std::function<int(const Growth&)> grow);

  void add(SequencePtr sequence);
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  void end_cancelled();

  /// The next step. It is empty if nothing can run until more tokens have been delivered.
  Step plan();

  /// One of these follows each plan: the step was queued, or that threw.
  void commit(const Step& step);
  void abandon(const Step& step, const std::exception_ptr& error);

  /// Hands over the oldest unread token.
  void deliver(const SequencePtr& sequence, int token);
  void fail(const SequencePtr& sequence, std::exception_ptr error);
  void fail_all(const std::exception_ptr& error);

  /// The sequences that have got a token or ended since the last call.
  std::vector<SequencePtr> take_news() { return std::exchange(news_, {}); }

  void forget_prefixes() { pool_.withdraw_offers(); }
  /// For an idle batcher whose cache has been given back.
  void forget_pages() { pool_ = {}; }

  EngineStats stats() const;

 private:
  int pages_for(int tokens) const;
  std::span<const std::int32_t> tokens_of_page(const Sequence& sequence, int page) const;
  int shareable_pages(const Sequence& sequence) const;

  void plan_decodes(Step& step);
  void plan_prompts(Step& step);
  Chunk next_chunk(const SequencePtr& sequence, int most_rows) const;
  bool find_page_for(const SequencePtr& sequence);

  enum class Admission : std::uint8_t { Admitted, Later, NoRoom };
  Admission try_admit(Sequence& sequence);
  bool is_being_computed(const Sequence& sequence, int page) const;
  bool make_room(int pages, bool is_vital);
  int wanted_capacity() const;

  void offer_pages(Sequence& sequence);
  void release(Sequence& sequence);
  void preempt_youngest();
  void end(SequencePtr sequence, FinishReason reason);

  BatcherLimits limits_;
  std::function<int(const Growth&)> grow_;
  int most_rows_;  // step_tokens, until memory runs short
  PagePool pool_;
  std::vector<int> free_slots_;
  std::vector<SequencePtr> running_;  // oldest first
  std::deque<SequencePtr> waiting_;
  std::vector<SequencePtr> news_;
  std::int64_t admissions_ = 0;
  EngineStats totals_;
};

}  // namespace tilewright::engine
