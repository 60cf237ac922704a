#include "engine/service.hpp"

#include <unistd.h>

namespace tilewright::engine {

Queue::Queue(const Model& model) : model_(model), process_(getpid()), runner_(model) {}

bool Queue::is_ours() const { return process_ == getpid(); }

std::unique_lock<std::mutex> Queue::lock() {
  if (!is_ours()) throw Error("generate: the request was made before a fork; submit it again");
  return std::unique_lock(mutex_);
}

void Queue::submit(std::span<const TicketPtr> tickets) {
  static std::atomic<std::uint64_t> last_id = 0;
  const auto held = lock();
  for (const TicketPtr& ticket : tickets) {
    ticket->queue = this;
    ticket->id = ++last_id;
    if (ticket->final_length > ticket->prompt_length) {
      arrivals_.push_back(ticket);
    } else {
      ticket->progress.finish = FinishReason::Length;
      news_.insert(ticket->id);
    }
  }
  changed_.notify_all();
}

void Queue::cancel(Ticket& ticket, bool is_dropped) {
  auto held = lock();
  if (ticket.progress.finish == FinishReason::None) {
    ticket.progress.finish = FinishReason::Cancelled;
    ticket.cancelled = has_cancellations_ = true;
    news_.insert(ticket.id);
    changed_.notify_all();
  }
  if (is_dropped) news_.erase(ticket.id);
  if (has_cancellations_ && !has_driver_) drive(held, false);
}

bool Queue::wait(Engine::Seconds timeout, const std::function<bool()>& is_ready) {
  using Clock = std::chrono::steady_clock;
  constexpr Engine::Seconds kForEver = std::chrono::years(100);  // more would overflow the clock
  const auto deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                           std::clamp(timeout, Engine::Seconds(0), kForEver));
  auto held = lock();
  if (is_ready()) return true;
  do {
    if (!has_driver_ && stats_.running + stats_.waiting + std::ssize(arrivals_) > 0) {
      drive(held, true);
    } else {
      changed_.wait_until(held, deadline);
    }
    if (is_ready()) return true;
  } while (Clock::now() < deadline);
  return false;
}

// It goes on until no cancelled request holds any of the cache, as nobody else may come to free it.
void Queue::drive(std::unique_lock<std::mutex>& lock, bool runs_steps) {
  has_driver_ = true;
  do {
    const std::vector<TicketPtr> arrivals = std::exchange(arrivals_, {});
    has_cancellations_ = false;
    lock.unlock();
    {
      const Model::Scope scope(model_);
      for (const TicketPtr& ticket : arrivals) runner_.batcher().add(ticket);
      runner_.batcher().end_cancelled();
      if (std::exchange(runs_steps, false)) runner_.advance();
      runner_.tidy();
    }
    lock.lock();
    publish();
  } while (has_cancellations_);
  has_driver_ = false;
  changed_.notify_all();
}

void Queue::publish() {
  for (const SequencePtr& sequence : runner_.batcher().take_news()) {
    auto& ticket = static_cast<Ticket&>(*sequence);
    Ticket::Progress& progress = ticket.progress;
    if (progress.finish != FinishReason::None) continue;
    const auto known = ticket.tokens.begin() + ticket.prompt_length + std::ssize(progress.tokens);
    progress.tokens.insert(progress.tokens.end(), known, ticket.tokens.end());
    progress.finish = ticket.finish;
    progress.error = ticket.error;
    news_.insert(ticket.id);
  }
  stats_ = runner_.batcher().stats();
}

std::vector<std::uint64_t> Queue::news(Engine::Seconds timeout) {
  std::vector<std::uint64_t> ids;
  wait(timeout, [&] {
    ids.assign(news_.begin(), news_.end());
    news_.clear();
    return !ids.empty();
  });
  return ids;
}

EngineStats Queue::stats() {
  const auto held = lock();
  EngineStats stats = stats_;
  stats.waiting += std::ssize(arrivals_);
  return stats;
}

Service::~Service() {
  if (queue_.load()->is_ours()) delete queue_.load();
}

Queue& Service::queue() {
  Queue* queue = queue_;
  if (queue->is_ours()) return *queue;
  auto fresh = std::make_unique<Queue>(model);
  return queue_.compare_exchange_strong(queue, fresh.get()) ? *fresh.release() : *queue;
}

}  // namespace tilewright::engine
