#include <mutex>
#include <utility>

#include "runtime/device_state.hpp"
#include "runtime/graph_memory.hpp"
#include "runtime/placement.hpp"
#include "tilewright/runtime.hpp"

namespace tilewright {

struct Graph::State {
  explicit State(Device device)
      : runtime(runtime::DeviceState::of(device)), memory_stream(device), last_use(device) {}

  // Ends the capture in progress, whether or not it gives a graph.
  void* finish_capture() {
    const auto clean_up = [this](void* stream) {
      runtime.backend().destroy_stream(stream);
      runtime.capture_ended();
    };
    const std::unique_ptr<void, decltype(clean_up)> stream(std::exchange(capturing, nullptr),
                                                           clean_up);
    return runtime.backend().end_capture(stream.get());
  }

  runtime::DeviceState& runtime;
  Stream memory_stream;  // orders the allocation and release of the memory
  runtime::GraphMemory memory;
  Event last_use;  // of the memory: its allocation, then each replay
  std::mutex replay_mutex;
  void* capturing = nullptr;  // not a Stream, on whose handle old buffers may yet be freed
  void* executable = nullptr;
  bool replayed = false;
};

Graph::Graph(Device device) {
  if (!device.is_cuda()) {
    const std::string reason = cuda_unavailable_reason();
    throw Error("Graph: the device is cpu, where ops cannot be recorded; expected a GPU" +
                (reason.empty() ? "" : " (" + reason + ")"));
  }
  state_ = std::make_unique<State>(device);
}

Graph::~Graph() {
  cancel_capture();
  if (state_->executable == nullptr) return;
  state_->runtime.backend().destroy_graph(state_->executable);
  try {
    state_->last_use.block(state_->memory_stream);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): CUDA is gone, and the memory with it
  }
}

Device Graph::device() const { return state_->last_use.device(); }

StreamRef Graph::begin_capture() {
  if (state_->capturing != nullptr || state_->executable != nullptr) {
    throw Error("Graph: it has been captured already; make a new Graph for other work");
  }
  auto& backend = state_->runtime.backend();
  state_->memory.draw_on({state_->memory_stream.handle(),
                          &runtime::allocator_for(device(), current_stream(device()))});
  // Its kernels will run on the SMs of this stream, whichever stream replays them.
  state_->capturing = backend.create_stream(0, runtime::current_partition(device()));
  state_->runtime.capture_began();
  try {
    backend.begin_capture(state_->capturing);
  } catch (const Error&) {
    cancel_capture();
    throw;
  }
  return {state_->capturing, &state_->memory};
}

void Graph::end_capture() {
  if (state_->capturing == nullptr) throw Error("Graph: no capture is in progress");
  state_->executable = state_->finish_capture();
  state_->last_use.record(state_->memory_stream);
}

void Graph::cancel_capture() noexcept {
  if (state_->capturing == nullptr) return;
  try {
    state_->runtime.backend().destroy_graph(state_->finish_capture());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a spoilt capture is over all the same
  }
}

void Graph::replay(StreamRef stream) {
  if (state_->executable == nullptr) {
    throw Error("Graph.replay: nothing has been captured; finish a capture first");
  }
  const std::lock_guard lock(state_->replay_mutex);
  // CUDA itself orders each later replay after the one before.
  if (!state_->replayed) state_->last_use.block(stream);
  state_->runtime.backend().launch_graph(state_->executable, stream.handle);
  state_->last_use.record(stream);
  state_->replayed = true;
}

}  // namespace tilewright
