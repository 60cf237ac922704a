// c -= a @ b in float32, as three TF32 wgmma products.
//
// In TF32, wgmma reads from shared memory only lines that run along the depth, which a's rows do.
// So this computes the transpose: b.T is split in registers, whichever way it lies. wgmma ignores
// the last bits of a, so a serves as its own high part, and only the low one is written beside it.
// The two warpgroups wait for each other a slice apart, so one multiplies while the other splits.
#include "device/launch.cuh"
#include "device/ptx/barrier.cuh"
#include "device/ptx/cache.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "device/ptx/tma.cuh"
#include "device/ptx/wgmma_tf32.cuh"
#include "linalg/triangular/cuda/arithmetic.cuh"
#include "linalg/triangular/cuda/blocked.hpp"

namespace tilewright::gpu::triangular {
namespace {

constexpr int kThreads = 256;
constexpr int kTile = kWgmmaTile;
constexpr int kSlice = 32;  // of the depth: a line of 128 bytes
constexpr int kAhead = 3;   // slices on their way
constexpr int kStages = kAhead + 2, kLowStages = 3;
constexpr int kOwn = kTile * kSlice / 4 / kThreads;  // vectors of each operand's slice
constexpr int kRowPitch = kTile + 8;                 // of a b that runs along its rows

struct Shared {
  float a[kStages][kTile * kSlice];
  float low[kLowStages][kTile * kSlice];
  float b[kStages][kSlice * kRowPitch];
  const float* b_rows[kDeepestUpdate];
  float* c_rows[kTile];
  std::uint64_t ready;
};

// Lane 4 g + t of a warp has its columns 2 g and 2 g + 1 as rows g and g + 8 of the product.
template <bool kAlongRows>
TW_DEVICE void load_fragments(const float* b, SplitTf32Products::Left (&fragments)[4]) {
  const int lane = lane_index(), first = threadIdx.x / 32 * 16;
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    if constexpr (kAlongRows) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int k = 8 * step + 4 * half + lane % 4;
        const float2 pair =
            *reinterpret_cast<const float2*>(b + k * kRowPitch + first + lane / 4 * 2);
        fragments[step].set(2 * half, pair.x);
        fragments[step].set(2 * half + 1, pair.y);
      }
    } else {
      std::uint32_t bits[4];
      ptx::load_matrices<false>(
          bits,
          ptx::shared_address(b) + ptx::swizzle(first + lane % 16, 32 * step + lane / 16 * 16));
#pragma unroll
      for (int i = 0; i < 4; ++i) fragments[step].set(i, __uint_as_float(bits[i]));
    }
  }
}

// Of a vector, when that many elements remain.
TW_DEVICE int bytes_of(int remaining) { return min(max(remaining, 0), 4) * sizeof(float); }

// What TF32 leaves of a value, with half of its last place added so that it rounds.
TW_DEVICE std::uint32_t low_part(std::uint32_t bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xFFFFE000)) + 0x1000;
}

template <bool kBRunsAlongRows>
__global__ void __launch_bounds__(kThreads, 1)
    wgmma_update_kernel(const Update<float> in, int down, int across) {
  Shared& shared = *ptx::dynamic_shared<Shared, 1024>();
  const ptx::Barrier ready{ptx::shared_address(&shared.ready)};
  const int matrix = blockIdx.x / (down * across), tile = blockIdx.x % (down * across);
  const int top = tile / across * kTile, left = tile % across * kTile;
  const int rows = in.rows - top, cols = in.cols - left, slices = ceil_div(in.depth, kSlice);
  const Block<float> a = in.a.matrix(matrix).from(top, 0), b = in.b.matrix(matrix).from(0, left),
                     c = in.c.matrix(matrix).from(top, left);
  const int line = threadIdx.x / 8, k_in_line = threadIdx.x % 8 * 4;
  const std::uint32_t in_lines = ptx::swizzle(line, k_in_line * sizeof(float));
  constexpr int kLinesAtOnce = kThreads / 8;
  if (threadIdx.x == 0) ready.init(kThreads);
  wait_for_previous_kernel();

  // Lines past the end repeat the last.
  const float *a_lines[kOwn], *b_lines[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const int own = i * kLinesAtOnce + line, col = own / 16 * 16 + own % 8 * 2 + own / 8 % 2;
    a_lines[i] = a.data + a.rows.offset(min(own, rows - 1)) + k_in_line;
    if (!kBRunsAlongRows) b_lines[i] = b.data + b.cols.offset(min(col, cols - 1)) + k_in_line;
  }
  float* const c_row = c.data + c.rows.offset(min(static_cast<int>(threadIdx.x / 2), rows - 1));
  if constexpr (kBRunsAlongRows) {
#pragma unroll
    for (int k = 0; k < kDeepestUpdate; k += kThreads) {
      shared.b_rows[k + threadIdx.x] =
          b.data + b.rows.offset(min(k + static_cast<int>(threadIdx.x), in.depth - 1));
    }
  }
  if (threadIdx.x % 2 == 0) shared.c_rows[threadIdx.x / 2] = c_row;
  __syncthreads();

  const int b_col = lane_index() * 4, b_bytes = bytes_of(cols - b_col);
  const auto request = [&](int slice) {
    const int depth = in.depth - slice * kSlice, bytes = bytes_of(depth - k_in_line);
    const std::uint32_t to_a = ptx::shared_address(shared.a[slice % kStages]);
    const std::uint32_t to_b = ptx::shared_address(shared.b[slice % kStages]);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (slice >= slices) break;
      ptx::copy_async(to_a + in_lines + i * kLinesAtOnce * 128, a_lines[i] + slice * kSlice, bytes);
      if constexpr (kBRunsAlongRows) {
        const int k = i * kThreads / 32 + threadIdx.x / 32;
        ptx::copy_async(to_b + (k * kRowPitch + b_col) * sizeof(float),
                        shared.b_rows[slice * kSlice + k] + b_col, k < depth ? b_bytes : 0);
      } else {
        ptx::copy_async(to_b + in_lines + i * kLinesAtOnce * 128, b_lines[i] + slice * kSlice,
                        bytes);
      }
    }
    ptx::commit_copies();
  };
  // Each thread splits what it has copied itself.
  const auto prepare = [&](int slice) {
    ptx::wait_copies<kAhead - 1>(kAhead - 1);
    uint4 vectors[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      vectors[i] = ptx::load_shared(ptx::shared_address(shared.a[slice % kStages]) + in_lines +
                                    i * kLinesAtOnce * 128);
    }
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const auto [x, y, z, w] = vectors[i];
      ptx::store_shared(
          ptx::shared_address(shared.low[slice % kLowStages]) + in_lines + i * kLinesAtOnce * 128,
          {low_part(x), low_part(y), low_part(z), low_part(w)});
    }
    ptx::fence_async_proxy();
    ready.arrive();
  };
