#include "tilewright/context.hpp"

#include <utility>

#include "core/choices.hpp"
#include "runtime/device_state.hpp"
#include "runtime/placement.hpp"

namespace tilewright {
namespace {

// The scopes are a list through their `outer_`, since coroutines may end them in any order.
thread_local ContextScope* innermost_scope = nullptr;
thread_local const runtime::Placement* innermost_placement = nullptr;

// CUDA's default priority, 0, is its lowest, so "normal" has to lie above it.
int stream_priority(Priority priority) { return -static_cast<int>(priority); }

}  // namespace

struct Context::State {
  explicit State(Device device)
      : runtime(runtime::DeviceState::of(device)),
        placement{.device = device, .sm_count = get_device_capabilities(device).sm_count} {}

  ~State() {
    retire();
    if (stream != nullptr) runtime.return_stream(stream);
    if (placement.pool != nullptr) runtime.return_pool(*placement.pool);
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void retire() noexcept {
    if (retired.exchange(true)) return;
    if (sms) runtime.sm_shares().give_back(*sms);
    if (placement.pool != nullptr) placement.pool->stop_caching();
  }

  runtime::DeviceState& runtime;
  runtime::Placement placement;
  std::optional<runtime::SmLease> sms;
  void* stream = nullptr;
  std::atomic<bool> retired = false;
};

Context::Context(std::string name, const ContextOptions& options)
    : state_(std::make_unique<State>(options.device)) {
  check_choice("Context", "priority", options.priority, Priority::High);
  auto& runtime = state_->runtime;
  auto& placement = state_->placement;
  if (options.sm_share) {
    const auto& sms =
        state_->sms.emplace(runtime.sm_shares().take(*options.sm_share, runtime.backend().sms()));
    if (sms.count < placement.sm_count) {
      placement.partition = runtime.backend().partition(sms.pieces);
      placement.sm_count = sms.count;
    }
  }
  placement.pool = &runtime.borrow_pool(std::move(name), options.max_vram);
  state_->stream = runtime.borrow_stream(stream_priority(options.priority), placement.partition);
}

Context::~Context() = default;

Device Context::device() const { return state_->placement.device; }

StreamRef Context::stream() const { return {state_->stream, state_->placement.pool}; }

ContextStats Context::stats() const {
  const runtime::Pool& pool = *state_->placement.pool;
  return {pool.usage().now(), pool.usage().peak(), pool.budget(), state_->placement.sm_count};
}

void Context::retire() noexcept { state_->retire(); }

std::shared_ptr<Context> current_context() {
  return innermost_scope != nullptr ? innermost_scope->context_ : nullptr;
}

std::size_t available_memory(Device device) {
  auto& state = runtime::DeviceState::of(device);
  const std::size_t held = state.backend().free_bytes() + state.reserved_bytes();
  const std::size_t available = held - std::min(held, state.usage().now());
  const runtime::Placement* placement = runtime::placement_on(device);
  if (placement == nullptr || placement->pool->budget() == 0) return available;
  return std::min(available, placement->pool->budget() - placement->pool->usage().now());
}

ContextScope::ContextScope(std::shared_ptr<Context> context)
    : context_(std::move(context)), outer_(innermost_scope) {
  if (innermost_placement != nullptr) {
    leaves_outer_stream_.emplace(innermost_placement->device, StreamRef{});
  }
  if (context_) enters_stream_.emplace(context_->device(), context_->stream());
  innermost_scope = this;
  innermost_placement = context_ ? &context_->state_->placement : nullptr;
}

ContextScope::~ContextScope() {
  ContextScope** link = &innermost_scope;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == this) *link = outer_;
  const Context* current = innermost_scope != nullptr ? innermost_scope->context_.get() : nullptr;
  innermost_placement = current != nullptr ? &current->state_->placement : nullptr;
}

const runtime::Placement* runtime::current_placement() { return innermost_placement; }

}  // namespace tilewright
