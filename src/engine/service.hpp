// The queue of requests. An engine has no thread of its own: of those that wait for it, one at a
// time is the driver, and runs everyone's steps. So nothing runs when the process exits or forks
// unless a caller is inside, and a lone caller pays for no hand-over between threads.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "engine/runner.hpp"

namespace tilewright::engine {

class Queue;

/// A sequence, and what other threads than the driver may know of it.
struct Ticket : Sequence {
  Queue* queue = nullptr;
  std::uint64_t id = 0;

  /// Under the queue's mutex.
  struct Progress {
    TokenIds tokens;
    FinishReason finish = FinishReason::None;
    std::exception_ptr error;
  } progress;
};

using TicketPtr = std::shared_ptr<Ticket>;

class Queue {
 public:
  explicit Queue(const Model& model);

  /// False in a child of the process that made it, where its driver and its waiters are gone.
  bool is_ours() const;

  /// Throws Error unless is_ours().
  std::unique_lock<std::mutex> lock();

  void submit(std::span<const TicketPtr> tickets);
  void cancel(Ticket& ticket, bool is_dropped);

  /// Whether `is_ready`, which is called under the mutex, became true in time.
  bool wait(Engine::Seconds timeout, const std::function<bool()>& is_ready);

  std::vector<std::uint64_t> news(Engine::Seconds timeout);
  EngineStats stats();

 private:
  void drive(std::unique_lock<std::mutex>& lock, bool runs_steps);
  void publish();

  const Model& model_;
  const int process_;

  // The driver's alone.
  Runner runner_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_driver_ = false;
  bool has_cancellations_ = false;
  std::vector<TicketPtr> arrivals_;
  std::set<std::uint64_t> news_;
  EngineStats stats_;
};

/// What an Engine and its requests share.
class Service {
 public:
  Service(DecoderWeights weights, EngineOptions options)
      : model(std::move(weights), std::move(options)), queue_(new Queue(model)) {}
  ~Service();
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;

  /// This process's. A child gets a new one, and leaves its parent's as it found it.
  Queue& queue();

  const Model model;

 private:
  std::atomic<Queue*> queue_;
};

}  // namespace tilewright::engine
