#include "runtime/backend.hpp"
#include "tilewright/device.hpp"

#ifdef TILEWRIGHT_WITH_CUDA

#include <cstdint>
#include <mutex>

#include "runtime/cuda_api.hpp"
#include "runtime/devices.hpp"
#include "runtime/green_contexts.hpp"

namespace tilewright::runtime {
namespace {

cudaStream_t as_stream(void* handle) { return static_cast<cudaStream_t>(handle); }
cudaMemPool_t as_pool(void* handle) { return static_cast<cudaMemPool_t>(handle); }
cudaEvent_t as_event(void* handle) { return static_cast<cudaEvent_t>(handle); }

// Makes the device current, and lets this thread allocate, free and query while some other stream
// is being captured. An array may be dropped at any moment, and must not spoil that capture.
class CallScope {
 public:
  explicit CallScope(Device device) : device_(device) {
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }
  ~CallScope() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

 private:
  DeviceGuard device_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : device_(device) {}

  void* create_pool() override {
    int supported = 0;
    call("asking for memory pools", cudaDeviceGetAttribute, &supported,
         cudaDevAttrMemoryPoolsSupported, device_.index);
    if (supported == 0) return nullptr;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device_.index};
    cudaMemPool_t pool = nullptr;
    call("creating a memory pool", cudaMemPoolCreate, &pool, &properties);
    return pool;
  }
  void limit_cache(void* pool, std::size_t bytes) override {
    if (pool == nullptr) return;
    std::uint64_t threshold = bytes;
    call("setting up a memory pool", cudaMemPoolSetAttribute, as_pool(pool),
         cudaMemPoolAttrReleaseThreshold, &threshold);
  }
  void* allocate(void* pool, std::size_t bytes, void* stream) override {
    // A pool would take all that is free before it gave up on a request that can never fit.
    if (bytes > static_cast<std::size_t>(get_device_capabilities(device_).total_memory)) {
      return nullptr;
    }
    void* data = nullptr;
    const bool found = succeeds(cudaErrorMemoryAllocation, "allocating memory", [&] {
      return pool == nullptr
                 ? cudaMalloc(&data, bytes)
                 : cudaMallocFromPoolAsync(&data, bytes, as_pool(pool), as_stream(stream));
    });
    return found ? data : nullptr;
  }
  void deallocate(void* pool, void* data, void* stream) noexcept override {
    if (pool == nullptr) return call_quietly(cudaFree, data);
    call_quietly(cudaFreeAsync, data, as_stream(stream));
  }
  std::size_t reserved_bytes(void* pool) override {
    if (pool == nullptr) return 0;
    std::uint64_t bytes = 0;
    call("reading the pool's size", cudaMemPoolGetAttribute, as_pool(pool),
         cudaMemPoolAttrReservedMemCurrent, &bytes);
    return bytes;
  }
  std::size_t free_bytes() override {
    std::size_t free = 0, total = 0;
    call("asking for the free memory", cudaMemGetInfo, &free, &total);
    return free;
  }
  void trim(void* pool) override {
    if (pool != nullptr) call("trimming the pool", cudaMemPoolTrimTo, as_pool(pool), 0);
  }
  void copy(const TensorView& source, const TensorView& out, std::size_t bytes,
            void* stream) override {
    if (source.device.is_cuda() && out.device.is_cuda() && source.device != out.device) {
      call("copying between GPUs", cudaMemcpyPeerAsync, out.data, out.device.index, source.data,
           source.device.index, bytes, as_stream(stream));
    } else {
      call("copying memory", cudaMemcpyAsync, out.data, source.data, bytes, cudaMemcpyDefault,
           as_stream(stream));
    }
  }

  SmLayout sms() override {
    return with_green_contexts([](GreenContexts& green) { return green.layout(); });
  }
  void* partition(const std::vector<int>& pieces) override {
    return with_green_contexts([&](GreenContexts& green) { return green.context_of(pieces); });
  }

