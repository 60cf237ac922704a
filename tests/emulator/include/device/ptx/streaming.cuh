// A model of src/device/ptx/streaming.cuh.
#pragma once

#include "core/portable.hpp"

namespace tilewright::gpu::ptx {

/// It checks the alignment and both ends.
inline void prefetch_range(const void* first, unsigned bytes) {
  emulator::check_alignment(first, 16);
  for (const unsigned at : {0U, bytes - 1}) (void)static_cast<const volatile char*>(first)[at];
}

}  // namespace tilewright::gpu::ptx
