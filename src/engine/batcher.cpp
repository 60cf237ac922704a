// Sequences are served in the order of their arrival. When the cache is full the youngest gives up
// its pages and starts again later, so the oldest always moves on, and nothing can deadlock.
#include "engine/batcher.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/portable.hpp"

namespace tilewright::engine {
namespace {

// The most rows in a step that others are waiting on for their next token.
constexpr int kRowsBesideDecodes = 2048;

// A growth of the cache makes room for this many more tokens of each sequence.
constexpr int kTokensAhead = 512;

bool is_memory_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const MemoryError&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

int rows_in(const Step& step) {
  return std::accumulate(step.begin(), step.end(), 0,
                         [](int rows, const Chunk& chunk) { return rows + chunk.rows; });
}

Batcher::Batcher(const BatcherLimits& limits, std::function<int(const Growth&)> grow)
    : limits_(limits),
      grow_(std::move(grow)),
      most_rows_(limits.step_tokens),
      free_slots_(limits.max_batch) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Batcher::add(SequencePtr sequence) {
  if (is_idle()) most_rows_ = limits_.step_tokens;
  totals_.prompt_tokens += sequence->prompt_length;
  waiting_.push_back(std::move(sequence));
}

void Batcher::end_cancelled() {
  std::vector<SequencePtr> cancelled;
  const auto is_cancelled = [](const SequencePtr& sequence) { return sequence->cancelled.load(); };
  std::ranges::copy_if(running_, std::back_inserter(cancelled), is_cancelled);
  std::ranges::copy_if(waiting_, std::back_inserter(cancelled), is_cancelled);
  for (const SequencePtr& sequence : cancelled) end(sequence, FinishReason::Cancelled);
}

int Batcher::pages_for(int tokens) const { return ceil_div(tokens, limits_.page_size); }

std::span<const std::int32_t> Batcher::tokens_of_page(const Sequence& sequence, int page) const {
  return std::span(sequence.tokens).subspan(page * limits_.page_size, limits_.page_size);
}

// The last token is always computed, for its logits.
int Batcher::shareable_pages(const Sequence& sequence) const {
  return limits_.share_prefixes ? (sequence.length() - 1) / limits_.page_size : 0;
}

Step Batcher::plan() {
  Step step;
  plan_decodes(step);
  plan_prompts(step);
  std::ranges::stable_partition(step, &Chunk::is_decode);
  return step;
}

void Batcher::plan_decodes(Step& step) {
  // Only the sequence at `index` and younger ones can leave meanwhile.
  for (std::size_t index = 0; index < running_.size() && std::ssize(step) < most_rows_; ++index) {
    const SequencePtr sequence = running_[index];
    if (sequence->to_compute() != 1) continue;
    const bool has_page = pages_for(sequence->length()) <= std::ssize(sequence->pages);
    if (has_page || find_page_for(sequence)) step.push_back(next_chunk(sequence, 1));
  }
}

bool Batcher::find_page_for(const SequencePtr& sequence) try {
  while (!make_room(1, running_.size() == 1)) {
    const auto is_ending = [](const SequencePtr& other) { return other->to_compute() == 0; };
    if (std::ranges::any_of(running_, is_ending)) return false;
    preempt_youngest();
    if (sequence->slot < 0) return false;
  }
  sequence->pages.push_back(pool_.take());
  return true;
} catch (const MemoryError&) {
  fail(sequence, std::current_exception());
  return false;
}

void Batcher::plan_prompts(Step& step) {
  int room = (step.empty() ? most_rows_ : std::min(most_rows_, kRowsBesideDecodes)) - rows_in(step);
  const auto read = [&](const SequencePtr& sequence) {
    room -= step.emplace_back(next_chunk(sequence, room)).rows;
  };
  for (const SequencePtr& sequence : running_) {
    if (room > 0 && sequence->to_compute() > 1) read(sequence);
  }
  for (std::size_t index = 0; index < waiting_.size() && room > 0 && !free_slots_.empty();) {
    const SequencePtr sequence = waiting_[index];
    try {
      const Admission admission = try_admit(*sequence);
      if (admission == Admission::NoRoom) return;
      if (admission == Admission::Later) {
        ++index;
        continue;
      }
      waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(index));
      running_.push_back(sequence);
      read(sequence);
    } catch (const MemoryError&) {
      fail(sequence, std::current_exception());
    }
  }
}

// What follows a prompt's shareable pages is a chunk of its own. It then meets the same kernels
// whether those pages were computed or found, so a repeated call gives the same bits.
Chunk Batcher::next_chunk(const SequencePtr& sequence, int most_rows) const {
  const int first = sequence->computed, shareable = shareable_pages(*sequence) * limits_.page_size;
  const int rows =
      std::min((first < shareable ? shareable : sequence->length()) - first, most_rows);
  return {sequence, first, rows, first + rows == sequence->length()};
}

Batcher::Admission Batcher::try_admit(Sequence& sequence) {
  if (sequence.unread > 0) return Admission::NoRoom;  // it has only just been preempted
  const int shareable = shareable_pages(sequence);
  int& shared = sequence.offered_pages;
  for (; shared < shareable; ++shared) {
    const auto found = pool_.share(sequence.prefix, tokens_of_page(sequence, shared));
    if (!found) break;
    sequence.pages.push_back(found->page);
    sequence.prefix = found->prefix;
  }

  // A spare page for each of the others keeps it from being preempted at once.
  const int own = pages_for(sequence.length()) - shared;
  const bool waits = shared < shareable && is_being_computed(sequence, shared);
  if (waits || !make_room(own + static_cast<int>(running_.size()), running_.empty())) {
    release(sequence);
    return waits ? Admission::Later : Admission::NoRoom;
  }
  std::generate_n(std::back_inserter(sequence.pages), own, [&] { return pool_.take(); });
  sequence.computed = shared * limits_.page_size;
  if (sequence.admission == 0) totals_.cached_prompt_tokens += sequence.computed;
  sequence.admission = ++admissions_;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  return Admission::Admitted;
}

// Whether a running prompt is about to offer that page.
bool Batcher::is_being_computed(const Sequence& sequence, int page) const {
  return std::ranges::any_of(running_, [&](const SequencePtr& other) {
    return other->offered_pages == page && other->prefix == sequence.prefix &&
           other->to_compute() > 1 && page < shareable_pages(*other) &&
           std::ranges::equal(tokens_of_page(*other, page), tokens_of_page(sequence, page));
  });
}

bool Batcher::make_room(int pages, bool is_vital) {
  if (pool_.available() < pages) {
    const int least = pool_.capacity() + pages - pool_.available();
    pool_.grow(grow_({least, std::max(least, wanted_capacity()), is_vital}));
  }
  return pool_.available() >= pages;
}

// Growing is dear, since the graphs of steps are made again. So the cache doubles, unless the
// sequences that are here could never fill that much.
int Batcher::wanted_capacity() const {
  std::int64_t soon = 0, ever = 0;
  const auto count = [&](const Sequence& sequence, int length) {
    soon += pages_for(std::min(length + kTokensAhead, sequence.final_length));
    ever += pages_for(sequence.final_length);
  };
  for (const SequencePtr& sequence : running_) count(*sequence, sequence->length());
  for (const SequencePtr& sequence : waiting_ | std::views::take(free_slots_.size())) {
    // The others' prompts may turn out to be shared.
    count(*sequence, sequence == waiting_.front() ? sequence->length() : 0);
  }
  const std::int64_t now = pool_.capacity();
  const std::int64_t wanted = std::max(soon, std::clamp(ever, now + now / 8, 2 * now));
  return static_cast<int>(std::min<std::int64_t>(wanted, std::numeric_limits<int>::max()));
}

void Batcher::commit(const Step& step) {
  for (const Chunk& chunk : step) {
    chunk.sequence->computed += chunk.rows;
    if (chunk.samples) ++chunk.sequence->unread;
    offer_pages(*chunk.sequence);
  }
  ++totals_.steps;
}

// A step that ran in part has only cached what its next try will cache again.
void Batcher::abandon(const Step& step, const std::exception_ptr& error) {
  if (const int rows = rows_in(step); rows > 1 && is_memory_error(error)) {
    most_rows_ = rows / 2;
    return;
  }
  for (const Chunk& chunk : step) fail(chunk.sequence, error);
}

void Batcher::offer_pages(Sequence& sequence) {
  if (!limits_.share_prefixes) return;
  const int known = std::min(sequence.computed, static_cast<int>(sequence.tokens.size()));
  for (int& page = sequence.offered_pages; page < known / limits_.page_size; ++page) {
    sequence.prefix =
        pool_.offer(sequence.prefix, tokens_of_page(sequence, page), sequence.pages[page]);
  }
}

void Batcher::deliver(const SequencePtr& sequence, int token) {
  if (sequence->finish != FinishReason::None) return;
  --sequence->unread;
  sequence->tokens.push_back(token);
  ++totals_.generated_tokens;
  offer_pages(*sequence);
  if (std::ranges::count(sequence->stop_ids, token) > 0) return end(sequence, FinishReason::Stop);
  if (std::ssize(sequence->tokens) == sequence->final_length) {
    return end(sequence, FinishReason::Length);
  }
  news_.push_back(sequence);
}

void Batcher::fail(const SequencePtr& sequence, std::exception_ptr error) {
  if (sequence->finish != FinishReason::None) return;
  sequence->error = std::move(error);
  end(sequence, FinishReason::Error);
}

void Batcher::fail_all(const std::exception_ptr& error) {
  while (!is_idle()) fail(running_.empty() ? waiting_.back() : running_.back(), error);
}

// Later pages go first, so that the start of a prefix is the last of it to be evicted.
void Batcher::release(Sequence& sequence) {
  for (const int page : sequence.pages | std::views::reverse) pool_.release(page);
  if (sequence.slot >= 0) free_slots_.push_back(std::exchange(sequence.slot, -1));
  sequence.pages.clear();
  sequence.computed = sequence.offered_pages = 0;
  sequence.prefix = kEmptyPrefix;
}

void Batcher::preempt_youngest() {
  release(*running_.back());
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++totals_.preemptions;
}

void Batcher::end(SequencePtr sequence, FinishReason reason) {
  sequence->finish = reason;
  sequence->slot >= 0 ? std::erase(running_, sequence) : std::erase(waiting_, sequence);
  release(*sequence);
  news_.push_back(std::move(sequence));
}

EngineStats Batcher::stats() const {
  EngineStats stats = totals_;
  stats.running = std::ssize(running_);
  stats.waiting = std::ssize(waiting_);
  stats.cache_tokens = std::int64_t{pool_.capacity()} * limits_.page_size;
  stats.cache_tokens_used =
      stats.cache_tokens - std::int64_t{pool_.available()} * limits_.page_size;
  return stats;
}

}  // namespace tilewright::engine
