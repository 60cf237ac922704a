// CUDA's built-in loads, stores and atomics. The atomics are real ones, since the CTAs of a
// cooperative launch run in processes of their own.
#pragma once

#include <atomic>
#include <concepts>
#include <type_traits>

#include "emulator/arithmetic.hpp"
#include "emulator/machine.hpp"

inline void __threadfence() {}
inline void __threadfence_block() {}
inline bool __isGlobal(const void*) { return true; }

// clang-format off
template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stwb(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcg(T* address, std::type_identity_t<T> value) { *address = value; }
template <class T> void __stcs(T* address, std::type_identity_t<T> value) { *address = value; }
// clang-format on

// Only for integers: the library's results must not depend on the order of its threads.
#define TW_ATOMIC(name, result)                         \
  template <std::integral T>                            \
  T name(T* address, std::type_identity_t<T> value) {   \
    const std::atomic_ref<T> place(*address);           \
    T old = place.load();                               \
    while (!place.compare_exchange_weak(old, result)) { \
    }                                                   \
    return old;                                         \
  }
TW_ATOMIC(atomicAdd, old + value)
TW_ATOMIC(atomicSub, old - value)
TW_ATOMIC(atomicMin, min(old, value))
TW_ATOMIC(atomicMax, max(old, value))
TW_ATOMIC(atomicAnd, (old & value))
TW_ATOMIC(atomicOr, old | value)
TW_ATOMIC(atomicXor, old ^ value)
TW_ATOMIC(atomicExch, value)
TW_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef TW_ATOMIC

template <std::integral T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  std::atomic_ref<T>(*address).compare_exchange_strong(expected, value);
  return expected;
}
