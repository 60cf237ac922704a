// The arrays of one call from Python, and the order of their libraries' streams.
//
// The first operand decides the device, the stream, and the library of results and scratch.
#pragma once

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "library.hpp"
#include "tilewright/context.hpp"

namespace tilewright::python {

class Call final : private Allocator {
 public:
  explicit Call(std::string_view op);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Views live as long as the call.

  const TensorView& input(std::string_view name, nb::handle array);

  /// An array of the caller's that the op writes, and may read. It counts as a result.
  const TensorView& in_place(std::string_view name, nb::handle array);

  /// A new contiguous array, or else `out`, which must have that shape and dtype.
  const TensorView& result(const Dims& shape, DType dtype, nb::handle out = nb::none(),
                           std::string_view name = "out");

  /// A new array of column-major matrices. `shape` has at least two axes.
  const TensorView& column_major_result(Dims shape, DType dtype);

  /// Calls `op(stream)` without the GIL. Returns the result, or a tuple of several in order.
  template <class Op>
  nb::object run(const Op& op) {
    queue(op);
    return finish();
  }

  // The two halves of run(), for work that goes to a side stream: that must join in between.

  template <class Op>
  void queue(const Op& op) {
    stream_ = order_before();
    {
      const GilRelease released;
      op(stream_);
    }
    outside_context_.reset();
  }

  nb::object finish() {
    order_afterwards(stream_);
    return results();
  }

  Device device() { return first().view.device; }

 private:
  static constexpr int kMaxOperands = 24;

  Operand& first() { return *operands_[0]; }
  Operand& append(Library& library, nb::object array);
  Operand& take(std::string_view name, nb::handle array, Access access);
  StreamRef stream();
  StreamRef order_before();
  void order_afterwards(StreamRef stream);
  nb::object results();

  // Scratch, as arrays of the first operand's library.
  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void deallocate(void* data, std::size_t bytes, Device device, void* stream) noexcept override;

  PyThreadState* thread_ = PyThreadState_Get();
  std::string_view op_;
  std::string_view first_name_;
  std::array<std::optional<Operand>, kMaxOperands> operands_;
  int count_ = 0;
  StreamRef stream_;
  std::vector<void*> other_streams_;  // of operands from other libraries
  std::vector<std::pair<void*, nb::object>> scratch_;
  std::optional<ContextScope> outside_context_;
};

}  // namespace tilewright::python
