// How tensor-core operands lie in shared memory. This is plain C++, for the planners too.
#pragma once

#include <cstdint>

namespace tilewright {

/// The axis along which an operand [M or N, K] is contiguous.
enum class Major : std::uint8_t { K, MN };

/// A tile in shared memory is made of 128-byte rows in TMA's 128-byte swizzle. Such a row holds one
/// k-block of a K-major operand's row, or 128 bytes at one k of an MN-major operand.
inline constexpr int kSwizzleBytes = 128;
inline constexpr int kSwizzleElements = 64;

inline constexpr int kCacheLineBytes = 128;

}  // namespace tilewright
