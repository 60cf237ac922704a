// What the parts of matvec share: a thread's place in its CTA, and the CTA's shared memory.
#pragma once

#include "decoder/matvec_plan.hpp"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "device/vector.cuh"

namespace tilewright::gpu::sm80 {

inline constexpr int kTileRows = MatvecPlan::kTileRows;
inline constexpr int kWarps = MatvecPlan::kWarps;
inline constexpr int kStepChunks = MatvecPlan::kStepBytes / kVectorBytes;

TW_DEVICE unsigned lane() { return threadIdx.x % kWarpSize; }
TW_DEVICE unsigned warp() { return threadIdx.x / kWarpSize; }

template <class Value>
TW_DEVICE Value* shared(int offset) {
  return reinterpret_cast<Value*>(ptx::dynamic_shared<std::byte, 128>() + offset);
}

/// An offset as an address, which stays in a register. The compiler would work it out afresh in
/// each loop, from a special register that is slow to read.
TW_DEVICE std::uint32_t pinned_address(int offset) {
  std::uint32_t address = ptx::shared_address(shared<std::byte>(offset));
  ptx::pin(address);
  return address;
}

}  // namespace tilewright::gpu::sm80
