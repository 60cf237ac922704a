// The library's memory on a GPU with no memory pools, and on one that has them.
#include <string>

#include "runtime/device_state.hpp"
#include "support.hpp"
#include "tilewright/device.hpp"

namespace tilewright::testing {
namespace {

// Writes down what is asked of it.
class FakeGpu final : public runtime::Backend {
 public:
  explicit FakeGpu(bool has_pools) : has_pools_(has_pools) {}

  std::string log;
  bool capturing = false;

  void* create_pool() override { return has_pools_ ? this : nullptr; }
  void* allocate(void*, std::size_t, void*) override { return &(log += "allocate "); }
  void deallocate(void*, void*, void*) noexcept override { log += "free "; }
  void wait_for_stream(void*) override { log += "wait "; }
  bool is_capturing(void*) override { return capturing; }

  void limit_cache(void*, std::size_t) override {}
  std::size_t reserved_bytes(void*) override { return 0; }
  std::size_t free_bytes() override { return 0; }
  void trim(void*) override {}
  void copy(const TensorView&, const TensorView&, std::size_t, void*) override {}
  runtime::SmLayout sms() override { return {}; }
  void* partition(const std::vector<int>&) override { return nullptr; }
  void* create_stream(int, void*) override { return nullptr; }
  void destroy_stream(void*) noexcept override {}
  bool is_stream_idle(void*) override { return true; }
  void wait_for_device() override {}
  void* create_event(bool) override { return nullptr; }
  void destroy_event(void*) noexcept override {}
  void record_event(void*, void*) override {}
  bool is_event_done(void*) override { return true; }
  void wait_for_event(void*) override {}
  void block_stream(void*, void*) override {}
  double elapsed_ms(void*, void*) override { return 0; }
  void begin_capture(void*) override {}
  void* end_capture(void*) override { return nullptr; }
  void launch_graph(void*, void*) override {}
  void destroy_graph(void*) noexcept override {}

 private:
  bool has_pools_;
};

struct Rig {
  explicit Rig(bool has_pools) : state(std::make_unique<FakeGpu>(has_pools)) {}

  FakeGpu& gpu() { return static_cast<FakeGpu&>(state.backend()); }
  Buffer allocate() { return {64, Device::cuda(), {nullptr, &state.pool()}}; }

  runtime::DeviceState state;
};

TEST(Pool, WaitsForTheStreamBeforeAFreeOnlyWithoutPools) {
  for (const bool has_pools : {true, false}) {
    Rig rig(has_pools);
    rig.allocate();
    EXPECT_EQ(rig.gpu().log, has_pools ? "allocate free " : "allocate wait free ");
    EXPECT_EQ(rig.state.usage().peak(), 64U);
    EXPECT_EQ(rig.state.usage().now(), 0U);
  }
}

TEST(Pool, WithoutPoolsLeavesAForeignCaptureNoFreedMemory) {
  Rig rig(false);
  {
    const Buffer earlier = rig.allocate();
    rig.gpu().capturing = true;
    EXPECT_TRUE(throws<CudaError>([&] { rig.allocate(); }, {"cuda:0", "no memory pools", "Graph"}));
  }
  EXPECT_EQ(rig.gpu().log, "allocate ");
}

TEST(Pool, ANullPoolGivesMemoryThatARealGpuCanUse) {
  if (!is_cuda_available()) GTEST_SKIP() << cuda_unavailable_reason();
  const Device device = default_device();
  runtime::Backend& backend = runtime::backend_of(device);
  void* data = backend.allocate(nullptr, sizeof(float), nullptr);
  const float sent = 3;
  float returned = 0;
  const auto there = TensorView::contiguous(data, DType::Float32, {}, device);
  transfer(TensorView::contiguous(&sent, DType::Float32, {}), there);
  transfer(there, TensorView::contiguous(&returned, DType::Float32, {}));
  backend.deallocate(nullptr, data, nullptr);
  EXPECT_EQ(returned, sent);
}

}  // namespace
}  // namespace tilewright::testing
