// A group of threads takes a segment, and holds it in registers between finding its largest value
// and rounding it. What does not fit there is read twice.
#include <cuda_fp8.h>

#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "formats/cuda/octets.cuh"
#include "formats/fp8/problem.hpp"

namespace tilewright::gpu {
namespace {

using formats::Magnitude;
using fp8::Pass;

constexpr int kMostThreads = 512;

template <class T>
constexpr int kHeldOctets = 8 / sizeof(T);  // 64 bytes

TW_DEVICE Packed<std::uint8_t, kOctet> encode(const float (&octet)[kOctet], float divisor) {
#if __CUDA_ARCH__ >= 890
  // The conversion would saturate an infinity, so that is first made a NaN.
  const auto scaled = [&](int i) { return fmaf(octet[i], 0, octet[i] / divisor); };
  Packed<std::uint16_t, kOctet / 2> codes;
#pragma unroll
  for (int i = 0; i < kOctet; i += 2) {
    codes[i / 2] = __nv_cvt_float2_to_fp8x2({scaled(i), scaled(i + 1)}, __NV_SATFINITE, __NV_E4M3);
  }
#else
  Packed<std::uint8_t, kOctet> codes;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) codes[i] = fp8::encode_value(octet[i], divisor);
#endif
  return reinterpret<Packed<std::uint8_t, kOctet>>(codes);
}

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    quantize_fp8_kernel(const __grid_constant__ fp8::QuantizeProblem problem, Items segments) {
  constexpr int kHeld = kHeldOctets<T>;
  const std::int64_t segment = std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const bool exists = segment < segments.count;  // the others still take part in shuffles
  Place start = segments[exists ? segment : 0];
  start.col <<= problem.quantized.scales.log_cols;
  const std::int64_t length = exists ? problem.length_of(start) : 0;

  const auto first_of = [](std::int64_t turn) {
    return (turn * blockDim.x + threadIdx.x) * kOctet;
  };
  const auto place_of = [&](std::int64_t turn) {
    return Place{start.matrix, start.row, start.col + first_of(turn)};
  };
  const auto count_of = [&](std::int64_t turn) {
    return static_cast<int>(min(length - first_of(turn), std::int64_t{kOctet}));
  };
  const auto load_turn = [&](std::int64_t turn) {
    return load_octet<T>(problem.dense, place_of(turn), count_of(turn));
  };

  wait_for_previous_kernel();
  Words<kOctet * sizeof(T)> held[kHeld];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) held[turn] = load_turn(turn);
  const auto for_each_octet = [&](const auto& body) {
    float octet[kOctet];
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      widen_octet<T>(held[turn], octet);
      body(turn, octet);
    }
#pragma unroll 1
    for (std::int64_t turn = kHeld; first_of(turn) < length; ++turn) {
      widen_octet<T>(load_turn(turn), octet);
      body(turn, octet);
    }
  };

  Magnitude largest = 0;
  if (problem.pass == Pass::Whole || problem.pass == Pass::Measure) {
    for_each_octet(
        [&](auto, const auto& octet) { largest = formats::largest_finite(octet, largest); });
    largest = group_all_reduce(largest, 0U, [](auto left, auto right) { return max(left, right); });
  }
  const bool leads = exists && threadIdx.x == 0;
  if (problem.pass == Pass::Measure) {
    if (leads) atomicMax(problem.amax_at(start), largest);
    return;
  }

  const float divisor = problem.divisor(start, largest);
  if (leads) problem.keep(start, divisor);
  for_each_octet([&](std::int64_t turn, const auto& octet) {
    if (count_of(turn) <= 0) return;
    store(problem.quantized.codes_at<fp8::Codec>(place_of(turn)),
          problem.quantized.packed.col_stride, Mask<kOctet>(0, count_of(turn)),
          encode(octet, divisor));
  });
}

}  // namespace

void run(const fp8::QuantizeProblem& problem, void* stream) {
  const Items segments(problem, problem.segments_per_row());
  with_floating_type(problem.dtype, [&]<class T>(T) {
    // With few values in all, more threads finish sooner.
    const std::int64_t length = problem.length_of({0, 0, 0});
    const int octets = segments.count * length < 1 << 19 ? 1 : kHeldOctets<T>;
    const dim3 block =
        block_of_groups(std::min<std::int64_t>(ceil_div(length, kOctet * octets), kMostThreads));
    launch<quantize_fp8_kernel<T>>({grid_size(ceil_div(segments.count, block.y)), block}, stream,
                                   problem, segments);
  });
}

}  // namespace tilewright::gpu
