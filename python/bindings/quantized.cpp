#include "quantized.hpp"

#include <nanobind/stl/string.h>

#include "module.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

struct QuantizedClass {
  nb::object type;  // the package hands it over as it is imported
  nb::handle packed = interned("packed");
  nb::handle scales = interned("scales");
  nb::handle global_scale = interned("global_scale");
  nb::handle input_scale = interned("input_scale");
  nb::handle format = interned("format");
  nb::handle block = interned("block");
  nb::handle zero_points = interned("zero_points");
};

// Returns the device of the parts.
std::string check_parts(nb::handle packed, nb::handle scales, nb::handle global_scale,
                        nb::handle input_scale, nb::handle zero_points, nb::handle format,
                        nb::handle block) {
  constexpr std::string_view kOp = "QuantizedTensor";
  Call call(kOp);
  QuantizedView view{call.input("packed", packed), call.input("scales", scales),
                     scale_input(call, "global_scale", global_scale)};
  if (!input_scale.is_none()) view.input_scale = scale_input(call, "input_scale", input_scale);
  if (!zero_points.is_none()) view.zero_points = call.input("zero_points", zero_points);
  view.format = parse_format(text_argument({kOp, "format"}, format), kOp);
  view.block = block_argument(kOp, block);
  dequantize_shape(view, kOp, "");
  return to_string(view.packed.device);
}

}  // namespace

BlockShape block_argument(std::string_view op, nb::handle block) {
  if (PyUnicode_Check(block.ptr()) && text_argument({op, "block"}, block) == "tensor") {
    return {BlockShape::kWhole, BlockShape::kWhole};
  }
  const Dims sides = dims_argument({op, "block"}, block);
  if (sides.size() == 2) return {sides[0], sides[1]};
  throw ValueError(message(Name{op, "block"}, " is ", sides, "; expected (rows, columns)"));
}

bool is_quantized(nb::handle object) {
  auto* type = reinterpret_cast<PyTypeObject*>(instance<QuantizedClass>().type.ptr());
  return type != nullptr && PyObject_TypeCheck(object.ptr(), type) != 0;
}

GlobalScale scale_input(Call& call, std::string_view name, nb::handle scale) {
  if (PyFloat_Check(scale.ptr()) || PyLong_CheckExact(scale.ptr())) {
    return static_cast<float>(static_cast<double>(nb::float_(scale)));
  }
  return call.input(name, scale);
}

QuantizedView quantized_input(Call& call, std::string_view name, nb::handle q) {
  const auto& names = instance<QuantizedClass>();
  QuantizedView view{
      call.input(name, nb::getattr(q, names.packed)),
      call.input(message(name, ".scales"), nb::getattr(q, names.scales)),
      scale_input(call, message(name, ".global_scale"), nb::getattr(q, names.global_scale))};
  view.format = parse_format(text_argument({name, "format"}, nb::getattr(q, names.format)), name);
  view.block = block_argument(name, nb::getattr(q, names.block));
  if (const nb::object zeros = nb::getattr(q, names.zero_points); !zeros.is_none()) {
    view.zero_points = call.input(message(name, ".zero_points"), zeros);
  }
  return view;
}

QuantizedView calibrated_input(Call& call, std::string_view name, nb::handle q) {
  QuantizedView view = quantized_input(call, name, q);
  const nb::object scale = nb::getattr(q, instance<QuantizedClass>().input_scale);
  if (!scale.is_none()) view.input_scale = scale_input(call, message(name, ".input_scale"), scale);
  return view;
}

void bind_quantized(nb::module_& module) {
  module.def("set_quantized_type",
             [](nb::type_object type) { instance<QuantizedClass>().type = std::move(type); });
  module.def("check_quantized", check_parts, "packed"_a.none(), "scales"_a.none(),
             "global_scale"_a.none(), "input_scale"_a.none(), "zero_points"_a.none(),
             "format"_a.none(), "block"_a.none());
}

}  // namespace tilewright::python
