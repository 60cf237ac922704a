// The CUDA runtime's streams, events, graphs and pools. Work is done by the time that the call
// which queues it returns, unless a graph captures it.
#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "device.hpp"
#include "global_memory.hpp"

struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<std::shared_ptr<void>> memory;  // what was freed during the capture
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {};

struct CUevent_st {
  std::chrono::steady_clock::time_point time;
  std::weak_ptr<CUgraph_st> capture;
};

struct CUmemPoolHandle_st {};

namespace {

using emulator::fail;

// Never destroyed: arrays may be freed while the process exits.
auto& mutex = *new std::recursive_mutex;
auto& captures = *new std::map<cudaStream_t, std::shared_ptr<CUgraph_st>>;

template <class Body>
cudaError_t locked(const Body& body) try {
  const std::lock_guard lock(mutex);
  body();
  return cudaSuccess;
} catch (const emulator::Fault& fault) {
  return fail(cudaErrorLaunchFailure, fault.what());
}

std::shared_ptr<CUgraph_st> capture_of(cudaStream_t stream) {
  const std::lock_guard lock(mutex);
  const auto found = captures.find(stream);
  return found != captures.end() ? found->second : nullptr;
}

template <class Handle>
cudaError_t create(Handle** handle) {
  *handle = new Handle;
  return cudaSuccess;
}

template <class Handle>
cudaError_t destroy(Handle* handle) {
  return locked([&] { delete handle; });
}

}  // namespace

cudaError_t emulator::submit(cudaStream_t stream, std::function<void()> work) {
  return locked([&] {
    const auto graph = capture_of(stream);
    graph ? graph->work.push_back(std::move(work)) : work();
  });
}

// Streams.

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return create(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaDeviceSynchronize() {
  return locked([] {});
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (!capture_of(stream)) return cudaSuccess;
  return fail(cudaErrorStreamCaptureUnsupported, "the stream is being captured");
}

// Events.

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return locked([&] { *event = {std::chrono::steady_clock::now(), capture_of(stream)}; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return locked([&] {
    if (auto graph = event->capture.lock()) captures[stream] = std::move(graph);
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = capture_of(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream == nullptr || capture_of(stream)) {
    return fail(cudaErrorStreamCaptureUnsupported, "that stream cannot start a capture");
  }
  return locked([&] { captures[stream] = std::make_shared<CUgraph_st>(); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto captured = capture_of(stream);
  if (!captured) return fail(cudaErrorIllegalState, "the stream is not being captured");
  return locked([&] {
    std::erase_if(captures, [&](const auto& capture) { return capture.second == captured; });
    *graph = new CUgraph_st(std::move(*captured));
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return emulator::submit(stream, [graph] {
    for (const auto& work : graph->work) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy(graph); }

// Memory. A pool keeps nothing, so that each allocation is poisoned and guarded anew.

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) { return create(pool); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, 0);
  *total = properties.totalGlobalMem;
  return locked([&] { *free = *total - emulator::allocated_bytes(); });
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, std::size_t) { return cudaSuccess; }

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* bytes) {
  return locked([&] { *static_cast<std::uint64_t*>(bytes) = emulator::allocated_bytes(); });
}

cudaError_t cudaMallocFromPoolAsync(void** data, std::size_t bytes, cudaMemPool_t, cudaStream_t) {
  const std::lock_guard lock(mutex);
  const std::size_t left = emulator::device().total_memory - emulator::allocated_bytes();
  *data = bytes <= left ? emulator::allocate(bytes) : nullptr;
  return *data != nullptr ? cudaSuccess : fail(cudaErrorMemoryAllocation, "out of memory");
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  return locked([&] {
    const auto graph = capture_of(stream);
    graph ? void(graph->memory.emplace_back(data, emulator::deallocate))
          : emulator::deallocate(data);
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return emulator::submit(stream, [=] { std::memmove(to, from, bytes); });
}

cudaError_t cudaMemcpyPeerAsync(void*, int, const void*, int, std::size_t, cudaStream_t) {
  return fail(cudaErrorInvalidDevice, "there is one GPU");
}

cudaError_t cudaMemsetAsync(void* data, int byte, std::size_t bytes, cudaStream_t stream) {
  return emulator::submit(stream, [=] { std::memset(data, byte, bytes); });
}

cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  return cudaMallocFromPoolAsync(data, bytes, nullptr, nullptr);
}

cudaError_t cudaFree(void* data) { return cudaFreeAsync(data, nullptr); }
