// The batcher and its pages, on a pretend device. A page holds the tokens themselves, and the next
// token is a hash of all that a sequence's pages hold, so one wrong page changes the text.
#include "engine/batcher.hpp"

#include <gtest/gtest.h>

#include <random>

namespace tilewright::engine {
namespace {

constexpr int kPage = 4;
constexpr int kVocabulary = 5;

using Tokens = std::vector<std::int32_t>;

int token_after(const Tokens& tokens) {
  std::uint32_t hash = 1;
  for (const std::int32_t token : tokens) hash = (hash ^ hash >> 13) * 2654435761U + token;
  return static_cast<int>((hash >> 8) % kVocabulary);
}

Tokens alone(const Sequence& sequence) {
  Tokens tokens(sequence.tokens.begin(), sequence.tokens.begin() + sequence.prompt_length);
  do {
    tokens.push_back(token_after(tokens));
  } while (std::ssize(tokens) < sequence.final_length &&
           std::ranges::count(sequence.stop_ids, tokens.back()) == 0);
  return tokens;
}

class Machine {
 public:
  explicit Machine(int most_pages, BatcherLimits limits = {kPage, 8, 16}, std::size_t ahead = 1)
      : batcher(limits,
                [this, most_pages](const Growth& growth) { return grow(growth, most_pages); }),
        limits_(limits),
        ahead_(ahead) {}

  SequencePtr add(Tokens prompt, int new_tokens, Tokens stop_ids = {}) {
    auto sequence = std::make_shared<Sequence>();
    sequence->prompt_length = static_cast<int>(prompt.size());
    sequence->final_length = sequence->prompt_length + new_tokens;
    sequence->tokens = std::move(prompt);
    sequence->stop_ids = std::move(stop_ids);
    batcher.add(sequence);
    return sequence;
  }

  void advance() {
    batcher.end_cancelled();
    while (queued_.size() < ahead_) {
      const Step step = batcher.plan();
      if (step.empty()) break;
      EXPECT_LE(rows_in(step), limits_.step_tokens);
      EXPECT_TRUE(std::ranges::is_partitioned(step, &Chunk::is_decode));
      if (rows_in(step) > rows_in_memory) {
        batcher.abandon(step, std::make_exception_ptr(MemoryError("too many rows")));
        continue;
      }
      run(step);
      batcher.commit(step);
      steps.push_back(step);
    }
    if (queued_.empty()) return;
    for (const auto& [sequence, token] : queued_.front()) batcher.deliver(sequence, token);
    queued_.pop_front();
  }

