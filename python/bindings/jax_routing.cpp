// What tilewright.jax stands on: a router in front of the entries, a dry run of any entry, and the
// handlers that it gives to XLA.
#include <list>

#include "dense_call.hpp"
#include "module.hpp"
#include "tilewright/context.hpp"
#include "tilewright/runtime.hpp"
#include "xla_handler.hpp"

namespace tilewright::python {
namespace {

using entries::Layout;

// Runs an entry on operands that have only a shape and a dtype. An op makes its checks before it
// first uses its device, so on one that does not exist it raises just what a real call would.
class DryRun final : public entries::DenseCall {
 public:
  DryRun(std::string_view op, nb::tuple arguments)
      : DenseCall(op), arguments_(std::move(arguments)) {}

  nb::tuple report() const { return nb::make_tuple(values_, results_); }

  const TensorView& input(std::string_view name) override {
    const Name full{op(), name};
    const nb::handle operand = peek();
    if (!nb::hasattr(operand, "shape")) library_of(full, operand);  // says that it is no array
    keep(operand);
    return add_view(dims_argument(full, operand.attr("shape")),
                    dtype_of_array(full, operand.attr("dtype")));
  }

  bool flag(std::string_view name) override { return keep(flag_argument({op(), name}, peek())); }

  std::int64_t integer(std::string_view name) override {
    return keep(integer_argument({op(), name}, peek()));
  }

  double number(std::string_view name) override {
    return keep(number_argument({op(), name}, peek()));
  }

  std::string_view text(std::string_view name) override {
    const std::string_view value = text_argument({op(), name}, peek());
    keep(nb::str(value.data(), value.size()));
    return value;
  }

  DType floating_dtype(std::string_view name) override {
    const DType dtype = floating_dtype_argument({op(), name}, peek());
    keep(nb::str(message(dtype).c_str()));
    return dtype;
  }

  bool next_is_absent() const override { return peek().is_none(); }

  const TensorView& result(const Dims& shape, DType dtype, Layout layout) override {
    results_.append(
        nb::make_tuple(to_tuple(shape), message(dtype).c_str(), layout == Layout::ColumnMajor));
    return add_view(shape, dtype);
  }

 private:
  static constexpr Device kNowhere = Device::cuda(-1);

  nb::handle peek() const {
    const std::size_t position = values_.size();
    return position < arguments_.size() ? nb::handle(arguments_[position]) : Py_None;
  }

  template <class Value>
  Value keep(Value value) {
    values_.append(value);
    return value;
  }

  void skip() override { keep(nb::none()); }

  // The addresses are far enough apart that no two views overlap.
  const TensorView& add_view(const Dims& shape, DType dtype) {
    const auto* address = reinterpret_cast<const void*>((views_.size() + 1) << 56);
    return views_.emplace_back(TensorView::contiguous(address, dtype, shape, kNowhere));
  }

  void run_erased(const void* queue, void (*invoke)(const void*, StreamRef)) override try {
    invoke(queue, {});
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(to_string(kNowhere)) == std::string_view::npos) throw;
  }

  nb::tuple arguments_;
  nb::list values_;
  nb::list results_;
  std::list<TensorView> views_;
};

nb::handle router;  // never freed

// Whether this thread has chosen a context, a stream or a graph for its ops.
bool is_steered() {
  if (current_context() || active_recording()) return true;
  for (int index = 0; index < cuda_device_count(); ++index) {
    if (current_stream(Device::cuda(index)).handle != nullptr) return true;
  }
  return false;
}

bool is_jax_array(nb::handle value) {
  if (value.is_none() || PyBool_Check(value.ptr()) || PyUnicode_Check(value.ptr())) return false;
  return find_library(value) == &jax_library();
}

}  // namespace

nb::object route_to_jax(const entries::Entry& entry, std::span<PyObject* const> arguments) {
  if (!router || std::ranges::none_of(arguments, is_jax_array)) return {};
  nb::list values;
  for (const nb::handle argument : arguments) values.append(argument);
  nb::object results = router(entry.name, values);
  return results.is_none() ? nb::object() : results;
}

void bind_jax_routing(nb::module_& module) {
  module.def("set_jax_router", [](nb::object function) { router = function.release(); });
  module.def("is_steered", is_steered);
  module.def(
      "dry_run",
      [](nb::handle op, nb::tuple arguments) -> nb::any {
        const entries::Entry& entry = entry_named(text_argument({"dry_run", "op"}, op));
        DryRun call(entry.name, std::move(arguments));
        entry.function(call);
        return nb::steal<nb::any>(call.report().release());
      },
      "The arguments as the op read them, and (shape, dtype, is column-major) for each result.");
  module.def("xla_handler", [](bool on_gpu) -> nb::object {
    void* handler = entries::xla_handler(on_gpu ? DeviceType::Cuda : DeviceType::Cpu);
    return handler != nullptr ? nb::object(nb::capsule(handler)) : nb::none();
  });
}

}  // namespace tilewright::python
