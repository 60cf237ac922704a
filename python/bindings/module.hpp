// The parts of tilewright._core.
#pragma once

#include <span>

#include "array.hpp"
#include "ops/entry.hpp"

namespace tilewright::python {

void bind_dtypes(nb::module_& module);
void bind_devices(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_scheduler(nb::module_& module);
void bind_array(nb::module_& module);
void bind_operators(nb::class_<Array>& type);
void bind_quantized(nb::module_& module);
void bind_entries(nb::module_& module);
void bind_torch_routing(nb::module_& module);
void bind_jax_routing(nb::module_& module);
void bind_engine(nb::module_& module);

using entries::entry_named;

/// Arguments that are left off the end count as None.
nb::object call_entry(const entries::Entry& entry, std::span<PyObject* const> arguments);

/// What tilewright.jax makes of a call that has a JAX array, if it takes it; or else null.
nb::object route_to_jax(const entries::Entry& entry, std::span<PyObject* const> arguments);

}  // namespace tilewright::python
