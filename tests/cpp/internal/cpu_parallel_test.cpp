#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cpu/openblas.hpp"
#include "cpu/parallel.hpp"

namespace tilewright::cpu {
namespace {

bool covers_once(std::int64_t count, std::int64_t grain) {
  std::vector<std::atomic<int>> visits(count);
  std::atomic<bool> aligned = true;
  parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
    if (begin % grain != 0) aligned = false;
    for (auto index = begin; index < end; ++index) ++visits[index];
  });
  return aligned && std::ranges::all_of(visits, [](const auto& times) { return times == 1; });
}

TEST(ParallelFor, CoversTheRangeOnce) {
  for (const int count : {0, 1, 2, 63, 1000, 4097}) {
    for (const int grain : {1, 7, 64})
      EXPECT_TRUE(covers_once(count, grain)) << count << " " << grain;
  }
}

TEST(ParallelFor, NestsAndRunsOnSeveralThreadsAtOnce) {
  const auto nested = [] {
    for (int round = 0; round < 200; ++round) {
      parallel_for(8, 1, [](auto, auto) { EXPECT_TRUE(covers_once(100, 1)); });
    }
  };
  const std::jthread other(nested);
  nested();
}

// Pauses of every length find the workers spinning, yielding, falling asleep and asleep, and ranges
// that outlast the caller's put it to sleep too.
TEST(ParallelFor, LosesNoWakeUp) {
  const int threads = thread_count();
  openblas::set_thread_count(6);
  for (int round = 0; round < 200; ++round) {
    const std::chrono::microseconds pause(round * 37 % 700);
    std::this_thread::sleep_for(pause);
    std::atomic<std::int64_t> done = 0;
    parallel_for(2 + round % 7, 1, [&](std::int64_t begin, std::int64_t end) {
      std::this_thread::sleep_for(begin == 0 ? pause / 8 : pause);
      done += end - begin;
    });
    EXPECT_EQ(done, 2 + round % 7);
    EXPECT_TRUE(covers_once(round * 5, 1 + round % 9));
  }
  openblas::set_thread_count(threads);
}

TEST(ParallelFor, PassesAnExceptionOnAndWorksAfterIt) {
  const auto fail_last = [](std::int64_t, std::int64_t end) {
    if (end == 1000) throw std::out_of_range("last");
  };
  EXPECT_THROW(parallel_for(1000, 1, fail_last), std::out_of_range);
  EXPECT_TRUE(covers_once(1000, 1));
}

TEST(ParallelFor, WorksInAForkedChild) {
  ASSERT_TRUE(covers_once(1000, 1));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);  // so that a deadlock fails the test
    _exit(covers_once(1000, 1) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tilewright::cpu
