#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "runtime/backend.hpp"
#include "tilewright/device.hpp"

namespace tilewright::runtime {
namespace {

class HostBackend final : public Backend {
 public:
  void* create_pool() override { return nullptr; }
  void limit_cache(void* /*pool*/, std::size_t /*bytes*/) override {}
  void* allocate(void* /*pool*/, std::size_t bytes, void* /*stream*/) override {
    // Large blocks ask for huge pages, or faulting them in costs more than filling them.
    constexpr std::size_t kHugePage = std::size_t{2} << 20;
    const bool large = bytes >= 2 * kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, large ? kHugePage : 256, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
    if (large) madvise(data, bytes, MADV_HUGEPAGE);
#endif
    return data;
  }
  void deallocate(void* /*pool*/, void* data, void* /*stream*/) noexcept override {
    std::free(data);
  }
  std::size_t reserved_bytes(void* /*pool*/) override { return 0; }
  std::size_t free_bytes() override { return get_device_capabilities(Device::cpu()).total_memory; }
  void trim(void* /*pool*/) override {}
  void copy(const TensorView& source, const TensorView& out, std::size_t bytes,
            void* /*stream*/) override {
    std::memmove(out.data, source.data, bytes);
  }

  SmLayout sms() override { return {}; }
  void* partition(const std::vector<int>& /*pieces*/) override { return nullptr; }

  void* create_stream(int /*priority*/, void* /*partition*/) override { return nullptr; }
  void destroy_stream(void* /*stream*/) noexcept override {}
  bool is_stream_idle(void* /*stream*/) override { return true; }
  bool is_capturing(void* /*stream*/) override { return false; }
  void wait_for_stream(void* /*stream*/) override {}
  void wait_for_device() override {}

  void* create_event(bool /*timed*/) override { return new Clock::time_point; }
  void destroy_event(void* event) noexcept override { delete &time_of(event); }
  void record_event(void* event, void* /*stream*/) override { time_of(event) = Clock::now(); }
  bool is_event_done(void* /*event*/) override { return true; }
  void wait_for_event(void* /*event*/) override {}
  void block_stream(void* /*stream*/, void* /*event*/) override {}
  double elapsed_ms(void* start, void* end) override {
    return std::chrono::duration<double, std::milli>(time_of(end) - time_of(start)).count();
  }

  // Graph refuses the CPU, so none of these is reached.
  void begin_capture(void* /*stream*/) override {}
  void* end_capture(void* /*stream*/) override { return nullptr; }
  void launch_graph(void* /*graph*/, void* /*stream*/) override {}
  void destroy_graph(void* /*graph*/) noexcept override {}

 private:
  using Clock = std::chrono::steady_clock;
  static Clock::time_point& time_of(void* event) { return *static_cast<Clock::time_point*>(event); }
};

}  // namespace

std::unique_ptr<Backend> make_host_backend() { return std::make_unique<HostBackend>(); }

}  // namespace tilewright::runtime
