// What the runtime asks of one device. Streams, events and graphs are CUDA's handles, untyped.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/sm_shares.hpp"
#include "tilewright/tensor.hpp"

namespace tilewright::runtime {

class Backend {
 public:
  virtual ~Backend() = default;

  /// Null on a device that has no memory pools: the CPU, and many virtual GPUs. Memory from a null
  /// pool is taken and given back at once, not in the order of a stream.
  virtual void* create_pool() = 0;
  /// A pool that holds more than this gives free memory back to the driver at each wait.
  virtual void limit_cache(void* pool, std::size_t bytes) = 0;
  /// Null if there is not enough memory.
  virtual void* allocate(void* pool, std::size_t bytes, void* stream) = 0;
  virtual void deallocate(void* pool, void* data, void* stream) noexcept = 0;
  /// The bytes taken from the driver, or 0 if none are kept for reuse.
  virtual std::size_t reserved_bytes(void* pool) = 0;
  /// The bytes that no pool or process holds.
  virtual std::size_t free_bytes() = 0;
  virtual void trim(void* pool) = 0;
  virtual void copy(const TensorView& source, const TensorView& out, std::size_t bytes,
                    void* stream) = 0;

  /// Throws CudaError for a GPU whose SMs cannot be shared out.
  virtual SmLayout sms() = 0;
  /// A handle for those pieces of the layout, which is valid for ever.
  virtual void* partition(const std::vector<int>& pieces) = 0;

  /// A null partition is the whole device.
  virtual void* create_stream(int priority, void* partition) = 0;
  virtual void destroy_stream(void* stream) noexcept = 0;
  virtual bool is_stream_idle(void* stream) = 0;
  virtual bool is_capturing(void* stream) = 0;
  virtual void wait_for_stream(void* stream) = 0;
  virtual void wait_for_device() = 0;

  virtual void* create_event(bool timed) = 0;
  virtual void destroy_event(void* event) noexcept = 0;
  virtual void record_event(void* event, void* stream) = 0;
  virtual bool is_event_done(void* event) = 0;
  virtual void wait_for_event(void* event) = 0;
  virtual void block_stream(void* stream, void* event) = 0;
  virtual double elapsed_ms(void* start, void* end) = 0;

  virtual void begin_capture(void* stream) = 0;
  /// The executable graph. The capture is over even if this throws.
  virtual void* end_capture(void* stream) = 0;
  virtual void launch_graph(void* graph, void* stream) = 0;
  virtual void destroy_graph(void* graph) noexcept = 0;
};

std::unique_ptr<Backend> make_host_backend();

/// Throws CudaError, with the reason, for a GPU that cannot be used.
std::unique_ptr<Backend> make_cuda_backend(Device device);

}  // namespace tilewright::runtime