#pragma unroll
  for (int slice = 0; slice < kAhead; ++slice) request(slice);
#pragma unroll
  for (int col = threadIdx.x % 2 * 32, i = 0; i < 2; ++i, col += 64) {
    if (col < cols) ptx::prefetch_to_l2(shifted(c_row + col, in.source_shift));
  }
  prepare(0);

  float totals[64] = {}, sums[1][64] = {};
#pragma unroll 1
  for (int slice = 0; slice < slices; ++slice) {
    // Whoever has prepared this slice has done with the one two before, whose stage is then free.
    ready.wait(slice % 2);
    request(slice + kAhead);
    SplitTf32Products::Left of_b[4];
    load_fragments<kBRunsAlongRows>(shared.b[slice % kStages], of_b);
    if (slice + 1 < slices) prepare(slice + 1);

    constexpr int kStep = 32 / 16;  // in a descriptor's units
    const std::uint64_t high =
        ptx::operand_descriptor(ptx::shared_address(shared.a[slice % kStages]));
    const std::uint64_t low =
        ptx::operand_descriptor(ptx::shared_address(shared.low[slice % kLowStages]));
    // Tensor cores truncate, so the small terms go first, and each slice's sum joins with rounding.
#pragma unroll
    for (SplitTf32Products::Left& fragment : of_b) {
      ptx::pin_fragment(fragment.high);
      ptx::pin_fragment(fragment.low);
    }
    ptx::pin_registers(sums);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      ptx::wgmma_of_tf32(sums[0], of_b[step].low, high + step * kStep, step > 0);
      ptx::wgmma_of_tf32(sums[0], of_b[step].high, low + step * kStep, true);
    }
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      ptx::wgmma_of_tf32(sums[0], of_b[step].high, high + step * kStep, true);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
#pragma unroll
    for (int i = 0; i < 64; ++i) totals[i] += sums[0][i];
  }

  // Pair i is in row `row_of(i)`, and its sums are two apart.
  const int col = threadIdx.x / 32 * 16 + lane_index() / 4 * 2;
  const auto row_of = [&](int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; };
  const auto total = [&](int i, int half) { return totals[i / 2 * 4 + 2 * half + i % 2]; };
  const auto place = [&](int i) { return shared.c_rows[row_of(i)] + col; };
  if (col + 1 < cols) {
    float2 pairs[32];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      pairs[i] = __ldcg(reinterpret_cast<float2*>(shifted(place(i), in.source_shift)));
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (row_of(i) >= rows) continue;
      __stwb(reinterpret_cast<float2*>(place(i)),
             {pairs[i].x - total(i, 0), pairs[i].y - total(i, 1)});
    }
  } else if (col < cols) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (row_of(i) < rows) *place(i) = *shifted(place(i), in.source_shift) - total(i, 0);
    }
  }
}

}  // namespace

void subtract_product_by_wgmma(const Update<float>& update, const Queue& queue) {
  const int down = ceil_div(update.rows, kTile), across = ceil_div(update.cols, kTile);
  const LaunchShape shape{static_cast<unsigned>(queue.batch * down * across), kThreads,
                          sizeof(Shared)};
  if (update.b.runs_along_rows()) {
    return launch<wgmma_update_kernel<true>>(shape, queue.stream, update, down, across);
  }
  launch<wgmma_update_kernel<false>>(shape, queue.stream, update, down, across);
}

}  // namespace tilewright::gpu::triangular
