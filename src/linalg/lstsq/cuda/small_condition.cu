// Flags a small triangle in one kernel: a warp holds it in shared memory with its columns scaled,
// and each lane solves for one column of its inverse at a time.
#include <limits>

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/cuda/lanes.cuh"
#include "linalg/lstsq/kernels.hpp"

namespace tilewright::gpu {
namespace {

using namespace least_squares;

// Lanes that each read a quad of their own column meet no bank conflict.
TW_HOST_DEVICE int pitch_for(int size) { return round_up(size, 8) + 4; }

// NaN if an entry is not finite, or if all are so small that their QR has lost digits.
template <class T>
TW_DEVICE T length_of(T* values, int count) {
  T peak = 0, squares = 0;
  for (int i = 0; i < count; i += 4) {
    for (const T value : Quad<T>(quad_at(values[i])).values) peak = fmax(peak, fabs(value));
  }
  if (peak < T{0x1p10} * std::numeric_limits<T>::min()) return std::numeric_limits<T>::quiet_NaN();
  const T inverse = 1 / peak;
  for (int i = 0; i < count; i += 4) {
    for (const T value : Quad<T>(quad_at(values[i])).values) {
      squares = fma(value * inverse, value * inverse, squares);
    }
  }
  return peak * sqrt(squares);
}

template <class T>
__global__ void __launch_bounds__(32)
    small_flags_kernel(Matrices<T> triangles, Matrices<T> flags, std::int64_t batch, int size,
                       bool by_column, T limit) {
  const int lane = lane_index(), pitch = pitch_for(size);
  T* const r = ptx::dynamic_shared<T, 16>();
  T* const lengths = r + size * pitch;
  T* const solved = lengths + (1 + lane) * pitch;
  wait_for_previous_kernel();
  for (std::int64_t matrix = blockIdx.x; matrix < batch; matrix += gridDim.x) {
    const Matrices<T> given = triangles.from(matrix);
    for (int row = lane; row < round_up(size, 4); row += 32) {
#pragma unroll 8
      for (int col = 0; col < size; ++col) r[col * pitch + row] = row <= col ? given(row, col) : 0;
    }
    __syncwarp();
    for (int col = lane; col < round_up(size, 4); col += 32) {
      lengths[col] = col < size ? length_of(r + col * pitch, col + 1) : 0;
    }
    __syncwarp();
    const T norm = by_column ? 0 : length_of(lengths, size);
    for (int col = lane; col < size; col += 32) {
      const T inverse = 1 / (by_column ? lengths[col] : norm);
      T* const column = r + col * pitch;
      for (int row = 0; row <= col; row += 4) {
        Quad<T> scaled{};
        scaled.add_scaled(quad_at(column[row]), inverse);
        quad_at(column[row]) = scaled;
      }
      column[col] = 1 / column[col];
    }
    __syncwarp();

    T squares = 0;
    for (int first = 0; first < size; first += 32) {
      for (int i = first; i < size; ++i) {
        if (i % 4 == 0) quad_at(solved[i]) = {};
        Quad<T> sums{};
        for (int k = first; k < i; k += 4) {
          const Quad<T> entries = quad_at(r[i * pitch + k]), known = quad_at(solved[k]);
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[j] = fma(entries[j], known[j], sums[j]);
        }
        const T rest = T(i == first + lane) - (sums[0] + sums[1]) - (sums[2] + sums[3]);
        solved[i] = rest * r[i * pitch + i];
        squares = fma(solved[i], solved[i], squares);
      }
    }
    squares = sum_lanes<32>(squares);
    if (lane == 0) flags.from(matrix)(0) = !(squares < limit * limit);
    __syncwarp();
  }
}

}  // namespace

void run(const SmallFlags& problem, void* stream) {
  const std::int64_t batch = problem.r.shape[0];
  const int size = static_cast<int>(problem.r.shape[1]);
  with_real_type(problem.r.dtype, [&]<class T>(T) {
    launch<small_flags_kernel<T>>({static_cast<unsigned>(std::min<std::int64_t>(batch, 1 << 30)),
                                   32, (size + 1 + 32) * pitch_for(size) * sizeof(T)},
                                  stream, Matrices<T>::of(&problem.r),
                                  Matrices<T>::of(&problem.flags), batch, size, problem.by_column,
                                  static_cast<T>(problem.limit));
  });
}

}  // namespace tilewright::gpu
