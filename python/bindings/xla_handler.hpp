// The one handler that XLA calls, through its foreign function interface (FFI), for every op.
//
// The attribute "op" names the entry. Each argument that is present is an attribute too, named by
// its position: an option's value, or for an operand, whether its buffer is column-major.
#pragma once

#include "tilewright/tensor.hpp"

namespace tilewright::entries {

/// An XLA_FFI_Handler*, or null if the build found no jaxlib to take the FFI's header from.
void* xla_handler(DeviceType platform);

}  // namespace tilewright::entries
