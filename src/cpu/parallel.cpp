// A small model's token is over a hundred loops of a few microseconds each. So threads that are
// awake take no lock, and each is offered its work on a cache line of its own.
#include "cpu/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/portable.hpp"
#include "cpu/openblas.hpp"
#include "tilewright/context.hpp"

namespace tilewright::cpu {
namespace {

// Several, so that a thread that starts late or is descheduled does not hold up the rest.
constexpr std::int64_t kRangesPerThread = 4;

// Waking a thread can take as long as a small model's layer does. So one that waits first spins,
// then offers its core to any other thread that is ready, and only then sleeps.
constexpr std::chrono::microseconds kSpinTime(30), kAwakeTime(300);

void pause_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

template <class Condition>
bool poll_briefly(const Condition& is_met) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (Clock::duration waited{}; waited < kAwakeTime; waited = Clock::now() - start) {
    if (waited > kSpinTime) std::this_thread::yield();
    for (int poll = 0; poll < 16; ++poll, pause_core()) {
      if (is_met()) return true;
    }
  }
  return false;
}

// Where one thread waits for a condition on atomics.
class Waiter {
 public:
  // If it wakes too late for one job, it polls for the next.
  template <class Condition>
  void wait(const Condition& is_met) {
    while (!is_met() && !poll_briefly(is_met)) {
      std::unique_lock lock(mutex_);
      is_asleep_ = true;
      woken_.wait(lock, [&] { return !is_asleep_ || is_met(); });
      is_asleep_ = false;
    }
  }

  // Follows a sequentially consistent change to the condition.
  void wake() {
    if (!is_asleep_) return;
    std::unique_lock lock(mutex_);
    is_asleep_ = false;
    lock.unlock();
    woken_.notify_one();
  }

 private:
  std::atomic<bool> is_asleep_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
};

struct Job {
  const detail::RangeBody& body;
  int threads;
  std::int64_t range_size;
  std::shared_ptr<Context> context = current_context();  // whose budget pays for the scratch
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
};

enum class State : int { Idle, Offered, Working };

// One thread's part of a job. It is consecutive, so that the thread reads one stream of memory.
struct alignas(128) Share {
  std::atomic<std::int64_t> next = 0;
  std::int64_t end = 0;
  Job* job = nullptr;
  std::atomic<State> state = State::Idle;
  Waiter waiter;

  // The worker that accepts an offer races with the caller that withdraws it.
  bool settle_offer(State outcome) {
    State expected = State::Offered;
    return state == expected && state.compare_exchange_strong(expected, outcome);
  }
};

class Pool {
 public:
  // Never destroyed, so that exit does not wait for the workers.
  static Pool& instance() {
    static Pool* pool = [] {
      // A child has none of the workers, and one of them may have held a lock.
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(std::int64_t count, std::int64_t grain, int threads, const detail::RangeBody& body) {
    if (busy_.exchange(true)) return body(0, count);
    threads = grow(threads);
    const std::int64_t grains = ceil_div(count, grain);
    Job job{body, threads, ceil_div(grains, threads * kRangesPerThread) * grain};
    const auto start_of = [&](int index) {
      return std::min(count,
                      grain * (grains / threads * index + grains % threads * index / threads));
    };
    for (int index = 0; index < threads; ++index) {
      Share& share = *shares_[index];
      share.next.store(start_of(index), std::memory_order_relaxed);
      share.end = start_of(index + 1);
      share.job = &job;
    }
    for (int index = 1; index < threads; ++index)
      shares_[index]->state.store(State::Offered, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int index = 1; index < threads; ++index) shares_[index]->waiter.wake();

    work(job, 0);

    for (int index = 1; index < threads; ++index) shares_[index]->settle_offer(State::Idle);
    for (int index = 1; index < threads; ++index)
      caller_.wait([&] { return shares_[index]->state == State::Idle; });
    busy_ = false;
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  Pool() { shares_.push_back(std::make_unique<Share>()); }  // the caller's

  // Returns how many of those threads there are.
  int grow(int threads) noexcept try {
    while (std::ssize(shares_) < threads) {
      shares_.reserve(threads);
      auto share = std::make_unique<Share>();
      std::thread([this, &own = *share, index = shares_.size()] { serve(own, index); }).detach();
      shares_.push_back(std::move(share));
    }
    return threads;
  } catch (const std::exception&) {
    return std::ssize(shares_);
  }

  // Its own share, and then whatever is left of the others'.
  void work(Job& job, int own) const noexcept try {
    const ContextScope scope(job.context);
    for (int offset = 0; offset < job.threads; ++offset) {
      Share& share = *shares_[(own + offset) % job.threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t begin = share.next.fetch_add(job.range_size, std::memory_order_relaxed);
        if (begin < share.end) job.body(begin, std::min(begin + job.range_size, share.end));
      }
    }
  } catch (...) {
    if (!job.failed.exchange(true)) job.error = std::current_exception();
  }

  [[noreturn]] void serve(Share& share, int index) {
    while (true) {
      share.waiter.wait([&] { return share.state == State::Offered; });
      if (!share.settle_offer(State::Working)) continue;
      work(*share.job, index);
      share.state = State::Idle;
      caller_.wake();
    }
  }

  std::vector<std::unique_ptr<Share>> shares_;  // it changes only between jobs
  Waiter caller_;
  alignas(128) std::atomic<bool> busy_ = false;
};

}  // namespace

int thread_count() { return std::max(openblas::thread_count(), 1); }

void detail::run_on_pool(std::int64_t count, std::int64_t grain, const RangeBody& body) {
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), count / grain);
  if (threads <= 1) return body(0, count);
  Pool::instance().run(count, grain, static_cast<int>(threads), body);
}

}  // namespace tilewright::cpu
