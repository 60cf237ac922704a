// The driver loads each kernel at its first use, into memory of its own.
#pragma once

namespace tilewright::runtime {

enum class KernelState : char { Unloaded, Serialized, DependentLaunch };

/// Loads `kernel` on `device`, which is current, for a launch in `stream`, and lets it have all the
/// shared memory. Throws MemoryError if there is no room for it.
KernelState load_kernel(const void* kernel, int device, void* stream);

}  // namespace tilewright::runtime
