#include "linalg/cpu/matrix_batch.hpp"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "cpu/openblas.hpp"

namespace tilewright::cpu {
namespace {

// All counted in multiplications.
constexpr double kCallOverhead = 1 << 12;
constexpr double kWorthAThread = 1 << 18;
constexpr double kLeastThatBlasSplits = 1 << 10;
// Its threads synchronise several times a column, which a smaller matrix does not repay.
constexpr double kWorthBlasThreads = 1 << 28;

// LAPACK's panels are serial, so one matrix makes good use of about this many threads at most.
constexpr int kThreadsPerMatrix = 4;

// Holds OpenBLAS to one thread while any of these lives. Threaded BLAS calls from several of our
// threads would queue for one another, and OpenBLAS has no setting for a single caller.
class SerialBlas {
 public:
  SerialBlas() {
    [[maybe_unused]] static const int fork_handlers =
        pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, forget_holders);
    const std::scoped_lock lock(mutex_);
    ++holders_;
    if (const int count = thread_count(); count > 1) {
      usual_count_ = count;
      openblas::set_thread_count(1);
    }
  }

  ~SerialBlas() {
    const std::scoped_lock lock(mutex_);
    if (--holders_ == 0 && usual_count_ > 1) {
      openblas::set_thread_count(std::exchange(usual_count_, 1));
    }
  }

  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  // A child has none of the holders. Its own last one puts the count back.
  static void forget_holders() {
    holders_ = 0;
    mutex_.unlock();
  }

  static inline std::mutex mutex_;
  static inline int holders_ = 0;
  static inline int usual_count_ = 1;
};

}  // namespace

void for_each_matrix(std::int64_t count, double cost, const detail::RangeBody& body) {
  const bool few = count < std::max(thread_count() / kThreadsPerMatrix, 2);
  if (few && cost >= kWorthBlasThreads) return body(0, count);
  const auto grain =
      static_cast<std::int64_t>(std::max(kWorthAThread / (cost + kCallOverhead), 1.0));
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    // Not around the loop, which counts its own threads by asking OpenBLAS.
    std::optional<SerialBlas> serial;
    if (cost >= kLeastThatBlasSplits) serial.emplace();
    body(begin, end);
  });
}

}  // namespace tilewright::cpu
