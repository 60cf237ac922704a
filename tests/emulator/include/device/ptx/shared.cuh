// A model of src/device/ptx/shared.cuh.
#pragma once

#include <cstring>

#include "device/ptx/swizzle.cuh"

namespace tilewright::gpu::ptx {

template <class T = std::byte, int kAlignment = alignof(T)>
T* dynamic_shared() {
  return reinterpret_cast<T*>(emulator::dynamic_shared(kAlignment));
}

struct SwizzledShared {
  operator std::byte*() const { return dynamic_shared<std::byte, 1024>(); }
};
inline constexpr SwizzledShared swizzled_shared;

inline std::uint32_t shared_address(const void* pointer) {
  return emulator::shared_address(pointer);
}

template <class T>
T& shared_at(std::uint32_t address) {
  return *reinterpret_cast<T*>(emulator::shared_pointer(address, alignof(T)));
}

inline uint4 load_shared(std::uint32_t address) {
  return *reinterpret_cast<uint4*>(emulator::shared_pointer(address, sizeof(uint4)));
}

inline void load_shared_if(bool is_wanted, std::uint32_t (&bits)[4], std::uint32_t address) {
  if (is_wanted) std::memcpy(bits, &shared_at<uint4>(address), sizeof bits);
}

inline double load_shared_double(std::uint32_t address) {
  return *reinterpret_cast<double*>(emulator::shared_pointer(address, sizeof(double)));
}

inline void store_shared(std::uint32_t address, uint4 bits) {
  *reinterpret_cast<uint4*>(emulator::shared_pointer(address, sizeof(uint4))) = bits;
}

template <bool kTransposed>
void load_matrices(std::uint32_t (&out)[4], std::uint32_t address, emulator::Site site = {}) {
  emulator::load_matrices(out, address, kTransposed, site);
}

// Hopper's.
inline constexpr bool kHasStoreMatrices = false;
void store_matrices(std::uint32_t address, const std::uint32_t (&in)[4]);

}  // namespace tilewright::gpu::ptx
