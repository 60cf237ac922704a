// Runs the ops' entries on Python's arguments. Each becomes a function of `_core`, which takes them
// by position: their names and defaults are in the Python package's table.

#include <list>

#include "module.hpp"
#include "quantized.hpp"
#include "tilewright/side_streams.hpp"

namespace tilewright::python {
namespace {

using entries::Layout;

class PythonCall final : public entries::OpCall {
 public:
  PythonCall(std::string_view op, std::span<PyObject* const> arguments,
             std::optional<SideStreams>* sides = nullptr)
      : OpCall(op), call_(op), arguments_(arguments), sides_(sides) {}

  /// Arrays of the caller's for the results, in order. Any that are left off are allocated.
  void write_into(std::span<PyObject* const> results) { results_ = results; }

  nb::object take_results() { return call_.finish(); }

  const TensorView& input(std::string_view name) override { return call_.input(name, next()); }

  const TensorView& in_place(std::string_view name) override {
    return call_.in_place(name, next());
  }

  ArrayOrNumber input_or_number(std::string_view name) override {
    const nb::handle operand = next();
    if (is_array(operand)) return call_.input(name, operand);
    if (const auto number = real_number(operand)) return *number;
    throw TypeError(message(Name{op(), name}, " is a ", class_name(operand),
                            "; expected an array or a real number"));
  }

  QuantizedView quantized(std::string_view name) override {
    const nb::handle q = next();
    if (is_quantized(q)) return quantized_input(call_, name, q);
    throw TypeError(
        message(Name{op(), name}, " is a ", class_name(q), "; expected a QuantizedTensor"));
  }

  tilewright::Operand dense_or_quantized(std::string_view name) override {
    if (is_quantized(peek())) return quantized_input(call_, name, next());
    return input(name);
  }

  tilewright::Operand calibrated_weight(std::string_view name) override {
    if (is_quantized(peek())) return calibrated_input(call_, name, next());
    return input(name);
  }

  GlobalScale global_scale(std::string_view name) override {
    return scale_input(call_, name, next());
  }

  bool flag(std::string_view name) override { return flag_argument({op(), name}, next()); }

  std::int64_t integer(std::string_view name) override {
    return integer_argument({op(), name}, next());
  }

  Dims integers(std::string_view name) override { return dims_argument({op(), name}, next()); }

  double number(std::string_view name) override { return number_argument({op(), name}, next()); }

  std::string_view text(std::string_view name) override {
    return text_argument({op(), name}, next());
  }

  DType floating_dtype(std::string_view name) override {
    return floating_dtype_argument({op(), name}, next());
  }

  bool next_is_absent() const override { return peek().is_none(); }

  const TensorView& result(const Dims& shape, DType dtype, Layout layout) override {
    if (!results_.empty()) {
      const nb::handle given = results_.front();
      results_ = results_.subspan(1);
      return call_.result(shape, dtype, given);
    }
    return layout == Layout::ColumnMajor ? call_.column_major_result(shape, dtype)
                                         : call_.result(shape, dtype);
  }

  const TensorView& output(const Dims& shape, DType dtype, std::string_view name) override {
    return call_.result(shape, dtype, next(), name);
  }

 private:
  nb::handle peek() const { return arguments_.empty() ? Py_None : arguments_.front(); }

  nb::handle next() {
    const nb::handle argument = peek();
    skip();
    return argument;
  }

  void skip() override {
    if (!arguments_.empty()) arguments_ = arguments_.subspan(1);
  }

  void run_erased(const void* queue, void (*invoke)(const void*, StreamRef)) override {
    if (!arguments_.empty()) {
      throw TypeError(message(op(), ": ", arguments_.size(), " arguments were left unread"));
    }
    if (sides_ != nullptr && !*sides_) sides_->emplace(call_.device());
    call_.queue(
        [&](StreamRef stream) { invoke(queue, sides_ ? (*sides_)->fork(stream) : stream); });
  }

  Call call_;
  std::span<PyObject* const> arguments_;
  std::span<PyObject* const> results_;
  std::optional<SideStreams>* sides_;  // null to run on the operands' own stream
};

// A copy, since the stable ABI hides a tuple's own array.
std::vector<PyObject*> items_of(const nb::tuple& tuple) {
  std::vector<PyObject*> items;
  items.reserve(tuple.size());
  for (const nb::handle item : tuple) items.push_back(item.ptr());
  return items;
}

// For an op with no `out=`, whose results another library wants in its own arrays or layouts.
nb::any call_into(nb::handle op, const nb::tuple& results, const nb::args& arguments) {
  const entries::Entry& entry = entry_named(text_argument({"call_into", "op"}, op));
  const auto argument_items = items_of(arguments);
  const auto result_items = items_of(results);
  PythonCall call(entry.name, argument_items);
  call.write_into(result_items);
  entry.function(call);
  return nb::steal<nb::any>(call.take_results().release());
}

// Calls an op on each operand, and they overlap on the device. They have one library and device.
nb::list side_by_side(nb::handle op, const nb::tuple& options, const nb::args& operands) {
  const entries::Entry& entry = entry_named(text_argument({"side_by_side", "op"}, op));
  std::vector<PyObject*> arguments{nullptr};
  for (const nb::handle option : options) arguments.push_back(option.ptr());

  // XLA orders its own work.
  nb::list results;
  for (const nb::handle operand : operands) {
    arguments[0] = operand.ptr();
    const nb::object routed = route_to_jax(entry, arguments);
    if (!routed && results.empty()) break;
    results.append(routed ? routed : call_entry(entry, arguments));
  }
  if (!results.empty()) return results;

  std::list<PythonCall> calls;
  std::optional<SideStreams> sides;
  const auto join = [](std::optional<SideStreams>* streams) {
    const GilRelease released;  // as it is whenever a call's scratch is given back
    streams->reset();
  };
  {
    const std::unique_ptr<std::optional<SideStreams>, decltype(join)> joins(&sides);
    for (const nb::handle operand : operands) {
      arguments[0] = operand.ptr();
      entry.function(
          calls.emplace_back(entry.name, arguments, operands.size() > 1 ? &sides : nullptr));
    }
  }
  for (PythonCall& call : calls) results.append(call.take_results());
  return results;
}

}  // namespace

nb::object call_entry(const entries::Entry& entry, std::span<PyObject* const> arguments) {
  PythonCall call(entry.name, arguments);
  entry.function(call);
  return call.take_results();
}

void bind_entries(nb::module_& module) {
  module.def("call_into", call_into);
  module.def("side_by_side", side_by_side);
  for (const auto family : entries::kFamilies) {
    for (const entries::Entry& entry : family()) {
      module.def(entry.name, [entry](const nb::args& arguments) -> nb::any {
        const auto items = items_of(arguments);
        nb::object results = route_to_jax(entry, items);
        if (!results) results = call_entry(entry, items);
        return nb::steal<nb::any>(results.release());
      });
    }
  }
}

}  // namespace tilewright::python
