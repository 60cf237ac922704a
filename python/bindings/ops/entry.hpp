// An op's entry reads its arguments, asks for its results, and runs it:
//
//   void transpose_entry(OpCall& call) {
//     const TensorView& a = call.input("a");
//     const TensorView& out = call.output(transpose_shape(a), a.dtype);
//     call.run([&](StreamRef stream) { transpose(a, out, stream); });
//   }
//
// Nothing in this folder knows of Python, so XLA's handler calls the same entries.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "tilewright/activation.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/pointwise.hpp"
#include "tilewright/quantize.hpp"

namespace tilewright::entries {

enum class Layout : std::uint8_t { RowMajor, ColumnMajor };

/// One call of an op. Each reader takes the next argument, and calls it `name` in errors. The order
/// is that of the op's Python signature, but with `out` last. Views live as long as the call.
class OpCall {
 public:
  explicit OpCall(std::string_view op) : op_(op) {}
  virtual ~OpCall() = default;

  std::string_view op() const { return op_; }

  // Operands. The first decides the device, the stream and the library of the results.

  virtual const TensorView& input(std::string_view name) = 0;
  /// An array that the op writes, and may read. It counts as a result.
  virtual const TensorView& in_place(std::string_view name) = 0;
  virtual ArrayOrNumber input_or_number(std::string_view name) = 0;
  virtual QuantizedView quantized(std::string_view name) = 0;
  virtual Operand dense_or_quantized(std::string_view name) = 0;
  /// The same, with the weight's input scale if it has one.
  virtual Operand calibrated_weight(std::string_view name) = 0;
  virtual GlobalScale global_scale(std::string_view name) = 0;

  // Options.

  virtual bool flag(std::string_view name) = 0;
  virtual std::int64_t integer(std::string_view name) = 0;
  virtual Dims integers(std::string_view name) = 0;
  virtual double number(std::string_view name) = 0;
  virtual std::string_view text(std::string_view name) = 0;
  virtual DType floating_dtype(std::string_view name) = 0;

  Activation activation(std::string_view name) { return parse_activation(text(name), op_); }

  Precision precision(std::string_view name) {
    return skip_absent() ? Precision::Default : parse_precision(text(name), op_);
  }

  /// Whether the next argument is None, or there are no more.
  virtual bool next_is_absent() const = 0;

  /// Such as `optional(&OpCall::number, "rcond")`.
  template <class Value>
  std::optional<std::decay_t<Value>> optional(Value (OpCall::*read)(std::string_view),
                                              std::string_view name) {
    if (skip_absent()) return std::nullopt;
    return (this->*read)(name);
  }

  // Results, in the order in which the op returns them.

  /// A new array. A column-major one has at least two axes.
  virtual const TensorView& result(const Dims& shape, DType dtype, Layout layout) = 0;
  const TensorView& result(const Dims& shape, DType dtype) {
    return result(shape, dtype, Layout::RowMajor);
  }

  /// The next argument, which must have that shape and dtype; or if it is absent, a new array.
  virtual const TensorView& output(const Dims& shape, DType dtype, std::string_view name) = 0;
  const TensorView& output(const Dims& shape, DType dtype) { return output(shape, dtype, "out"); }

  /// Calls `queue(stream)`, which may use no reader. It is the last step of an entry.
  template <class Queue>
  void run(const Queue& queue) {
    run_erased(&queue,
               [](const void* it, StreamRef stream) { (*static_cast<const Queue*>(it))(stream); });
  }

 protected:
  virtual void skip() = 0;
  /// A std::function would allocate in every call.
  virtual void run_erased(const void* queue, void (*invoke)(const void*, StreamRef)) = 0;

 private:
  bool skip_absent() {
    if (!next_is_absent()) return false;
    skip();
    return true;
  }

  std::string_view op_;
};

struct Entry {
  const char* name;
  void (*function)(OpCall&);
};

// One list for each file of this folder.
std::span<const Entry> products();
std::span<const Entry> training();
std::span<const Entry> formats();
std::span<const Entry> grouped();
std::span<const Entry> pointwise();
std::span<const Entry> attention();
std::span<const Entry> linalg();
std::span<const Entry> cholesky();
std::span<const Entry> lu();

inline constexpr std::array kFamilies{products,  training, formats,  grouped, pointwise,
                                      attention, linalg,   cholesky, lu};

inline const Entry& entry_named(std::string_view name) {
  for (const auto family : kFamilies) {
    for (const Entry& entry : family()) {
      if (entry.name == name) return entry;
    }
  }
  throw Error("there is no op named " + std::string(name));
}

}  // namespace tilewright::entries