  void* create_stream(int priority, void* partition) override {
    if (partition != nullptr) {
      return with_green_contexts(
          [&](GreenContexts& green) { return green.create_stream(partition, priority); });
    }
    cudaStream_t stream = nullptr;
    call("creating a stream", cudaStreamCreateWithPriority, &stream, cudaStreamNonBlocking,
         priority);
    return stream;
  }
  void destroy_stream(void* stream) noexcept override {
    call_quietly(cudaStreamDestroy, as_stream(stream));
  }
  bool is_stream_idle(void* stream) override {
    return succeeds(cudaErrorNotReady, "querying a stream", cudaStreamQuery, as_stream(stream));
  }
  bool is_capturing(void* stream) override {
    if (stream == nullptr) return false;
    auto status = cudaStreamCaptureStatusNone;
    call("querying a stream", cudaStreamIsCapturing, as_stream(stream), &status);
    return status != cudaStreamCaptureStatusNone;
  }
  void wait_for_stream(void* stream) override {
    call("waiting for a stream", cudaStreamSynchronize, as_stream(stream));
  }
  void wait_for_device() override { call("waiting for the device", cudaDeviceSynchronize); }

  void* create_event(bool timed) override {
    cudaEvent_t event = nullptr;
    call("creating an event", cudaEventCreateWithFlags, &event,
         timed ? cudaEventDefault : cudaEventDisableTiming);
    return event;
  }
  void destroy_event(void* event) noexcept override {
    call_quietly(cudaEventDestroy, as_event(event));
  }
  void record_event(void* event, void* stream) override {
    call("recording an event", cudaEventRecord, as_event(event), as_stream(stream));
  }
  bool is_event_done(void* event) override {
    return succeeds(cudaErrorNotReady, "querying an event", cudaEventQuery, as_event(event));
  }
  void wait_for_event(void* event) override {
    call("waiting for an event", cudaEventSynchronize, as_event(event));
  }
  void block_stream(void* stream, void* event) override {
    call("ordering streams", cudaStreamWaitEvent, as_stream(stream), as_event(event), 0);
  }
  double elapsed_ms(void* start, void* end) override {
    float milliseconds = 0;
    call("timing events", cudaEventElapsedTime, &milliseconds, as_event(start), as_event(end));
    return milliseconds;
  }

  void begin_capture(void* stream) override {
    // Relaxed, because an op's first use loads its kernel, and other threads carry on meanwhile.
    call("starting a capture", cudaStreamBeginCapture, as_stream(stream),
         cudaStreamCaptureModeRelaxed);
  }
  void* end_capture(void* stream) override {
    cudaGraph_t graph = nullptr;
    call("ending a capture", cudaStreamEndCapture, as_stream(stream), &graph);
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    call("instantiating a graph", cudaGraphInstantiateWithFlags, &executable, graph, 0);
    return executable;
  }
  void launch_graph(void* graph, void* stream) override {
    call("replaying a graph", cudaGraphLaunch, static_cast<cudaGraphExec_t>(graph),
         as_stream(stream));
  }
  void destroy_graph(void* graph) noexcept override {
    call_quietly(cudaGraphExecDestroy, static_cast<cudaGraphExec_t>(graph));
  }

 private:
  template <class Use>
  std::invoke_result_t<Use, GreenContexts&> with_green_contexts(const Use& use) {
    const CallScope scope(device_);
    const std::lock_guard lock(green_mutex_);
    if (!green_) green_ = split_device(device_);
    return use(*green_);
  }

  // False if the function returns `expected`. Any other failure throws.
  template <class Function, class... Arguments>
  bool succeeds(cudaError_t expected, const char* doing, Function function,
                Arguments... arguments) const {
    const CallScope scope(device_);
    const cudaError_t status = function(arguments...);
    if (status == cudaSuccess) return true;
    if (status != expected) throw_cuda_error(status, doing);
    cudaGetLastError();
    return false;
  }

  template <class Function, class... Arguments>
  void call(const char* doing, Function function, Arguments... arguments) const {
    succeeds(cudaSuccess, doing, function, arguments...);
  }

  // Giving something back fails only after a sticky error or at exit, when nothing can be done.
  template <class Function, class Handle, class... Arguments>
  void call_quietly(Function function, Handle handle, Arguments... arguments) const noexcept {
    try {
      call("releasing a resource", function, handle, arguments...);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  Device device_;
  std::mutex green_mutex_;
  std::unique_ptr<GreenContexts> green_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(Device device) {
  get_device_capabilities(device);
  return std::make_unique<CudaBackend>(device);
}

}  // namespace tilewright::runtime

#else

namespace tilewright::runtime {

std::unique_ptr<Backend> make_cuda_backend(Device device) {
  throw CudaError(to_string(device) + " cannot be used: " + cuda_unavailable_reason());
}

}  // namespace tilewright::runtime

#endif
