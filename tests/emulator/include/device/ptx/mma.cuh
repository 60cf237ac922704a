// A model of src/device/ptx/mma.cuh.
#pragma once

#include "device/element.cuh"
#include "device/ptx/tf32.cuh"

namespace tilewright::gpu::ptx {

template <class T>
void mma(float* d, const std::uint32_t (&a)[4], const std::uint32_t* b, emulator::Site site = {}) {
  using enum emulator::MmaType;
  emulator::mma(std::is_same_v<T, Half>            ? Float16
                : std::is_same_v<T, gpu::BFloat16> ? BFloat16
                                                   : Tf32,
                d, a, b, site);
}

inline void mma(double* d, double upper_a, double lower_a, double b, emulator::Site site = {}) {
  emulator::mma(d, upper_a, lower_a, b, site);
}

}  // namespace tilewright::gpu::ptx
