// A group of threads takes a segment, and holds it in registers between finding its largest value
// and rounding it. What does not fit there is read twice.
#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "formats/fp8/cuda/encode.cuh"
#include "formats/fp8/problem.hpp"

namespace tilewright::gpu {
namespace {

using formats::Magnitude;
using fp8::Pass;

constexpr int kMostThreads = 512;

template <class T>
constexpr int kHeldOctets = 8 / sizeof(T);  // 64 bytes

// Infinity and NaN count as the largest. 16-bit values are compared as they are: if they were
// widened here, the compiler would keep the floats until they are rounded, in twice the registers.
template <class T>
TW_DEVICE Magnitude largest_of(const Words<kOctet * sizeof(T)>& loaded) {
  Magnitude largest = 0;
  if constexpr (kIs16BitFloat<T>) {
    std::uint32_t lower = 0, upper = 0;
#pragma unroll
    for (const std::uint32_t pair : loaded.values) {
      lower = max(lower, pair & 0x7FFFU);
      upper = max(upper, pair & 0x7FFF0000U);
    }
    const auto bits = static_cast<std::uint16_t>(max(lower, upper >> 16));
    largest = formats::magnitude_of(static_cast<float>(reinterpret<T>(bits)));
  } else {
    float octet[kOctet];
    widen_octet<T>(loaded, octet);
#pragma unroll
    for (const float value : octet) largest = max(largest, formats::magnitude_of(value));
  }
  return largest;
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
    return static_cast<int>(
        max(min(length - first_of(turn), std::int64_t{kOctet}), std::int64_t{0}));
  };
  const auto load_turn = [&](std::int64_t turn) {
    return load_octet<T>(problem.dense, place_of(turn), count_of(turn));
  };

  wait_for_previous_kernel();
  Words<kOctet * sizeof(T)> held[kHeld];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) held[turn] = load_turn(turn);
  Magnitude largest = 0;
#pragma unroll
  for (const auto& loaded : held) largest = max(largest, largest_of<T>(loaded));
  const Magnitude largest_held = largest;
  float octet[kOctet];
  const auto reread_from = [&](std::int64_t turn, const auto& body) {
#pragma unroll 1
    for (; first_of(turn) < length; ++turn) {
      widen_octet<T>(load_turn(turn), octet);
      body(turn);
    }
  };

  if (problem.pass == Pass::Whole || problem.pass == Pass::Measure) {
    const bool is_finite = largest < formats::kInfinity;
    if (!is_finite) largest = 0;
    reread_from(is_finite ? kHeld : 0,
                [&](auto) { largest = formats::largest_finite(octet, largest); });
    largest = group_all_reduce(largest, 0U, [](auto left, auto right) { return max(left, right); });
  }
  const bool leads = exists && threadIdx.x == 0;
  if (problem.pass == Pass::Measure) {
    if (leads) atomicMax(problem.amax_at(start), largest);
    return;
  }

  const float divisor = problem.divisor(start, largest);
  if (leads) problem.keep(start, divisor);
  const auto store_turn = [&](std::int64_t turn, const Codes& codes) {
    store(problem.quantized.codes_at<fp8::Codec>(place_of(turn)),
          problem.quantized.packed.col_stride, Mask<kOctet>(0, count_of(turn)), codes);
  };
  const bool is_quick = is_in_range(largest_held, divisor);
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    if (!is_quick || count_of(turn) == 0) break;
    widen_octet<T>(held[turn], octet);
    store_turn(turn, encode_quickly(octet, divisor));
  }
  reread_from(is_quick ? kHeld : 0,
              [&](std::int64_t turn) { store_turn(turn, encode(octet, divisor)); });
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
