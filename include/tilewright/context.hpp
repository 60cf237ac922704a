// Execution contexts: several tenants on one device, each with its own stream, memory and SMs.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "tilewright/runtime.hpp"

namespace tilewright {

enum class Priority : std::uint8_t { Low, Normal, High };

struct ContextOptions {
  Device device = default_device();
  std::size_t max_vram = 0;  ///< in bytes; 0 is no limit
  Priority priority = Priority::Normal;
  /// A fraction of the SMs that no other share has, rounded down to the hardware's granule.
  /// Without one, the context competes for all of them.
  std::optional<double> sm_share{};
};

struct ContextStats {
  std::size_t used_vram = 0;
  std::size_t peak_vram = 0;
  std::size_t max_vram = 0;
  int sm_count = 0;  ///< 0 on the CPU
};

/// Make one with std::make_shared, and enter it with a ContextScope. Its buffers may outlive it.
class TW_API Context {
 public:
  /// `name` is for error messages. Throws ValueError if the device's shares would add up to more
  /// than 1, and CudaError if the driver cannot share out SMs.
  explicit Context(std::string name, const ContextOptions& options = {});
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Device device() const;
  /// Its stream and its pool.
  StreamRef stream() const;
  ContextStats stats() const;

  /// Lets a later context have its share of the SMs, and stops keeping free memory for reuse.
  /// Whoever still holds it may go on using it.
  void retire() noexcept;

 private:
  friend class ContextScope;
  struct State;
  std::unique_ptr<State> state_;
};

/// The context of this thread's innermost ContextScope, or null.
TW_API std::shared_ptr<Context> current_context();

/// About how many more bytes this thread can allocate on `device`, within its context's budget.
TW_API std::size_t available_memory(Device device = default_device());

/// While it lives, this thread's default device and current stream are the context's. On that
/// device, buffers and scratch count against its budget, new streams and captures get its SMs, and
/// ops plan for those. A null context leaves the current one, if there is one.
class TW_API ContextScope {
 public:
  explicit ContextScope(std::shared_ptr<Context> context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  friend std::shared_ptr<Context> current_context();

  std::shared_ptr<Context> context_;
  ContextScope* outer_;
  std::optional<StreamScope> leaves_outer_stream_;
  std::optional<StreamScope> enters_stream_;
};

}  // namespace tilewright
