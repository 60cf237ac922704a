// Hands PyTorch the calls that `enable()` declines, without entering Python. Going there and back
// takes 4 us, and PyTorch's kernel for `solve` calls up to four more that we stand in for.
#pragma once

#include <atomic>
#include <cstdlib>
#include <span>
#include <utility>

#include "torch_abi.hpp"

namespace tilewright::python {

/// The stand-in that this thread last ran declines every call of those shapes, dtypes and options.
inline thread_local bool declines_all_alike = false;

/// A kernel in front of one stand-in, which remembers what that has declined.
class Gate {
 public:
  enum class Argument : std::uint8_t { Operand, Option, Out };

  /// `slot` is the same for an op and a key each time. The caller keeps both kernels alive.
  Gate(std::size_t slot, torch_abi::OperatorName op, std::uint16_t key,
       std::vector<Argument> arguments, torch_abi::BoxedKernel ours, torch_abi::BoxedKernel theirs)
      : arguments_(std::move(arguments)), ours_(ours), theirs_(theirs) {
    torch_abi::KernelFunction kernel{{nullptr, entry(slot, std::make_index_sequence<kSlots>())}};
    gates_[slot] = this;
    deregister_ = torch_.register_impl(torch_.dispatcher(), std::move(op), key, &kernel,
                                       std::nullopt, nullptr, "tilewright.torch.enable()");
  }

  ~Gate() { remove(); }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;

  void remove() {
    if (deregister_) std::exchange(deregister_, nullptr)();
  }

 private:
  static constexpr std::size_t kSlots = 96;
  using Arguments = std::span<const torch_abi::IValue>;

  /// A kernel's state would have to be one of PyTorch's objects, so each slot has its own function.
  template <std::size_t... Slots>
  static torch_abi::BoxedKernel::Function* entry(std::size_t slot, std::index_sequence<Slots...>) {
    return std::array{enter<Slots>...}.at(slot);
  }

  template <std::size_t Slot>
  static void enter(void*, const void* op, torch_abi::DispatchKeySet keys,
                    torch_abi::Stack* stack) {
    call(Slot, op, keys, stack);
  }

  [[gnu::noinline]] static void call(std::size_t slot, const void* op,
                                     torch_abi::DispatchKeySet keys, torch_abi::Stack* stack) {
    const Gate& gate = *gates_[slot];
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here sets it
    if (std::getenv("TILEWRIGHT_LOG") != nullptr) return gate.ours_(op, keys, stack);

    const Arguments arguments = Arguments(*stack).last(gate.arguments_.size());
    if (!gate.is_real(arguments.front())) return gate.theirs_(op, keys, stack);
    const std::uint64_t hash = gate.hash_of(arguments);
    std::atomic<std::uint64_t>& remembered = declined_[hash % declined_.size()];
    if (remembered == hash) return gate.theirs_(op, keys, stack);

    gate.ours_(op, keys, stack);
    if (declines_all_alike) remembered = hash;
  }

  bool is_real(const torch_abi::IValue& tensor) const {
    const std::int32_t dtype = get(torch_.dtype, tensor);
    return dtype == torch_.float32() || dtype == torch_.float64();
  }

  /// Two calls with one hash would at worst both be left to PyTorch.
  std::uint64_t hash_of(Arguments arguments) const {
    std::uint64_t hash = 0;
    const auto mix = [&](std::uint64_t value) {
      hash = (hash ^ value) * 0x9E3779B97F4A7C15;
      hash ^= hash >> 32;
    };
    mix(serial_);
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const torch_abi::IValue& value = arguments[index];
      if (arguments_[index] == Argument::Option) mix(torch_.hash(&value));
      if (arguments_[index] != Argument::Operand) continue;
      mix(get(torch_.dtype, value));
      mix(get(torch_.device_index, value));
      const std::span sizes(get(torch_.sizes, value), get(torch_.rank, value));
      mix(sizes.size());
      for (const std::int64_t size : sizes) mix(size);
    }
    return hash;
  }

  static inline std::array<std::atomic<const Gate*>, kSlots> gates_;
  static inline std::array<std::atomic<std::uint64_t>, 4096> declined_;
  static inline std::uint64_t gates_made_ = 0;

  const torch_abi::Functions& torch_ = instance<torch_abi::Functions>();
  std::uint64_t serial_ = ++gates_made_;
  std::vector<Argument> arguments_;
  torch_abi::BoxedKernel ours_;
  torch_abi::BoxedKernel theirs_;
  torch_abi::Deregister deregister_;
};

}  // namespace tilewright::python
