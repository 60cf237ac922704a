#include "cpu/parallel.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "core/portable.hpp"
#include "cpu/openblas.hpp"
#include "tilewright/context.hpp"

namespace tilewright::cpu {
namespace {

// Several, so that a thread that starts late or is descheduled does not hold up the rest.
constexpr std::int64_t kRangesPerThread = 4;

// Waking a thread can take as long as a small model's layer does, so one that waits stays awake for
// a moment first.
template <class Condition>
void poll_briefly(const Condition& is_met) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!is_met() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

struct Job {
  const detail::RangeBody& body;
  std::int64_t count;
  std::int64_t range_size;
  std::shared_ptr<Context> context = current_context();  // whose budget pays for the scratch
  std::atomic<std::int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void work() noexcept {
    try {
      const ContextScope scope(context);
      for (std::int64_t begin = 0; (begin = next.fetch_add(range_size)) < count;) {
        body(begin, std::min(begin + range_size, count));
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class Pool {
 public:
  // Never destroyed, so that exit does not wait for the workers.
  static Pool& instance() {
    static Pool* pool = [] {
      // A child has none of the workers, and one of them may have held the lock.
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(Job& job, int helpers) {
    if (busy_.exchange(true)) return job.work();
    std::unique_lock lock(mutex_);
    grow(helpers);
    job_ = &job;
    vacancies_ = helpers;
    lock.unlock();
    for (int helper = 0; helper < helpers; ++helper) job_posted_.notify_one();

    job.work();

    lock.lock();
    vacancies_ = 0;
    lock.unlock();
    poll_briefly([this] { return working_ == 0; });
    lock.lock();
    helpers_left_.wait(lock, [this] { return working_ == 0; });
    busy_ = false;
  }

 private:
  void grow(int workers) try {
    for (; workers_ < workers; ++workers_) std::thread([this] { serve(); }).detach();
  } catch (const std::exception&) {
    return;  // The job gets done by the threads that there are.
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      job_posted_.wait(lock, [this] { return vacancies_ > 0; });
      --vacancies_;
      ++working_;
      lock.unlock();
      job_->work();
      lock.lock();
      if (--working_ == 0) helpers_left_.notify_one();
      lock.unlock();
      poll_briefly([this] { return vacancies_ > 0; });
      lock.lock();
    }
  }

  std::atomic<bool> busy_{false};
  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable helpers_left_;
  Job* job_ = nullptr;
  int workers_ = 0;
  std::atomic<int> vacancies_ = 0;  // these two change only under the lock
  std::atomic<int> working_ = 0;
};

}  // namespace

int thread_count() { return std::max(openblas::thread_count(), 1); }

void detail::run_on_pool(std::int64_t count, std::int64_t grain, const RangeBody& body) {
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), count / grain);
  if (threads <= 1) return body(0, count);
  Job job{body, count, round_up(ceil_div(count, threads * kRangesPerThread), grain)};
  Pool::instance().run(job, static_cast<int>(threads - 1));
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tilewright::cpu