  void finish() {
    for (int turn = 0; turn < 100'000 && !batcher.is_idle(); ++turn) advance();
    ASSERT_TRUE(batcher.is_idle());
    EXPECT_EQ(batcher.stats().cache_tokens_used, 0);
  }

  int rows_run() const {
    int rows = 0;
    for (const Step& step : steps) rows += rows_in(step);
    return rows;
  }

  Batcher batcher;
  std::vector<Step> steps;
  int rows_in_memory = 1 << 30;

 private:
  int grow(const Growth& growth, int most_pages) {
    if (growth.is_vital && growth.least > most_pages) throw MemoryError("the cache is too small");
    if (growth.least <= most_pages) cache_.resize(std::min(growth.wanted, most_pages) * kPage, -1);
    return static_cast<int>(cache_.size()) / kPage;
  }

  void run(const Step& step) {
    auto& chosen = queued_.emplace_back();
    for (const auto& [sequence, first, rows, samples] : step) {
      Tokens seen;
      for (int position = 0; position < first + rows; ++position) {
        auto& entry = cache_.at(sequence->pages.at(position / kPage) * kPage + position % kPage);
        if (position >= first) {
          const bool is_known = position < std::ssize(sequence->tokens);
          entry = is_known ? sequence->tokens[position] : latest_.at(sequence->slot);
        }
        seen.push_back(entry);
      }
      if (samples) chosen.emplace_back(sequence, latest_[sequence->slot] = token_after(seen));
    }
  }

  BatcherLimits limits_;
  std::size_t ahead_;
  Tokens cache_;
  std::map<int, int> latest_;
  std::deque<std::vector<std::pair<SequencePtr, int>>> queued_;
};

TEST(PagePool, ItEvictsEmptyPagesFirstAndThenTheLongestUnused) {
  PagePool pool;
  pool.grow(3);
  const Tokens tokens{1, 2}, others{3, 4};
  const int first = pool.take(), second = pool.take(), empty = pool.take();
  const PrefixId prefix = pool.offer(kEmptyPrefix, tokens, first);
  pool.offer(prefix, others, second);
  for (const int page : {second, first, empty}) pool.release(page);
  EXPECT_FALSE(pool.share(kEmptyPrefix, others));  // the same tokens, after another prefix

  EXPECT_EQ(pool.take(), empty);
  EXPECT_EQ(pool.take(), second);
  EXPECT_FALSE(pool.share(prefix, others));
  EXPECT_EQ(pool.share(kEmptyPrefix, tokens).value().page, first);
  EXPECT_EQ(pool.available(), 0);
}

TEST(Batcher, ASharedPrefixIsComputedOnce) {
  Machine machine(100);
  Tokens prompt(10 * kPage + 1, 2);
  std::vector<SequencePtr> sequences;
  for (prompt.back() = 0; prompt.back() < 3; ++prompt.back())
    sequences.push_back(machine.add(prompt, 1));
  machine.finish();
  EXPECT_EQ(machine.rows_run(), 10 * kPage + 3);
  EXPECT_EQ(machine.batcher.stats().cached_prompt_tokens, 2 * 10 * kPage);
  for (const SequencePtr& sequence : sequences) EXPECT_EQ(sequence->tokens, alone(*sequence));
}

TEST(Batcher, ARepeatedPromptEndsInTheSameChunk) {
  Machine machine(100);
  for (int repeat = 0; repeat < 2; ++repeat) {
    machine.add(Tokens(2 * kPage + 3, 1), 1);
    machine.finish();
    EXPECT_EQ(machine.steps.back().at(0).first, 2 * kPage);
  }
  EXPECT_EQ(machine.steps.size(), 3U);
}

TEST(Batcher, ALongPromptIsReadBetweenTheOthersTokens) {
  Machine machine(100);
  const SequencePtr talking = machine.add({1}, 50);
  machine.advance();
  const SequencePtr reading = machine.add(Tokens(100, 3), 1);
  std::size_t steps = 0;
  for (; reading->finish == FinishReason::None; ++steps) machine.advance();
  EXPECT_GT(steps, 6U);
  EXPECT_EQ(talking->tokens.size(), 2 + steps);
}

TEST(Batcher, OnlyWhatCannotFitAloneFails) {
  Machine machine(5);
  const SequencePtr long_prompt = machine.add(Tokens(5 * kPage + 1, 1), 1);
  const SequencePtr long_answer = machine.add({2}, 6 * kPage), fits = machine.add({3}, 5 * kPage);
  machine.finish();
  EXPECT_THROW(std::rethrow_exception(long_prompt->error), MemoryError);
  EXPECT_THROW(std::rethrow_exception(long_answer->error), MemoryError);
  EXPECT_EQ(fits->tokens, alone(*fits));
  EXPECT_GT(machine.batcher.stats().preemptions, 0);
}

TEST(Batcher, StepsShrinkWhenMemoryIsShort) {
  Machine machine(100);
  machine.rows_in_memory = 3;
  std::vector<SequencePtr> sequences(5);
  for (int token = 0; token < 5; ++token) sequences[token] = machine.add(Tokens(30, token), 9);
  machine.finish();
  for (const SequencePtr& sequence : sequences) EXPECT_EQ(sequence->tokens, alone(*sequence));

  machine.rows_in_memory = 0;
  const SequencePtr hopeless = machine.add({1, 2}, 1);
  machine.finish();
  EXPECT_EQ(hopeless->finish, FinishReason::Error);
}

TEST(Batcher, NeighboursNeverChangeASequence) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    Machine machine(12 + below(30), {kPage, 1 + below(8), 1 + below(20), below(4) > 0},
                    1 + below(5));
    std::vector<SequencePtr> sequences;
    while (sequences.size() < 30) {
      Tokens prompt = sequences.empty() ? Tokens{} : sequences[random() % sequences.size()]->tokens;
      prompt.resize(std::min<std::size_t>(prompt.size(), below(20)));
      for (int count = 1 + below(5); count > 0; --count) prompt.push_back(below(kVocabulary));
      sequences.push_back(machine.add(prompt, 1 + below(24), Tokens(below(4) == 0 ? 1 : 0, 0)));
      if (below(5) == 0) sequences[random() % sequences.size()]->cancelled = true;
      for (int turns = below(6); turns > 0; --turns) machine.advance();
    }
    machine.finish();
    for (const SequencePtr& sequence : sequences) {
      Tokens expected = alone(*sequence);
      if (sequence->finish == FinishReason::Cancelled) expected.resize(sequence->tokens.size());
      ASSERT_EQ(sequence->tokens, expected);
    }
  }
}

}  // namespace
}  // namespace tilewright::engine
