// A graph of this library's kernels that is made without stream capture. While any stream is being
// captured, CUDA fails every other thread's wait for the device, so work that runs behind a user's
// back cannot use tilewright::Graph.
#pragma once

#include <functional>

#include "runtime/graph_memory.hpp"

namespace tilewright::runtime {

class KernelGraph {
 public:
  /// Records the ops that `work` gives to the stream that it is passed. They may only launch
  /// kernels. Their scratch comes from `memory`, and they will run on the SMs of this thread's
  /// context.
  KernelGraph(Device device, GraphMemory& memory, const std::function<void(StreamRef)>& work);
  ~KernelGraph();
  KernelGraph(const KernelGraph&) = delete;
  KernelGraph& operator=(const KernelGraph&) = delete;

  void replay(StreamRef stream) const;

 private:
  Device device_;
  void* executable_;
};

}  // namespace tilewright::runtime
