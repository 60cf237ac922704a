// Eigenvalues alone, by bisection on Sturm counts: a thread for each.
//
// It halves the range of bit patterns, not of values, so a fixed number of steps finds an
// eigenvalue of any size to its last bit. All threads start from one range, so their results are in
// order.
#include <cstring>
#include <type_traits>

#include "device/launch.cuh"
#include "linalg/cuda/reflector.cuh"
#include "linalg/eigh/cuda/kernels.hpp"

namespace tilewright::spectral {
namespace {

constexpr int kBisectThreads = 64;

// Far under the eps of a scaled matrix, and as far over where its squares would overflow a pivot.
template <class T>
constexpr T kLeastPivot = kIsFloat32<T> ? 0x1p-50 : 0x1p-500;

// The eigenvalues below x, and those at it: the pivots of T - x that are not positive.
template <class T>
TW_DEVICE int count_up_to(T x, const T* diagonal, const T* off, int n) {
  int count = 0;
  T pivot = 1;
#pragma unroll 8
  for (int i = 0; i < n; ++i) {
    pivot = fma(-off[i] * off[i], estimate_inverse(pivot), diagonal[i] - x);
    if (fabs(pivot) < kLeastPivot<T>) pivot = -kLeastPivot<T>;
    count += pivot < 0;
  }
  return count;
}

template <class T>
__global__ void __launch_bounds__(kBisectThreads)
    bisect_kernel(const Tridiagonal<T> problem, T* values) {
  using Bits = std::conditional_t<kIsFloat32<T>, std::uint32_t, std::uint64_t>;
  const std::int64_t index = std::int64_t{blockIdx.x} * kBisectThreads + threadIdx.x;
  const int k = static_cast<int>(index % problem.n);
  gpu::wait_for_previous_kernel();
  if (index >= problem.batch * problem.n) return;

  const auto is_within = [&](T x) {
    return count_up_to(x, problem.diagonal + index - k, problem.off + index - k, problem.n) > k;
  };
  const auto value_of = [](Bits bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
  };
  // The largest magnitude that is on the same side of the eigenvalue as zero. No step reaches the
  // exponent of NaN, since the one before it is past every eigenvalue.
  const bool is_negative = is_within(0);
  Bits bits = 0;
#pragma unroll 1
  for (Bits bit = Bits{1} << (8 * sizeof(T) - 2); bit != 0; bit /= 2) {
    const T size = value_of(bits | bit);
    if (is_within(is_negative ? -size : size) == is_negative) bits |= bit;
  }
  const T value = is_negative ? -value_of(bits) : value_of(bits + 1);
  values[index] = fabs(value) <= 2 * kLeastPivot<T> ? 0 : value;
}

}  // namespace

template <class T>
void Kernels<T>::bisect(const Tridiagonal<T>& matrix, T* values, void* stream) {
  const auto ctas = static_cast<unsigned>(ceil_div(matrix.batch * matrix.n, kBisectThreads));
  gpu::launch<bisect_kernel<T>>({ctas, kBisectThreads}, stream, matrix, values);
}

template void Kernels<float>::bisect(const Tridiagonal<float>&, float*, void*);
template void Kernels<double>::bisect(const Tridiagonal<double>&, double*, void*);

}  // namespace tilewright::spectral
