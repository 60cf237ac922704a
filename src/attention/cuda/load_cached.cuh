// How a step reads the KV cache before wait_for_previous_kernel().
#pragma once

#include "device/vector.cuh"

namespace tilewright::gpu {

// From L2, since L1 may hold what an earlier step saw.
template <class Vector, class T>
TW_DEVICE Vector load_cached(const T* first) {
  Packed<uint4, sizeof(Vector) / sizeof(uint4)> vectors;
#pragma unroll
  for (uint4& vector : vectors.values) {
    vector = __ldcg(reinterpret_cast<const uint4*>(first));
    first += kVectorWidth<T>;
  }
  return reinterpret<Vector>(vectors);
}

}  // namespace tilewright::gpu
