// Every launch ends in cudaLaunchKernelExC, and the linker sends those calls here (--wrap, in
// cmake/Library.cmake). A thread that is recording gets a graph node in place of the launch.
#include "runtime/kernel_graph.hpp"

#include <memory>

#include "runtime/device_state.hpp"
#include "runtime/placement.hpp"
#include "tilewright/runtime.hpp"

#ifdef TILEWRIGHT_WRAPS_LAUNCHES
#include <cuda.h>

#include <span>

#include "runtime/cuda_api.hpp"
#include "runtime/devices.hpp"
#endif

namespace tilewright::runtime {
namespace {

using Work = std::function<void(void* stream)>;

// Before CUDA 12.3, in the build or the driver, only stream capture can make the edges of
// programmatic dependent launch.
void* capture(Device device, const Work& work) {
  DeviceState& state = DeviceState::of(device);
  Backend& backend = state.backend();
  const auto clean_up = [&](void* stream) {
    backend.destroy_stream(stream);
    state.capture_ended();
  };
  const std::unique_ptr<void, decltype(clean_up)> stream(
      backend.create_stream(0, current_partition(device)), clean_up);
  state.capture_began();
  backend.begin_capture(stream.get());
  try {
    work(stream.get());
  } catch (...) {
    backend.destroy_graph(backend.end_capture(stream.get()));
    throw;
  }
  return backend.end_capture(stream.get());
}

#ifdef TILEWRIGHT_WRAPS_LAUNCHES

// A node runs on the SMs of the context that is current when it is added.
class PartitionScope {
 public:
  explicit PartitionScope(void* partition) {
    if (partition == nullptr) return;
    const auto convert = reinterpret_cast<CUresult (*)(CUcontext*, void*)>(
        driver_function("cuCtxFromGreenCtx", 12040));
    const auto push =
        reinterpret_cast<CUresult (*)(CUcontext)>(driver_function("cuCtxPushCurrent"));
    const auto pop = reinterpret_cast<Pop>(driver_function("cuCtxPopCurrent"));
    CUcontext context = nullptr;
    if (convert(&context, partition) != CUDA_SUCCESS || push(context) != CUDA_SUCCESS) {
      throw CudaError("CUDA failed while entering a share of the SMs");
    }
    pop_ = pop;
  }
  ~PartitionScope() {
    CUcontext popped = nullptr;
    if (pop_ != nullptr) pop_(&popped);
  }
  PartitionScope(const PartitionScope&) = delete;
  PartitionScope& operator=(const PartitionScope&) = delete;

 private:
  using Pop = CUresult (*)(CUcontext*);
  Pop pop_ = nullptr;
};

// A chain of kernel nodes, with the edges that stream capture would give it.
class Recorder {
 public:
  explicit Recorder(Device device) : partition_(current_partition(device)) {
    check(cudaGraphCreate(&graph_, 0), "making a graph");
    active = this;
  }
  ~Recorder() {
    active = nullptr;
    cudaGraphDestroy(graph_);
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  void add(const cudaLaunchConfig_t& config, const void* kernel, void** arguments) {
    constexpr auto kDoing = "adding a kernel to a graph";
    const PartitionScope scope(partition_);
    const cudaKernelNodeParams parameters{const_cast<void*>(kernel),
                                          config.gridDim,
                                          config.blockDim,
                                          static_cast<unsigned>(config.dynamicSmemBytes),
                                          arguments,
                                          nullptr};
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddKernelNode(&node, graph_, nullptr, 0, &parameters), kDoing);
    cudaGraphEdgeData edge{};
    for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
      if (attribute.id != cudaLaunchAttributeProgrammaticStreamSerialization) {
        check(cudaGraphKernelNodeSetAttribute(node, attribute.id, &attribute.val), kDoing);
      } else if (attribute.val.programmaticStreamSerializationAllowed != 0) {
        edge.type = cudaGraphDependencyTypeProgrammatic;
        edge.from_port = cudaGraphKernelNodePortProgrammatic;
      }
    }
#if CUDART_VERSION >= 13000
    if (last_ != nullptr) check(cudaGraphAddDependencies(graph_, &last_, &node, &edge, 1), kDoing);
#else
    if (last_ != nullptr)
      check(cudaGraphAddDependencies_v2(graph_, &last_, &node, &edge, 1), kDoing);
#endif
    last_ = node;
  }

  void* instantiate() const {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, graph_, 0), "instantiating a graph");
    return executable;
  }

  static inline thread_local Recorder* active = nullptr;

 private:
  void* partition_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphNode_t last_ = nullptr;
};

void* record(Device device, const Work& work) {
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  if (driver_version < 12030) return capture(device, work);
  const DeviceGuard guard(device);
  Recorder recorder(device);
  work(current_stream(device).handle);
  return recorder.instantiate();
}

#else

void* record(Device device, const Work& work) { return capture(device, work); }

#endif

}  // namespace

KernelGraph::KernelGraph(Device device, GraphMemory& memory,
                         const std::function<void(StreamRef)>& work)
    : device_(device),
      executable_(record(device, [&](void* stream) { work({stream, &memory}); })) {}

KernelGraph::~KernelGraph() { backend_of(device_).destroy_graph(executable_); }

void KernelGraph::replay(StreamRef stream) const {
  backend_of(device_).launch_graph(executable_, stream.handle);
}

}  // namespace tilewright::runtime

#ifdef TILEWRIGHT_WRAPS_LAUNCHES

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
extern "C" cudaError_t __real_cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**);

extern "C" cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config,
                                                  const void* kernel, void** arguments) {
  auto* recorder = tilewright::runtime::Recorder::active;
  if (recorder == nullptr) return __real_cudaLaunchKernelExC(config, kernel, arguments);
  recorder->add(*config, kernel, arguments);
  return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
