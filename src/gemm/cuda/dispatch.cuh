// From a plan's run-time choices to template arguments.
#pragma once

#include <tuple>
#include <utility>

#include "device/dispatch.cuh"
#include "device/element.cuh"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu {

template <Arithmetic kArithmetic>
using ElementOf = std::tuple_element_t<static_cast<std::size_t>(kArithmetic),
                                       std::tuple<Half, BFloat16, float, float, double>>;

template <Major kA, Major kB>
struct Majors {
  static constexpr Major a = kA;
  static constexpr Major b = kB;
};

/// Calls `body(Majors<a, b>{})`. A kernel holds a copy of its short main loop for each layout that
/// it can read, and only one of all the rest.
template <bool kAnyA, bool kAnyB, class Body>
TW_DEVICE void with_majors(Major a, Major b, Body&& body) {
  if constexpr (kAnyA && kAnyB) {
    if (a == Major::MN && b == Major::MN) return body(Majors<Major::MN, Major::MN>{});
  }
  if constexpr (kAnyA) {
    if (a == Major::MN) return body(Majors<Major::MN, Major::K>{});
  }
  if constexpr (kAnyB) {
    if (b == Major::MN) return body(Majors<Major::K, Major::MN>{});
  }
  body(Majors<Major::K, Major::K>{});
}

}  // namespace tilewright::gpu
